//! Which of its own finished runs a node lets go of.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Node;
use crate::model::id::RunId;
use crate::model::stream::Audience;
use crate::model::time::{Period, SteadyTime};

/// Whatever the counts, whoever waits for a run can still read its end.
const SHORTEST_STAY: Period = Period::minutes(1);
/// Retired assignments that make it worth reading a stream before the next thorough pass.
const WORTHWHILE_ASSIGNMENTS: u64 = 2048;

/// The counts are for the runs that this node has started at one site, or across sites.
#[derive(Clone, Debug, PartialEq)]
pub struct Retention {
    pub keep_for: Period,
    pub runs: u64,
    pub assignments: u64,
    /// At this size of the journal, all that can go does, and new runs are refused.
    pub quota_bytes: u64,
}

impl Retention {
    /// How soon a thorough pass follows a change.
    pub(super) fn pace(&self) -> Period {
        Period(self.keep_for.0 / 4).clamp(Period(100), Period::minutes(60))
    }
}

#[derive(Default)]
pub struct Retired {
    pub runs: BTreeSet<RunId>,
    pub worthwhile: BTreeSet<Audience>,
    /// When the next one will be old enough.
    pub next: Option<SteadyTime>,
}

#[derive(Default)]
struct Count {
    runs: u64,
    assignments: u64,
    retired: Vec<(RunId, u64)>,
}

impl Node {
    pub(super) fn retired_runs(&self) -> Retired {
        let (known, mut retired) = (&self.known, Retired::default());
        let Some(retention) = &self.settings.retention else { return retired };
        let mut homes: BTreeMap<Audience, Count> = BTreeMap::new();
        for (id, summary) in self.runs.finished(known) {
            let (count, size) = (homes.entry(summary.home).or_default(), u64::from(summary.assignments));
            let crowded = count.runs >= retention.runs || count.assignments >= retention.assignments;
            (count.runs, count.assignments) = (count.runs + 1, count.assignments + size);
            let stay = match crowded || self.is_over_quota() {
                true => SHORTEST_STAY.min(retention.keep_for),
                false => retention.keep_for,
            };
            // By the steady clock, so that a step of the wall clock costs no history.
            match summary.arrived + stay {
                due if due <= known.now.steady => count.retired.push((id, size)),
                due => {
                    retired.next = retired.next.into_iter().chain([due + retention.pace().min(stay)]).min()
                }
            }
        }
        for (home, count) in homes {
            let oldest_first = count.retired.into_iter().rev();
            let safe: Vec<_> = oldest_first.take_while(|(id, _)| self.is_acknowledged(*id)).collect();
            let weight: u64 = safe.iter().map(|(_, size)| size).sum();
            retired
                .worthwhile
                .extend((weight >= WORTHWHILE_ASSIGNMENTS.max(count.assignments / 8)).then_some(home));
            retired.runs.extend(safe.into_iter().map(|(id, _)| id));
        }
        retired
    }
}
