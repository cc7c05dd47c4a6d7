//! The inventory, and an operator's hold on runs, from a hub.

use serde_json::json;

use crate::harness::{HOLD, NOTE, Sandbox, assert_holds};

#[test]
fn imported_targets_are_planned_run_and_deleted() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    let rows = "Shops;;;;\r\n\r\nName;TYPE;Parent;Node;Code\r\nshop;shop;;edge;007\r\ntill-1;till;shop;;NO\r\ntill-2;till;shop;;\r\n";
    sandbox.write("shops.csv", format!("\u{feff}{rows}"));
    hub.ok("import targets shops.csv --dry-run");
    assert_eq!(hub.column("get targets", "name"), ["edge", "hub"]);
    assert_eq!(hub.column("import targets shops.csv", "change"), ["created"; 3]);
    assert_eq!(hub.column("import targets shops.csv", "change"), ["unchanged"; 3]);
    hub.apply(
        "
        kind: workflow
        name: w
        steps: [{name: s, select: {type: till}, parallel: 1, run: echo $OUTSTATION_PROP_CODE >> $TMPDIR/ran}]",
    );

    let plan = hub.json("run w --target shop --plan");
    let planned: Vec<_> =
        plan["assignments"].as_array().unwrap().iter().map(|it| [&it["target"], &it["node"]]).collect();
    assert_eq!(planned, [["till-1", "edge"], ["till-2", "edge"]]);
    assert_eq!(hub.json("runs"), json!([]));
    hub.ok("run w --target shop");
    assert_eq!(sandbox.ran(), ["NO", "007"]);

    hub.run("delete target shop").fails(1, "till-1");
    hub.ok("delete target till-1");
    edge.sync();
    edge.run("get target till-1").fails(1, "no target named");
    edge.ok("run w --target shop");
    assert_eq!(sandbox.ran(), ["NO", "007", "007"]);
}

#[test]
fn disabled_work_is_held_until_it_is_enabled() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}\n---\n{{kind: workflow, name: w, steps: [{{name: s, task: t}}]}}"));
    hub.apply("{kind: target, name: till, type: till, node: edge}\n---\n{kind: group, name: tills, members: [till]}");
    for (done, what) in
        ["target till", "group tills", "task t", "workflow w", "step w/s"].into_iter().enumerate()
    {
        hub.ok(&format!("disable {what}"));
        let run = hub.submit("w --group tills");
        hub.await_state(&run, "s", "ready");
        for node in [&hub, &edge] {
            assert_holds(node.ok("why till"), "is inactive");
        }
        assert_eq!(sandbox.ran().len(), done, "{what}");
        hub.ok(&format!("enable {what}"));
        assert_eq!(hub.wait(&run), "completed");
    }
    assert_eq!(sandbox.ran(), ["s"; 5]);
}

#[test]
fn a_pause_lets_jobs_end_and_starts_no_more_even_after_a_restart() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&format!(
        "{{kind: workflow, name: w, steps: [{{name: a, run: {NOTE}; {HOLD}}}, {{name: b, run: {NOTE}, needs: [a]}}]}}"
    ));
    let run = hub.submit("w --target edge");
    hub.await_state(&run, "a", "running");
    assert_holds(hub.ok(&format!("why {run}")), "waits for the step `a` on edge");
    hub.ok(&format!("pause {run}"));
    edge.sync();
    sandbox.release();
    hub.await_state(&run, "a", "completed");
    edge.kill();
    edge.start();
    edge.sync();
    assert_eq!(edge.column("runs", "state"), ["paused"]);
    assert_eq!(edge.assignment(&run, "b")["reason"], "the run is paused");

    hub.ok(&format!("resume {run}"));
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["a", "b"]);
}

#[test]
fn a_retry_repeats_only_what_failed_and_what_that_held_up() {
    let sandbox = Sandbox::new();
    let (hub, _edge) = sandbox.pair();
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: good, run: {NOTE}}}
          - {{name: bad, run: {NOTE}; test -e $TMPDIR/released, needs: [good], retry: {{attempts: 2, backoff: 10ms}}}}
          - {{name: held, run: {NOTE}, needs: [bad]}}"
    ));
    let run = hub.submit("w --target edge");
    assert_eq!(hub.wait(&run), "failed");
    assert_eq!(hub.assignment(&run, "held")["state"], "skipped");
    sandbox.release();
    hub.ok(&format!("retry {run}"));
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["good", "bad", "bad", "bad", "held"]);
    hub.run(&format!("retry {run}")).fails(1, "nothing in run");
}

#[test]
fn work_for_a_node_that_has_not_joined_waits_for_it() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&format!(
        "{{kind: target, name: till, type: till, node: late}}\n---\n{{kind: task, name: t, run: {NOTE}}}"
    ));
    let run = hub.submit("t --target till");
    assert_eq!(hub.column("runs", "state"), ["pending"]);
    assert_holds(hub.ok(&format!("why {run}")), "waits for the node late to join");
    let _late = hub.edge("late");
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["t"]);
}
