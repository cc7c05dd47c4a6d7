//! Where in the journal each blob and each span is. What a closed segment holds is one piece in sled.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::segment::{Header, Place, Tail};
use super::tables::Tables;
use super::{Piece, StoreError};
use crate::model::codec;
use crate::model::entry::Entry;
use crate::model::id::{Hash, Incarnation};
use crate::model::stream::{Position, StreamId};

/// A span's count at its end, its offset and its size.
pub type SpanPlace = (u64, u32, u32);

/// What one segment holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    pub header: Header,
    pub tail: Tail,
    pub spans: BTreeMap<StreamId, BTreeMap<Incarnation, Vec<SpanPlace>>>,
    pub blobs: Vec<(Hash, Place)>,
}

pub fn key(number: u32) -> Vec<u8> {
    [&b"\0segment"[..], &number.to_be_bytes()].concat()
}

impl Contents {
    pub fn new(header: Header) -> Self {
        Self { header, tail: header.start(), ..Self::default() }
    }

    pub fn saved(number: u32, tables: &Tables) -> Result<Option<Self>, StoreError> {
        Ok(tables.get(&key(number))?.map(|bytes| codec::decode(&bytes)).transpose()?)
    }

    pub fn expected(number: u32, tables: &Tables) -> Result<Self, StoreError> {
        Self::saved(number, tables)?
            .ok_or_else(|| StoreError::Tables("a segment's index is missing".to_owned()))
    }

    pub fn piece(&self) -> Piece {
        (key(self.header.number), codec::encode(self).into())
    }

    pub fn note(&mut self, entry: &Entry, place: Place) {
        match entry {
            Entry::Blob { hash, .. } => self.blobs.push((*hash, place)),
            Entry::Span(span) => {
                let end = span.end();
                let branches = self.spans.entry(span.stream.clone()).or_default();
                // A frame is less than 4 GiB, and starts in a segment's first few MiB.
                branches.entry(end.incarnation).or_default().push((
                    end.count,
                    place.offset as u32,
                    place.bytes,
                ));
            }
            Entry::Clock(_) | Entry::Note(_) | Entry::Floor(_) => {}
        }
    }

    /// The end of the last span of each incarnation.
    fn ends(&self) -> impl Iterator<Item = (&StreamId, Position)> {
        self.spans.iter().flat_map(|(stream, branches)| {
            branches.iter().filter_map(move |(incarnation, spans)| {
                Some((stream, Position { incarnation: *incarnation, count: spans.last()?.0 }))
            })
        })
    }

    pub fn spans_after(&self, stream: &StreamId, after: Position) -> Vec<Place> {
        let spans =
            self.spans.get(stream).and_then(|it| it.get(&after.incarnation)).map_or(&[][..], Vec::as_slice);
        let later = &spans[spans.partition_point(|(end, ..)| *end <= after.count)..];
        let segment = self.header.number;
        later
            .iter()
            .map(|(_, offset, bytes)| Place { segment, offset: u64::from(*offset), bytes: *bytes })
            .collect()
    }
}

#[derive(Default)]
pub struct Index {
    blobs: BTreeMap<Hash, Place>,
    /// For each stream, the closed segments by the last position that they hold of each incarnation.
    directory: BTreeMap<StreamId, BTreeMap<Position, u32>>,
    closed: BTreeSet<u32>,
    closed_bytes: u64,
    active: Option<Contents>,
    /// Blobs on their way to the journal, which the fold may already ask for.
    arriving: BTreeMap<Hash, Bytes>,
    unsaved: Vec<Piece>,
}

pub enum BlobPlace {
    Memory(Bytes),
    Journal(Place),
}

pub enum SpanPlaces {
    Listed(Vec<Place>),
    /// The closed segment whose contents list them.
    In(u32),
}

impl Index {
    pub fn expect(&mut self, entries: &[Entry]) {
        for entry in entries {
            if let Entry::Blob { hash, bytes } = entry {
                self.arriving.insert(*hash, bytes.clone());
            }
        }
    }

    /// Takes in one frame.
    pub fn note<'a>(
        &mut self,
        (header, tail): (Header, Tail),
        entries: impl Iterator<Item = (Place, &'a Entry)>,
        tables: &Tables,
    ) {
        if self.active.as_ref().is_some_and(|active| active.header != header) {
            self.close(tables);
        }
        let active = self.active.get_or_insert_with(|| Contents::new(header));
        active.tail = tail;
        for (place, entry) in entries {
            active.note(entry, place);
            if let Entry::Blob { hash, .. } = entry {
                self.blobs.insert(*hash, place);
                self.arriving.remove(hash);
            }
        }
    }

    pub fn close(&mut self, tables: &Tables) {
        if let Some(contents) = self.active.take() {
            let piece = contents.piece();
            tables.stage(std::slice::from_ref(&piece));
            self.unsaved.push(piece);
            self.adopt(&contents);
        }
    }

    /// Takes in a closed segment.
    pub fn adopt(&mut self, contents: &Contents) {
        self.closed.insert(contents.header.number);
        self.closed_bytes += contents.tail.end;
        for (stream, end) in contents.ends() {
            self.directory.entry(stream.clone()).or_default().insert(end, contents.header.number);
        }
        for (hash, place) in &contents.blobs {
            self.blobs.entry(*hash).or_insert(*place);
        }
    }

    /// Lets go of a closed segment that a compaction has replaced.
    pub fn forget(&mut self, contents: &Contents) {
        self.closed.remove(&contents.header.number);
        self.closed_bytes -= contents.tail.end;
        for (stream, end) in contents.ends() {
            self.directory.get_mut(stream).and_then(|segments| segments.remove(&end));
        }
        for (hash, place) in &contents.blobs {
            if self.blobs.get(hash) == Some(place) {
                self.blobs.remove(hash);
            }
        }
    }

    pub fn take_unsaved(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn closed(&self) -> impl Iterator<Item = u32> {
        self.closed.iter().copied()
    }

    pub fn tail(&self) -> Tail {
        self.active.as_ref().map(|active| active.tail).unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.closed_bytes + self.active.as_ref().map_or(0, |active| active.tail.end)
    }

    pub fn blob(&self, hash: &Hash) -> Option<BlobPlace> {
        let arriving = || self.arriving.get(hash).cloned().map(BlobPlace::Memory);
        self.blobs.get(hash).copied().map(BlobPlace::Journal).or_else(arriving)
    }

    /// The next spans that reach past `after`: those of one segment.
    pub fn spans_after(&self, stream: &StreamId, after: Position) -> SpanPlaces {
        let later = Position { count: after.count.saturating_add(1), ..after }..=Position {
            count: u64::MAX,
            ..after
        };
        match self.directory.get(stream).and_then(|segments| segments.range(later).next()) {
            Some((_, segment)) => SpanPlaces::In(*segment),
            None => {
                SpanPlaces::Listed(self.active.iter().flat_map(|it| it.spans_after(stream, after)).collect())
            }
        }
    }
}
