use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{RunState, State};
use outstation::model::edit::Namespace;
use outstation::model::entry::Entry;
use outstation::model::grant::Role;
use outstation::model::stream::{Audience, Envelope, Span};

use super::fleet;
use crate::disk::spans;
use crate::fleet::{Fleet, name};
use crate::view::heads;

const TASK: &str = "{kind: task, name: t, run: ok}";

#[test]
fn concurrent_edits_have_one_winner_and_an_alarm_until_someone_applies_again() {
    let mut fleet = fleet(TASK);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.link("hub", "hub2");
    fleet.pass("1s");
    fleet.isolate("hub2");
    fleet.apply("hub", "{kind: task, name: t, run: exit 1}");
    fleet.apply("hub2", "{kind: task, name: t, run: exit 2}");
    fleet.heal();
    fleet.settle();
    let winner = fleet.node("hub").known().defined(Namespace::Work, &name("t"));
    for node in ["hub", "hub2", "a"] {
        assert_eq!(fleet.node(node).known().defined(Namespace::Work, &name("t")), winner);
        assert_eq!(fleet.alarms(node), [AlarmKind::Conflict]);
    }
    fleet.apply("hub2", "{kind: task, name: t, run: exit 2}");
    assert_eq!(["hub", "hub2", "a"].map(|node| fleet.alarms(node)), [[]; 3]);
}

/// The hub writes what a later version might. Its records reach `far` only through `a`.
fn with_unknown_record(critical: bool) -> Fleet {
    let mut fleet = fleet(TASK);
    fleet.join("far", "a", Role::Edge, &[]);
    fleet.link("a", "far");
    fleet.settle();
    fleet.crash(0);
    let (at, journal) = (fleet.wall(0), &mut fleet.machines[0].disk.journal);
    let last = spans(journal).rfind(|span| span.stream.audience == Audience::Orders(name("a"))).unwrap();
    let records = vec![Envelope { kind: 9999, version: 1, critical, at, body: "news".into() }];
    let span = Span { after: last.end(), previous: last.end_hash(), records, ..last.clone() };
    journal.push(Entry::Span(span));
    fleet.start(0);
    fleet.run("hub", "t", &["far"]);
    assert_eq!(heads(fleet.node("far")), heads(fleet.node("a")));
    assert!(spans(&fleet.machine("far").disk.journal).flat_map(|it| &it.records).any(|it| it.kind == 9999));
    fleet
}

#[test]
fn an_unknown_record_is_relayed() {
    let mut fleet = with_unknown_record(false);
    assert_eq!((fleet.launched(), fleet.alarms("far")), (vec!["t@far".into()], vec![]));
}

#[test]
fn an_unknown_critical_record_holds_new_work_from_its_stream() {
    let mut fleet = with_unknown_record(true);
    assert_eq!((fleet.launches.len(), fleet.alarms("far")), (0, vec![AlarmKind::Unreadable]));
    fleet.run("far", "t", &[]);
    assert_eq!(fleet.launched(), ["t@far"]);
}

#[test]
fn a_record_that_crashes_the_fold_raises_an_alarm_and_no_crash_loop() {
    let mut fleet = fleet(TASK);
    fleet.machine("a").settings.poison = Some(b"hemlock".to_vec());
    fleet.restart("a");
    fleet.apply("hub", "{kind: target, name: hemlock, type: plant, node: a}");
    fleet.reboot("a");
    assert_eq!(fleet.alarms("a"), [AlarmKind::Unreadable]);
    let own = fleet.run("a", "t", &[]);
    assert_eq!(fleet.run_state("hub", own), Some(RunState::Completed));
}

const CHAIN: &str = "{kind: workflow, name: w, steps: [
    {name: one, run: sleep 10s}, {name: two, run: exit 0, needs: [one], retry: {attempts: 1}}]}";

#[test]
fn a_restored_edge_takes_no_orders_until_it_has_its_own_records_back() {
    for seed in 0..10 {
        let mut fleet = Fleet::new(seed);
        fleet.join_edge("a", "a");
        fleet.apply("hub", CHAIN);
        let backup = fleet.machine("a").disk.clone();
        let old = fleet.run("hub", "w", &["a"]);
        fleet.settle();
        fleet.power_off(1);
        fleet.machine("a").disk = backup;
        let new = fleet.run("hub", "w", &["a"]);
        fleet.rough = true;
        fleet.start(1);
        for _ in 0..20 {
            fleet.pass("40ms");
            fleet.break_connections(|_| true);
        }
        fleet.settle();
        assert_eq!(fleet.launches.len(), 4);
        assert_eq!([old, new].map(|run| fleet.run_state("a", run)), [Some(RunState::Completed); 2]);
    }
}

#[test]
fn the_branches_of_a_restored_edge_unite_and_completed_wins() {
    let mut fleet = fleet(&CHAIN.replace("sleep 10s", "sleep 10s, retry: {attempts: 1}"));
    let (run, edge) = (fleet.run("hub", "w", &["a"]), fleet.index("a"));
    let backup = fleet.machine("a").disk.clone();
    fleet.settle();
    fleet.isolate("a");
    fleet.power_off(edge);
    fleet.put_back(edge, backup, false);
    fleet.settle();
    assert_eq!(fleet.state("a", run, "one@a"), State::Interrupted);
    fleet.heal();
    fleet.settle();
    assert_eq!(["a", "hub"].map(|node| fleet.run_state(node, run)), [Some(RunState::Completed); 2]);
    assert_eq!((fleet.launches.len(), fleet.alarms("a")), (2, vec![]));
    let at_hub = heads(fleet.node("hub"));
    assert!(heads(fleet.node("a")).iter().all(|head| at_hub.contains(head)));
}

#[test]
fn a_run_that_is_cancelled_during_an_outage_that_its_connection_outlasts_never_starts() {
    let mut fleet = fleet(TASK);
    for outage in [40, 30_000] {
        fleet.stall(fleet.index("a"), outage);
        let run = fleet.try_run("hub", "t", &["a"]).unwrap();
        fleet.pass("10ms");
        fleet.order("hub", |hub| hub.handle_cancel(run));
        fleet.settle();
        assert_eq!((fleet.run_state("a", run), fleet.launches.len()), (Some(RunState::Cancelled), 0));
    }
}

#[test]
fn an_order_over_a_sound_link_takes_no_round_trip() {
    let mut fleet = fleet(TASK);
    fleet.network.delay = 300;
    fleet.break_connections(|_| true);
    fleet.pass("5s");
    // The first shows how long this link takes.
    fleet.run("hub", "t", &["a"]);
    fleet.pass("1h");
    let ordered = fleet.now;
    fleet.run("hub", "t", &["a"]);
    assert!((300..310).contains(&(fleet.launches[1].at - ordered)));
}

#[test]
fn a_restored_hub_clears_its_own_records_to_the_hub_that_gave_them_back() {
    let mut fleet = fleet(TASK);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.link("hub2", "hub");
    fleet.pass("1s");
    fleet.isolate("hub2");
    let backup = fleet.machine("hub2").disk.clone();
    fleet.apply("hub2", "{kind: target, name: early, type: till, node: b}");
    fleet.carry_uncleared("hub2", "hub");
    fleet.restore("hub2", backup);
    fleet.heal();
    fleet.pass("1m");
    fleet.isolate("hub2");
    fleet.apply("hub", "{kind: target, name: late, type: till, node: a}");
    assert!(fleet.node("a").known().inventory().find("late").is_some());
}

#[test]
fn a_node_that_gets_its_acceptance_back_before_the_runs_files_waits_for_them() {
    let mut fleet = Fleet::with_edges(&["a"]);
    let backup = fleet.machine("a").disk.clone();
    fleet.apply("hub", "{kind: task, name: t, run: exit 1 0, files: [payload.txt], retry: {backoff: 1m}}");
    let run = fleet.run("hub", "t", &["a"]);
    fleet.isolate("a");
    fleet.power_off(1);
    fleet.put_back(1, backup, false);
    let mut bundle = fleet.export(0, 1).unwrap();
    bundle.items.truncate(1);
    fleet.import(bundle);
    fleet.pass("1h");
    assert_eq!((fleet.state("a", run, "t@a"), fleet.launches.len()), (State::Retrying, 1));
    fleet.heal();
    fleet.pass("1s");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn a_restored_edge_gets_the_definition_of_its_own_run_back_after_the_hub_has_pruned_that() {
    let mut fleet = Fleet::with_edges(&["a"]);
    fleet.keep_for("1h");
    let backup = fleet.machine("a").disk.clone();
    fleet.apply("hub", "{kind: workflow, name: w, steps: [{name: ask, approval: {message: Go}}, {name: s, run: ok, needs: [ask], files: [payload.txt]}]}");
    let run = fleet.run("a", "w", &[]);
    fleet.isolate("a");
    fleet.apply("hub", "{kind: workflow, name: w, steps: [{name: other, run: ok}]}");
    fleet.pass("5h");
    fleet.restore("a", backup);
    fleet.heal();
    fleet.pass("1m");
    assert_eq!(fleet.run_state("a", run), Some(RunState::Running));
    fleet.decide("a", run, "ask@a", true);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}
