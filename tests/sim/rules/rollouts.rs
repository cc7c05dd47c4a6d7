use outstation::engine::tasking::RunState;
use outstation::model::id::RunId;

use crate::fleet::Fleet;

const EDGES: [&str; 4] = ["a", "b", "c", "d"];

fn rollout(rollout: &str, script: &str, silent: &[&str]) -> (Fleet, RunId) {
    let mut fleet = Fleet::with_edges(&EDGES);
    let steps =
        format!("[{{name: s, run: {script}, retry: {{attempts: 1}}}}, {{name: then, run: ok, needs: [s]}}]");
    fleet.apply("hub", &format!("{{kind: workflow, name: w, rollout: {{{rollout}}}, steps: {steps}}}"));
    for edge in silent {
        fleet.isolate(edge);
    }
    let run = fleet.run("hub", "w", &EDGES);
    (fleet, run)
}

/// The edges that hold any record of the run.
fn ordered(fleet: &mut Fleet, run: RunId) -> Vec<&'static str> {
    EDGES.into_iter().filter(|edge| fleet.node(edge).runs().contains(run)).collect()
}

#[test]
fn the_canary_goes_first_and_each_wave_soaks_across_a_restart() {
    let (mut fleet, run) = rollout("canary: c, waves: [50%], soak: 1h", "ok", &[]);
    fleet.pass("30m");
    fleet.reboot("hub");
    fleet.pass("29m");
    assert_eq!(ordered(&mut fleet, run), ["c"]);
    fleet.pass("2m");
    assert_eq!(ordered(&mut fleet, run), ["a", "c"]);
    fleet.pass("1h");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn an_abort_pauses_the_run_until_it_is_resumed() {
    let (mut fleet, run) = rollout("waves: [2]", "fail-on a", &[]);
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Paused));
    assert_eq!(ordered(&mut fleet, run), ["a", "b"]);
    assert!(fleet.launched().contains(&"then@b".to_owned()), "a site that has started finishes");
    fleet.order("hub", |hub| hub.handle_resume(run));
    assert_eq!((fleet.run_state("hub", run), fleet.launches.len()), (Some(RunState::Failed), 7));
}

#[test]
fn a_silent_site_is_neither_a_success_nor_a_failure() {
    let (mut fleet, run) = rollout("waves: [2]", "ok", &["a"]);
    fleet.settle();
    assert_eq!((fleet.run_state("hub", run), ordered(&mut fleet, run)), (Some(RunState::Running), vec!["b"]));
    fleet.heal();
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));

    let (mut fleet, run) = rollout("waves: [2], advance_at: 50%", "ok", &["a"]);
    assert_eq!(ordered(&mut fleet, run), ["b", "c", "d"]);
}

#[test]
fn a_retry_runs_under_an_abort_and_the_next_wave_waits_for_resume() {
    let (mut fleet, run) = rollout("canary: a", "exit 1 0", &[]);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert_eq!(fleet.launched(), ["s@a", "s@a", "then@a"]);
    assert_eq!((fleet.run_state("hub", run), ordered(&mut fleet, run)), (Some(RunState::Paused), vec!["a"]));
    fleet.order("hub", |hub| hub.handle_resume(run));
    assert_eq!(ordered(&mut fleet, run), EDGES);
}

#[test]
fn failures_below_abort_at_let_a_wave_pass_if_enough_succeed() {
    let cases = [
        ("advance_at: 2, abort_at: 2", "fail-on a", RunState::Failed, 4),
        ("advance_at: 1, abort_at: 2", "fail-on a b", RunState::Paused, 3),
        ("abort_at: 2", "fail-on a", RunState::Paused, 3),
    ];
    for (limits, script, state, sites) in cases {
        let (mut fleet, run) = rollout(&format!("waves: [3], soak: 1m, {limits}"), script, &[]);
        fleet.settle();
        assert_eq!((fleet.run_state("hub", run), ordered(&mut fleet, run).len()), (Some(state), sites));
    }
}

#[test]
fn a_site_that_returns_after_an_abort_does_not_start() {
    let (mut fleet, run) = rollout("waves: [2]", "fail-on a", &["b"]);
    fleet.heal();
    fleet.settle();
    assert_eq!((fleet.run_state("b", run), fleet.launched()), (Some(RunState::Paused), vec!["s@a".into()]));
}

#[test]
fn a_canary_that_fails_again_after_a_retry_stops_the_rollout_again() {
    let mut fleet = super::shops(
        "{kind: workflow, name: w, rollout: {canary: north}, steps: [{name: s, run: exit 1, retry: {attempts: 1}}]}",
    );
    let run = fleet.run("hub", "w", &["north", "south"]);
    fleet.order("hub", |hub| hub.handle_retry(run, None).and_then(|_| hub.handle_resume(run)));
    assert_eq!(
        (fleet.run_state("hub", run), fleet.launched()),
        (Some(RunState::Paused), vec!["s@north".into(); 2])
    );
}

#[test]
fn a_schedule_cannot_bypass_a_rollout() {
    const SCHEDULE: &str = "{kind: schedule, name: s, cron: '* * * * *', workflow: w, group: shops}";
    let workflow = |rollout| format!("{{kind: workflow, name: w, {rollout} steps: [{{name: s, run: ok}}]}}");
    let mut fleet = super::shops(&format!(
        "{{kind: group, name: shops, select: {{type: shop}}}}\n{}\n{SCHEDULE}",
        workflow("")
    ));
    fleet.apply("hub", &workflow("rollout: {canary: north},"));
    assert!(fleet.try_apply("hub", SCHEDULE).unwrap_err().contains("bypass"));
    fleet.pass("2m");
    assert_eq!(
        (fleet.launches.len(), fleet.alarms("b")),
        (0, vec![outstation::engine::alarm::AlarmKind::Schedule])
    );
}

#[test]
fn a_restored_hub_releases_no_wave_until_a_site_has_said_whether_the_run_was_cancelled() {
    for (cancelled, reached) in [(true, 1), (false, 4)] {
        let (mut fleet, run) = rollout("canary: c, soak: 1h", "ok", &[]);
        let backup = fleet.machine("hub").disk.clone();
        if cancelled {
            fleet.order("hub", |hub| hub.handle_cancel(run));
        }
        fleet.isolate("c");
        fleet.restore("hub", backup);
        fleet.pass("2h");
        assert_eq!(ordered(&mut fleet, run), ["c"]);
        fleet.heal();
        fleet.pass("1m");
        assert_eq!(ordered(&mut fleet, run).len(), reached);
    }
}
