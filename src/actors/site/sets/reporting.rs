//! Between a site's sets and the hubs: reports go out, and orders come in.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Post;
use crate::engine::scaleset::{Command, Sets};
use crate::model::name::Name;
use crate::model::scaleset::InstanceId;

/// Changes gather for this long, unless an instance has come or gone, and with it a target.
const PACE: Duration = Duration::from_millis(500);
const LEAST_PACE: Duration = Duration::from_millis(20);
/// How long an order waits for the definition that its author knew.
const DEFINITION_TIME: Duration = Duration::from_secs(60);

fn sets(post: &Post) -> Option<Sets> {
    post.group.state().borrow().sets().cloned()
}

fn roster(sets: &Sets) -> Vec<(Name, Vec<(InstanceId, bool)>)> {
    let members = sets
        .iter()
        .map(|(name, set)| (name.clone(), set.instances.iter().map(|(id, it)| (*id, it.placed)).collect()));
    members.collect()
}

/// While this node leads.
pub async fn report(post: &Post) {
    let mut leader = post.group.leader();
    loop {
        leader.mark_unchanged();
        tokio::select! {
            () = report_changes(post), if post.group.leads() => {}
            _ = leader.changed() => {}
        }
    }
}

async fn report_changes(post: &Post) {
    post.group.catch_up().await;
    let (mut changes, mut told) = (post.changes(), Default::default());
    loop {
        let (position, current) = (post.group.state().borrow().position, sets(post).unwrap_or_default());
        let views: Vec<_> = current.iter().map(|(name, set)| post.view(name, set)).collect();
        let (news, listed) = (Some((views, current.watermarks().clone())), roster(&current));
        if news != told && current != Sets::default() {
            told = news.clone();
            let (views, watermarks) = news.unwrap_or_default();
            post.shared.tell(move |node| node.handle_sets_report(position, views, &watermarks));
        }
        drop(current);
        changes.next().await;
        sleep(LEAST_PACE).await;
        let _ = timeout(PACE, post.until(|| sets(post).is_some_and(|sets| roster(&sets) != listed))).await;
    }
}

/// Every node that holds an order passes it on, and the watermark lets it in once.
pub async fn relay_orders(post: &Post) {
    let mut changes = post.changes();
    loop {
        let next = sets(post).and_then(|sets| {
            let charter = post.charter.borrow();
            charter.sets.orders.iter().find(|(author, order)| order.serial > sets.watermark(author)).cloned()
        });
        let Some((author, order)) = next else {
            changes.next().await;
            continue;
        };
        post.group.catch_up().await;
        let is_defined =
            || sets(post).is_some_and(|it| it.generation(&order.set).unwrap_or(0) >= order.generation);
        let _ = timeout(DEFINITION_TIME, post.until(is_defined)).await;
        post.attempt(&order.set.clone(), None, Command::Relay(author, order)).await;
    }
}
