//! Bundles that an enrolled node has sealed around any parcels, harmed or not, and imported by a real node.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use outstation::actors::bundles::{Recipient, Sealer, import};
use outstation::engine::Node;
use outstation::model::bundle::{Parcel, Word};
use outstation::model::codec::{decode, encode};
use outstation::model::frame::{Item, Part, Piece};
use outstation::model::grant::Identity;
use outstation::model::id::{Hash, Proof};
use outstation::model::time::Period;
use outstation::runner::Folder;
use outstation::store::depot::Depot;

use super::author::{self, Author, BLOB, Blobs, FLOOR, RECORD};
use super::machine::Machine;
use super::world::{self, PAIRS, WORLD};
use super::{Seed, golden, parts};

const PARCEL: u8 = 3;
/// A parcel whose content has yet to be compressed.
const PLAIN_PARCEL: u8 = 4;
const WORD: u8 = 5;
const HARM: u8 = 6;
const TAGS: u8 = 7;

struct Site<'a> {
    identity: &'a Identity,
    machine: RefCell<Machine>,
    depot: Depot,
    jobs: Folder,
}

impl Recipient for Site<'_> {
    fn identity(&self) -> &Identity {
        self.identity
    }

    fn depot(&self) -> &Depot {
        &self.depot
    }

    fn jobs(&self) -> &Folder {
        &self.jobs
    }

    fn call<T>(&self, call: impl FnOnce(&mut Node) -> T) -> anyhow::Result<T> {
        let mut machine = self.machine.borrow_mut();
        let answer = call(&mut machine.node);
        machine.turn();
        Ok(answer)
    }
}

fn whole(item: Item, part: Part, bytes: &[u8]) -> Parcel {
    Parcel::Piece(Piece { item, part, offset: 0, last: true, packed: Bytes::copy_from_slice(bytes) })
}

fn compress(mut parcel: Parcel) -> Parcel {
    if let Parcel::Piece(Piece { packed, .. }) | Parcel::Log { packed, .. } = &mut parcel {
        *packed = zstd::bulk::compress(packed, 1).unwrap().into();
    }
    parcel
}

fn parcels(parts: &[(u8, &[u8])], sender: &Identity, reader: &Node) -> Vec<Parcel> {
    let (mut author, mut word, mut parcels) = (Author::new(sender), Word::default(), Vec::new());
    let records = |author: &mut Author| author.sign().into_iter().map(|span| Parcel::Records(Box::new(span)));
    for &(tag, part) in parts {
        if tag != RECORD && tag != BLOB {
            parcels.extend(records(&mut author));
        }
        match tag {
            RECORD => author.write(part, reader),
            BLOB => author.add_blob(part),
            FLOOR => parcels.extend(author.floor(part).map(Parcel::Floor)),
            PARCEL => parcels.extend(decode::<Parcel>(part)),
            PLAIN_PARCEL => parcels.extend(decode(&author.blobs.fill_in(part)).map(compress)),
            WORD => word = decode(part).unwrap_or_default(),
            _ => {}
        }
    }
    parcels.extend(records(&mut author));
    let blobs = author.blobs.contents.iter().rev();
    parcels.extend(blobs.map(|blob| compress(whole(Item::Blob(Hash::of(blob)), Part::Hashed, blob))));
    let from = Parcel::From(Box::new(sender.credential.clone()), word);
    [from].into_iter().chain(parcels).chain([Parcel::Cleared(author.heads())]).collect()
}

/// Whether that has changed the file.
fn harm(mut file: &File, parts: &[(u8, &[u8])]) -> bool {
    let mut sealed = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut sealed)).unwrap();
    let mut bytes = sealed.clone();
    parts.iter().filter(|(tag, _)| *tag == HARM).for_each(|(_, how)| parts::harm(&mut bytes, how));
    file.set_len(0).and_then(|()| file.write_all_at(&bytes, 0)).unwrap();
    bytes != sealed
}

pub fn run(mode: u8, input: &[u8]) {
    let (sender, recipient) = PAIRS[usize::from(mode) % PAIRS.len()];
    let (sender, image) = (&WORLD.images[sender].identity, &WORLD.images[recipient]);
    let (data, file, parts) =
        (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap(), parts::split(input, TAGS));
    let mut machine = image.boot();
    machine.turn();
    let entries = machine.image().journal.len();
    let mut sealer = Sealer::new(&file, &sender.fleet, &image.identity.grant).unwrap();
    parcels(&parts, sender, &machine.node).iter().for_each(|parcel| sealer.put(parcel).unwrap());
    sealer.finish(sender).unwrap();
    let (depot, jobs) = (Depot::new(data.path()), Folder::new(data.path().to_owned()));
    let site = Site { identity: &image.identity, machine: RefCell::new(machine), depot, jobs };
    if harm(&file, &parts) {
        assert!(import(&site, &file).is_err(), "an altered bundle was taken");
        assert_eq!(
            site.machine.borrow().image().journal.len(),
            entries,
            "an altered bundle has left a trace"
        );
        return assert_eq!(data.path().read_dir().unwrap().count(), 0, "an altered bundle has left a file");
    }
    if import(&site, &file).is_ok() {
        assert_eq!(import(&site, &file).map_or(0, |again| again.records), 0, "a record was taken twice");
    }
    for content in site.depot.held() {
        site.depot.open_verified(&content).expect("an artifact that is held is whole");
    }
    let mut machine = site.machine.into_inner();
    let _ = machine.node.plan_bundle(&sender.grant.seat.name, &[], false);
    machine.pass(Period::minutes(3), 0);
    machine.examine();
}

/// An artifact's label, its list of chunks and its bytes.
fn artifact(sender: usize, reader: &Identity) -> Vec<(u8, Vec<u8>)> {
    let (data, mut machine, bytes) = (tempfile::tempdir().unwrap(), WORLD.images[sender].boot(), b"firmware");
    let (depot, mut blobs) = (Depot::new(data.path()), Blobs::default());
    let mut draft = depot.draft().unwrap();
    draft.write_all(bytes).unwrap();
    let (content, length) = depot.ingest(draft).unwrap();
    let list = depot.list(&content).unwrap();
    machine.node.handle_push(&"firmware:1".parse().unwrap(), Proof::of(&list), length).unwrap();
    machine.turn();
    blobs.add(list.clone().into());
    let pieces = [(Part::Hashed, &list[..]), (Part::Data, bytes)];
    let pieces =
        pieces.map(|(part, bytes)| (PLAIN_PARCEL, encode(&whole(Item::Artifact(content), part, bytes))));
    let named = author::parts_of(&machine, reader).into_iter().chain(pieces);
    [(BLOB, list)].into_iter().chain(named.map(|(tag, part)| (tag, blobs.stand_in(&part)))).collect()
}

pub fn seeds() -> Vec<Seed> {
    let mut seeds = Vec::new();
    for (mode, (sender, recipient)) in (0..).zip(PAIRS) {
        let (reader, machine) = (&WORLD.images[recipient], WORLD.images[sender].boot());
        let word = machine.node.plan_bundle(&reader.identity.grant.seat.name, &[], true).unwrap().word;
        let floor = author::floor_part(1, 1, &reader.boot().node, &machine.identity);
        let job = *WORLD.images[world::ANN].jobs.first().unwrap();
        let log = [(0, "output"), (6, "")].map(|(offset, text)| {
            (
                PLAIN_PARCEL,
                encode(&Parcel::Log { owner: machine.identity.grant.key, job, offset, packed: text.into() }),
            )
        });
        let mut inputs = vec![
            artifact(sender, &reader.identity),
            log.into(),
            vec![(WORD, encode(&word)), (RECORD, vec![1, 5, 0]), floor],
            vec![(HARM, vec![0, 200, 0, 1])],
        ];
        inputs
            .extend(world::episodes(sender).iter().take(3).map(|it| author::parts_of(it, &reader.identity)));
        seeds.extend(inputs.into_iter().map(|input| (mode, parts::join(input))));
    }
    seeds.extend(golden("Parcel").into_iter().map(|parcel| (0, parts::join([(PARCEL, parcel)]))));
    seeds
}
