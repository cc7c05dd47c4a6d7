//! What the agent logs of runs, as text and as JSON.

use serde_json::{Value, json};

use crate::harness::{Node, Sandbox, assert_holds, eventually};

const WORKFLOW: &str = "
kind: workflow
name: w
steps:
  - {name: smooth, run: 'true'}
  - {name: flaky, run: 'test $OUTSTATION_ATTEMPT = 2', retry: {backoff: 0s}, needs: [smooth]}
  - {name: broken, run: exit 3, retry: {attempts: 1}, needs: [flaky]}";

fn events(node: &Node) -> Vec<Value> {
    node.log().lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"))).collect()
}

#[test]
fn a_json_log_tells_of_retries_and_failures_with_their_ids_and_only_debug_of_each_job() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded();
    hub.launch("agent --log-format json --log-level debug");
    hub.await_agent();
    let edge = hub.enrol("edge").with_env("OUTSTATION_LOG_FORMAT", "json").started();
    edge.sync();
    hub.apply(WORKFLOW);
    let run = hub.submit("w --target edge --target hub");
    assert_eq!(hub.wait(&run), "failed");

    let of_run = events(&edge).into_iter().filter(|it| it["run"] == run);
    let told: Vec<Value> =
        of_run.map(|it| json!([it["level"], it["message"], it["step"], it["job"]])).collect();
    let expected = json!([
        ["INFO", "run accepted", null, null],
        ["WARN", "job failed, and will be tried again", "flaky", 1],
        ["INFO", "job started", "flaky", 2],
        ["INFO", "assignment completed", "flaky", 2],
        ["WARN", "assignment failed", "broken", 1],
        ["WARN", "run failed", null, null],
    ]);
    assert_eq!(json!(told), expected);
    let failure = events(&edge).into_iter().find(|it| it["step"] == "broken").unwrap();
    assert_eq!(failure["assignment"], hub.assignment(&run, "broken@edge")["id"]);
    assert_eq!(json!([failure["target"], failure["exit_code"]]), json!(["edge", 3]));

    let smooth = events(&hub).into_iter().filter(|it| it["step"] == "smooth");
    assert_eq!(
        smooth.map(|it| it["message"].clone()).collect::<Vec<_>>(),
        ["job started", "assignment completed"]
    );

    // Its last complaint is an event too.
    let complaint: Value = serde_json::from_str(&edge.run("agent").exits(1).err).unwrap();
    assert_holds(&complaint["message"], "another agent");
}

#[test]
fn a_text_log_names_a_run_once_as_it_ends_and_a_file_run_leaves_that_to_its_own_output() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(WORKFLOW);
    let run = hub.submit("w");
    eventually("it is logged", || hub.log().contains(&format!("WARN run failed run={run} workflow=\"w\"")));
    hub.stop();
    hub.start();
    hub.ok(&format!("show {run}"));
    assert_eq!(hub.log().matches("run failed").count(), 1);
    assert_eq!(sandbox.run("run applied.yaml").exits(1).err, "");
}
