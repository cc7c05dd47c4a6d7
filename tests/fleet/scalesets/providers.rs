//! Instances that a provider's commands make.

use std::process::Command;

use rustix::process::Signal;

use super::*;
use crate::harness::{assert_holds, eventually, repository};

/// Each machine is a file with a line for each time that it was made. A command hangs, before or after its work,
/// while a file is named after that moment.
pub(super) fn machines(sandbox: &Sandbox, fields: &str) -> String {
    let script = r#"
        pause() { if test -e $TMPDIR/$1; then echo $$ >> $TMPDIR/paused; while test -e $TMPDIR/$1; do sleep 0.02; done; fi; }
        mkdir -p $TMPDIR/machines && cd $TMPDIR/machines
        pause before-$1
        case $1 in
        create) echo $OUTSTATION_PARAM_V >> $OUTSTATION_INSTANCE; test ! -e ../broken || { echo out of room; exit 1; } ;;
        delete) rm -f $OUTSTATION_INSTANCE ;;
        check) test -e $OUTSTATION_INSTANCE -a ! -e ../broken || exit ;;
        esac
        echo $1 $OUTSTATION_INSTANCE_ID >> ../calls
        pause after-$1"#;
    sandbox.write("provider.sh", script);
    let commands =
        ["create", "delete", "check"].map(|verb| format!("{verb}: 'sh $TMPDIR/provider.sh {verb}'"));
    manifest(&format!("{fields}, provider: {{{}}}", commands.join(", ")))
}

/// Each with its lines.
pub(super) fn made(sandbox: &Sandbox) -> Vec<String> {
    let of = |id| Some(sandbox.lines(&format!("machines/workers-{id}"))).filter(|lines| !lines.is_empty());
    (1..100).filter_map(|id| Some(format!("{id} {}", of(id)?.join(" ")))).collect()
}

#[test]
fn a_crash_on_either_side_of_create_or_delete_neither_leaks_nor_doubles() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&machines(&sandbox, "capacity: 0, params: {v: once}"));
    let cases: [(_, &[u64]); 4] =
        [("before-create", &[1]), ("after-create", &[1, 2]), ("before-delete", &[1]), ("after-delete", &[])];
    for (count, (moment, ids)) in (1..).zip(cases) {
        sandbox.write(moment, "");
        hub.ok(&format!("scaleset scale workers {}", ids.len()));
        let paused = sandbox.pids("paused", count)[count - 1];
        let runner = hub.runner();
        hub.kill();
        runner.signal(Signal::KILL);
        paused.signal(Signal::KILL);
        std::fs::remove_file(sandbox.path(moment)).unwrap();
        hub.start();
        becomes(|| show(&hub)["capacity"].take(), ids.len());
        await_running(&hub, ids.iter().copied());
        assert_eq!(made(&sandbox), ids.iter().map(|id| format!("{id} once")).collect::<Vec<_>>(), "{moment}");
    }
    assert_eq!(sandbox.read("calls").matches("create 2").count(), 1);
}

#[test]
fn a_failed_create_is_shown_and_cleaned_up_before_it_is_tried_again() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    sandbox.write("broken", "");
    hub.apply(&machines(&sandbox, "capacity: 1, params: {v: once}"));
    becomes(|| listed(&hub, "state"), ["1 failed"]);
    assert_holds(hub.ok("scaleset show workers"), "out of room");
    hub.run("scaleset deallocate workers").fails(1, "`start` and `stop`");
    eventually("it is cleaned up", || sandbox.read("calls").contains("delete 1"));
    std::fs::remove_file(sandbox.path("broken")).unwrap();
    await_running(&hub, [1]);
    assert_eq!(made(&sandbox), ["1 once"]);
}

#[test]
fn the_folders_example_creates_stops_starts_upgrades_and_deletes() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let release = |version: &str| {
        sandbox.write("version", version);
        let mut tar = Command::new("tar");
        assert!(
            tar.args(["-cf", "site.tar", "version"]).current_dir(sandbox.root()).status().unwrap().success()
        );
        hub.ok(&format!("artifact push site:{version} site.tar"));
        hub.ok(&format!("apply '{}'", repository("config/examples/scalesets/folders").display()));
    };
    let served = || [1, 2].map(|id| sandbox.read(&format!("outstation-sites/enabled/sites-{id}/version")));
    release("1");
    becomes(served, ["1", "1"]);
    hub.ok("scaleset deallocate sites --instance 2");
    becomes(served, ["1", ""]);
    hub.ok("scaleset start sites");
    release("2");
    hub.ok("scaleset upgrade sites --instance 1");
    becomes(served, ["2", "1"]);
    hub.ok("delete scaleset sites");
    becomes(|| std::fs::read_dir(sandbox.path("outstation-sites/available")).unwrap().count(), 0);

    hub.ok("artifact push debian:13 site.tar");
    hub.ok(&format!("apply --dry-run '{}'", repository("config/examples/scalesets/libvirt").display()));
}
