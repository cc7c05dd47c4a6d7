//! One round of one connection: what the peer holds, and so what to send it next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::checkpoint::SPAN_RECORDS;
use super::held::{Held, tips};
use super::streams::Streams;
use crate::engine::Known;
use crate::engine::effect::{Gap, PeerEffect};
use crate::model::floor::Floor;
use crate::model::frame::{Frame, Holding, Tips};
use crate::model::grant::Grant;
use crate::model::id::Hash;
use crate::model::marks::Marks;
use crate::model::stream::{Audience, Position, StreamId};
use crate::model::time::{Period, SteadyTime};

/// A busy node's reports gather for this long, so that many share one signature and one packet.
const REPORT_PACE: Period = Period(20);
/// So many turns of reports may follow each other at once, which lets a short run's result out without delay.
const REPORT_BURST: u64 = 8;
/// Turns that may be on their way without a `Stored`.
const TURNS_IN_FLIGHT: usize = 64;

pub struct Exchange {
    peer: Grant,
    round: u32,
    /// Our tips as of our digest, until the peer's digest or tips have come.
    opening: Option<Vec<Tips>>,
    held: BTreeMap<StreamId, Held>,
    said_puzzled: BTreeSet<StreamId>,
    /// What we have last told it is cleared.
    vouched: BTreeMap<StreamId, Marks>,
    /// Streams of which the peer may lack something: those that go first, and the reports that follow them.
    urgent: BTreeSet<StreamId>,
    reports: BTreeSet<StreamId>,
    to_vouch: BTreeSet<StreamId>,
    pub owes_confirmation: bool,
    sending: Option<Gap>,
    /// The number of records in each turn that is not yet stored.
    in_flight: VecDeque<u64>,
    /// When the reports sent so far would have gone at an even pace.
    paced_until: SteadyTime,
    /// Streams that must be sent as far as they reached when a sync began.
    goal: BTreeMap<StreamId, Vec<Position>>,
}

fn digest(tips: &[Tips]) -> [u8; 16] {
    Hash::for_purpose("outstation tips", &tips).prefix()
}

/// Orders, and the peer's own history, must not be acted on while only a part of them has arrived.
pub fn needs_clearing(id: &StreamId, holder: &Grant) -> bool {
    matches!(id.audience, Audience::Orders(_) | Audience::Hubs) || id.author == holder.key
}

/// We vouch only for what was cleared to us, so a relay that lacks a cancel does not pass its run off as whole.
pub fn vouchable(id: &StreamId, streams: &Streams, peer: &Grant) -> Vec<Position> {
    let Some(stream) = streams.get(id) else { return Vec::new() };
    let cleared = |head: Position| Position { count: stream.cleared.count(head.incarnation), ..head };
    stream.heads().map(|head| if id.author == peer.key { head } else { cleared(head) }).collect()
}

impl Exchange {
    /// Also returns the first frame.
    pub fn new(peer: Grant, round: u32, streams: &Streams) -> (Self, Frame) {
        let tips: Vec<Tips> = streams.readable_by(&peer.seat).into_iter().map(tips).collect();
        let frame = Frame::Digest { round, digest: digest(&tips) };
        let mut exchange = Self {
            peer,
            round,
            opening: None,
            held: BTreeMap::new(),
            said_puzzled: BTreeSet::new(),
            vouched: BTreeMap::new(),
            urgent: BTreeSet::new(),
            reports: BTreeSet::new(),
            to_vouch: BTreeSet::new(),
            owes_confirmation: false,
            sending: None,
            in_flight: VecDeque::new(),
            paced_until: SteadyTime::default(),
            goal: BTreeMap::new(),
        };
        for tips in &tips {
            exchange.handle_change(&tips.holding.stream);
        }
        exchange.opening = Some(tips);
        (exchange, frame)
    }

    pub fn handle_digest(&mut self, round: u32, theirs: [u8; 16]) -> Option<Frame> {
        let tips = self.opening.clone().filter(|_| round == self.round)?;
        if digest(&tips) != theirs {
            return Some(Frame::Tips { round, tips });
        }
        self.handle_tips(round, &tips);
        None
    }

    pub fn handle_tips(&mut self, round: u32, tips: &[Tips]) {
        if round == self.round && self.opening.take().is_some() {
            for tips in tips.iter().filter(|tips| self.peer.seat.reads(&tips.holding.stream.audience)) {
                self.held.entry(tips.holding.stream.clone()).or_default().note_tips(tips);
            }
        }
    }

    /// If we can tell what it lacks, our records will end its puzzle. If neither can, only a full list does.
    /// So it is for a revoked author, whose records may never come.
    pub fn handle_puzzled(&self, id: StreamId, known: &Known) -> Option<Frame> {
        let stream = known.streams.get(&id).filter(|_| self.peer.seat.reads(&id.audience))?;
        let both = self.held.get(&id).is_some_and(|held| held.puzzles(stream) || held.exhaustive);
        (both || known.members.is_revoked(&id.author))
            .then(|| Frame::Heads(Holding { stream: id, positions: stream.heads().collect() }))
    }

    /// Only the incarnations that we hold bear on what we send.
    pub fn handle_heads(&mut self, Holding { stream, mut positions }: Holding, streams: &Streams) {
        positions.retain(|head| streams.get(&stream).is_some_and(|it| it.reach(head.incarnation) > 0));
        if let Some(held) = self.held.get_mut(&stream).filter(|held| !held.exhaustive) {
            held.exhaustive = true;
            held.marks.extend(positions);
            self.handle_change(&stream);
        }
    }

    pub fn handle_holds(&mut self, stream: &StreamId, position: Position) {
        self.held.entry(stream.clone()).or_default().marks.raise(position);
    }

    pub fn handle_holds_floor(&mut self, floor: &Floor) {
        self.held.entry(floor.stream.clone()).or_default().floors.insert(floor.id());
    }

    /// The stream has grown, or more of it is cleared. False if that is nothing to this peer.
    pub fn handle_change(&mut self, id: &StreamId) -> bool {
        let reads = self.peer.seat.reads(&id.audience);
        let urgent = !id.audience.is_reports() || id.author == self.peer.key;
        let behind = if urgent { &mut self.urgent } else { &mut self.reports };
        if reads && !behind.contains(id) {
            behind.insert(id.clone());
        }
        reads
    }

    /// False if nothing was sent, and no floor explains it.
    pub fn handle_sent(&mut self, gap: &Gap, reached: u64, streams: &Streams) -> bool {
        self.sending.take_if(|sending| sending == gap);
        if reached <= gap.after.count {
            return streams.get(&gap.stream).is_some_and(|it| it.floor(gap.after.incarnation) > reached);
        }
        self.handle_holds(&gap.stream, Position { count: reached, ..gap.after });
        self.in_flight.push_back(reached - gap.after.count);
        true
    }

    pub fn handle_stored(&mut self) {
        self.in_flight.pop_front();
    }

    fn behind(&self) -> impl Iterator<Item = &StreamId> {
        self.urgent.iter().chain(&self.reports)
    }

    fn next_report(&self) -> SteadyTime {
        SteadyTime(self.paced_until.0.saturating_sub(REPORT_BURST * REPORT_PACE.0))
    }

    /// Lets one more turn of reports out at once.
    pub fn hurry(&mut self, now: SteadyTime) {
        self.paced_until = self.paced_until.min(now + Period(REPORT_BURST * REPORT_PACE.0));
    }

    /// `age` is that of the connection.
    pub fn poll(&mut self, streams: &Streams, now: SteadyTime, age: Period) -> Vec<PeerEffect> {
        let mut effects = Vec::new();
        if self.opening.is_some() || self.sending.is_some() {
            return effects;
        }
        let (mut settled, mut next) = (Vec::new(), None);
        let paced = self.goal.is_empty() && now < self.next_report();
        for id in self.urgent.iter().chain(self.reports.iter().take_while(|_| !paced)) {
            let (Some(stream), held) = (streams.get(id), self.held.entry(id.clone()).or_default()) else {
                settled.push(id.clone());
                continue;
            };
            let floors = held.take_floors(stream).into_iter();
            effects.extend(floors.map(|floor| PeerEffect::Send(Frame::Floor(Box::new(floor.clone())))));
            if held.puzzles(stream) {
                if self.said_puzzled.insert(id.clone()) {
                    effects.push(PeerEffect::Send(Frame::Puzzled(id.clone())));
                }
                continue;
            }
            held.infer_ancestors(stream);
            next = held.gaps(id, stream).next();
            if next.is_some() {
                break;
            }
            settled.push(id.clone());
        }
        for id in settled {
            self.urgent.remove(&id);
            self.reports.remove(&id);
            if needs_clearing(&id, &self.peer) {
                self.to_vouch.insert(id);
            }
        }
        if self.urgent.is_empty() {
            let confirmed = std::mem::take(&mut self.owes_confirmation).then_some(Frame::Confirmed(age));
            effects.extend(confirmed.into_iter().chain(self.vouch(streams, age)).map(PeerEffect::Send));
        }
        if let Some(gap) = next.filter(|_| self.in_flight.len() < TURNS_IN_FLIGHT) {
            if gap.stream.audience.is_reports() && gap.records() <= SPAN_RECORDS as u64 {
                self.paced_until = self.paced_until.max(now) + REPORT_PACE;
            }
            self.sending = Some(gap.clone());
            effects.push(PeerEffect::SendRecords(gap));
        }
        effects
    }

    fn vouch(&mut self, streams: &Streams, age: Period) -> Option<Frame> {
        let mut cleared = Vec::new();
        for id in std::mem::take(&mut self.to_vouch) {
            let vouched = self.vouched.entry(id.clone()).or_default();
            let mut positions = vouchable(&id, streams, &self.peer);
            positions.retain(|position| vouched.raise(*position));
            if !positions.is_empty() {
                cleared.push(Holding { stream: id, positions });
            }
        }
        (!cleared.is_empty()).then_some(Frame::Cleared(cleared, age))
    }

    pub fn wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        Some(self.next_report())
            .filter(|next| !self.reports.is_empty() && self.sending.is_none() && now < *next)
    }

    /// The peer has just sent us its own records, or vouched for these, so there is nothing to vouch for.
    pub fn skip_vouching(&mut self, stream: &StreamId, through: Position) {
        self.vouched.entry(stream.clone()).or_default().raise(through);
    }

    /// From now on, `reached_goal` waits for all that we hold at this moment.
    pub fn set_goal(&mut self, streams: &Streams) {
        let goal = |id: &StreamId| Some((id.clone(), streams.get(id)?.heads().collect()));
        self.goal.extend(self.behind().filter_map(goal).collect::<Vec<_>>());
    }

    pub fn reached_goal(&mut self) -> bool {
        let Self { goal, held, urgent, reports, .. } = self;
        goal.retain(|id, heads| {
            let sent = held.get(id).is_some_and(|held| heads.iter().all(|head| held.marks.covers(*head)));
            urgent.contains(id) || (reports.contains(id) && !sent)
        });
        self.opening.is_none() && self.goal.is_empty()
    }

    /// The records that the peer holds and we do not. Those that it has pruned count until its floor has come.
    /// A revoked author's do not count, since the peer may be unable to send them.
    pub fn awaited(&self, known: &Known) -> u64 {
        let standing = self.held.iter().filter(|(id, _)| !known.members.is_revoked(&id.author));
        let lacking = standing.flat_map(|(id, held)| {
            let reach = move |tip: Position| known.streams.get(id).map_or(0, |it| it.reach(tip.incarnation));
            held.marks.positions().map(move |tip| tip.count.saturating_sub(reach(tip)))
        });
        lacking.fold(0, u64::saturating_add)
    }

    pub fn may_bring_more(&self, known: &Known) -> bool {
        self.opening.is_some() || self.awaited(known) > 0
    }

    /// The records that we hold and the peer has not yet stored.
    pub fn backlog(&self, streams: &Streams) -> Option<u64> {
        let unsent = self.behind().filter_map(|id| {
            let (stream, mut held) = (streams.get(id)?, self.held.get(id).cloned().unwrap_or_default());
            held.infer_ancestors(stream);
            Some(held.gaps(id, stream).map(|gap| gap.records()).sum::<u64>())
        });
        self.opening.is_none().then(|| unsent.chain(self.in_flight.iter().copied()).sum())
    }
}
