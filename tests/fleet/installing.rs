//! `agent install`, and the example that upgrades agents.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::harness::{HOLD, NOTE, Node, Running, Sandbox, assert_holds, eventually, repository};

const BINARY: &str = env!("CARGO_BIN_EXE_outstation");

#[test]
fn the_unit_is_the_packages_with_other_paths_quoted_as_systemd_wants_them() {
    let sandbox = Sandbox::new();
    let print = |data: &str, program: &str| {
        sandbox.run(&format!("--data {data} agent install --print --program {program}"))
    };
    let packaged = fs::read_to_string(repository("config/outstation.service")).unwrap();
    assert_eq!(
        print("/var/lib/outstation", "/usr/bin/outstation").exits(0).out,
        packaged.split_once('\n').unwrap().1
    );

    let unit = print(r#"'/srv/100% "$HOME"'"#, "'/opt/my apps/50%/outstation'").exits(0).out;
    assert_holds(&unit, r#"ExecStart="/opt/my apps/50%%/outstation" --data "/srv/100%% \"$$HOME\"" agent"#);
    assert_holds(&unit, r#"RequiresMountsFor="/srv/100%% \"$HOME\"""#);
    assert_holds(&unit, r#"ConditionPathExists=/srv/100%% "$HOME"/grant.json"#);
    print("'/srv/a\nExecStartPre=/bin/false'", "/bin/o").fails(2, "cannot hold the path");
    sandbox.run("agent --http 127.0.0.1:0 install --print").fails(2, "set `http` in node.toml");
    print("/srv/a", r#""/opt/it's/outstation""#).fails(2, "cannot hold the path");
}

#[test]
fn installing_under_a_root_enables_the_unit_and_never_takes_over_another_nodes() {
    let sandbox = Sandbox::new();
    sandbox.run("--data image/srv/node init --name hub").exits(0);
    let folder = sandbox.path("image/srv/node");
    // Only root can give it away, and anyone else has it already.
    let _ = std::os::unix::fs::chown(&folder, Some(4321), None);
    sandbox.run("--data /srv/node agent install --root image").exits(0);

    let unit = sandbox.read("image/etc/systemd/system/outstation.service");
    assert_holds(&unit, "ExecStart=/usr/local/bin/outstation --data /srv/node agent\n");
    assert_holds(&unit, &format!("User={}\n", folder.metadata().unwrap().uid()));
    let condition = unit.lines().find_map(|line| line.strip_prefix("ConditionPathExists=")).unwrap();
    assert!(sandbox.path(&format!("image{condition}")).exists());
    let wanted = sandbox.path("image/etc/systemd/system/multi-user.target.wants/outstation.service");
    assert_eq!(fs::read_link(wanted).unwrap(), Path::new("/etc/systemd/system/outstation.service"));

    assert_eq!(sandbox.path("image/usr/local/bin").metadata().unwrap().mode() & 0o777, 0o755);
    let mut again = Command::new(sandbox.path("image/usr/local/bin/outstation"));
    again.args(["--data", "/srv/node", "agent", "install", "--root"]).arg(sandbox.path("image"));
    Running::start(again).finish().exits(0);
    sandbox.run("--data /srv/other agent install --root image").fails(1, "is not for the node in /srv/other");
    assert_eq!(sandbox.read("image/etc/systemd/system/outstation.service"), unit);
}

/// A node with a program of its own, which a quick cron keeps running.
struct Machine {
    node: Node,
    _cron: Running,
}

fn copy_binary(to: &Path) {
    fs::hard_link(BINARY, to).or_else(|_| fs::copy(BINARY, to).map(drop)).unwrap();
}

fn machine(sandbox: &Sandbox, hub: &Node, name: &str, site: &str) -> Machine {
    let node = sandbox.folder(name);
    let token = hub.ok(&format!("invite {name} --site {site}"));
    node.ok(&format!("join {token} --listen {}", crate::harness::own_address()));
    let program = sandbox.path(&format!("{name} program"));
    copy_binary(&program);
    let mut cron = Command::new("sh");
    cron.args(["-c", r#"while :; do "$0" --data "$1" agent --replace-stuck 2>> "$1.log" & sleep 0.3; done"#]);
    cron.arg(program).arg(&node.data).env("TMPDIR", sandbox.root());
    Machine { node, _cron: Running::start(cron) }
}

#[test]
fn the_upgrade_example_reverts_a_bad_agent_and_rolls_a_good_one_out_a_voter_at_a_time() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let seats = [("oslo-1", "oslo"), ("oslo-2", "oslo"), ("oslo-3", "oslo"), ("bergen-1", "bergen")];
    let machines = seats.map(|(name, site)| machine(&sandbox, &hub, name, site));
    let status = |it: &Machine| {
        serde_json::from_str::<serde_json::Value>(&it.node.run("status --json").out).unwrap_or_default()
    };
    eventually("three vote", || {
        machines[..3].iter().all(|it| status(it)["resilience"] == "The site survives 1 failure.")
    });
    let pids = || machines.iter().map(|it| status(it)["pid"].as_u64()).collect::<Vec<_>>();

    // A release is a script here, since the test's binary is large. The bad one hangs where cron would not replace it.
    copy_binary(&sandbox.path("real"));
    let release = |version: &str, agent: &str| {
        let script = format!("#!/bin/sh\ncase $* in *agent*) {agent};; esac\nexec \"$TMPDIR/real\" \"$@\"\n");
        sandbox.write(version, script);
        hub.ok(&format!("artifact push outstation:{version} {version}"));
    };
    release("bad", r#"echo $$ >> "$TMPDIR/hung"; exec sleep 600"#);
    let example = shell_words::quote(repository("config/examples/upgrade").to_str().unwrap()).into_owned();
    hub.ok(&format!("import targets {example}/agents.csv"));
    hub.ok(&format!("apply {example}"));
    hub.apply(&format!("{{kind: task, name: long, run: '{NOTE}; {HOLD}'}}"));
    let long = hub.submit("long --target oslo-1 --target oslo-2 --target oslo-3");
    eventually("the long jobs run", || sandbox.ran().len() == 3);

    let before = pids();
    let run = hub.submit("upgrade --target oslo-agents --param patience=1");
    assert_eq!(hub.wait(&run), "failed");
    let tails: Vec<String> = hub.assignments(&run).iter().map(|it| it["tail"].to_string()).collect();
    assert_holds(&tails[0], "was not healthy within 1 s");
    assert_holds(&tails[0], "The previous program is back");
    tails[1..].iter().for_each(|tail| assert_holds(tail, "not tried"));
    assert_eq!(pids()[1..], before[1..]);
    assert_eq!(sandbox.path("oslo-1 program").metadata().unwrap().len(), fs::metadata(BINARY).unwrap().len());
    assert!(sandbox.pids("hung", 1).iter().all(|process| !process.is_alive()));

    // Each start notes how many of Oslo's nodes are on trial.
    release("good", r#"ls "$TMPDIR" | grep -c 'oslo.*new$' >> "$TMPDIR/trials""#);
    let before = pids();
    let run = hub.submit("upgrade --group agents --param settle=0.2");
    assert_eq!(hub.wait(&run), "completed", "{:#?}", hub.assignments(&run));
    assert!(pids().iter().zip(before).all(|(new, old)| new.is_some() && *new != old));
    seats.iter().for_each(|(name, _)| sandbox.assert_same(&format!("{name} program"), "good"));
    assert_eq!(sandbox.lines("trials").iter().max().unwrap(), "1");

    sandbox.release();
    assert_eq!(hub.wait(&long), "completed");
    assert_eq!(sandbox.ran().len(), 3);
}

#[test]
fn the_upgrade_example_knows_the_words_for_a_site_that_cannot_spare_a_voter() {
    let words = outstation::engine::site::voters::resilience(3, 3, 2).replace(' ', "");
    let script = fs::read_to_string(repository("config/examples/upgrade/upgrade.sh")).unwrap();
    assert_holds(script, words.split_once(':').unwrap().0);
}
