//! What scripts depend on: exit statuses, JSON fields, and what a job is given.

use std::time::{Duration, Instant};

use outstation::model::frame::PIECE_BYTES;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{HOLD, NOTE, Sandbox, assert_holds, becomes};

const SHOP: &str = "
{kind: target, name: shop, type: shop, node: edge, properties: {region: north, code: 007}}
---
{kind: target, name: till, type: till, parent: shop, properties: {address: $(echo no); x}}
---
{kind: group, name: north, select: {type: shop, region: north}}";

#[track_caller]
fn assert_fields(value: &Value, fields: &str) {
    for field in fields.split(' ') {
        assert!(value.get(field).is_some(), "`{field}` is not in {value}");
    }
}

#[test]
fn each_outcome_has_its_exit_status() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply("{kind: task, name: good, run: 'true'}\n---\n{kind: task, name: bad, run: exit 4, retry: {attempts: 1}}");
    hub.apply(&format!("{{kind: task, name: slow, run: {HOLD}}}"));
    sandbox.write("bad.yaml", "{kind: task, name: fine, run: 'true'}\n---\n{kind: task, name: t, rum: x}");
    let slow = hub.submit("slow");
    let statuses = [
        ("run good", 0),
        ("run bad", 1),
        ("run missing", 1),
        ("show 12345678", 1),
        ("run good --target missing", 1),
        ("run", 2),
        ("run good --param nonsense", 2),
        ("wait 1 --timeout soon", 2),
        ("apply bad.yaml", 2),
        ("apply missing.yaml", 2),
        ("run missing.yaml", 2),
        ("run --script missing.sh", 2),
        ("import targets missing.csv", 2),
        ("get task fine", 1),
        (&format!("wait {slow} --timeout 50ms"), 4),
        ("run slow --timeout 50ms", 4),
        (&format!("cancel {}", &slow[..6]), 0),
        (&format!("wait {slow}"), 1),
        (&format!("cancel {slow}"), 1),
    ];
    for (line, status) in statuses {
        hub.run(line).exits(status);
    }
    hub.kill();
    for line in ["status", "runs", "run good", "sync", &format!("wait {slow}")] {
        hub.run(line).fails(3, "no agent is running");
    }
    sandbox.run("status --data nowhere").fails(3, "there is no node");
}

#[test]
fn json_has_the_promised_fields_and_stands_alone() {
    let sandbox = Sandbox::new();
    let (hub, _edge) = sandbox.pair();
    hub.apply(SHOP);
    hub.apply("{kind: workflow, name: w, steps: [{name: ask, approval: {message: Go?}}, {name: do, run: echo hi, needs: [ask]}]}");
    let run = hub.json("run w --group north --detach")["id"].as_str().unwrap().to_owned();
    let asked = hub.await_state(&run, "ask", "awaiting_approval");

    let status = sandbox.run("--json --data hub status").exits(0).json();
    assert_fields(&status, "node site voters peers alarms");
    assert_eq!(
        [&status["peers"][0]["name"], &status["peers"][0]["connected"]],
        [&json!("edge"), &json!(true)]
    );
    assert_fields(&hub.json("nodes")[0], "name site role version last_contact backlog");
    assert_fields(&hub.json("runs")[0], "id workflow state");
    assert_fields(&hub.json(&format!("show {run}")), "id state assignments");
    assert_fields(&hub.assignment(&run, "do"), "id step target node state attempts exit_code reason as_of");
    assert_fields(&hub.json("approvals")[0], "assignment run target message approve_label reject_label");
    for line in
        ["pause RUN", "resume RUN", "why RUN", "why shop", "approve ASKED", "wait RUN", "logs RUN", "sync"]
            .into_iter()
            .chain([
                "run w --plan",
                "get workflow w",
                "apply applied.yaml",
                "disable group north",
                "delete workflow w",
            ])
    {
        let value = hub.json(&line.replace("RUN", &run).replace("ASKED", &asked));
        assert!(
            value.is_object() || value.as_array().is_some_and(|items| !items.is_empty()),
            "{line}: {value}"
        );
    }
    assert_eq!(hub.column("runs --target shop", "id"), [run]);
}

#[test]
fn files_reach_the_owning_node_as_they_were_at_apply() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    let large: String = (0..100_000).map(|n| format!("{n}\n")).collect();
    sandbox
        .write("scripts/copy.sh", "#!/bin/sh\ncp data/large.txt \"$TMPDIR/copy\"; pwd > \"$TMPDIR/where\"");
    sandbox.write("data/large.txt", &large);
    hub.apply("{kind: task, name: copy, run: scripts/copy.sh, files: [scripts/, data/large.txt]}");
    sandbox.write("data/large.txt", "changed");
    edge.sync();

    edge.link().cut();
    edge.ok("run copy");
    assert!(sandbox.read("copy") == large);
    assert_holds(sandbox.read("where"), edge.data.to_str().unwrap());
}

#[test]
fn a_script_runs_once_on_each_root_and_its_output_is_shown() {
    let sandbox = Sandbox::new();
    let (hub, _edge) = sandbox.pair();
    hub.apply(SHOP);
    sandbox.write("hello.sh", "echo \"hello from $OUTSTATION_TARGET on $OUTSTATION_NODE\"");
    let printed = hub.ok("run --script hello.sh --target hub --target till");
    assert_holds(&printed, "hello from hub on hub");
    assert_holds(&printed, "hello from till on edge");

    sandbox.write("fail.sh", format!("{NOTE}; echo no luck; exit 75"));
    assert_holds(hub.run("run --script fail.sh --group north").exits(1).out, "no luck");
    assert_eq!(sandbox.ran(), ["fail.sh"]);
}

#[test]
fn a_job_gets_its_context_and_the_outputs_of_steps_at_another_site() {
    let sandbox = Sandbox::new();
    let (hub, _edge) = sandbox.pair();
    hub.apply(SHOP);
    hub.apply(
        "{kind: target, name: chain, type: chain}\n---\n\
         {kind: target, name: shop, type: shop, parent: chain, node: edge, properties: {code: 007}}\n---\n\
         {kind: group, name: chains, members: [chain]}",
    );
    hub.apply(
        r#"
        kind: workflow
        name: w
        params: {version: "1"}
        steps:
          - {name: build, run: echo "image=v$OUTSTATION_PARAM_VERSION on $OUTSTATION_NODE" >> "$OUTSTATION_OUTPUT"}
          - {name: shop, run: outstation context > $TMPDIR/context, select: {type: shop}, needs: [build]}
          - {name: till, run: env > $TMPDIR/env, select: {type: till}, needs: [build]}"#,
    );
    let run = hub.submit("w --group chains --param 'version=2 $HOME'");
    assert_eq!(hub.wait(&run), "completed");

    let context: Value = serde_json::from_str(&sandbox.read("context")).unwrap();
    let expected = [
        ("/assignment", hub.assignment(&run, "shop")["id"].take()),
        ("/run", json!(run)),
        ("/group", json!("chains")),
        ("/target/properties/code", json!("007")),
        ("/ancestors/0/name", json!("chain")),
        ("/children/0/name", json!("till")),
        ("/params", json!({"version": "2 $HOME"})),
        ("/outputs", json!({"build": {"image": "v2 $HOME on hub"}})),
    ];
    for (pointer, value) in expected {
        assert_eq!(context.pointer(pointer), Some(&value), "{pointer} of {context:#}");
    }
    let variables =
        ["STEP=till", "TARGET=till", "NODE=edge", "ATTEMPT=1", "PROP_CODE=007", "PROP_ADDRESS=$(echo no); x"];
    for variable in
        variables.into_iter().chain([&*format!("RUN={run}"), "OUTPUT_BUILD_IMAGE=v2 $HOME on hub"])
    {
        assert_holds(sandbox.read("env"), &format!("OUTSTATION_{variable}\n"));
    }
}

#[test]
fn ctrl_c_detaches_and_followers_outlast_a_restart_of_the_agent() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}; echo first; {HOLD}; echo second}}"));
    let mut attached = hub.spawn("run t");
    attached.await_output("running");
    attached.process().signal(Signal::INT);
    attached.finish().fails(130, "Detached");

    let run = hub.column("runs", "id").remove(0);
    let mut logs = hub.spawn(&format!("logs {run} --follow"));
    logs.await_output("first");
    hub.kill();
    hub.start();
    sandbox.release();
    assert_eq!(logs.finish().exits(0).out, "first\nsecond\n");
    becomes(|| hub.column("runs", "state"), ["completed"]);
    assert_eq!(sandbox.ran(), ["t"]);
}

#[test]
fn what_passes_a_limit_is_refused_quickly_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let tills: String = (0..1100).map(|n| format!("till-{n},till,hub\n")).collect();
    sandbox.write("tills.csv", format!("name,type,parent\n{tills}"));
    hub.ok("import targets tills.csv");
    let steps = (0..1000).map(|n| json!({"name": format!("s{n}"), "run": NOTE, "select": {"type": "till"}}));
    hub.apply(&json!({"kind": "workflow", "name": "vast", "steps": steps.collect::<Vec<_>>()}).to_string());

    let chain: String = (1..1100).map(|n| format!("deep-{n},box,deep-{}\n", n - 1)).collect();
    sandbox.write("deep.csv", format!("name,type,parent\ndeep-0,box,\n{chain}"));
    let laughs: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    sandbox.write("laughs.yaml", format!("a0: &a0 [ha]\n{laughs}"));
    std::fs::File::create(sandbox.path("huge.yaml")).unwrap().set_len(1 << 30).unwrap();

    let refusals = [
        ("run vast", 1, "1000000"),
        ("import targets deep.csv", 2, "1000"),
        ("apply laughs.yaml", 2, "alias"),
        ("apply huge.yaml", 2, "64 MiB"),
        ("run --script huge.yaml", 2, "16 MiB"),
    ];
    for (line, status, limit) in refusals {
        let began = Instant::now();
        hub.run(line).fails(status, limit);
        assert!(began.elapsed() < Duration::from_secs(5), "`{line}` took {:?}", began.elapsed());
    }
    assert_eq!((hub.json("runs"), hub.column("get targets", "name").len()), (json!([]), 1101));
}

#[test]
fn logs_prints_many_jobs_and_long_output_whole_and_in_order_from_another_node() {
    let sandbox = Sandbox::new();
    let (hub, _edge) = sandbox.pair();
    // More jobs than one message asks for, and more pieces, of which the last is full or is not.
    let sizes = Vec::from_iter((1..=40).chain([10 * PIECE_BYTES, 3 * PIECE_BYTES + 1]));
    let step = |bytes| format!("{{name: s{bytes}, run: seq 1000000 | head -c {bytes}}}, ");
    hub.apply(&format!(
        "{{kind: workflow, name: w, steps: [{}]}}",
        String::from_iter(sizes.iter().map(step))
    ));
    let run = hub.submit("w --target edge");
    hub.wait(&run);
    let (all, outputs) = (
        String::from_iter((1..500_000).map(|n| format!("{n}\n"))),
        hub.column(&format!("logs {run}"), "output"),
    );
    assert!(outputs.iter().eq(sizes.iter().map(|bytes| &all[..*bytes])));
}
