//! Length-prefixed frames on a lane. A bulk item is a frame on the bulk lane.

use std::time::Duration;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::carrier::{Carrier, Lane};
use super::{Connection, LinkError, MAX_ITEM_BYTES};
use crate::model::codec;

/// Four groups of seven bits hold any length up to `MAX_ITEM_BYTES`.
const MAX_PREFIX_BYTES: u32 = 4;
const MAX_TERMS_BYTES: usize = 256;
const FINISH_WAIT: Duration = Duration::from_secs(3);
const FINISH_WAIT_ROUND_TRIPS: u32 = 10;

/// What the dialer's link demands of both ends. It is the dialer's first frame. Fields are only ever appended.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Terms {
    pub rate_bytes: Option<u64>,
}

impl Terms {
    pub fn apply(self, carrier: &dyn Carrier) {
        self.rate_bytes.into_iter().for_each(|rate| carrier.flight().limit_rate(rate));
    }
}

pub struct FrameWriter {
    connection: Connection,
    lane: Outgoing,
    /// They go with the first batch, to save a packet.
    terms: Option<Vec<u8>>,
}

impl FrameWriter {
    pub(super) fn new(connection: Connection, terms: Terms) -> Self {
        let terms = connection.carrier().dialed().then(|| codec::encode(&terms));
        Self { connection, lane: Outgoing::new(Lane::Frames), terms }
    }

    /// Returns when all is queued. If it is cancelled, the batch is sent whole by later calls, or not at all.
    pub async fn send(&mut self, frames: &[Vec<u8>]) -> Result<(), LinkError> {
        let carrier = self.connection.carrier();
        self.lane.flush(carrier).await?;
        self.lane.stage(self.terms.iter().chain(frames).map(Vec::as_slice))?;
        self.terms = None;
        self.lane.flush(carrier).await
    }

    /// Ends the lane, and waits a bounded time until the peer has all of it.
    pub async fn finish(mut self) -> Result<(), LinkError> {
        let limit = FINISH_WAIT + self.connection.round_trip() * FINISH_WAIT_ROUND_TRIPS;
        let delivered = async {
            self.send(&[]).await?;
            self.connection.carrier().finish_frames().await
        };
        tokio::time::timeout(limit, delivered).await.unwrap_or(Err(LinkError::Unconfirmed))
    }
}

pub struct FrameReader {
    connection: Connection,
    lane: Incoming,
    awaits_terms: bool,
}

impl FrameReader {
    pub(super) fn new(connection: Connection) -> Self {
        Self { awaits_terms: !connection.carrier().dialed(), connection, lane: Incoming::new(Lane::Frames) }
    }

    /// The next frame. Cancel-safe, so `now_or_never` takes one only if it has wholly arrived.
    /// Memory is taken as bytes arrive, never on the word of a length.
    pub async fn recv(&mut self, limit_bytes: usize) -> Result<Vec<u8>, LinkError> {
        let carrier = self.connection.carrier();
        if self.awaits_terms {
            let terms = self.lane.recv(carrier, MAX_TERMS_BYTES).await?;
            codec::decode::<Terms>(&terms).map_err(|_| LinkError::Malformed)?.apply(carrier);
            self.awaits_terms = false;
        }
        self.lane.recv(carrier, limit_bytes).await
    }
}

pub(super) struct Outgoing {
    lane: Lane,
    /// What a cancelled call left. It goes first, so no frame is ever torn.
    unsent: Bytes,
}

impl Outgoing {
    pub fn new(lane: Lane) -> Self {
        Self { lane, unsent: Bytes::new() }
    }

    pub async fn send(&mut self, carrier: &dyn Carrier, frame: &[u8]) -> Result<(), LinkError> {
        self.flush(carrier).await?;
        self.stage([frame])?;
        self.flush(carrier).await
    }

    /// Only after a flush.
    fn stage<'a>(&mut self, frames: impl IntoIterator<Item = &'a [u8]>) -> Result<(), LinkError> {
        let mut batch = Vec::new();
        for frame in frames {
            push_prefix(&mut batch, frame.len())?;
            batch.extend_from_slice(frame);
        }
        self.unsent = batch.into();
        Ok(())
    }

    async fn flush(&mut self, carrier: &dyn Carrier) -> Result<(), LinkError> {
        while !self.unsent.is_empty() {
            let written = carrier.write(self.lane, &self.unsent).await?;
            self.unsent.advance(written);
        }
        // Even when empty, it holds the batch's memory.
        self.unsent = Bytes::new();
        Ok(())
    }
}

pub(super) struct Incoming {
    lane: Lane,
    prefix: Prefix,
    body: Vec<u8>,
    /// What is still to come of a frame that was refused.
    skip_bytes: usize,
}

impl Incoming {
    pub fn new(lane: Lane) -> Self {
        Self { lane, prefix: Prefix::default(), body: Vec::new(), skip_bytes: 0 }
    }

    pub async fn recv(&mut self, carrier: &dyn Carrier, limit_bytes: usize) -> Result<Vec<u8>, LinkError> {
        while self.skip_bytes > 0 {
            self.skip_bytes -= carrier.read(self.lane, self.skip_bytes).await?.len();
        }
        while !self.prefix.complete {
            self.prefix.check()?;
            carrier.read(self.lane, 1).await?.iter().for_each(|byte| self.prefix.push(*byte));
        }
        let length = self.prefix.length;
        if let Err(error) = within(length, limit_bytes) {
            *self = Self { skip_bytes: length - self.body.len(), ..Self::new(self.lane) };
            return Err(error);
        }
        while self.body.len() < length {
            let chunk = carrier.read(self.lane, length - self.body.len()).await?;
            self.body.extend_from_slice(&chunk);
        }
        self.prefix = Prefix::default();
        Ok(std::mem::take(&mut self.body))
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
        if self.bytes < MAX_PREFIX_BYTES { Ok(()) } else { Err(LinkError::Malformed) }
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
        assert_eq!(read(&[0xff; 5]), Err(LinkError::Malformed));
        assert!(push_prefix(&mut Vec::new(), MAX_ITEM_BYTES + 1).is_err());
    }
}
