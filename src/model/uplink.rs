//! What settings, views and the link layer all say of an uplink.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The lowest rate cap, in bytes a second. A packet then takes longer than a second.
pub const MIN_RATE_BYTES: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Quic,
    Tcp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quic => "QUIC",
            Self::Tcp => "TCP",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UplinkState {
    Dialing,
    Connected,
    /// Another address of the same node is connected.
    StandingBy,
    /// Metered, and between contacts.
    Resting,
    /// Not dialled until the budget's next period.
    Spent,
}
