//! The two clocks, and lengths of time. All count milliseconds.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A length of time, written like `500ms` or `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Period(pub u64);

impl Period {
    pub const fn seconds(count: u64) -> Self {
        Self(count * 1000)
    }

    pub const fn minutes(count: u64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn days(count: u64) -> Self {
        Self::minutes(count * 24 * 60)
    }

    /// In the largest unit of which it has at least two, for people.
    pub fn roughly(self) -> String {
        let units = [(Self::days(1), "days"), (Self::minutes(60), "hours"), (Self::minutes(1), "minutes")];
        match units.into_iter().find(|(unit, _)| self.0 >= 2 * unit.0) {
            Some((unit, name)) => format!("{} {name}", self.0 / unit.0),
            None => format!("{} s", self.0 / 1000),
        }
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        Self::from_millis(period.0)
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }
}

impl FromStr for Period {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_duration(text).map(Self::from)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration((*self).into()).fmt(f)
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.parse().map_err(de::Error::custom)
        } else {
            u64::deserialize(from).map(Self)
        }
    }
}

macro_rules! clock_reading {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            /// Zero if `earlier` is not earlier.
            pub fn since(self, earlier: Self) -> Period {
                Period(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Period> for $name {
            type Output = Self;

            fn add(self, period: Period) -> Self {
                Self(self.0.saturating_add(period.0))
            }
        }
    };
}

clock_reading! {
    /// Time since 1970 by some node's wall clock, which may be wrong. It never orders anything.
    WallTime
}

clock_reading! {
    /// This node's boot clock, continued across reboots. Every timer uses it, and it never leaves the node.
    SteadyTime
}

/// A time as RFC 3339 has it.
#[derive(JsonSchema)]
#[schemars(with = "String", inline, extend("format" = "date-time"))]
pub struct DateTime;

impl WallTime {
    /// The start of 2026, before which this program did not exist.
    pub const EARLIEST: Self = Self(1_767_225_600_000);

    pub fn timestamp(self) -> jiff::Timestamp {
        let millis = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for WallTime {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(u64::try_from(timestamp.as_millisecond()).unwrap_or(0))
    }
}

/// Both clocks, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub wall: WallTime,
    pub steady: SteadyTime,
}
