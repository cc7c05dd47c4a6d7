//! Length-prefixed frames on a QUIC stream. A bulk item is one frame on a stream of its own.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use quinn::{ReadError, RecvStream, SendStream, StoppedError, WriteError};

use super::connection::Session;
use super::{Connection, LinkError, MAX_ITEM_BYTES};

/// Four groups of seven bits hold any length up to `MAX_ITEM_BYTES`.
const MAX_PREFIX_BYTES: u32 = 4;
/// Enough to keep the path busy, and no more: what is queued delays an urgent frame.
const QUEUED_CONGESTION_WINDOWS: u64 = 2;
const MAX_QUEUED_BYTES: u64 = 2 << 20;
const FINISH_WAIT: Duration = Duration::from_secs(3);
const FINISH_WAIT_ROUND_TRIPS: u32 = 10;

/// Room in the send queue that bulk items cannot take.
const RESERVED_FOR_FRAMES_BYTES: u64 = 8 << 10;
/// Below the default, which frames have.
const BULK_PRIORITY: i32 = -1;

pub struct FrameWriter {
    connection: Connection,
    stream: SendStream,
    /// What a cancelled `send` left. It goes first, so no frame is ever torn.
    unsent: Bytes,
}

impl FrameWriter {
    pub(super) fn new(connection: Connection, stream: SendStream) -> Self {
        Self { connection, stream, unsent: Bytes::new() }
    }

    /// Returns when all is queued. If it is cancelled, the batch is sent whole by later calls, or not at all.
    pub async fn send(&mut self, frames: &[Vec<u8>]) -> Result<(), LinkError> {
        self.flush().await?;
        let mut batch = Vec::new();
        for frame in frames {
            push_prefix(&mut batch, frame.len())?;
            batch.extend_from_slice(frame);
        }
        self.unsent = batch.into();
        self.flush().await
    }

    /// Ends the stream, and waits a bounded time until the peer has all of it.
    pub async fn finish(mut self) -> Result<(), LinkError> {
        let limit = FINISH_WAIT + self.connection.round_trip() * FINISH_WAIT_ROUND_TRIPS;
        let delivered = async {
            self.flush().await?;
            self.stream.finish().map_err(|_| LinkError::Ended)?;
            match self.stream.stopped().await {
                Ok(None) => Ok(()),
                Err(StoppedError::ConnectionLost(error)) => Err(self.connection.session().lost(error)),
                _ => Err(LinkError::Ended),
            }
        };
        tokio::time::timeout(limit, delivered).await.unwrap_or(Err(LinkError::Unconfirmed))
    }

    async fn flush(&mut self) -> Result<(), LinkError> {
        write(self.connection.session(), &mut self.stream, RESERVED_FOR_FRAMES_BYTES, &mut self.unsent)
            .await?;
        // Even when empty, it holds the batch's memory.
        self.unsent = Bytes::new();
        Ok(())
    }
}

pub(super) async fn send_bulk(session: &Session, item: &[u8]) -> Result<(), LinkError> {
    let mut prefix = Vec::new();
    push_prefix(&mut prefix, item.len())?;
    let mut stream = session.quic.open_uni().await.map_err(|error| session.lost(error))?;
    stream.set_priority(BULK_PRIORITY).map_err(|_| LinkError::Ended)?;
    write(session, &mut stream, 0, &mut prefix.as_slice().chain(item)).await?;
    stream.finish().map_err(|_| LinkError::Ended)
}

async fn write(
    session: &Session,
    stream: &mut SendStream,
    reserved_bytes: u64,
    bytes: &mut impl Buf,
) -> Result<(), LinkError> {
    while bytes.has_remaining() {
        let written = poll_fn(|context| {
            // quinn has one send queue for a connection, so each writer sizes it for itself.
            let queue_bytes = session.flight.state().window_bytes * QUEUED_CONGESTION_WINDOWS;
            session.quic.set_send_window(queue_bytes.min(MAX_QUEUED_BYTES) + reserved_bytes);
            Pin::new(&mut *stream).poll_write(context, bytes.chunk())
        });
        match written.await {
            Ok(count) => bytes.advance(count),
            Err(WriteError::ConnectionLost(error)) => return Err(session.lost(error)),
            Err(_) => return Err(LinkError::Ended),
        }
    }
    Ok(())
}

pub struct FrameReader {
    connection: Connection,
    stream: RecvStream,
    prefix: Prefix,
    body: Vec<u8>,
}

impl FrameReader {
    pub(super) fn new(connection: Connection, stream: RecvStream) -> Self {
        Self { connection, stream, prefix: Prefix::default(), body: Vec::new() }
    }

    /// The next frame. Cancel-safe. Memory is taken as bytes arrive, never on the word of a length.
    pub async fn recv(&mut self, limit_bytes: usize) -> Result<Vec<u8>, LinkError> {
        while !self.prefix.complete {
            self.prefix.check()?;
            let chunk = self.read(1).await?;
            chunk.iter().for_each(|byte| self.prefix.push(*byte));
        }
        let length = within(self.prefix.length, limit_bytes)?;
        while self.body.len() < length {
            let chunk = self.read(length - self.body.len()).await?;
            self.body.extend_from_slice(&chunk);
        }
        self.prefix = Prefix::default();
        Ok(std::mem::take(&mut self.body))
    }

    async fn read(&mut self, max_bytes: usize) -> Result<Bytes, LinkError> {
        match self.stream.read_chunk(max_bytes, true).await {
            Ok(Some(chunk)) => Ok(chunk.bytes),
            Err(ReadError::ConnectionLost(error)) => Err(self.connection.session().lost(error)),
            Ok(None) | Err(_) => Err(LinkError::Ended),
        }
    }
}

fn within(bytes: usize, limit_bytes: usize) -> Result<usize, LinkError> {
    let limit_bytes = limit_bytes.min(MAX_ITEM_BYTES);
    if bytes <= limit_bytes { Ok(bytes) } else { Err(LinkError::TooLong { bytes, limit_bytes }) }
}

/// Writes a length in LEB128.
fn push_prefix(out: &mut Vec<u8>, length: usize) -> Result<(), LinkError> {
    let mut rest = within(length, MAX_ITEM_BYTES)?;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
    Ok(())
}

/// A length in LEB128, as far as it has arrived.
#[derive(Default)]
struct Prefix {
    length: usize,
    bytes: u32,
    complete: bool,
}

impl Prefix {
    /// Whether there is room for another byte.
    fn check(&self) -> Result<(), LinkError> {
        if self.bytes < MAX_PREFIX_BYTES { Ok(()) } else { Err(LinkError::BadLength) }
    }

    fn push(&mut self, byte: u8) {
        self.length |= usize::from(byte & 0x7f) << (7 * self.bytes);
        self.bytes += 1;
        self.complete = byte < 0x80;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Option<usize>, LinkError> {
        let mut prefix = Prefix::default();
        for byte in bytes {
            prefix.check()?;
            prefix.push(*byte);
        }
        Ok(prefix.complete.then_some(prefix.length))
    }

    #[test]
    fn lengths_keep_their_bytes() {
        let cases: [(usize, &[u8]); 4] =
            [(0, &[0]), (127, &[0x7f]), (128, &[0x80, 1]), (MAX_ITEM_BYTES, &[0x80, 0x80, 0x80, 0x20])];
        for (length, bytes) in cases {
            let mut written = Vec::new();
            push_prefix(&mut written, length).unwrap();
            assert_eq!(written, bytes);
            assert_eq!(read(bytes), Ok(Some(length)));
        }
    }

    #[test]
    fn absurd_lengths_are_refused() {
        assert_eq!(read(&[0xff; 5]), Err(LinkError::BadLength));
        assert!(push_prefix(&mut Vec::new(), MAX_ITEM_BYTES + 1).is_err());
    }
}
