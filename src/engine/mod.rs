//! Every decision, as synchronous state machines with no I/O, clock or randomness of their own.
//!
//! A driver calls `set_time`, then any `handle_*`, then `poll`, and carries out the batch that it gets.
//! The actors are one driver, and the simulator is another.

pub mod alarm;
mod artifacts;
pub mod authority;
mod blobs;
pub mod catalog;
pub mod clock;
pub mod effect;
mod fold;
mod known;
pub mod lease;
pub mod people;
mod possession;
pub mod pruning;
pub mod recovery;
mod refusal;
pub mod replication;
mod saved;
pub mod scaleset;
pub mod secrets;
pub mod site;
pub mod supervision;
pub mod tasking;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use self::authority::{Invitations, Refolding};
use self::effect::Batch;
pub use self::known::Known;
use self::pruning::{Pruning, Retention};
use self::recovery::Recovery;
pub use self::refusal::{Cause, Refusal};
use self::replication::Peers;
use self::site::Site;
use self::supervision::Supervision;
use self::tasking::{Runs, Schedules};
use crate::model::entry::Note;
use crate::model::grant::Identity;
use crate::model::id::{BootId, Hash, Incarnation};
use crate::model::record::{Payload, Presence, Record};
use crate::model::secret::Plain;
use crate::model::stream::{Audience, Position, Span, StreamId};
use crate::model::time::{Now, Period, SteadyTime, WallTime};

/// Content up to this size travels inside its record, which saves a round trip.
const INLINE_BYTES: usize = 32 * 1024;

/// What the engine has handed over and may ask for again. It never fails: a driver that cannot read stops.
pub trait Shelf: Send {
    fn blob(&self, hash: &Hash) -> Option<Bytes>;
    /// One of the pieces that `Node::pieces` returned.
    fn piece(&self, key: &[u8]) -> Option<Bytes>;
    /// Hands `take` the durable spans that reach past `after`, in order, for as long as it returns true.
    fn spans(&self, stream: &StreamId, after: Position, take: &mut dyn FnMut(Span) -> bool);
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Jobs at once.
    pub slots: usize,
    pub version: String,
    pub addresses: Vec<String>,
    pub zone: Option<String>,
    /// Absent: this node prunes nothing of its own.
    pub retention: Option<Retention>,
    /// Each artifact is in this folder, under its hash.
    pub artifact_folder: String,
    /// For `run FILE`: the secrets in the command's environment, by their variables.
    pub secrets: BTreeMap<String, Plain>,
    /// For tests: folding a record that holds these bytes panics.
    pub poison: Option<Vec<u8>>,
}

/// What differs for each start of an agent.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub incarnation: Incarnation,
    pub boot: BootId,
    pub uptime: Period,
    pub wall: WallTime,
}

pub struct Node {
    identity: Identity,
    settings: Settings,
    incarnation: Incarnation,
    known: Known,
    invitations: Invitations,
    refolding: Refolding,
    peers: Peers,
    pruning: Pruning,
    runs: Runs,
    schedules: Schedules,
    site: Site,
    supervision: Supervision,
    batch: Batch,
    /// Counts the ids that this incarnation has made.
    minted: u64,
    /// Large targets, groups and schedules whose blobs have yet to arrive.
    awaited_definitions: BTreeSet<Hash>,
    publish_due: bool,
    unsaved: bool,
    catalog_unsaved: bool,
}

fn payload(bytes: Vec<u8>, blobs: &mut Vec<Bytes>) -> Payload {
    if bytes.len() <= INLINE_BYTES {
        return Payload::Inline(bytes.into());
    }
    let hash = Hash::of(&bytes);
    blobs.push(bytes.into());
    Payload::Blob(hash)
}

impl Node {
    /// An empty node. `restore` and `replay` bring it up to date, and then `start` lets it decide.
    pub fn new(identity: Identity, settings: Settings, shelf: Box<dyn Shelf>) -> Self {
        let (now, boot, clock, members, streams, blobs, artifacts, catalog, sets) = Default::default();
        let me = identity.grant.clone();
        let mut known = Known {
            me,
            now,
            boot,
            clock,
            members,
            streams,
            blobs,
            artifacts,
            catalog,
            sets,
            users: Default::default(),
            audit: Default::default(),
            acting: None,
            secrets: Default::default(),
            recovery: Recovery::default(),
            shelf,
            inventory: Default::default(),
        };
        for grant in [identity.grant.clone()].into_iter().chain(identity.credential.issuer_claims()) {
            known.members.admit(grant);
        }
        Self {
            identity,
            settings,
            incarnation: Incarnation::default(),
            known,
            invitations: Invitations::default(),
            refolding: Refolding::default(),
            peers: Peers::default(),
            pruning: Pruning::default(),
            runs: Runs::default(),
            schedules: Schedules::default(),
            site: Site::default(),
            supervision: Supervision::default(),
            batch: Batch::default(),
            minted: 0,
            awaited_definitions: BTreeSet::new(),
            publish_due: false,
            unsaved: false,
            catalog_unsaved: false,
        }
    }

    /// Returns the steady time, from which the driver counts on with the boot clock.
    pub fn start(&mut self, Start { incarnation, boot, uptime, wall }: Start) -> SteadyTime {
        let steady = self.known.clock.steady_at_start(boot, uptime, wall);
        (self.incarnation, self.known.boot, self.known.now) = (incarnation, boot, Now { wall, steady });
        self.note(Note::Started { boot, uptime });
        self.announce_presence();
        self.known.recovery.note_start();
        self.reconsider_everything();
        steady
    }

    fn reconsider_everything(&mut self) {
        self.open_secrets();
        self.runs.reconsider_all();
        self.schedules.forget_timetables();
        self.pruning.note_start();
        (self.site.charter_due, self.site.founding_due) = (true, true);
    }

    fn announce_presence(&mut self) {
        let Settings { version, addresses, zone, .. } = self.settings.clone();
        self.update_presence(|last| Presence { version, addresses, zone, ..last });
    }

    /// Not for a hub, whose presence goes to every site.
    pub fn handle_alarm_kinds(&mut self, alarms: std::collections::BTreeSet<String>) {
        self.update_presence(|last| Presence { alarms, ..last });
    }

    fn update_presence(&mut self, change: impl FnOnce(Presence) -> Presence) {
        let last =
            self.known.members.get(&self.known.me.key).map(|me| me.presence.clone()).unwrap_or_default();
        let presence = change(last.clone());
        if presence != last {
            let presence = Presence { serial: last.serial.saturating_add(1), ..presence };
            self.write_about_itself(Record::Presence(presence));
        }
    }

    /// For all who may connect to this node.
    fn write_about_itself(&mut self, record: Record) {
        let audience =
            if self.known.me.seat.is_hub() { Audience::Fleet } else { self.known.own_reports().audience };
        self.write(audience, record);
    }

    pub fn set_time(&mut self, now: Now) {
        if clock::stepped(self.known.now, now) {
            self.runs.reconsider_all();
            self.schedules.forget_timetables();
        }
        self.known.now = now;
    }

    /// The operator says that the wall clock is right, although this node has recorded a later time.
    pub fn handle_trust_clock(&mut self) {
        self.note(Note::ClockTrusted);
    }

    pub fn known(&self) -> &Known {
        &self.known
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Makes every decision that is due, and returns all that has gathered since the last call.
    pub fn poll(&mut self) -> Batch {
        self.poll_revocations();
        if !self.needs_refolding() {
            self.decide();
        }
        self.known.blobs.forget_fresh();
        std::mem::take(&mut self.batch)
    }

    fn decide(&mut self) {
        self.publish();
        self.reseal_secrets();
        self.found_groups();
        self.poll_schedules();
        self.poll_runs();
        if self.release_claims() {
            self.poll_runs();
        }
        self.poll_pruning();
        self.prove_possession();
        self.poll_peers();
        if self.poll_recovery() {
            self.decide();
        }
    }

    /// When to poll again if nothing else happens.
    pub fn wake(&self) -> Option<SteadyTime> {
        let wakes = [
            self.runs.wake(),
            self.schedules.wake(),
            self.peers.wake(),
            self.pruning.wake(),
            self.known.recovery.wake(),
            self.known.artifacts.wake(),
        ];
        wakes.into_iter().flatten().min()
    }

    /// Bytes that no other call, here or on any node, returns.
    fn mint<const N: usize>(&mut self) -> [u8; N] {
        self.minted += 1;
        Hash::for_purpose("outstation id", &(self.known.me.key, self.incarnation, self.minted)).prefix()
    }
}
