//! One hub and many sites, each a real agent on a real connection, that come back with finished work.

use std::net::UdpSocket;
use std::time::Duration;

use outstation::home::Home;

use crate::graphs::Graph;
use crate::history;
use crate::node::{Node, wait_until};
use crate::relay::Relay;
use crate::{median, millis, timed};

const RUNS: usize = 10;
const STEPS: usize = 100;
/// One site in so many has its bytes counted.
const SAMPLE: usize = 40;

pub fn measure() {
    println!(
        "| Sites | Converged, s | Hub's peak RSS, MiB | runs, ms | nodes, ms | Slowest page, ms | An edge's bytes, median and worst |\n|---|---|---|---|---|---|---|"
    );
    for sites in [1, 1000] {
        let (mut hub, address) = Node::hub();
        let relays: Vec<Relay> = (0..sites).step_by(SAMPLE).map(|_| Relay::start(address)).collect();
        let through =
            |site: usize| if site.is_multiple_of(SAMPLE) { relays[site / SAMPLE].addr() } else { address };
        let mut edges: Vec<Node> =
            (0..sites).map(|site| hub.enrol(&format!("edge-{site}"), through(site))).collect();
        hub.apply(&Graph::chain(STEPS).manifest("work"));
        for edge in &mut edges {
            edge.start();
            edge.run(&["sync"]);
            edge.stop();
            history::pretend(&Home::new(edge.data()), "work", RUNS);
        }
        hub.stop();
        hub.turn_console_on();
        // Or one of the edges may be given the hub's port to dial from.
        let port = UdpSocket::bind(address).unwrap();
        for edge in &mut edges {
            edge.start();
        }
        drop(port);
        relays.iter().for_each(Relay::reset_count);
        let took =
            hub.start() + wait_until(Duration::from_millis(500), || hub.completed_runs() == sites * RUNS);
        let count = |(edge, relay): (&Node, &Relay)| {
            edge.run(&["sync"]);
            relay.bytes()
        };
        let mut bytes: Vec<u64> = edges.iter().step_by(SAMPLE).zip(&relays).map(count).collect();
        bytes.sort();
        let (usual, most, peak) = (bytes[bytes.len() / 2], bytes[bytes.len() - 1], hub.peak_memory());
        let [runs, nodes] = ["runs", "nodes"]
            .map(|list| millis(median((0..5).map(|_| timed(|| drop(hub.run(&[list])))).collect())));
        let (_, page) = hub.time_pages(&["/", "/runs", "/targets", "/audit", "/metrics"]);
        println!(
            "| {sites} | {:.1} | {peak:.0} | {runs:.0} | {nodes:.0} | {page:.0} | {usual}, {most} |",
            took.as_secs_f64()
        );
    }
}

/// A million steps through one edge that has a hub, at the default retention.
pub fn endurance() {
    let (hub, address) = Node::hub();
    let mut edge = hub.edge(address);
    hub.apply(&Graph::fan_out(2000).manifest("work"));
    edge.run(&["sync"]);
    println!("| Steps | Edge's PSS, its anonymous part, and disk, MiB | Hub's |\n|---|---|---|");
    for tenth in 1..=10 {
        for _ in 0..50 {
            edge.run(&["run", "work"]);
        }
        let [edge, hub] = [&edge, &hub].map(|it| {
            let [pss, own] = ["Pss", "Anonymous"].map(|field| it.memory("smaps_rollup", field));
            format!("{pss:.1}, {own:.1}, {:.0}", it.disk_mebibytes())
        });
        println!("| {} | {edge} | {hub} |", tenth * 100_000);
    }
    edge.stop();
    std::fs::remove_dir_all(edge.data().join("sled")).unwrap();
    println!("\nReady after a rebuild of sled: {:.2?}", edge.start());
}
