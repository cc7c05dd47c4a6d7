//! Removing what jobs have left, who may be other users.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, fstat, openat, renameat, unlinkat};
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

fn open_folder(parent: impl AsFd, name: impl Arg) -> rustix::io::Result<std::os::fd::OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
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
        if level == LEVELS_AT_ONCE {
            let moved = CString::new(getrandom::u64().map_err(io::Error::other)?.to_string())?;
            renameat(parent, name, self.top, &moved)?;
            self.moved.push(moved);
            return Ok(());
        }
        let folder = open_folder(parent, name)?;
        // A share that is still mounted here keeps its files.
        if fstat(&folder)?.st_dev == fstat(parent)?.st_dev {
            self.empty(folder.as_fd(), level + 1)?;
        }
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
}
