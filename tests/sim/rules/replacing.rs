use outstation::engine::Refusal;
use outstation::engine::authority::Vacancy;
use outstation::engine::tasking::{RunState, State};
use outstation::model::grant::{Role, Seat};
use outstation::model::id::RunId;
use outstation::model::site::LogWrite;

use super::{SHOPS, shops};
use crate::fleet::{Fleet, name};

const CHAIN: &str = "{kind: workflow, name: w, steps: [
    {name: one, run: ok}, {name: two, run: sleep 10s, needs: [one]}, {name: three, run: ok, needs: [two]}]}";

fn seat(fleet: &mut Fleet, new: &str, site: Option<&str>, old: Option<&str>) -> Result<Seat, Refusal> {
    let sites = site.map(name).into_iter().collect();
    fleet.node("hub").seat_for(Vacancy { name: name(new), sites, role: None, replaces: old.map(name) })
}

fn replace(fleet: &mut Fleet, old: &str, new: &str) {
    let seat = seat(fleet, new, None, Some(old)).unwrap();
    fleet.join_at("hub", seat);
    fleet.link(new, "hub");
    fleet.pass("1s");
}

fn states(fleet: &mut Fleet, node: &str, run: RunId, target: &str) -> [State; 3] {
    ["one", "two", "three"].map(|step| fleet.state(node, run, &format!("{step}@{target}")))
}

const STOPPED: [State; 3] = [State::Completed, State::Interrupted, State::Skipped];

#[test]
fn the_new_box_runs_what_is_retried_and_nothing_that_has_completed() {
    for (roots, new) in [(&["north"][..], "new"), (&["north", "south"], "new"), (&["north"], "a")] {
        let mut fleet = shops(CHAIN);
        let done = fleet.run("hub", "w", &["n1"]);
        fleet.settle();
        let run = fleet.run("hub", "w", roots);
        fleet.power_off(fleet.index("a"));
        replace(&mut fleet, "a", new);
        fleet.settle();
        assert_eq!([new, "hub"].map(|node| states(&mut fleet, node, run, "north")), [STOPPED; 2]);
        assert_eq!(
            [done, run].map(|it| fleet.run_state("hub", it)),
            [RunState::Completed, RunState::Failed].map(Some)
        );

        fleet.launches.clear();
        fleet.order("hub", |hub| hub.handle_retry(run, None));
        fleet.settle();
        assert_eq!(fleet.launched(), ["two@north", "three@north"]);
        assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
        fleet.check_rebuild(fleet.index(new));
    }
}

#[test]
fn work_that_the_dead_box_may_have_had_is_interrupted_and_can_be_retried_before_the_new_one_joins() {
    let mut fleet = shops(CHAIN);
    fleet.power_off(fleet.index("a"));
    let run = fleet.run("hub", "w", &["north"]);
    fleet.revoke("hub", "a");
    assert_eq!(states(&mut fleet, "hub", run, "north"), [State::Interrupted, State::Skipped, State::Skipped]);
    let later = fleet.run("hub", "w", &["n1"]);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    replace(&mut fleet, "a", "new");
    fleet.settle();
    assert_eq!([run, later].map(|it| fleet.run_state("hub", it)), [Some(RunState::Completed); 2]);
    assert_eq!(fleet.launches.len(), 6);
}

#[test]
fn a_completion_that_only_a_mate_has_heard_of_still_counts() {
    let mut fleet = shops(CHAIN);
    fleet.join_edge("mate", "a");
    fleet.link("mate", "a");
    let run = fleet.run("hub", "w", &["north"]);
    fleet.isolate("hub");
    fleet.pass("1m");
    fleet.power_off(fleet.index("a"));
    replace(&mut fleet, "a", "new");
    assert_eq!(states(&mut fleet, "hub", run, "north"), STOPPED);
    fleet.heal();
    fleet.settle();
    assert_eq!(["hub", "mate", "new"].map(|it| fleet.run_state(it, run)), [Some(RunState::Completed); 3]);
    assert_eq!(fleet.launches.len(), 3);
}

#[test]
fn a_completion_that_comes_late_starts_nothing_that_the_dead_box_may_have_gone_on_to() {
    let mut fleet = shops(
        "{kind: workflow, name: w, steps: [
         {name: one, run: sleep 10s}, {name: two, run: sleep 1h, needs: [one]},
         {name: far, run: sleep 1h, select: {type: meter}}, {name: last, run: ok, needs: [far]}]}",
    );
    fleet.join_edge("mate", "a");
    fleet.link("mate", "a");
    fleet.apply("hub", "{kind: target, name: m, type: meter, parent: north, node: mate}");
    let run = fleet.run("hub", "w", &["north"]);
    fleet.isolate("hub");
    fleet.pass("1m");
    fleet.remove(fleet.index("a"));
    replace(&mut fleet, "a", "new");
    fleet.heal();
    fleet.settle();
    let states = ["one@north", "two@north"].map(|it| fleet.state("hub", run, it));
    assert_eq!(states, [State::Completed, State::Interrupted]);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn the_old_name_means_the_new_box_through_any_number_of_replacements() {
    let mut fleet = shops(
        "{kind: task, name: t, run: ok}
         {kind: target, name: a, type: node, properties: {rack: top}}
         {kind: schedule, name: s, cron: 0 2 * * *, workflow: t, target: a}",
    );
    fleet.apply("a", "{kind: task, name: local, run: ok, files: [payload.txt]}");
    for (old, new) in [("a", "second"), ("second", "third")] {
        fleet.power_off(fleet.index(old));
        replace(&mut fleet, old, new);
    }
    fleet.run("hub", "t", &["a", "n1"]);
    fleet.run("third", "local", &[]);
    fleet.pass("1d");
    assert_eq!(fleet.launched(), ["t@n1", "t@third", "local@third", "t@third"]);
    assert_eq!(fleet.launches[1].variable("PROP_RACK"), "top");
    let group = fleet.node("third").site().group(&name("a")).unwrap();
    assert_eq!((group.epoch, group.founder), (2, fleet.machine("third").identity.grant.key));
}

#[test]
fn a_node_is_replaced_once_and_only_by_its_like() {
    let mut fleet = shops("");
    assert!(seat(&mut fleet, "new", Some("b"), Some("a")).is_err(), "at another site");
    assert!(seat(&mut fleet, "b", None, Some("a")).is_err(), "under a name that is taken");
    assert!(seat(&mut fleet, "new", None, Some("hub")).is_err(), "the hub itself");
    let stale = Seat::new(name("c"), name("c"), Role::Edge);
    fleet.order("hub", |hub| hub.handle_invite(&[1; 16], stale, crate::fleet::period("1d")));
    fleet.join_edge("c", "c");
    fleet.revoke("hub", "c");
    assert!(
        fleet.at("hub", |hub| hub.handle_join(Default::default(), &[1; 16], [0; 32])).is_err(),
        "a spare token"
    );
    assert!(seat(&mut fleet, "c", Some("b"), None).is_err(), "a revoked name at another site");
    assert!(seat(&mut fleet, "c", Some("c"), None).unwrap().replaces.is_some());
    replace(&mut fleet, "a", "new");
    assert!(seat(&mut fleet, "other", None, Some("a")).is_err(), "a second time");
}

#[test]
fn whenever_a_box_dies_one_retry_finishes_its_work_and_repeats_nothing_that_a_survivor_saw_completed() {
    for seed in 0..12 {
        let mut fleet = Fleet::new(seed);
        for (node, site) in [("a", "a"), ("mate", "a"), ("b", "b")] {
            fleet.join_edge(node, site);
        }
        fleet.link("mate", "a");
        fleet.apply(
            "hub",
            &format!("{SHOPS}\n{}", CHAIN.replace("sleep 10s", "sleep 200ms, select: {type: till}")),
        );
        fleet.rough = true;
        let run = fleet.try_run("hub", "w", &[["north", "chain"][seed as usize % 2]]).unwrap();
        fleet.pass_millis(seed * 150);
        fleet.power_off(fleet.index("a"));
        replace(&mut fleet, "a", "new");
        fleet.settle();
        let mut completed = fleet.states("hub", run);
        completed.retain(|_, state| *state == State::Completed);
        fleet.launches.clear();
        let _ = fleet.at("hub", |hub| hub.handle_retry(run, None));
        fleet.settle();
        assert_eq!(
            ["hub", "new"].map(|it| fleet.run_state(it, run)),
            [Some(RunState::Completed); 2],
            "seed {seed}"
        );
        assert!(!fleet.launched().iter().any(|job| completed.contains_key(job)), "seed {seed}");
    }
}

#[test]
fn a_new_box_founds_its_sites_group_also_if_it_has_begun_its_log_before_its_orders_are_cleared() {
    let mut fleet = Fleet::with_edges(&["a"]);
    fleet.power_off(fleet.index("a"));
    let seat = seat(&mut fleet, "new", None, Some("a")).unwrap();
    fleet.join_at("hub", seat);
    fleet.at("new", |node| node.handle_log_write(LogWrite { whole: true, json: "{}".into() }));
    fleet.link("new", "hub");
    let mut told = None;
    for _ in 0..100 {
        fleet.pass("1ms");
        told = fleet.at("new", |node| node.charter()).or(told);
    }
    assert!(told.unwrap().may_found);
}

#[test]
fn a_target_that_is_applied_later_may_name_the_old_box_as_its_node_or_its_parent() {
    let mut fleet = shops("{kind: target, name: a, type: node, properties: {colour: red}}");
    replace(&mut fleet, "a", "new");
    for target in ["name: owned, node: a", "name: child, parent: a, node: b"] {
        fleet.apply("hub", &format!("{{kind: target, type: till, {target}}}"));
        fleet.pass("1s");
    }
    assert_eq!(fleet.node("hub").known().inventory().named("owned").unwrap().owner, name("new"));
    let inventory = fleet.node("b").known().inventory();
    assert_eq!(inventory.property(inventory.find("child").unwrap(), "colour"), Some("red"));
}
