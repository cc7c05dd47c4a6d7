//! The actor that owns the engine. For each message it calls the engine, and hands the batch to the journal.

mod commands;
mod disk;
mod guests;
mod messages;
mod revocations;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use actix::{Actor, Addr, AsyncContext, Context, SpawnHandle};
use tokio::sync::{Notify, oneshot, watch};

pub use self::disk::{DiskWatch, stalled};
use self::guests::Guests;
pub use self::guests::Welcome;
pub use self::messages::*;
use super::deeds::Deed;
use super::peer::Peer;
use super::site::{Competitor, News};
use super::switchboard::{Mates, Switchboard};
use super::syncs::Syncs;
use super::watchdog::{Guard, Lifeline};
use crate::admin::messages::Answer;
use crate::admin::{Awaited, Contacts, Sight};
use crate::engine::authority::Revocations;
use crate::engine::effect::{Effect, PeerId};
use crate::engine::{Node, Settings};
use crate::model::grant::Grant;
use crate::model::id::PublicKey;
use crate::model::job::JobId;
use crate::model::time::{Now, Period, SteadyTime};
use crate::runner::{memory, system};
use crate::store::{Committer, Reader, Sieve};

/// How long changes gather before they are saved to sled. The journal has them already.
const SAVE_AFTER: Period = Period::seconds(3);
/// Longer than the pause between two looks of an open console.
const IDLE_AFTER: Period = Period::seconds(6);
/// Saving takes no more than one part in this many of the evaluator's time.
const SAVE_SHARE: u64 = 100;

pub struct Setup {
    pub fleet: PublicKey,
    pub settings: Settings,
    /// The boot clock and the steady clock as the agent started.
    pub started: (Period, SteadyTime),
    pub provokable: bool,
    pub reader: Reader,
    pub revocations: watch::Sender<Arc<Revocations>>,
    pub disk: DiskWatch,
    pub janitor: Arc<Notify>,
    /// Told of each record, and of each peer that comes or goes.
    pub changes: watch::Sender<()>,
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
    guests: Guests,
    syncs: Syncs,
    attached: bool,
    suspending: Option<mpsc::Sender<()>>,
    save_at: Option<SteadyTime>,
    save_cost: Period,
    /// If nothing has been changed or asked by then, the node is idle and gives back memory.
    idle_at: Option<SteadyTime>,
    timer: Option<(SteadyTime, SpawnHandle)>,
    lifeline: Lifeline,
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
            guests: Guests::default(),
            syncs: Syncs::default(),
            attached: false,
            suspending: None,
            save_at: None,
            save_cost: Period(0),
            idle_at: None,
            timer: None,
            lifeline: lifeline.clone(),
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
        self.look_at_disk(now.steady);
        input(self);
        let batch = self.node.poll();
        self.setup.changes.send_if_modified(|()| !batch.entries.is_empty());
        for effect in batch.effects {
            match effect {
                Effect::Job(effect) => self.deeds.push(Deed::Job(effect)),
                Effect::Peer(id, effect) => {
                    self.deeds.extend(self.links.get(&id).map(|link| Deed::Peer(link.actor.clone(), effect)))
                }
                Effect::Synced { peer, ticket } => self.syncs.note_synced(peer, ticket),
                Effect::DropArtifact(content) => self.deeds.push(Deed::DropArtifact(content)),
                Effect::Log(event) => super::run_log::write(&event),
                Effect::Tidy => self.setup.janitor.notify_one(),
                Effect::Claim(lease, effect) => self.tell_competitor(News::Claim(lease, effect)),
            }
        }
        if let Some(charter) = self.node.charter() {
            self.tell_competitor(News::Charter(charter));
        }
        self.answer_those_waiting(now.steady);
        self.guests.review(self.node.known());
        self.look_for_mates();
        self.tell_of_revocations();
        let deeds = std::mem::take(&mut self.deeds);
        if let Some(committer) =
            self.committer.as_ref().filter(|_| !batch.entries.is_empty() || !deeds.is_empty())
        {
            committer.commit(batch.entries, deeds);
        }
        if self.refold_if_due() {
            return self.plain_turn(context);
        }
        self.save_if_due(now.steady);
        self.set_timer(context, now.steady);
    }

    fn plain_turn(&mut self, context: &mut Context<Self>) {
        self.turn(context, |_| {});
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
            // What the last save and its compaction took must also go back on a node that is never idle.
            memory::trim();
            self.save();
            self.idle_at = Some(now + IDLE_AFTER);
            self.save_cost = self.now().steady.since(now);
            // A run that someone still waits on must be in memory.
            self.awaited.iter().for_each(|(awaited, _)| self.node.load_run(awaited.run()));
        } else if self.save_at.is_none() && self.node.has_unsaved() {
            self.save_at = Some(now + SAVE_AFTER.max(Period(self.save_cost.0 * SAVE_SHARE)));
        }
        if self.idle_at.take_if(|due| *due <= now).is_some() && self.save_at.is_none() {
            memory::trim();
            memory::release_code();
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
        let wake =
            [self.node.wake(), self.save_at, self.idle_at, self.syncs.wake(now), self.setup.disk.wake()]
                .into_iter()
                .flatten()
                .chain(awaited)
                .min();
        let Some(wake) = wake.filter(|wake| self.timer.is_none_or(|(set, _)| *wake < set)) else { return };
        // tokio's timers stand still while the machine is suspended, so a long one is set in parts.
        let wake = wake.min(now + Period::minutes(1));
        let handle = context.run_later(wake.since(now).into(), |this, context| {
            this.timer = None;
            this.plain_turn(context);
        });
        if let Some((_, earlier)) = self.timer.replace((wake, handle)) {
            context.cancel_future(earlier);
        }
    }

    fn links_changed(&mut self, key: PublicKey) {
        self.setup.changes.send_replace(());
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
        self.plain_turn(context);
    }
}
