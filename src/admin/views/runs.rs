//! Runs, their assignments, their questions and their jobs.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{RunState, State, Target};
use crate::admin::paging::Page;
use crate::model::definition::Values;
use crate::model::id::{AssignmentId, PublicKey, RunId};
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::time::DateTime;
use crate::model::user::UserRole;

views! {
    RunSummary {
        id: RunId,
        workflow: Name,
        state: RunState,
        /// The node that took it, and the user for whom.
        started_by: Option<Name>,
        user: Option<Name>,
        schedule: Option<Name>,
        #[schemars(with = "DateTime")]
        submitted: Timestamp,
        #[schemars(with = "Option<DateTime>")]
        ended: Option<Timestamp>,
        completed: u32,
        total: u32,
    }

    Run {
        #[serde(flatten)]
        head: RunHead,
        assignments: Vec<Assignment>,
    }

    RunHead {
        #[serde(flatten)]
        summary: RunSummary,
        params: Values,
        /// True at an edge that holds only its own site's part.
        partial: bool,
        /// True if it also concerns other sites than the caller's, who can then steer only their own assignments.
        #[serde(default)]
        shared: bool,
        /// Of the run as a whole: a pause, a cancel on its way, a rollout's gate.
        reason: Option<String>,
        waves: Vec<Wave>,
        requests: Vec<Request>,
    }

    Outline {
        #[serde(flatten)]
        head: RunHead,
        /// In the order of their layers.
        steps: Vec<Step>,
    }

    Step {
        name: Name,
        needs: Vec<Name>,
        /// The length of the longest chain of needs behind it.
        layer: u32,
        /// Of its assignments.
        counts: BTreeMap<State, u32>,
        #[schemars(with = "Option<DateTime>")]
        started: Option<Timestamp>,
        #[schemars(with = "Option<DateTime>")]
        ended: Option<Timestamp>,
    }

    Assignments {
        run: RunSummary,
        page: Page<Assignment>,
    }

    GridRow {
        target: Name,
        /// One for each step that was asked about.
        cells: Vec<Option<(AssignmentId, State)>>,
    }

    Wave {
        released: bool,
        roots: usize,
        succeeded: usize,
        ended: usize,
    }

    Request {
        action: String,
        by: Option<Name>,
        user: Option<Name>,
        #[schemars(with = "DateTime")]
        at: Timestamp,
        /// The owners that have not answered.
        waiting_for: Vec<Name>,
        refusals: BTreeMap<Name, String>,
    }

    Assignment {
        id: AssignmentId,
        step: Name,
        target: Name,
        node: Name,
        state: State,
        attempts: u32,
        exit_code: Option<u8>,
        reason: Option<String>,
        /// When this state was last known to hold. Absent if its node has never been heard.
        #[schemars(with = "Option<DateTime>")]
        as_of: Option<Timestamp>,
        #[schemars(with = "Option<DateTime>")]
        started: Option<Timestamp>,
        /// The end of a failed job's output.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        tail: String,
        #[serde(default, skip_serializing_if = "Values::is_empty")]
        outputs: Values,
    }

    Progress {
        summary: RunSummary,
        reason: Option<String>,
        revision: u64,
        counts: BTreeMap<State, u32>,
        /// Those that changed since the revision that was asked about.
        changed: Vec<Assignment>,
    }

    Plan {
        workflow: Name,
        params: Values,
        assignments: Vec<PlannedAssignment>,
    }

    PlannedAssignment {
        step: Name,
        target: Name,
        node: Name,
        root: Name,
        /// From 1.
        wave: u32,
        needs: Vec<Name>,
    }

    Steered {
        run: RunId,
        state: RunState,
        /// The owners that have yet to hear of the request.
        waiting_for: Vec<Name>,
    }

    Approval {
        assignment: AssignmentId,
        run: RunId,
        workflow: Name,
        step: Name,
        target: Name,
        node: Name,
        message: String,
        approve_label: String,
        reject_label: String,
        /// The roles that may answer besides `admin`. Empty: any but `viewer`.
        by: Vec<UserRole>,
        second_person: bool,
        #[schemars(with = "DateTime")]
        asked: Timestamp,
        #[schemars(with = "Option<DateTime>")]
        expires: Option<Timestamp>,
        #[schemars(with = "Option<DateTime>")]
        as_of: Option<Timestamp>,
        /// True if an answer is on its way to the owner.
        answered: bool,
    }

    Questions {
        open: usize,
        /// Those of them for which no answer is on its way.
        unanswered: usize,
    }

    Why {
        run: RunId,
        workflow: Name,
        state: RunState,
        reason: Option<String>,
        /// The unfinished ones, each with its reason.
        assignments: Vec<Assignment>,
    }

    Jobs {
        /// No further job will start.
        ended: bool,
        jobs: Vec<Job>,
    }

    Job {
        id: JobId,
        owner: PublicKey,
        running: bool,
        assignment: AssignmentId,
        step: Name,
        target: Name,
        node: Name,
        tail: String,
    }

    /// What `outstation context` prints.
    Context {
        assignment: AssignmentId,
        run: RunId,
        workflow: Name,
        step: Name,
        node: Name,
        attempt: u32,
        group: Option<Name>,
        /// With its inherited properties.
        target: Target,
        /// The parent first.
        ancestors: Vec<Target>,
        children: Vec<Target>,
        params: Values,
        /// For each step upstream. Where several targets set a key, the nearest on this target's line has it.
        outputs: BTreeMap<Name, Values>,
        outputs_by_target: BTreeMap<Name, BTreeMap<Name, Values>>,
    }
}
