//! What a peer sends over a connection, fed to a real node.

use outstation::model::codec::{decode, encode};
use outstation::model::definition::Kind;
use outstation::model::frame::{Bulk, Frame, Item, PackedSpan};
use outstation::model::id::Hash;
use outstation::model::stream::{Envelope, Position};
use outstation::model::time::Period;
use serde_json::json;

use super::author::{self, Author, BLOB, FLOOR, RECORD};
use super::machine::{Machine, Said};
use super::world::{self, HUB, PAIRS, WORLD};
use super::{Seed, golden, messages, parts};

const FRAME: u8 = 3;
/// What a span decompresses to.
const COLUMNS: u8 = 4;
const WAIT: u8 = 5;
const TAGS: u8 = 6;

pub fn run(mode: u8, input: &[u8]) {
    let mode = mode % (PAIRS.len() as u8 + messages::MODES);
    let Some(&(speaker, listener)) = PAIRS.get(usize::from(mode)) else {
        return messages::run(mode - PAIRS.len() as u8, input);
    };
    let (identity, mut machine) = (&WORLD.images[speaker].identity, WORLD.images[listener].boot());
    world::connect(&mut machine, identity);
    let (mut author, mut age) = (Author::new(identity), Period(0));
    for (tag, part) in parts::split(input, TAGS) {
        if tag != RECORD && tag != BLOB {
            deliver(&mut author, &mut machine, age);
        }
        let frame = match tag {
            RECORD => {
                author.write(part, &machine.node);
                None
            }
            BLOB => {
                author.add_blob(part);
                None
            }
            FLOOR => author.floor(part).map(Frame::Floor),
            FRAME => read(part),
            COLUMNS => {
                let Ok(Frame::Records(span)) = decode(&GOLDEN_SPAN) else { panic!("it is a span") };
                let records = zstd::bulk::compress(part, 1).unwrap().into();
                Some(Frame::Records(Box::new(PackedSpan { records, ..*span })))
            }
            _ => {
                let [power, status] = parts::numbers(part);
                let time = Period(1 << (power % 33));
                age.0 += time.0;
                machine.pass(time, status);
                None
            }
        };
        frame.into_iter().for_each(|frame| machine.hear(Said::Frame(frame)));
    }
    deliver(&mut author, &mut machine, age);
    if listener == HUB {
        assert_eq!(machine.launches, 0, "an edge has made the hub run a job");
        let hello = machine.command(json!({"Get": {"kind": Kind::Task, "name": "hello"}})).unwrap();
        assert_eq!(hello[0]["run"], "cat notes.txt", "an edge has changed the fleet's task");
    }
    machine.examine();
}

static GOLDEN_SPAN: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
    golden("Frame").into_iter().find(|bytes| matches!(decode(bytes), Ok(Frame::Records(_)))).unwrap()
});

/// What decodes must also encode to something that decodes the same, since a node passes some of it on.
fn read(bytes: &[u8]) -> Option<Frame> {
    decode::<Bulk>(bytes)
        .into_iter()
        .for_each(|bulk| assert_eq!(decode::<Bulk>(&encode(&bulk)).unwrap(), bulk));
    decode(bytes).ok().inspect(|frame: &Frame| assert_eq!(&decode::<Frame>(&encode(frame)).unwrap(), frame))
}

fn deliver(author: &mut Author, machine: &mut Machine, age: Period) {
    let spans = author.sign();
    let cleared = (!spans.is_empty()).then(|| Frame::Cleared(author.heads(), age));
    for frame in spans.into_iter().map(|span| Frame::Records(Box::new(span))).chain(cleared) {
        machine.hear(Said::Frame(frame));
    }
    // A blob names only earlier ones.
    for blob in author.blobs.contents.iter().rev() {
        if machine.node.wants(Item::Blob(Hash::of(blob))) {
            machine.hear(Said::Blob(blob.clone()));
        }
    }
}

pub fn seeds() -> Vec<Seed> {
    let (mut seeds, wait) = (Vec::new(), || (WAIT, vec![17, 0]));
    for (mode, (speaker, listener)) in (0..).zip(PAIRS) {
        let (author, reader) = (&WORLD.images[speaker].identity, &WORLD.images[listener]);
        let mut episodes = world::episodes(speaker);
        for episode in &episodes {
            seeds.push((
                mode,
                parts::join(author::parts_of(episode, &reader.identity).into_iter().chain([wait()])),
            ));
        }
        let audience = if speaker == HUB { 1 } else { 2 };
        for count in [1, Position::LAST_COUNT - 1, u64::MAX - 1] {
            let floor = author::floor_part(audience, count, &reader.boot().node, author);
            let filler = || (RECORD, vec![audience, 5, 0]);
            seeds.push((mode, parts::join([filler(), floor, filler(), filler(), wait()])));
        }
        let frames = world::converse(&mut episodes[1], &mut reader.boot());
        for frame in frames.iter().filter(|_| listener == HUB) {
            if let Frame::Records(span) = frame {
                seeds.push((mode, parts::join([(COLUMNS, zstd::decode_all(&span.records[..]).unwrap())])));
            }
        }
        seeds.push((mode, parts::join(frames.iter().map(|frame| (FRAME, encode(frame))))));
        seeds.push((mode, parts::join(golden("Frame").into_iter().map(|bytes| (FRAME, bytes)))));
    }
    for (mode, audience) in [(0, 0), (0, 1), (1, 1), (1, 2)] {
        for records in golden("Record").chunks(4) {
            let records = records.iter().map(|bytes| decode::<Envelope>(bytes).unwrap());
            seeds.push((
                mode,
                parts::join(records.map(|it| author::record_part(audience, &it, &Default::default()))),
            ));
        }
    }
    let others = messages::seeds().into_iter().map(|(mode, seed)| (mode + PAIRS.len() as u8, seed));
    seeds.into_iter().chain(others).collect()
}
