//! Which runs their author retires, and how every holder forgets them.

use std::collections::BTreeMap;

use super::run::Run;
use super::runs::Runs;
use super::shelving::shelved_facts;
use super::summary::Summary;
use super::trail::{Footing, Tier, Trail};
use crate::engine::Known;
use crate::model::id::RunId;
use crate::model::marks::Marks;
use crate::model::stream::{Location, StreamId};
use crate::model::work::Action;

impl Run {
    /// The site has taken the run up again, which its author did not know of as it retired the run.
    fn is_being_retried(&self, known: &Known) -> bool {
        let open = self.live.as_ref().is_ok_and(|live| live.agenda.open > 0);
        let mut local = self.facts.requests.values().filter(|filed| filed.scope.site().is_some());
        // A restored node may find that it has since finished the retry, and pruned its reports.
        let stated = self.facts.reports.get(&known.me.key).and_then(|report| report.stated);
        open && local.any(|filed| matches!(filed.action, Action::Retry(_) | Action::Lift(_)))
            && stated.is_some_and(|position| {
                !known.streams.is_withdrawn(&Location { stream: known.own_reports(), position })
            })
    }

    /// Its author has retired it, so whatever of it seems to be undone here was done, and has been pruned.
    pub(super) fn is_withdrawn(&self, known: &Known) -> bool {
        self.facts.trail.is_gone(|at| known.streams.is_withdrawn(at)) && !self.is_being_retried(known)
    }
}

impl Runs {
    /// The first tier of the run's records that this node holds.
    pub(in crate::engine) fn tier(&self, id: RunId) -> Option<Tier> {
        let shelved = || self.shelved.get(&id).map(|shelved| shelved.footing.tier);
        self.get(id).map(|run| run.facts.trail.tier()).or_else(shelved)
    }

    /// Its number of assignments.
    pub(in crate::engine) fn size(&self, id: RunId) -> u32 {
        let shelved = || Some(self.shelved.get(&id)?.summary.as_ref()?.assignments);
        self.get(id)
            .and_then(|run| Some(run.live.as_ref().ok()?.states.len() as u32))
            .or_else(shelved)
            .unwrap_or(0)
    }

    /// This node's own runs that have ended and owe nothing, the latest first.
    pub(in crate::engine) fn finished(&self, known: &Known) -> Vec<(RunId, Summary)> {
        let loaded = self.loaded().filter(|run| run.is_over(known));
        let loaded = loaded.filter_map(|run| Some((run.id, run.summary(known)?)));
        let own = |summary: &Summary| summary.author == known.me.key;
        let shelved = self.shelved.iter().filter_map(|(id, shelved)| {
            Some((*id, shelved.summary.as_deref().filter(|summary| own(summary))?.clone()))
        });
        let mut finished: Vec<_> = loaded.filter(|(_, summary)| own(summary)).chain(shelved).collect();
        finished.sort_by_key(|(id, summary)| std::cmp::Reverse((summary.arrived, summary.rank, *id)));
        finished
    }

    fn trail(&self, id: RunId, known: &Known) -> Trail {
        self.get(id).map_or_else(|| shelved_facts(id, known).trail, |run| run.facts.trail.clone())
    }

    /// The last of the run's records in each stream.
    pub(in crate::engine) fn records_of(&self, id: RunId, known: &Known) -> Vec<Location> {
        self.trail(id, known).all().collect()
    }

    /// Whether the run has orders in the stream, and none of them was written again for its floors.
    pub(in crate::engine) fn has_withdrawn_orders(
        &self,
        id: RunId,
        stream: &StreamId,
        known: &Known,
    ) -> bool {
        let trail = self.trail(id, known);
        let mut orders = trail.of(Tier::Orders).filter(|at| at.stream == *stream).peekable();
        orders.peek().is_some() && orders.all(|at| known.streams.is_withdrawn(&at))
    }

    /// Whether sweeping the stream up to its floors would take a run from under a retry.
    pub(in crate::engine) fn holds_back(&self, stream: &StreamId, known: &Known) -> bool {
        self.loaded().filter(|run| !run.facts.requests.is_empty()).any(|run| {
            run.facts.trail.is_gone(|at| at.stream == *stream && known.streams.is_withdrawn(at))
                && run.is_being_retried(known)
        })
    }

    /// Forgets what stood on the records that have just been swept. False if nothing did.
    pub(in crate::engine) fn sweep(&mut self, stream: &StreamId, through: &Marks, known: &Known) -> bool {
        let gone = |Footing { records, .. }: &Footing| {
            records.iter().any(|at| at.stream == *stream && through.covers(at.position))
                && records.iter().all(|at| known.streams.is_swept(at))
        };
        let loaded = self.loaded().map(|run| (run.id, run.facts.trail.footing())).filter(|it| gone(&it.1));
        let shelved = self.shelved.iter().filter(|(_, shelved)| gone(&shelved.footing));
        let swept: BTreeMap<RunId, Tier> = (loaded.map(|(id, footing)| (id, footing.tier)))
            .chain(shelved.map(|(id, shelved)| (*id, shelved.footing.tier)))
            .collect();
        for (id, tier) in &swept {
            self.forget(*id, *tier, known);
        }
        !swept.is_empty()
    }

    fn forget(&mut self, id: RunId, tier: Tier, known: &Known) {
        self.set_wake(id, None);
        // Only a hub holds both a plan and the orders for other sites.
        let has_orders = tier == Tier::Origin && known.me.seat.is_hub();
        let shelved = self.shelved.remove(&id).filter(|_| has_orders).map(|_| shelved_facts(id, known));
        let loaded = self.loaded.remove(&id).map(|mut run| {
            if let Ok(live) = &mut run.live {
                let turns = self.queues.update(id, live, true);
                self.pass_turns(turns);
            }
            run.facts
        });
        self.forgotten.insert(id);
        let left = loaded.or(shelved).and_then(|facts| facts.trail.without_origin());
        if let Some(trail) = left.filter(|trail| !trail.is_gone(|at| known.streams.is_swept(at))) {
            let run = self.load(id, known);
            (run.facts.trail, run.unsaved) = (trail, true);
        }
    }
}
