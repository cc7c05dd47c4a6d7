//! What a client can ask of an agent. On the socket each is JSON behind a length, and so is each answer.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::paging::{Page, Window};
use super::views;
use crate::engine::Refusal;
use crate::engine::authority::Vacancy;
use crate::engine::catalog::Applied;
use crate::engine::lease::{LeaseView, Op, Verdict};
use crate::engine::people::Cursor;
use crate::engine::scaleset::view::SetView;
use crate::engine::secrets::{SecretChange, SecretView};
use crate::model::artifact::Label;
use crate::model::codec::base64;
use crate::model::definition::{Document, Kind, Values};
use crate::model::fault::Fault;
use crate::model::grant::Seat;
use crate::model::id::{PublicKey, RunId};
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, SetOrder};
use crate::model::secret::Plain;
use crate::model::time::{Period, WallTime};
use crate::model::token::{Admission, Application};
use crate::model::user::Person;

/// Room for the largest `apply`, and for `show` of the largest run.
pub const MESSAGE_BYTES: usize = 1024 * 1024 * 1024;

/// From a user who cannot `apply`, and from an admin.
pub const USER_MESSAGE_BYTES: usize = 4 * 1024 * 1024;
pub const ADMIN_MESSAGE_BYTES: usize = 256 * 1024 * 1024;

/// Of a large file, in one message.
pub const CARGO_BYTES: usize = 1024 * 1024;

/// Of jobs' output, in one message.
pub const LOG_PIECES: usize = 16;

pub type Answer<T = Reply> = Result<T, Refusal>;

pub trait Message: Into<Request> {
    type Reply: DeserializeOwned;

    fn reply(reply: Self::Reply) -> Reply;
    /// `None` for the reply to another message.
    fn take(reply: Reply) -> Option<Self::Reply>;
}

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* } -> $reply:ty;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Serialize, Deserialize)]
            pub struct $name { $($(#[$meta])* pub $field: $type),* }

            impl From<$name> for Request {
                fn from(message: $name) -> Self {
                    Self::$name(message)
                }
            }

            impl Message for $name {
                type Reply = $reply;

                fn reply(reply: $reply) -> Reply {
                    Reply::$name(reply)
                }

                fn take(reply: Reply) -> Option<$reply> {
                    if let Reply::$name(reply) = reply { Some(reply) } else { None }
                }
            }
        )*

        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request { $($name($name),)* }

        /// The asker knows which it expects, so the variant is not written.
        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Reply { $($name($reply),)* }
    };
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content(#[serde(with = "base64")] pub Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    Named(Name),
    Script(Box<Document>, Vec<Content>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Cancel,
    Pause,
    Resume,
    Retry,
    Advance,
    Approve,
    Reject,
}

impl Control {
    /// Its command.
    pub fn word(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Retry => "retry",
            Self::Advance => "advance",
            Self::Approve => "approve",
            Self::Reject => "reject",
        }
    }
}

impl std::str::FromStr for Control {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let all = [
            Self::Cancel,
            Self::Pause,
            Self::Resume,
            Self::Retry,
            Self::Advance,
            Self::Approve,
            Self::Reject,
        ];
        all.into_iter().find(|control| control.word() == word).ok_or("expected a word like `cancel`")
    }
}

/// Which runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunFilter {
    pub target: Option<Name>,
    pub workflow: Option<Name>,
    /// A part of the workflow's name.
    pub search: Option<String>,
    /// Empty: any.
    pub states: Vec<views::RunState>,
}

/// A place in a job's output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogPlace {
    pub owner: PublicKey,
    pub job: JobId,
    pub offset: u64,
}

impl From<&views::Job> for LogPlace {
    fn from(job: &views::Job) -> Self {
        Self { owner: job.owner, job: job.id, offset: 0 }
    }
}

/// Which of a run's assignments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub step: Option<Name>,
    pub state: Option<views::State>,
    /// A part of the target's name.
    pub search: Option<String>,
}

/// Which targets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Among {
    All,
    Roots,
    Children(Name),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Mishap {
    Panic,
    Hang,
}

messages! {
    /// Answered without the evaluator, so it tells a frozen agent from a busy one.
    Ping {} -> ();
    /// Answered after a turn of the evaluator and of the journal.
    Turn {} -> ();
    Status {} -> views::Status;
    Nodes {} -> Vec<views::Node>;
    /// All or nothing. Answered with a token for each.
    Invite { vacancies: Vec<Vacancy>, valid_for: Period, by_files: bool } -> Vec<(Seat, String)>;
    Admit { application: Application } -> Admission;
    /// Answered with the node's seat, or with none for a user.
    Revoke { name: Name, only_a_user: bool } -> Option<Seat>;
    Sync { peer: Option<Name>, /// For how long to try if no peer can be reached. Absent: for ever.
        patience: Option<Period> } -> views::Synced;
    TrustClock {} -> ();
    TrustData {} -> ();
    /// This copy of a node tells its peers that it is leaving, and starts nothing more.
    Part {} -> ();
    Restart {} -> ();

    /// The client has made the key, and keeps its private half.
    AddUser { person: Person, sites: Vec<Name> } -> views::Issued;
    Users {} -> Vec<views::User>;
    /// The latest acts before `before` that fit all the filters. A page may be short, or empty, and not the last.
    Audit {
        user: Option<Name>, node: Option<Name>, site: Option<Name>, action: Option<String>, run: Option<String>,
        since: Option<WallTime>, before: Option<Cursor>, limit: usize
    } -> views::AuditPage;

    /// Answered with a one-time link.
    Console {} -> views::Console;
    /// Answered with its secret.
    AddToken { name: Name, read_only: bool, valid_for: Option<Period> } -> String;
    Tokens {} -> Vec<views::Token>;
    /// Without a user: the caller's own, or else the only one of that name.
    DeleteToken { name: Name, user: Option<Name> } -> ();

    Apply { documents: Vec<Document>, files: Vec<Content>, dry_run: bool } -> Result<Vec<Applied>, Vec<Fault>>;
    Get { kind: Kind, name: Option<Name> } -> Vec<views::Definition>;
    Names { kind: Kind } -> views::Names;
    /// `search` is a part of the name or the type.
    Targets { among: Among, search: Option<String>, window: Window } -> Page<views::Listed>;
    Delete { kind: Kind, name: Name } -> ();
    /// With a step, `name` is its workflow.
    Switch { kind: Kind, name: Name, step: Option<Name>, on: bool } -> ();

    /// Answered once the run is durable.
    Start { work: Work, targets: Vec<Name>, group: Option<Name>, params: Values } -> RunId;
    Plan { start: Start } -> views::Plan;
    Runs { target: Option<Name> } -> Vec<views::RunSummary>;
    /// The latest first.
    RunPage { filter: RunFilter, window: Window } -> Page<views::RunSummary>;
    /// Ids may be any unique prefix, here and below.
    Show { run: String } -> views::Run;
    /// These four show a run in parts, and keep it in memory for a while.
    Outline { run: String } -> views::Outline;
    Grid { run: String, steps: Vec<Name>, filter: Filter, window: Window } -> Page<views::GridRow>;
    Assignments { id: String, filter: Filter, window: Window } -> views::Assignments;
    Assignment { id: String } -> views::Assignments;
    /// Answered when the run has ended; or, with `since`, soon after it has changed past that revision.
    Watch { run: String, since: Option<u64> } -> views::Progress;
    Steer { id: String, control: Control } -> views::Steered;
    Approvals {} -> Vec<views::Approval>;
    /// In the order in which they were asked. `search` is a part of the target's name.
    ApprovalPage { search: Option<String>, window: Window } -> Page<views::Approval>;
    Questions {} -> views::Questions;
    Why { subject: String } -> Vec<views::Why>;
    Jobs { id: String } -> views::Jobs;
    /// The bytes from each of up to `LOG_PIECES` places on, fewer than `PIECE_BYTES` only at the end. `None` if the
    /// owner cannot be asked.
    ReadLogs { places: Vec<LogPlace> } -> Vec<Option<Content>>;
    /// In bytes, and 0 if the owner does not tell.
    LogLength { owner: PublicKey, job: JobId } -> u64;

    /// Adds to the file that this connection's next `PushArtifact` or `ImportBundle` takes.
    Upload { bytes: Content } -> ();
    /// More of the file that `OpenArtifact` or `ExportBundle` has opened, and nothing at its end.
    Download {} -> Content;
    Artifacts {} -> Vec<views::Artifact>;
    /// Refuses what `PushArtifact` would refuse whatever the content, before that is sent.
    CheckPush { label: Label } -> ();
    PushArtifact { label: Label } -> views::Artifact;
    /// Fetches it if need be, for as long as this is asked again.
    OpenArtifact { label: Label } -> views::Fetch;
    ExportBundle { recipient: Name, artifacts: Vec<Label>, logs: Vec<String>, all: bool } -> views::Bundle;
    ImportBundle {} -> views::Bundle;

    Secrets {} -> Vec<SecretView>;
    SetSecret { name: Name, sites: BTreeSet<Name>, value: Plain } -> Vec<SecretChange>;
    /// With no site, wherever it is set. Answered with the sites.
    DeleteSecret { name: Name, sites: BTreeSet<Name> } -> Vec<Name>;

    Lease { name: Name, op: Op } -> Verdict;
    Leases {} -> Vec<LeaseView>;
    Services { name: Option<Name> } -> Vec<views::Service>;
    /// Answered when the next holder has it.
    MoveService { name: Name, to: Option<Name> } -> views::Service;
    /// Answered with the new epoch.
    RecoverSite { without: Vec<Name> } -> u16;
    RemoveMember { node: Name } -> ();

    ListSets {} -> Vec<SetView>;
    ShowSet { set: Name } -> SetView;
    OrderSet { set: Name, order: SetOrder } -> views::Ordered;
    /// What `ReadLogs` needs for a process instance.
    InstanceJob { set: Name, id: InstanceId } -> (PublicKey, JobId);

    /// Works only on an agent that was started for tests.
    Provoke { mishap: Mishap } -> ();
}
