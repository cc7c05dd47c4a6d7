//! Scale sets: scaling out, memory, the notice, deletion, and choosing who goes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use outstation::engine::scaleset::{Instance, Place, Set, scale_in};
use outstation::model::scaleset::ScaleIn;
use serde_json::{Value, json};

use crate::node::{Node, wait_until};
use crate::{median, millis, timed};

const MANY: usize = 500;
const TRIALS: usize = 20;
const GLANCE: Duration = Duration::from_micros(200);

fn row(what: &str, times: Vec<Duration>) {
    let (count, worst) = (times.len(), millis(*times.iter().max().unwrap()));
    println!("| {what} | {count} | {:.1} | {worst:.1} |", millis(median(times)));
}

fn listed(node: &Node, set: &str, state: Option<&str>) -> usize {
    let shown = node.json(&["scaleset", "show", set]);
    shown["instances"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| state.is_none_or(|state| it["state"] == state))
        .count()
}

fn events(method: &str, base: &str, body: &str) -> Value {
    let (address, token) = base.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let head = format!(
        "{method} /{token}/metadata/scheduledevents?api-version=2020-07-01 HTTP/1.1\r\nMetadata: true"
    );
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn measure() {
    println!("| What | Trials | Median, ms | Worst, ms |\n|---|---|---|---|");
    let (node, _) = Node::hub();
    notice(&node);
    choosing();
    scaling(&node);
}

/// From the start of the command until every instance has run its first line, and is shown as running.
fn scaling(node: &Node) {
    let marks = node.write("marks", "").join("marks");
    let run = format!("echo >> {}; exec sleep 600", marks.display());
    node.apply(&format!("{{kind: scaleset, name: many, capacity: 0, instance: {{run: '{run}'}}}}"));
    let memory = || node.memory("smaps_rollup", "Rss") * 1024.0 * 1.024;
    let (idle, mut most, mut out, mut back) = (memory(), 0.0_f64, Vec::new(), Vec::new());
    for trial in 1..=5 {
        out.push(timed(|| {
            node.run(&["scaleset", "scale", "many", &MANY.to_string()]);
            wait_until(GLANCE * 10, || fs::metadata(&marks).unwrap().len() as usize == trial * MANY);
            wait_until(GLANCE, || listed(node, "many", Some("running")) == MANY);
        }));
        std::thread::sleep(Duration::from_secs(2));
        most = most.max(memory());
        back.push(timed(|| {
            node.run(&["scaleset", "scale", "many", "0"]);
            wait_until(GLANCE * 50, || listed(node, "many", None) == 0);
        }));
    }
    row(&format!("0 to {MANY} process instances"), out);
    row(&format!("{MANY} to 0"), back);
    println!("\nAgent and runner RSS for each of {MANY} instances: {:.1} kB", (most - idle) / MANY as f64);
}

fn notice(node: &Node) {
    let file = node.write("instance", "").join("instance");
    let run = format!("echo $$ $OUTSTATION_METADATA_URL > {}; exec sleep 600", file.display());
    node.apply(&format!(
        "{{kind: scaleset, name: one, capacity: 0, terminate_notice: 1h, instance: {{run: '{run}'}}}}"
    ));
    let (mut visible, mut dead, mut unlisted) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        node.write("instance", "");
        node.run(&["scaleset", "scale", "one", "1"]);
        wait_until(GLANCE, || fs::read_to_string(&file).unwrap().ends_with('\n'));
        let written = fs::read_to_string(&file).unwrap();
        let (pid, url) = written.trim().split_once(' ').unwrap();

        let mut id = Value::Null;
        visible.push(timed(|| {
            node.run(&["scaleset", "scale", "one", "0"]);
            wait_until(GLANCE, || {
                id = events("GET", url, "")["Events"][0]["EventId"].clone();
                id.is_string()
            });
        }));
        let began = Instant::now();
        events("POST", url, &json!({"StartRequests": [{"EventId": id}]}).to_string());
        wait_until(GLANCE, || !fs::exists(format!("/proc/{pid}")).unwrap());
        dead.push(began.elapsed());
        wait_until(GLANCE, || listed(node, "one", None) == 0);
        unlisted.push(began.elapsed());
    }
    row("From starting `scale` until the notice is read", visible);
    row("From approval until the process is gone", dead);
    row("From approval until `show` no longer lists it", unlisted);
}

fn choosing() {
    let instance = |id: u64| {
        let place =
            Place { zone: Some((id % 3).to_string()), node: format!("node-{}", id % 15).parse().ok() };
        (id, Instance { place, ..Instance::default() })
    };
    let mut set = Set { instances: (1..=10_000).map(instance).collect(), ..Set::default() };
    let policies = [ScaleIn::Default, ScaleIn::Newest, ScaleIn::Oldest].into_iter().cycle().take(3 * TRIALS);
    let times = policies.map(|policy| {
        set.spec.policy.scale_in = policy;
        timed(|| assert_eq!(scale_in::choose(&set, 9_000).len(), 1_000))
    });
    row("Choosing 1,000 of 10,000", times.collect());
}
