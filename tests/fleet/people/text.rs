//! Text from users and jobs stays text, and a file stays in its folder.

use std::os::unix::net::UnixStream;

use outstation::model::definition::Definition;
use outstation::model::id::Hash;
use outstation::runner::framing::{self, Decoder};
use serde_json::{Value, json};

use crate::harness::{Running, Sandbox, assert_holds, eventually};

/// A title, a cleared screen, hidden text, a carriage return, a one-byte CSI, a right-to-left override and a new line.
const NASTY: &str = r"\e]0;x\a\e[2J\e[8m\r\x9b\u202e\nforged";
const PRINT: &str = r"printf '\033]0;x\007\033[2J\033[8m\r\302\233\342\200\256'";
const PRINTED: &str = "\x1b]0;x\x07\x1b[2J\x1b[8m\r\u{9b}\u{202e}";

#[track_caller]
fn assert_harmless(what: &str, text: &str) {
    for part in ["\x1b]", "\x07", "\x1b[2J", "\x1b[8m", "\u{9b}", "\u{202e}", "\nforged"] {
        assert!(!text.contains(part), "`{what}` prints {part:?}:\n{text:?}");
    }
}

#[test]
fn no_command_lets_it_reach_a_terminal() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    sandbox.write("fail.sh", format!("{PRINT}; exit 1"));
    sandbox
        .write("set.sh", format!("echo key=$({PRINT}) > $OUTSTATION_OUTPUT; outstation ask \"$({PRINT})\""));
    hub.apply(&format!(
        r#"
{{kind: target, name: "t; $(touch x)", type: till, properties: {{note: "{NASTY}"}}}}
---
kind: workflow
name: w
files: [fail.sh, set.sh]
params: {{p: "{NASTY}"}}
steps:
  - {{name: fail, run: sh fail.sh, retry: {{attempts: 1}}}}
  - {{name: set, run: sh set.sh}}
  - {{name: echo, run: 'echo "$OUTSTATION_TARGET" > $TMPDIR/target'}}"#
    ));
    let run = hub.submit(&format!("w --target 't; $(touch x)' --param 'p={PRINTED}\nforged'"));
    let failed = hub.await_state(&run, "fail", "failed");
    hub.await_state(&run, "set", "awaiting_approval");
    hub.await_state(&run, "echo", "completed");
    assert_eq!(sandbox.read("target"), "t; $(touch x)\n");

    let of_run = ["show", "why", "logs"].map(|verb| format!("{verb} {run}"));
    let others =
        ["get target", "get target 't; $(touch x)'", "get workflow", "get workflow w", "approvals", "audit"];
    for line in of_run.iter().map(String::as_str).chain(others) {
        for line in [line.to_owned(), format!("{line} --json")] {
            let mut shown = Running::on_terminal(hub.command(&line));
            shown.await_output("2J");
            assert_harmless(&line, &shown.finish().out);
        }
    }
    let following = Running::on_terminal(hub.command("run w"));
    following.await_output("2J");
    assert_harmless("run", &following.out());
    assert_harmless("an error", &hub.run(&format!("why '{PRINTED}\nforged'")).exits(1).err);

    assert_eq!(hub.ok(&format!("logs {failed}")), PRINTED);
    assert_eq!(hub.json(&format!("show {run}"))["params"]["p"], format!("{PRINTED}\nforged"));
    for name in ["a\u{202e}b", "a\x1bb", "a\nb", "../a"] {
        hub.run(&format!("user add '{name}' --role viewer")).fails(2, "a name cannot contain");
        hub.run(&format!("artifact push '{name}:1' fail.sh")).fails(2, "a name cannot contain");
    }
    hub.apply("{kind: task, name: 'a; b', run: 'true'}");
    sandbox.write("clash.yaml", "{kind: workflow, name: 'a; b', steps: [{name: s, run: 'true'}]}");
    assert_holds(hub.run("apply clash.yaml").exits(2).err, "task 'a; b'`");
}

#[test]
fn the_agents_log_keeps_each_event_on_one_line() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&format!(r#"{{kind: service, name: s, command: ["/missing{NASTY}"]}}"#));
    eventually("the failure is logged", || hub.log().contains("forged"));
    assert_harmless("the log", &hub.log());
    assert_harmless("status", &hub.ok("status"));
    assert_harmless("service show", &hub.ok("service show s"));
}

#[test]
fn a_definition_whose_file_would_leave_its_folder_is_not_read() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    for (path, sound) in [("a/b", true), ("../b", false), ("a/../../b", false), ("/b", false), (".", false)] {
        let file = json!({"path": path, "content": Hash::of(b""), "executable": false});
        let definition = json!({"task": {"command": ["true"], "files": [file]}});
        // As it would come from a peer, and from a client.
        assert_eq!(Definition::from_bytes(definition.to_string().as_bytes()).is_ok(), sound, "{path}");
        let document = json!({"name": "t", "definition": definition, "active": null, "active_steps": {}});
        let socket = UnixStream::connect(hub.data.join("agent.sock")).unwrap();
        framing::write(
            &socket,
            &json!({"Apply": {"documents": [document], "files": [""], "dry_run": false}}),
        )
        .unwrap();
        let answer: Value = Decoder::new(1 << 16).read(&socket).unwrap().unwrap();
        assert_eq!(answer.get("Ok").is_some(), sound, "{path}: {answer}");
    }
}
