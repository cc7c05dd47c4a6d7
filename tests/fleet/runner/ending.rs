//! Ending whole trees, and nothing else.

use super::*;

/// Starts six processes that are hard to end, and waits until each has written its pid to the file `$1`.
const EVADERS: &str = r#"
    stay="echo \$\$ >> $1; exec sleep 60"
    : > $1
    sh -c "$stay" &
    setsid sh -c "$stay" &
    (setsid env -i sh -c "$stay" &)
    (setsid bash -c "ulimit -Sx unlimited; $stay" &)
    (setsid sh -c "trap '' TERM; $stay" &)
    setsid sh -c "echo \$\$ >> $1; kill -STOP \$\$" &
    until [ $(wc -l < $1) = 6 ]; do sleep 0.01; done
"#;

fn evaders(ordinal: u32, file: &str, then: &str) -> Job {
    command(ordinal, &["sh", "-c", &format!("{EVADERS} {then}"), "sh", file])
}

fn all_reaped(pids: &[Pid]) -> bool {
    pids.iter().all(|pid| state(*pid).is_none())
}

#[tokio::test]
async fn stopping_ends_one_whole_tree_and_spares_another() {
    let mut node = Node::new().await;
    node.spawn(evaders(0, "ended", "sleep 60"));
    node.spawn(evaders(1, "spared", "sleep 60"));
    let (ended, spared) = (node.pids("ended", 6).await, node.pids("spared", 6).await);
    node.agent.sender.send(&[ToRunner::Stop(id(9)), ToRunner::Stop(id(0))]);
    let result = node.result().await;
    assert_eq!((result.id, result.exit), (id(0), Exit::Stopped));
    assert!(all_reaped(&ended) && spared.into_iter().all(alive));
}

#[tokio::test]
async fn what_a_job_leaves_is_ended_and_its_status_kept() {
    let mut node = Node::new().await;
    node.spawn(shell(0, HOLD));
    assert_eq!(node.run(evaders(1, "left", "exit 4")).await.exit, Exit::Code(4));
    assert!(all_reaped(&node.pids("left", 6).await));
}

#[tokio::test]
async fn an_orphan_with_no_mark_lives_as_long_as_a_job_that_may_own_it() {
    let mut node = Node::new().await;
    let unmarked =
        r#"(setsid bash -c 'ulimit -Sx unlimited; exec env -i sh -c "echo \$\$ > pid; exec sleep 60"' &)"#;
    node.spawn(shell(0, &format!("{unmarked}; {HOLD}")));
    let orphan = node.pids("pid", 1).await;
    node.printed(command(1, &["true"])).await;
    assert!(alive(orphan[0]));
    node.spawn(command(2, &["sleep", "60"]));
    node.release();
    assert_eq!(node.result().await.exit, Exit::Code(0));
    assert!(all_reaped(&orphan));
}

#[tokio::test]
async fn the_grace_lets_a_job_clean_up_and_is_not_waited_out() {
    let mut node =
        Node::with(Path::new(PROGRAM), "data", Settings { grace: Period::days(1), ..settings() }).await;
    node.spawn(shell(0, &format!("trap 'sleep 0.05 && echo cleaned; exit 0' TERM; echo $$ > pid; {HOLD}")));
    node.pids("pid", 1).await;
    node.agent.sender.send(&[ToRunner::Stop(id(0))]);
    let result = node.result().await;
    assert_eq!(result.exit, Exit::Stopped);
    assert!(result.tail.ends_with("cleaned\n"), "{}", result.tail);
}

#[tokio::test]
async fn timeouts_and_silence_end_a_job() {
    let mut node = Node::new().await;
    let started = Instant::now();
    let timed =
        Job { timeout: Some(Period(100)), ..shell(0, "trap '' TERM; while :; do echo; sleep 0.01; done") };
    assert_eq!(node.run(timed).await.exit, Exit::TimedOut);
    assert!(started.elapsed() >= Duration::from_millis(100));
    let silent =
        Job { heartbeat: Some(Period(50)), timeout: Some(Period::days(1)), ..command(1, &["sleep", "60"]) };
    assert_eq!(node.run(silent).await.exit, Exit::Silent);
}

#[tokio::test]
async fn output_and_heartbeats_keep_a_job_alive() {
    let mut node = Node::new().await;
    for (ordinal, sign) in [(0, "echo"), (1, "outstation heartbeat")] {
        let script = format!("for _ in $(seq 25); do {sign}; sleep 0.1; done");
        node.spawn(Job { heartbeat: Some(Period::seconds(2)), ..shell(ordinal, &script) });
    }
    assert_eq!([node.result().await.exit, node.result().await.exit], [Exit::Code(0), Exit::Code(0)]);
}

#[tokio::test]
async fn a_late_runner_never_turns_a_success_into_a_failure() {
    let mut node = Node::new().await;
    let limit = Period(200);
    // Each job freezes the runner itself, so no delay in this test can let a limit pass while it runs.
    let script = "kill -STOP $PPID; echo $$ > pid";
    for (ordinal, timeout, heartbeat) in [(0, Some(limit), None), (1, None, Some(limit)), (2, None, None)] {
        node.spawn(Job { timeout, heartbeat, ..shell(ordinal, script) });
        let main = node.pids("pid", 1).await[0];
        until("the job has exited", || !alive(main)).await;
        fs::remove_file(node.file("pid")).unwrap();
        node.agent.sender.send(&[ToRunner::Stop(id(2))]);
        tokio::time::sleep(limit.into()).await;
        node.signal(Signal::CONT);
        assert_eq!(node.result().await.exit, Exit::Code(0));
    }
}

#[tokio::test]
async fn a_terminated_runner_ends_its_jobs_and_leaves_no_marker() {
    let mut node = Node::new().await;
    node.spawn(evaders(0, "pids", "sleep 60"));
    let pids = node.pids("pids", 6).await;
    node.signal(Signal::TERM);
    assert_eq!(node.result().await.exit, Exit::Vanished);
    assert_eq!(node.next().await, None);
    assert!(all_reaped(&pids) && !runner::exited_empty(&node.folder, node.agent.runner));
}

#[tokio::test]
async fn a_sweep_ends_only_what_a_dead_runner_left() {
    let (mut killed, other) = (Node::new().await, Node::new().await);
    let unmarked_child =
        r#"bash -c 'ulimit -Sx unlimited; trap "" TERM; echo $$ >> pids; exec env -i sleep 60'; :"#;
    killed.spawn(evaders(0, "pids", unmarked_child));
    other.spawn(evaders(0, "pids", "sleep 60"));
    let (left, spared) = (killed.pids("pids", 7).await, other.pids("pids", 6).await);

    other.signal(Signal::STOP);
    runner::sweep(other.agent.runner, Period(0)).unwrap();
    killed.signal(Signal::KILL);
    assert_eq!(killed.next().await, None);
    assert!(left.iter().copied().all(alive));
    runner::sweep(killed.agent.runner, Period(100)).unwrap();
    assert!(!left.into_iter().any(alive) && spared.into_iter().all(alive));

    let next = killed.attach().await;
    assert!(next.runner != killed.agent.runner && next.running.is_empty());
    assert!(!runner::exited_empty(&killed.folder, killed.agent.runner));
}
