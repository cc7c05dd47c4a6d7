//! The lease competitor: the actor that takes this node's part in its site's group, with a keeper for each
//! service, client and claimed lease.
//!
//! The group and the engine decide who holds what. A keeper is a straight line of waits, and runs on the links' thread.

mod bulletins;
mod chores;
mod claims;
mod client;
pub mod desk;
mod holding;
mod links;
mod service;
pub(super) mod sets;
mod stage;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use actix::{
    Actor, ActorFuture, ActorFutureExt, AsyncContext, Context, Handler, Message, MessageResult,
    ResponseFuture, SpawnHandle, WrapFuture,
};
use tokio::sync::{Semaphore, watch};

use self::chores::Chores;
use self::links::Links;
use self::stage::Thing;
use super::greeting::Greeted;
use super::shared::Shared;
use super::switchboard::{CompleteStatus, Mates};
use super::watchdog::{Check, Guard};
use crate::admin::messages::{Answer, Request};
use crate::engine::site::{Charter, ClaimEffect};
use crate::link::Endpoint;
use crate::model::edit::Namespace;
use crate::model::id::{BootId, PublicKey};
use crate::model::job::{JobId, JobResult};
use crate::model::name::Name;
use crate::model::site::Memo;
use crate::runner::Sender;
use crate::site::{Group, Start};

const BLOCKING_THREADS: usize = 2;

/// What all keepers share.
pub struct Post {
    shared: Arc<Shared>,
    boot: BootId,
    metadata: Option<SocketAddr>,
    group: Rc<Group>,
    charter: watch::Receiver<Arc<Charter>>,
    chores: Chores,
    /// Those that no keeper has taken yet.
    memos: RefCell<BTreeMap<String, Memo>>,
    troubles: RefCell<BTreeMap<Thing, String>>,
    disk: Semaphore,
    is_closing: watch::Sender<bool>,
    /// A keeper subscribes for as long as it holds a lease that it should hand on before the agent stops.
    duties: watch::Sender<()>,
}

impl Post {
    fn name(&self) -> &Name {
        &self.shared.identity.grant.seat.name
    }

    fn key(&self) -> PublicKey {
        self.shared.identity.grant.key
    }

    /// Returns when the agent is to stop.
    async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|it| *it).await;
    }

    /// It is an alarm until it is `None` again.
    fn note_trouble(&self, thing: &Thing, trouble: Option<String>) {
        let Some(trouble) = trouble else { return drop(self.troubles.borrow_mut().remove(thing)) };
        if self.troubles.borrow_mut().insert(thing.clone(), trouble.clone()).as_ref() != Some(&trouble) {
            tracing::warn!("the {} `{}`: {}", thing.0.noun(), thing.1, trouble.escape_debug());
        }
    }
}

pub struct Setup {
    pub start: Start,
    pub charter: Charter,
    pub memos: BTreeMap<String, Memo>,
    pub boot: BootId,
    /// Where instances reach their metadata endpoint. Absent: on loopback.
    pub metadata: Option<SocketAddr>,
    /// Absent under `run FILE`, where only steps take leases.
    pub endpoint: Option<Endpoint>,
}

pub struct Competitor {
    post: Rc<Post>,
    links: Rc<Links>,
    endpoint: Option<Endpoint>,
    charter: watch::Sender<Arc<Charter>>,
    dialers: BTreeMap<String, SpawnHandle>,
    keepers: BTreeSet<Thing>,
    claims: BTreeMap<Name, tokio::sync::mpsc::UnboundedSender<ClaimEffect>>,
    _guard: Guard,
}

impl Competitor {
    pub fn new(
        Setup { start, charter, memos, boot, metadata, endpoint }: Setup,
        shared: Arc<Shared>,
    ) -> anyhow::Result<Self> {
        let (links, charter) =
            (Rc::new(Links::new(Arc::clone(&shared))), watch::Sender::new(Arc::new(charter)));
        let group = Group::new(start, Rc::clone(&links) as _, charter.subscribe())?;
        let _guard = shared.lifeline.guard("lease competitor");
        let (chores, troubles, is_closing, duties) = Default::default();
        let post = Rc::new(Post {
            shared,
            boot,
            metadata,
            group,
            charter: charter.subscribe(),
            chores,
            memos: memos.into(),
            troubles,
            disk: Semaphore::new(BLOCKING_THREADS),
            is_closing,
            duties,
        });
        let (dialers, keepers, claims) = Default::default();
        Ok(Self { post, links, endpoint, charter, dialers, keepers, claims, _guard })
    }

    /// A task of its own, since an actor polls all its futures at each wake. Its panic is the actor's, and so the agent's.
    fn task<F: Future<Output = ()> + 'static>(
        &self,
        keeper: F,
    ) -> impl ActorFuture<Self, Output = ()> + use<F> {
        actix::spawn(keeper).into_actor(self).map(|ended, _, _| ended.expect("no keeper panics"))
    }

    /// Starts the dialers and the keepers that the charter calls for.
    fn staff(&mut self, context: &mut Context<Self>) {
        let (charter, Some(endpoint)) = (self.charter.borrow().clone(), self.endpoint.clone()) else {
            return;
        };
        let mates = charter.mates.values().filter(|mate| mate.key != self.post.key());
        let addresses: BTreeSet<&String> =
            mates.flat_map(|it| it.addresses.iter().take(Mates::ADDRESSES_EACH)).collect();
        for (_, dialer) in self.dialers.extract_if(.., |address, _| !addresses.contains(address)) {
            context.cancel_future(dialer);
        }
        for address in addresses.into_iter().filter(|it| !self.dialers.contains_key(*it)).collect::<Vec<_>>()
        {
            let dial = Rc::clone(&self.links).keep_dialing(
                Rc::clone(&self.post.group),
                endpoint.clone(),
                address.clone(),
            );
            let dialer = context.spawn(dial.into_actor(self));
            self.dialers.insert(address.clone(), dialer);
        }
        let noted: Vec<Thing> =
            self.post.memos.borrow().keys().filter_map(|key| serde_json::from_str(key).ok()).collect();
        let mine = charter
            .standing
            .iter()
            .filter(|(_, it)| it.as_ref().is_some_and(|it| it.nodes.contains(self.post.name())));
        for thing in mine.map(|(thing, _)| thing.clone()).chain(noted) {
            if self.keepers.insert(thing.clone()) {
                let (post, kept) = (Rc::clone(&self.post), thing.clone());
                let keeper = self.task(async move {
                    match kept.0 {
                        Namespace::Service => service::keep(&post, &kept).await,
                        Namespace::Client => client::keep(&post, &kept).await,
                        _ => drop(post.take_memo::<()>(&kept)),
                    }
                    post.note_trouble(&kept, None);
                });
                context.spawn(keeper.map(move |(), this, context| {
                    this.keepers.remove(&thing);
                    this.staff(context);
                }));
            }
        }
    }
}

impl Actor for Competitor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let post = Rc::clone(&self.post);
        let take_part = actix::spawn(async move {
            tokio::select! { outcome = post.group.run() => outcome, () = bulletins::keep(&post) => Ok(()) }
        });
        context.spawn(take_part.into_actor(self).map(|outcome, this, context| {
            if !*this.post.is_closing.borrow() {
                tracing::error!("this node cannot take part in its site's group: {outcome:?}");
                actix::ActorContext::terminate(context);
            }
        }));
        if self.endpoint.is_some() {
            let post = Rc::clone(&self.post);
            context.spawn(self.task(async move { sets::keep(&post).await }));
        }
        self.staff(context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum News {
    Charter(Charter),
    Claim(Name, ClaimEffect),
    Mate(Box<Greeted>),
    Attached(Sender, Vec<JobId>, Vec<JobResult>),
    Detached,
    Ended(JobResult),
    /// The agent is to stop. The sender is dropped when all has been handed on.
    Closing(mpsc::Sender<()>),
}

impl Handler<News> for Competitor {
    type Result = ();

    fn handle(&mut self, news: News, context: &mut Context<Self>) {
        let post = Rc::clone(&self.post);
        match news {
            News::Charter(charter) => {
                if charter != **self.charter.borrow() {
                    self.charter.send_replace(Arc::new(charter));
                    self.staff(context);
                }
            }
            News::Claim(lease, effect) => {
                self.claims.retain(|_, keeper| !keeper.is_closed());
                if !self.claims.contains_key(&lease) {
                    let (keeper, mut effects) = tokio::sync::mpsc::unbounded_channel();
                    self.claims.insert(lease.clone(), keeper);
                    let lease = lease.clone();
                    context.spawn(self.task(async move { claims::keep(&post, &lease, &mut effects).await }));
                }
                let _ = self.claims[&lease].send(effect);
            }
            News::Mate(greeted) => {
                drop(actix::spawn(Rc::clone(&self.links).serve(Rc::clone(&post.group), *greeted)))
            }
            News::Attached(runner, running, ended) => post.chores.attach(runner, &running, ended),
            News::Detached => post.chores.detach(),
            News::Ended(result) => post.chores.end(result),
            News::Closing(done) => {
                post.is_closing.send_replace(true);
                actix::spawn(async move {
                    post.duties.closed().await;
                    post.group.step_down().await;
                    drop(done);
                });
            }
        }
    }
}

#[derive(Message)]
#[rtype(result = "Answer")]
pub struct AboutSite(pub Request);

impl Handler<AboutSite> for Competitor {
    type Result = ResponseFuture<Answer>;

    fn handle(&mut self, AboutSite(request): AboutSite, _: &mut Context<Self>) -> Self::Result {
        let post = Rc::clone(&self.post);
        Box::pin(async move { post.answer(request).await })
    }
}

impl Handler<CompleteStatus> for Competitor {
    type Result = MessageResult<CompleteStatus>;

    fn handle(&mut self, CompleteStatus(status): CompleteStatus, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.post.complete(status))
    }
}

impl Handler<Check> for Competitor {
    type Result = ();

    fn handle(&mut self, _: Check, _: &mut Context<Self>) {}
}
