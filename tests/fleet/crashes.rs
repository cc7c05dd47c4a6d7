//! kill -9 and damaged files lose nothing and repeat nothing.

use std::fs;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes, eventually};

#[test]
fn killing_the_agent_at_random_moments_loses_no_job_and_repeats_none() {
    const STEPS: u32 = 120;
    const LANES: u32 = 3;
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let step = |n: u32| {
        json!({
            "name": format!("s{n:03}"),
            "run": format!("{NOTE}; seq {n} 500; sleep 0.0{}; echo end >&2; exit {}", n % 3, n % 5),
            "needs": Vec::from_iter(n.checked_sub(LANES).map(|before| format!("s{before:03}"))),
            "retry": {"attempts": 1},
            "on_failure": "continue",
        })
    };
    hub.apply(
        &json!({"kind": "workflow", "name": "w", "steps": (0..STEPS).map(step).collect::<Vec<_>>()})
            .to_string(),
    );
    let run = hub.submit("w");

    let seed = getrandom::u64().unwrap();
    println!("the moments come from the seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    while sandbox.ran().len() < STEPS as usize {
        // Mostly in the thick of the run, and now and then while the agent is still starting.
        if random.random_ratio(3, 4) {
            let enough = (sandbox.ran().len() + random.random_range(1..6)).min(STEPS as usize);
            eventually("more jobs have started", || sandbox.ran().len() >= enough);
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
        hub.kill();
        hub.launch("agent");
    }
    hub.await_agent();
    assert_eq!(hub.wait(&run), "completed");

    let mut ran = sandbox.ran();
    ran.sort();
    assert_eq!(ran, (0..STEPS).map(|n| format!("s{n:03}")).collect::<Vec<_>>());
    let outputs = hub.column(&format!("logs {run}"), "output");
    assert_eq!(outputs.len(), STEPS as usize);
    for (n, (assignment, output)) in (0..).zip(hub.assignments(&run).iter().zip(outputs)) {
        assert_eq!([&assignment["exit_code"], &assignment["attempts"]], [n % 5, 1], "{assignment}");
        assert_eq!(output, (n..=500).map(|line| format!("{line}\n")).collect::<String>() + "end\n");
    }
}

#[test]
fn a_job_that_ends_while_the_agent_is_down_keeps_its_status_and_output() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let script = format!("echo before; echo $$ >> $TMPDIR/pids; {HOLD}; echo after; exit 9");
    hub.apply(&format!("{{kind: task, name: t, run: {script}, retry: {{attempts: 1}}}}"));
    let run = hub.submit("t");
    let job = sandbox.pids("pids", 1)[0];
    hub.kill();
    sandbox.release();
    eventually("the job has ended", || !job.is_alive());

    hub.start();
    assert_eq!(hub.wait(&run), "failed");
    assert_eq!(hub.assignment(&run, "t")["exit_code"], 9);
    assert_eq!(hub.ok(&format!("logs {run}")), "before\nafter");
    assert_eq!(sandbox.lines("pids").len(), 1);
}

#[test]
fn what_a_killed_runner_left_is_dead_before_the_retry() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_setting("grace = '300ms'").started();
    // Every process of the first attempt holds the lock, so the second gets it only if all are dead.
    sandbox.write(
        "job.sh",
        r#"
        exec 9> "$TMPDIR/$OUTSTATION_STEP.lock"
        flock -n 9 || { echo overlap >> "$TMPDIR/ran"; exit 1; }
        [ "$OUTSTATION_ATTEMPT" = 1 ] || { echo "$OUTSTATION_STEP" >> "$TMPDIR/ran"; exit 0; }
        trap '' TERM
        (setsid sh -c 'echo $$ >> "$TMPDIR/pids"; exec sleep 600' &)
        echo $$ >> "$TMPDIR/pids"
        sleep 600"#,
    );
    hub.apply(
        "
        kind: workflow
        name: w
        files: [job.sh]
        steps:
          - {name: again, run: exec sh job.sh, retry: {backoff: 0s}}
          - {name: once, run: exec sh job.sh, retry: {attempts: 1}}",
    );
    let run = hub.submit("w");
    let left = sandbox.pids("pids", 4);
    hub.kill();
    hub.runner().signal(Signal::KILL);
    assert!(left.iter().all(|process| process.is_alive()));

    hub.start();
    assert_eq!(hub.wait(&run), "failed");
    assert_eq!(sandbox.ran(), ["again"]);
    assert_eq!(hub.assignment(&run, "again")["state"], "completed");
    assert_eq!(hub.assignment(&run, "once")["state"], "interrupted");
    assert!(!left.iter().any(|process| process.is_alive()));
}

#[test]
fn a_second_agent_is_refused_and_names_the_first() {
    let hub = Sandbox::new().hub();
    assert_holds(hub.run("agent").exits(1).err, &format!("process {}", hub.agent().id()));
    assert_eq!(hub.json("status")["pid"], hub.agent().id());
}

fn damage_sled(node: &Node, damage: impl Fn(&mut Vec<u8>)) {
    let entries = walkdir::WalkDir::new(node.data.join("sled")).into_iter().map(Result::unwrap);
    for file in entries.filter(|entry| entry.file_type().is_file() && entry.file_name() != "seal") {
        let mut bytes = fs::read(file.path()).unwrap();
        damage(&mut bytes);
        fs::write(file.path(), bytes).unwrap();
    }
}

#[test]
fn deleting_or_corrupting_sleds_files_loses_nothing() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&format!(
        "{{kind: task, name: done, run: {NOTE}}}\n---\n{{kind: task, name: held, run: {NOTE}; {HOLD}}}"
    ));
    hub.apply("{kind: target, name: till, type: till, properties: {code: 007}}");
    let done = hub.submit("done");
    assert_eq!(hub.wait(&done), "completed");
    let held = hub.submit("held");
    becomes(|| sandbox.ran(), ["done", "held"]);
    let all =
        |hub: &Node| ["runs", "get targets", "get tasks", &format!("show {done}")].map(|line| hub.json(line));
    let before = all(&hub);

    let damages: [&dyn Fn(&Node); 5] = [
        &|hub| fs::remove_dir_all(hub.data.join("sled")).unwrap(),
        &|hub| fs::remove_file(hub.data.join("sled/db")).unwrap(),
        &|hub| damage_sled(hub, |bytes| bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 0x10)),
        &|hub| damage_sled(hub, |bytes| bytes.iter_mut().skip(300).step_by(701).for_each(|byte| *byte ^= 1)),
        &|hub| damage_sled(hub, |bytes| bytes.truncate(bytes.len() / 2)),
    ];
    for damage in damages {
        hub.stop();
        damage(&hub);
        hub.start();
        assert_eq!(all(&hub), before);
    }
    sandbox.release();
    assert_eq!(hub.wait(&held), "completed");
    assert_eq!(sandbox.ran(), ["done", "held"]);
}
