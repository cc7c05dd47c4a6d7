use outstation::model::limits::{ASSIGNMENTS_PER_RUN, WAITS_PER_RUN};

use super::{fleet, shops};
use crate::fleet::Fleet;

#[test]
fn a_step_runs_on_each_root_or_on_each_match_in_its_tree_and_overlapping_roots_merge() {
    let mut fleet = shops(
        "{kind: group, name: some, members: [n1, south]}
         {kind: workflow, name: w, steps: [
           {name: plain, run: ok}, {name: picky, run: ok, select: {region: north}, optional: true}]}",
    );
    let run = fleet.run("hub", "w", &["north", "n2", "south", "+some"]);
    let assignments = ["picky@n1", "picky@n2", "picky@north", "plain@north", "plain@south"];
    assert!(fleet.states("hub", run).keys().eq(assignments));
    assert_eq!(fleet.launches.len(), assignments.len());
}

#[test]
fn a_step_that_matches_nothing_under_a_root_refuses_the_run_and_names_both() {
    let mut fleet =
        shops("{kind: workflow, name: w, steps: [{name: weigh, run: ok, select: {type: scale}}]}");
    let refusal = fleet.try_run("hub", "w", &["north", "south"]).unwrap_err();
    assert_eq!(refusal.message, "the step `weigh` matches no target under `south`");
    assert_eq!(fleet.node("hub").runs().ids().count(), 0);
}

#[test]
fn needs_pass_through_an_optional_step_that_matches_nothing() {
    let mut fleet = shops(
        "{kind: workflow, name: w, steps: [
           {name: one, run: sleep 5s},
           {name: weigh, run: ok, select: {type: scale}, optional: true, needs: [one]},
           {name: last, run: ok, needs: [weigh]}]}",
    );
    fleet.run("hub", "w", &["south"]);
    assert_eq!(fleet.launched(), ["one@south"]);
    fleet.settle();
    assert_eq!(fleet.launched(), ["one@south", "last@south"]);
}

/// One shop with this many tills and scales, and a workflow of this many steps with these fields.
fn large(targets: usize, steps: usize, fields: impl Fn(usize) -> String) -> Fleet {
    let mut yaml = "{kind: target, name: shop, type: shop}\n".to_owned();
    for (kind, number) in ["till", "scale"].iter().flat_map(|kind| (0..targets).map(move |n| (kind, n))) {
        yaml += &format!("{{kind: target, name: {kind}{number}, type: {kind}, parent: shop}}\n");
    }
    yaml += "{kind: workflow, name: w, steps: [\n";
    for step in 0..steps {
        yaml += &format!("{{name: s{step}, run: ok, {}}},\n", fields(step));
    }
    fleet(&(yaml + "]}"))
}

fn needs(steps: std::ops::Range<usize>) -> String {
    format!("needs: [{}]", steps.map(|step| format!("s{step}")).collect::<Vec<_>>().join(", "))
}

/// The edges of the plan's graph, or why there is no plan.
fn edges(mut fleet: Fleet) -> Result<usize, String> {
    let planned = fleet.node("hub").plan_run(Fleet::request("w", &["shop"]));
    planned.map(|planned| planned.plan.weight()).map_err(|refusal| refusal.message)
}

#[test]
fn a_wide_step_that_needs_a_wide_step_takes_one_edge_for_each_assignment() {
    let fields = |step| format!("select: {{type: {}}}, {}", ["till", "scale"][step], needs(0..step));
    assert_eq!(edges(large(1000, 2, fields)), Ok(2000));
}

#[test]
fn a_chain_takes_one_edge_for_each_step_also_from_target_to_target() {
    let fields =
        |step: usize| format!("select: {{name: till{step}}}, {}", needs(step.saturating_sub(1)..step));
    assert_eq!(edges(large(1000, 1000, fields)), Ok(999));
}

#[test]
fn a_run_past_a_limit_is_refused() {
    let too_many = |what, limit| Err(format!("the run would have more than {limit} {what}"));
    let wide = large(1000, 1001, |_| "select: {type: till}".to_owned());
    assert_eq!(edges(wide), too_many("assignments", ASSIGNMENTS_PER_RUN));
    let dense = large(1000, 150, |step| format!("select: {{type: till}}, {}", needs(0..step)));
    assert_eq!(edges(dense), too_many("waits between assignments", WAITS_PER_RUN));
}
