//! IP bytes in both directions for catching up after an outage, the new handshake included.

use std::time::Duration;

use crate::graphs::Graph;
use crate::node::{Node, wait_until};
use crate::relay::Relay;

pub const STEPS: usize = 10_000;

pub fn measure() {
    println!("| {STEPS} finished steps | Bytes a step | Hub current after, s |\n|---|---|---|");
    let cases = [
        ("5 fan-outs of 2,000", Graph::fan_out(2000), false),
        ("50 chains of 200", Graph::chain(200), false),
        ("one irregular graph that was also defined offline", Graph::irregular(STEPS), true),
        ("1,000 chains of 10", Graph::chain(10), false),
    ];
    for (name, graph, defined_offline) in cases {
        let (hub, address) = Node::hub();
        let relay = Relay::start(address);
        let mut edge = hub.edge(relay.addr());
        if !defined_offline {
            hub.apply(&graph.manifest("work"));
            edge.run(&["sync"]);
        }
        relay.cut();
        edge.stop();
        edge.start();
        if defined_offline {
            edge.apply(&graph.manifest("work"));
        }
        let runs = STEPS / graph.0.len();
        for _ in 0..runs {
            edge.run(&["run", "work"]);
        }
        relay.reset_count();
        relay.heal();
        let took = wait_until(Duration::from_millis(10), || hub.completed_runs() == runs);
        edge.run(&["sync"]);
        println!("| {name} | {:.1} | {:.1} |", relay.bytes() as f64 / STEPS as f64, took.as_secs_f64());
    }
}
