//! What runs only while its node holds a lease, and what follows the holder.

use core::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Serialize};

use super::definition::{Selector, Task, is_default, sparse};
use super::name::Name;
use super::time::Period;

sparse! {
    Service {
        /// `apply` fills in its own node's.
        site: Option<Name>,
        /// Its process, if it has one; and the files, environment and folder of all its commands.
        job: Task,
        start: Option<String>,
        start_timeout: Option<Period>,
        stop: Option<String>,
        stop_timeout: Option<Period>,
        ttl: Option<Period>,
        check: Option<Check>,
        select: Option<Selector>,
        prefer: Vec<Name>,
    }
}

impl Service {
    pub fn ttl(&self) -> Period {
        self.ttl.unwrap_or(Period(1200))
    }

    pub fn start_timeout(&self) -> Period {
        self.start_timeout.unwrap_or(Period::minutes(1))
    }

    /// How long `stop` may take, which a takeover waits out.
    pub fn stop_timeout(&self) -> Period {
        self.stop.as_ref().map_or(Period(0), |_| self.stop_timeout.unwrap_or(Period::seconds(5)))
    }
}

sparse! {
    Check {
        run: String,
        every: Option<Period>,
        /// In a row.
        failures: Option<NonZeroU32>,
        timeout: Option<Period>,
    }
}

impl Check {
    pub fn every(&self) -> Period {
        self.every.unwrap_or(Period::seconds(5))
    }

    pub fn failures(&self) -> u32 {
        self.failures.map_or(3, u32::from)
    }

    pub fn timeout(&self) -> Period {
        self.timeout.unwrap_or(self.every().max(Period::seconds(5)))
    }
}

sparse! {
    Client {
        service: Option<Name>,
        /// The files, environment, folder and timeout of its commands.
        job: Task,
        attach: Option<String>,
        detach: Option<String>,
        check: Option<Check>,
        forward: Option<Forward>,
        select: Option<Selector>,
    }
}

/// A local TCP port that leads to one on the holder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forward {
    pub listen: SocketAddr,
    pub port: NonZeroU16,
}
