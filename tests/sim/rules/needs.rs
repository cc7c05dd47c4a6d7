use outstation::engine::tasking::State::{Completed, Failed, Interrupted, Running, Skipped, Waiting};
use outstation::engine::tasking::{RunState, State};
use outstation::model::id::RunId;

use super::{gaps, shops};
use crate::fleet::{Fleet, name};

const ONCE: &str = "retry: {attempts: 1}";
const TILLS: &str = "select: {type: till}";

fn start(root: &str, steps: &str) -> (Fleet, RunId) {
    let mut fleet = shops(&format!("{{kind: workflow, name: w, steps: [{steps}]}}"));
    let run = fleet.run("hub", "w", &[root]);
    (fleet, run)
}

#[track_caller]
fn assert_states<const N: usize>(fleet: &mut Fleet, run: RunId, expected: [(&str, State); N]) {
    let states = fleet.states("hub", run);
    assert_eq!(expected.map(|(label, _)| (label, states[label])), expected);
}

fn end(fleet: &mut Fleet, label: &str, code: u8) {
    let launch = fleet.launches.iter().rfind(|launch| launch.label() == label).cloned().unwrap();
    fleet.end_job(&launch, code);
    fleet.pass("1s");
}

#[test]
fn an_assignment_waits_on_its_own_line_or_else_for_all() {
    let (mut fleet, run) = start(
        "chain",
        &format!(
            "{{name: first, run: hold, {TILLS}}},
             {{name: same, run: ok, {TILLS}, needs: [first]}},
             {{name: above, run: ok, select: {{type: shop}}, needs: [first]}},
             {{name: below, run: ok, {TILLS}, needs: [above]}},
             {{name: beside, run: ok, select: {{type: scale}}, needs: [first]}},
             {{name: all, run: ok, {TILLS}, needs_all: [first]}}"
        ),
    );
    end(&mut fleet, "first@n1", 0);
    assert_states(&mut fleet, run, [("same@n1", Completed), ("same@n2", Waiting), ("above@north", Waiting)]);
    end(&mut fleet, "first@n2", 0);
    assert_states(&mut fleet, run, [("below@n1", Completed), ("below@s1", Waiting)]);
    assert_states(&mut fleet, run, [("beside@scale", Waiting), ("all@n1", Waiting)]);
    end(&mut fleet, "first@s1", 0);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn needs_are_transitive() {
    let (mut fleet, run) = start(
        "north",
        &format!(
            "{{name: first, run: hold, {TILLS}}},
             {{name: second, run: ok, select: {{name: n1}}, needs: [first]}},
             {{name: third, run: ok, {TILLS}, needs: [second]}}"
        ),
    );
    end(&mut fleet, "first@n1", 0);
    assert_states(&mut fleet, run, [("third@n1", Completed), ("third@n2", Waiting)]);
}

#[test]
fn a_failure_skips_its_dependants_while_other_branches_go_on_unless_it_may_continue() {
    let cases = [("stop", Skipped, RunState::Failed), ("continue", Completed, RunState::Completed)];
    for (on_failure, dependant, outcome) in cases {
        let (mut fleet, run) = start(
            "north",
            &format!(
                "{{name: one, run: fail-on n1, {TILLS}, {ONCE}, on_failure: {on_failure}}},
                 {{name: two, run: ok, {TILLS}, needs: [one]}}"
            ),
        );
        assert_states(&mut fleet, run, [("one@n1", Failed), ("two@n1", dependant), ("two@n2", Completed)]);
        assert_eq!(fleet.run_state("hub", run), Some(outcome));
    }
}

#[test]
fn when_judges_the_steps_that_are_named_and_needs_reach_no_further_back() {
    let cases = [
        ("completed", [Skipped, Completed]),
        ("failed", [Completed, Skipped]),
        ("always", [Completed, Completed]),
    ];
    for ((when, [failed, fine]), on_failure) in cases.iter().flat_map(|it| [(*it, "stop"), (*it, "continue")])
    {
        let (mut fleet, run) = start(
            "north",
            &format!(
                "{{name: one, run: fail-on n1, {TILLS}, {ONCE}, on_failure: {on_failure}}},
                 {{name: two, run: ok, {TILLS}, needs: [one], when: {when}}},
                 {{name: three, run: ok, {TILLS}, needs: [two]}}"
            ),
        );
        assert_states(&mut fleet, run, [("two@n1", failed), ("two@n2", fine)]);
        assert_states(&mut fleet, run, [("three@n1", failed), ("three@n2", fine)]);
    }
}

#[test]
fn an_undo_follows_an_interruption_and_ignores_the_window() {
    let mut fleet = shops(&format!(
        "{{kind: workflow, name: w, window: {{cron: 0 12 * * *, for: 10m}}, steps: [
           {{name: install, run: hold, {ONCE}}},
           {{name: undo, run: ok, needs: [install], when: failed}},
           {{name: tidy, run: ok, needs: [install], when: always}}]}}"
    ));
    let run = fleet.run("hub", "w", &["n1"]);
    fleet.pass("1h");
    fleet.reboot("a");
    fleet.pass("1s");
    let expected = [("install@n1", Interrupted), ("undo@n1", Completed), ("tidy@n1", State::Ready)];
    assert_states(&mut fleet, run, expected);
}

#[test]
fn a_retry_waits_for_the_undo_to_end() {
    let (mut fleet, run) = start(
        "n1",
        &format!(
            "{{name: one, run: exit 1 0, {ONCE}}}, {{name: undo, run: hold, needs: [one], when: failed}}"
        ),
    );
    let refusal = fleet.at("hub", |hub| hub.handle_retry(run, None)).unwrap_err();
    assert_eq!(refusal.message, "the step `undo` is still running on `n1`");
    end(&mut fleet, "undo@n1", 0);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn parallel_limits_a_step_on_one_node_and_across_sites() {
    for (root, parallel, expected) in
        [("north", 1, &[10][..]), ("chain", 1, &[10, 10]), ("chain", 2, &[0, 10])]
    {
        let (mut fleet, _) =
            start(root, &format!("{{name: s, run: sleep 10s, {TILLS}, parallel: {parallel}}}"));
        fleet.settle();
        assert_eq!(gaps(&fleet), expected, "{root} {parallel}");
    }
}

#[test]
fn parallel_holds_across_sites_in_a_retry_too() {
    let (mut fleet, run) = start("chain", &format!("{{name: s, run: hold, {TILLS}, {ONCE}, parallel: 1}}"));
    end(&mut fleet, "s@n1", 1);
    end(&mut fleet, "s@n2", 0);
    let refusal = fleet.at("hub", |hub| hub.handle_retry(run, None)).unwrap_err();
    assert_eq!(refusal.message, "the step `s` is still running on `s1`");
    end(&mut fleet, "s@s1", 1);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert_states(&mut fleet, run, [("s@n1", Running), ("s@s1", Waiting)]);
    end(&mut fleet, "s@n1", 0);
    assert_states(&mut fleet, run, [("s@s1", Running)]);
}

#[test]
fn outputs_become_variables_only_while_a_job_can_still_be_started_with_them() {
    let key = "k".repeat(10_000);
    for (count, variables) in [(20, 20), (30, 0)] {
        let names: Vec<String> = (0..count).map(|step| format!("s{step}")).collect();
        let steps: String = names.iter().map(|it| format!("{{name: {it}, run: output {key}}},")).collect();
        let (fleet, _) =
            start("n1", &format!("{steps} {{name: last, run: ok, needs: [{}]}}", names.join(",")));
        let env = &fleet.launches[count].job.env;
        assert_eq!(env.iter().filter(|(name, _)| name.starts_with("OUTSTATION_OUTPUT_")).count(), variables);
    }
}

#[test]
fn all_outputs_of_a_needed_step_reach_another_site_however_many_records_they_take() {
    let key = "k".repeat(10_000);
    let cameras: String =
        (0..40).map(|n| format!("{{kind: target, name: c{n}, type: camera, parent: north}}\n")).collect();
    let mut fleet = shops(&format!(
        "{cameras}{{kind: workflow, name: w, steps: [
           {{name: look, run: output {key}, select: {{type: camera}}}},
           {{name: sum, run: hold, select: {{name: s1}}, needs: [look]}}]}}"
    ));
    let run = fleet.run("hub", "w", &["chain"]);
    assert_eq!(fleet.state("hub", run, "sum@s1"), Running);
    let run = fleet.node("b").runs().get(run).unwrap();
    let live = run.live.as_ref().unwrap();
    assert_eq!(live.outputs_upstream(&run.facts, &name("b"), &live.plan.assignments[0].waits).len(), 40);
}
