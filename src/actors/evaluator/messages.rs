//! What other actors tell the evaluator, and the call on the engine that each makes.

use super::{Evaluator, Link};
use crate::actors::deeds::Deed;
use crate::actors::peer::Peer;
use crate::actors::watchdog::Check;
use crate::admin::Question;
use crate::engine::effect::{Gap, PeerId};
use crate::engine::replication::Direction;
use crate::engine::replication::checkpoint::Verified;
use crate::engine::supervision::Attached;
use crate::engine::{Node, Refusal};
use crate::model::allowance::Allowance;
use crate::model::frame::Frame;
use crate::model::grant::{Credential, Grant};
use crate::model::id::{PublicKey, RunnerId};
use crate::model::job::{JobId, JobResult};
use crate::runner::Sender;
use crate::runner::protocol::ToRunner;
use crate::store::Committer;
use actix::{Addr, Context, Handler, Message};
use std::sync::mpsc;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

#[derive(Message)]
#[rtype(result = "()")]
pub struct FromAdmin(pub Question);

#[derive(Message)]
#[rtype(result = "()")]
pub enum FromRunner {
    Attached(Attached, Sender),
    Detached,
    Ended(Vec<JobResult>),
    Context { ticket: u64, job: JobId },
}

/// The runner that had this node's jobs, if it may have left any behind.
#[derive(Message)]
#[rtype(result = "Option<RunnerId>")]
pub struct LastRunner;

pub enum PeerEvent {
    Connected(Addr<Peer>, Grant, Direction, Allowance),
    Answering(bool),
    Allowance(Allowance),
    Disconnected,
    Heard(Vec<Heard>),
    Sent(Gap, u64),
}

pub enum Heard {
    Frame(Frame),
    Span(Verified),
}

/// A call on the engine, and what is to happen once it is durable.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Call(pub Box<dyn FnOnce(&mut Node) -> Deed + Send>);

/// The permits are given back once the event is durable, which bounds what peers can have waiting.
#[derive(Message)]
#[rtype(result = "()")]
pub struct FromPeer(pub PeerId, pub PeerEvent, pub Vec<OwnedSemaphorePermit>);

/// How many of the addresses that the switchboard dials have no connection.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Dialing(pub usize);

#[derive(Message)]
#[rtype(result = "()")]
pub struct Join {
    pub key: PublicKey,
    pub secret: [u8; 16],
    pub seal_key: [u8; 32],
    pub reply: oneshot::Sender<Result<Credential, Refusal>>,
}

/// The peers to ask for this node's job output, apart from those listed.
#[derive(Message)]
#[rtype(result = "Vec<(PublicKey, Addr<Peer>)>")]
pub struct WaysTo(pub PublicKey, pub Vec<PublicKey>);

#[derive(Message)]
#[rtype(result = "()")]
pub struct Suspend(pub mpsc::Sender<()>);

#[derive(Message)]
#[rtype(result = "()")]
pub struct Finish {
    pub save: bool,
    pub done: mpsc::Sender<()>,
}

impl Handler<FromAdmin> for Evaluator {
    type Result = ();

    fn handle(&mut self, FromAdmin(question): FromAdmin, context: &mut Context<Self>) {
        self.setup.disk.look_now();
        self.turn(context, |this| this.admin(question));
    }
}

impl Handler<FromRunner> for Evaluator {
    type Result = ();

    fn handle(&mut self, message: FromRunner, context: &mut Context<Self>) {
        self.turn(context, |this| match message {
            FromRunner::Attached(attached, sender) => {
                this.deeds.push(Deed::Attach(sender));
                this.node.handle_attached(attached);
                this.attached = true;
                if this.suspending.is_some() {
                    this.node.handle_suspend();
                }
            }
            FromRunner::Detached => this.node.handle_detached(),
            FromRunner::Ended(results) => {
                results.into_iter().for_each(|result| this.node.handle_result(result))
            }
            FromRunner::Context { ticket, job } => {
                let reply = this.job_context(job);
                this.deeds.push(Deed::Runner(ToRunner::Context { ticket, reply }));
            }
        });
    }
}

impl Handler<LastRunner> for Evaluator {
    type Result = Option<RunnerId>;

    fn handle(&mut self, _: LastRunner, _: &mut Context<Self>) -> Option<RunnerId> {
        let keeps_something = !self.node.site().memos().is_empty();
        self.node.runner().filter(|_| self.node.expects_jobs() || self.node.jobs() > 0 || keeps_something)
    }
}

impl Handler<FromPeer> for Evaluator {
    type Result = ();

    fn handle(&mut self, FromPeer(id, event, permits): FromPeer, context: &mut Context<Self>) {
        self.turn(context, |this| {
            this.give_back(permits);
            match event {
                PeerEvent::Connected(actor, grant, direction, allowance) => {
                    this.node.handle_connected(id, grant.clone(), direction);
                    this.node.handle_allowance(id, allowance);
                    this.syncs.offer(id, &grant.seat.name, &mut this.node);
                    let key = grant.key;
                    this.links.insert(id, Link { actor, grant, answering: true });
                    this.links_changed(key);
                }
                PeerEvent::Answering(answering) => {
                    let Some(link) = this.links.get_mut(&id) else { return };
                    link.answering = answering;
                    this.node.handle_answering(id, answering);
                    let key = link.grant.key;
                    this.links_changed(key);
                }
                PeerEvent::Disconnected => {
                    this.node.handle_disconnected(id);
                    this.links.remove(&id).into_iter().for_each(|link| this.links_changed(link.grant.key));
                }
                PeerEvent::Allowance(allowance) => this.node.handle_allowance(id, allowance),
                PeerEvent::Heard(heard) => {
                    for heard in heard {
                        match heard {
                            Heard::Frame(frame) => this.node.handle_frame(id, frame),
                            Heard::Span(span) => this.node.handle_span(id, span),
                        }
                    }
                }
                PeerEvent::Sent(gap, reached) => this.node.handle_sent(id, &gap, reached),
            }
        });
    }
}

impl Handler<Dialing> for Evaluator {
    type Result = ();

    fn handle(&mut self, Dialing(count): Dialing, context: &mut Context<Self>) {
        self.turn(context, |this| this.syncs.dialing = count);
    }
}

impl Handler<Join> for Evaluator {
    type Result = ();

    fn handle(&mut self, Join { key, secret, seal_key, reply }: Join, context: &mut Context<Self>) {
        self.turn(context, |this| {
            let outcome = this.node.handle_join(key, &secret, seal_key);
            this.deeds.push(Deed::then(move || drop(reply.send(outcome))));
        });
    }
}

impl Handler<WaysTo> for Evaluator {
    type Result = Vec<(PublicKey, Addr<Peer>)>;

    fn handle(&mut self, WaysTo(owner, via): WaysTo, _: &mut Context<Self>) -> Self::Result {
        let links = self.node.ways_to(&owner, &via).into_iter().filter_map(|id| self.links.get(&id));
        links.map(|link| (link.grant.key, link.actor.clone())).collect()
    }
}

impl Handler<Call> for Evaluator {
    type Result = ();

    fn handle(&mut self, Call(call): Call, context: &mut Context<Self>) {
        self.turn(context, |this| this.deeds.push(call(&mut this.node)));
    }
}

impl Handler<Check> for Evaluator {
    type Result = ();

    fn handle(&mut self, check: Check, context: &mut Context<Self>) {
        let check = Some(check).filter(|_| !self.setup.reader.is_stalled());
        self.turn(context, |this| this.deeds.extend(check.map(|check| Deed::then(move || drop(check)))));
    }
}

impl Handler<Suspend> for Evaluator {
    type Result = ();

    fn handle(&mut self, Suspend(done): Suspend, context: &mut Context<Self>) {
        self.turn(context, |this| {
            this.node.handle_suspend();
            this.suspending = Some(done);
        });
    }
}

impl Handler<Finish> for Evaluator {
    type Result = ();

    fn handle(&mut self, Finish { save, done }: Finish, context: &mut Context<Self>) {
        self.turn(context, |this| {
            for (id, link) in std::mem::take(&mut this.links) {
                this.node.handle_disconnected(id);
                this.links_changed(link.grant.key);
            }
        });
        if save {
            self.save();
        }
        self.committer.take().into_iter().for_each(Committer::finish);
        drop(done);
    }
}
