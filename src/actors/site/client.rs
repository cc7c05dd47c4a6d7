//! Keeps one client: attaches to its service's holder, checks, detaches, and attaches again.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Post;
use super::stage::{Stage, Thing, complaint};
use crate::engine::site::SiteState;
use crate::link::accepted;
use crate::model::definition::{Definition, shell};
use crate::model::id::BootId;
use crate::model::job::Job;
use crate::model::name::Name;
use crate::model::service::{Client, Forward};
use crate::model::site::Fence;
use crate::model::time::Period;

/// Between tries to attach, doubling.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
const COMMAND_TIME: Period = Period::minutes(1);
/// A forwarded connection waits this long for a holder that takes it, which covers a failover.
const CONNECT_TIME: Duration = Duration::from_secs(15);
const CONNECT_PAUSE: Duration = Duration::from_millis(20);
const CONNECTIONS_AT_ONCE: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Holder {
    node: Name,
    host: String,
    fence: Fence,
}

/// It is noted before `attach` runs, and until `detach` has.
#[derive(Clone, Serialize, Deserialize)]
struct Attachment {
    holder: Holder,
    /// The boot in which `attach` succeeded.
    made: Option<BootId>,
}

impl Post {
    async fn holder(&self, service: &Name) -> Holder {
        let (mut state, mut charter) = (self.group.state(), self.charter.clone());
        loop {
            let lease =
                state.borrow_and_update().leases.held.get(service).map(|it| (it.node.clone(), it.fence));
            let host = |node: &Name| Some(charter.borrow().mates.get(node)?.host.clone());
            if let Some(holder) =
                lease.and_then(|(node, fence)| Some(Holder { host: host(&node)?, node, fence }))
            {
                return holder;
            }
            tokio::select! { _ = state.changed() => {}, _ = charter.changed() => {} }
        }
    }

    /// A copy of the state that is older than the grant says nothing of it.
    async fn until_deposed(&self, service: &Name, holder: &Holder) {
        let is_over = |state: &SiteState| {
            state.position >= holder.fence
                && state.leases.held.get(service).is_none_or(|it| it.fence != holder.fence)
        };
        let _ = self.group.state().wait_for(is_over).await;
    }
}

pub async fn keep(post: &Post, thing: &Thing) {
    let (mut next, mut attachment) = post.first_stage::<Attachment>(thing).await;
    while let Some(stage) = next {
        let Definition::Client(client) = &stage.definition else { break };
        let Some(service) = &client.service else { break };
        let keeper = Keeper { post, thing, stage: &stage, client, service };
        post.tidy(thing, vec![stage.run]).await;
        next = tokio::select! {
            next = post.next_stage(thing, Some(stage.version)) => next,
            never = keeper.follow(&mut attachment) => never,
            never = keeper.forward() => never,
        };
        keeper.detach(&mut attachment).await;
    }
    post.write_memo(thing, &[], &()).await;
    post.tidy(thing, Vec::new()).await;
}

struct Keeper<'a> {
    post: &'a Post,
    thing: &'a Thing,
    stage: &'a Stage,
    client: &'a Client,
    service: &'a Name,
}

impl Keeper<'_> {
    /// All have one id, so each ends the one before if that still runs.
    fn job(&self, text: &str, holder: &Holder) -> Job {
        let extra = [
            ("SERVICE", self.service.to_string()),
            ("HOLDER", holder.node.to_string()),
            ("HOLDER_ADDRESS", holder.host.clone()),
            ("FENCE", holder.fence.to_string()),
        ];
        let job = self.post.job(self.stage, 0, shell(text), &extra);
        Job { timeout: job.timeout.or(Some(COMMAND_TIME)), ..job }
    }

    async fn note(&self, attachment: &Option<Attachment>) {
        self.post.write_memo(self.thing, &[self.stage], &(self.stage, attachment)).await;
    }

    async fn detach(&self, attachment: &mut Option<Attachment>) {
        if let Some(Attachment { holder, .. }) = attachment {
            // It may fail because nothing was attached, so that stops nothing.
            self.post.chores.run(self.job(self.client.detach.as_deref().unwrap_or(":"), holder)).await;
        }
        *attachment = None;
        self.note(attachment).await;
    }

    async fn follow<T>(&self, attachment: &mut Option<Attachment>) -> T {
        let (post, mut pause) = (self.post, PAUSES.0);
        let Some(attach) = &self.client.attach else { return pending().await };
        loop {
            let holder = match attachment.clone().filter(|it| it.made == Some(post.boot)) {
                Some(made) => made.holder,
                None => {
                    self.detach(attachment).await;
                    post.group.catch_up().await;
                    post.holder(self.service).await
                }
            };
            let attached = async {
                if attachment.is_none() {
                    *attachment = Some(Attachment { holder: holder.clone(), made: None });
                    self.note(attachment).await;
                    while let Some(complaint) = complaint(&post.chores.run(self.job(attach, &holder)).await) {
                        post.note_trouble(
                            self.thing,
                            Some(format!("its `attach` to {} {complaint}", holder.node)),
                        );
                        sleep(pause).await;
                        pause = (pause * 2).min(PAUSES.1);
                    }
                    *attachment = Some(Attachment { holder: holder.clone(), made: Some(post.boot) });
                    self.note(attachment).await;
                    post.note_trouble(self.thing, None);
                }
                let why = post.until_unhealthy(self.client.check.as_ref(), self.job("", &holder)).await;
                post.note_trouble(self.thing, Some(why));
            };
            tokio::select! {
                () = post.until_deposed(self.service, &holder) => {}
                () = attached => {}
            }
            pause = PAUSES.0;
            attachment.iter_mut().for_each(|it| it.made = None);
        }
    }

    async fn forward<T>(&self) -> T {
        let Some(Forward { listen, port }) = self.client.forward else { return pending().await };
        let listener = self.bind(listen).await;
        self.post.group.catch_up().await;
        let serve = |(near, _)| carry(self.post, self.service, near, port.get()).map(drop);
        accepted(|context| listener.poll_accept(context))
            .for_each_concurrent(CONNECTIONS_AT_ONCE, serve)
            .await;
        pending().await
    }

    async fn bind(&self, address: SocketAddr) -> TcpListener {
        loop {
            let bound = TcpListener::bind(address).await;
            self.post.note_trouble(
                self.thing,
                bound.as_ref().err().map(|error| format!("it cannot listen on {address}: {error}")),
            );
            match bound {
                Ok(listener) => return listener,
                Err(_) => sleep(10 * PAUSES.0).await,
            }
        }
    }
}

/// The connection ends with its holder's lease, so that nothing more reaches a server that has lost it.
async fn carry(post: &Post, service: &Name, mut near: TcpStream, port: u16) -> std::io::Result<()> {
    let connect = async {
        loop {
            let holder = post.holder(service).await;
            tokio::select! {
                far = TcpStream::connect((holder.host.clone(), port)) => match far {
                    Ok(far) => return (holder, far),
                    Err(_) => sleep(CONNECT_PAUSE).await,
                },
                () = post.until_deposed(service, &holder) => {}
            }
        }
    };
    let (holder, mut far) = timeout(CONNECT_TIME, connect).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    tokio::select! {
        copied = tokio::io::copy_bidirectional(&mut near, &mut far) => copied.map(drop),
        () = post.until_deposed(service, &holder) => Ok(()),
    }
}
