//! Rollouts: which wave each root is in, and when the run's author releases the next wave or aborts.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use super::live::Live;
use super::state::Tally;
use crate::engine::{Known, Node, Refusal};
use crate::model::definition::{Definition, Rollout};
use crate::model::edit::Namespace;
use crate::model::entry::Note;
use crate::model::id::RunId;
use crate::model::plan::{Plan, Root};
use crate::model::record::Record;
use crate::model::stream::StreamId;
use crate::model::time::SteadyTime;
use crate::model::work::{Action, Released};

/// One abort names no more roots than this, to fit a record.
const ROOTS_PER_ABORT: usize = 20_000;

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
}

pub struct Waves {
    pub tallies: BTreeMap<u32, WaveTally>,
    /// Roots with a failure, or with a cancel or rejection.
    setbacks: BTreeSet<u32>,
}

fn has_setback(tally: &Tally) -> bool {
    tally.failed + tally.cancelled > 0
}

impl Waves {
    pub(super) fn new(plan: &Plan) -> Self {
        let mut tallies: BTreeMap<u32, WaveTally> = BTreeMap::new();
        for root in &plan.roots {
            tallies.entry(root.wave).or_default().roots += 1;
        }
        Self { tallies, setbacks: BTreeSet::new() }
    }

    pub(super) fn note(&mut self, root: u32, wave: u32, before: &Tally, after: &Tally) {
        let [(ended, succeeded), (had_ended, had_succeeded)] = [after, before]
            .map(|tally| (usize::from(tally.open == 0), usize::from(tally.open == 0 && !has_setback(tally))));
        let tally = self.tallies.entry(wave).or_default();
        (tally.ended, tally.succeeded) =
            (tally.ended + ended - had_ended, tally.succeeded + succeeded - had_succeeded);
        match (has_setback(before), has_setback(after)) {
            (false, true) => drop(self.setbacks.insert(root)),
            (true, false) => drop(self.setbacks.remove(&root)),
            _ => {}
        }
    }
}

/// Where a rollout stands. A site that has not reported is neither a success nor a failure.
pub enum Verdict {
    Abort {
        reason: String,
        roots: Vec<u32>,
    },
    /// This many more roots of the latest wave must succeed.
    Needs(usize),
    Passed,
}

impl Live {
    pub fn next_wave(&self) -> Option<u32> {
        self.waves.tallies.range(self.released.saturating_add(1)..).next().map(|(wave, _)| *wave)
    }

    /// Setbacks that an abort named count as successes from then on: whoever resumes has accepted them.
    pub fn verdict(&self, rollout: &Rollout, facts: &Facts) -> Verdict {
        let aborts = facts
            .requests
            .values()
            .filter(|filed| facts.origin.as_ref().is_some_and(|it| filed.scope.covers(&it.scope)));
        let named = aborts.filter_map(|filed| {
            if let Action::Abort { roots, .. } = &filed.action { Some(roots) } else { None }
        });
        let named: BTreeSet<u32> = named.flatten().copied().collect();
        let (accepted, new): (Vec<u32>, Vec<u32>) =
            self.waves.setbacks.iter().partition(|root| named.contains(root));
        let abort = |reason, roots: Vec<u32>| Verdict::Abort {
            reason,
            roots: roots.into_iter().take(ROOTS_PER_ABORT).collect(),
        };

        let released: usize = self.waves.tallies.range(..=self.released).map(|(_, tally)| tally.roots).sum();
        let failed = new.iter().filter(|root| self.roots[**root as usize].tally.failed > 0).count();
        if failed >= rollout.abort_at.map_or(1, |share| share.of(released)).max(1) {
            return abort(format!("{failed} of the {released} released roots failed"), new);
        }
        let wave = self.waves.tallies.get(&self.released).copied().unwrap_or_default();
        let in_wave = |root: &&u32| self.plan.roots[**root as usize].wave == self.released;
        let passed = wave.succeeded + accepted.iter().filter(in_wave).count();
        match rollout.advance_at.map_or(wave.roots, |share| share.of(wave.roots)).saturating_sub(passed) {
            0 => Verdict::Passed,
            _ if wave.ended == wave.roots && self.next_wave().is_some() && !new.is_empty() => {
                abort(format!("only {} of the wave's {} roots succeeded", wave.succeeded, wave.roots), new)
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
        if !self.known.streams.is_sound(&StreamId { audience: origin.home.clone(), author: origin.author }) {
            return None;
        }
        match (live.verdict(rollout, facts), live.next_wave()) {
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
