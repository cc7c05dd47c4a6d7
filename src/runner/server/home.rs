//! The runner's hold on its folder.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};

use anyhow::bail;
use rustix::fs::inotify;

use crate::model::id::RunnerId;
use crate::runner::Folder;

pub struct Home {
    pub folder: Folder,
    lock: File,
    bin: File,
    /// Readable when the lock file may have been deleted.
    pub watch: Option<OwnedFd>,
}

impl Home {
    /// Takes the lock, and clears what an earlier runner left.
    pub fn claim(folder: &Folder) -> anyhow::Result<Self> {
        let home = folder.home();
        match DirBuilder::new().mode(0o700).create(&home) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let mut lock = File::options().create(true).append(true).read(true).open(home.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {
                bail!("process {} is its runner", io::read_to_string(lock)?.trim())
            }
        }
        let pid = std::process::id();
        // Only for people to read, so a full disk must not stop the runner here.
        let _ = lock.set_len(0).and_then(|()| lock.write_all(format!("{pid}\n").as_bytes()));

        let (bin, outputs) = (folder.bin(), folder.outputs());
        for subfolder in [&bin, &outputs, &home.join("guards")] {
            fs::create_dir_all(subfolder)?;
            fs::read_dir(subfolder)?.flatten().for_each(|entry| super::outputs::remove(&entry.path()));
        }
        // It leads to this very program, even after its file is renamed or replaced.
        symlink(format!("/proc/{pid}/exe"), bin.join("outstation"))?;
        Ok(Self { folder: folder.clone(), lock, bin: File::open(bin)?, watch: None })
    }

    /// The folder that holds `outstation`, as an entry of PATH, which has no way to escape a colon.
    pub fn bin(&self) -> OsString {
        let path = self.folder.bin().into_os_string();
        if path.as_bytes().contains(&b':') {
            format!("/proc/{}/fd/{}", std::process::id(), self.bin.as_raw_fd()).into()
        } else {
            path
        }
    }

    /// Where the runner's last words go.
    pub fn open_errors(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(self.folder.home().join("errors"))
    }

    /// Says whether the folder has been deleted, and arranges for `watch` to tell if it is later. A watch is set up
    /// only when asked for, since a user gets few and closing one is slow.
    pub fn watch_for_deletion(&mut self) -> bool {
        if self.watch.is_none() {
            let lock = self.folder.home().join("lock");
            self.watch = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)
                .and_then(|watch| {
                    inotify::add_watch(&watch, lock, inotify::WatchFlags::ATTRIB).map(|_| watch)
                })
                .ok();
        }
        self.is_deleted()
    }

    pub fn clear_watch(&self) {
        if let Some(watch) = &self.watch {
            let _ = rustix::io::read(watch, &mut [0; 256]);
        }
    }

    /// Records that nothing was in hand, and only then makes way for the next runner.
    pub fn leave_empty(&self, id: RunnerId) -> io::Result<()> {
        if !self.is_deleted() {
            self.folder.record_empty_exit(id)?;
        }
        self.lock.unlock()
    }

    fn is_deleted(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() == 0)
    }
}
