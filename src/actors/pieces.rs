//! Cuts blobs and artifacts into the pieces that travel, on a connection or in a bundle.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::shared::Shared;
use crate::model::frame::{Ask, Item, PIECE_BYTES, Part, Piece};
use crate::model::limits::BLOB_BYTES;

/// About what a piece takes when packed. The worst link moves that in less than the minute for which it is up.
const PACKED_BYTES: usize = 16 * 1024;
const LEVEL: i32 = 3;
/// Definitions and scripts are text, and a fifth smaller for this. Higher levels take ten times as long.
const BLOB_LEVEL: i32 = 9;

pub fn pack(bytes: &[u8]) -> io::Result<Bytes> {
    zstd::bulk::compress(bytes, LEVEL).map(Bytes::from)
}

pub fn unpack(packed: &[u8]) -> anyhow::Result<Vec<u8>> {
    zstd::bulk::decompress(packed, PIECE_BYTES).context("a piece does not decompress")
}

/// Asks for the bytes that have the item's hash, from `offset` on.
pub fn hashed(item: Item, offset: usize) -> Ask {
    Ask { item, part: Part::Hashed, ranges: std::iter::once(offset as u64..BLOB_BYTES as u64).collect() }
}

/// Adds a piece of those bytes, unless it is left over from an earlier question. False if it is.
pub fn append(bytes: &mut Vec<u8>, piece: &Piece) -> anyhow::Result<bool> {
    let follows = piece.part == Part::Hashed && piece.offset == bytes.len() as u64;
    if follows {
        bytes.extend(unpack(&piece.packed)?);
        ensure!(bytes.len() <= BLOB_BYTES, "a blob is too long");
    }
    Ok(follows)
}

enum Source {
    Memory(Bytes),
    File(File),
}

/// The answer to one `Ask`. It blocks on the disk.
pub struct Pieces {
    item: Item,
    part: Part,
    source: Source,
    ranges: VecDeque<Range<u64>>,
    /// How much goes into the next piece. It follows how well the last one packed.
    step: usize,
}

impl Pieces {
    pub fn new(Ask { item, part, ranges }: Ask, shared: &Shared) -> anyhow::Result<Self> {
        let source = match (item, part) {
            (Item::Blob(hash), _) => {
                Source::Memory(shared.read(|reader| reader.blob(&hash))?.context("it is gone")?)
            }
            (Item::Artifact(content), Part::Hashed) => {
                let list = shared.depot.list(&content).ok_or(io::ErrorKind::NotFound.into());
                Source::Memory(shared.or_lost(content, list)?.into())
            }
            (Item::Artifact(content), Part::Data) => {
                Source::File(shared.or_lost(content, shared.depot.open(&content))?)
            }
        };
        let end = match &source {
            Source::Memory(bytes) => bytes.len() as u64,
            Source::File(file) => file.metadata()?.len(),
        };
        let within = ranges
            .into_iter()
            .map(|range| range.start.min(end)..range.end.min(end).max(range.start.min(end)));
        let mut ranges: VecDeque<_> = within.collect();
        ranges.extend(ranges.is_empty().then_some(0..0));
        Ok(Self { item, part, source, ranges, step: 4 * PACKED_BYTES })
    }

    fn cut(&mut self, range: Range<u64>) -> io::Result<Piece> {
        let (length, packed) = loop {
            let length = self.step.min((range.end - range.start) as usize);
            let packed = match &self.source {
                Source::Memory(bytes) => {
                    zstd::bulk::compress(&bytes[range.start as usize..][..length], BLOB_LEVEL)?.into()
                }
                Source::File(file) => {
                    let mut bytes = vec![0; length];
                    file.read_exact_at(&mut bytes, range.start)?;
                    pack(&bytes)?
                }
            };
            self.step = (length * PACKED_BYTES / packed.len()).clamp(PACKED_BYTES, PIECE_BYTES);
            if packed.len() <= PACKED_BYTES * 3 / 2 {
                break (length as u64, packed);
            }
        };
        if range.start + length < range.end {
            self.ranges.push_front(range.start + length..range.end);
        }
        Ok(Piece {
            item: self.item,
            part: self.part,
            offset: range.start,
            last: self.ranges.is_empty(),
            packed,
        })
    }
}

impl Iterator for Pieces {
    type Item = io::Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        self.ranges.pop_front().map(|range| self.cut(range))
    }
}
