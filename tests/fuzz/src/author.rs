//! An enrolled node that is faulty: it signs whatever it is given, as records of its own.
//!
//! A mutated blob has another hash. So the input names a blob by its number, and the hash is put in here.

use std::collections::BTreeMap;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use memchr::memmem;
use outstation::engine::Node;
use outstation::engine::effect::Gap;
use outstation::engine::replication::Stream;
use outstation::engine::replication::checkpoint::Packer;
use outstation::model::codec::{decode, encode};
use outstation::model::entry::Entry;
use outstation::model::floor::Floor;
use outstation::model::frame::{Holding, PackedSpan};
use outstation::model::grant::Identity;
use outstation::model::id::{Hash, Incarnation, Proof};
use outstation::model::marks::Marks;
use outstation::model::name::Name;
use outstation::model::record::{Opening, Record};
use outstation::model::stream::{Audience, Envelope, Position, Span, StreamId};
use outstation::model::time::WallTime;

use super::machine::Machine;
use super::parts;

/// The tags of the parts that an author takes. Each target has more of its own.
pub const RECORD: u8 = 0;
pub const BLOB: u8 = 1;
pub const FLOOR: u8 = 2;

const INCARNATION: Incarnation = Incarnation(9);
const BLOBS: usize = 32;

fn audiences() -> [Audience; 5] {
    let [shop, depot] = ["shop", "depot"].map(Name::fixed);
    [
        Audience::Fleet,
        Audience::Orders(shop.clone()),
        Audience::Reports(shop),
        Audience::Orders(depot),
        Audience::Hubs,
    ]
}

/// The blobs so far, each with the ways to name it: by its stand-in, and truly.
#[derive(Default)]
pub struct Blobs {
    pub contents: Vec<Bytes>,
    names: Vec<[Vec<u8>; 2]>,
}

impl Blobs {
    pub fn add(&mut self, content: Bytes) {
        if self.contents.len() < BLOBS {
            let (hash, number) = (Hash::of(&content).0, self.contents.len() as u8);
            let forms = [hash.to_vec(), encode(&Proof::of(&content)), HEXLOWER.encode(&hash).into_bytes()];
            for (letter, form) in (b'a'..).zip(forms) {
                self.names.push([[vec![letter; form.len() - 1], vec![number]].concat(), form]);
            }
            self.contents.push(content);
        }
    }

    fn swap(&self, bytes: &[u8], from: usize) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for name in &self.names {
            while let Some(at) = memmem::find(&bytes, &name[from]) {
                bytes[at..][..name[from].len()].copy_from_slice(&name[1 - from]);
            }
        }
        bytes
    }

    pub fn fill_in(&self, bytes: &[u8]) -> Bytes {
        self.swap(bytes, 0).into()
    }

    pub fn stand_in(&self, bytes: &[u8]) -> Vec<u8> {
        self.swap(bytes, 1)
    }
}

pub struct Author<'a> {
    identity: &'a Identity,
    pub blobs: Blobs,
    /// What has yet to be signed of each stream.
    spans: BTreeMap<Audience, Span>,
}

impl<'a> Author<'a> {
    pub fn new(identity: &'a Identity) -> Self {
        Self { identity, blobs: Blobs::default(), spans: BTreeMap::new() }
    }

    fn stream(&self, choice: u8) -> StreamId {
        let audiences = audiences();
        StreamId {
            audience: audiences[usize::from(choice) % audiences.len()].clone(),
            author: self.identity.grant.key,
        }
    }

    /// An audience, a kind, a time, and the body.
    pub fn write(&mut self, part: &[u8], reader: &Node) {
        let Some((&[audience, kind, time], body)) = part.split_first_chunk() else { return };
        let (stream, now) = (self.stream(audience), reader.known().now.wall);
        let span = self.spans.entry(stream.audience.clone()).or_insert_with(|| {
            let parents = reader.known().streams.get(&stream).map(Stream::tips).unwrap_or_default();
            let opening = Opening { parents, credential: self.identity.credential.clone() };
            let after = Position { incarnation: INCARNATION, count: 0 };
            let records = vec![Record::Opening(Box::new(opening)).seal(now)];
            Span { stream, after, previous: Hash::default(), records, signature: None }
        });
        let at = if time < 64 { now } else { WallTime(u64::MAX >> (time % 64)) };
        let body = parts::with_length(&self.blobs.fill_in(body)).into();
        span.records.push(Envelope { kind: kind.into(), version: 1, critical: time % 2 == 1, at, body });
    }

    pub fn add_blob(&mut self, part: &[u8]) {
        self.blobs.add(self.blobs.fill_in(part));
    }

    /// An audience, and then what the floor says. Its next records follow the floor.
    pub fn floor(&mut self, part: &[u8]) -> Option<Box<Floor>> {
        let (audience, rest) = part.split_first()?;
        let ((through, whole_at), stream): ((Marks, _), _) = (decode(rest).ok()?, self.stream(*audience));
        if let Some(Span { after, .. }) = self.spans.get_mut(&stream.audience) {
            after.count = after.count.max(through.count(INCARNATION));
        }
        Some(Box::new(Floor::new(self.identity, stream, through, whole_at)))
    }

    /// What it has written since the last call.
    pub fn sign(&mut self) -> Vec<PackedSpan> {
        let unsigned = self.spans.values_mut().filter(|span| !span.records.is_empty());
        let packed = unsigned.flat_map(|span| {
            let gap = Gap { stream: span.stream.clone(), after: span.after, through: span.end().count };
            let mut packer = Packer::new(&self.identity.fleet, &self.identity.key, &gap);
            packer.take(span.clone());
            span.skip_to(gap.through);
            packer.finish().0
        });
        packed.collect()
    }

    pub fn heads(&self) -> Vec<Holding> {
        let head = |span: &Span| Holding { stream: span.stream.clone(), positions: vec![span.end()] };
        self.spans.values().map(head).collect()
    }
}

fn choice(audience: &Audience) -> Option<u8> {
    audiences().iter().position(|it| it == audience).map(|index| index as u8)
}

pub fn record_part(audience: u8, record: &Envelope, blobs: &Blobs) -> (u8, Vec<u8>) {
    (
        RECORD,
        [
            vec![audience, record.kind as u8, record.critical.into()],
            blobs.stand_in(&parts::without_length(&record.body)),
        ]
        .concat(),
    )
}

/// The parts with which an author writes what this node has written since it was saved.
pub fn parts_of(machine: &Machine, reader: &Identity) -> Vec<(u8, Vec<u8>)> {
    let (image, mut blobs, mut parts) = (machine.image(), Blobs::default(), Vec::new());
    let told =
        |stream: &StreamId| choice(&stream.audience).filter(|_| reader.grant.seat.reads(&stream.audience));
    for entry in &image.journal[image.saved..] {
        match entry {
            Entry::Blob { bytes, .. } => {
                parts.push((BLOB, blobs.stand_in(bytes)));
                blobs.add(bytes.clone());
            }
            Entry::Span(span) => {
                let records = span.records.iter().skip(usize::from(span.after.count == 0));
                parts.extend(records.filter_map(|it| Some(record_part(told(&span.stream)?, it, &blobs))));
            }
            _ => {}
        }
    }
    parts
}

/// A floor under all that the author has written so far, and so many records of the new incarnation.
pub fn floor_part(audience: u8, count: u64, reader: &Node, author: &Identity) -> (u8, Vec<u8>) {
    let stream = reader.known().streams.get(&Author::new(author).stream(audience));
    let next = |count| Position { incarnation: INCARNATION, count };
    let through: Marks = stream.into_iter().flat_map(Stream::heads).chain([next(count)]).collect();
    (FLOOR, [vec![audience], encode(&(through, vec![next(count + 1)]))].concat())
}
