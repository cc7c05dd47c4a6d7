//! Cron patterns and time zones.

use std::fmt;
use std::str::FromStr;

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::time::WallTime;

/// The property that names a target's time zone. Without it, times are UTC.
pub const TIMEZONE_PROPERTY: &str = "timezone";

/// Five fields, or six with seconds first. A pattern with fixed hours and minutes occurs once on a day
/// when daylight saving skips or repeats its hour.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cron {
    text: String,
    pattern: Box<croner::Cron>,
}

impl Cron {
    /// The first occurrence strictly after `time`.
    pub fn after(&self, time: WallTime, zone: &TimeZone) -> Option<WallTime> {
        let from = whole_second(time).timestamp().to_zoned_datetime(zone.clone());
        self.pattern.find_next_occurrence(&from, false).ok().map(|next| next.timestamp().into())
    }

    /// The last occurrence at or before `time`.
    pub fn latest(&self, time: WallTime, zone: &TimeZone) -> Option<WallTime> {
        let from = whole_second(time).timestamp().to_zoned_datetime(zone.clone());
        self.pattern.find_previous_occurrence(&from, true).ok().map(|last| last.timestamp().into())
    }
}

fn whole_second(time: WallTime) -> WallTime {
    WallTime(time.0 - time.0 % 1000)
}

impl FromStr for Cron {
    type Err = croner::errors::CronError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        Ok(Self { text: text.to_owned(), pattern: Box::new(parser.parse(text)?) })
    }
}

impl TryFrom<String> for Cron {
    type Error = croner::errors::CronError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Cron> for String {
    fn from(cron: Cron) -> Self {
        cron.text
    }
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Looks only in the database built into the binary, so that all nodes of one version agree.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    jiff::tz::TimeZoneDatabase::bundled().get(name).ok()
}
