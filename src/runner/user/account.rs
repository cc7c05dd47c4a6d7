//! An account of this machine, as the C library knows it.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Context;

use crate::model::name::Name;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    name: CString,
    home: CString,
    shell: CString,
}

pub fn check(code: c_int) -> io::Result<()> {
    if code == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Account {
    /// By name, or else by number. The process must have one thread.
    pub fn find(user: &Name) -> anyhow::Result<Self> {
        let (name, number) = (CString::new(user.as_str())?, user.as_str().parse().ok());
        // SAFETY: an entry and its strings are valid until the next look-up, and are copied before that.
        let account = unsafe {
            let text =
                |text: *mut c_char| if text.is_null() { c"".into() } else { CStr::from_ptr(text).into() };
            let entry = libc::getpwnam(name.as_ptr()).as_ref().or_else(|| libc::getpwuid(number?).as_ref());
            entry.map(|it| Self {
                uid: it.pw_uid,
                gid: it.pw_gid,
                name: text(it.pw_name),
                home: text(it.pw_dir),
                shell: text(it.pw_shell),
            })
        };
        account.with_context(|| format!("this machine has no user `{user}`; create it, or change `user`"))
    }

    pub fn variables(&self) -> [(OsString, OsString); 4] {
        [("USER", &self.name), ("LOGNAME", &self.name), ("HOME", &self.home), ("SHELL", &self.shell)]
            .map(|(name, value)| (name.into(), OsStr::from_bytes(value.as_bytes()).into()))
    }

    /// In place of all of root's.
    pub fn join_groups(&self) -> io::Result<()> {
        // SAFETY: the name outlives the call.
        unsafe {
            check(libc::initgroups(self.name.as_ptr(), self.gid)).and_then(|()| check(libc::setgid(self.gid)))
        }
    }

    /// The highest folder on the way to `path` that this user cannot enter, or else `path`. Join its groups first.
    pub fn first_closed<'a>(&self, path: &'a Path) -> io::Result<&'a Path> {
        // SAFETY: these calls take no pointer.
        check(unsafe { libc::seteuid(self.uid) })?;
        let closed = path.ancestors().take_while(|folder| folder.join(".").metadata().is_err()).last();
        // SAFETY: as above.
        check(unsafe { libc::seteuid(0) })?;
        Ok(closed.unwrap_or(path))
    }

    /// For good.
    pub fn assume(&self) -> io::Result<()> {
        // SAFETY: the only pointer is null, which asks for a keyring without a name.
        unsafe {
            check(libc::setuid(self.uid))?;
            // A process has the use of all in its session's keyring, whoever its user is. A kernel may have none.
            libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<c_char>());
        }
        Ok(())
    }
}
