//! What another user's job sees of the data folder: its own things at their usual paths, and nothing else.
//!
//! The real folder stays closed. The job has a mount namespace in which an empty one covers it.

use std::ffi::{CStr, CString, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::account::check;
use crate::runner::system::set_umask;

const OWN_PROGRAM: &str = "/proc/self/exe";

fn mount(source: &CStr, target: &Path, flags: c_ulong, options: &CStr) -> io::Result<()> {
    let target = CString::new(target.as_os_str().as_bytes())?;
    // SAFETY: all strings outlive the call. The type is read only for a new mount.
    check(unsafe {
        libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options.as_ptr().cast())
    })
}

/// This program's file, unless an upgrade has replaced it or other users may not run it.
fn own_file() -> Option<File> {
    let (file, running) = (File::open(std::env::current_exe().ok()?).ok()?, fs::metadata(OWN_PROGRAM).ok()?);
    let found = file.metadata().ok()?;
    ((found.dev(), found.ino()) == (running.dev(), running.ino()) && found.mode() & 0o001 != 0)
        .then_some(file)
}

/// Covers `barrier`, below which this process then sees only `shown`, and itself as `program`.
pub fn enter(barrier: &Path, shown: Vec<PathBuf>, program: &Path) -> anyhow::Result<()> {
    // SAFETY: it takes no pointer.
    check(unsafe { libc::unshare(libc::CLONE_NEWNS) })
        // The machine's later mounts still reach the job, and none of these leaves it.
        .and_then(|()| mount(c"none", Path::new("/"), libc::MS_REC | libc::MS_SLAVE, c""))
        .context("the agent needs CAP_SYS_ADMIN, to hide its data folder from that user")?;
    let open = |path: PathBuf| File::open(&path).map(|source| (source, path));
    let mut sources = shown.into_iter().map(open).collect::<io::Result<Vec<_>>>()?;
    sources.extend(own_file().map(|file| (file, program.to_owned())));

    mount(c"outstation", barrier, libc::MS_NOSUID | libc::MS_NODEV, c"mode=711")?;
    // Its folders can be passed through, and not listed.
    let umask = set_umask(0o066);
    for (source, path) in sources {
        fs::create_dir_all(path.parent().unwrap_or(barrier))?;
        if source.metadata()?.is_dir() {
            fs::create_dir(&path)?;
        } else if !path.exists() {
            File::create_new(&path)?;
        }
        let source = CString::new(format!("/proc/self/fd/{}", source.as_raw_fd()))?;
        mount(&source, &path, libc::MS_BIND | libc::MS_REC, c"")?;
    }
    if !program.exists() {
        fs::create_dir_all(program.parent().unwrap_or(barrier))?;
        fs::copy(OWN_PROGRAM, program)?;
        fs::set_permissions(program, fs::Permissions::from_mode(0o755))?;
    }
    set_umask(umask);
    Ok(())
}
