//! Unix sockets that only their owner can open, in a folder whose path may be of any length.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::{Domain, SockAddr, Socket, Type};

pub use super::framing::frames;

const BACKLOG_CONNECTIONS: i32 = 1024;

/// Replaces whatever is at `path`, so the caller must hold the lock that makes the path its own.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    with_short_path(path, |path| {
        match std::fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // The file takes the socket's mode, so it is never open to others, not even for a moment.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        socket.bind(&SockAddr::unix(path)?)?;
        socket.listen(BACKLOG_CONNECTIONS)?;
        Ok(socket.into())
    })
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

/// A socket's address holds 107 bytes, so its folder is named by a descriptor.
pub(super) fn with_short_path<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = std::path::absolute(path)?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = rustix::fs::open(parent, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    action(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// Sends what the socket takes at once, and leaves the rest in `unsent`. What a dead peer cannot take is dropped:
/// its death is for the reading side to notice.
pub(super) fn send_some(socket: impl AsFd, unsent: &mut Vec<u8>) {
    if unsent.is_empty() {
        return;
    }
    match rustix::net::send(socket, unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
        Ok(sent) if sent < unsent.len() => drop(unsent.drain(..sent)),
        Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM | Errno::NOBUFS) => {}
        Ok(_) | Err(_) => *unsent = Vec::new(),
    }
}
