//! The client's end of the admin socket.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::messages::{Answer, MESSAGE_BYTES, Message, Request};
use crate::engine::Refusal;
use crate::runner::framing::{self, Decoder};
use crate::runner::socket;

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Refused(Refusal),
    #[error("the agent did not answer in time")]
    TimedOut,
    #[error("the agent went away: {0}")]
    Gone(io::Error),
}

pub struct Client {
    stream: UnixStream,
    decoder: Decoder,
}

impl Client {
    pub fn connect(path: &Path) -> io::Result<Self> {
        socket::connect(path).map(Self::over)
    }

    pub fn over(stream: UnixStream) -> Self {
        Self { stream, decoder: Decoder::new(MESSAGE_BYTES) }
    }

    /// After `TimedOut` the client must not be used again, since the answer may still come.
    pub fn ask<M: Message>(&mut self, message: M, limit: Option<Duration>) -> Result<M::Reply, AskError> {
        let request: Request = message.into();
        let limit = limit.map(|limit| limit.max(Duration::from_millis(1)));
        let mut exchange = || {
            self.stream.set_read_timeout(limit)?;
            self.stream.set_write_timeout(limit)?;
            // An agent that has hung up may have said why.
            framing::write(&self.stream, &request).or_else(|error| match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
                _ => Err(error),
            })?;
            self.decoder
                .read::<Answer<M::Reply>>(&self.stream)?
                .ok_or(io::Error::other("it closed the connection"))
        };
        match exchange() {
            Ok(answer) => answer.map_err(AskError::Refused),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(AskError::TimedOut),
            Err(error) => Err(AskError::Gone(error)),
        }
    }
}
