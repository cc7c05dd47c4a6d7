//! Jobs that hang, overrun or flood are ended whole, and no others are.

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes, eventually};

/// Three processes that ignore TERM: the job, a child, and an orphan with its own session and no environment.
const TREE: &str = r#"
trap '' TERM
sleep 600 & echo $! >> "$TMPDIR/pids"
(setsid env -i TMPDIR="$TMPDIR" sh -c 'echo $$ >> "$TMPDIR/pids"; exec sleep 600' &)
echo $$ >> "$TMPDIR/pids"
sleep 600"#;

fn with_tree(sandbox: &Sandbox, policy: &str) -> Node {
    let hub = sandbox.folder("hub").founded().with_setting("grace = '200ms'").started();
    sandbox.write("tree.sh", TREE);
    hub.apply(&format!("{{kind: task, name: tree, run: exec sh tree.sh, files: [tree.sh], {policy}}}"));
    hub
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox, hub: &Node, started: usize) {
    assert_eq!(sandbox.pids("pids", started).into_iter().find(|process| process.is_alive()), None);
    assert_eq!(hub.runner().children(), [], "not even a zombie");
}

#[test]
fn a_timeout_ends_a_whole_tree_that_has_outlived_its_agent() {
    let sandbox = Sandbox::new();
    let mut hub = with_tree(&sandbox, "timeout: 2s, retry: {attempts: 1}");
    let run = hub.submit("tree");
    sandbox.pids("pids", 3);
    hub.kill();
    hub.start();
    assert_eq!(hub.wait(&run), "failed");
    assert_eq!(hub.assignment(&run, "tree")["reason"], "it timed out after 2s");
    assert_nothing_is_left(&sandbox, &hub, 3);
}

#[test]
fn a_cancel_ends_a_whole_tree_that_has_outlived_its_agent() {
    let sandbox = Sandbox::new();
    let mut hub = with_tree(&sandbox, "timeout: 1h");
    let run = hub.submit("tree");
    let tree = sandbox.pids("pids", 3);
    hub.stop();
    hub.start();
    assert!(tree.iter().all(|process| process.is_alive()));
    hub.ok(&format!("cancel {run}"));
    assert_eq!(hub.wait(&run), "cancelled");
    assert_nothing_is_left(&sandbox, &hub, 3);
}

#[test]
fn a_silent_job_is_ended_and_retried_while_one_that_beats_is_left_alone() {
    let sandbox = Sandbox::new();
    let hub = with_tree(&sandbox, "heartbeat: 1s, retry: {attempts: 2, backoff: 0s}");
    let beat = "until test -e $TMPDIR/released; do outstation heartbeat; sleep 0.1; done";
    hub.apply(&format!("{{kind: task, name: beats, run: {NOTE}; {beat}, heartbeat: 2s}}"));
    let beats = hub.submit("beats");
    becomes(|| sandbox.ran(), ["beats"]);
    let silent = hub.submit("tree");
    assert_eq!(hub.wait(&silent), "failed");
    assert_holds(&hub.assignment(&silent, "tree")["reason"], "no output and no heartbeat for 1s");
    sandbox.release();
    assert_eq!(hub.wait(&beats), "completed");
    assert_eq!(sandbox.ran(), ["beats"]);
    assert_nothing_is_left(&sandbox, &hub, 6);
}

#[test]
fn a_frozen_agent_never_turns_a_success_into_a_failure() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting("watchdog = '2s'").started();
    // `clock` starts later and has a longer limit, so once it has been ended, all of `quick`'s limits have passed.
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: quick, run: {NOTE}; {HOLD}; outstation heartbeat; seq 100000, timeout: 3s, heartbeat: 3s}}
          - {{name: clock, run: echo $$ >> $TMPDIR/pids; exec sleep 600, timeout: 3200ms, retry: {{attempts: 1}}}}"
    ));
    let run = hub.submit("w");
    let clock = sandbox.pids("pids", 1)[0];
    hub.agent().freeze();
    sandbox.release();
    eventually("the limits have passed", || !clock.is_alive());
    hub.agent().thaw();

    hub.wait(&run);
    assert_eq!(hub.assignment(&run, "quick")["state"], "completed");
    assert_eq!(sandbox.ran(), ["quick"]);
    assert!(!hub.log().contains("restarting"), "its watchdog does not blame the actors");
}

#[test]
fn output_past_the_cap_keeps_its_head_and_tail_and_marks_the_cut() {
    const CAP_BYTES: usize = 65536;
    const FLOOD_BYTES: usize = 200_000_000;
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting(&format!("output_bytes = {CAP_BYTES}")).started();
    hub.apply(&format!(
        "{{kind: task, name: flood, run: echo head; yes | head -c {FLOOD_BYTES}; echo tail}}"
    ));
    let run = hub.submit("flood");
    assert_eq!(hub.wait(&run), "completed");

    let log = hub.run(&format!("logs {run}")).exits(0).out;
    assert!(log.starts_with("head\ny\n") && log.ends_with("y\ntail\n") && log.len() <= CAP_BYTES);
    let mark = log.lines().find(|line| line.starts_with("[outstation: ")).unwrap();
    let dropped: usize = mark.split(' ').nth(1).unwrap().parse().unwrap();
    assert_eq!(log.replace(&format!("\n{mark}\n"), "").len() + dropped, FLOOD_BYTES + "head\ntail\n".len());
    assert!(hub.runner().peak_memory_bytes() < FLOOD_BYTES as u64 / 4);
}
