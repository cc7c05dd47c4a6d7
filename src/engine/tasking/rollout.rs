//! Rollouts: which wave each root is in, and when the run's author releases the next wave or aborts.

use std::collections::{BTreeMap, BTreeSet};

use super::live::Live;
use super::state::Tally;
use crate::engine::{Known, Node, Refusal};
use crate::model::definition::{Definition, Rollout, Workflow};
use crate::model::edit::Namespace;
use crate::model::entry::Note;
use crate::model::id::{Ordinal, RunId};
use crate::model::name::Name;
use crate::model::plan::{Plan, Root};
use crate::model::record::Record;
use crate::model::stream::{Audience, StreamId};
use crate::model::time::{Period, SteadyTime};
use crate::model::work::{Action, Released};

/// One abort names no more roots than this, to fit a record.
const ROOTS_PER_ABORT: usize = 12_000;
/// How often a restored hub looks whether one of a rollout's sites has been in touch.
const REFILL_GLANCE: Period = Period::seconds(10);

/// Each node fires a schedule for its own roots, so no wave could wait for another.
pub fn check_scheduled(workflow: &Workflow, group: Option<&Name>) -> Result<(), Refusal> {
    if workflow.rollout.is_some() && group.is_some() {
        let refusal = Refusal::new(
            "a schedule fires at all of a group's sites at once, which would bypass the workflow's rollout",
        );
        return Err(refusal
            .hint("start the rollout with `outstation run` at a hub, or schedule a workflow without one"));
    }
    Ok(())
}

/// Canaries go first, then the rest in the order given. A share that adds no root makes no wave.
pub fn assign_waves(targets: &[u32], rollout: Option<&Rollout>, known: &Known) -> Result<Vec<Root>, Refusal> {
    let mut roots: Vec<Root> = targets.iter().map(|target| Root { target: *target, wave: 0 }).collect();
    let Some(rollout) = rollout else { return Ok(roots) };
    let inventory = known.inventory();
    let canaries: BTreeSet<u32> =
        match rollout.canary.as_ref().map(|name| (name, known.defined(Namespace::Group, name))) {
            Some((_, Some(Definition::Group(group)))) => inventory.members(&group),
            Some((name, _)) => inventory.find(name.as_str()).into_iter().collect(),
            None => BTreeSet::new(),
        };
    let is_canary = |root: &Root| {
        canaries.range(inventory.tree(root.target)).next().is_some()
            || inventory.line(root.target).any(|it| canaries.contains(&it))
    };
    let total = roots.len();
    let mut rest: Vec<&mut Root> = roots.iter_mut().filter(|root| !is_canary(root)).collect();
    let canary_count = total - rest.len();
    if let Some(canary) =
        rollout.canary.as_ref().filter(|_| canary_count == 0 && total > 1 && known.me.seat.is_hub())
    {
        let refusal = Refusal::new(format!(
            "the canary `{canary}` is not among the run's roots, so nothing would go first"
        ));
        return Err(
            refusal.hint(format!("add `--target` or `--group` for `{canary}`, or run on one root at a time"))
        );
    }
    let (mut placed, mut wave) = (canary_count, u32::from(canary_count > 0));
    for end in rollout.waves.iter().map(|share| share.of(total)).chain([total]) {
        if end > placed {
            for root in &mut rest[placed - canary_count..end - canary_count] {
                root.wave = wave;
            }
            (placed, wave) = (end, wave + 1);
        }
    }
    Ok(roots)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WaveTally {
    pub roots: usize,
    pub succeeded: usize,
    pub ended: usize,
    /// Roots with a setback that an abort has named.
    accepted: usize,
}

#[derive(Default)]
pub struct Waves {
    pub tallies: BTreeMap<u32, WaveTally>,
    /// The roots that an abort has named, each with the retries that had been asked for under it by then.
    named: BTreeMap<u32, u32>,
    retries: BTreeMap<u32, u32>,
    /// The other roots with a failure, a cancel or a rejection.
    setbacks: BTreeSet<u32>,
    /// How many of those have a failure.
    failed: usize,
}

impl Waves {
    pub(super) fn new(plan: &Plan) -> Self {
        let mut waves = Self::default();
        for root in &plan.roots {
            waves.tallies.entry(root.wave).or_default().roots += 1;
        }
        waves
    }

    fn retries(&self, root: u32) -> u32 {
        self.retries.get(&root).copied().unwrap_or(0)
    }

    /// Counts a root in or out, as `change` is 1 or -1.
    fn count(&mut self, root: u32, wave: u32, tally: &Tally, change: isize) {
        // What fails again after a retry is a new setback.
        let named = self.named.get(&root).is_some_and(|retries| *retries >= self.retries(root));
        let setback = tally.failed + tally.cancelled > 0;
        let wave = self.tallies.entry(wave).or_default();
        let counters = [
            (&mut wave.ended, tally.open == 0),
            (&mut wave.succeeded, tally.open == 0 && !setback),
            (&mut wave.accepted, setback && named),
            (&mut self.failed, tally.failed > 0 && !named),
        ];
        for (counter, _) in counters.into_iter().filter(|(_, counts)| *counts) {
            *counter = counter.wrapping_add_signed(change);
        }
        if change > 0 && setback && !named {
            self.setbacks.insert(root);
        } else {
            self.setbacks.remove(&root);
        }
    }

    pub(super) fn note(&mut self, root: u32, wave: u32, before: &Tally, after: &Tally) {
        self.count(root, wave, before, -1);
        self.count(root, wave, after, 1);
    }
}

/// Where a rollout stands. A site that has not reported is neither a success nor a failure.
pub enum Verdict {
    Abort {
        reason: String,
        roots: Vec<(u32, u32)>,
    },
    /// This many more roots of the latest wave must succeed.
    Needs(usize),
    Passed,
}

impl Live {
    pub fn next_wave(&self) -> Option<u32> {
        self.waves.tallies.range(self.released.saturating_add(1)..).next().map(|(wave, _)| *wave)
    }

    fn recount(&mut self, root: u32, change: impl FnOnce(&mut Waves)) {
        if let Some((planned, standing)) =
            self.plan.roots.get(root as usize).zip(self.roots.get(root as usize))
        {
            self.waves.count(root, planned.wave, &standing.tally, -1);
            change(&mut self.waves);
            self.waves.count(root, planned.wave, &standing.tally, 1);
        }
    }

    /// Setbacks that an abort named count as successes from then on: whoever resumes has accepted them.
    pub(super) fn note_abort(&mut self, roots: &[(u32, u32)]) {
        for &(root, retries) in roots {
            self.recount(root, |waves| {
                let named = waves.named.entry(root).or_default();
                *named = retries.max(*named);
            });
        }
    }

    pub(super) fn note_retry(&mut self, ordinal: Ordinal) {
        if let Some(root) = self.plan.index_of(ordinal).map(|index| self.plan.assignments[index].root) {
            self.recount(root, |waves| *waves.retries.entry(root).or_default() += 1);
        }
    }

    pub fn verdict(&self, rollout: &Rollout) -> Verdict {
        let Waves { tallies, setbacks, failed, .. } = &self.waves;
        let abort = |reason| Verdict::Abort {
            reason,
            roots: setbacks
                .iter()
                .map(|root| (*root, self.waves.retries(*root)))
                .take(ROOTS_PER_ABORT)
                .collect(),
        };
        let released: usize = tallies.range(..=self.released).map(|(_, tally)| tally.roots).sum();
        if *failed >= rollout.abort_at.map_or(1, |share| share.of(released)).max(1) {
            return abort(format!("{failed} of the {released} released roots failed"));
        }
        let wave = tallies.get(&self.released).copied().unwrap_or_default();
        let needed = rollout.advance_at.map_or(wave.roots, |share| share.of(wave.roots));
        match needed.saturating_sub(wave.succeeded + wave.accepted) {
            0 => Verdict::Passed,
            _ if wave.ended == wave.roots && self.next_wave().is_some() && !setbacks.is_empty() => {
                abort(format!("only {} of the wave's {} roots succeeded", wave.succeeded, wave.roots))
            }
            more => Verdict::Needs(more),
        }
    }
}

impl Node {
    /// Returns when a soak ends.
    pub(super) fn roll_out(&mut self, id: RunId) -> Option<SteadyTime> {
        let (live, facts) = self.live(id)?;
        let rollout = live
            .recipe
            .workflow
            .rollout
            .as_ref()
            .filter(|_| live.tally.open > 0 && live.controls == Default::default())?;
        // A restored author that has not fetched its own requests yet would release what it had aborted.
        let origin = facts.origin.as_ref()?;
        if !self.known.streams.is_sound(&StreamId { audience: origin.home.clone(), author: origin.author })
            || self.known.recovery.is_uninformed(id)
        {
            return None;
        }
        // Only the sites that had the run were told of its cancel, and only their floors show that it is long over.
        let is_older = Some(origin.at) <= self.known.recovery.set_back_at() && !facts.ordered.is_empty();
        let orders = || {
            facts
                .ordered
                .keys()
                .map(|site| StreamId { audience: Audience::Orders(site.clone()), author: origin.author })
        };
        let was_pruned = |stream| self.runs.has_withdrawn_orders(id, &stream, &self.known);
        if is_older
            && (orders().any(was_pruned) || !orders().any(|stream| self.is_refilled(&stream.audience)))
        {
            return Some(self.known.now.steady + REFILL_GLANCE);
        }
        match (live.verdict(rollout), live.next_wave()) {
            (Verdict::Abort { reason, roots }, _) => {
                self.request(id, Action::Abort { reason, roots });
            }
            (Verdict::Passed, Some(wave)) => {
                let began =
                    facts.soaking.filter(|(soaking, _)| *soaking == live.released).map(|(_, began)| began);
                match (rollout.soak.filter(|soak| soak.0 > 0), began) {
                    (Some(_), None) => self.note(Note::Soaking { run: id, wave: live.released }),
                    (Some(soak), Some(began)) if self.known.now.steady < began + soak => {
                        return Some(began + soak);
                    }
                    _ => self.write(origin.home.clone(), Record::Released(Released { run: id, wave })),
                }
            }
            (Verdict::Passed | Verdict::Needs(_), _) => {}
        }
        None
    }
}
