//! Whether cost grows with the size of the job, and no faster.

use std::time::Duration;

use crate::graphs::Graph;
use crate::node::Node;
use crate::{median, millis, timed};

/// Shops, each with this many targets of each of these types.
fn spreadsheet(shops: usize, each: usize, types: &[&str]) -> String {
    let mut text = "name,type,parent,node,region,address\n".to_owned();
    for shop in 0..shops {
        text += &format!("shop-{shop},shop,,,region-{},\n", shop % 7);
        for (kind, number) in types.iter().flat_map(|kind| (0..each).map(move |number| (kind, number))) {
            text += &format!("shop-{shop}-{kind}-{number},{kind},shop-{shop},,,{kind}-{number}.local\n");
        }
    }
    text
}

/// A chain of steps, each on the targets of one type.
fn workflow(types: &[&str]) -> String {
    let step = |(step, kind): (usize, &&str)| {
        let needs = step.checked_sub(1).map(|before| format!("s{before}")).unwrap_or_default();
        format!("  - {{name: s{step}, command: [/bin/true], select: {{type: {kind}}}, needs: [{needs}]}}\n")
    };
    let steps: String = types.iter().enumerate().map(step).collect();
    format!(
        "kind: group\nname: shops\nselect: {{type: shop}}\n---\nkind: workflow\nname: work\nsteps:\n{steps}"
    )
}

fn large_run(name: &str, targets: &str, workflow: &str) {
    let (mut hub, _) = Node::hub();
    hub.write("targets.csv", targets);
    let import = timed(|| drop(hub.run(&["import", "targets", "targets.csv"])));
    hub.apply(workflow);
    // So that the peak is the run's, and not the import's.
    hub.stop();
    hub.turn_console_on();
    hub.start();
    let mut id = String::new();
    let plan = timed(|| id = hub.run(&["run", "work", "--group", "shops", "--detach"]));
    let run = timed(|| drop(hub.run(&["wait", &id])));
    let peak = hub.peak_memory();
    // So that the first page has to read the finished run back.
    hub.stop();
    hub.start();
    let (page, failed) = (format!("/runs/{id}"), format!("/runs/{id}?state=completed&search=till-9"));
    let (first, later) =
        hub.time_pages(&[&page, &failed, "/targets", "/targets?search=till", "/start?workflow=work", "/"]);
    let mut total = 0.0;
    let show = timed(|| total = hub.run(&["show", &id, "--json"]).matches("\"step\"").count() as f64);
    let [import, plan, show] = [import, plan, show].map(|time| time.as_secs_f64());
    println!(
        "| {name} | {import:.2} | {plan:.2} | {:.3} | {peak:.0} | {show:.2} | {first:.0}, {later:.0} |",
        millis(run) / total
    );
}

pub fn measure() {
    println!(
        "| One run | Import, s | Plan, s | Run, ms an assignment | Peak RSS, MiB | show, s | Slowest page, first and later, ms |\n|---|---|---|---|---|---|---|"
    );
    large_run(
        "10 steps on 10,000 tills in 1,000 shops",
        &spreadsheet(1000, 10, &["till"]),
        &workflow(&["till"; 10]),
    );
    large_run(
        "1 step on 100,000 tills in 1,000 shops",
        &spreadsheet(1000, 100, &["till"]),
        &workflow(&["till"]),
    );
    let both = ["till", "scale"];
    large_run(
        "a step on 10,000 that needs a step on 10,000 others",
        &spreadsheet(1, 10_000, &both),
        &workflow(&both),
    );

    let (hub, _) = Node::hub();
    for (steps, rounds) in [(200, 9), (10_000, 3)] {
        hub.apply(&Graph::chain(steps).manifest("chain"));
        let took: Duration =
            median((0..rounds).map(|_| timed(|| drop(hub.run(&["run", "chain"])))).collect());
        println!("\nA chain of {steps}: {:.3} ms a step", millis(took) / steps as f64);
    }

    let (hub, _) = Node::hub();
    hub.apply("{kind: task, name: quiet, command: [/bin/true]}\n---\n{kind: task, name: flood, run: yes | head -c 5000000000}");
    hub.run(&["run", "quiet"]);
    let before = hub.peak_memory();
    let took = timed(|| drop(hub.run(&["wait", &hub.run(&["run", "flood", "--detach"])])));
    let disk = hub.disk_mebibytes();
    println!(
        "\nA job that prints 5 GB: {:.1} s, peak RSS from {before:.1} to {:.1} MiB, data folder {disk:.0} MiB",
        took.as_secs_f64(),
        hub.peak_memory()
    );
}
