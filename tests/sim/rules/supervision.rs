use outstation::engine::tasking::State;
use outstation::model::job::{Exit, JobResult};

use super::{fleet, gaps};

#[test]
fn a_failed_job_is_retried_with_a_doubling_backoff() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 1, retry: {attempts: 4, backoff: 10s}}");
    let run = fleet.run("hub", "t", &["a"]);
    assert_eq!(fleet.state("hub", run, "t@a"), State::Retrying);
    fleet.restart("a");
    fleet.settle();
    assert_eq!(gaps(&fleet), [10, 20, 40]);
    assert_eq!(fleet.launches[3].variable("ATTEMPT"), "4");
    assert_eq!(fleet.state("hub", run, "t@a"), State::Failed);
}

#[test]
fn not_reachable_spends_no_attempt() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 75 75 75 0, retry: {attempts: 1}}");
    let run = fleet.run("hub", "t", &["a"]);
    fleet.settle();
    assert_eq!(fleet.launches.iter().map(|it| it.variable("ATTEMPT")).collect::<Vec<_>>(), ["1"; 4]);
    assert_eq!(fleet.state("hub", run, "t@a"), State::Completed);
}

#[test]
fn a_target_that_stays_out_of_reach_is_given_up() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 75, retry: {backoff: 10s, give_up: 1m}}");
    let run = fleet.run("hub", "t", &["a"]);
    fleet.settle();
    assert_eq!(gaps(&fleet), [10, 20, 29]);
    assert_eq!(fleet.state("hub", run, "t@a"), State::Failed);
}

#[test]
fn a_job_outlives_its_agent_but_an_unknown_outcome_is_not_guessed() {
    let mut fleet = fleet("{kind: task, name: t, run: sleep 10s, retry: {attempts: 1}}");
    let run = fleet.run("hub", "t", &["a", "b"]);
    fleet.crash(fleet.index("a"));
    fleet.reboot("b");
    fleet.pass("1m");
    fleet.start(fleet.index("a"));
    fleet.settle();
    assert_eq!(fleet.state("hub", run, "t@a"), State::Completed);
    assert_eq!(fleet.state("hub", run, "t@b"), State::Interrupted);
    assert_eq!(fleet.launches.len(), 2);
}

#[test]
fn a_step_that_reboots_completes_on_a_new_boot_id_and_on_nothing_else() {
    let mut fleet =
        fleet("{kind: workflow, name: w, steps: [{name: s, run: ok, reboots: true, retry: {attempts: 1}}]}");
    let run = fleet.run("hub", "w", &["a", "b"]);
    fleet.restart("a");
    fleet.pass("1m");
    assert_eq!(fleet.state("hub", run, "s@a"), State::Running);
    fleet.reboot("a");
    fleet.settle();
    assert_eq!(fleet.state("hub", run, "s@a"), State::Completed);
    assert_eq!(fleet.state("hub", run, "s@b"), State::Failed);
    assert_eq!(fleet.launches.len(), 2);
}

#[test]
fn a_job_that_the_shutdown_ends_does_not_reboot_the_machine_again() {
    let mut fleet = fleet("{kind: workflow, name: w, steps: [{name: s, run: exit 143, reboots: true}]}");
    let run = fleet.run("hub", "w", &["a"]);
    fleet.reboot("a");
    fleet.settle();
    assert_eq!((fleet.state("hub", run, "s@a"), fleet.launches.len()), (State::Completed, 1));
}

#[test]
fn each_way_of_failing_is_retried_and_its_reason_and_last_output_reach_the_hub() {
    let cases = [
        (Exit::Code(3), State::Failed, "exited with status 3"),
        (Exit::Signal(11), State::Failed, "signal 11"),
        (Exit::NotStarted("no such file".into()), State::Failed, "could not start: no such file"),
        (Exit::TimedOut, State::Failed, "timed out after 10m"),
        (Exit::Silent, State::Failed, "no heartbeat for 30s"),
        (Exit::Vanished, State::Interrupted, "not known"),
    ];
    for (exit, state, reason) in cases {
        let mut fleet = fleet("{kind: task, name: t, run: hold, timeout: 10m, heartbeat: 30s}");
        let run = fleet.run("hub", "t", &["a"]);
        for attempt in 0..3 {
            let bare = JobResult::bare(fleet.launches[attempt].job.id, exit.clone());
            fleet.end_job_with(fleet.index("a"), JobResult { tail: "last words".into(), ..bare });
            fleet.settle();
        }
        assert_eq!((fleet.state("hub", run, "t@a"), fleet.launches.len()), (state, 3));
        let run = fleet.node("hub").runs().get(run).unwrap();
        let slot = run.live.as_ref().unwrap().slot(&run.facts, 0).unwrap();
        let detail = slot.status.detail.as_ref().unwrap();
        assert!(detail.reason.contains(reason) && detail.tail == "last words", "{detail:?}");
    }
}

#[test]
fn work_that_waits_for_a_slot_is_left_alone() {
    let mut fleet = fleet("{kind: task, name: t, run: sleep 50s, timeout: 1m, retry: {attempts: 1}}");
    fleet.machine("a").settings.slots = 1;
    fleet.restart("a");
    let runs = [(); 3].map(|()| fleet.run("hub", "t", &["a"]));
    fleet.settle();
    assert_eq!(gaps(&fleet), [50, 50]);
    assert_eq!(runs.map(|run| fleet.state("hub", run, "t@a")), [State::Completed; 3]);
}
