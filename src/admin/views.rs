//! What an agent reports. `--json` prints these as they are, so their fields are only ever added to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paging::Page;
pub use crate::engine::alarm::Alarm;
pub use crate::engine::catalog::{Applied, Change};
use crate::engine::lease::{Granted, LeaseView};
use crate::engine::people::Cursor;
pub use crate::engine::scaleset::view::SetView;
pub use crate::engine::tasking::{RunState, State};
use crate::model::allowance::Allowance;
use crate::model::artifact::Label;
use crate::model::definition::{Kind, Values};
use crate::model::grant::{Grant, Role};
use crate::model::id::{AssignmentId, Hash, PublicKey, RunId};
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::DateTime;
use crate::model::uplink::{Transport, UplinkState};
use crate::model::user::UserRole;

/// Declares views, whose fields are all public and all serialized.
macro_rules! views {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
            pub struct $name { $($(#[$meta])* pub $field: $type,)* }
        )*
    };
}

views! {
    Status {
        node: Name,
        site: Name,
        role: Role,
        version: String,
        pid: u32,
        /// Of the site's group, as are the next three.
        voters: Vec<Name>,
        learners: Vec<Name>,
        leader: Option<Name>,
        /// How many failures the site survives, in words.
        resilience: Option<String>,
        recoveries: Vec<Recovery>,
        peers: Vec<Peer>,
        #[serde(default)]
        uplinks: Vec<Uplink>,
        alarms: Vec<Alarm>,
        jobs: usize,
        unfinished_runs: usize,
    }

    Recovery {
        epoch: u16,
        by: Option<Name>,
        #[schemars(with = "DateTime")]
        at: Timestamp,
        without: Vec<Name>,
    }

    Service {
        name: Name,
        site: Name,
        active: bool,
        #[serde(flatten)]
        holders: Holders,
        /// When this was last known to hold. Absent if the site has never reported.
        #[schemars(with = "Option<DateTime>")]
        as_of: Option<Timestamp>,
        trouble: Option<String>,
        /// The folder on this node that has its output, if it has run here.
        logs: Option<String>,
    }

    #[derive(Default)]
    Holders {
        holder: Option<Name>,
        /// Of the latest grant.
        fence: Option<Fence>,
        /// The latest last.
        history: Vec<Tenancy>,
    }

    Tenancy {
        node: Name,
        fence: Fence,
        #[schemars(with = "DateTime")]
        since: Timestamp,
    }

    Peer {
        name: Name,
        connected: bool,
        #[schemars(with = "Option<DateTime>")]
        last_contact: Option<Timestamp>,
    }

    Uplink {
        address: String,
        /// Who answered there last.
        peer: Option<Name>,
        state: UplinkState,
        transport: Option<Transport>,
        /// Why the last try to connect failed.
        problem: Option<String>,
        #[schemars(with = "Option<DateTime>")]
        next_contact: Option<Timestamp>,
        allowance: Allowance,
        /// IP bytes in both directions: in the budget's period, or without one since the agent started.
        used_bytes: u64,
        budget_bytes: Option<u64>,
        #[schemars(with = "Option<DateTime>")]
        budget_renews: Option<Timestamp>,
    }

    Node {
        name: Name,
        site: Name,
        role: Role,
        version: Option<String>,
        connected: bool,
        #[schemars(with = "Option<DateTime>")]
        last_contact: Option<Timestamp>,
        /// Records held here that it has not stored. Absent if it has never been this node's peer.
        backlog: Option<u64>,
        /// Records that it has announced, and that have yet to arrive here. Absent unless it is connected.
        awaited: Option<u64>,
        /// IP bytes on its connections to this node since the agent started, handshakes that failed apart.
        bytes: Option<u64>,
        /// The kinds of alarm that it last reported.
        alarms: Vec<String>,
    }

    Console {
        url: String,
        /// The SHA-256 of the node's certificate, if it uses TLS.
        fingerprint: Option<String>,
    }

    Token {
        name: Name,
        /// Absent: it acts as the owner of the node's folder.
        user: Option<Name>,
        read_only: bool,
        #[schemars(with = "DateTime")]
        made: Timestamp,
        #[schemars(with = "Option<DateTime>")]
        expires: Option<Timestamp>,
    }

    Names {
        kind: Kind,
        names: Vec<Name>,
    }

    Listed {
        #[serde(flatten)]
        target: Target,
        parent: Option<Name>,
        children: usize,
        active: bool,
    }

    User {
        name: Name,
        role: UserRole,
        /// Empty: the whole fleet.
        sites: Vec<Name>,
        #[schemars(with = "DateTime")]
        added: Timestamp,
        /// The hub that made the grant.
        added_at: Option<Name>,
        revoked: bool,
    }

    /// All of a user's credential but the key.
    Issued {
        fleet: PublicKey,
        #[serde(with = "crate::model::codec::base64")]
        #[schemars(with = "String")]
        grant: Vec<u8>,
        /// Where the client connects if it is told of no node, each as `NODE@HOST:PORT`.
        remotes: Vec<String>,
    }

    Act {
        /// By the clock of the node that took the command.
        #[schemars(with = "DateTime")]
        at: Timestamp,
        /// Absent: the owner of that node's folder.
        user: Option<Name>,
        role: Option<UserRole>,
        node: Name,
        /// Those that it concerns. Empty: a hub, or the fleet at large.
        sites: Vec<Name>,
        action: String,
        subject: String,
        run: Option<RunId>,
        failure: Option<String>,
    }

    AuditPage {
        /// The latest first.
        acts: Vec<Act>,
        /// What to ask for next, if there may be earlier ones.
        next: Option<Cursor>,
    }

    Synced {
        peers: Vec<Name>,
    }

    Definition {
        kind: Kind,
        name: Name,
        active: bool,
        /// Present if an edge defined it, so that it holds only there.
        #[serde(skip_serializing_if = "Option::is_none")]
        site: Option<Name>,
        /// As in a manifest, with what follows from it, such as a group's targets.
        #[serde(flatten)]
        fields: serde_json::Map<String, serde_json::Value>,
    }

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

    Artifact {
        name: String,
        version: String,
        bytes: u64,
        content: Hash,
        /// Whether this node has a copy.
        held: bool,
        /// Present if an edge pushed it, so that it holds only there.
        site: Option<Name>,
    }

    Fetch {
        /// It is here, and can be downloaded.
        open: bool,
        /// A peer is sending it.
        arriving: bool,
        bytes: u64,
        received: u64,
    }

    /// The counts are of what was written, or of what was news.
    Bundle {
        from: Name,
        to: Name,
        bytes: u64,
        records: u64,
        /// Definitions, plans and files.
        blobs: u64,
        artifacts: u64,
        logs: u64,
        /// Artifacts that the recipient's runs need, and that this node does not hold.
        lacking: Vec<Label>,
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

    Target {
        name: Name,
        #[serde(rename = "type")]
        kind: String,
        node: Name,
        properties: Values,
    }
}

/// The word that JSON has for a variant.
pub fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

impl Holders {
    pub fn new(lease: Option<&LeaseView>, grants: &[Granted]) -> Self {
        let tenancy =
            |it: &Granted| Tenancy { node: it.node.clone(), fence: it.fence, since: it.at.timestamp() };
        Self {
            holder: lease.and_then(|lease| lease.holder.clone()),
            fence: grants.last().map(|grant| grant.fence),
            history: grants.iter().map(tenancy).collect(),
        }
    }
}

impl Artifact {
    pub fn new(label: &Label, content: Hash, bytes: u64, held: bool, site: Option<&Name>) -> Self {
        let (name, version) = (label.name().to_owned(), label.version().to_owned());
        Self { name, version, bytes, content, held, site: site.cloned() }
    }
}

impl Bundle {
    pub fn new(from: &Grant, to: &Grant) -> Self {
        let (bytes, records, blobs, artifacts, logs, lacking) = Default::default();
        Self {
            from: from.seat.name.clone(),
            to: to.seat.name.clone(),
            bytes,
            records,
            blobs,
            artifacts,
            logs,
            lacking,
        }
    }
}

/// What came of an order for a scale set.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub site: Name,
    /// Absent: the set is at another site, which the order has yet to reach.
    pub capacity: Option<u32>,
    /// How many protected instances stay above it.
    pub surplus: usize,
    /// Those that it changed.
    pub instances: Vec<u64>,
    /// Those that it passed over.
    pub protected: Vec<u64>,
}
