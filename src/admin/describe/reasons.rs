//! Says in plain words why a run or an assignment is in its state.

use std::collections::BTreeMap;

use super::RunSight;
use crate::admin::views::State;
use crate::engine::recovery::Hindrance;
use crate::engine::supervision::policy;
use crate::engine::tasking::{ABANDONED, Hold, Holds, Verdict};
use crate::model::definition::When;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::plan::Wait;
use crate::model::time::Period;
use crate::model::work::{Action, Phase, Signal, Stretch};

/// A reason names no more nodes than this.
const NODES_NAMED: usize = 3;

impl RunSight<'_> {
    /// Of the run as a whole, if anything holds it.
    pub(super) fn reason(&self) -> Option<String> {
        let (live, id) = (self.live, self.run.id);
        if self.has_ended() {
            return None;
        }
        if let Some((request, filed)) =
            self.facts.standing(&live.scope).find(|(_, filed)| filed.action == Action::Cancel)
        {
            let unaware = self.waiting_for(request, filed);
            let names: Vec<&str> = unaware.iter().take(NODES_NAMED).map(|name| name.as_str()).collect();
            let more = if unaware.len() > NODES_NAMED {
                format!(" and {} more", unaware.len() - NODES_NAMED)
            } else {
                String::new()
            };
            return Some(match names[..] {
                [] => "it is being cancelled".to_owned(),
                _ => {
                    format!("it is cancelled, but {}{more} may not have heard of that yet", names.join(", "))
                }
            });
        }
        if let Some(reason) = &live.controls.aborted {
            return Some(format!(
                "the rollout stopped because {reason}; `outstation resume {id:.8}` accepts that and goes on"
            ));
        }
        if live.controls.paused {
            return Some(format!("it is paused; `outstation resume {id:.8}` lets it go on"));
        }
        let (rollout, next) = live.recipe.workflow.rollout.as_ref().zip(live.next_wave())?;
        let (current, next) = (live.released + 1, next + 1);
        Some(match (live.verdict(rollout), self.facts.soaking) {
            (Verdict::Needs(more), _) => {
                format!("wave {next} waits for {more} more of the roots in wave {current} to succeed")
            }
            (_, Some((wave, began))) if wave == live.released => {
                let left = (began + rollout.soak.unwrap_or_default()).since(self.sight.now().steady);
                format!("wave {current} soaks for another {}", left.roughly())
            }
            _ => format!("wave {next} waits for the node that started the run to release it"),
        })
    }
}

pub struct Reasons<'a> {
    run: &'a RunSight<'a>,
    holds: Holds<'a>,
    /// A file or an artifact that this node has yet to fetch.
    missing: Option<String>,
    /// For each owner that has been looked at, a secret that it lacks.
    secrets: BTreeMap<PublicKey, Option<&'a Name>>,
}

impl<'a> Reasons<'a> {
    pub fn new(run: &'a RunSight<'a>) -> Self {
        let known = run.sight.known;
        let file = run.live.recipe.files.iter().find(|file| !known.blobs.holds(&file.content));
        let missing = (file.map(|file| format!("the file `{}`", file.path.as_str())))
            .or_else(|| run.live.missing_artifact(known).map(|label| format!("the artifact `{label}`")));
        Self {
            run,
            holds: Holds::new(run.run.id, run.live, run.facts, known, run.sight.node.runs()),
            missing,
            secrets: BTreeMap::new(),
        }
    }

    pub fn of(&mut self, index: usize) -> Option<String> {
        let live = self.run.live;
        let status = live.slot(self.run.facts, index).map(|slot| &slot.status);
        let detail = status.and_then(|status| status.detail.as_deref());
        let recorded = detail.map(|detail| detail.reason.clone()).filter(|reason| !reason.is_empty());
        let reason = match live.states[index] {
            State::Completed if self.predates_a_retry(index) => {
                return Some("it ran before the retry, and what has completed never runs again".to_owned());
            }
            State::Interrupted if live.is_abandoned(self.run.facts, index) => {
                return Some(ABANDONED.to_owned());
            }
            State::Completed | State::Failed | State::Interrupted => return recorded,
            State::Cancelled => return recorded.or_else(|| Some("the run was cancelled".to_owned())),
            State::Skipped => return Some(self.skipped(index)),
            State::Pending => {
                return self
                    .obstacle(index)
                    .or_else(|| Some(format!("waits for {} to accept the run", self.run.node_of(index))));
            }
            State::Waiting => {
                self.first_with(&live.plan.assignments[index].waits, Signal::OPEN).map(|wait| match wait {
                    Wait::Turn(stretch) => format!("waits for its turn after {}", self.name(stretch)),
                    wait => format!(
                        "waits for {}",
                        wait.stretch().map(|stretch| self.name(stretch)).unwrap_or_default()
                    ),
                })
            }
            State::Ready => self.obstacle(index).or_else(|| self.disk_alarm(index)).or_else(|| {
                Some(match (&live.rule(index).job.lease, live.rule(index).flow.parallel) {
                    (Some(lease), _) => format!("waits for the lease `{lease}`"),
                    (_, Some(limit)) => format!("waits for its turn: the step runs {limit} at a time"),
                    _ => format!("waits for a free slot on {}", self.run.node_of(index)),
                })
            }),
            State::Running if self.is_in_doubt(index) => self.hold(Hold::Node(Hindrance::SetBack), index),
            State::Running => status
                .filter(|status| status.phase == Phase::Rebooting)
                .map(|_| "waits for the machine to reboot".to_owned()),
            State::Retrying => {
                let pause =
                    status.and_then(|status| policy::lasts(live.rule(index), status)).unwrap_or_default();
                let next = self.obstacle(index).unwrap_or_else(|| format!("it is tried again after {pause}"));
                Some(format!("{}; {next}", recorded.unwrap_or_default()))
            }
            State::AwaitingApproval => detail
                .and_then(|detail| detail.question.as_ref())
                .map(|question| format!("waits for a person to answer: {}", question.message)),
        };
        match (reason, live.owner(index).key.and_then(|key| self.silence(key))) {
            (Some(reason), Some(silence)) => Some(format!("{reason} ({silence})")),
            (reason, silence) => reason.or(silence),
        }
    }

    /// Another node's hindrances are known only by the kinds of its alarms.
    fn disk_alarm(&self, index: usize) -> Option<String> {
        let known = self.run.sight.known;
        let owner = known.members.get(&self.run.live.owner(index).key.filter(|key| *key != known.me.key)?)?;
        let message = || format!("held, because the disk of {} is full or failing", owner.grant.seat.name);
        owner.presence.alarms.contains("disk").then(message)
    }

    fn is_in_doubt(&self, index: usize) -> bool {
        let known = self.run.sight.known;
        known.hindrance(Some(self.run.run.id)) == Some(Hindrance::SetBack)
            && self.run.live.owner(index).key == Some(known.me.key)
    }

    /// A step with `when`, such as an undo, that has not seen the latest attempt of a step that it names.
    fn predates_a_retry(&self, index: usize) -> bool {
        let (live, facts) = (self.run.live, self.run.facts);
        let Some(own) = live.slot(facts, index).filter(|_| live.rule(index).flow.when.is_some()) else {
            return false;
        };
        let needs = live.plan.assignments[index].waits.iter().filter(|wait| matches!(wait, Wait::Need(_)));
        let needed = needs.filter_map(|wait| live.plan.indices_of(wait.stretch()?)).flatten();
        needed.filter_map(|at| live.slot(facts, at)).any(|slot| slot.status.forgiven > 0 && slot.at > own.at)
    }

    /// What keeps it from starting, apart from its needs and the slots.
    pub fn obstacle(&mut self, index: usize) -> Option<String> {
        let (live, node) = (self.run.live, self.run.node_of(index));
        let (owner, wave) = (live.owner(index), live.plan.root_of(index).wave);
        if live.states[index] != State::Pending {
            return self.holds.of(index).and_then(|hold| self.hold(hold, index));
        }
        let Some(key) = owner.key else {
            return Some(format!("waits for the node {node} to join the fleet"));
        };
        if wave > live.released {
            return Some(format!("waits for wave {} to be released", wave + 1));
        }
        let known = self.run.sight.known;
        if known.members.is_revoked(&key) {
            return Some(format!(
                "waits for a node to replace {node}: `outstation invite NAME --replaces {}`",
                node.quoted()
            ));
        }
        if let Some(name) = *self.secrets.entry(key).or_insert_with(|| live.missing_secret(owner, known)) {
            return self.hold(Hold::Secret(name.clone()), index);
        }
        let own = key == known.me.key;
        let what = if owner.accepted { "the retry" } else { "the run" };
        match (self.missing.as_ref().filter(|_| own), self.silence(key)) {
            (Some(missing), _) => Some(format!("waits for {missing} to arrive")),
            (None, Some(silence)) => Some(format!("waits for {node} to hear of {what} ({silence})")),
            (None, None) if own => {
                Some(format!("waits for a peer to confirm that no later order concerns {what}"))
            }
            (None, None) => None,
        }
    }

    fn hold(&self, hold: Hold, index: usize) -> Option<String> {
        let known = self.run.sight.known;
        Some(match hold {
            Hold::Node(Hindrance::DiskFull) => "held, because this node's disk is full".to_owned(),
            Hold::Node(Hindrance::SetBack) => format!(
                "held, because this node's data was restored and it may have been done since; \
                 `outstation resume {:.8}` goes on regardless",
                self.run.run.id
            ),
            Hold::Node(Hindrance::Twin) => "held, because another copy of this node is running".to_owned(),
            Hold::Cancelling => "the run is being cancelled".to_owned(),
            Hold::Paused => "the run is paused".to_owned(),
            Hold::Aborted(reason) => format!("the rollout stopped because {reason}"),
            Hold::Inactive(kind, name) => format!("held, because the {kind} `{name}` is inactive"),
            Hold::Queued(run) => format!("queued behind run {run:.8} of the same workflow on this root"),
            Hold::Artifact(label) => format!("waits for the artifact `{label}` to arrive"),
            Hold::Secret(name) => {
                known.want_of_secret(&name, &known.members.get(&self.run.live.owner(index).key?)?.grant)
            }
            Hold::ClockWrong => "its window stays shut, because the clock is wrong".to_owned(),
            Hold::Window(None) => "waits for a window that never opens".to_owned(),
            Hold::Window(Some(opens)) => {
                format!(
                    "waits for its window, which opens in {} ({:.0})",
                    opens.since(self.run.sight.now().wall).roughly(),
                    opens.timestamp()
                )
            }
        })
    }

    /// How old the news of a node is, unless it is connected.
    fn silence(&self, key: PublicKey) -> Option<String> {
        let sight = &self.run.sight;
        let member = sight.known.members.get(&key).filter(|_| !sight.is_connected(&key))?;
        let seat = &member.grant.seat;
        let ago = |heard| format!("was last heard {} ago", Period::roughly(sight.now().wall.since(heard)));
        Some(format!(
            "{} at site {} {}",
            seat.name,
            seat.site,
            member.heard.map_or_else(|| "has never been heard".to_owned(), ago)
        ))
    }

    fn skipped(&self, index: usize) -> String {
        let live = self.run.live;
        let culprit = |flag| {
            self.first_with(&live.plan.assignments[index].waits, flag)
                .and_then(Wait::stretch)
                .map(|it| self.name(it))
        };
        let cancelled = culprit(Signal::CANCELLED)
            .map(|name| format!("{name} was cancelled or rejected, or follows one that was"));
        let undo = || {
            (live.rule(index).flow.when == Some(When::Failed))
                .then(|| "nothing that it needs failed".to_owned())
        };
        let blocked = || {
            culprit(Signal::BLOCKING)
                .or_else(|| culprit(Signal::INCOMPLETE))
                .map(|name| format!("{name} did not complete"))
        };
        cancelled.or_else(undo).or_else(blocked).unwrap_or_default()
    }

    /// The first of the waits, looking into gates, that raises the flag.
    fn first_with(&self, waits: &'a [Wait], flag: Signal) -> Option<Wait> {
        let (live, mut waits) = (self.run.live, waits);
        loop {
            let passes = |wait: &&Wait| !matches!(wait, Wait::Turn(_)) || flag == Signal::OPEN;
            match *waits.iter().filter(passes).find(|wait| live.signal_through(**wait).contains(flag))? {
                Wait::Gate(gate) => waits = &live.plan.gates[gate as usize],
                wait => return Some(wait),
            }
        }
    }

    fn name(&self, stretch: Stretch) -> String {
        let live = self.run.live;
        match live.plan.indices_of(stretch) {
            Some(one) if one.len() == 1 => {
                format!("the step `{}` on {}", live.rule(one.start).name, live.plan.target_of(one.start).name)
            }
            Some(many) => format!("the step `{}` on {} targets", live.rule(many.start).name, many.len()),
            None => "a step at another site".to_owned(),
        }
    }
}
