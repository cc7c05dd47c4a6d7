//! Where in the journal each blob and each span is.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::journal::Place;
use super::tables::Tables;
use super::{Piece, StoreError};
use crate::model::codec;
use crate::model::entry::Entry;
use crate::model::id::{Hash, Incarnation};
use crate::model::stream::{Position, StreamId};

/// A full page leaves memory for sled, as one key.
const SPANS_PER_PAGE: usize = 512;

/// Each span's place, after the position at which it ends.
type Page = Vec<(u64, Place)>;

#[derive(Default, Serialize, Deserialize)]
struct Pages {
    /// The position at which each full page ends.
    full: Vec<u64>,
    filling: Page,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    blobs: BTreeMap<Hash, Place>,
    spans: BTreeMap<(StreamId, Incarnation), Pages>,
    /// Blobs on their way to the journal, which the fold may already ask for.
    #[serde(skip)]
    arriving: BTreeMap<Hash, Bytes>,
    #[serde(skip)]
    unsaved: Vec<Piece>,
}

pub enum BlobPlace {
    Memory(Bytes),
    Journal(Place),
}

fn page_key(stream: &StreamId, incarnation: Incarnation, end: u64) -> Vec<u8> {
    [&b"\0page"[..], &Hash::for_purpose("page", &(stream, incarnation, end)).prefix::<16>()].concat()
}

impl Index {
    pub fn expect(&mut self, entries: &[Entry]) {
        for entry in entries {
            if let Entry::Blob { hash, bytes } = entry {
                self.arriving.insert(*hash, bytes.clone());
            }
        }
    }

    pub fn note(&mut self, entry: &Entry, place: Place, tables: &Tables) {
        match entry {
            Entry::Blob { hash, .. } => {
                self.blobs.insert(*hash, place);
                self.arriving.remove(hash);
            }
            Entry::Span(span) => {
                let end = span.end();
                let pages = self.spans.entry((span.stream.clone(), end.incarnation)).or_default();
                pages.filling.push((end.count, place));
                if pages.filling.len() == SPANS_PER_PAGE {
                    let page = codec::encode(&std::mem::take(&mut pages.filling));
                    let piece = (page_key(&span.stream, end.incarnation, end.count), page.into());
                    tables.stage(std::slice::from_ref(&piece));
                    self.unsaved.push(piece);
                    pages.full.push(end.count);
                }
            }
            Entry::Clock(_) | Entry::Note(_) => {}
        }
    }

    pub fn take_pages(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn blob(&self, hash: &Hash) -> Option<BlobPlace> {
        let arriving = || self.arriving.get(hash).cloned().map(BlobPlace::Memory);
        self.blobs.get(hash).copied().map(BlobPlace::Journal).or_else(arriving)
    }

    /// The places of the next spans that reach past `after`: at most a page of them.
    pub fn spans_after(
        &self,
        stream: &StreamId,
        after: Position,
        tables: &Tables,
    ) -> Result<Vec<Place>, StoreError> {
        let Some(pages) = self.spans.get(&(stream.clone(), after.incarnation)) else { return Ok(Vec::new()) };
        let later = |page: &Page| {
            page.iter().filter(|(end, _)| *end > after.count).map(|(_, place)| *place).collect()
        };
        let Some(end) = pages.full.get(pages.full.partition_point(|end| *end <= after.count)) else {
            return Ok(later(&pages.filling));
        };
        let page = tables.get(&page_key(stream, after.incarnation, *end))?;
        Ok(later(&codec::decode(&page.ok_or_else(|| StoreError::Tables("a page is missing".to_owned()))?)?))
    }
}
