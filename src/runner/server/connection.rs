//! A connection to the runner, which never waits for its peer.

use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::event::{PollFd, PollFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runner::framing::{Decoder, encode};
use crate::runner::socket::send_some;

/// Numbers connections in the order that they were accepted.
pub type Ticket = u64;

pub struct Connection {
    socket: UnixStream,
    decoder: Decoder,
    unsent: Vec<u8>,
}

impl Connection {
    pub fn accept(listener: &UnixListener, limit_bytes: usize) -> Option<Self> {
        let (socket, _) = listener.accept().ok()?;
        socket.set_nonblocking(true).ok()?;
        Some(Self { socket, decoder: Decoder::new(limit_bytes), unsent: Vec::new() })
    }

    pub fn interest(&self) -> PollFd<'_> {
        let writing = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | writing)
    }

    /// Reads once, and says whether the connection is still open.
    pub fn fill(&mut self) -> bool {
        self.decoder
            .fill(&self.socket)
            .map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |length| length > 0)
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.decoder.take()
    }

    pub fn queue(&mut self, message: &impl Serialize) {
        encode(message, &mut self.unsent).expect("the runner's messages are plain, bounded data");
    }

    pub fn flush(&mut self) {
        send_some(&self.socket, &mut self.unsent);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }
}
