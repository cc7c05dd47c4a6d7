//! The client with a credential and no data folder.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use outstation::actors::remote::{Unvisited, Visit};
use outstation::admin::messages::AddUser;
use outstation::model::codec::decode;
use outstation::model::id::PublicKey;
use outstation::model::limits::CONNECTIONS_PER_USER;
use outstation::model::name::Name;
use outstation::model::user::{Person, UserRole};

use super::{asking, fleet};
use crate::harness::{HOLD, Sandbox, assert_holds, noise};
use crate::relay::Relay;

#[test]
fn an_admin_does_the_days_work_from_afar() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let ana = hub.user("ana", "--role admin", &hub);
    assert_eq!(sandbox.path("ana.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    sandbox.write("greet.sh", format!("echo begun; {HOLD}; echo ended"));
    ana.apply("{kind: task, name: greet, run: sh greet.sh, files: [greet.sh]}");
    let mut running = ana.spawn("run greet");
    running.await_output("running");
    let run = ana.column("runs", "id").remove(0);
    let mut following = ana.spawn(&format!("logs {run} --follow"));
    following.await_output("begun");
    sandbox.release();
    assert_eq!(following.finish().exits(0).out, "begun\nended\n");
    assert_holds(running.finish().exits(0).out, "of greet completed");
    assert_eq!(hub.column("runs", "user"), ["ana"]);

    sandbox.write("image", noise(1, 2_500_000));
    ana.ok("artifact push image:1 image");
    ana.ok("artifact get image:1 copy");
    sandbox.assert_same("image", "copy");

    // With no --remote it goes to the hub that made the credential.
    assert_holds(sandbox.run("--credential ana.json status").exits(0).out, "hub is the hub");
    for line in ["doctor", "agent", "init --name x", "run applied.yaml", "lease exec l -- true"] {
        ana.run(line).fails(2, "a node's own disk or processes");
    }
    assert!(!sandbox.path(".local").exists());
}

#[test]
fn a_site_that_is_offline_takes_a_user_whom_it_has_never_heard_of() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = fleet(&sandbox);
    hub.apply(&asking("by: [approver]"));
    let run = hub.submit("w --target edge");
    let question = edge.await_state(&run, "confirm", "awaiting_approval");
    edge.link().cut();
    edge.stop();
    edge = edge.with_clock();
    edge.shift_clock(jiff::SignedDuration::from_hours(24 * 4000));
    edge.start();

    let ana = hub.user("ana", "--role approver --site edge", &edge);
    assert!(edge.column("user list", "name").is_empty());
    ana.ok(&format!("approve {question}"));
    assert_eq!(ana.wait(&run), "completed");

    edge.link().heal();
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(hub.assignment(&run, "confirm")["reason"], "approved by ana at edge");
    edge.sync();
    assert_eq!(edge.column("user list", "name"), ["ana"]);
}

#[test]
fn a_credential_works_only_whole_and_only_in_its_own_fleet() {
    let sandbox = Sandbox::new();
    let (hub, other) = (sandbox.hub(), sandbox.folder("other").founded().started());
    let ana = hub.user("ana", "--role viewer", &hub);
    sandbox.user("ana", &other).run("status").fails(1, "not one of this node's fleet");
    ana.run(&format!("status --remote elsewhere@{}", hub.address.unwrap())).fails(1, "and not `elsewhere`");

    hub.user("root", "--role admin", &hub);
    let [mut mixed, admin]: [serde_json::Value; 2] =
        ["ana.json", "root.json"].map(|file| serde_json::from_str(&sandbox.read(file)).unwrap());
    mixed["grant"] = admin["grant"].clone();
    sandbox.write("mixed.json", mixed.to_string());
    sandbox.user("mixed", &hub).run("status").fails(2, "it is damaged");
    sandbox.write("cut.json", &sandbox.read("ana.json")[..200]);
    sandbox.user("cut", &hub).run("status").fails(2, "not what `user add` gave");

    hub.run("user add ana --role admin").fails(1, "there is a user named `ana`");
    hub.run("user add hub --role admin").fails(1, "the name of a node");
    hub.run("user add bo --role admin --out ana.json").fails(2, "cannot write ana.json");
    assert_eq!(hub.column("user list", "name"), ["ana", "root"]);
    hub.run("status --credential ana.json --data hub").fails(2, "both a data folder and a remote node");
}

#[test]
fn the_client_falls_back_to_tcp_and_says_when_nothing_answers() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let (ana, link) = (hub.user("ana", "--role viewer", &hub), Relay::start(hub.address.unwrap()));
    link.block_udp(true);
    assert_eq!(ana.column(&format!("nodes --remote {}", link.addr()), "name"), ["hub"]);
    link.cut();
    ana.run(&format!("wait 0 --timeout 200ms --remote {}", link.addr())).fails(4, "no node answered");
}

#[test]
fn a_wait_outlasts_a_restart_of_the_node() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&format!("{{kind: task, name: t, run: {HOLD}}}"));
    let mut running = hub.user("ana", "--role operator", &hub).spawn("run t");
    running.await_output("running");
    hub.kill();
    hub.start();
    sandbox.release();
    assert_holds(running.finish().exits(0).out, "of t completed");
}

#[test]
fn one_connection_too_many_ends_the_users_oldest() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&asking(""));
    let ana = hub.user("ana", "--role operator", &hub);
    let mut oldest = ana.spawn("run w");
    oldest.await_output("awaiting_approval");
    let line = format!("wait {}", hub.column("runs", "id")[0]);
    let mut others: Vec<_> = (0..CONNECTIONS_PER_USER).map(|_| ana.spawn(&line)).collect();
    oldest.finish().fails(1, "this was the oldest");
    hub.ok(&format!("approve {}", hub.column("approvals", "assignment")[0]));
    others.iter_mut().for_each(|other| drop(other.finish().exits(0)));
}

#[test]
fn each_end_checks_the_others_key_and_chain() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let [key, other] = [1, 2].map(|byte| SigningKey::from_bytes(&[byte; 32]));
    let person = Person { key: PublicKey::of(&key), name: Name::fixed("ana"), role: UserRole::Admin };
    let issued = hub.client().unwrap().ask(AddUser { person, sites: Vec::new() }, None).unwrap();
    let (credential, addresses) =
        (decode(&issued.grant).unwrap(), vec![(None, hub.address.unwrap().to_string())]);
    let visit = Visit { fleet: issued.fleet, key, credential, addresses };
    let refusal = |visit: Visit| match visit.open(Duration::from_secs(30)).unwrap() {
        Ok(_) => String::new(),
        Err(Unvisited::Refused(refusal)) => refusal.message,
        Err(Unvisited::Silence(problem)) => panic!("{problem:?}"),
    };
    assert_holds(
        refusal(Visit { fleet: PublicKey::of(&other), ..visit.clone() }),
        "not of the credential's fleet",
    );
    assert_holds(refusal(Visit { key: other, ..visit.clone() }), "not one of this node's fleet");
    assert_eq!(refusal(visit), "");
}
