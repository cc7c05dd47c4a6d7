//! Reads blobs, spans and saved pieces. Any thread may hold a `Reader`.

use std::sync::Arc;

use bytes::Bytes;

use super::index::BlobPlace;
use super::journal::Cursor;
use super::{Shared, StoreError};
use crate::model::entry::Entry;
use crate::model::id::Hash;
use crate::model::stream::{Position, Span, StreamId};

#[derive(Clone)]
pub struct Reader(Arc<Shared>);

fn misplaced() -> StoreError {
    StoreError::Tables("the index points at the wrong entry".to_owned())
}

impl Reader {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Arc::clone(shared))
    }

    pub fn piece(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.0.tables.get(key)
    }

    pub fn blob(&self, hash: &Hash) -> Result<Option<Bytes>, StoreError> {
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
    pub fn spans(
        &self,
        stream: &StreamId,
        mut after: Position,
        mut take: impl FnMut(Span) -> bool,
    ) -> Result<(), StoreError> {
        let mut cursor = Cursor::new(&self.0.journal);
        loop {
            let places = self.0.index().spans_after(stream, after, &self.0.tables)?;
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
