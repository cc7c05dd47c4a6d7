//! What a step costs, through each way of starting a run.

use crate::graphs::Graph;
use crate::node::{Node, PROGRAM, command, folder, succeed};
use crate::{median, millis, timed};

const ROUNDS: usize = 9;

pub fn measure() {
    let (alone, _) = Node::hub();
    let (hub, address) = Node::hub();
    let edge = hub.edge(address);
    println!("ms a step, and the ratio to make's time:\n");
    println!("| Graph | make -j2 | run NAME | run FILE | from a hub, on an edge |\n|---|---|---|---|---|");
    let graphs = [
        ("chain", Graph::chain(200)),
        ("fan-out", Graph::fan_out(2000)),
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
        // The ways take turns, so that a slow moment of the machine hits them all.
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| ways.each_mut().map(|way| timed(|| drop(succeed(way))))).collect();
        let [make, ours @ ..] = [0, 1, 2, 3]
            .map(|way| millis(median(rounds.iter().map(|round| round[way]).collect())) / steps as f64);
        println!(
            "| {name} of {steps} | {make:.3} | {} |",
            ours.map(|ours| format!("{ours:.3} ({:.2})", ours / make)).join(" | ")
        );
    }
    for (name, graph) in [("chain", Graph::chain as fn(usize) -> Graph), ("fan-out", Graph::fan_out)] {
        match syncs(&graph(400)).zip(syncs(&graph(200))) {
            Some((more, fewer)) => {
                println!("\nSyncs a step in a {name}, under strace: {:.2}", (more - fewer) / 200.0)
            }
            None => println!("\nInstall strace to count the syncs in a {name}."),
        }
    }
}

fn syncs(graph: &Graph) -> Option<f64> {
    let folder = folder();
    std::fs::write(folder.path().join("graph.yaml"), graph.manifest("graph")).unwrap();
    let mut traced = command("strace");
    traced.args([
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=fsync,fdatasync",
        "-o",
        "trace",
        PROGRAM.as_str(),
        "--data",
        "data",
        "run",
        "graph.yaml",
    ]);
    traced.current_dir(folder.path()).output().ok().filter(|output| output.status.success())?;
    Some(std::fs::read_to_string(folder.path().join("trace")).ok()?.matches("sync(").count() as f64)
}
