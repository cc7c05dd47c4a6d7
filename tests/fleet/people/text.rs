//! Text from users and jobs stays text, and a file stays in its folder.

use crate::harness::{Running, Sandbox, assert_holds};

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
