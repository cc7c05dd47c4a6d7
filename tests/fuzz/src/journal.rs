//! Segments as proto/storage.md describes them, harmed and then opened; and entries, folded by a real node.

use std::ops::Range;
use std::path::Path;

use outstation::model::codec::{Malformed, decode, encode};
use outstation::model::entry::Entry;
use outstation::model::id::{BootId, Hash};
use outstation::model::time::Period;
use outstation::store::{self, Fold, JOURNAL_FOLDER, Maker, Piece, StoreError, Surveyor};

use super::world::{self, ANN, HUB, WORLD};
use super::{Seed, golden, parts};

/// Opening also makes sled's files, which is far slower than a survey.
const SURVEY: u8 = 0;
const OPEN: u8 = 1;
const REPLAY: [(u8, usize); 2] = [(2, HUB), (3, ANN)];

const ENTRY: u8 = 0;
const COMMIT: u8 = 1;
const SEGMENT: u8 = 2;
/// These three act on the latest segment.
const HARM: u8 = 3;
const REMOVE: u8 = 4;
/// Changes the header, and mends its checksum.
const FORGE: u8 = 5;
const TAGS: u8 = 6;

const HEADER_BYTES: usize = 44;
const ZEROS_AHEAD: usize = 40;
const SEGMENTS: usize = 8;

#[derive(Default)]
struct Segment<'a> {
    bytes: Vec<u8>,
    /// Absent: an entry that does not decode.
    frames: Vec<(Range<usize>, Vec<Option<Entry>>)>,
    faults: Vec<(u8, &'a [u8])>,
}

impl Segment<'_> {
    fn new(salt: [u8; 8], number: u32, next: u64) -> Self {
        let (number, next) = (number.to_le_bytes(), next.to_le_bytes());
        let mut bytes = [&b"OUTSJNL1"[..], &salt, &number, &number, &next, &next, &[0; 4]].concat();
        mend(&mut bytes);
        Self { bytes, ..Self::default() }
    }

    fn commit(&mut self, sequence: u64, entries: &[&[u8]]) {
        let framed =
            |it: &&[u8]| [&(it.len() as u32).to_le_bytes(), &crc32fast::hash(it).to_le_bytes(), *it].concat();
        let payload: Vec<u8> = entries.iter().flat_map(framed).collect();
        let head =
            [&self.bytes[8..16], &sequence.to_le_bytes(), &(payload.len() as u32).to_le_bytes()].concat();
        let (start, checksum) = (self.bytes.len(), crc32fast::hash(&[&head[..], &payload].concat()));
        self.bytes.extend([&head[..], &checksum.to_le_bytes(), &payload].concat());
        self.frames.push((start..self.bytes.len(), entries.iter().map(|it| decode(it).ok()).collect()));
    }

    /// What is on the disk, if the file is there.
    fn file(&self) -> Option<Vec<u8>> {
        let mut file = [&self.bytes[..], &[0; ZEROS_AHEAD]].concat();
        for (tag, how) in &self.faults {
            match *tag {
                HARM => parts::harm(&mut file, how),
                FORGE if file.len() >= HEADER_BYTES => {
                    let (at, bytes) = how.split_first().unwrap_or((&0, &[]));
                    let fields = file[16..HEADER_BYTES].iter_mut().skip(usize::from(*at) % 24);
                    fields.zip(bytes).for_each(|(old, new)| *old = *new);
                    mend(&mut file);
                }
                _ => return None,
            }
        }
        Some(file)
    }
}

fn mend(file: &mut [u8]) {
    let checksum = crc32fast::hash(&file[..HEADER_BYTES - 4]);
    file[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
}

fn write(input: &[u8]) -> Vec<Segment<'_>> {
    // The input cannot know its own hash, so no entry can hold a frame.
    let salt = Hash::of(input).prefix::<8>().map(|byte| byte | 1);
    let (mut segments, mut entries, mut next) = (vec![Segment::new(salt, 0, 0)], Vec::new(), 0);
    for (tag, part) in parts::split(input, TAGS) {
        let number = segments.len();
        match tag {
            ENTRY => entries.push(part),
            COMMIT if !entries.is_empty() => {
                segments[number - 1].commit(next, &std::mem::take(&mut entries));
                next += 1;
            }
            SEGMENT if number < SEGMENTS => segments.push(Segment::new(salt, number as u32, next)),
            COMMIT | SEGMENT => {}
            _ => segments[number - 1].faults.push((tag, part)),
        }
    }
    segments
}

/// What a reader must make of the files.
#[derive(Default)]
struct Verdict {
    /// All that comes before the first harm.
    sound: Vec<Option<Entry>>,
    /// It is more than a torn last write.
    damaged: bool,
}

fn judge(segments: &[Segment], files: &[Option<Vec<u8>>]) -> Verdict {
    // Nothing in a journal shows that its last files are gone.
    let (mut verdict, last) = (Verdict::default(), files.iter().rposition(Option::is_some).unwrap_or(0));
    for (number, (segment, file)) in segments.iter().zip(files).enumerate().take(last + 1) {
        let file = file.as_deref().unwrap_or_default();
        let is_whole = |range: &Range<usize>| file.get(range.clone()) == Some(&segment.bytes[range.clone()]);
        if !is_whole(&(0..HEADER_BYTES)) {
            return Verdict { damaged: true, ..verdict };
        }
        let whole = segment.frames.iter().take_while(|(range, _)| is_whole(range)).count();
        let (sound, rest) = segment.frames.split_at(whole);
        verdict.sound.extend(sound.iter().flat_map(|(_, entries)| entries.clone()));
        let is_torn = !rest.is_empty() || file.iter().skip(segment.bytes.len()).any(|byte| *byte != 0);
        if rest.iter().any(|(range, _)| is_whole(range)) || (is_torn && number < last) {
            return Verdict { damaged: true, ..verdict };
        }
    }
    verdict
}

#[derive(Default)]
struct Seen(Vec<Option<Entry>>);

impl Surveyor for Seen {
    fn entry(&mut self, entry: Entry) {
        self.0.push(Some(entry));
    }
}

impl Fold for Seen {
    fn restore(&mut self, _: &[u8], _: &[u8]) -> Result<(), Malformed> {
        Ok(())
    }

    fn replay(&mut self, entry: Entry) {
        self.entry(entry);
    }

    fn pieces(&mut self) -> Vec<Piece> {
        Vec::new()
    }
}

/// As an agent does, and then it reads each entry back through the index.
fn open(data: &Path) -> Result<Seen, StoreError> {
    let maker = Maker { boot: BootId(uuid::Uuid::nil()), program: String::new() };
    let (seen, reader, _) = store::open(data, &maker, |_| Seen::default())?;
    for entry in seen.0.iter().flatten() {
        match entry {
            Entry::Blob { hash, .. } => assert!(reader.blob(hash).unwrap().is_some()),
            Entry::Span(span) => reader.spans(&span.stream, span.after, |_| true).unwrap(),
            _ => {}
        }
    }
    Ok(seen)
}

pub fn run(mode: u8, input: &[u8]) {
    if let Some((_, node)) = REPLAY.into_iter().find(|(it, _)| *it == mode % 4) {
        let mut image = WORLD.images[node].clone();
        image.journal.extend(parts::split(input, 1).into_iter().filter_map(|(_, part)| decode(part).ok()));
        let mut machine = image.boot();
        machine.pass(Period::minutes(3), 0);
        return machine.examine();
    }
    let (data, segments) = (tempfile::tempdir().unwrap(), write(input));
    let (data, files) = (data.path(), Vec::from_iter(segments.iter().map(Segment::file)));
    [JOURNAL_FOLDER, "aside"].into_iter().for_each(|folder| std::fs::create_dir(data.join(folder)).unwrap());
    for (number, file) in files.iter().enumerate() {
        let path = data.join(JOURNAL_FOLDER).join(format!("{number:08}.log"));
        file.iter().for_each(|file| std::fs::write(&path, file).unwrap());
    }
    let is_forged = segments.iter().flat_map(|segment| &segment.faults).any(|(tag, _)| *tag == FORGE);
    let Verdict { sound, damaged } = judge(&segments, &files);
    let read = || match mode % 4 {
        SURVEY => store::survey(data, || Ok(Seen::default())),
        _ => open(data),
    };
    match read() {
        Ok(_) | Err(StoreError::Damaged { .. } | StoreError::Later(_)) if is_forged => {}
        Ok(seen) => assert_eq!((seen.0, false), (sound, damaged), "damage was taken for a torn tail"),
        Err(StoreError::Later(_)) => assert!(sound.contains(&None)),
        Err(StoreError::Damaged { .. }) => {
            assert!(damaged, "a torn tail was taken for damage");
            if mode % 4 == OPEN && !sound.contains(&None) {
                store::salvage(data, &data.join("aside")).unwrap();
                assert_eq!(read().unwrap().0, sound, "a salvage keeps exactly what is before the damage");
            }
        }
        Err(error) => panic!("{error}"),
    }
}

pub fn seeds() -> Vec<Seed> {
    let mut seeds = Vec::new();
    let commits = golden("Entry").into_iter().flat_map(|entry| [(ENTRY, entry), (COMMIT, Vec::new())]);
    let commits = Vec::from_iter(commits);
    let faults =
        [(HARM, vec![0, 60, 0, 1]), (HARM, vec![2, 90, 0, 0]), (REMOVE, vec![]), (FORGE, vec![4, 3])];
    for (fault, mode) in faults.into_iter().zip([OPEN, OPEN, SURVEY, SURVEY]) {
        let (first, second) = commits.split_at(6);
        seeds.push((
            mode,
            parts::join([first, std::slice::from_ref(&fault), &[(SEGMENT, vec![])], second].concat()),
        ));
        seeds.push((mode, parts::join([first, &[(SEGMENT, vec![])], &second[..2], &[fault]].concat())));
    }
    for field in [vec![4, 0], vec![4, 255, 255, 255, 255], [vec![16], vec![255; 8]].concat()] {
        seeds.push((SURVEY, parts::join([(SEGMENT, vec![]), (FORGE, field)])));
    }
    let Ok(Entry::Span(mut furthest)) = decode(&golden("Entry")[1]) else { panic!("it is a span") };
    furthest.after.count = u64::MAX;
    for (mode, node) in REPLAY {
        seeds.push((mode, parts::join([(ENTRY, encode(&Entry::Span(furthest.clone())))])));
        for episode in world::episodes(node) {
            let image = episode.image();
            seeds
                .push((mode, parts::join(image.journal[image.saved..].iter().map(|it| (ENTRY, encode(it))))));
        }
        seeds.extend(
            golden("Note").iter().map(|note| (mode, parts::join([(ENTRY, [&[3], &note[..]].concat())]))),
        );
    }
    seeds
}
