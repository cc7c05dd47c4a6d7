use std::fs;
use std::os::unix::fs::FileExt;

use super::*;
use crate::model::id::{Hash, Incarnation, PublicKey};
use crate::model::stream::{Audience, Envelope, Position, Span, StreamId};
use crate::model::time::WallTime;

/// Remembers the time in every record, and how many entries it had to replay.
#[derive(Default)]
struct Times {
    seen: Vec<u64>,
    replayed: usize,
}

impl Fold for Times {
    fn restore(&mut self, _: &[u8], value: &[u8]) -> Result<(), Malformed> {
        self.seen = codec::decode(value)?;
        Ok(())
    }

    fn replay(&mut self, entry: Entry) {
        self.replayed += 1;
        if let Entry::Span(span) = entry {
            self.seen.extend(span.records.iter().map(|record| record.at.0));
        }
    }

    fn pieces(&mut self) -> Vec<Piece> {
        vec![(b"times".to_vec(), codec::encode(&self.seen).into())]
    }
}

const STREAM: StreamId = StreamId { audience: Audience::Fleet, author: PublicKey([1; 32]) };

fn position(count: u64) -> Position {
    Position { incarnation: Incarnation(9), count }
}

fn entry(count: u64) -> Entry {
    let record =
        Envelope { kind: 99, version: 1, critical: false, at: WallTime(count), body: vec![7; 40].into() };
    let records = vec![record];
    Entry::Span(Span {
        stream: STREAM,
        after: position(count),
        previous: Hash::default(),
        records,
        signature: None,
    })
}

fn open_in(folder: &Path, boot: u128) -> Result<(Times, Reader, Writer), StoreError> {
    let maker = Maker { boot: BootId(uuid::Uuid::from_u128(boot)), program: "test".to_owned() };
    open(folder, &maker, |_| Times::default())
}

/// A store with one commit for each of `0..count`, saved to sled after `saved` of them.
fn filled(count: u64, saved: u64) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    create(folder.path(), &[]).unwrap();
    let (mut times, _, writer) = open_in(folder.path(), 1).unwrap();
    let (done, durable) = std::sync::mpsc::channel();
    let committer = writer.start(move |_| done.send(()).unwrap(), |error| panic!("{error}")).unwrap();
    for number in 0..count {
        times.replay(entry(number));
        committer.commit(vec![entry(number)], ());
        durable.recv().unwrap();
        if number + 1 == saved {
            committer.save(times.pieces(), None);
            durable.recv().unwrap();
        }
    }
    committer.finish();
    folder
}

/// sled's threads may hold its lock for a moment after it is dropped, so tests reopen a copy.
fn copy(folder: &Path) -> tempfile::TempDir {
    let to = tempfile::tempdir().unwrap();
    assert!(
        std::process::Command::new("cp").arg("-rT").args([folder, to.path()]).status().unwrap().success()
    );
    to
}

fn flip(path: &Path, offset: u64) {
    let file = fs::File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

fn last_used_byte(path: &Path) -> u64 {
    fs::read(path).unwrap().iter().rposition(|byte| *byte != 0).unwrap() as u64
}

#[test]
fn replays_from_sleds_position_in_the_same_boot_and_from_the_start_in_another() {
    let folder = filled(10, 7);
    for (boot, replayed) in [(1, 3), (2, 10)] {
        let (times, ..) = open_in(copy(folder.path()).path(), boot).unwrap();
        assert_eq!((times.seen, times.replayed), ((0..10).collect(), replayed));
    }
}

#[test]
fn finds_the_spans_after_a_position() {
    let folder = copy(filled(1100, 1050).path());
    let (_, reader, _) = open_in(folder.path(), 1).unwrap();
    let mut ends = Vec::new();
    reader
        .spans(&STREAM, position(500), |span| {
            ends.push(span.end().count);
            true
        })
        .unwrap();
    assert_eq!(ends, (501..=1100).collect::<Vec<_>>());
}

#[test]
fn drops_a_torn_last_commit_even_if_sled_never_saw_the_tear() {
    let folder = copy(filled(5, 2).path());
    let segment = folder.path().join("journal/00000000.log");
    flip(&segment, last_used_byte(&segment));
    assert_eq!(open_in(folder.path(), 1).unwrap().0.seen, [0, 1, 2, 3]);
}

#[test]
fn refuses_a_bad_commit_before_a_good_one_and_changes_nothing() {
    let original = filled(5, 0);
    for offset in (0..400).step_by(13) {
        let folder = copy(original.path());
        let segment = folder.path().join("journal/00000000.log");
        flip(&segment, offset);
        let before = fs::read(&segment).unwrap();
        assert!(matches!(open_in(folder.path(), 1), Err(StoreError::Damaged { .. })), "offset {offset}");
        assert_eq!(fs::read(&segment).unwrap(), before);
    }
}

#[test]
fn a_salvage_keeps_the_commits_before_the_damage_and_loses_no_byte() {
    let original = filled(5, 0);
    let mut lengths = std::collections::BTreeSet::new();
    for offset in (0..last_used_byte(&original.path().join("journal/00000000.log"))).step_by(13) {
        let (folder, aside) = (copy(original.path()), tempfile::tempdir().unwrap());
        let segment = folder.path().join("journal/00000000.log");
        flip(&segment, offset);
        let before = fs::read(&segment).unwrap();
        salvage(folder.path(), aside.path()).unwrap();
        assert_eq!(fs::read(aside.path().join("00000000.log")).unwrap(), before);
        let seen = open_in(folder.path(), 1).unwrap().0.seen;
        assert_eq!(seen, (0..seen.len() as u64).collect::<Vec<_>>());
        lengths.insert(seen.len());
    }
    assert_eq!(lengths, (0..5).collect());
}

#[test]
fn ignores_sled_when_it_reflects_another_journal() {
    let (folder, other) = (copy(filled(9, 9).path()), filled(4, 0));
    fs::copy(other.path().join("journal/00000000.log"), folder.path().join("journal/00000000.log")).unwrap();
    let (times, _, writer) = open_in(folder.path(), 1).unwrap();
    assert_eq!((times.seen, writer.was_put_back()), (vec![0, 1, 2, 3], true));
}

#[test]
fn no_flipped_byte_in_sled_loses_anything() {
    let original = filled(600, 590);
    let used = last_used_byte(&original.path().join("sled/db"));
    for offset in (0..40).map(|trial| trial * used / 40) {
        let folder = copy(original.path());
        flip(&folder.path().join("sled/db"), offset);
        assert_eq!(
            open_in(folder.path(), 1).unwrap().0.seen,
            (0..600).collect::<Vec<_>>(),
            "offset {offset}"
        );
    }
}

/// Keeps the spans above a count, and every hundredth below it.
struct Above(u64);

impl Sieve for Above {
    fn keeps_span(&self, _: &StreamId, end: Position) -> bool {
        end.count > self.0 || end.count.is_multiple_of(100)
    }

    fn keeps_blob(&self, _: &Hash) -> bool {
        true
    }

    fn sift(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.retain(
            |entry| !matches!(entry, Entry::Span(span) if !self.keeps_span(&span.stream, span.end())),
        );
        entries
    }
}

#[test]
fn a_compaction_keeps_the_rest_in_order_even_if_it_is_cut_short() {
    const SPANS: u64 = 400;
    let large = |count| {
        let Entry::Span(mut span) = entry(count) else { unreachable!() };
        span.records[0].body = vec![7; 50_000].into();
        Entry::Span(span)
    };
    let folder = filled(0, 0);
    let (mut times, reader, writer) = open_in(folder.path(), 1).unwrap();
    let (done, durable) = std::sync::mpsc::channel();
    let committer = writer.start(move |_| _ = done.send(()), |error| panic!("{error}")).unwrap();
    for count in 0..SPANS {
        times.replay(large(count));
        committer.commit(vec![large(count)], ());
        durable.recv().unwrap();
    }
    let (before, bytes) = (copy(folder.path()), reader.journal_bytes());
    committer.save(times.pieces(), Some(Box::new(Above(300))));
    committer.finish();
    assert!(reader.journal_bytes() < bytes / 3);

    // The segments that it merged are removed last.
    let cut_short = copy(folder.path());
    fs::copy(before.path().join("journal/00000001.log"), cut_short.path().join("journal/00000001.log"))
        .unwrap();
    let kept: Vec<u64> = [99, 199].into_iter().chain(299..SPANS).collect();
    for (folder, boot, seen) in
        [(&folder, 1, (0..SPANS).collect()), (&folder, 2, kept.clone()), (&cut_short, 2, kept.clone())]
    {
        let folder = copy(folder.path());
        let ((times, reader, _), mut found) = (open_in(folder.path(), boot).unwrap(), Vec::new());
        let take = |span: Span| {
            found.push(span.after.count);
            true
        };
        reader.spans(&STREAM, position(0), take).unwrap();
        assert_eq!((times.seen, found), (seen, kept.clone()));
    }
}
