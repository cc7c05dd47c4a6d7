//! What an edge's own, well-signed records can and cannot do.

use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{RunState, State};
use outstation::model::allowance::Allowance;
use outstation::model::artifact::Artifact;
use outstation::model::codec;
use outstation::model::definition::{Definition, Kind, Target};
use outstation::model::edit::{Edit, Namespace, SiteCopy, Subject, Value};
use outstation::model::frame::Item;
use outstation::model::grant::{Credential, Grant, Role, Seat, SignedGrant};
use outstation::model::id::{Hash, Incarnation, Proof, PublicKey, RequestId, RunId};
use outstation::model::record::{Payload, Record};
use outstation::model::stream::Audience;
use outstation::model::work::{Action, Phase, Progress, Request, Status, Submitted};

use super::shops;
use crate::fleet::{Fleet, name, period};

fn edit(what: &str, kind: Kind, body: Payload, generation: u64) -> Edit {
    let version = codec::decode(&codec::encode(&(generation, vec![(generation, Incarnation(1))]))).unwrap();
    Edit {
        subject: Subject::definition(kind.into(), &name(what)),
        version,
        value: Value::Defined { kind, body },
    }
}

fn inline(definition: &Definition) -> Payload {
    Payload::Inline(definition.to_bytes().into())
}

pub fn target(what: &str, node: &str, generation: u64) -> Record {
    let target = Target { kind: "till".into(), node: Some(name(node)), ..Target::default() };
    Record::Edit(edit(what, Kind::Target, inline(&Definition::Target(target)), generation))
}

fn orders() -> Audience {
    Audience::Orders(name("a"))
}

/// `a` has written to its orders.
fn thief(yaml: &str) -> Fleet {
    let mut fleet = shops(yaml);
    fleet.apply("a", "{kind: task, name: own, run: ok}");
    fleet
}

fn body(fleet: &mut Fleet, node: &str, work: &str) -> Hash {
    let known = fleet.node(node).known();
    match known.catalog.definition(Namespace::Work, &name(work), &known.me.seat.scope()) {
        Some((_, Payload::Blob(hash))) => *hash,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_edge_defines_orders_reports_and_grants_nothing_for_another_site() {
    let mut fleet = thief("{kind: workflow, name: w, overlap: refuse, steps: [{name: s, run: sleep 1h}]}");
    let run = fleet.run("hub", "w", &["south"]);
    let plan = |fleet: &mut Fleet, root| {
        let mut plan = fleet.node("hub").plan_run(Fleet::request("w", &[root])).unwrap().plan;
        Payload::Inline(plan.encode().into())
    };
    let plans = [plan(&mut fleet, "s1"), plan(&mut fleet, "hub")];
    let identity = fleet.machine("a").identity.clone();
    let seat = Seat::new(name("mole"), name("b"), Role::Edge);
    let grant = Grant { key: PublicKey([1; 32]), seal_key: [0; 32], seat, issuer: identity.grant.key };
    let grant = SignedGrant::new(&identity.fleet, &grant, &identity.key);
    let Record::Edit(taken) = target("s1", "a", 9) else { unreachable!() };
    let forged = [
        Record::Granted(Box::new(Credential { grant, issuer: Some(identity.credential.grant) })),
        target("planted", "b", 9),
        Record::SiteCopy(SiteCopy { revision: 9, edit: taken.clone() }),
        Record::Edit(taken),
        Record::Request(Request { run, id: RequestId(1), action: Action::Cancel, by: None }),
    ];
    let runs = plans
        .into_iter()
        .zip(1..)
        .map(|(plan, nonce)| Record::Submitted(Submitted { nonce: [nonce; 16], plan }));
    fleet.forge("a", orders(), forged.into_iter().chain(runs));
    let status = Status { serial: 9, phase: Phase::Completed, ..Status::default() };
    fleet.forge("a", Audience::Reports(name("a")), [Record::Progress(Progress { run, ordinal: 0, status })]);

    assert!(
        fleet.node("hub").runs().contains(RunId::derive(&identity.grant.key, &[1; 16])),
        "they have arrived"
    );
    assert_eq!(
        (fleet.launched(), fleet.state("hub", run, "s@south")),
        (vec!["s@south".into()], State::Running)
    );
    let known = fleet.node("hub").known();
    assert!(known.members.named("mole").is_none() && known.inventory().find("planted").is_none());
    assert_eq!(known.inventory().named("s1").unwrap().owner, name("b"));
    fleet.run("hub", "w", &["s1", "hub"]);
    assert_eq!(fleet.launches.len(), 3, "its runs hold up none");
}

#[test]
fn an_edge_cannot_use_up_the_versions_of_a_fleet_wide_name() {
    let mut fleet = thief("{kind: task, name: t, run: ok}");
    let own = Payload::Blob(body(&mut fleet, "a", "own"));
    fleet.forge("a", orders(), [Record::Edit(edit("t", Kind::Task, own, u64::MAX))]);
    for status in 1..=4 {
        fleet.apply("hub", &format!("{{kind: task, name: t, run: exit {status}}}"));
        assert_eq!((body(&mut fleet, "b", "t"), fleet.alarms("b")), (body(&mut fleet, "hub", "t"), vec![]));
    }
}

#[test]
fn knowing_the_hash_of_another_sites_blob_or_artifact_does_not_get_it() {
    let mut fleet = thief("{kind: task, name: fetch, run: ok, artifacts: [loot:1]}");
    let manifest = "{kind: task, name: private, run: ok, files: [payload.txt]}";
    fleet.apply("b", manifest);
    let (definition, file) = (body(&mut fleet, "b", "private"), Hash::of(manifest.as_bytes()));
    let content = fleet.push("b", "ledger:1");
    fleet.order("hub", |hub| hub.handle_artifact_request(&"ledger:1".parse().unwrap()));
    let items = [Item::Blob(definition), Item::Blob(file), Item::Artifact(content)];
    assert!(items.iter().all(|item| fleet.node("hub").holds(*item)));

    let label = inline(&Definition::Artifact(Artifact { serial: 1, content, bytes: 1 }));
    let forged = [
        Record::Edit(edit("loot", Kind::Task, Payload::Blob(definition), 1)),
        Record::Edit(edit("more", Kind::Task, Payload::Blob(file), 1)),
        Record::Edit(edit("loot:1", Kind::Artifact, label, 1)),
        Record::Possession(items.map(|item| Proof(item.hash().0)).to_vec()),
    ];
    fleet.forge("a", orders(), forged);
    assert!(fleet.try_run("hub", "loot", &["a"]).is_err() && fleet.try_run("hub", "fetch", &["a"]).is_err());
    fleet.carry("a", "hub");
    fleet.carry("hub", "a");
    let seat = fleet.machine("a").seat().clone();
    for item in items {
        assert!(
            !fleet.node("a").holds(item) && !fleet.node("hub").known().blobs.readable_by(&item.hash(), &seat)
        );
    }
}

#[test]
fn a_site_gets_back_what_it_has_had_also_if_another_site_has_the_same() {
    let mut fleet = Fleet::with_edges(&["a", "b"]);
    for node in ["b", "a"] {
        fleet.apply(node, "{kind: task, name: t, run: ok, files: [payload.txt], artifacts: [image:1]}");
        fleet.push(node, "image:1");
    }
    fleet.join_edge("mate", "a");
    fleet.pass("1s");
    let run = fleet.run("mate", "t", &[]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn a_receipt_that_waits_for_a_definition_raises_an_alarm_until_it_comes() {
    let mut fleet = Fleet::with_edges(&["a"]);
    fleet.keep_for("1h");
    let allow = |fleet: &mut Fleet, allowance| {
        let (id, _) = fleet.network.connections()[0];
        fleet.at("hub", |hub| hub.handle_allowance(id, allowance));
    };
    allow(&mut fleet, Allowance::NoBlobs);
    fleet.apply("a", "{kind: task, name: t, run: ok}");
    fleet.pass("30m");
    assert_eq!(fleet.alarms("hub"), []);
    fleet.pass("1h");
    assert_eq!(fleet.alarms("hub"), [AlarmKind::Receipt]);
    allow(&mut fleet, Allowance::Everything);
    fleet.pass("1s");
    assert_eq!(fleet.alarms("hub"), []);
}

#[test]
fn a_token_expires_at_its_issuer_also_while_that_is_off_or_its_clock_is_set_back() {
    for (passes, clock) in
        [("2h", Some("2020-01-01T00:00:00Z")), ("0s", Some("2028-01-01T00:00:00Z")), ("59m", None)]
    {
        let mut fleet = Fleet::new(0);
        let seat = Seat::new(name("a"), name("a"), Role::Edge);
        fleet.order("hub", |hub| hub.handle_invite(&[1; 16], seat, period("1h")));
        clock.into_iter().for_each(|time| fleet.set_clock("hub", time));
        fleet.reboot("hub");
        fleet.pass(passes);
        let joined = fleet.at("hub", |hub| hub.handle_join(PublicKey([2; 32]), &[1; 16], [0; 32]));
        assert_eq!(joined.err().map(|it| it.message), clock.map(|_| "the token has expired".to_owned()));
    }
}
