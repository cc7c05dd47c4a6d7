//! What an agent finds wrong with a document, in terms that the client can turn into a line and column.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// An index into the documents that were applied.
    pub document: usize,
    pub spot: Spot,
    pub message: String,
    pub hint: Option<String>,
}

/// A field whose check needs the definitions that the agent already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spot {
    Name,
    Parent,
    Node,
    /// By index in `members`.
    Member(usize),
    /// A step's `task`, by index in `steps`.
    StepTask(usize),
    Canary,
    /// A schedule's `workflow`.
    Workflow,
    /// A schedule's `target` or `group`.
    Roots,
    /// A schedule's `params`.
    Params,
    Site,
    /// A client's or a schedule's `service`.
    Service,
    Mode,
    Image,
    /// A schedule's `scaleset`.
    Scaleset,
    /// By index in a service's `prefer`.
    Prefer(usize),
}
