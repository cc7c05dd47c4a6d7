//! Rewrites closed segments without the entries that are no longer needed, keeping the order of the rest.

use std::fs::{self, File};

use bytes::Bytes;

use super::index::{self, Contents};
use super::segment::{self, Header, SEGMENT_BYTES};
use super::{AtPath, Piece, Shared, StoreError};
use crate::model::entry::Entry;
use crate::model::id::Hash;
use crate::model::stream::{Position, StreamId};

/// A segment this small is merged with a neighbour that is being rewritten.
const SMALL_BYTES: u64 = SEGMENT_BYTES / 4;

/// What a fold still needs of the journal, as of a save.
pub trait Sieve: Send {
    fn keeps_span(&self, stream: &StreamId, end: Position) -> bool;
    fn keeps_blob(&self, hash: &Hash) -> bool;
    /// What must stay of the entries of whole frames.
    fn sift(&self, entries: Vec<Entry>) -> Vec<Entry>;
}

/// The bytes of its spans and blobs: those that are needed, and those that are not.
fn weigh(contents: &Contents, sieve: &dyn Sieve) -> (u64, u64) {
    let spans = contents.spans.iter().flat_map(|(stream, branches)| {
        branches.iter().flat_map(move |(incarnation, spans)| {
            spans.iter().map(move |(count, _, bytes)| {
                (sieve.keeps_span(stream, Position { incarnation: *incarnation, count: *count }), *bytes)
            })
        })
    });
    let blobs = contents.blobs.iter().map(|(hash, place)| (sieve.keeps_blob(hash), place.bytes));
    spans.chain(blobs).fold((0, 0), |(live, dead), (kept, bytes)| match kept {
        true => (live + u64::from(bytes), dead),
        false => (live, dead + u64::from(bytes)),
    })
}

/// Neighbours that become one segment.
#[derive(Default)]
struct Group {
    segments: Vec<Contents>,
    live_bytes: u64,
    worthwhile: bool,
}

/// Only segments before `before`, since the sieve knows nothing of later entries.
pub fn compact(shared: &Shared, sieve: &dyn Sieve, before: u32) -> Result<(), StoreError> {
    let closed: Vec<u32> = shared.index().closed().take_while(|number| *number < before).collect();
    let mut group = Group::default();
    for number in closed {
        let contents = Contents::expected(number, &shared.tables)?;
        let (live, dead) = weigh(&contents, sieve);
        // Half dead, so that no byte is copied more than a few times. So many notes are mostly replaced ones.
        let notes = contents.tail.end.saturating_sub(live + dead);
        let sparse = (dead > 0 && dead >= live) || notes > 3 * SMALL_BYTES;
        let joins = sparse || contents.tail.end < SMALL_BYTES;
        if !joins || group.live_bytes + live > SEGMENT_BYTES {
            rewrite(shared, sieve, std::mem::take(&mut group))?;
        }
        if joins {
            (group.live_bytes, group.worthwhile) = (group.live_bytes + live, group.worthwhile || sparse);
            group.segments.push(contents);
        }
    }
    rewrite(shared, sieve, group)
}

fn rewrite(shared: &Shared, sieve: &dyn Sieve, group: Group) -> Result<(), StoreError> {
    let ([first, ..], [.., last], true) = (&group.segments[..], &group.segments[..], group.worthwhile) else {
        return Ok(());
    };
    let (folder, mut entries) = (&shared.journal, Vec::new());
    for old in &group.segments {
        let (tail, _) = old.header.scan(folder, |frame, _| {
            entries.extend(sieve.sift(frame.into_iter().map(|(_, entry)| entry).collect()));
            Ok(())
        })?;
        if tail != old.tail {
            return Err(tail.damaged(folder));
        }
    }
    let entries = sieve.sift(entries);
    let header = Header::new(first.header.number, last.header.last, first.header.follows, last.tail.next - 1)
        .at(folder)?;
    let (frame, places, tail) = header.frame(header.start(), &entries).at(folder)?;
    let mut contents = Contents { tail, ..Contents::new(header) };
    for (entry, place) in entries.iter().zip(places) {
        contents.note(entry, place);
    }
    let merged = group.segments[1..].iter().map(|old| old.header.number);
    let pieces: Vec<Piece> =
        merged.clone().map(|number| (index::key(number), Bytes::new())).chain([contents.piece()]).collect();

    let draft = header.draft(folder, &frame).at(folder)?;
    {
        let _no_readers = shared.places.write().expect("no thread panics while it reads the journal");
        draft.persist(segment::path(folder, header.number)).map_err(std::io::Error::from).at(folder)?;
        shared.tables.stage(&pieces);
        let mut index = shared.index();
        for old in &group.segments {
            index.forget(old);
        }
        index.adopt(&contents);
    }
    shared.tables.write(pieces, &shared.seal)?;
    File::open(folder).and_then(|folder| folder.sync_all()).at(folder)?;
    merged.into_iter().try_for_each(|number| fs::remove_file(segment::path(folder, number)).at(folder))
}
