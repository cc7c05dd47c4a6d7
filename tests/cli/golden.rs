//! bincode misreads an added or swapped field silently, so the bytes of every stored and sent type are frozen.
//!
//! proto/golden.txt only ever gains lines.

use bytes::Bytes;
use data_encoding::HEXLOWER;
use ed25519_dalek::{Signature, SigningKey};
use outstation::model::allowance::Allowance;
use outstation::model::artifact::Chunks;
use outstation::model::bundle::{Parcel, Word};
use outstation::model::codec::{decode, encode};
use outstation::model::definition::Kind;
use outstation::model::edit::{Edit, Namespace, SiteCopy, Subject, Value, Version};
use outstation::model::entry::{Entry, Note, Timetable};
use outstation::model::floor::Floor;
use outstation::model::frame::*;
use outstation::model::grant::Identity;
use outstation::model::id::*;
use outstation::model::job::{JobId, Question};
use outstation::model::marks::Marks;
use outstation::model::name::Name;
use outstation::model::record::{Opening, Payload, Presence, Record};
use outstation::model::recovery::{Provenance, RollCall, Twins};
use outstation::model::revocation::{Kept, Revocation, Tag};
use outstation::model::scaleset::{RemoteOrder, SetOrder};
use outstation::model::secret::{Edition, Exposure, Sealed, SealedValue, Secret, SecretKey};
use outstation::model::site::*;
use outstation::model::stream::{Audience, Position, Span, StreamId};
use outstation::model::time::{Now, Period, SteadyTime, WallTime};
use outstation::model::token::{Application, Token};
use outstation::model::user::*;
use outstation::model::work::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

const AT: Position = Position { incarnation: Incarnation(300), count: 2 };
const HASH: Hash = Hash([3; 32]);
const KEY: PublicKey = PublicKey([4; 32]);
const RUN: RunId = RunId(Uuid::from_u128(5));
const BOOT: BootId = BootId(Uuid::from_u128(6));
const BYTES: Bytes = Bytes::from_static(b"bytes");
const JOB: JobId = JobId { run: RUN, ordinal: 7, number: 8 };

fn name() -> Name {
    Name::fixed("shop")
}

fn identity() -> Identity {
    let [root, key] = [1, 2].map(|byte| SigningKey::from_bytes(&[byte; 32]));
    Identity::found(root, key, [9; 32], Name::fixed("hub"), name())
}

fn user() -> User {
    let person = Person { key: KEY, name: Name::fixed("ana"), role: UserRole::Approver };
    User { person, sites: vec![name()], issuer: identity().grant.key }
}

fn stream() -> StreamId {
    StreamId { audience: Audience::Orders(name()), author: KEY }
}

fn holding() -> Holding {
    Holding { stream: stream(), positions: vec![AT] }
}

fn floor() -> Box<Floor> {
    Box::new(Floor::new(&identity(), stream(), Marks::from_iter([AT]), vec![AT]))
}

fn signature() -> Signature {
    Signature::from_bytes(&[10; 64])
}

fn packed() -> Box<PackedSpan> {
    Box::new(PackedSpan {
        stream: stream(),
        after: AT,
        previous: HASH,
        records: BYTES,
        signature: signature(),
    })
}

fn piece() -> Piece {
    Piece { item: Item::Artifact(HASH), part: Part::Data, offset: 11, last: true, packed: BYTES }
}

fn word() -> Word {
    Word { heads: vec![holding()], artifacts: vec![HASH], wanted: vec![Item::Blob(HASH)] }
}

fn revocation() -> Revocation {
    let branch =
        (Tag::of_branch(&stream(), AT.incarnation), Kept { pruned: 1, head: 2, hash: Some([3; 16]) });
    let grant = (Tag::of_grant(&identity().grant), Kept::default());
    Revocation::parts(KEY, true, [branch, grant].into()).remove(0).signed_by(&identity().root.unwrap())
}

fn records() -> Vec<Record> {
    let (credential, values) = (identity().credential, || [("k".to_owned(), "v".to_owned())].into());
    let edit = |subject, value| Edit { subject, version: Version::after([], Incarnation(12)), value };
    let defined = Value::Defined { kind: Kind::Workflow, body: Payload::Blob(HASH) };
    let switch = Value::Switch { on: true, declared: false };
    let request = |action| Record::Request(Request { run: RUN, id: RequestId(13), action, by: None });
    let edition = Edition { generation: 1, local: 2, lock: [3; 32] };
    let sealed = Sealed { encapsulated: [4; 32], bytes: BYTES };
    let asked = StatusRef { ordinal: 1, serial: 2 };
    let question = Some(Question::new("go?".to_owned(), None, None));
    let detail =
        Detail { reason: "r".into(), tail: "t".into(), outputs: values(), question, boot: Some(BOOT) };
    let status = Status {
        serial: 1,
        phase: Phase::Failed,
        jobs: 2,
        attempts: 3,
        forgiven: 4,
        unreachable: 5,
        exit_code: Some(6),
        detail: detail.boxed(),
    };
    vec![
        Record::Opening(Box::new(Opening { parents: vec![(AT, HASH)], credential: credential.clone() })),
        Record::Granted(Box::new(credential)),
        Record::Presence(Presence {
            serial: 1,
            version: "1".into(),
            addresses: vec!["a:1".into()],
            alarms: ["clock".into()].into(),
            zone: Some("z".into()),
        }),
        Record::Receipt(vec![holding()]),
        Record::Filler(()),
        Record::Revoked(Box::new(revocation())),
        Record::Possession(vec![Proof::of(&BYTES)]),
        Record::Edit(edit(Subject::definition(Namespace::Work, &name()), defined)),
        Record::SiteCopy(SiteCopy {
            revision: 2,
            edit: edit(Subject::step_active(&name(), &name()), switch),
        }),
        Record::Submitted(Submitted { nonce: [14; 16], plan: Payload::Inline(BYTES) }),
        Record::Order(Order { nonce: [14; 16], wave: 1, assignments: 2, plan: Payload::Blob(HASH) }),
        Record::Released(Released { run: RUN, wave: 1 }),
        request(Action::Cancel),
        request(Action::Pause),
        request(Action::Abort { reason: "r".into(), roots: vec![(1, 2)] }),
        request(Action::Lift(vec![RequestId(1)])),
        request(Action::Retry(vec![asked])),
        request(Action::Decide { asked, approve: true }),
        Record::Request(Request {
            run: RUN,
            id: RequestId(13),
            action: Action::Cancel,
            by: Some(user().person),
        }),
        Record::UserAdded(Box::new(user())),
        Record::Act(Box::new(Act {
            serial: 1,
            by: Some(user().person),
            action: "a".into(),
            subject: "s".into(),
            run: Some(RUN),
            sites: vec![name()],
            failure: Some("f".into()),
        })),
        Record::Relayed(Relayed {
            run: RUN,
            stretch: Stretch { first: 1, count: 2 },
            knowledge: 3,
            signal: Signal::FAILED,
            outputs: vec![StepOutputs { ordinal: 4, step: 5, target: name(), values: values() }],
        }),
        Record::Founding(Founding {
            group: GroupId { epoch: 1, at: WallTime(2), founder: KEY },
            without: vec![name()],
        }),
        Record::Bulletin(Bulletin { topic: Topic::Service(name()), version: (Fence(1), 2), json: BYTES }),
        Record::RollCall(RollCall::Call(1)),
        Record::RollCall(RollCall::Echo(1, WallTime(2))),
        Record::Twins(Twins { serial: 1, live: true, elder: Some(WallTime(2)) }),
        Record::Stance(Stance { run: RUN, serial: 2, cancelled: true }),
        Record::Progress(Progress { run: RUN, ordinal: 9, status }),
        Record::Answer(Answer { run: RUN, request: RequestId(1), refusal: Some("no".into()) }),
        Record::SetOrder(Box::new(RemoteOrder {
            serial: 3,
            set: name(),
            generation: 2,
            order: SetOrder::Scale(4),
        })),
        Record::Secret(Box::new(Secret {
            name: name(),
            edition,
            value: Some(SealedValue { tag: [5; 16], sealed: sealed.clone() }),
        })),
        Record::SecretKey(Box::new(SecretKey { name: name(), edition, holder: KEY, sealed })),
        Record::Exposed(Exposure { tag: [5; 16], holder: KEY }),
    ]
}

fn frames() -> Vec<Frame> {
    let item = Item::Blob(HASH);
    vec![
        Frame::Digest { round: 1, digest: [2; 16] },
        Frame::Tips { round: 1, tips: vec![Tips { holding: holding(), floors: vec![[2; 8]] }] },
        Frame::Puzzled(stream()),
        Frame::Heads(holding()),
        Frame::Floor(floor()),
        Frame::Records(packed()),
        Frame::Flush,
        Frame::Stored,
        Frame::Cleared(vec![holding()], Period(1)),
        Frame::Confirm,
        Frame::Confirmed(Period(1)),
        Frame::Want(vec![Ask { item, part: Part::Hashed, ranges: vec![1..2, 3..4] }]),
        Frame::Unwant(item),
        Frame::Lacking(item),
        Frame::Offer(item),
        Frame::Reaches(vec![Reach { key: KEY, allowance: Allowance::Everything, current: true }]),
        Frame::Rest,
        Frame::Rouse,
        Frame::Unsure,
        Frame::Sync(1),
        Frame::Synced(1),
        Frame::AskLog { ticket: 1, ask: LogAsk { owner: KEY, job: JOB, offset: 2, via: vec![KEY] } },
    ]
}

fn entries() -> Vec<Entry> {
    let records = vec![Record::Filler(()).seal(WallTime(1))];
    vec![
        Entry::Clock(Now { wall: WallTime(1), steady: SteadyTime(2) }),
        Entry::Span(Span {
            stream: stream(),
            after: AT,
            previous: HASH,
            records,
            signature: Some(signature()),
        }),
        Entry::Blob { hash: HASH, bytes: BYTES },
        Entry::Note(Note::ClockTrusted),
        Entry::Floor(floor()),
    ]
}

fn notes() -> Vec<Note> {
    let timetable = Timetable { schedule: name(), cron: "c".into(), zone: "z".into() };
    vec![
        Note::Started { boot: BOOT, uptime: Period(1) },
        Note::Runner(RunnerId(Uuid::from_u128(1))),
        Note::Invited {
            secret: HASH,
            seat: identity().grant.seat,
            expires: Now { wall: WallTime(1), steady: SteadyTime(2) },
        },
        Note::Redeemed { secret: HASH, key: KEY },
        Note::Cleared { stream: stream(), through: AT },
        Note::Fired { timetable, through: Some(WallTime(1)) },
        Note::Soaking { run: RUN, wave: 1 },
        Note::Swept { stream: stream(), through: Marks::from_iter([AT]) },
        Note::GroupLog(1, LogWrite { whole: true, json: BYTES }),
        Note::Memo("k".into(), Some(Memo { artifacts: vec![HASH], json: BYTES })),
        Note::Provenance(Provenance::Original((1, 2))),
        Note::Provenance(Provenance::SetBack((1, 2))),
        Note::Provenance(Provenance::Current),
        Note::Member(identity().grant),
        Note::Word { key: KEY, word: word() },
    ]
}

fn parcels() -> Vec<Parcel> {
    vec![
        Parcel::From(Box::new(identity().credential), word()),
        Parcel::Floor(floor()),
        Parcel::Records(packed()),
        Parcel::Piece(piece()),
        Parcel::Log { owner: KEY, job: JOB, offset: 1, packed: BYTES },
        Parcel::Cleared(vec![holding()]),
        Parcel::Seal(signature()),
    ]
}

fn line(family: &str, value: &impl std::fmt::Debug, bytes: &[u8]) -> String {
    let variant: String = format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect();
    format!("{family}::{variant} {}", HEXLOWER.encode(bytes))
}

fn lines<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(
    family: &str,
    values: Vec<T>,
) -> Vec<String> {
    let both_ways = |value: &T| {
        assert_eq!(decode::<T>(&encode(value)).unwrap(), *value);
        line(family, value, &encode(value))
    };
    values.iter().map(both_ways).collect()
}

#[test]
fn every_type_keeps_its_bytes() {
    let credential = || Box::new(identity().credential);
    let greetings = vec![
        Greeting::Hello(credential()),
        Greeting::Join { secret: [1; 16], seal_key: [2; 32] },
        Greeting::Mate(credential()),
        Greeting::User(Box::new(UserCredential::new(&user(), &identity()))),
        Greeting::Granted(credential()),
        Greeting::Refused("no".into()),
    ];
    let sealed = |record: &Record| {
        let envelope = record.seal(WallTime(1));
        assert_eq!(Record::open(&envelope).as_ref(), Some(record));
        line("Record", record, &encode(&envelope))
    };
    let token = Token { fleet: KEY, issuer: KEY, secret: [1; 16], addresses: Vec::new() };
    let chained = Record::Filler(()).seal(WallTime(1)).chain(&HASH);
    let made = [
        records().iter().map(sealed).collect(),
        vec![format!("Chain {chained}"), format!("RunId {}", RunId::derive(&KEY, &[1; 16]).assignment(2))],
        vec![format!("Hash {}", Hash::of(&BYTES)), format!("Chunk {}", Chunks::hash(&BYTES))],
        vec![format!("Application {}", Application::new(&token, KEY, [3; 32]))],
        lines("Greeting", greetings),
        lines("Frame", frames()),
        lines("Bulk", vec![Bulk::Piece(piece()), Bulk::Log { ticket: 1, packed: Some(BYTES) }]),
        lines("Entry", entries()),
        lines("Note", notes()),
        lines("Parcel", parcels()),
    ]
    .concat();
    let frozen: Vec<&str> = include_str!("../../proto/golden.txt").lines().collect();
    let changed: Vec<_> = frozen.iter().filter(|line| !made.iter().any(|it| it == *line)).collect();
    assert!(changed.is_empty(), "these formats have changed: {changed:#?}");
    let new: Vec<_> = made.iter().filter(|line| !frozen.contains(&line.as_str())).cloned().collect();
    assert!(new.is_empty(), "add these to proto/golden.txt:\n{}", new.join("\n"));
}

#[test]
fn the_openapi_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/proto/openapi.json");
    let current = format!("{:#}\n", outstation::web::api::document());
    if std::fs::read_to_string(path).unwrap() != current {
        std::fs::write(path, current).unwrap();
        panic!("proto/openapi.json was out of date, and has been written again; review it and commit it");
    }
}
