//! Removing what jobs have left, who may be other users.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, Dir, Mode, OFlags, accessat, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::path::Arg;

/// What is deeper is first moved to the top. `remove_dir_all` would take a descriptor and stack for each level, until
/// the process had none left.
const LEVELS_AT_ONCE: usize = 32;

struct Removal<'a> {
    top: BorrowedFd<'a>,
    /// The folders that have been moved to the top.
    moved: Vec<CString>,
}

/// A job may leave folders that their owner cannot write to, as an unpacked archive or Go's cache does. Root is never
/// refused, so it changes no mode by a name that another user could swap.
fn open_folder(parent: impl AsFd, name: impl Arg + Copy) -> rustix::io::Result<std::os::fd::OwnedFd> {
    let open = |flags| {
        openat(&parent, name, flags | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    };
    let all = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
    if accessat(open(OFlags::PATH)?, c".", all, AtFlags::empty()) == Err(Errno::ACCESS) {
        chmodat(&parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    open(OFlags::RDONLY)
}

/// Removes a folder of any depth. It follows no link, and goes on past what it cannot remove.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = open_folder(CWD, path)?;
    let mut removal = Removal { top: top.as_fd(), moved: Vec::new() };
    let mut outcome = removal.empty(top.as_fd(), 0);
    while let Some(name) = removal.moved.pop() {
        outcome = outcome.and(removal.remove(top.as_fd(), &name, 0));
    }
    outcome.and_then(|()| std::fs::remove_dir(path))
}

impl Removal<'_> {
    fn empty(&mut self, folder: BorrowedFd<'_>, level: usize) -> io::Result<()> {
        let mut outcome = Ok(());
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            if ![c".", c".."].contains(&entry.file_name()) {
                outcome = outcome.and(self.remove(folder, entry.file_name(), level));
            }
        }
        outcome
    }

    fn remove(&mut self, parent: BorrowedFd<'_>, name: &CStr, level: usize) -> io::Result<()> {
        match unlinkat(parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error.into()),
        }
        // Whatever is still mounted here is busy, and so keeps its files.
        match unlinkat(parent, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => {}
            outcome => return Ok(outcome?),
        }
        let folder = open_folder(parent, name)?;
        if level == LEVELS_AT_ONCE {
            let moved = CString::new(getrandom::u64().map_err(io::Error::other)?.to_string())?;
            renameat(parent, name, self.top, &moved)?;
            self.moved.push(moved);
            return Ok(());
        }
        self.empty(folder.as_fd(), level + 1)?;
        Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_very_deep_tree_goes_and_what_its_links_lead_to_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let [tree, kept] = ["tree", "kept"].map(|name| scratch.path().join(name));
        std::fs::create_dir_all(kept.join("inside")).and(std::fs::create_dir(&tree)).unwrap();
        let mut folder = open_folder(CWD, &tree).unwrap();
        for _ in 0..3000 {
            rustix::fs::symlinkat(&kept, &folder, "link").unwrap();
            rustix::fs::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            folder = open_folder(&folder, "deeper").unwrap();
        }
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("inside").exists());
    }

    #[test]
    fn folders_that_a_job_has_closed_go_too() {
        let as_a_plain_user = || {
            // For this thread alone. It fails unless the test runs as root, and is then not needed.
            let _ = rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534));
            let scratch = tempfile::tempdir_in("/tmp").unwrap();
            let tree = scratch.path().join("tree");
            std::fs::create_dir_all(tree.join("cache/module/source")).unwrap();
            for (folder, mode) in [("cache/module", 0), ("cache", 0o555), ("", 0o500)] {
                rustix::fs::chmod(tree.join(folder), Mode::from_raw_mode(mode)).unwrap();
            }
            remove_tree(&tree).unwrap();
            assert!(!tree.exists());
        };
        std::thread::spawn(as_a_plain_user).join().unwrap();
    }

    #[test]
    fn a_folder_of_the_same_disk_that_is_mounted_inside_keeps_its_files() {
        let scratch = tempfile::tempdir().unwrap();
        let [tree, kept] = ["tree", "kept"].map(|name| scratch.path().join(name));
        std::fs::create_dir_all(kept.join("inside"))
            .and(std::fs::create_dir_all(tree.join("share")))
            .unwrap();
        let with_a_mount = || {
            // SAFETY: it takes no pointer, and gives this thread alone other mounts.
            if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
                return eprintln!("skipped: mounting needs root");
            }
            let mount =
                |arguments: &[&Path]| std::process::Command::new("mount").args(arguments).status().unwrap();
            assert!(mount(&["--make-rprivate".as_ref(), "/".as_ref()]).success());
            assert!(mount(&["--bind".as_ref(), &kept, &tree.join("share")]).success());
            assert_eq!(remove_tree(&tree).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
            assert!(kept.join("inside").exists());
        };
        std::thread::scope(|scope| scope.spawn(with_a_mount).join().unwrap());
    }
}
