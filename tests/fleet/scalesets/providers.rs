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
}

/// Stands in for virsh and virt-install, with a file for each volume, machine and running machine.
const LIBVIRT: &str = r#"#!/bin/sh
set -eu
mkdir -p "$TMPDIR/volumes" "$TMPDIR/defined" "$TMPDIR/running" && cd "$TMPDIR"
case "${0##*/} $*" in
"virsh list --all --name") ls defined ;;
"virsh list --name") ls running ;;
"virsh vol-list default") ls volumes | sed 's/.*/ & path/' ;;
"virsh vol-create-as default "*) test ! -e "volumes/$3" && touch "volumes/$3" ;;
"virsh vol-upload --pool default "*) test -e "volumes/$4" && cat "$5" > "volumes/$4" ;;
"virsh vol-delete --pool default "*) rm "volumes/$4" ;;
"virsh destroy --graceful "*) rm "running/$3" ;;
"virsh destroy "*) rm "running/$2" ;;
"virsh undefine "*) rm "defined/$2" ;;
"virsh start "*) test ! -e "running/$2" && cp "defined/$2" running ;;
"virt-install --name "*) echo "$*" > "defined/$2" && cp "defined/$2" running ;;
*) exit 64 ;;
esac
"#;

#[test]
fn the_libvirt_example_drives_a_stand_in_for_virsh() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/virsh", LIBVIRT);
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(sandbox.path("bin/virsh"), executable).unwrap();
    std::os::unix::fs::symlink("virsh", sandbox.path("bin/virt-install")).unwrap();
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let hub = sandbox.folder("hub").with_env("PATH", path).founded().started();
    let count = |folder| std::fs::read_dir(sandbox.path(folder)).map_or(0, Iterator::count);
    let counts = || ["volumes", "defined", "running"].map(count);

    sandbox.write("image", "debian");
    hub.ok("artifact push debian:13 image");
    // Its guests would be given five minutes' notice, and these have nothing to approve it with.
    let example = repository("config/examples/scalesets/libvirt");
    let read = |file| std::fs::read_to_string(example.join(file)).unwrap();
    sandbox.write("provider.sh", read("provider.sh"));
    hub.apply(&read("libvirt.yaml").replace("terminate_notice: 5m", "terminate_notice: 0s"));
    becomes(counts, [2, 2, 2]);
    assert_eq!(sandbox.read("volumes/guests-1.qcow2"), "debian");
    assert_holds(
        sandbox.read("defined/guests-1"),
        "--memory 1024 --import --disk vol=default/guests-1.qcow2",
    );
    assert_holds(sandbox.read("defined/guests-1"), "oemStrings.entry0=http://");
    hub.ok("scaleset deallocate guests --instance 2");
    becomes(counts, [2, 2, 1]);
    hub.ok("scaleset start guests");
    becomes(counts, [2, 2, 2]);
    hub.ok("delete scaleset guests");
    becomes(counts, [0, 0, 0]);
}
