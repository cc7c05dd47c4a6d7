//! What a step costs, through each way of starting a run.

use crate::contenders::{Contender, Work};
use crate::graphs::Graph;
use crate::node::{Node, command, folder, succeed};
use crate::syncs::Syncs;
use crate::{median, millis, timed};

pub const ROUNDS: usize = 9;

/// Each way's median, in ms a step. They take turns, so that a slow moment of the machine hits them all.
pub fn take_turns<const WAYS: usize>(rounds: usize, steps: usize, mut run: impl FnMut(usize)) -> [f64; WAYS] {
    let rounds: Vec<[_; WAYS]> = (0..rounds).map(|_| std::array::from_fn(|way| timed(|| run(way)))).collect();
    std::array::from_fn(|way| millis(median(rounds.iter().map(|round| round[way]).collect())) / steps as f64)
}

pub fn measure() {
    let (alone, _) = Node::hub();
    let (hub, address) = Node::hub();
    let edge = hub.edge(address);
    println!("ms a step, and the ratio to make's time:\n");
    println!("| Graph | make -j2 | run NAME | run FILE | from a hub, on an edge |\n|---|---|---|---|---|");
    let graphs = [
        ("chain", Work::Chain.graph()),
        ("fan-out", Work::FanOut.graph()),
        ("irregular", Graph::irregular(1000)),
        ("chain", Graph::chain(10)),
    ];
    for (name, graph) in graphs {
        let (manifest, steps) = (graph.manifest(name), graph.0.len());
        alone.apply(&manifest);
        hub.apply(&manifest);
        edge.run(&["sync"]);
        let files = alone.write("Makefile", graph.makefile());
        let mut ways = [
            command("make"),
            alone.command(&["run", name]),
            alone.command(&["run", "applied.yaml"]),
            hub.command(&["run", name, "--target", "edge"]),
        ];
        ways[0].arg("-j2").current_dir(files);
        let [make, ours @ ..] = take_turns::<4>(ROUNDS, steps, |way| drop(succeed(&mut ways[way])));
        println!(
            "| {name} of {steps} | {make:.3} | {} |",
            ours.map(|ours| format!("{ours:.3} ({:.2})", ours / make)).join(" | ")
        );
    }
    let (watched, syncs) = Syncs::watch(|| Contender::outstation(folder()));
    for work in Work::BOTH {
        let before = syncs.count();
        watched.run(work);
        let each = (syncs.count() - before) as f64 / work.steps() as f64;
        println!("\nSyncs a step in a {}: {each:.2}", work.name());
    }
}
