//! Room on the disk, and the calls through which a test can make it full or failing.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

/// With less than this free, a disk counts as full.
pub const LOW_BYTES: u64 = 1024 * 1024;
/// Set aside for the journal, so that what is under way as the disk fills can still be recorded.
pub const BALLAST_BYTES: u64 = 2 * 1024 * 1024;
/// Names a file. While that holds `full` or `quota` no file can grow, and only with `full` does `statvfs` say so.
/// While it holds `fsync`, the journal's fdatasync fails.
const FAULT_VARIABLE: &str = "OUTSTATION_TEST_DISK_FILE";

fn injected(faults: &[&str]) -> bool {
    static FILE: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os(FAULT_VARIABLE).map(Into::into));
    FILE.as_ref()
        .is_some_and(|path| fs::read_to_string(path).is_ok_and(|fault| faults.contains(&fault.trim())))
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = statvfs(folder)?;
    let has_inodes = disk.f_files == 0 || disk.f_favail > 0;
    Ok(if has_inodes && !injected(&["full"]) { disk.f_bavail.saturating_mul(disk.f_frsize) } else { 0 })
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub(super) fn may_grow() -> io::Result<()> {
    if injected(&["full", "quota"]) { Err(Errno::NOSPC.into()) } else { Ok(()) }
}

/// Its error is never `is_full`, whatever the cause, since that would invite another try.
pub(super) fn sync(file: &File) -> io::Result<()> {
    let synced = if injected(&["fsync"]) { Err(Errno::IO.into()) } else { file.sync_data() };
    synced.map_err(|error| io::Error::other(format!("fdatasync failed: {error}")))
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all().map_err(|error| io::Error::other(format!("fsync failed: {error}")))
}

/// False if there is no room. A filesystem that cannot set space aside is taken to have it.
pub(super) fn allocate(file: io::Result<File>, bytes: u64) -> bool {
    let allocated = may_grow().and(file).and_then(|it| Ok(fallocate(it, FallocateFlags::empty(), 0, bytes)?));
    !allocated.is_err_and(|error| is_full(&error))
}

/// It also tries, since a quota does not show in what is free.
pub(super) fn has_room(folder: &Path, bytes: u64) -> bool {
    !free_bytes(folder).is_ok_and(|free| free < bytes + LOW_BYTES)
        && allocate(tempfile::tempfile_in(folder), bytes)
}
