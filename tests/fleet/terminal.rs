//! What people see: colour and bars on terminals only, definitions as manifests, and a way on from a mistake.

use crate::harness::{HOLD, Node, Running, Sandbox, assert_holds, noise, repository};

const BAR: &str = "─";

#[test]
fn colour_and_bars_are_for_terminals_only() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&format!("{{kind: task, name: slow, run: {HOLD}}}"));
    let run = hub.submit("slow");
    let mut waiting = Running::on_terminal(hub.command(&format!("wait {run}")));
    waiting.await_output(BAR);
    sandbox.release();
    waiting.finish().exits(0);

    sandbox.write("firmware", noise(1, 1 << 20));
    let mut pushing = Running::on_terminal(hub.command("artifact push firmware:1 firmware"));
    pushing.await_output("pushed");
    assert_holds(pushing.finish().exits(0).out, "Reading");

    for (line, last_word) in [("runs", "slow"), ("show none", "hint:"), ("run --help", "check.sh")] {
        let [coloured, plain] = ["COLOR", "NO_COLOR"].map(|variable| {
            let mut command = hub.command(line);
            command.env(variable, "1");
            let running = Running::on_terminal(command);
            running.await_output(last_word);
            running.out().contains('\x1b')
        });
        assert!(coloured && !plain, "{line}");
    }
    for line in ["runs", "run slow", "sync", "artifact get firmware:1 copy", &format!("wait {run}")] {
        let output = hub.run(line).exits(0);
        assert!(!output.out.contains('\x1b') && output.err.is_empty(), "{output:?}");
    }
}

#[test]
fn a_sync_counts_the_records_that_have_yet_to_come() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge");
    let property = |n| data_encoding::HEXLOWER.encode(&noise(n, 100));
    let rows: String = (0..3000).map(|n| format!("till-{n},till,edge,{}\n", property(n))).collect();
    sandbox.write("tills.csv", format!("name,type,node,key\n{rows}"));
    hub.ok("import targets tills.csv");
    let address = edge.link().addr();
    sandbox
        .write("edge/node.toml", format!("uplink = [{{address = '{address}', bytes_per_second = '20 kB'}}]"));
    edge.start();
    let syncing = Running::on_terminal(edge.command("sync"));
    syncing.await_output("Syncing records with hub");
    syncing.await_output(BAR);
}

#[test]
fn no_command_minds_a_closed_pipe() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    sandbox.write("t.yaml", "{kind: task, name: t, run: echo hello}");
    hub.ok("apply t.yaml");
    let run = hub.submit("t");
    hub.wait(&run);
    let lines = "apply t.yaml, run t, run t.yaml, run t --plan, runs, show RUN, wait RUN, why RUN, logs RUN, approvals, \
        get tasks, get task t, status, doctor, nodes, sync, audit, service list, scaleset list, artifact list";
    for line in
        lines.replace("RUN", &run).split(", ").flat_map(|line| [line.to_owned(), format!("{line} --json")])
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = hub.command(&line).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

/// With all that is stored in another shape than it is written in. Nothing of it starts.
const AWKWARD: &str = r#"
{kind: group, name: nobody, members: []}
---
{kind: target, name: '007', type: 'null', parent: oslo, properties: {note: "a: b\n# c", empty: ''}}
---
{kind: task, name: quiet, command: [echo, '~', 1.50], env: {A: 'no'}, retry: {not_reachable: []}, active: false}
---
{kind: task, name: odd, run: "echo \u200e\e[0m\r\n\u2028", env: {A: "a\u202eb\x7f", B: "x\n\n", C: "x\n"}}
---
{kind: task, name: long, run: "true\ntrue\n\n"}
---
kind: workflow
name: needy
params: {version: }
window: {cron: '0 1 * * *', for: 45d}
steps: [{name: a, task: quiet, active: false}, {name: b, run: " x\n\ty\n", needs_all: a, on_failure: continue}]
---
{kind: service, name: slow, site: away, run: sleep 1, lease: {ttl: 5s}, check: 'true', select: {name: [a, b]}}
---
{kind: client, name: follower, service: slow, attach: 'true', timeout: 2s, forward: {listen: 2121, port: 21}}
---
{kind: scaleset, name: none, capacity: 0, instance: {run: sleep 1, env: {A: b}}, check: 'true', repair: {grace: 0s}}
---
kind: scaleset
name: machines
site: away
provider: {create: scripts/backup.sh, delete: 'true', files: scripts, timeout: 1m}
autoscale: {min: 0, max: 2, files: scripts, rules: [{metric: scripts/backup.sh, above: 0.5}]}
---
{kind: schedule, name: opening, cron: 0 7 * * *, scaleset: none, capacity: 0}
---
{kind: schedule, name: nightly, cron: 0 2 * * *, workflow: needy, group: nobody, params: {version: 2.10}}"#;

#[track_caller]
fn assert_round_trip(sandbox: &Sandbox, node: &Node, kind: &str, name: &str) {
    let manifest = node.run(&format!("get {kind} {name}")).exits(0).out.clone();
    sandbox.write("shop-patch/again.yaml", &manifest);
    assert_eq!(node.column("apply shop-patch/again.yaml", "change"), ["unchanged"], "{manifest}");
}

#[test]
fn what_get_prints_can_be_applied_again_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-r")
            .arg(repository("config/examples/shop-patch"))
            .arg(sandbox.root())
            .status()
            .unwrap()
            .success()
    );
    hub.ok("import targets shop-patch/shops.csv");
    sandbox.write("shop-patch/awkward.yaml", AWKWARD);
    for applied in hub.json("apply shop-patch").as_array().unwrap() {
        assert_round_trip(
            &sandbox,
            &hub,
            applied["kind"].as_str().unwrap(),
            applied["name"].as_str().unwrap(),
        );
    }
    assert_round_trip(&sandbox, &hub, "target", "oslo");
    assert_holds(hub.ok("get group pilot"), "# targets:\n# - oslo");
}

#[test]
fn a_command_waits_for_an_agent_that_is_starting_and_a_script_is_not_taken_for_a_manifest() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded();
    hub.launch("agent");
    hub.ok("status");
    sandbox.write("check.sh", "true");
    hub.run("run check.sh").fails(1, "run --script check.sh");
    hub.run("run ./check.sh").fails(2, "run --script ./check.sh");
}
