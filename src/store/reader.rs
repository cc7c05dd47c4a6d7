//! Reads blobs, spans and saved pieces. Any thread may hold a `Reader`.

use std::sync::{Arc, RwLockReadGuard};

use bytes::Bytes;

use super::index::{BlobPlace, Contents, SpanPlaces};
use super::segment::Cursor;
use super::{Shared, StoreError};
use crate::model::entry::Entry;
use crate::model::id::Hash;
use crate::model::stream::{Position, Span, StreamId};

#[derive(Clone)]
pub struct Reader(pub(super) Arc<Shared>);

fn misplaced() -> StoreError {
    StoreError::Tables("the index points at the wrong entry".to_owned())
}

impl Reader {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Arc::clone(shared))
    }

    fn hold_places(&self) -> RwLockReadGuard<'_, ()> {
        self.0.places.read().expect("no thread panics while it replaces a segment")
    }

    pub(super) fn journal_folder(&self) -> &std::path::Path {
        &self.0.journal
    }

    pub fn journal_bytes(&self) -> u64 {
        self.0.index().bytes()
    }

    pub fn piece(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.0.tables.get(key)
    }

    pub fn blob(&self, hash: &Hash) -> Result<Option<Bytes>, StoreError> {
        let _places = self.hold_places();
        let place = self.0.index().blob(hash);
        match place {
            None => Ok(None),
            Some(BlobPlace::Memory(bytes)) => Ok(Some(bytes)),
            Some(BlobPlace::Journal(place)) => match Cursor::new(&self.0.journal).read(place)? {
                Entry::Blob { hash: found, bytes } if found == *hash => Ok(Some(bytes)),
                _ => Err(misplaced()),
            },
        }
    }

    /// Hands `take` the durable spans that reach past `after`, in order, for as long as it returns true.
    /// Where spans were pruned, the next does not follow the last. `take` must not read the journal.
    pub fn spans(
        &self,
        stream: &StreamId,
        mut after: Position,
        mut take: impl FnMut(Span) -> bool,
    ) -> Result<(), StoreError> {
        let _places = self.hold_places();
        let mut cursor = Cursor::new(&self.0.journal);
        loop {
            let found = self.0.index().spans_after(stream, after);
            let places = match found {
                SpanPlaces::Listed(places) => places,
                SpanPlaces::In(number) => {
                    Contents::expected(number, &self.0.tables)?.spans_after(stream, after)
                }
            };
            if places.is_empty() {
                return Ok(());
            }
            for place in places {
                let Entry::Span(span) = cursor.read(place)? else { return Err(misplaced()) };
                if span.stream != *stream || span.after.incarnation != after.incarnation {
                    return Err(misplaced());
                }
                after = span.end();
                if !take(span) {
                    return Ok(());
                }
            }
        }
    }
}
