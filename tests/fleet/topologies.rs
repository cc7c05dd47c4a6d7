//! Relays, second hubs and site mates.

use crate::harness::{Node, Sandbox, becomes, noise};

const TALK: &str =
    "{kind: task, name: talk, run: seq 100000; wc -c < $OUTSTATION_ARTIFACT_FW, artifacts: [fw:1]}";

fn prepare(sandbox: &Sandbox, hub: &Node) {
    sandbox.write("firmware", noise(1, 2_000_000));
    hub.ok("artifact push fw:1 firmware");
    hub.apply(TALK);
}

#[test]
fn orders_artifacts_results_and_logs_cross_a_second_hub_and_a_chain_of_relays() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let annex = hub.enrol_behind("annex", "--site annex --role hub", &hub);
    let near = hub.enrol_behind("near", "--site coast --site ship --role relay", &annex);
    let far = hub.enrol_behind("far", "--site island --site ship --role relay", &near);
    let ship = hub.enrol_behind("ship", "--site ship", &far);
    let shop = hub.edge("shop");
    prepare(&sandbox, &hub);
    let run = hub.submit("talk --target ship");
    assert_eq!(hub.wait(&run), "completed");
    let printed = hub.ok(&format!("logs {run}"));
    assert!(printed.starts_with("1\n2\n") && printed.ends_with("\n100000\n2000000"));

    shop.sync();
    assert_eq!(
        (shop.column("runs", "id").len(), shop.column("nodes", "name")),
        (0, ["annex", "hub", "shop"].map(String::from).into())
    );
    drop(ship);
    hub.run(&format!("logs {run}")).fails(1, "cannot be fetched yet");
}

#[test]
fn site_mates_fetch_an_artifact_over_their_uplinks_once() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mates = ["a1", "a2", "a3"].map(|name| hub.enrol_behind(name, "--site a", &hub));
    for mate in &mates {
        let connected = || {
            mate.json("status")["peers"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["connected"] == true)
                .count()
        };
        becomes(connected, 3);
        mate.sync();
    }
    prepare(&sandbox, &hub);
    hub.ok("run talk --target a1 --target a2 --target a3 --json");
    let bytes: u64 = mates.iter().map(|mate| mate.link().bytes()).sum();
    assert!(bytes < 2_400_000, "{bytes} bytes");
}
