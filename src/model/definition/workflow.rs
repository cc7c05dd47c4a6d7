//! Steps, what each needs, and when and where they may start.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{File, Selector, Task, is_default, sparse};
use crate::model::calendar::Cron;
use crate::model::name::Name;
use crate::model::time::Period;
use crate::model::user::UserRole;

sparse! {
    Workflow {
        files: Vec<File>,
        /// Each parameter with its default. One without a default must be given to `run`.
        params: BTreeMap<String, Option<String>>,
        window: Option<Window>,
        start_within: Option<Period>,
        rollout: Option<Rollout>,
        overlap: Overlap,
        steps: Vec<Step>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Task,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Box<Approval>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow: Flow,
}

sparse! {
    /// Where and when a step runs.
    Flow {
        select: Option<Selector>,
        optional: bool,
        needs: Vec<Name>,
        needs_all: Vec<Name>,
        when: Option<When>,
        on_failure: OnFailure,
        parallel: Option<NonZeroU32>,
        reboots: bool,
        window: Option<Window>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Completed,
    Failed,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Queue,
    Refuse,
    Allow,
}

sparse! {
    Approval {
        message: String,
        approve_label: Option<String>,
        reject_label: Option<String>,
        /// The roles that may answer, besides `admin`. Empty: any role but `viewer`.
        by: Vec<UserRole>,
        /// Only a user who did not start the run may approve.
        second_person: bool,
        expires: Option<Period>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub cron: Cron,
    #[serde(rename = "for")]
    pub length: Period,
}

sparse! {
    Rollout {
        /// A group or a target, whose roots go first and alone.
        canary: Option<Name>,
        /// Rising, cumulative shares of the run's roots. Any that remain form a last wave.
        waves: Vec<Share>,
        /// Absent: 100%.
        advance_at: Option<Share>,
        soak: Option<Period>,
        /// Absent: the first failure.
        abort_at: Option<Share>,
    }
}

/// A number of roots: `3`, or `12.5%` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Share {
    Count(u32),
    BasisPoints(u16),
}

#[derive(Debug, thiserror::Error)]
#[error("expected a count such as `3`, or a percentage from `0%` to `100%`")]
pub struct BadShare;

impl Share {
    /// Rounded up, and never more than `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => total.min(count as usize),
            Self::BasisPoints(points) => (total * usize::from(points)).div_ceil(10_000),
        }
    }
}

impl FromStr for Share {
    type Err = BadShare;

    fn from_str(text: &str) -> Result<Self, BadShare> {
        let Some(number) = text.strip_suffix('%') else {
            return text.parse().map(Self::Count).map_err(|_| BadShare);
        };
        match number.trim().parse::<f64>() {
            Ok(percent @ 0.0..=100.0) => Ok(Self::BasisPoints((percent * 100.0).round() as u16)),
            _ => Err(BadShare),
        }
    }
}

impl TryFrom<String> for Share {
    type Error = BadShare;

    fn try_from(text: String) -> Result<Self, BadShare> {
        text.parse()
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        match share {
            Share::Count(count) => count.to_string(),
            Share::BasisPoints(points) => format!("{}%", f64::from(points) / 100.0),
        }
    }
}
