//! Counts what an uplink costs against its budget, and keeps the count on disk.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use crate::home::{Address, Clocks, Home, Usage};
use crate::link::Meter;
use crate::model::allowance::Allowance;
use crate::model::id::BootId;
use crate::model::time::Period;
use crate::runner::system;

const NO_ARTIFACTS_PERCENT: u64 = 80;
const NO_BLOBS_PERCENT: u64 = 95;
/// What has been asked for may arrive whatever is said after it, so this bounds how far artifacts pass their mark.
const PORTION_PERCENT: u64 = 5;
/// A crash forgets no more than this much time, or one percent of the budget.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

pub struct Budget {
    pub limit_bytes: u64,
    period: Period,
    usage: Cell<Usage>,
    meter: Arc<Meter>,
    /// How much of the meter is in `usage`.
    counted_bytes: Cell<u64>,
    boot: BootId,
    home: Home,
    address: Address,
    unsaved: Notify,
    /// Held while writing. True if the last write failed.
    failing: Mutex<bool>,
}

/// How a budget stands.
#[derive(Clone, Copy)]
pub struct Balance {
    pub used_bytes: u64,
    pub percent: u64,
    pub renews_in: Period,
}

impl Balance {
    pub fn is_spent(self) -> bool {
        self.percent >= 100
    }

    pub fn allowance(self) -> Allowance {
        match self.percent {
            ..NO_ARTIFACTS_PERCENT => Allowance::Everything,
            NO_ARTIFACTS_PERCENT..NO_BLOBS_PERCENT => Allowance::NoArtifacts,
            _ => Allowance::NoBlobs,
        }
    }
}

fn clocks(boot: BootId) -> Clocks {
    Clocks { boot, uptime: system::boot_clock(), wall: system::wall_clock() }
}

impl Budget {
    pub fn load(
        home: &Home,
        boot: BootId,
        address: &Address,
        limit_bytes: u64,
        period: Period,
        meter: Arc<Meter>,
    ) -> Self {
        let saved =
            home.usage(address).inspect_err(|error| tracing::warn!("{error:#}; its budget starts afresh"));
        Self {
            limit_bytes,
            period,
            usage: saved.ok().flatten().unwrap_or_else(|| Usage::new(clocks(boot))).into(),
            meter,
            counted_bytes: 0.into(),
            boot,
            home: home.clone(),
            address: address.clone(),
            unsaved: Notify::new(),
            failing: false.into(),
        }
    }

    pub fn portion_bytes(&self) -> u64 {
        self.limit_bytes / 100 * PORTION_PERCENT
    }

    fn usage(&self) -> Usage {
        let (mut usage, metered) = (self.usage.get(), self.meter.bytes());
        usage.bytes = usage.bytes.saturating_add(metered - self.counted_bytes.replace(metered));
        usage.advance(clocks(self.boot), self.period);
        self.usage.set(usage);
        usage
    }

    pub fn balance(&self) -> Balance {
        let Usage { bytes, elapsed, .. } = self.usage();
        let percent = bytes.saturating_mul(100) / self.limit_bytes;
        Balance { used_bytes: bytes, percent, renews_in: Period(self.period.0 - elapsed.0) }
    }

    /// For ever, shows the balance at each percent and at each renewal. A slow disk delays none of that.
    pub async fn follow(&self, show: impl Fn(Balance)) {
        let count = async {
            loop {
                let balance = self.balance();
                show(balance);
                self.save_soon();
                let next_bytes = self.limit_bytes.saturating_mul(balance.percent + 1).div_ceil(100);
                let step_bytes = next_bytes.saturating_sub(balance.used_bytes).max(1);
                let step = self.meter.reaches(self.counted_bytes.get() + step_bytes);
                let _ = tokio::time::timeout(SAVE_INTERVAL.min(balance.renews_in.into()), step).await;
            }
        };
        let save = async {
            loop {
                self.unsaved.notified().await;
                self.save().await;
            }
        };
        tokio::join!(count, save);
    }

    pub fn save_soon(&self) {
        self.unsaved.notify_one();
    }

    pub async fn save(&self) {
        let mut failing = self.failing.lock().await;
        let (home, address, usage) = (self.home.clone(), self.address.clone(), self.usage());
        let Ok(written) = tokio::task::spawn_blocking(move || home.write_usage(&address, &usage)).await
        else {
            return;
        };
        if let (false, Err(error)) = (std::mem::replace(&mut *failing, written.is_err()), written) {
            tracing::warn!("{error:#}; a restart would forget what the uplink has used");
        }
    }
}
