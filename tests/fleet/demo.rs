//! `outstation demo` tells its story, and leaves nothing behind however it ends.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::{Running, Sandbox, assert_holds, becomes};

fn leftovers(sandbox: &Sandbox) -> (usize, usize) {
    (sandbox.processes().len(), std::fs::read_dir(sandbox.root()).unwrap().count())
}

#[test]
fn the_demo_tells_its_story_with_nothing_on_the_path_and_cleans_up() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("demo");
    command.env("PATH", "/nowhere").env("OUTSTATION_DATA", sandbox.path("own-node"));
    let out = Running::start(command).finish().exits(0).out;
    let story = out.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = &story[..];
    for part in [
        "oslo is awaiting approval, bergen is pending, tromso is pending",
        "oslo is completed, bergen is awaiting approval, tromso is awaiting approval",
        "tromso-till-3 has 2.1",
        "finished its 200 steps",
        "bergen is completed, tromso is awaiting approval",
        "learned of 204 finished steps",
        "tromso is completed",
        "more than once: 0",
        "the ledger runs on oslo-",
        "gone: workers-2, workers-3. These are left: workers-1, workers-4. And workers-1 is still",
    ] {
        assert_holds(rest, part);
        rest = rest.split_once(part).unwrap().1;
    }
    let bytes: u32 = story.split_once(" bytes").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    assert!((500..30_000).contains(&bytes), "{out}");
    assert_eq!(leftovers(&sandbox), (0, 0));
}

#[test]
fn the_demo_leaves_nothing_after_a_signal() {
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = Sandbox::new();
        let mut demo = sandbox.spawn("demo");
        demo.await_output("At the hub");
        assert!(sandbox.processes().len() > 12);
        let link = demo
            .out()
            .split_whitespace()
            .find(|word| word.starts_with("http://127.0.0.1:"))
            .unwrap()
            .to_owned();
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--include", &link]);
        assert_holds(Running::start(curl).finish().exits(0).out.to_lowercase(), "set-cookie:");
        demo.process().signal(signal);
        if signal == Signal::INT {
            assert_eq!(demo.finish().exits(130).err, "");
            assert_eq!(leftovers(&sandbox), (0, 0));
        }
        becomes(|| leftovers(&sandbox), (0, 0));
    }
}

#[test]
fn the_demo_leaves_nothing_after_a_closed_pipe_or_the_loss_of_its_janitor() {
    let sandbox = Sandbox::new();
    let mut demo = sandbox.command("demo").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    assert_eq!(lines.take(3).count(), 3);
    assert!(demo.wait().unwrap().success());
    assert_eq!(leftovers(&sandbox), (0, 0));

    let mut demo = sandbox.spawn("demo");
    demo.await_output("Connected to the hub");
    let is_janitor =
        |id: u32| std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|it| it.ends_with(b"--janitor\0"));
    demo.process().children().into_iter().find(|it| is_janitor(it.id())).unwrap().signal(Signal::KILL);
    demo.process().signal(Signal::TERM);
    demo.finish().exits(130);
    assert_eq!(leftovers(&sandbox), (0, 0));
}

#[test]
fn the_demo_says_when_it_has_no_room() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("demo");
    command.env("TMPDIR", sandbox.path("missing"));
    Running::start(command).finish().fails(1, "name another in TMPDIR");
}
