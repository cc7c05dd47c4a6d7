//! What an uplink may carry besides records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// From the least to the most. Records always cross.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Allowance {
    /// No definitions, files, job output or artifacts.
    NoBlobs,
    NoArtifacts,
    Everything,
}

impl Allowance {
    pub fn allows_blobs(self) -> bool {
        self > Self::NoBlobs
    }

    pub fn allows_artifacts(self) -> bool {
        self == Self::Everything
    }

    pub fn includes(self, other: Self) -> bool {
        self >= other
    }
}
