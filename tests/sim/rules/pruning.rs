use outstation::engine::alarm::AlarmKind;
use outstation::engine::people::Found;
use outstation::engine::tasking::{RunState, State};
use outstation::model::grant::Role;
use outstation::model::id::RunId;
use outstation::model::limits::ACTS_PER_NODE;
use outstation::model::user::Act;

use super::{fleet, shops};
use crate::disk::spans;
use crate::fleet::{Fleet, START};
use crate::view::heads;

const WORK: &str = "
    {kind: task, name: t, run: ok, files: [payload.txt]}
    {kind: workflow, name: asks, steps: [{name: a, run: ok}, {name: b, approval: {message: Go, expires: 30h}, needs: [a]}]}";

fn pruning(mut fleet: Fleet) -> Fleet {
    fleet.saves_often = true;
    fleet.keep_for("1h");
    fleet
}

fn records(fleet: &mut Fleet, node: &str) -> usize {
    spans(&fleet.machine(node).disk.journal).map(|span| span.records.len()).sum()
}

fn runs(fleet: &mut Fleet, node: &str) -> usize {
    fleet.node(node).runs().ids().count()
}

fn work(fleet: &mut Fleet, node: &str, rounds: usize) {
    for _ in 0..rounds {
        fleet.run(node, "t", &["a"]);
    }
}

#[test]
fn history_stays_bounded_at_the_hub_and_the_sites() {
    let mut fleet = pruning(shops(WORK));
    let sizes: Vec<_> = (0..6)
        .map(|_| {
            for _ in 0..10 {
                fleet.run("hub", "t", &["north", "south"]);
                fleet.run("a", "t", &[]);
            }
            fleet.pass("5h");
            ["hub", "a"].map(|node| (fleet.machine(node).disk.journal.len(), runs(&mut fleet, node)))
        })
        .collect();
    for ((early, _), (late, runs)) in sizes[1].into_iter().zip(sizes[5]) {
        assert!(late < early + 30 && runs == 0, "{sizes:?}");
    }
    fleet.reboot("hub");
    fleet.reboot("a");
    fleet.run("hub", "t", &["n1"]);
    assert_eq!(fleet.launches.len(), 181);
}

#[test]
fn an_edge_drops_nothing_that_no_hub_has_stored() {
    let mut fleet = pruning(fleet(WORK));
    fleet.isolate("a");
    work(&mut fleet, "a", 20);
    fleet.pass("7d");
    assert_eq!(runs(&mut fleet, "a"), 20);
    fleet.heal();
    fleet.pass("1s");
    assert_eq!(runs(&mut fleet, "hub"), 20);
    fleet.pass("5h");
    assert_eq!([runs(&mut fleet, "a"), runs(&mut fleet, "hub")], [0, 0]);
}

/// The hub has the records of a run at the cut-off site `a`, and not the definition that it ran.
fn without_a_definition() -> (Fleet, RunId) {
    let mut fleet = pruning(fleet(WORK));
    fleet.isolate("a");
    fleet.apply("a", "{kind: task, name: own, run: ok}");
    let run = fleet.run("a", "own", &[]);
    let mut bundle = fleet.export(1, 0).unwrap();
    bundle.items.clear();
    fleet.import(bundle);
    fleet.pass("5h");
    fleet.carry("hub", "a");
    fleet.pass("5h");
    assert_eq!((fleet.run_state("hub", run), runs(&mut fleet, "a")), (None, 1));
    (fleet, run)
}

#[test]
fn an_edge_keeps_a_run_until_a_hub_can_read_it() {
    let (mut fleet, run) = without_a_definition();
    fleet.heal();
    fleet.pass("1s");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    fleet.pass("5h");
    assert_eq!([runs(&mut fleet, "a"), runs(&mut fleet, "hub")], [0, 0]);
}

#[test]
fn a_definition_that_is_lost_does_not_stop_a_site_from_pruning_for_ever() {
    let (mut fleet, _) = without_a_definition();
    fleet.power_off(1);
    fleet.machine("a").disk = Default::default();
    fleet.start(1);
    fleet.heal();
    fleet.pass("1s");
    work(&mut fleet, "a", 20);
    fleet.pass("33d");
    assert_eq!(runs(&mut fleet, "a"), 0);
}

#[test]
fn a_run_that_is_under_way_is_written_again_and_keeps_its_timers() {
    let mut fleet = pruning(fleet(WORK));
    let asks = fleet.run("hub", "asks", &["a"]);
    work(&mut fleet, "hub", 30);
    let before = records(&mut fleet, "a");
    fleet.pass("10h");
    assert!(records(&mut fleet, "a") < before / 3);
    fleet.reboot("a");
    fleet.reboot("hub");
    fleet.pass("19h");
    assert_eq!(fleet.state("hub", asks, "b@a"), State::AwaitingApproval);
    fleet.pass("61m");
    assert_eq!((fleet.state("hub", asks, "b@a"), fleet.launches.len()), (State::Cancelled, 31));
}

#[test]
fn a_run_that_ends_under_a_clock_that_is_behind_is_kept_for_as_long_as_any() {
    let mut fleet = pruning(fleet(WORK));
    let asks = fleet.run("hub", "asks", &["a"]);
    fleet.pass("5h");
    fleet.set_clock("a", START);
    fleet.decide("a", asks, "b@a", true);
    fleet.pass("55m");
    assert_eq!(fleet.run_state("hub", asks), Some(RunState::Completed));
    fleet.pass("5h");
    assert_eq!(runs(&mut fleet, "hub"), 0);
}

#[test]
fn a_peer_that_is_behind_the_floor_or_new_or_has_lost_its_data_catches_up() {
    let mut fleet = fleet(WORK);
    fleet.join("behind", "a", Role::Edge, &[]);
    fleet.link("behind", "a");
    let mut fleet = pruning(fleet);
    work(&mut fleet, "hub", 5);
    fleet.isolate("behind");
    let asks = fleet.run("hub", "asks", &["a"]);
    work(&mut fleet, "hub", 30);
    fleet.pass("10h");
    fleet.power_off(1);
    fleet.machine("a").disk = Default::default();
    fleet.start(1);
    fleet.heal();
    fleet.join_edge("new", "a");
    fleet.pass("1s");
    for node in ["a", "behind", "new"] {
        assert_eq!(heads(fleet.node(node)), heads(fleet.node("a")));
        assert_eq!((runs(&mut fleet, node), fleet.state(node, asks, "b@a")), (1, State::AwaitingApproval));
    }
    for node in ["a", "behind", "new"] {
        fleet.run(node, "t", &[]);
    }
    assert_eq!(fleet.launches.len(), 39);
}

#[test]
fn a_node_that_is_restored_to_the_middle_of_a_pruned_run_does_not_go_on_with_it() {
    let mut fleet = pruning(fleet(WORK));
    let asks = fleet.run("hub", "asks", &["a"]);
    fleet.order("hub", |hub| hub.handle_pause(asks));
    let backup = fleet.machine("a").disk.clone();
    fleet.order("hub", |hub| hub.handle_cancel(asks));
    work(&mut fleet, "hub", 30);
    fleet.pass("10h");
    fleet.power_off(1);
    fleet.machine("a").disk = backup;
    fleet.start(1);
    fleet.pass("1h");
    assert_eq!((fleet.run_state("a", asks), fleet.launches.len()), (None, 31));
}

#[test]
fn a_restored_hub_does_not_withdraw_the_orders_whose_plan_it_has_lost() {
    for noticed in [true, false] {
        let mut fleet = pruning(shops(WORK));
        let backup = fleet.machine("hub").disk.clone();
        let asks = fleet.run("hub", "asks", &["north", "south"]);
        fleet.power_off(0);
        fleet.put_back(0, backup, noticed);
        fleet.pass("45m");
        assert_eq!(fleet.state("a", asks, "b@north"), State::AwaitingApproval);
    }
}

#[test]
fn a_bundle_repeats_no_step_at_a_node_that_has_lost_what_the_bundle_leaves_out() {
    let mut fleet = pruning(fleet(WORK));
    fleet.isolate("a");
    let backup = fleet.machine("a").disk.clone();
    let asks = fleet.run("hub", "asks", &["a"]);
    work(&mut fleet, "hub", 30);
    fleet.carry("hub", "a");
    fleet.carry("a", "hub");
    fleet.pass("10h");
    fleet.power_off(1);
    fleet.machine("a").disk = backup;
    fleet.start(1);
    // The floor hides the gap in the orders, and the hub believes that the node has its own reports.
    fleet.carry("hub", "a");
    assert_eq!(fleet.launches.len(), 31);
    fleet.carry("a", "hub");
    fleet.carry("hub", "a");
    assert_eq!((fleet.state("a", asks, "b@a"), fleet.launches.len()), (State::AwaitingApproval, 31));
}

#[test]
fn finished_runs_call_for_a_save_before_they_fill_memory() {
    let steps: Vec<_> = (0..50).map(|step| format!("{{name: s{step}, run: ok}}")).collect();
    let mut fleet = Fleet::with_edges(&[]);
    fleet.apply("hub", &format!("{{kind: workflow, name: wide, steps: [{}]}}", steps.join(", ")));
    let crowded_after = (1..=200).find(|_| {
        fleet.run("hub", "wide", &["hub"]);
        fleet.at("hub", |hub| hub.is_crowded())
    });
    assert!(crowded_after > Some(100), "{crowded_after:?}");
}

#[test]
fn a_retry_at_the_site_outlasts_the_pruning_of_its_run() {
    let mut fleet = pruning(fleet(WORK));
    let asks = fleet.run("hub", "asks", &["a"]);
    fleet.decide("a", asks, "b@a", false);
    fleet.isolate("a");
    fleet.order("a", |edge| edge.handle_retry(asks, None));
    fleet.pass("10h");
    assert_eq!(fleet.run_state("hub", asks), None);
    fleet.heal();
    fleet.pass("5h");
    assert_eq!(fleet.run_state("a", asks), Some(RunState::Running));
    fleet.decide("a", asks, "b@a", true);
    fleet.pass("5h");
    assert_eq!(fleet.run_state("a", asks), None);
}

#[test]
fn at_its_quota_a_node_refuses_new_runs_and_says_so() {
    let mut fleet = pruning(fleet(WORK));
    fleet.at("a", |edge| edge.handle_journal_size(1 << 30));
    assert!(fleet.try_run("a", "t", &[]).unwrap_err().message.contains("quota"));
    assert_eq!(fleet.alarms("a"), [AlarmKind::Quota]);
    fleet.at("a", |edge| edge.handle_journal_size(0));
    fleet.run("a", "t", &[]);
    assert_eq!((fleet.launches.len(), fleet.alarms("a")), (1, vec![]));
}

#[test]
fn a_nodes_latest_acts_stay_and_the_rest_go() {
    let mut fleet = pruning(fleet(WORK));
    let written = 2 * ACTS_PER_NODE + 100;
    fleet.at("a", |node| {
        for number in 0..written {
            let (action, subject, sites) = ("run".to_owned(), number.to_string(), Vec::new());
            node.handle_act(Act { serial: 0, by: None, action, subject, run: None, sites, failure: None });
        }
    });
    fleet.pass("5h");
    for node in ["a", "hub"] {
        assert!(records(&mut fleet, node) < ACTS_PER_NODE + 1000);
        let known = fleet.node(node).known();
        let kept = known.audit.latest(written, |_| true);
        assert_eq!(kept.len(), ACTS_PER_NODE);
        let subjects = Found::read(&kept, known).into_iter().map(|act| act.unwrap().subject);
        assert!(subjects.eq((written - ACTS_PER_NODE..written).rev().map(|number| number.to_string())));
    }
}

/// The node is put back to a time when this run was open. It has since ended, and has been pruned everywhere.
fn restore_behind_the_floors(author: &str, roots: &[&str]) -> Fleet {
    let mut fleet = pruning(shops(WORK));
    work(&mut fleet, author, 3);
    let asks = fleet.run(author, "asks", roots);
    work(&mut fleet, author, 30);
    // Time for a receipt.
    fleet.pass("20m");
    let backup = fleet.machine(author).disk.clone();
    fleet.order(author, |node| node.handle_cancel(asks));
    fleet.pass("10h");
    assert_eq!(runs(&mut fleet, "a"), 0);

    fleet.isolate("a");
    fleet.restore(author, backup);
    fleet
}

#[test]
fn a_restored_hub_does_not_order_again_what_it_had_pruned() {
    for roots in [&["north"][..], &["north", "south"]] {
        for away in ["1s", "3h"] {
            let mut fleet = restore_behind_the_floors("hub", roots);
            let launches = fleet.launches.len();
            fleet.pass(away);
            fleet.heal();
            fleet.pass("1m");
            fleet.reboot("hub");
            fleet.pass("5h");
            let left = ["hub", "a", "b"].map(|node| runs(&mut fleet, node));
            assert_eq!((fleet.launches.len(), left), (launches, [0; 3]), "{roots:?} {away}");
        }
    }
}

/// The hub is put back to the soak of a rollout that has since ended, and has been pruned. Its sites are cut off.
fn restore_to_a_soak() -> Fleet {
    let rollout =
        "{kind: workflow, name: waves, rollout: {canary: north, soak: 1h}, steps: [{name: s, run: ok}]}";
    let mut fleet = pruning(shops(&format!("{WORK}\n{rollout}")));
    fleet.run("hub", "waves", &["north", "south"]);
    work(&mut fleet, "hub", 30);
    fleet.pass("20m");
    let backup = fleet.machine("hub").disk.clone();
    // Enough follows at the last wave's site for that to prune its reports of the run too.
    fleet.pass("5h");
    (0..10).for_each(|_| _ = fleet.run("hub", "t", &["b"]));
    fleet.pass("10h");
    assert_eq!((fleet.launches.len(), runs(&mut fleet, "b")), (42, 0));
    ["a", "b"].into_iter().for_each(|edge| fleet.isolate(edge));
    fleet.restore("hub", backup);
    fleet
}

#[test]
fn a_hub_that_is_restored_to_a_soak_releases_no_wave_of_a_rollout_that_it_had_pruned() {
    for away in ["1s", "2h"] {
        let mut fleet = restore_to_a_soak();
        fleet.pass(away);
        fleet.heal();
        fleet.pass("5h");
        assert_eq!(fleet.launches.len(), 42, "{away}");
    }
}

#[test]
fn nor_does_it_while_it_has_the_canarys_floor_and_may_not_yet_sweep() {
    let mut fleet = restore_to_a_soak();
    let canary = fleet.index("a");
    fleet.network.cut.retain(|ends| ends.contains(&canary));
    fleet.dial_all();
    fleet.pass("2h");
    fleet.carry_uncleared("a", "hub");
    fleet.pass("1m");
    assert_eq!(fleet.launches.len(), 42);
}

#[test]
fn a_restored_edge_does_not_revive_a_run_of_its_own_that_it_had_pruned() {
    let mut fleet = restore_behind_the_floors("a", &["a"]);
    fleet.pass("3h");
    fleet.heal();
    fleet.pass("5h");
    assert_eq!((fleet.launches.len(), runs(&mut fleet, "a")), (34, 0));
}

#[test]
fn a_restored_node_prunes_once_it_is_trusted_although_no_record_follows() {
    let mut fleet = pruning(fleet(WORK));
    fleet.isolate("a");
    work(&mut fleet, "a", 1);
    let backup = fleet.machine("a").disk.clone();
    fleet.restore("a", backup);
    fleet.pass("1s");
    fleet.carry("a", "hub");
    fleet.pass("5h");
    fleet.carry("hub", "a");
    fleet.pass("5h");
    assert_eq!((runs(&mut fleet, "a"), fleet.alarms("a")), (1, vec![AlarmKind::Restored]));
    fleet.at("a", |edge| edge.handle_trust_data());
    fleet.pass("5h");
    assert_eq!(runs(&mut fleet, "a"), 0);
}

#[test]
fn a_restored_hub_keeps_a_run_whose_orders_it_had_written_again() {
    let mut fleet = pruning(shops(WORK));
    let asks = fleet.run("hub", "asks", &["north", "south"]);
    let backup = fleet.machine("hub").disk.clone();
    work(&mut fleet, "hub", 30);
    fleet.pass("10h");
    fleet.restore("hub", backup);
    fleet.pass("5h");
    ["b@north", "b@south"].into_iter().for_each(|step| fleet.decide("hub", asks, step, true));
    assert_eq!((fleet.run_state("hub", asks), fleet.launches.len()), (Some(RunState::Completed), 32));
}

#[test]
fn a_node_whose_floor_has_outlived_what_it_wrote_again_goes_on_once_it_is_trusted() {
    let mut fleet = pruning(fleet(WORK));
    let asks = fleet.run("hub", "asks", &["a"]);
    work(&mut fleet, "hub", 30);
    let backup = fleet.machine("a").disk.clone();
    fleet.isolate("a");
    fleet.pass("5h");
    fleet.carry("hub", "a");
    fleet.pass("5h");
    let mut bundle = fleet.export(1, 0).unwrap();
    bundle.spans.clear();
    fleet.import(bundle);
    fleet.restore("a", backup);
    fleet.heal();
    fleet.pass("1h");
    assert_eq!(fleet.alarms("a"), [AlarmKind::Recovering]);
    fleet.at("a", |edge| edge.handle_trust_data());
    fleet.decide("hub", asks, "b@a", true);
    assert_eq!((fleet.run_state("hub", asks), fleet.launches.len()), (Some(RunState::Completed), 31));
}

#[test]
fn a_restored_hub_keeps_its_orders_until_the_other_hub_has_said_whether_it_has_their_plan() {
    let mut fleet = shops(WORK);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.link("hub2", "hub");
    let mut fleet = pruning(fleet);
    let backup = fleet.machine("hub").disk.clone();
    fleet.run("hub", "asks", &["north", "south"]);
    fleet.isolate("hub2");
    fleet.restore("hub", backup);
    fleet.pass("1s");
    fleet.at("hub", |hub| hub.handle_trust_data());
    fleet.pass("2h");
    work(&mut fleet, "hub", 1);
    fleet.pass("5h");
    assert_eq!(runs(&mut fleet, "a"), 1);
    fleet.heal();
    fleet.pass("1m");
    assert_eq!(fleet.launches.len(), 3);
}

#[test]
fn another_hubs_older_receipt_does_not_stand_for_what_this_one_owes() {
    let mut fleet = fleet(WORK);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.link("hub2", "hub");
    let mut fleet = pruning(fleet);
    fleet.isolate("hub2");
    work(&mut fleet, "a", 1);
    fleet.isolate("a");
    fleet.pass("20m");
    work(&mut fleet, "a", 1);
    fleet.carry("a", "hub2");
    fleet.carry("hub", "hub2");
    fleet.pass("20m");
    fleet.carry("hub2", "a");
    fleet.pass("5h");
    assert_eq!(runs(&mut fleet, "a"), 0);
}
