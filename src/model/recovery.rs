//! What a node notes about its data folder, and how two copies of one node find each other.

use serde::{Deserialize, Serialize};

use super::time::WallTime;

/// It differs in a copy of the data folder.
pub type Imprint = (i64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Provenance {
    /// The journal began in this folder.
    Original(Imprint),
    /// It was found in another, or was cut back, so the node may have done more than it says.
    SetBack(Imprint),
    /// The node has synced since, or has been told to go on.
    Current,
}

/// Only an agent that is alive after a call can echo it, which tells a second copy from the node's own past.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RollCall {
    Call(u64),
    /// With when the folder of the agent that answers was last set back, or 0.
    Echo(u64, WallTime),
}

/// Whether its author runs as two copies. The highest holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Twins {
    pub serial: u64,
    pub live: bool,
    /// The copy that was set back at this time, and so the earlier, goes on working. Absent: they are alike.
    pub elder: Option<WallTime>,
}
