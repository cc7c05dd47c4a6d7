use outstation::engine::tasking::{RunState, State};
use outstation::model::edit::Namespace;
use outstation::model::entry::Entry;
use outstation::model::grant::{Role, Seat};
use outstation::model::record::Record;
use outstation::model::revocation::Revocation;
use outstation::model::stream::Audience;

use crate::fleet::{Fleet, name};
use crate::view::View;

const TASK: &str = "{kind: task, name: t, run: ok}";

/// The edges `a1` and `a2` at one site. Only `a2` has an uplink.
fn mates(seed: u64) -> Fleet {
    let mut fleet = Fleet::new(seed);
    fleet.join("a1", "a", Role::Edge, &[]);
    fleet.join_edge("a2", "a");
    fleet.link("a1", "a2");
    fleet.apply("hub", TASK);
    fleet
}

/// A second hub, through which alone the edge `a` hears.
fn two_hubs(seed: u64) -> Fleet {
    let mut fleet = Fleet::new(seed);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.link("hub2", "hub");
    fleet.join_at("hub2", Seat::new(name("a"), name("a"), Role::Edge));
    fleet.link("a", "hub2");
    fleet.apply("hub2", TASK);
    fleet
}

fn names(fleet: &mut Fleet, node: &str) -> Vec<String> {
    fleet.node(node).known().members.iter().map(|member| member.grant.seat.name.to_string()).collect()
}

/// Each shows what it would have shown had the revocation come first, also after a restart and a reboot.
fn assert_agree(fleet: &mut Fleet, nodes: &[&str]) {
    for node in nodes {
        fleet.check_rebuild(fleet.index(node));
    }
    let views: Vec<View> = nodes.iter().map(|node| View::of(fleet.node(node))).collect();
    views[1..].iter().for_each(|view| views[0].assert_same(view, "a node with the same records"));
}

#[test]
fn what_a_stolen_edge_wrote_after_the_listed_heads_stops_counting_where_it_had_been_folded() {
    for seed in 0..5 {
        let mut fleet = mates(seed);
        fleet.saves_often = seed % 2 == 0;
        fleet.apply("a1", "{kind: task, name: honest, run: ok}");
        let before = fleet.run("a1", "honest", &["a2"]);
        fleet.isolate("hub");
        fleet.apply("a1", "{kind: task, name: t, run: sleep 1h}\n{kind: task, name: loot, run: ok}");
        let after = fleet.run("a1", "t", &["a2"]);
        assert_eq!((fleet.defines("a2", "loot"), fleet.running_jobs().count()), (true, 1));

        fleet.revoke("hub", "a1");
        fleet.rough = true;
        fleet.heal();
        fleet.pass("1m");
        fleet.rough = false;
        fleet.join_edge("a3", "a");
        fleet.pass("1m");
        assert_eq!(fleet.running_jobs().count(), 0, "the thief's job is ended");
        for node in ["a2", "a3"] {
            assert_eq!(["honest", "loot"].map(|work| fleet.defines(node, work)), [true, false]);
            assert_eq!(
                [before, after].map(|run| fleet.run_state(node, run)),
                [Some(RunState::Completed), None]
            );
            assert_eq!(
                (names(&mut fleet, node), fleet.alarms(node)),
                (vec!["a2".into(), "a3".into(), "hub".into()], vec![])
            );
        }
        assert_agree(&mut fleet, &["a2", "a3"]);
        let run = fleet.run("a2", "t", &[]);
        assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed), "the hub's `t` holds again");
        fleet.apply("hub", "{kind: task, name: later, run: ok}");
        assert!(!fleet.defines("a1", "later"));
    }
}

#[test]
fn a_revocation_travels_in_a_bundle_and_the_revoked_nodes_bundles_are_refused() {
    let mut fleet = mates(0);
    fleet.isolate("hub");
    fleet.apply("a1", "{kind: task, name: loot, run: ok}");
    fleet.revoke("hub", "a1");
    fleet.carry("hub", "a2");
    assert!(!fleet.defines("a2", "loot"));
    let thief = fleet.machine("a1").identity.grant.clone();
    assert!(fleet.node("a2").check_sender(&thief).is_err());
    assert!(fleet.export(fleet.index("a2"), fleet.index("a1")).is_none());
}

#[test]
fn several_revocations_intersect() {
    let mut fleet = two_hubs(0);
    fleet.apply("a", "{kind: task, name: first, run: ok}");
    fleet.isolate("hub");
    fleet.apply("a", "{kind: task, name: second, run: ok}");
    ["hub", "hub2"].into_iter().for_each(|hub| fleet.revoke(hub, "a"));
    assert!(fleet.node("hub2").known().names(Namespace::Work).contains(&"second"));
    fleet.heal();
    fleet.settle();
    assert_eq!(fleet.node("hub2").known().names(Namespace::Work), ["first", "t"]);
    assert_agree(&mut fleet, &["hub", "hub2"]);
}

#[test]
fn only_the_root_key_revokes_a_hub_and_only_a_hub_an_edge() {
    let mut fleet = two_hubs(0);
    fleet.join_edge("b", "b");
    fleet.apply("a", TASK.replace("ok", "exit 0").as_str());
    for (at, whom) in [("hub2", "hub"), ("hub2", "hub2"), ("hub", "hub"), ("a", "hub2")] {
        assert!(fleet.at(at, |node| node.handle_revoke(&name(whom))).is_err());
    }
    let [hub, b] = ["hub", "b"].map(|node| fleet.machine(node).identity.grant.key);
    let revocation = |key| Revocation::parts(key, false, Default::default()).remove(0);
    let self_signed = revocation(hub).signed_by(&fleet.machine("hub2").identity.key);
    fleet.forge("hub2", Audience::Fleet, [revocation(hub), self_signed].map(|it| Record::Revoked(it.into())));
    fleet.forge("a", Audience::Orders(name("a")), [Record::Revoked(revocation(b).into())]);
    assert_eq!(names(&mut fleet, "hub"), ["a", "b", "hub", "hub2"]);
    assert_eq!(names(&mut fleet, "a"), ["a", "hub", "hub2"]);
}

#[test]
fn a_stolen_hubs_later_grants_orders_and_revocations_are_undone_and_its_earlier_ones_stand() {
    let mut fleet = two_hubs(0);
    fleet.join_edge("mate", "a");
    fleet.link("mate", "a");
    fleet.pass("1s");
    fleet.isolate("hub");
    fleet.join_at("hub2", Seat::new(name("mole"), name("a"), Role::Edge));
    fleet.link("mole", "a");
    fleet.apply("hub2", "{kind: task, name: t, run: exit 1}");
    fleet.apply("mole", "{kind: task, name: loot, run: ok}");
    fleet.revoke("hub2", "mate");
    assert_eq!(names(&mut fleet, "a"), ["a", "hub", "hub2", "mole"]);

    fleet.revoke("hub", "hub2");
    fleet.link("a", "hub");
    fleet.heal();
    fleet.pass("1m");
    for node in ["a", "mate", "hub"] {
        assert_eq!(names(&mut fleet, node), ["a", "hub", "mate"]);
        assert_eq!(fleet.node(node).known().names(Namespace::Work), ["t"]);
    }
    assert_agree(&mut fleet, &["a", "mate"]);
    fleet.apply("hub", "{kind: target, name: till, type: till, node: a}");
    let run = fleet.run("hub", "t", &["till", "mate"]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert!(fleet.node("mole").known().inventory().find("till").is_none());
}

#[test]
fn a_floor_that_the_revoker_had_not_seen_is_void_and_what_was_under_it_comes_back() {
    for compacts in [false, true] {
        let mut fleet = mates(0);
        fleet.saves_often = compacts;
        fleet.apply("a1", "{kind: task, name: honest, run: ok}");
        fleet.keep_for("1h");
        fleet.isolate("hub");
        for round in 0..30 {
            fleet.apply("a1", &format!("{{kind: task, name: honest, run: exit {}}}", round + 1));
        }
        fleet.pass("2h");
        assert!(fleet.machine("a2").disk.journal.iter().any(|entry| matches!(entry, Entry::Floor(_))));
        fleet.revoke("hub", "a1");
        fleet.heal();
        fleet.pass("1m");
        let run = fleet.run("a2", "honest", &[]);
        assert_eq!(fleet.run_state("a2", run), Some(RunState::Completed));
        fleet.reboot("a2");
        let run = fleet.run("a2", "honest", &[]);
        assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    }
}

#[test]
fn a_history_that_the_thief_rewrote_under_the_listed_head_is_void() {
    let mut fleet = mates(0);
    fleet.link("a1", "hub");
    fleet.apply("a1", "{kind: task, name: early, run: ok}");
    fleet.isolate("a2");
    let (thief, backup) = (fleet.index("a1"), fleet.machine("a1").disk.clone());
    let orders = Audience::Orders(name("a"));
    fleet.forge("a1", orders.clone(), [Record::Filler(())]);
    fleet.revoke("hub", "a1");

    fleet.crash(thief);
    fleet.machine("a1").disk = backup;
    fleet.start(thief);
    fleet.forge("a1", orders, [super::authority::target("loot", "a2", 1)]);
    fleet.network.cut.retain(|ends| ends.contains(&0));
    fleet.dial_all();
    fleet.pass("1s");
    assert!(fleet.node("a2").known().inventory().find("loot").is_some());
    fleet.heal();
    fleet.pass("1m");
    assert!(fleet.node("a2").known().inventory().find("loot").is_none());
}

#[test]
fn a_revoked_nodes_unfinished_work_is_interrupted_and_its_later_results_are_void() {
    let mut fleet = mates(0);
    fleet.apply("hub", "{kind: task, name: t, run: sleep 10s}");
    let run = fleet.run("hub", "t", &["a1"]);
    fleet.isolate("hub");
    fleet.pass("1m");
    assert_eq!(fleet.state("a2", run, "t@a1"), State::Completed);
    fleet.revoke("hub", "a1");
    fleet.heal();
    fleet.settle();
    assert_eq!(["hub", "a2"].map(|node| fleet.state(node, run, "t@a1")), [State::Interrupted; 2]);
}

#[test]
fn a_hub_that_is_an_old_copy_revokes_nobody_until_it_is_trusted() {
    let mut fleet = mates(0);
    fleet.isolate("hub");
    fleet.at("hub", |hub| hub.handle_imprint(Default::default()));
    assert!(fleet.at("hub", |hub| hub.handle_revoke(&name("a1"))).is_err());
    fleet.at("hub", |hub| hub.handle_trust_data());
    fleet.revoke("hub", "a1");
}

#[test]
fn a_cancel_ends_a_retry_that_waits_for_a_revoked_nodes_heir() {
    let mut fleet = mates(0);
    fleet.apply("hub", "{kind: task, name: t, run: hold}");
    let run = fleet.run("hub", "t", &["a1"]);
    fleet.revoke("hub", "a1");
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!(["hub", "a2"].map(|node| fleet.run_state(node, run)), [Some(RunState::Cancelled); 2]);
}

#[test]
fn a_cancel_ends_the_waves_that_a_revoked_hub_never_ordered() {
    let mut fleet = two_hubs(0);
    fleet.link("a", "hub");
    fleet.join_edge("b", "b");
    fleet.apply(
        "hub",
        "{kind: workflow, name: w, rollout: {canary: a, soak: 1h}, steps: [{name: s, run: ok}]}",
    );
    let run = fleet.run("hub2", "w", &["a", "b"]);
    fleet.revoke("hub", "hub2");
    fleet.order("hub", |hub| hub.handle_advance(run));
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!(
        (fleet.run_state("hub", run), fleet.launched()),
        (Some(RunState::Cancelled), vec!["s@a".into()])
    );
}

#[test]
fn a_cancel_ends_what_a_site_began_under_a_revoked_hubs_void_order() {
    let mut fleet = two_hubs(0);
    fleet.link("a", "hub");
    fleet.join_edge("b", "b");
    fleet.link("b", "hub2");
    fleet.apply("hub", "{kind: workflow, name: w, rollout: {canary: a}, steps: [{name: s, run: hold}]}");
    let run = fleet.run("hub2", "w", &["a", "b"]);
    fleet.isolate("hub");
    fleet.pass("5s");
    fleet.order("hub2", |hub| hub.handle_advance(run));
    fleet.revoke("hub", "hub2");
    fleet.heal();
    fleet.pass("1m");
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!((fleet.run_state("hub", run), fleet.launches.len()), (Some(RunState::Cancelled), 2));
}

#[test]
fn a_node_goes_on_with_a_peer_that_cannot_send_what_was_under_a_void_floor() {
    let mut fleet = mates(0);
    fleet.join("a3", "a", Role::Edge, &[]);
    fleet.link("a3", "a2");
    fleet.saves_often = true;
    fleet.keep_for("1h");
    fleet.apply("a1", "{kind: task, name: honest, run: ok}");
    fleet.isolate("hub");
    (1..=30).for_each(|code| fleet.apply("a1", &format!("{{kind: task, name: honest, run: exit {code}}}")));
    fleet.pass("2h");
    fleet.revoke("hub", "a1");
    fleet.remove(fleet.index("a1"));
    fleet.heal();
    fleet.pass("1m");
    fleet.restart("a3");
    let run = fleet.run("a3", "t", &["a2"]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    fleet.check_sync();
}

#[test]
fn runs_that_come_back_from_under_a_void_floor_are_not_done_again() {
    let mut fleet = two_hubs(0);
    fleet.saves_often = true;
    fleet.keep_for("1h");
    let runs: Vec<_> = (0..10).map(|_| fleet.run("hub2", "t", &["a"])).collect();
    fleet.isolate("hub");
    fleet.pass("5h");
    assert_eq!(fleet.node("a").runs().ids().count(), 0);
    fleet.remove(fleet.index("hub2"));
    fleet.revoke("hub", "hub2");
    fleet.link("a", "hub");
    fleet.pass("1m");
    fleet.reboot("a");
    fleet.pass("1m");
    assert_eq!((fleet.run_state("a", runs[0]), fleet.launches.len()), (Some(RunState::Pending), 10));
    fleet.order("a", |edge| edge.handle_cancel(runs[0]));
    assert_eq!(fleet.run_state("a", runs[0]), Some(RunState::Cancelled));
}
