//! A run, expanded once into assignments, their owners and what each waits for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::artifact::Label;
use super::codec::{self, Malformed};
use super::definition::Values;
use super::id::{Hash, Ordinal, PublicKey};
use super::limits::{ASSIGNMENTS_PER_RUN, TARGET_DEPTH, WAITS_PER_RUN};
use super::name::{Name, env_word};
use super::user::Person;
use super::work::Stretch;

/// The whole of a run, or one site's part of it. All indices point into this plan's own lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub header: Header,
    pub owners: Vec<Owner>,
    /// Those that have assignments, and their ancestors. Parents come first.
    pub targets: Vec<PlannedTarget>,
    pub roots: Vec<Root>,
    /// In the order of their ordinals. Each waits only for earlier ones.
    pub assignments: Vec<Assignment>,
    /// Lists of waits that several assignments share. Each refers only to earlier ones.
    pub gates: Vec<Vec<Wait>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub name: Name,
    pub pins: Pins,
    pub params: Values,
    pub group: Option<Name>,
    pub source: Source,
    /// Higher than that of every run its author knew. It orders runs that queue on one root.
    pub rank: u64,
    /// The user who started it.
    pub by: Option<Person>,
}

/// The versions that a run keeps, whatever is applied later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pins {
    /// A workflow or a task.
    pub definition: Hash,
    pub tasks: Vec<(Name, Hash)>,
    /// By the labels that the steps use.
    pub artifacts: BTreeMap<Label, Hash>,
}

impl Pins {
    pub fn definitions(&self) -> impl Iterator<Item = Hash> {
        std::iter::once(self.definition).chain(self.tasks.iter().map(|(_, hash)| *hash))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Named,
    /// `run --script`: the name is only a label.
    Script,
    Schedule(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub name: Name,
    /// Absent: it had not joined, and the node that gets this name is the owner.
    pub key: Option<PublicKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTarget {
    pub name: Name,
    #[serde(deserialize_with = "codec::shared_text")]
    pub kind: Arc<str>,
    pub parent: Option<u32>,
    pub owner: u32,
    pub properties: Properties,
}

/// A target's own properties as one shared text: each name and each value ends in a NUL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Properties(#[serde(deserialize_with = "codec::shared_text")] Arc<str>);

impl Properties {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// Case does not count, as it does not in a job's environment or a spreadsheet's header.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// For a job's environment, in which later entries win, so that the first of the layers has the last word.
    pub fn variables<'a>(layers: impl Iterator<Item = &'a Self>) -> impl Iterator<Item = (String, String)> {
        let properties = Vec::from_iter(layers).into_iter().rev().flat_map(Self::iter);
        properties.map(|(name, value)| (format!("OUTSTATION_PROP_{}", env_word(name)), value.to_owned()))
    }

    pub fn values(&self) -> Values {
        self.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

impl From<&Values> for Properties {
    fn from(values: &Values) -> Self {
        Self(values.iter().flat_map(|(key, value)| [key, "\0", value, "\0"]).collect::<String>().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    pub target: u32,
    pub wave: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub ordinal: Ordinal,
    pub root: u32,
    /// An index into the workflow's steps.
    pub step: u32,
    pub target: u32,
    pub waits: Box<[Wait]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Wait {
    /// Assignments of a step that this one names in its needs. `when` judges these.
    Need(Stretch),
    /// Assignments of a step further upstream.
    Upstream(Stretch),
    /// Assignments of the same step that only have to be over, in whatever way.
    Turn(Stretch),
    Gate(u32),
}

impl Wait {
    pub fn stretch(self) -> Option<Stretch> {
        match self {
            Self::Need(stretch) | Self::Upstream(stretch) | Self::Turn(stretch) => Some(stretch),
            Self::Gate(_) => None,
        }
    }
}

impl Plan {
    pub fn index_of(&self, ordinal: Ordinal) -> Option<usize> {
        match self.assignments.get(ordinal as usize) {
            Some(assignment) if assignment.ordinal == ordinal => Some(ordinal as usize),
            _ => self.assignments.binary_search_by_key(&ordinal, |assignment| assignment.ordinal).ok(),
        }
    }

    /// Where the stretch's assignments are, if this plan holds them all.
    pub fn indices_of(&self, stretch: Stretch) -> Option<std::ops::Range<usize>> {
        let first = self.index_of(stretch.first)?;
        let end = first + stretch.count as usize;
        (self.assignments.get(end.checked_sub(1)?)?.ordinal + 1 == stretch.ordinals().end)
            .then_some(first..end)
    }

    pub fn target_of(&self, index: usize) -> &PlannedTarget {
        &self.targets[self.assignments[index].target as usize]
    }

    /// The owners that have assignments, and not only ancestors of targets that do.
    pub fn working_owners(&self) -> impl Iterator<Item = &Name> {
        let owners: std::collections::BTreeSet<u32> =
            (0..self.assignments.len()).map(|index| self.target_of(index).owner).collect();
        owners.into_iter().map(|owner| &self.owners[owner as usize].name)
    }

    pub fn root_of(&self, index: usize) -> Root {
        self.roots[self.assignments[index].root as usize]
    }

    /// The target, then its ancestors.
    pub fn line(&self, target: u32) -> impl Iterator<Item = &PlannedTarget> {
        let at = |index: u32| &self.targets[index as usize];
        std::iter::successors(Some(at(target)), move |target| target.parent.map(at))
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        let own = self.assignments.iter().flat_map(|assignment| &assignment.waits);
        own.chain(self.gates.iter().flatten()).copied()
    }

    /// Each assignment is written as its difference from the one before, so regular plans compress to
    /// almost nothing on the wire. The plan is as before when this returns.
    pub fn encode(&mut self) -> Vec<u8> {
        let mut previous = [0; 4];
        for assignment in &mut self.assignments {
            assignment.mirror_waits();
            for (field, previous) in assignment.numbers().into_iter().zip(&mut previous) {
                (*field, *previous) = (field.wrapping_sub(*previous), *field);
            }
        }
        let bytes = codec::encode(self);
        self.add_up_differences();
        bytes
    }

    fn add_up_differences(&mut self) {
        self.targets.shrink_to_fit();
        self.assignments.shrink_to_fit();
        let mut previous = [0; 4];
        for assignment in &mut self.assignments {
            for (field, previous) in assignment.numbers().into_iter().zip(&mut previous) {
                *field = field.wrapping_add(*previous);
                *previous = *field;
            }
            assignment.mirror_waits();
        }
    }

    /// The result is safe to index and to evaluate, whoever wrote the bytes. Steps are checked by the caller.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut plan: Self = codec::decode(bytes)?;
        plan.add_up_differences();
        plan.check().ok_or_else(|| Malformed("the plan does not hold together".to_owned()))?;
        Ok(plan)
    }

    fn check(&self) -> Option<()> {
        let require = |holds: bool| holds.then_some(());
        let mut depths: Vec<usize> = Vec::with_capacity(self.targets.len());
        for target in &self.targets {
            let depth = target.parent.map_or(Some(0), |parent| depths.get(parent as usize).copied())? + 1;
            require(depth <= TARGET_DEPTH && (target.owner as usize) < self.owners.len())?;
            depths.push(depth);
        }
        require(self.roots.iter().all(|root| (root.target as usize) < self.targets.len()))?;

        // One past the highest ordinal that a list of waits reaches.
        let reach = |waits: &[Wait], gates: &[Ordinal]| {
            waits.iter().try_fold(0, |reach: Ordinal, wait| match (*wait, wait.stretch()) {
                (Wait::Gate(gate), _) => Some(reach.max(*gates.get(gate as usize)?)),
                (_, stretch) => stretch.filter(|it| it.count > 0).map(|it| reach.max(it.ordinals().end)),
            })
        };
        let mut gates = Vec::with_capacity(self.gates.len());
        for gate in &self.gates {
            gates.push(reach(gate, &gates)?);
        }
        let mut next = 0;
        for assignment in &self.assignments {
            require((next..ASSIGNMENTS_PER_RUN as Ordinal).contains(&assignment.ordinal))?;
            require((assignment.root as usize) < self.roots.len())?;
            require((assignment.target as usize) < self.targets.len())?;
            require(reach(&assignment.waits, &gates)? <= assignment.ordinal)?;
            next = assignment.ordinal + 1;
        }
        require(!self.assignments.is_empty() && self.weight() <= WAITS_PER_RUN)
    }

    /// The number of edges in the graph that evaluates this plan.
    pub fn weight(&self) -> usize {
        let shared: std::collections::BTreeSet<Stretch> =
            self.waits().filter_map(Wait::stretch).filter(|stretch| stretch.count > 1).collect();
        self.waits().count() + shared.iter().map(|stretch| stretch.count as usize).sum::<usize>()
    }
}

impl Assignment {
    fn numbers(&mut self) -> [&mut u32; 4] {
        [&mut self.ordinal, &mut self.root, &mut self.step, &mut self.target]
    }

    /// Turns the ordinals that it waits for into distances from its own, and back.
    fn mirror_waits(&mut self) {
        for wait in &mut self.waits {
            if let Wait::Need(stretch) | Wait::Upstream(stretch) | Wait::Turn(stretch) = wait {
                stretch.first = self.ordinal.wrapping_sub(stretch.first);
            }
        }
    }
}
