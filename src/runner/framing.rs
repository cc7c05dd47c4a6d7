//! Messages on a local socket: JSON behind a four-byte, big-endian length.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

const LENGTH_BYTES: usize = 4;
/// The least room that one read is given.
const READ_BYTES: usize = 16 * 1024;

/// Appends one frame to `bytes`, or nothing if it fails.
pub fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len();
    bytes.extend([0; LENGTH_BYTES]);
    let length = serde_json::to_writer(&mut *bytes, message)
        .map_err(io::Error::from)
        .and_then(|()| u32::try_from(bytes.len() - start - LENGTH_BYTES).map_err(io::Error::other))
        .inspect_err(|_| bytes.truncate(start))?;
    bytes[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Writes one message to a blocking stream.
pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes)?;
    stream.write_all(&bytes)
}

/// What has been read from one stream and not yet decoded. It grows with the bytes that arrive, never with the
/// length that they claim.
pub struct Decoder {
    bytes: Vec<u8>,
    decoded: usize,
    limit_bytes: usize,
}

impl Decoder {
    pub fn new(limit_bytes: usize) -> Self {
        Self { bytes: Vec::new(), decoded: 0, limit_bytes }
    }

    /// Reads one message. None if the stream ended between messages. On a stream that does not block, call it
    /// again after `WouldBlock`: nothing is lost.
    pub fn read<T: DeserializeOwned>(&mut self, stream: impl AsFd) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(Some(message));
            }
            if self.fill(&stream)? == 0 {
                return self.end();
            }
        }
    }

    /// Reads once, and returns the count of bytes.
    pub(super) fn fill(&mut self, stream: impl AsFd) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::read(&stream, spare_capacity(self.room())))?)
    }

    /// The next message, if all of it has been read.
    pub(super) fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((length, rest)) = self.bytes[self.decoded..].split_first_chunk::<LENGTH_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > self.limit_bytes {
            let complaint = format!("a message of {length} bytes is over the limit of {}", self.limit_bytes);
            return Err(io::Error::new(ErrorKind::InvalidData, complaint));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.decoded += LENGTH_BYTES + length;
        serde_json::from_slice(body).map(Some).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    fn room(&mut self) -> &mut Vec<u8> {
        self.bytes.drain(..std::mem::take(&mut self.decoded));
        if self.bytes.is_empty() {
            self.bytes.shrink_to(2 * READ_BYTES);
        }
        self.bytes.reserve(READ_BYTES);
        &mut self.bytes
    }

    fn end<T>(&self) -> io::Result<Option<T>> {
        if self.bytes.len() == self.decoded { Ok(None) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

/// Splits a stream into halves that carry whole messages. The limit applies to what is read.
pub fn frames(stream: UnixStream, limit_bytes: usize) -> (Reader, Writer) {
    let (reading, writing) = stream.into_split();
    (Reader { stream: reading, decoder: Decoder::new(limit_bytes) }, Writer { stream: writing })
}

pub struct Reader {
    stream: OwnedReadHalf,
    decoder: Decoder,
}

impl Reader {
    /// None if the stream ended between messages. Cancel-safe.
    pub async fn recv<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.decoder.take()? {
                return Ok(Some(message));
            }
            if self.stream.read_buf(self.decoder.room()).await? == 0 {
                return self.decoder.end();
            }
        }
    }
}

pub struct Writer {
    stream: OwnedWriteHalf,
}

impl Writer {
    /// Not cancel-safe: part of the message may have been written.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut bytes = Vec::new();
        encode(message, &mut bytes)?;
        self.stream.write_all(&bytes).await
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream as BlockingStream;

    use super::*;

    #[test]
    fn a_message_may_arrive_a_byte_at_a_time() {
        let (mut near, far) = BlockingStream::pair().unwrap();
        far.set_nonblocking(true).unwrap();
        let mut decoder = Decoder::new(4);
        for byte in b"\0\0\0\x04\"hi\"" {
            assert_eq!(decoder.read::<String>(&far).unwrap_err().kind(), ErrorKind::WouldBlock);
            near.write_all(&[*byte]).unwrap();
        }
        assert_eq!(decoder.read::<String>(&far).unwrap().unwrap(), "hi");
        near.write_all(b"\0\0").unwrap();
        drop(near);
        assert_eq!(decoder.read::<String>(&far).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_body() {
        let (mut near, far) = BlockingStream::pair().unwrap();
        near.write_all(b"\0\0\0\x05").unwrap();
        assert_eq!(Decoder::new(4).read::<String>(&far).unwrap_err().kind(), ErrorKind::InvalidData);
    }

    #[tokio::test]
    async fn halves_carry_messages_larger_than_the_socket_holds() {
        let (near, far) = UnixStream::pair().unwrap();
        let ((_, mut writer), (mut reader, _)) = (frames(near, 0), frames(far, 2_000_000));
        let text = "x".repeat(1_000_000);
        let (sent, received) = tokio::join!(writer.send(&text), reader.recv::<String>());
        sent.unwrap();
        assert_eq!(received.unwrap(), Some(text));
        drop(writer);
        assert_eq!(reader.recv::<String>().await.unwrap(), None);
    }
}
