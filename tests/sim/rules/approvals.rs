use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{RunState, State};

use super::fleet;

const ASKS: &str = "{kind: workflow, name: w, steps: [
    {name: ask, approval: {message: Go, expires: 1h}}, {name: act, run: ok, needs: [ask], when: always}]}";

#[test]
fn an_approval_expires_and_nothing_after_it_runs() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.pass("59m");
    fleet.reboot("a");
    assert_eq!(fleet.state("a", run, "ask@a"), State::AwaitingApproval);
    fleet.pass("1m");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Cancelled));
    assert!(fleet.launches.is_empty());
}

#[test]
fn of_opposite_answers_the_first_to_reach_the_owner_holds() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.isolate("a");
    fleet.decide("hub", run, "ask@a", false);
    fleet.decide("a", run, "ask@a", true);
    assert_eq!(fleet.launched(), ["act@a"]);
    fleet.heal();
    fleet.pass("1s");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert_eq!((fleet.alarms("hub"), fleet.alarms("a")), (vec![AlarmKind::Overruled], vec![]));
}

#[test]
fn a_job_may_ask() {
    let mut fleet = fleet("{kind: task, name: t, run: ask}");
    let run = fleet.run("hub", "t", &["a", "b"]);
    fleet.decide("hub", run, "t@a", true);
    fleet.decide("hub", run, "t@b", false);
    assert!(fleet.states("hub", run).into_values().eq([State::Completed, State::Cancelled]));
}

#[test]
fn a_rejection_skips_all_that_depends_on_it_and_a_retry_asks_again() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.decide("a", run, "ask@a", false);
    assert!(fleet.states("hub", run).into_values().eq([State::Skipped, State::Cancelled]));
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert!(fleet.launches.is_empty());
    fleet.decide("hub", run, "ask@a", true);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}
