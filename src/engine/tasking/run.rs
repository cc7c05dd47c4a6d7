//! One run in memory: its facts, and once its plan and definitions have arrived, what follows from them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::facts::{Changed, Facts};
use super::live::{Live, Ownership};
use super::recipe::Recipes;
use crate::engine::Known;
use crate::model::id::{Hash, PublicKey, RunId};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::record::Payload;
use crate::model::time::SteadyTime;
use crate::model::work::Stretch;

/// A plan with fewer is too small to build the inventory for.
const TARGETS_WORTH_SHARING: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Unready {
    /// Records about it have come, but not the run itself.
    Unheard,
    Fetching(Hash),
    Unreadable(String),
}

/// What may come from a peer and let a run go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arrival {
    Clearance,
    Blob(Hash),
}

/// What must be looked at again. Flags stay set until they are dealt with.
#[derive(Default)]
pub(super) struct Due {
    pub plan: bool,
    pub review: bool,
    pub relayed: BTreeSet<Stretch>,
    pub owners: BTreeSet<PublicKey>,
    /// The owner's acceptance, answers and holds.
    pub reconsider: bool,
    pub orders: bool,
    pub forwarding: bool,
}

pub struct Run {
    pub id: RunId,
    pub facts: Facts,
    pub live: Result<Live, Unready>,
    pub(super) due: Due,
    /// A plan that this node has just written. Reading it back would take a copy of each target for a moment.
    pub(super) made_here: Option<Box<(Payload, Plan)>>,
    /// What it has been found to wait for, until `Runs` has listed it.
    pub(super) expects: Vec<Arrival>,
    pub(super) unsaved: bool,
    pub(super) saved_at_rest: bool,
    pub(super) seen_open: bool,
    pub(super) wake: Option<SteadyTime>,
    /// On a hub: the sites that wait for each result from elsewhere.
    pub(super) exports: BTreeMap<Stretch, Vec<Name>>,
}

fn content(payload: &Payload, known: &Known) -> Result<Bytes, Unready> {
    match payload {
        Payload::Inline(bytes) => Ok(bytes.clone()),
        Payload::Blob(hash) => known.bytes(payload).ok_or(Unready::Fetching(*hash)),
    }
}

impl Run {
    pub(super) fn new(id: RunId, facts: Facts) -> Self {
        let due = Due { plan: true, ..Due::default() };
        Self {
            id,
            facts,
            live: Err(Unready::Unheard),
            due,
            made_here: None,
            expects: Vec::new(),
            unsaved: false,
            saved_at_rest: false,
            seen_open: false,
            wake: None,
            exports: BTreeMap::new(),
        }
    }

    pub(super) fn note(&mut self, changed: Changed) {
        self.unsaved = true;
        let due = &mut self.due;
        match changed {
            Changed::Nothing => {}
            Changed::Plan => (due.plan, due.review, due.reconsider) = (true, true, true),
            Changed::Orders => due.forwarding = true,
            Changed::Waves => (due.review, due.reconsider, due.orders) = (true, true, true),
            Changed::Request => (due.review, due.reconsider, due.forwarding) = (true, true, true),
            Changed::Relayed(stretch) => {
                due.relayed.insert(stretch);
            }
            Changed::Owner(key) => {
                due.owners.insert(key);
            }
            Changed::Assignment(ordinal) => {
                if let Ok(live) = &mut self.live {
                    live.mark(ordinal);
                }
            }
        }
    }

    /// Takes up the largest plan that has arrived whole. Returns the `Live` that it replaces.
    pub(super) fn load_plan(&mut self, recipes: &mut Recipes, known: &Known) -> Option<Live> {
        let mut made_here = self.made_here.take();
        if !std::mem::take(&mut self.due.plan) {
            return None;
        }
        let (size, revision) = self.live.as_ref().map_or((0, 0), |live| (live.size, live.revision));
        for (size, payload) in self.facts.plans.iter().rev().take_while(|(larger, _)| **larger > size) {
            let loaded = content(payload, known).and_then(|bytes| {
                let mut plan = match made_here.take_if(|it| it.0 == *payload) {
                    Some(made) => made.1,
                    None => Plan::from_bytes(&bytes).map_err(|error| Unready::Unreadable(error.0))?,
                };
                let recipe = recipes.load(&plan.header.name, &plan.header.pins, known)?;
                if plan.assignments.iter().any(|assignment| assignment.step as usize >= recipe.steps.len()) {
                    return Err(Unready::Unreadable("its plan does not fit its workflow".to_owned()));
                }
                // One that is brought back for a look soon leaves memory again.
                if plan.targets.len() >= TARGETS_WORTH_SHARING && !self.saved_at_rest {
                    known.inventory().share_with(&mut plan.targets);
                }
                Ok(Live::new(plan, *size, recipe, revision))
            });
            match loaded {
                Ok(live) => {
                    let owners = BTreeSet::new();
                    self.due = Due {
                        plan: false,
                        review: true,
                        relayed: live.remote.clone(),
                        owners,
                        reconsider: true,
                        orders: true,
                        forwarding: true,
                    };
                    return std::mem::replace(&mut self.live, Ok(live)).ok();
                }
                Err(unready) => {
                    if let Unready::Fetching(hash) = unready {
                        self.expects.push(Arrival::Blob(hash));
                    }
                    self.live = std::mem::replace(&mut self.live, Err(Unready::Unheard)).or(Err(unready));
                }
            }
        }
        None
    }

    /// Brings the states up to date with the facts.
    pub(super) fn settle(&mut self, known: &Known) {
        let (Ok(live), facts) = (&mut self.live, &self.facts) else { return };
        if std::mem::take(&mut self.due.review) {
            live.review(facts, known);
        }
        for key in std::mem::take(&mut self.due.owners) {
            if let Some(owner) = live.owners.iter().position(|owner| owner.key == Some(key)) {
                live.review_owner(owner, facts, known);
            } else if known.members.is_revoked(&key) {
                live.review(facts, known);
            }
        }
        for stretch in std::mem::take(&mut self.due.relayed) {
            live.review_relayed(stretch, facts, known);
        }
        live.settle(facts);
    }

    /// Nothing will happen to it unless another record comes, so it may leave memory.
    pub(super) fn is_at_rest(&self, known: &Known) -> bool {
        let has_joined = |owner: &Ownership| owner.key.is_some() || owner.assignments.is_empty();
        match &self.live {
            Ok(live) => self.is_over(known) && live.owners.iter().all(has_joined),
            Err(unready) => *unready == Unready::Unheard,
        }
    }

    /// It has ended and owes nothing, although an owner that joins would still be told of it.
    pub(super) fn is_over(&self, known: &Known) -> bool {
        self.live.as_ref().is_ok_and(|live| {
            live.tally.open == 0
                && self.facts.plans.keys().all(|size| *size <= live.size)
                && self.owes_nothing(live, known)
        })
    }

    /// Nobody will order what its author had yet to.
    pub(super) fn has_lost_its_author(&self, known: &Known) -> bool {
        self.facts.origin.as_ref().is_some_and(|origin| known.members.is_revoked(&origin.author))
    }

    fn owes_nothing(&self, live: &Live, known: &Known) -> bool {
        live.agenda.owner.is_none_or(|owner| live.owners[owner].orphaned)
            || super::answers::unanswered(live, &self.facts, known).next().is_none()
    }
}
