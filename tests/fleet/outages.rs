//! A site works through a link outage, and reconciles.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes, eventually, poll};
use crate::relay::Shape;

/// Every run, and all its assignments.
fn results(node: &Node) -> Value {
    let assignments: Vec<_> = node.column("runs", "id").iter().map(|run| node.assignments(run)).collect();
    json!([node.json("runs"), assignments])
}

#[test]
fn an_edge_finishes_a_run_while_cut_off_and_reconciles_within_five_seconds() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    edge.link().set(Shape { delay: Duration::from_millis(20), ..Shape::default() });
    let step = |n: u32| match n {
        1 => json!({"name": "s1", "run": NOTE}),
        _ => {
            json!({"name": format!("s{n}"), "run": format!("{HOLD}; {NOTE}"), "needs": [format!("s{}", n - 1)]})
        }
    };
    hub.apply(
        &json!({"kind": "workflow", "name": "long", "steps": (1..=50).map(step).collect::<Vec<_>>()})
            .to_string(),
    );
    hub.apply("{kind: target, name: till, type: till, node: edge}");
    hub.apply(&format!("{{kind: task, name: own, run: {NOTE}}}"));
    let run = hub.submit("long --target till");
    hub.await_state(&run, "s1", "completed");

    edge.link().cut();
    sandbox.release();
    assert_eq!(edge.wait(&run), "completed");
    edge.ok("run own");
    edge.kill();
    edge.start();
    assert_eq!(hub.column("runs", "state"), ["running"]);
    assert_eq!(edge.column("runs", "state"), ["completed", "completed"]);

    let at_edge = results(&edge);
    edge.link().heal();
    poll(Duration::from_secs(5), || match results(&hub) {
        at_hub if at_hub == at_edge => Ok(()),
        at_hub => Err(format!("the hub shows {at_hub}, and the edge {at_edge}")),
    });
    assert_eq!(results(&edge), at_edge);
    let each_once: Vec<_> = (1..=50).map(|n| format!("s{n}")).chain(["own".to_owned()]).collect();
    assert_eq!(sandbox.ran(), each_once);
}

#[test]
fn a_run_submitted_and_cancelled_during_an_outage_never_starts() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    hub.apply(&format!(
        "{{kind: task, name: regretted, run: {NOTE}}}\n---\n{{kind: task, name: wanted, run: {NOTE}}}"
    ));
    edge.sync();
    edge.link().cut();
    let regretted = hub.submit("regretted --target edge");
    let wanted = hub.submit("wanted --target edge");
    assert_eq!(hub.json(&format!("cancel {regretted}"))["waiting_for"], json!(["edge"]));

    edge.link().heal();
    assert_eq!(
        [hub.wait(&wanted), hub.wait(&regretted), edge.wait(&regretted)],
        ["completed", "cancelled", "cancelled"]
    );
    assert_eq!(edge.assignment(&regretted, "regretted")["attempts"], 0);
    assert_eq!(sandbox.ran(), ["wanted"]);
}

#[test]
fn flapping_the_link_fifty_times_doubles_nothing() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    hub.apply("{kind: task, name: note, run: echo $OUTSTATION_RUN >> $TMPDIR/ran}");
    edge.sync();
    let (link, mut random) = (edge.link(), StdRng::seed_from_u64(1));
    link.set(Shape { delay: Duration::from_millis(3), ..Shape::default() });
    let mut runs = Vec::new();
    for flap in 0..50 {
        link.cut();
        let author = if flap % 3 == 0 { &edge } else { &hub };
        runs.push(author.submit("note --target edge"));
        // Each time the link lasts for a few packets, so it goes down in the middle of an exchange.
        let enough = link.bytes() + random.random_range(1..400);
        link.heal();
        eventually("packets cross", || link.bytes() >= enough);
    }

    for node in [&edge, &hub] {
        becomes(|| node.column("runs", "state"), ["completed"; 50]);
    }
    let mut ran = sandbox.ran();
    ran.sort();
    runs.sort();
    assert_eq!(ran, runs);
    assert_eq!(results(&hub), results(&edge));
}

#[test]
fn an_edge_dials_again_when_its_hub_has_been_killed() {
    let sandbox = Sandbox::new();
    let (mut hub, edge) = sandbox.pair();
    hub.apply(&format!("{{kind: task, name: work, run: {NOTE}; {HOLD}}}"));
    let run = hub.submit("work --target edge");
    becomes(|| sandbox.ran(), ["work"]);
    hub.kill();
    sandbox.release();
    assert_eq!(edge.wait(&run), "completed");
    hub.start();
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["work"]);
}

#[test]
fn remote_state_shows_its_age_and_a_failures_tail_travels_with_it() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_clock().started();
    let mut edge = hub.edge("edge");
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: noisy, run: seq 100000; exit 7, retry: {{attempts: 1}}}}
          - {{name: slow, run: {HOLD}}}"
    ));
    let run = hub.submit("w --target edge");
    let noisy = hub.await_state(&run, "noisy", "failed");
    let printed: String = (1..=100_000).map(|n| format!("{n}\n")).collect();
    assert!(hub.run(&format!("logs {noisy}")).exits(0).out == printed, "all output is fetched on request");

    edge.stop();
    becomes(|| hub.json("status")["peers"][0]["connected"].take(), false);
    let heard = hub.assignment(&run, "slow")["as_of"].take();
    hub.shift_clock(jiff::SignedDuration::from_hours(73));
    let later = hub.submit("w --target edge");
    assert_eq!(hub.assignment(&run, "slow")["as_of"], heard);
    assert_holds(hub.ok(&format!("show {run}")), "3 days ago");
    assert_holds(hub.ok(&format!("why {later}")), "edge at site edge was last heard 3 days ago");

    let failed = hub.assignment(&run, "noisy");
    let tail = failed["tail"].as_str().unwrap();
    assert!((2000..=2048).contains(&tail.len()) && printed.ends_with(tail), "{tail}");
    assert_eq!(failed["exit_code"], 7);
    assert_eq!(hub.run(&format!("logs {noisy}")).exits(1).out, tail);
}
