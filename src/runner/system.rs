//! The machine's clocks and names, and this process's umask.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use rustix::fs::Mode;
use rustix::time::{ClockId, clock_gettime};

use crate::model::id::BootId;
use crate::model::time::{Now, Period, SteadyTime, WallTime};

/// A UUID that stands in for the kernel's, so that a test can act out a reboot.
const BOOT_ID_VARIABLE: &str = "OUTSTATION_TEST_BOOT_ID";
/// Names a file of signed milliseconds to add to the wall clock, so that a test can step it.
const CLOCK_OFFSET_VARIABLE: &str = "OUTSTATION_TEST_CLOCK_OFFSET_FILE";

pub fn boot_id() -> io::Result<BootId> {
    let text =
        env::var(BOOT_ID_VARIABLE).or_else(|_| fs::read_to_string("/proc/sys/kernel/random/boot_id"))?;
    let id =
        text.trim().parse().map_err(|_| io::Error::other(format!("the boot id {text:?} is not a UUID")))?;
    Ok(BootId(id))
}

/// Time since boot, counting time spent suspended.
pub fn boot_clock() -> Period {
    since_boot().into()
}

pub(super) fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub fn wall_clock() -> WallTime {
    let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let offset = env::var_os(CLOCK_OFFSET_VARIABLE)
        .and_then(|path| fs::read_to_string(path).ok()?.trim().parse().ok())
        .unwrap_or(0);
    WallTime(u64::try_from(millis).unwrap_or(u64::MAX).saturating_add_signed(offset))
}

/// For timers that need not outlast a boot.
pub fn now() -> Now {
    Now { wall: wall_clock(), steady: SteadyTime(boot_clock().0) }
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// From the first call on, what this process creates is for its user alone. Returns the umask that it was started with.
pub fn keep_files_private() -> u32 {
    static GIVEN: OnceLock<u32> = OnceLock::new();
    *GIVEN.get_or_init(|| set_umask(0o077))
}

/// Returns the one before.
pub fn set_umask(mask: u32) -> u32 {
    rustix::process::umask(Mode::from_raw_mode(mask)).as_raw_mode()
}
