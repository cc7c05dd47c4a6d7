//! `audit`.

use super::{asking, fleet};
use crate::harness::{Node, Sandbox, assert_holds, eventually};

fn acts(node: &Node, filters: &str) -> Vec<String> {
    let line = |act: &serde_json::Value| {
        let words = ["user", "node", "action", "subject"].map(|field| act[field].as_str().unwrap_or("-"));
        words.join(" ").trim_end().to_owned()
    };
    node.json(&format!("audit {filters}")).as_array().unwrap().iter().map(line).collect()
}

#[test]
fn it_says_who_did_what_and_where_also_of_a_site_that_was_offline() {
    let sandbox = Sandbox::new();
    let (mut hub, edge) = fleet(&sandbox);
    let (ana, bo) =
        (hub.user("ana", "--role admin", &hub), hub.user("bo", "--role operator --site edge", &edge));
    ana.apply(&asking(""));
    ana.ok("apply applied.yaml");
    ana.apply("{kind: scaleset, name: pool, site: edge, capacity: 0, instance: {run: sleep 600}}");
    ana.ok("scaleset scale pool 0");
    let run = ana.submit("w --target edge");
    let question = edge.await_state(&run, "confirm", "awaiting_approval");
    edge.link().cut();
    for line in [format!("pause {run}"), format!("resume {run}"), format!("reject {question}")] {
        bo.ok(&line);
    }
    bo.run("delete workflow w").exits(1);
    bo.ok("lease acquire l");
    edge.ok("lease break l");
    edge.run("site recover --without hub --confirm-powered-off").exits(1);
    edge.link().heal();
    edge.sync();
    hub.kill();
    hub.start();

    let at_edge = [
        "bo edge pause w",
        "bo edge resume w",
        "bo edge reject w/confirm on edge",
        "- edge lease break l",
        "- edge site recover without hub",
    ];
    let at_hub = [
        "- hub invite edge as edge at edge",
        "- hub user add ana as admin for the fleet",
        "- hub user add bo as operator for edge",
        "ana hub apply workflow w",
        "ana hub apply scaleset pool",
        "ana hub scaleset scale pool to 0",
        "ana hub run w on edge",
    ];
    assert_eq!(acts(&hub, ""), [&at_hub[..], &at_edge].concat());
    assert_eq!(acts(&edge, ""), at_edge);
    assert_eq!(acts(&hub, "--node edge --since 1h"), at_edge);
    assert_eq!(acts(&hub, "--user bo --limit 2"), at_edge[1..3]);
    assert_eq!(acts(&hub, "--action user"), at_hub[1..3]);
    assert_eq!(acts(&hub, "--site edge --user ana"), at_hub[5..]);
    assert_eq!(acts(&hub, &format!("--run {}", &run[..8])).len(), 4);
    assert!(acts(&hub, "--since 2999-01-01T00:00Z").is_empty());
    assert_holds(hub.ok("audit --limit 1"), "without hub (failed: the site has a majority");
}

#[test]
fn an_act_outlasts_its_run_and_a_long_search_finds_it() {
    use outstation::admin::messages::TrustClock;
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting("keep = '1s'").started();
    hub.apply("{kind: task, name: t, run: 'true'}");
    let run = hub.submit("t");
    let mut client = hub.client().unwrap();
    for _ in 0..1010 {
        client.ask(TrustClock {}, None).unwrap();
    }
    eventually("the run is pruned", || hub.column("runs", "id").is_empty());
    assert_eq!(hub.column("audit --action run", "run"), [run]);
    assert_eq!(acts(&hub, "--limit 5000").len(), 1012);
}
