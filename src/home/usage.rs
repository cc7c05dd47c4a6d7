//! What an uplink has used of its budget.

use std::io::ErrorKind;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::{Address, Home};
use crate::model::id::BootId;
use crate::model::time::{Period, WallTime};

/// The machine's clocks, read together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    pub boot: BootId,
    pub uptime: Period,
    pub wall: WallTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    /// How much of the period has passed.
    pub elapsed: Period,
    /// The wall time is the latest ever seen, so that no stretch of it counts twice.
    pub as_of: Clocks,
}

impl Usage {
    pub fn new(now: Clocks) -> Self {
        Self { bytes: 0, elapsed: Period(0), as_of: now }
    }

    /// Periods run on the boot clock. Only the time spent switched off comes from the wall clock, and is not
    /// believed if it is a period or more.
    pub fn advance(&mut self, now: Clocks, period: Period) {
        let passed = if now.boot == self.as_of.boot {
            now.uptime.0.saturating_sub(self.as_of.uptime.0)
        } else {
            let by_wall = Some(now.wall.since(self.as_of.wall)).filter(|passed| *passed < period);
            by_wall.unwrap_or_default().max(now.uptime).0
        };
        let elapsed = self.elapsed.0.saturating_add(passed);
        if elapsed >= period.0 {
            self.bytes = 0;
        }
        self.elapsed = Period(elapsed % period.0);
        self.as_of = Clocks { wall: now.wall.max(self.as_of.wall), ..now };
    }
}

fn file_name(address: &Address) -> String {
    format!("usage-{address:.200}")
}

impl Home {
    pub fn usage(&self, address: &Address) -> anyhow::Result<Option<Usage>> {
        let path = self.0.join(file_name(address));
        let usage = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        usage.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write_usage(&self, address: &Address, usage: &Usage) -> anyhow::Result<()> {
        self.write(&file_name(address), &serde_json::to_vec(usage)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes and the days elapsed of a 30-day period, after these readings of (boot, uptime, wall) in days.
    fn after(readings: &[(u128, u64, u64)]) -> (u64, u64) {
        let clocks = |&(boot, uptime, wall): &(u128, u64, u64)| Clocks {
            boot: BootId(uuid::Uuid::from_u128(boot)),
            uptime: Period::days(uptime),
            wall: WallTime(Period::days(wall).0),
        };
        let mut usage = Usage { bytes: 7, ..Usage::new(clocks(&(1, 0, 1000))) };
        readings.iter().for_each(|reading| usage.advance(clocks(reading), Period::days(30)));
        (usage.bytes, usage.elapsed.0 / Period::days(1).0)
    }

    #[test]
    fn a_period_ends_by_the_boot_clock_and_by_time_switched_off() {
        assert_eq!(after(&[(1, 29, 1029)]), (7, 29));
        assert_eq!(after(&[(1, 65, 0)]), (0, 5));
        assert_eq!(after(&[(1, 20, 1020), (2, 1, 1032)]), (0, 2));
    }

    #[test]
    fn a_wrong_clock_renews_nothing() {
        assert_eq!(after(&[(1, 1, 5000)]), (7, 1));
        assert_eq!(after(&[(2, 1, 5000)]), (7, 1));
        assert_eq!(after(&[(2, 1, 0)]), (7, 1));
        assert_eq!(after(&[(2, 0, 1020), (3, 0, 1000), (4, 0, 1020)]), (7, 20));
    }
}
