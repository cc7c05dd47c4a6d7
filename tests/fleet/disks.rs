//! Full, failing and damaged disks, and `doctor`. The faults are injected; scripts/disk-faults.sh has real ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{HOLD, NOTE, Node, Sandbox, Site, assert_holds, becomes, eventually, noise};

pub fn chain() -> String {
    format!(
        "{{kind: workflow, name: w, steps: [{{name: first, run: {NOTE}; {HOLD}}}, {{name: second, run: {NOTE}, needs: [first]}}]}}"
    )
}

/// Flips a byte in the journal, this far through what has been written.
fn damage(node: &Node, percent: usize) {
    let path = node.data.join("journal/00000000.log");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.iter().rposition(|byte| *byte != 0).unwrap() * percent / 100;
    bytes[at] ^= 0xff;
    fs::write(path, bytes).unwrap();
}

#[test]
fn on_a_full_disk_nothing_starts_results_are_kept_and_the_node_recovers_alone() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge").with_disk().started();
    hub.apply(&chain());
    let run = hub.submit("w --target edge");
    becomes(|| sandbox.ran(), ["first"]);

    edge.set_disk("full");
    assert_holds(edge.alarms().concat(), "disk: the data folder's disk is full");
    edge.run("run w --detach").fails(1, "disk is full");
    edge.run("apply applied.yaml").fails(1, "disk is full");
    sandbox.release();
    hub.await_state(&run, "first", "completed");
    assert_holds(edge.ok(&format!("why {run}")), "disk is full");
    eventually("the hub knows why", || hub.ok(&format!("why {run}")).contains("the disk of edge is full"));

    edge.kill();
    edge.start();
    edge.await_alarms(&["disk"]);
    assert_eq!(edge.assignment(&run, "first")["state"], "completed");
    assert_eq!(sandbox.ran(), ["first"]);

    edge.set_disk("");
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["first", "second"]);
    edge.await_alarms(&[]);
}

#[test]
fn a_journal_that_cannot_grow_takes_its_ballast_and_then_waits_for_space() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_disk().with_setting("watchdog = '1s'").started();
    let large = |seed, bytes| {
        sandbox.write("large", noise(seed, bytes));
        sandbox.write("large.yaml", format!("{{kind: task, name: t{seed}, run: 'true', files: [large]}}"));
    };
    hub.apply(&chain());
    let run = hub.submit("w");
    becomes(|| sandbox.ran(), ["first"]);

    hub.set_disk("quota");
    large(1, 500_000);
    hub.ok("apply large.yaml");
    hub.await_alarms(&["disk"]);
    assert!(hub.data.join("journal/00000001.log").exists());
    hub.set_disk("");
    hub.await_alarms(&[]);

    hub.set_disk("quota");
    large(2, 5_000_000);
    let mut waiting = hub.spawn("apply large.yaml");
    eventually("it has stalled", || hub.alarms().concat().contains("cannot be written"));
    sandbox.release();
    // For longer than the watchdog would let a hung journal be.
    let began = std::time::Instant::now();
    while began.elapsed().as_millis() < 1500 {
        hub.run("runs").fails(1, "the disk is full");
    }
    assert!(waiting.process().is_alive());
    assert_eq!(sandbox.ran(), ["first"]);

    hub.set_disk("");
    waiting.finish().exits(0);
    assert_eq!(hub.wait(&run), "completed");
    assert!(!hub.log().contains("restarting"));
    hub.kill();
    outstation::store::discard_tables(&hub.data).unwrap();
    hub.start();
    assert_eq!((hub.column("get tasks", "name"), hub.alarms()), (vec!["t1".into(), "t2".into()], vec![]));
    assert_eq!(sandbox.ran(), ["first", "second"]);
}

#[test]
fn after_a_failed_fsync_nothing_is_acknowledged_or_started_until_a_new_write_succeeds() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_disk().started();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    // Its start is then through, and the next commit is the run's.
    hub.ok("run t");
    hub.set_disk("fsync");
    hub.run("run t --detach").fails(3, "may or may not have happened");
    // The next agent finds the run in the page cache, and must not act on that.
    eventually("the next agent has failed too", || hub.log().matches("restarting").count() > 1);
    assert_holds(hub.alarms().concat(), "fdatasync failed");
    assert_eq!(sandbox.ran(), ["t"]);

    hub.set_disk("");
    becomes(|| sandbox.ran(), ["t"; 2]);
    hub.await_alarms(&[]);
}

#[test]
fn a_damaged_journal_is_set_aside_and_peers_refill_it() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&format!("{}\n---\n{{kind: task, name: done, run: {NOTE}}}", chain()));
    let done = hub.submit("done --target edge");
    hub.wait(&done);
    let run = hub.submit("w --target edge");
    hub.await_state(&run, "first", "running");
    becomes(|| sandbox.ran(), ["done", "first"]);

    for percent in [60, 0] {
        edge.kill();
        damage(&edge, percent);
        let damaged = fs::read(edge.data.join("journal/00000000.log")).unwrap();
        assert_holds(edge.run("doctor").exits(1).out, "wrong journal: the journal is damaged");
        if percent == 0 {
            // The result waits in the runner, for a job of which the journal knows nothing.
            sandbox.release();
        }
        edge.start();
        assert!(fs::read(edge.data.join("damaged-1/00000000.log")).unwrap() == damaged);
        edge.await_alarms(&["damage"]);
        assert_eq!(edge.wait(&done), "completed");
        fs::remove_dir_all(edge.data.join("damaged-1")).unwrap();
        edge.await_alarms(&[]);
    }
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["done", "first", "second"]);
}

#[test]
fn a_voter_with_a_damaged_journal_enters_its_group_again() {
    let mut site = Site::of_three();
    for lease in ["a", "b", "c"] {
        site.nodes[0].ok(&format!("lease acquire {lease} --ttl 1h"));
    }
    site.cut_power(0);
    damage(&site.nodes[0], 85);
    site.nodes[0].start();
    eventually("it has let go of its vote", || site.nodes[0].log().contains("again as a learner"));
    site.nodes[0].await_alarms(&["damage"]);
    eventually("it has a vote of its own", || {
        let status = site.nodes[0].json("status");
        status["resilience"] == "The site survives 1 failure." && status["learners"] == serde_json::json!([])
    });
    site.nodes[0].run("lease acquire c").exits(1);
    assert_eq!(site.nodes[0].column("lease list", "name"), ["a", "b", "c"]);
}

#[test]
fn doctor_finds_each_fault_with_or_without_an_agent_and_its_commands_mend_them() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge").with_disk().with_clock().started();
    edge.sync();
    let findings = |node: &Node| node.run("doctor --json").json().as_array().unwrap().clone();
    let wrong = |node: &Node| {
        let wrong = findings(node).into_iter().filter(|it| !it["remedy"].is_null());
        wrong.map(|mut it| it["check"].take()).collect::<Vec<Value>>()
    };
    let checks: Vec<Value> = findings(&edge).into_iter().map(|mut it| it["check"].take()).collect();
    assert_eq!(checks, ["permissions", "disk", "journal", "clock", "peers", "quorum"]);
    edge.ok("doctor");

    edge.stop();
    fs::set_permissions(&edge.data, fs::Permissions::from_mode(0o755)).unwrap();
    edge.set_disk("full");
    edge.shift_clock(jiff::SignedDuration::from_hours(-48));
    assert_eq!(wrong(&edge), ["permissions", "disk", "clock", "agent", "peers", "quorum"]);

    let chmod = findings(&edge)[0]["remedy"].as_str().unwrap().to_owned();
    assert!(std::process::Command::new("sh").args(["-c", &chmod]).status().unwrap().success());
    edge.set_disk("");
    edge.link().cut();
    edge.start();
    edge.ok("trust-clock");
    assert_eq!(wrong(&edge), ["peers"]);
    edge.link().heal();
    edge.sync();
    edge.ok("doctor");
}
