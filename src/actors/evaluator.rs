//! The actor that owns the engine. For each message it calls the engine, and hands the batch to the journal.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use super::deeds::Deed;
use super::peer::Peer;
use super::site::{Competitor, News};
use super::switchboard::{Mates, Switchboard};
use super::syncs::Syncs;
use super::watchdog::{Check, Guard, Lifeline};
use crate::admin::messages::{self as m, Answer, Message as _, Mishap, Request};
use crate::admin::{Awaited, Contacts, Response, Sight, respond};
use crate::engine::effect::{Effect, Gap, PeerId};
use crate::engine::replication::Direction;
use crate::engine::replication::checkpoint::Verified;
use crate::engine::supervision::Attached;
use crate::engine::{Node, Refusal, Settings};
use crate::model::allowance::Allowance;
use crate::model::frame::Frame;
use crate::model::grant::{Credential, Grant};
use crate::model::id::{PublicKey, RunnerId};
use crate::model::job::{JobId, JobResult};
use crate::model::time::{Now, Period, SteadyTime};
use crate::model::token::Token;
use crate::runner::protocol::ToRunner;
use crate::runner::{Sender, system};
use crate::store::{Committer, Reader, Sieve};

/// How long changes gather before they are saved to sled. The journal has them already.
const SAVE_AFTER: Period = Period::seconds(3);
/// Saving takes no more than one part in this many of the evaluator's time.
const SAVE_SHARE: u64 = 100;

pub struct Setup {
    pub fleet: PublicKey,
    pub settings: Settings,
    /// The boot clock and the steady clock as the agent started.
    pub started: (Period, SteadyTime),
    pub provokable: bool,
    pub reader: Reader,
    pub janitor: Arc<Notify>,
    pub competitor: Addr<Competitor>,
    pub switchboard: Option<Addr<Switchboard>>,
}

struct Link {
    actor: Addr<Peer>,
    grant: Grant,
    answering: bool,
}

pub struct Evaluator {
    node: Node,
    /// Gone once the agent is stopping.
    committer: Option<Committer<Vec<Deed>>>,
    setup: Setup,
    deeds: Vec<Deed>,
    links: BTreeMap<PeerId, Link>,
    contacts: Contacts,
    mates: Vec<String>,
    members_seen: Option<u64>,
    awaited: Vec<(Awaited, oneshot::Sender<Answer>)>,
    syncs: Syncs,
    attached: bool,
    suspending: Option<mpsc::Sender<()>>,
    save_at: Option<SteadyTime>,
    save_cost: Period,
    /// If nothing has changed by then, the node is idle and gives back memory.
    idle_at: Option<SteadyTime>,
    timer: Option<(SteadyTime, SpawnHandle)>,
    _guard: Guard,
}

impl Evaluator {
    pub fn new(node: Node, committer: Committer<Vec<Deed>>, setup: Setup, lifeline: &Lifeline) -> Self {
        Self {
            node,
            committer: Some(committer),
            setup,
            deeds: Vec::new(),
            links: BTreeMap::new(),
            contacts: Contacts::new(),
            mates: Vec::new(),
            members_seen: None,
            awaited: Vec::new(),
            syncs: Syncs::default(),
            attached: false,
            suspending: None,
            save_at: None,
            save_cost: Period(0),
            idle_at: None,
            timer: None,
            _guard: lifeline.guard("evaluator"),
        }
    }

    fn now(&self) -> Now {
        let (uptime, steady) = self.setup.started;
        Now {
            wall: system::wall_clock(),
            steady: steady + Period(system::boot_clock().0.saturating_sub(uptime.0)),
        }
    }

    /// One turn: the time, an input, every decision that follows, and one commit.
    fn turn(&mut self, context: &mut Context<Self>, input: impl FnOnce(&mut Self)) {
        let now = self.now();
        self.node.set_time(now);
        self.node.handle_journal_size(self.setup.reader.journal_bytes());
        input(self);
        let batch = self.node.poll();
        for effect in batch.effects {
            match effect {
                Effect::Job(effect) => self.deeds.push(Deed::Job(effect)),
                Effect::Peer(id, effect) => {
                    self.deeds.extend(self.links.get(&id).map(|link| Deed::Peer(link.actor.clone(), effect)))
                }
                Effect::Synced { peer, ticket } => self.syncs.note_synced(peer, ticket),
                Effect::DropArtifact(content) => self.deeds.push(Deed::DropArtifact(content)),
                Effect::Tidy => self.setup.janitor.notify_one(),
                Effect::Claim(lease, effect) => self.tell_competitor(News::Claim(lease, effect)),
            }
        }
        if let Some(charter) = self.node.charter() {
            self.tell_competitor(News::Charter(charter));
        }
        self.answer_those_waiting(now.steady);
        self.look_for_mates();
        let deeds = std::mem::take(&mut self.deeds);
        if let Some(committer) =
            self.committer.as_ref().filter(|_| !batch.entries.is_empty() || !deeds.is_empty())
        {
            committer.commit(batch.entries, deeds);
        }
        self.save_if_due(now.steady);
        self.set_timer(context, now.steady);
    }

    fn tell_competitor(&mut self, news: News) {
        let competitor = self.setup.competitor.clone();
        self.deeds.push(Deed::then(move || competitor.do_send(news)));
    }

    fn reply(&mut self, to: oneshot::Sender<Answer>, answer: Answer) {
        self.deeds.push(Deed::then(move || drop(to.send(answer))));
    }

    fn answer_those_waiting(&mut self, now: SteadyTime) {
        for (awaited, to) in std::mem::take(&mut self.awaited).into_iter().filter(|(_, to)| !to.is_closed()) {
            match awaited.poll(&Sight::new(&self.node, &self.contacts)) {
                Some(answer) => self.reply(to, answer),
                None => self.awaited.push((awaited, to)),
            }
        }
        for (to, answer) in
            self.syncs.finished(now, |id| self.links.get(&id).is_some_and(|link| link.answering))
        {
            self.reply(to, answer);
        }
        if let Some(done) = self.suspending.take_if(|_| self.attached && self.node.jobs() == 0) {
            self.deeds.push(Deed::then(move || drop(done)));
        }
    }

    fn save_if_due(&mut self, now: SteadyTime) {
        if self.save_at.take_if(|due| *due <= now || self.node.is_crowded()).is_some() {
            self.save();
            self.idle_at = Some(now + SAVE_AFTER);
            self.save_cost = self.now().steady.since(now);
            // A run that someone still waits on must be in memory.
            self.awaited.iter().for_each(|(awaited, _)| self.node.load_run(awaited.run()));
        } else if self.save_at.is_none() && self.node.has_unsaved() {
            self.save_at = Some(now + SAVE_AFTER.max(Period(self.save_cost.0 * SAVE_SHARE)));
        }
        if self.idle_at.take_if(|due| *due <= now).is_some() && self.save_at.is_none() {
            crate::runner::memory::trim();
        }
    }

    fn save(&mut self) {
        if let Some(committer) = &self.committer {
            committer
                .save(self.node.pieces(), self.node.sieve().map(|sieve| Box::new(sieve) as Box<dyn Sieve>));
        }
    }

    /// A timer that is already set for an earlier time is left, since a turn with nothing to do is cheap.
    fn set_timer(&mut self, context: &mut Context<Self>, now: SteadyTime) {
        let awaited = self.awaited.iter().filter_map(|(awaited, _)| awaited.wake(now));
        let wake = [self.node.wake(), self.save_at, self.idle_at, self.syncs.wake(now)]
            .into_iter()
            .flatten()
            .chain(awaited)
            .min();
        let Some(wake) = wake.filter(|wake| self.timer.is_none_or(|(set, _)| *wake < set)) else { return };
        // tokio's timers stand still while the machine is suspended, so a long one is set in parts.
        let wake = wake.min(now + Period::minutes(1));
        let handle = context.run_later(wake.since(now).into(), |this, context| {
            this.timer = None;
            this.turn(context, |_| {});
        });
        if let Some((_, earlier)) = self.timer.replace((wake, handle)) {
            context.cancel_future(earlier);
        }
    }

    fn links_changed(&mut self, key: PublicKey) {
        let links = self.links.values().filter(|link| link.grant.key == key);
        let was_answering = match links.max_by_key(|link| link.answering) {
            Some(link) => self.contacts.insert(key, (link.grant.seat.name.clone(), link.answering)),
            None => self.contacts.remove(&key),
        };
        if was_answering.is_some_and(|(_, answering)| answering) {
            self.node.handle_heard(&key);
        }
    }

    /// The nodes of a site find each other by their advertised addresses.
    fn look_for_mates(&mut self) {
        let known = self.node.known();
        if self.members_seen.replace(known.members.revision()) == Some(known.members.revision()) {
            return;
        }
        let mates = known
            .members
            .iter()
            .filter(|it| it.grant.seat.site == known.me.seat.site && it.grant.key != known.me.key);
        let addresses: Vec<String> = mates
            .flat_map(|mate| mate.presence.addresses.iter().take(Mates::ADDRESSES_EACH).cloned())
            .collect();
        if let Some(switchboard) = self.setup.switchboard.as_ref().filter(|_| addresses != self.mates) {
            switchboard.do_send(Mates(addresses.clone()));
            self.mates = addresses;
        }
    }

    fn invite(&mut self, m::Invite { seat, valid_for }: m::Invite) -> Answer {
        let addresses = self.setup.settings.addresses.clone();
        if addresses.is_empty() && self.node.known().me.seat.is_hub() {
            let refusal = Refusal::new("this hub does not listen, so no node could reach it to join");
            return Err(
                refusal.hint("set `listen = \"0.0.0.0:7400\"` in its node.toml, and restart the agent")
            );
        }
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| Refusal::new(error.to_string()))?;
        self.node.handle_invite(&secret, seat, valid_for)?;
        Ok(m::Invite::reply(
            Token { fleet: self.setup.fleet, issuer: self.node.known().me.key, secret, addresses }
                .to_string(),
        ))
    }

    fn sync(&mut self, m::Sync { peer, patience }: m::Sync, to: oneshot::Sender<Answer>) {
        let known = self.node.known();
        let names = || {
            known
                .members
                .iter()
                .map(|member| member.grant.seat.name.as_str())
                .chain(self.contacts.values().map(|it| it.0.as_str()))
        };
        if let Some(peer) = peer
            .as_ref()
            .filter(|peer| **peer == known.me.seat.name || !names().any(|name| name == peer.as_str()))
        {
            let others = names().filter(|name| *name != known.me.seat.name.as_str());
            let refusal = Refusal::unknown("peer", peer.as_str(), others, "`outstation nodes` lists them");
            return self.reply(to, Err(refusal));
        }
        let alone = names().count() == 1 && known.me.seat.is_hub();
        self.syncs.begin(peer, patience, alone, known.now.steady, to);
        for (id, link) in &self.links {
            self.syncs.offer(*id, &link.grant.seat.name, &mut self.node);
        }
    }

    fn admin(&mut self, request: Request, to: oneshot::Sender<Answer>) {
        let answer = match respond(&mut self.node, &self.contacts, request) {
            Err(refusal) => Err(refusal),
            Ok(Response::Now(reply)) => Ok(reply),
            Ok(Response::Later(awaited)) => return self.awaited.push((awaited, to)),
            Ok(Response::Driver(Request::Sync(sync))) => return self.sync(sync, to),
            Ok(Response::Driver(Request::Invite(invite))) => self.invite(invite),
            Ok(Response::Driver(Request::Provoke(m::Provoke { mishap }))) if self.setup.provokable => {
                match mishap {
                    Mishap::Panic => panic!("a test asked for it"),
                    Mishap::Hang => loop {
                        std::thread::park();
                    },
                }
            }
            Ok(Response::Driver(_)) => Err(Refusal::new("this agent does not do that")),
        };
        self.reply(to, answer);
    }

    fn job_context(&mut self, job: JobId) -> Result<String, String> {
        self.node.load_run(job.run);
        let context =
            Sight::new(&self.node, &self.contacts).with_run(job.run, |run| run.context(job.ordinal));
        serde_json::to_string_pretty(&context.map_err(|refusal| refusal.message)?)
            .map_err(|error| error.to_string())
    }
}

impl Actor for Evaluator {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.turn(context, |_| {});
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct FromAdmin(pub Request, pub oneshot::Sender<Answer>);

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

    fn handle(&mut self, FromAdmin(request, to): FromAdmin, context: &mut Context<Self>) {
        self.turn(context, |this| this.admin(request, to));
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
            this.deeds.extend(permits.into_iter().map(|permit| Deed::then(move || drop(permit))));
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
        self.turn(context, |this| this.deeds.push(Deed::then(move || drop(check))));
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
