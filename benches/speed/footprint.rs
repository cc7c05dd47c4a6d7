//! Idle memory, the time to start, and the time for `status`.

use std::time::Duration;

use crate::graphs::Graph;
use crate::node::Node;
use crate::{median, millis, timed};

/// Long enough for the agent to save to sled, and for its spare threads to end.
pub const SETTLING: Duration = Duration::from_secs(15);

pub fn measure() {
    let (mut hub, address) = Node::hub();
    let mut edge = hub.edge(address);
    hub.apply(&Graph::fan_out(2000).manifest("work"));
    edge.run(&["sync"]);
    // Alone, so that no other process shares the program's pages.
    hub.stop();
    println!(
        "| An edge | Idle PSS, MiB | Idle RSS, MiB | Ready, ms | Ready after a rebuild, ms | status, ms |\n|---|---|---|---|---|---|"
    );
    for (history, runs, console) in [
        ("that is new", 0, false),
        ("after 10,000 steps", 5, false),
        ("with the console on and visited", 0, true),
    ] {
        if console {
            edge.stop();
            edge.turn_console_on();
            edge.start();
            edge.time_pages(&["/", "/runs", "/approvals", "/targets", "/audit", "/metrics"]);
        }
        for _ in 0..runs {
            edge.run(&["run", "work"]);
        }
        std::thread::sleep(SETTLING);
        let [pss, rss] = ["Pss", "Rss"].map(|field| edge.memory("smaps_rollup", field));
        let status = median((0..51).map(|_| timed(|| drop(edge.run(&["status"])))).collect());
        let [ready, rebuilt] = [false, true].map(|rebuild| {
            let restart = |_| {
                edge.stop();
                if rebuild {
                    std::fs::remove_dir_all(edge.data().join("sled")).unwrap();
                }
                edge.start()
            };
            millis(median((0..5).map(restart).collect()))
        });
        println!("| {history} | {pss:.1} | {rss:.1} | {ready:.0} | {rebuilt:.0} | {:.1} |", millis(status));
    }
}
