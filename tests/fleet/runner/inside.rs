//! `heartbeat`, `ask` and `context`.

use outstation::model::job::Question;

use super::*;

#[tokio::test]
async fn a_job_can_ask_and_beat_with_no_agent() {
    let mut node = Node::new().await;
    let asking = "outstation heartbeat && outstation ask 'Go on?' --approve-label Go";
    node.spawn(shell(0, &format!("echo $$ > pid; {HOLD}; {asking}")));
    let main = node.pids("pid", 1).await[0];
    node.detach().await;
    node.release();
    until("the job is reaped", || state(main).is_none()).await;
    node.agent = node.attach().await;
    let question = Some(Question::new("Go on?".into(), Some("Go".into()), None));
    assert_eq!(node.agent.ended, [JobResult { question, ..JobResult::bare(id(0), Exit::Code(0)) }]);
}

#[tokio::test]
async fn an_unanswered_context_is_put_to_the_next_agent() {
    let mut node = Node::new().await;
    let heartbeat = Period::seconds(1);
    node.spawn(Job { heartbeat: Some(heartbeat), ..shell(0, "outstation context && outstation context") });
    let asked = node.next().await;
    // Waiting for the agent is not silence.
    tokio::time::sleep(Duration::from(heartbeat) * 3 / 2).await;
    node.agent = node.attach().await;
    assert_eq!(node.next().await, asked);
    let Some(ToAgent::Context { ticket, job }) = asked else { panic!("{asked:?}") };
    assert_eq!(job, id(0));
    node.agent.sender.send(&[ToRunner::Context { ticket, reply: Ok(r#"{"run":1}"#.into()) }]);

    let Some(ToAgent::Context { ticket, .. }) = node.next().await else {
        panic!("expected a second request")
    };
    node.agent.sender.send(&[ToRunner::Context { ticket, reply: Err("not today".into()) }]);
    let result = node.result().await;
    assert!(matches!(result.exit, Exit::Code(1..)));
    assert!(result.tail.starts_with(r#"{"run":1}"#) && result.tail.contains("not today"), "{}", result.tail);
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_reason() {
    let mut node = Node::new().await;
    for (script, reason) in [
        ("unset OUTSTATION_JOB; outstation heartbeat", "only inside a job"),
        ("OUTSTATION_JOB_TOKEN=00000000-0000-0000-0000-000000000000 outstation ask hello", "no running job"),
        ("outstation ask $(printf %05000d 0)", "shorten it"),
    ] {
        let result = node.run(shell(0, script)).await;
        assert!(result.tail.contains(reason) && result.question.is_none(), "{result:?}");
    }
}

#[tokio::test]
async fn idle_and_oversized_connections_shut_out_no_job() {
    use std::io::{Read, Write};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    let mut node = Node::new().await;
    let address =
        SocketAddr::from_abstract_name(format!("outstation-runner-{}", node.agent.runner.0)).unwrap();
    let mut idle: Vec<_> = (0..140).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
    let mut oversized = idle.pop().unwrap();
    oversized.write_all(&1_000_000_u32.to_be_bytes()).unwrap();
    for mut dropped in [&oversized, &idle[0]] {
        dropped.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(dropped.read(&mut [0]).unwrap(), 0);
    }
    node.printed(command(0, &["outstation", "heartbeat"])).await;
}

#[tokio::test]
async fn a_token_speaks_for_its_own_job_and_only_while_that_runs() {
    let mut node = Node::new().await;
    let lend = "echo $OUTSTATION_JOB > mark; echo $OUTSTATION_JOB_TOKEN > token; echo $$ > pid";
    node.spawn(shell(0, &format!("{lend}; {HOLD}")));
    node.pids("pid", 1).await;
    node.spawn(shell(1, "export OUTSTATION_JOB=$(cat mark); outstation ask Mine? && outstation context"));
    let Some(ToAgent::Context { ticket, job }) = node.next().await else { panic!("expected a request") };
    assert_eq!(job, id(1));
    node.agent.sender.send(&[ToRunner::Context { ticket, reply: Ok(String::new()) }]);
    assert_eq!(node.result().await.question.unwrap().message, "Mine?");
    node.release();
    assert_eq!(node.result().await, JobResult::bare(id(0), Exit::Code(0)));
    let late = node.run(shell(2, "OUTSTATION_JOB_TOKEN=$(cat token) outstation heartbeat")).await;
    assert!(late.tail.contains("no running job"), "{late:?}");
}
