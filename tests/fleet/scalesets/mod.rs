//! Scale sets, through the command line. Every set here is named `workers`.

mod failover;
mod managing;
mod notice;
mod providers;

use serde_json::Value;

use crate::harness::{Node, Process, Sandbox, becomes};

/// Shell for an instance that notes its pid, its URL and each of its starts, and then idles.
const IDLE: &str = "echo idle; echo $OUTSTATION_METADATA_URL > $TMPDIR/$OUTSTATION_INSTANCE.url; \
    echo $OUTSTATION_INSTANCE $OUTSTATION_PARAM_V >> $TMPDIR/starts; \
    echo $$ >> $TMPDIR/$OUTSTATION_INSTANCE.pid; exec sleep 600";

/// `fields` are separated by commas.
fn manifest(fields: &str) -> String {
    format!("{{kind: scaleset, name: workers, {fields}}}")
}

fn idlers(fields: &str) -> String {
    manifest(&format!("{fields}, instance: {{run: '{IDLE}'}}"))
}

/// Null while the node cannot tell.
fn show(node: &Node) -> Value {
    serde_json::from_str(&node.run("scaleset show workers --json").out).unwrap_or_default()
}

/// Each instance as its id and this field.
fn listed(node: &Node, field: &str) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["id"], it[field].to_string().trim_matches('"'));
    show(node)["instances"].as_array().into_iter().flatten().map(line).collect()
}

/// Waits until the set has these instances and no other, all running.
#[track_caller]
fn await_running(node: &Node, ids: impl IntoIterator<Item = u64>) {
    becomes(|| listed(node, "state"), ids.into_iter().map(|id| format!("{id} running")).collect::<Vec<_>>());
}

/// Its latest process.
fn process(sandbox: &Sandbox, id: u64) -> Process {
    *sandbox.pids(&format!("workers-{id}.pid"), 1).last().unwrap()
}

/// The ids among the first hundred that have a live process, once for each such process.
fn alive(sandbox: &Sandbox) -> Vec<u64> {
    let of = |id: u64| {
        let pids = sandbox.lines(&format!("workers-{id}.pid")).into_iter();
        pids.filter(|pid| Process::new(pid.parse().unwrap()).is_alive()).map(move |_| id)
    };
    (1..100).flat_map(of).collect()
}
