//! Reboots, schedules and wrong clocks. The boot id and the clock are injected.

use jiff::SignedDuration;
use rustix::process::Signal;

use crate::harness::{HOLD, NOTE, Sandbox, assert_holds, becomes, eventually};

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);

#[test]
fn a_step_that_reboots_completes_on_a_new_boot_id_and_not_on_a_restart() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: exits, run: {NOTE}, reboots: true}}
          - {{name: dies, run: echo $$ >> $TMPDIR/pids; exec sleep 600, reboots: true}}
          - {{name: after, run: {NOTE}, needs: [exits, dies]}}"
    ));
    let run = hub.submit("w");
    let dying = sandbox.pids("pids", 1)[0];
    let waits = "waits for the machine to reboot";
    becomes(|| hub.assignment(&run, "exits")["reason"].take(), waits);
    hub.kill();
    hub.start();
    assert_eq!(hub.assignment(&run, "exits")["reason"], waits);

    hub.kill();
    [hub.runner(), dying].into_iter().for_each(|process| process.signal(Signal::KILL));
    let hub = hub.with_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u128(2)).started();
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["exits", "after"]);
    assert_eq!(sandbox.lines("pids").len(), 1);
}

#[test]
fn a_schedule_fires_at_a_site_that_is_offline() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge").with_clock();
    let set_clock = |edge: &crate::harness::Node, time: &str| {
        edge.shift_clock(time.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now()));
    };
    set_clock(&edge, "2090-01-10T00:30:00Z");
    edge.start();
    hub.apply(&format!(
        "{{kind: target, name: shop, type: shop, node: edge, properties: {{timezone: Europe/Oslo}}}}\n---\n\
         {{kind: task, name: backup, run: {NOTE}}}\n---\n\
         {{kind: schedule, name: nightly, cron: 0 2 * * *, workflow: backup, target: shop}}"
    ));
    edge.sync();
    edge.link().cut();
    edge.kill();
    assert!(sandbox.ran().is_empty());

    set_clock(&edge, "2090-01-10T00:59:59Z");
    edge.start();
    eventually("it has fired", || !sandbox.ran().is_empty());
    edge.link().heal();
    becomes(|| hub.column("runs", "state"), ["completed"]);
    assert_eq!(hub.column("runs", "schedule"), ["nightly"]);
    assert_eq!(sandbox.ran(), ["backup"]);
}

#[test]
fn a_wrong_clock_raises_an_alarm_and_shuts_windows_while_other_work_goes_on() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_clock().started();
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: windowed, run: {NOTE}, window: {{cron: 0 * * * *, for: 2h}}}}
          - {{name: free, run: {NOTE}}}"
    ));
    hub.kill();
    hub.shift_clock(-YEAR);
    hub.start();
    assert_holds(hub.alarms().concat(), "clock: ");
    let run = hub.submit("w");
    hub.await_state(&run, "free", "completed");
    assert_holds(hub.ok(&format!("why {run}")), "because the clock is wrong");
    assert_eq!(sandbox.ran(), ["free"]);

    hub.shift_clock(SignedDuration::ZERO);
    assert_eq!(hub.wait(&run), "completed");
    assert!(hub.alarms().is_empty());
}

#[test]
fn a_clock_that_steps_by_a_year_moves_no_timeout() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_clock().started();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}; {HOLD}, timeout: 1h, heartbeat: 1h}}"));
    hub.apply("{kind: task, name: other, run: 'true'}");
    let run = hub.submit("t");
    becomes(|| sandbox.ran(), ["t"]);
    hub.shift_clock(YEAR);
    hub.ok("run other");
    sandbox.release();
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["t"]);
}

#[test]
fn a_node_that_boots_in_1970_joins_authenticates_and_works_and_fires_schedules_once_its_clock_is_set() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = sandbox.folder("edge").with_clock();
    edge.shift_clock(jiff::Timestamp::UNIX_EPOCH.duration_since(jiff::Timestamp::now()));
    edge.ok(&format!("join {}", hub.ok("invite edge --site edge")));
    edge.start();
    hub.apply(&format!(
        "{{kind: workflow, name: w, start_within: 1h, steps: [{{name: ordered, run: {NOTE}}}]}}\n---\n\
         {{kind: task, name: scheduled, run: {NOTE}}}\n---\n\
         {{kind: schedule, name: nightly, cron: 0 2 * * *, workflow: scheduled, target: edge, missed: all}}"
    ));
    hub.ok("run w --target edge");
    edge.await_alarms(&["clock"]);
    edge.ok("lease exec disk -- true");

    edge.kill();
    let mut edge = edge.with_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u128(2)).started();
    edge.ok("run w");
    edge.kill();
    let just_before: jiff::Timestamp = "2090-01-10T01:59:59Z".parse().unwrap();
    edge.shift_clock(just_before.duration_since(jiff::Timestamp::now()));
    edge.start();
    becomes(|| hub.column("runs", "state"), ["completed"; 3]);
    assert_eq!(
        (sandbox.ran(), edge.alarms()),
        (["ordered", "ordered", "scheduled"].map(String::from).into(), vec![])
    );
}

#[test]
fn a_node_that_returns_after_400_days_catches_up_with_a_pruned_fleet_and_makes_up_one_run() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_clock().with_setting("keep = '500ms'").started();
    let mut edge = hub.enrol("edge").with_clock().started();
    let define = |version: u32| {
        hub.apply(&format!(
            "{{kind: task, name: t, run: echo v{version} >> $TMPDIR/ran}}\n---\n\
             {{kind: task, name: scheduled, run: {NOTE}}}\n---\n\
             {{kind: schedule, name: monthly, cron: 0 2 1 * *, workflow: scheduled, target: edge, missed: all}}"
        ));
    };
    define(1);
    let old = hub.submit("t --target edge");
    edge.sync();
    edge.wait(&old);
    edge.sync();
    edge.stop();
    (2..=20).for_each(define);
    let waiting = hub.submit("t --target edge");
    becomes(|| hub.column("runs", "id"), [waiting.as_str()]);

    hub.stop();
    for node in [&mut hub, &mut edge] {
        node.shift_clock(SignedDuration::from_hours(400 * 24));
        node.set_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u128(2));
        node.start();
    }
    becomes(|| sandbox.ran().len(), 3);
    edge.ok("run t");
    edge.sync();
    let mut ran = sandbox.ran();
    ran.sort();
    assert_eq!(ran, ["scheduled", "v1", "v20", "v20"]);
    eventually("the old run has gone here too", || !edge.column("runs", "id").contains(&old));
    assert_eq!((hub.alarms(), edge.alarms()), (vec![], vec![]));
}
