//! Acquires and renews the lease that a step names, for as long as the engine claims it.

use tokio::sync::mpsc;

use super::Post;
use crate::engine::lease::Bid;
use crate::engine::site::{ClaimEffect, STEP_TTL};
use crate::model::name::Name;
use crate::model::time::Period;

/// Each claim is followed by its release. Returns when none is waiting.
pub async fn keep(post: &Post, lease: &Name, effects: &mut mpsc::UnboundedReceiver<ClaimEffect>) {
    while let Ok(effect) = effects.try_recv() {
        let (ClaimEffect::Acquire(job) | ClaimEffect::Renew(job)) = effect else { continue };
        let bid = Bid { id: post.lease_id(job), ttl: STEP_TTL, linger: Period(0), for_service: false };
        let holding = match effect {
            ClaimEffect::Acquire(_) => post.contend(lease, bid, 0).await,
            _ => post.resume(lease, bid, None),
        };
        if let Some((fence, lease)) = holding.fence.zip(Some(lease.clone())) {
            post.shared.tell(move |node| node.handle_claim_granted(&lease, job, fence));
        }
        holding
            .hold(async {
                tokio::select! { _ = effects.recv() => {}, () = holding.feed(job) => {} }
            })
            .await;
        holding.release(None).await;
    }
}
