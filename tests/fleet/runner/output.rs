//! What a job prints, and the values that it leaves.

use outstation::model::job::JobSecret;
use outstation::model::limits::TAIL_BYTES;

use super::*;

#[tokio::test]
async fn both_streams_reach_the_log_as_they_come() {
    let mut node = Node::new().await;
    node.spawn(shell(0, &format!("echo out; echo err >&2; {HOLD}; seq 100000")));
    until("the first lines are logged", || node.log(0) == "out\nerr\n").await;
    node.release();
    assert_eq!(node.result().await, JobResult::bare(id(0), Exit::Code(0)));
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(node.log(0) == format!("out\nerr\n{numbers}"));
}

#[tokio::test]
async fn a_flood_keeps_head_and_tail_within_the_cap() {
    let mut node = Node::new().await;
    let memory_kib = |pid: Pid| -> u64 {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let before = memory_kib(node.pid());
    let log = node.printed(shell(0, "echo first; head -c 300000000 /dev/zero; echo last")).await;
    assert!(log.len() <= 1 << 20 && log.starts_with("first\n") && log.ends_with("last\n"));
    let (head, rest) = log.split_once("\n[outstation: ").unwrap();
    let (dropped, tail) = rest.split_once(" bytes dropped]\n").unwrap();
    assert_eq!(head.len() + dropped.parse::<usize>().unwrap() + tail.len(), 300_000_011);
    assert!(memory_kib(node.pid()) < before + 8 * 1024);
}

#[tokio::test]
async fn an_endless_flood_starves_no_other_job() {
    let mut node = Node::new().await;
    node.spawn(command(0, &["yes"]));
    until("the cap is reached", || node.log(0).len() == 1 << 20).await;
    assert_eq!(node.printed(command(1, &["echo", "heard"])).await, "heard\n");
    assert_eq!(node.log(0).len(), 1 << 20);
    node.agent.sender.send(&[ToRunner::Stop(id(0))]);
    assert_eq!(node.result().await.exit, Exit::Stopped);
}

#[tokio::test]
async fn a_log_that_cannot_be_written_costs_nothing_else() {
    let mut node = Node::new().await;
    fs::create_dir_all(node.folder.logs(RUN)).unwrap();
    std::os::unix::fs::symlink("/dev/full", node.folder.log(id(0))).unwrap();
    let result = node.run(shell(0, "seq 100000; exit 3")).await;
    assert_eq!(result.exit, Exit::Code(3));
    assert!(result.tail.ends_with("99999\n100000\n"));
}

#[tokio::test]
async fn the_tail_is_bounded_even_when_it_is_not_text() {
    let mut node = Node::new().await;
    let tail = node.run(shell(0, r"head -c 9000 /dev/zero | tr '\0' '\377'; printf end; exit 1")).await.tail;
    assert!(tail.ends_with("\u{fffd}end") && (TAIL_BYTES - 3..=TAIL_BYTES).contains(&tail.len()));
}

#[tokio::test]
async fn outputs_are_read_and_removed() {
    let mut node = Node::new().await;
    let script =
        r#"[ ! -e "$OUTSTATION_OUTPUT" ] && printf 'a=1\r\n\r\nb= x=y\na=007' > "$OUTSTATION_OUTPUT""#;
    let outputs = node.run(shell(0, script)).await.outputs.unwrap();
    assert_eq!(outputs, [("a".into(), "007".into()), ("b".into(), " x=y".into())].into());
    for (making, cause) in [
        (r"printf 'a=1\nstray\n' >", "line 2"),
        (r"printf 'a=\377' >", "UTF-8"),
        ("yes a=1 | head -c 20000 >", "more than"),
        ("mkfifo", "plain"),
        ("mkdir", "plain"),
        ("ln -s /dev/zero", "plain"),
    ] {
        let result = node.run(shell(1, &format!(r#"{making} "$OUTSTATION_OUTPUT""#))).await;
        assert_eq!(result.exit, Exit::Code(0));
        assert!(result.outputs.unwrap_err().contains(cause), "{making}");
    }
    assert_eq!(fs::read_dir(node.data.join("runner/outputs")).unwrap().count(), 0);
}

#[tokio::test]
async fn output_that_may_begin_a_secret_is_neither_silence_nor_lost() {
    let mut node = Node::new().await;
    let secret = |value: Option<String>| JobSecret {
        name: "pw".parse().unwrap(),
        value: value.map(|value| value.try_into().unwrap()),
        given: true,
    };
    let job = shell(0, "for i in $(seq 15); do printf .; sleep 0.1; done");
    let job = Job { secrets: vec![secret(Some(".".repeat(20)))], heartbeat: Some(Period::seconds(1)), ..job };
    assert_eq!(node.printed(job).await, ".".repeat(15));
    let refused = node.run(Job { secrets: vec![secret(None)], ..shell(1, "true") }).await;
    assert_eq!(refused.exit, Exit::NotStarted("this node does not hold the secret `pw`".into()));
}
