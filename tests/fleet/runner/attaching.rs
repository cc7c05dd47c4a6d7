//! The runner's own life, and agents that come, go and freeze.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use outstation::runner::protocol::VERSION;
use outstation::runner::{framing, socket};

use super::*;

#[tokio::test]
async fn a_job_outlives_its_agent_and_is_spawned_once() {
    let mut node = Node::new().await;
    let job = shell(0, &format!("echo $$ >> pids; {HOLD}; echo done; exit 5"));
    node.spawn(job.clone());
    node.pids("pids", 1).await;
    let second = node.attach().await;
    assert_eq!((second.runner, &second.running[..]), (node.agent.runner, &[id(0)][..]));
    node.spawn(command(1, &["touch", "displaced"]));
    assert_eq!(node.next().await, None);

    node.agent = second;
    node.spawn(job.clone());
    node.release();
    let result = node.result().await;
    assert_eq!((&result.exit, result.tail.as_str()), (&Exit::Code(5), "done\n"));
    node.detach().await;
    node.agent = node.attach().await;
    assert_eq!(node.agent.ended, [result]);
    node.agent.sender.send(&[ToRunner::Spawn(job), ToRunner::Forget(id(0))]);
    assert_eq!(node.run(command(2, &["true"])).await.id, id(2));
    assert_eq!(node.pids("pids", 1).await.len(), 1);
    assert!(!node.file("displaced").exists());
    assert!(node.attach().await.ended.iter().all(|result| result.id != id(0)));
}

#[tokio::test]
async fn an_earlier_connection_cannot_displace_a_later_one() {
    let mut node = Node::new().await;
    let mut earlier = socket::connect(&node.data.join("runner/socket")).unwrap();
    node.agent = node.attach().await;
    let _ = framing::write(&earlier, &ToRunner::Attach { version: VERSION, settings: settings() });
    assert_eq!(earlier.read(&mut [0]).unwrap_or(0), 0);
    node.printed(command(0, &["true"])).await;
}

#[tokio::test]
async fn a_last_spawn_is_either_reported_or_never_started() {
    for round in 0..20 {
        let mut node = Node::new().await;
        let last = node.attach().await;
        let old = last.runner;
        // Without a job, the race is with the runner's exit instead.
        if round % 2 == 0 {
            last.sender.send(&[ToRunner::Spawn(command(0, &["touch", "started"]))]);
        }
        drop(last);
        node.agent = node.attach().await;
        assert!(node.agent.runner == old || runner::exited_empty(&node.folder, old));
        if !node.agent.running.is_empty() {
            node.result().await;
        }
        let reported = !node.agent.running.is_empty() || !node.agent.ended.is_empty();
        assert_eq!(node.run(command(1, &["true"])).await.id, id(1));
        assert_eq!(node.file("started").exists(), reported);
    }
}

#[tokio::test]
async fn an_empty_runner_exits_is_reaped_and_says_so() {
    let mut node = Node::new().await;
    let (first, pid) = (node.agent.runner, node.pid());
    assert!(!runner::exited_empty(&node.folder, first));
    node.detach().await;
    until("the runner is reaped", || state(pid).is_none()).await;
    node.agent = node.attach().await;
    let (second, pid) = (node.agent.runner, node.pid());
    node.detach().await;
    until("the next is reaped", || state(pid).is_none()).await;
    assert!(runner::exited_empty(&node.folder, first) && runner::exited_empty(&node.folder, second));
}

#[tokio::test]
async fn results_do_not_keep_a_runner_whose_folder_is_deleted() {
    let mut node = Node::new().await;
    let pid = node.pid();
    node.spawn(command(0, &["true"]));
    node.result().await;
    node.detach().await;
    fs::remove_dir_all(&node.data).unwrap();
    until("the runner has exited", || !alive(pid)).await;
    assert!(!node.data.exists());
}

#[tokio::test]
async fn a_runner_keeps_nothing_inherited_and_gives_up_on_its_first_agent() {
    let data = tempfile::tempdir().unwrap();
    let script = r#"trap '' CHLD; exec "$0" --data "$1" runner 7>&1"#;
    let mut child = Command::new("bash")
        .args(["-c", script, PROGRAM])
        .arg(data.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(child.stdout.take().unwrap().read(&mut [0]).unwrap(), 0);
    let pid = Pid::from_child(&child);
    assert_eq!(rustix::process::getsid(Some(pid)), Ok(pid));
    assert_eq!(fs::read_link(format!("/proc/{pid}/cwd")).unwrap(), Path::new("/"));
    until("the runner has exited", || !alive(pid)).await;
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn a_folder_has_one_runner_behind_a_private_socket() {
    let mut node = Node::new().await;
    let second = Command::new(PROGRAM).arg("--data").arg(&node.data).arg("runner").output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains(&format!("process {}", node.pid())));
    assert_eq!(fs::metadata(node.data.join("runner/socket")).unwrap().permissions().mode() & 0o777, 0o600);
    node.printed(command(0, &["outstation", "heartbeat"])).await;
}

#[tokio::test]
async fn a_runner_that_cannot_start_says_why() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = Folder::new(scratch.path().join("absent"));
    let error = runner::attach_with(Path::new(PROGRAM), &folder, settings()).await.err().unwrap();
    assert!(format!("{error:#}").contains("No such file"), "{error:#}");
}

#[tokio::test]
async fn neither_side_waits_for_a_frozen_other() {
    let mut node = Node::new().await;
    // Each way, far more than a socket holds: the refusals quote these names.
    let name = "x".repeat(20_000);
    node.signal(Signal::STOP);
    (0..100).for_each(|ordinal| node.spawn(command(ordinal, &[&name])));
    node.spawn(shell(100, "outstation heartbeat && echo $$ > pid"));
    node.signal(Signal::CONT);
    node.pids("pid", 1).await;
    for ordinal in 0..=100 {
        assert_eq!(node.result().await.id, id(ordinal));
    }
}
