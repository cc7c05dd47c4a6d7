//! What the records say about one run. The same records give the same facts in any order, except for the fields
//! that say when and where they reached this node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::trail::{Tier, Trail};
use crate::engine::Known;
use crate::model::grant::Scope;
use crate::model::id::{Nonce, Ordinal, PublicKey, RequestId, RunId};
use crate::model::name::Name;
use crate::model::record::{Payload, Record};
use crate::model::stream::{Audience, Location, Position};
use crate::model::time::{Now, SteadyTime, WallTime};
use crate::model::user::Person;
use crate::model::work::{Action, Phase, Progress, Relayed, Request, Stance, Status, Stretch};

/// Where a record came from.
pub struct Source<'a> {
    pub location: &'a Location,
    /// How far it may command. `None` in a reports stream.
    pub scope: Option<Scope>,
    pub at: WallTime,
    /// This node has just written it, and did not fetch it back from a peer.
    pub own_write: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    pub author: PublicKey,
    pub scope: Scope,
    pub nonce: Nonce,
    pub at: WallTime,
    /// The audience of the whole plan; or, where only a part is held, of that.
    pub home: Audience,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    pub scope: Scope,
    pub at: WallTime,
    pub arrived: Now,
    pub location: Location,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Filed {
    pub action: Action,
    pub scope: Scope,
    pub author: PublicKey,
    pub by: Option<Person>,
    pub at: WallTime,
    pub audiences: BTreeSet<Audience>,
    /// How many requests had reached this node before it.
    pub arrival: u32,
    pub location: Location,
}

impl Filed {
    fn content(&self) -> (&Scope, &Action, &Option<Person>) {
        (&self.scope, &self.action, &self.by)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Slot {
    pub status: Status,
    pub at: WallTime,
    /// The number of the latest job that is known to have started, and when.
    pub started: Option<(u32, WallTime)>,
}

/// All that one node has reported. It counts only for the assignments that the plan gives to that node.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub stance: Option<Stance>,
    /// Where a stance was last stated.
    pub stated: Option<Position>,
    /// Each with its refusal, and when it arrived.
    pub answers: BTreeMap<RequestId, (Option<String>, SteadyTime)>,
    #[serde(deserialize_with = "crate::model::codec::packed")]
    pub slots: BTreeMap<Ordinal, Slot>,
}

/// For one of this node's assignments that has not ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Since {
    pub status: SteadyTime,
    /// The first of the jobs in a row that found the target not reachable.
    pub unreachable: SteadyTime,
    pub own_write: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub origin: Option<Origin>,
    /// By their number of assignments, which is `u32::MAX` for the whole plan.
    pub plans: BTreeMap<u32, Payload>,
    /// By wave. Each releases the waves before it too.
    pub releases: BTreeMap<u32, Release>,
    /// How many assignments each site has been ordered.
    pub ordered: BTreeMap<Name, u32>,
    pub requests: BTreeMap<RequestId, Filed>,
    pub reports: BTreeMap<PublicKey, Report>,
    pub relayed: BTreeMap<(Name, Stretch), Relayed>,
    pub latest: WallTime,
    /// When the last news of the run reached this node, whatever its author's clock said.
    pub arrived: SteadyTime,
    pub trail: Trail,
    pub has_outputs: bool,
    /// The sum of the serials of all statuses.
    serials: u64,
    pub since: BTreeMap<Ordinal, Since>,
    pub soaking: Option<(u32, SteadyTime)>,
}

/// What a record has made stale.
pub enum Changed {
    Nothing,
    Plan,
    Orders,
    Waves,
    Request,
    Relayed(Stretch),
    Owner(PublicKey),
    Assignment(Ordinal),
}

fn rank(status: &Status) -> (bool, &Status) {
    (status.phase == Phase::Completed, status)
}

impl Facts {
    /// The run that a record is about, if its author may say such a thing at all.
    pub fn run_of(record: &Record, source: &Source<'_>) -> Option<RunId> {
        let (author, audience) = (&source.location.stream.author, &source.location.stream.audience);
        let from_a_hub = source.scope == Some(Scope::Fleet) && matches!(audience, Audience::Orders(_));
        match record {
            Record::Submitted(submitted) if source.scope.is_some() => {
                Some(RunId::derive(author, &submitted.nonce))
            }
            Record::Order(order) if from_a_hub => Some(RunId::derive(author, &order.nonce)),
            Record::Relayed(relayed) if from_a_hub => Some(relayed.run),
            Record::Released(released) if source.scope.is_some() => Some(released.run),
            Record::Request(request) if source.scope.is_some() => Some(request.run),
            Record::Stance(stance) if audience.is_reports() => Some(stance.run),
            Record::Progress(progress) if audience.is_reports() => Some(progress.run),
            Record::Answer(answer) if audience.is_reports() => Some(answer.run),
            _ => None,
        }
    }

    pub(super) fn fold(&mut self, record: Record, source: &Source<'_>, known: &Known) -> Changed {
        let stream = &source.location.stream;
        if source.at > self.latest {
            (self.latest, self.arrived) = (source.at, known.now.steady);
        }
        let tier = match (&record, &stream.audience) {
            (Record::Order(_), Audience::Orders(site)) if known.me.seat.scope().site() != Some(site) => {
                Tier::Orders
            }
            (Record::Submitted(_) | Record::Order(_), _) => Tier::Origin,
            _ => Tier::Rest,
        };
        self.trail.note(tier, source.location);
        let changed = match (record, &stream.audience) {
            (Record::Submitted(submitted), _) => {
                self.fold_plan(submitted.nonce, u32::MAX, submitted.plan, 0, source, known)
            }
            (Record::Order(order), Audience::Orders(site)) => {
                let ordered = self.ordered.entry(site.clone()).or_default();
                *ordered = order.assignments.max(*ordered);
                if known.me.seat.scope().site() != Some(site) {
                    return Changed::Orders;
                }
                self.fold_plan(order.nonce, order.assignments, order.plan, order.wave, source, known)
            }
            (Record::Released(released), _) => {
                self.fold_release(released.wave, source, known);
                Changed::Waves
            }
            (Record::Request(request), _) => self.fold_request(request, source),
            (Record::Relayed(relayed), Audience::Orders(site)) => {
                self.has_outputs |= !relayed.outputs.is_empty();
                let stretch = relayed.stretch;
                let empty = || Relayed { outputs: Vec::new(), ..relayed };
                self.relayed.entry((site.clone(), stretch)).or_insert_with(empty).merge(relayed);
                Changed::Relayed(stretch)
            }
            (Record::Stance(stance), _) => {
                let report = self.reports.entry(stream.author).or_default();
                if Some(stance) > report.stance {
                    self.arrived = known.now.steady;
                }
                (report.stance, report.stated) =
                    (Some(stance).max(report.stance), Some(source.location.position));
                Changed::Owner(stream.author)
            }
            (Record::Answer(answer), _) => {
                let answers = &mut self.reports.entry(stream.author).or_default().answers;
                let held = answers
                    .entry(answer.request)
                    .or_insert_with(|| (answer.refusal.clone(), known.now.steady));
                held.0 = held.0.take().min(answer.refusal);
                Changed::Nothing
            }
            (Record::Progress(progress), _) => self.fold_progress(progress, source, known),
            _ => Changed::Nothing,
        };
        if matches!(changed, Changed::Assignment(_) | Changed::Request) {
            self.arrived = known.now.steady;
        }
        changed
    }

    fn fold_plan(
        &mut self,
        nonce: Nonce,
        size: u32,
        plan: Payload,
        wave: u32,
        source: &Source<'_>,
        known: &Known,
    ) -> Changed {
        let (stream, Some(scope)) = (&source.location.stream, source.scope.clone()) else {
            return Changed::Nothing;
        };
        let origin =
            Origin { author: stream.author, scope, nonce, at: source.at, home: stream.audience.clone() };
        // A restored node may fire one schedule twice, and so write one run twice.
        let held = self.origin.get_or_insert(origin);
        held.at = held.at.min(source.at);
        let held = self.plans.entry(size).or_insert_with(|| plan.clone());
        *held = plan.min(held.clone());
        self.fold_release(wave, source, known);
        Changed::Plan
    }

    fn fold_release(&mut self, wave: u32, source: &Source<'_>, known: &Known) {
        let Some(scope) = source.scope.clone() else { return };
        if self.releases.get(&wave).is_none_or(|held| (&scope, source.at) < (&held.scope, held.at)) {
            self.releases.insert(
                wave,
                Release { scope, at: source.at, arrived: known.now, location: source.location.clone() },
            );
        }
    }

    fn fold_request(&mut self, Request { id, action, by, .. }: Request, source: &Source<'_>) -> Changed {
        let (stream, Some(scope)) = (&source.location.stream, source.scope.clone()) else {
            return Changed::Nothing;
        };
        let (arrival, location) = (self.requests.len() as u32, source.location.clone());
        let audiences = BTreeSet::from([stream.audience.clone()]);
        let mut new =
            Filed { action, scope, author: stream.author, by, at: source.at, audiences, arrival, location };
        match self.requests.get_mut(&id) {
            // Hubs forward a request to each site under its own id. The first to write it is its author.
            Some(held) if held.content() == new.content() => {
                held.audiences.append(&mut new.audiences);
                (held.at, held.author) = (held.at, held.author).min((new.at, new.author));
                Changed::Nothing
            }
            Some(held) if held.content() < new.content() => Changed::Nothing,
            _ => {
                self.requests.insert(id, new);
                Changed::Request
            }
        }
    }

    fn fold_progress(
        &mut self,
        Progress { ordinal, status, .. }: Progress,
        source: &Source<'_>,
        known: &Known,
    ) -> Changed {
        let author = source.location.stream.author;
        self.has_outputs |= status.detail.as_ref().is_some_and(|detail| !detail.outputs.is_empty());
        let slots = &mut self.reports.entry(author).or_default().slots;
        let slot = slots.entry(ordinal).or_insert(Slot {
            status: Status::default(),
            at: WallTime(0),
            started: None,
        });
        slot.started = slot.started.max((status.phase == Phase::Running).then_some((status.jobs, source.at)));
        if (rank(&status), source.at) <= (rank(&slot.status), slot.at) {
            return Changed::Nothing;
        }
        if author == known.me.key {
            // A record that pruning has written again keeps its age.
            let age = if source.own_write { known.now.wall.since(source.at).0 } else { 0 };
            let now = SteadyTime(known.now.steady.0.saturating_sub(age));
            let streak = slot.status.unreachable > 0 && status.unreachable > 0;
            let unreachable =
                self.since.remove(&ordinal).filter(|_| streak).map_or(now, |since| since.unreachable);
            if status.phase < Phase::Cancelled {
                self.since.insert(ordinal, Since { status: now, unreachable, own_write: source.own_write });
            }
        }
        self.serials = self.serials + u64::from(status.serial) - u64::from(slot.status.serial);
        (slot.status, slot.at) = (status, source.at);
        Changed::Assignment(ordinal)
    }

    /// A number that every further record of the run raises.
    pub(super) fn knowledge(&self) -> u64 {
        let stances =
            self.reports.values().filter_map(|report| report.stance).map(|stance| u64::from(stance.serial));
        self.serials + stances.sum::<u64>() + (self.requests.len() + self.releases.len()) as u64
    }

    /// The cancels, pauses and aborts that hold for a node standing at `scope`.
    pub fn standing<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = (RequestId, &'a Filed)> {
        let in_scope = || self.requests.iter().filter(|(_, filed)| filed.scope.covers(scope));
        let lifts = in_scope()
            .filter_map(|(_, filed)| if let Action::Lift(ids) = &filed.action { Some(ids) } else { None });
        let lifted: BTreeSet<&RequestId> = lifts.flatten().collect();
        let halts = in_scope().filter(|(_, filed)| {
            matches!(filed.action, Action::Cancel | Action::Pause | Action::Abort { .. })
        });
        halts.filter(move |(id, _)| !lifted.contains(id)).map(|(id, filed)| (*id, filed))
    }

    pub fn controls(&self, scope: &Scope) -> Controls {
        self.standing(scope).fold(Controls::default(), |controls, (_, filed)| match &filed.action {
            Action::Cancel => Controls { cancelled: true, ..controls },
            Action::Abort { reason, .. } => Controls { aborted: Some(reason.clone()), ..controls },
            _ => Controls { paused: true, ..controls },
        })
    }

    /// Whether an owner that has obeyed a cancel may go on. A cancel that is merely not held may have been pruned.
    pub fn is_taken_up_again(&self, scope: &Scope) -> bool {
        let is_cancel =
            |id: &RequestId| self.requests.get(id).is_none_or(|filed| filed.action == Action::Cancel);
        let lifts_one =
            |filed: &Filed| matches!(&filed.action, Action::Lift(ids) if ids.iter().any(is_cancel));
        !self.controls(scope).cancelled
            && self.requests.values().any(|it| it.scope.covers(scope) && lifts_one(it))
    }

    /// The releases that count: those of a hub, and those from the site of the run's author.
    pub fn valid_releases(&self) -> impl DoubleEndedIterator<Item = (u32, &Release)> {
        let counts = |release: &Release| {
            self.origin.as_ref().is_some_and(|origin| release.scope.covers(&origin.scope))
        };
        self.releases
            .iter()
            .filter(move |(_, release)| counts(release))
            .map(|(wave, release)| (*wave, release))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls {
    pub cancelled: bool,
    pub paused: bool,
    /// Why its rollout stopped.
    pub aborted: Option<String>,
}
