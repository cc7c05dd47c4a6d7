use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::State;
use outstation::model::definition::Kind;

use super::{fleet, gaps};
use crate::fleet::Fleet;

const WINDOWED: &str = "
    {kind: target, name: tokyo, type: shop, node: a, properties: {timezone: Asia/Tokyo}}
    {kind: task, name: free, run: ok}
    {kind: workflow, name: w, window: {cron: 0 1 * * *, for: 1h}, steps: [{name: s, run: ok}]}";

/// The edge `a`, in Oslo and cut off, with one schedule.
fn scheduled(now: &str, cron: &str, missed: &str) -> Fleet {
    let mut fleet = Fleet::with_edges(&["a"]);
    fleet.set_clock("a", now);
    fleet.apply(
        "hub",
        &format!(
            "{{kind: target, name: shop, type: shop, node: a, properties: {{timezone: Europe/Oslo}}}}
             {{kind: task, name: t, run: ok}}
             {{kind: schedule, name: s, cron: '{cron}', workflow: t, target: shop, missed: {missed}}}"
        ),
    );
    fleet.isolate("a");
    fleet
}

#[test]
fn a_window_opens_in_the_time_zone_of_its_target() {
    let mut fleet = fleet(WINDOWED);
    fleet.run("hub", "w", &["tokyo", "b"]);
    fleet.settle();
    assert_eq!(fleet.launched(), ["s@tokyo", "s@b"]);
    let minutes: Vec<_> = fleet.launches.iter().map(|launch| launch.at / 60_000).collect();
    assert_eq!(minutes, [4 * 60, 13 * 60]);
}

#[test]
fn a_wrong_clock_shuts_windows_while_other_work_goes_on() {
    let mut fleet = fleet(WINDOWED);
    fleet.set_clock("b", "2026-06-01T01:10:00Z");
    let run = fleet.run("hub", "w", &["b"]);
    fleet.run("hub", "free", &["b"]);
    fleet.pass("10m");
    assert_eq!((fleet.launched(), fleet.alarms("b")), (vec!["free@b".into()], vec![AlarmKind::Clock]));
    fleet.set_clock("b", "2027-01-05T01:10:00Z");
    fleet.pass("1m");
    assert_eq!((fleet.state("hub", run, "s@b"), fleet.alarms("b")), (State::Completed, vec![]));
}

#[test]
fn a_schedule_fires_offline() {
    let mut fleet = scheduled("2027-01-04T12:30:00Z", "0 * * * *", "latest");
    fleet.pass("3h");
    assert_eq!(gaps(&fleet), [3600, 3600]);
}

#[test]
fn missed_times_are_skipped_or_made_up() {
    for (missed, runs) in [("skip", 0), ("latest", 1), ("all", 3)] {
        let mut fleet = scheduled("2027-01-04T12:30:00Z", "0 * * * *", missed);
        fleet.power_off(fleet.index("a"));
        fleet.pass("3h");
        fleet.start(fleet.index("a"));
        fleet.pass("1m");
        assert_eq!(fleet.launches.len(), runs, "{missed}");
    }
}

#[test]
fn a_daily_job_runs_once_when_daylight_saving_skips_or_repeats_its_hour() {
    for night in ["2027-03-27T23:05:00Z", "2027-10-30T23:05:00Z"] {
        for (missed, restarts) in [("latest", false), ("latest", true), ("all", true), ("skip", true)] {
            let mut fleet = scheduled(night, "30 2 * * *", missed);
            for _ in 0..24 {
                fleet.pass("10m");
                if restarts {
                    fleet.restart("a");
                }
            }
            assert_eq!(fleet.launches.len(), 1, "{night} {missed} {restarts}");
            fleet.pass("24h");
            assert_eq!(fleet.launches.len(), 2, "{night} {missed} {restarts}");
        }
    }
}

#[test]
fn a_clock_that_steps_by_a_year_and_back_causes_no_burst() {
    let mut fleet = scheduled("2027-01-04T12:30:00Z", "0 * * * *", "all");
    fleet.pass("40m");
    fleet.set_clock("a", "2028-01-04T13:10:00Z");
    fleet.pass("5m");
    assert_eq!(
        fleet.launches.len(),
        2,
        "the time at 13:00, and the latest of the year that was stepped over"
    );
    fleet.set_clock("a", "2027-01-04T13:15:00Z");
    fleet.pass("2h");
    assert_eq!((fleet.launches.len(), fleet.alarms("a")), (4, vec![]));
}

#[test]
fn a_clock_step_moves_no_timer() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 1, retry: {backoff: 5m}}");
    fleet.run("hub", "t", &["a"]);
    for time in ["2028-01-04T12:00:00Z", "2027-01-04T12:06:00Z"] {
        fleet.set_clock("a", time);
        fleet.restart("a");
        fleet.pass("6m");
    }
    fleet.settle();
    assert_eq!(gaps(&fleet), [300, 600]);
}

#[test]
fn a_step_has_its_own_window_in_place_of_the_workflows() {
    let mut fleet = fleet(
        "{kind: workflow, name: w, window: {cron: 0 13 * * *, for: 1h}, steps: [
           {name: one, run: ok}, {name: two, run: ok, needs: [one], window: {cron: 0 15 * * *, for: 1h}}]}",
    );
    fleet.run("hub", "w", &["a"]);
    fleet.settle();
    assert_eq!(fleet.launches.iter().map(|launch| launch.at / 60_000).collect::<Vec<_>>(), [60, 180]);
}

#[test]
fn a_window_opens_once_a_slow_clock_has_caught_up_with_the_last_record() {
    let mut fleet = fleet(&WINDOWED.replace("0 1 * * *, for: 1h", "0 11 * * *, for: 4h"));
    fleet.set_clock("b", "2027-01-04T11:30:00Z");
    fleet.run("hub", "w", &["b"]);
    fleet.pass("28m");
    assert!(fleet.launches.is_empty());
    fleet.pass("2m");
    assert_eq!(fleet.launched(), ["s@b"]);
}

#[test]
fn a_schedule_leaves_out_only_the_roots_on_which_overlap_is_refused() {
    let mut fleet = super::shops(
        "{kind: workflow, name: w, overlap: refuse, steps: [{name: s, run: sleep 90m}]}
         {kind: group, name: tills, members: [n1, n2]}
         {kind: schedule, name: daily, cron: 0 13 * * *, workflow: w, group: tills}",
    );
    fleet.run("hub", "w", &["n1"]);
    fleet.pass("3h");
    assert_eq!(fleet.launched(), ["s@n1", "s@n2"]);
}

#[test]
fn a_schedule_gathers_no_runs_behind_a_slow_one_and_none_while_it_is_disabled() {
    let mut fleet = scheduled("2027-01-04T12:30:00Z", "0 * * * *", "latest");
    fleet.apply("a", "{kind: task, name: t, run: sleep 1d}");
    fleet.pass("5h");
    assert_eq!(fleet.node("a").runs().ids().count(), 2);
    fleet.switch("a", Kind::Schedule, "s", None, false);
    fleet.pass("3d");
    assert_eq!(fleet.launches.len(), 2);
}
