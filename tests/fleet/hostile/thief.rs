//! A peer that holds a valid edge key, and speaks the wire as it pleases.

use outstation::actors::greeting::{Greeted, as_dialer, as_mate};
use outstation::engine::effect::Gap;
use outstation::engine::replication::checkpoint::Packer;
use outstation::home::Home;
use outstation::link::Endpoint;
use outstation::model::codec::{decode, encode};
use outstation::model::floor::Floor;
use outstation::model::frame::*;
use outstation::model::grant::{Credential, Grant, Identity, Role, Seat, SignedGrant};
use outstation::model::id::{Hash, Incarnation, PublicKey, RunId};
use outstation::model::job::JobId;
use outstation::model::marks::Marks;
use outstation::model::name::Name;
use outstation::model::plan::{Assignment, Header, Owner, Pins, Plan, PlannedTarget, Root, Source};
use outstation::model::record::{Opening, Payload, Record};
use outstation::model::stream::{Audience, Position, Span, StreamId};
use outstation::model::time::{Period, WallTime};
use outstation::model::work::Submitted;
use serde_json::json;

use super::{Before, MIB, soon};
use crate::harness::{NOTE, Node, Sandbox, assert_holds, noise};

const START: Position = Position { incarnation: Incarnation(1), count: 0 };

/// A hub, a site `shop` with the thief and its mate, and a site `other`. The task `t` has run on the mate.
struct Scene {
    sandbox: Sandbox,
    hub: Node,
    mate: Node,
    other: Node,
    thief: Identity,
    task: Vec<u8>,
    endpoint: Endpoint,
}

struct Line(Greeted);

fn identity_of(node: &Node) -> Identity {
    Home::new(node.data.clone()).identity().unwrap().unwrap()
}

fn orders(site: &'static str) -> Audience {
    Audience::Orders(Name::fixed(site))
}

impl Scene {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let (hub, thief) = (sandbox.hub(), sandbox.folder("thief"));
        let (mate, other) = (hub.enrol_behind("mate", "--site shop", &hub), hub.edge("other"));
        thief.ok(&format!("join {}", hub.ok("invite thief --site shop")));
        hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
        hub.ok("run t --target mate");
        let thief = identity_of(&thief);
        let manifest = outstation::manifest::load(&[sandbox.path("applied.yaml")]).unwrap();
        let task = manifest.documents[0].definition.to_bytes();
        Self { endpoint: Endpoint::bind(&thief.key, None).unwrap(), sandbox, hub, mate, other, thief, task }
    }

    async fn dial(&self, node: &Node) -> Line {
        let connection =
            soon(self.endpoint.dial(&node.address.unwrap().to_string(), &Default::default())).await;
        let greeted = soon(as_dialer(connection, &self.thief)).await.unwrap();
        greeted.connection.trust();
        Line(greeted)
    }

    /// Why the hub closed the connection.
    async fn refusal(&self, frame: Vec<u8>) -> String {
        let mut line = self.dial(&self.hub).await;
        let _ = line.0.writer.send(&[frame]).await;
        soon(line.0.connection.closed()).await
    }

    /// A stream's first span, signed with the thief's key.
    fn span(&self, stream: StreamId, credential: &Credential, records: &[Record]) -> Frame {
        let opening =
            Record::Opening(Box::new(Opening { parents: Vec::new(), credential: credential.clone() }));
        let records: Vec<_> = [&opening].into_iter().chain(records).map(|it| it.seal(WallTime(1))).collect();
        let gap = Gap { stream: stream.clone(), after: START, through: records.len() as u64 };
        let mut packer = Packer::new(&self.thief.fleet, &self.thief.key, &gap);
        packer.take(Span { stream, after: START, previous: Hash::default(), records, signature: None });
        Frame::Records(Box::new(packer.finish().0.remove(0)))
    }

    fn own(&self, audience: Audience) -> StreamId {
        StreamId { audience, author: self.thief.grant.key }
    }

    /// A run of `t` on this node, as the hub would plan it.
    fn run_on(&self, node: &Node) -> Record {
        let Grant { key, seat: Seat { name, .. }, .. } = identity_of(node).grant;
        let definition = Hash::of(&self.task);
        let pins = Pins { definition, tasks: Vec::new(), artifacts: Default::default() };
        let (params, source) = (Default::default(), Source::Named);
        let (kind, properties) = ("node".into(), Default::default());
        let mut plan = Plan {
            header: Header { name: Name::fixed("t"), pins, params, group: None, source, rank: 9, by: None },
            owners: vec![Owner { name: name.clone(), key: Some(key) }],
            targets: vec![PlannedTarget { name, kind, parent: None, owner: 0, properties }],
            roots: vec![Root { target: 0, wave: 0 }],
            assignments: vec![Assignment { ordinal: 0, root: 0, step: 0, target: 0, waits: [].into() }],
            gates: Vec::new(),
        };
        let nonce = Hash(key.0).prefix();
        Record::Submitted(Submitted { nonce, plan: Payload::Inline(plan.encode().into()) })
    }

    fn assert_nothing_ran_and_all_works(&self) {
        assert_eq!(self.sandbox.ran(), ["t"]);
        self.hub.ok("run t --target hub --target mate --target other");
        assert_eq!(self.sandbox.ran().len(), 4);
    }
}

impl Line {
    async fn send(&mut self, frames: &[Frame]) {
        soon(self.0.writer.send(&Vec::from_iter(frames.iter().map(encode)))).await.unwrap();
    }

    async fn until(&mut self, is_last: impl Fn(&Frame) -> bool) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !frames.last().is_some_and(&is_last) {
            frames.push(decode(&soon(self.0.reader.recv(FRAME_BYTES)).await.unwrap()).unwrap());
        }
        frames
    }

    /// Returns once the node has dealt with them, with what it said meanwhile.
    async fn tell(&mut self, frames: &[Frame]) -> Vec<Frame> {
        self.send(frames).await;
        self.send(&[Frame::Flush]).await;
        self.until(|frame| *frame == Frame::Stored).await
    }

    /// All that the node sends a peer who claims to hold only these tips.
    async fn spans(&mut self, tips: Vec<Tips>) -> Vec<PackedSpan> {
        self.send(&[Frame::Tips { round: 0, tips }, Frame::Sync(1)]).await;
        let frames = self.until(|frame| *frame == Frame::Synced(1)).await;
        frames
            .into_iter()
            .filter_map(|it| if let Frame::Records(span) = it { Some(*span) } else { None })
            .collect()
    }
}

#[tokio::test]
async fn forged_and_replayed_frames_run_nothing() {
    let scene = Scene::new();
    let (thief, hub) = (&scene.thief, identity_of(&scene.hub));
    let before = [&scene.hub, &scene.mate].map(Before::of);
    let runs = [scene.run_on(&scene.hub), scene.run_on(&scene.other)];
    let grant = Grant {
        seat: Seat { role: Role::Hub, ..thief.grant.seat.clone() },
        issuer: thief.fleet,
        ..thief.grant
    };
    let promoted = Credential { grant: SignedGrant::new(&thief.fleet, &grant, &thief.key), issuer: None };
    let hubs = |audience| StreamId { audience, author: hub.grant.key };
    let everything = Marks::from_iter([Position { count: u32::MAX.into(), ..START }]);
    let forgeries = [
        (scene.span(hubs(orders("shop")), &hub.credential, &runs), "not its author's"),
        (scene.span(scene.own(orders("other")), &thief.credential, &runs), "may not write"),
        (
            scene.span(scene.own(Audience::Reports(Name::fixed("other"))), &thief.credential, &[]),
            "may not write",
        ),
        (scene.span(scene.own(Audience::Fleet), &thief.credential, &runs), "may not write"),
        (scene.span(scene.own(Audience::Fleet), &hub.credential, &runs), "may not write"),
        (scene.span(scene.own(Audience::Fleet), &promoted, &runs), "may not write"),
        (
            Frame::Floor(Floor::new(thief, hubs(Audience::Fleet), everything, Vec::new()).into()),
            "not its author's",
        ),
    ];
    for (frame, reason) in forgeries {
        assert_holds(scene.refusal(encode(&frame)).await, reason);
    }

    let mut line = scene.dial(&scene.hub).await;
    let heard = line.spans(Vec::new()).await;
    let own = scene.span(scene.own(orders("shop")), &thief.credential, &runs);
    let mut replay: Vec<Frame> =
        heard.iter().map(|it| Frame::Records(it.clone().into())).chain([own]).collect();
    let streams =
        heard.iter().map(|it| (it.stream.clone(), it.after)).chain([(scene.own(orders("shop")), START)]);
    let cleared =
        streams.map(|(stream, at)| Holding { stream, positions: vec![Position { count: u64::MAX, ..at }] });
    replay.extend([Frame::Cleared(cleared.collect(), Period::days(1)), Frame::Confirmed(Period::days(1))]);
    for mut line in [line, scene.dial(&scene.mate).await] {
        for _ in 0..20 {
            line.tell(&replay).await;
        }
    }
    let moved = heard.iter().find(|span| span.stream.audience == orders("shop")).unwrap();
    let moved = PackedSpan { stream: hubs(Audience::Fleet), ..moved.clone() };
    assert_holds(scene.refusal(encode(&Frame::Records(moved.into()))).await, "not its author's");

    assert_eq!(scene.hub.column("runs", "state"), ["pending", "pending", "completed"]);
    assert_eq!(scene.other.json("runs"), json!([]));
    scene.assert_nothing_ran_and_all_works();
    before[0].assert_unharmed(&scene.hub, 32 * MIB);
    before[1].assert_unharmed(&scene.mate, 32 * MIB);
}

#[tokio::test]
async fn asking_for_another_sites_streams_blobs_and_output_gets_nothing() {
    let scene = Scene::new();
    scene.sandbox.write("private.sh", "#!/bin/sh\necho private");
    let run: RunId = scene.other.json("run --script private.sh")["id"]
        .as_str()
        .map(|it| RunId(it.parse().unwrap()))
        .unwrap();
    scene.other.sync();
    assert_holds(scene.hub.ok(&format!("logs {run}")), "private");
    let (owner, item) =
        (identity_of(&scene.other).grant.key, Item::Blob(Hash::of(b"#!/bin/sh\necho private")));
    let theirs = StreamId { audience: orders("other"), author: owner };
    let holding = Holding { stream: theirs.clone(), positions: vec![START] };

    let mut line = scene.dial(&scene.hub).await;
    let heard = line.spans(vec![Tips { holding: holding.clone(), floors: Vec::new() }]).await;
    assert!(
        !heard.is_empty() && heard.iter().all(|span| scene.thief.grant.seat.reads(&span.stream.audience))
    );
    let naming = Record::Submitted(Submitted { nonce: [1; 16], plan: Payload::Blob(item.hash()) });
    let ask = LogAsk { owner, job: JobId { run, ordinal: 0, number: 1 }, offset: 0, via: Vec::new() };
    let questions = [
        Frame::Puzzled(theirs),
        Frame::Heads(holding),
        scene.span(scene.own(orders("shop")), &scene.thief.credential, &[naming]),
        Frame::Want(vec![Ask { item, part: Part::Hashed, ranges: vec![0..9, 9..99] }]),
        Frame::AskLog { ticket: 1, ask },
    ];
    let answers = line.tell(&questions).await;
    assert!(answers.contains(&Frame::Lacking(item)), "{answers:?}");
    assert!(!answers.iter().any(|it| matches!(it, Frame::Heads(_) | Frame::Offer(_))), "{answers:?}");
    let bulk: Bulk = decode(&soon(line.0.connection.recv_bulk(FRAME_BYTES)).await.unwrap()).unwrap();
    assert_eq!(bulk, Bulk::Log { ticket: 1, packed: None });
    let connection = scene.endpoint.dial(&scene.hub.address.unwrap().to_string(), &Default::default()).await;
    assert!(as_mate(connection, &scene.thief).await.is_err(), "it has no part in the hub's group");
}

#[tokio::test]
async fn oversized_truncated_and_garbled_frames_crash_nothing_and_take_bounded_memory() {
    let scene = Scene::new();
    let before = [&scene.hub, &scene.mate].map(Before::of);
    let valid = scene.span(scene.own(orders("shop")), &scene.thief.credential, &[scene.run_on(&scene.mate)]);
    let (whole, Frame::Records(span)) = (encode(&valid), valid) else { unreachable!() };

    assert_holds(scene.refusal(vec![0; FRAME_BYTES + 1]).await, "over the limit");
    let mut bomb = zstd::stream::Encoder::new(Vec::new(), 1).unwrap();
    std::io::copy(&mut std::io::Read::take(std::io::repeat(0), 256 * MIB), &mut bomb).unwrap();
    let bomb = PackedSpan { records: bomb.finish().unwrap().into(), ..*span };
    assert_holds(scene.refusal(encode(&Frame::Records(bomb.into()))).await, "does not decompress");
    // `Tips`, with a length that it does not keep to.
    assert_holds(scene.refusal(encode(&(1_u8, 0_u8, u64::MAX))).await, "malformed");
    for end in (0..whole.len()).step_by(whole.len() / 12) {
        assert_holds(scene.refusal(whole[..end].to_vec()).await, "malformed");
    }
    // Each kind of frame, with noise behind it.
    for kind in 0..24 {
        let mut line = scene.dial(&scene.hub).await;
        let garbled = (0..8)
            .map(|seed| [kind].into_iter().chain(noise(seed, 300).into_iter().map(|it| it % 4)).collect());
        let _ = line.0.writer.send(&Vec::from_iter(garbled.chain([vec![u8::MAX]]))).await;
        soon(line.0.connection.closed()).await;
    }
    let connection = scene.endpoint.dial(&scene.mate.address.unwrap().to_string(), &Default::default()).await;
    let mut group = as_mate(connection, &scene.thief).await.unwrap();
    let calls = (0..100).map(|ticket: u64| encode(&(0_u8, ticket, noise(ticket, 1000))));
    group.writer.send(&Vec::from_iter(calls.chain([vec![u8::MAX]]))).await.unwrap();
    assert_holds(soon(group.connection.closed()).await, "malformed");

    // Well-formed frames that unpack to eight times their size, and that a node might be led to keep.
    let mut line = scene.dial(&scene.hub).await;
    let stream = |number| StreamId { audience: Audience::Fleet, author: PublicKey([number; 32]) };
    let holding = |number, count| {
        let positions = (0..count).map(|it| Position { incarnation: Incarnation(it), count: 1 }).collect();
        Holding { stream: stream(number), positions }
    };
    let tips = (0..40).map(|number| Tips { holding: holding(number, 0), floors: Vec::new() });
    line.tell(&[Frame::Tips { round: 0, tips: tips.collect() }]).await;
    for number in 0..40 {
        let large = holding(number, 60_000);
        line.tell(&[Frame::Heads(large.clone()), Frame::Cleared(vec![large], Period(0))]).await;
    }
    // It asks, and never reads.
    let ask = Ask { item: Item::Blob(Hash::default()), part: Part::Hashed, ranges: Vec::new() };
    let asks = vec![encode(&Frame::Want(vec![ask; 64])); 100];
    let flood = async { while line.0.writer.send(&asks).await.is_ok() {} };
    soon(flood).await;
    assert_holds(soon(line.0.connection.closed()).await, "more than it reads");

    scene.assert_nothing_ran_and_all_works();
    before[0].assert_unharmed(&scene.hub, 32 * MIB);
    before[1].assert_unharmed(&scene.mate, 32 * MIB);
}
