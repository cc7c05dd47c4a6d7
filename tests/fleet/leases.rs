//! Leases by command, and for steps.

use rustix::process::Signal;

use crate::harness::{HOLD, Sandbox, Site, assert_holds, becomes, eventually};

#[test]
fn the_commands_follow_the_table_and_a_lease_outlasts_a_restart() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let first = hub.json("lease acquire disk --ttl 60s");
    let (a, b) = (first["id"].as_str().unwrap(), uuid::Uuid::from_u128(2));
    hub.kill();
    hub.start();
    hub.run("lease acquire disk").fails(1, "is leased by hub");
    hub.run(&format!("lease renew disk --id {b}")).fails(1, "with this id");
    assert_eq!(hub.json(&format!("lease change disk --id {a} --to {b}"))["fence"], first["fence"]);
    hub.ok(&format!("lease renew disk --id {b}"));
    assert_eq!(hub.json("lease break disk --period 30s")["state"], "breaking");
    assert_eq!(hub.json("lease break disk")["state"], "broken");
    hub.run("lease acquire disk").fails(1, "may still be acting");
    hub.ok(&format!("lease release disk --id {b}"));
    assert!(hub.json("lease acquire disk --ttl 200ms")["fence"].as_u64() > first["fence"].as_u64());
    becomes(|| hub.column("lease list", "state"), ["expired"]);
    hub.run("lease acquire disk --ttl 1ms").fails(2, "from 200ms");
}

#[test]
fn exec_runs_one_command_at_a_time_and_ends_it_with_the_lease() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.run("lease exec disk -- sh -c 'test $OUTSTATION_FENCE -gt 0 && exit 7'").exits(7);
    let held = "lease exec disk --ttl 3s -- sh -c 'setsid sleep 1000 & echo $! >> $TMPDIR/pids; wait'";
    let mut first = hub.spawn(held);
    let process = sandbox.pids("pids", 1)[0];
    hub.run("lease exec disk --timeout 100ms -- true").exits(4);
    let second = hub.spawn(held);
    hub.ok("lease break disk");
    let next = sandbox.pids("pids", 2)[1];
    assert!(!process.is_alive());
    first.finish().exits(143);
    second.process().signal(Signal::KILL);
    eventually("the command has ended too", || !next.is_alive());
}

#[test]
fn steps_that_name_a_lease_run_alone_in_their_site() {
    let mut site = Site::of_three();
    let step = |name| {
        format!(
            "{{name: {name}, lease: till, run: 'mkdir $TMPDIR/busy && echo $OUTSTATION_FENCE >> $TMPDIR/ran && {HOLD} && rmdir $TMPDIR/busy'}}"
        )
    };
    site.deploy(&format!("{{kind: workflow, name: close, steps: [{}, {}]}}", step("a"), step("b")));
    let run = site.nodes[0].submit("close --target n0 --target n1 --target n2");
    becomes(|| site.sandbox.ran().len(), 1);
    assert_holds(site.nodes[0].ok(&format!("why {run}")), "waits for the lease `till`");
    for node in &mut site.nodes {
        node.kill();
        node.start();
    }
    site.sandbox.release();
    assert_eq!(site.nodes[0].wait(&run), "completed");
    assert!(site.nodes[0].assignments(&run).iter().all(|it| it["attempts"] == 1));
    let fences: Vec<u64> = site.sandbox.ran().iter().map(|it| it.parse().unwrap()).collect();
    assert!(fences.len() == 6 && fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[test]
fn a_file_may_name_a_lease() {
    let sandbox = Sandbox::new();
    let step = |name| {
        format!(
            "{{name: {name}, lease: one, run: 'mkdir busy; sleep 0.05; rmdir busy', retry: {{attempts: 1}}}}"
        )
    };
    sandbox.write("w.yaml", format!("{{kind: workflow, name: w, steps: [{}, {}]}}", step("a"), step("b")));
    sandbox.run("run w.yaml").exits(0);
}

#[test]
fn fences_rise_past_a_restore_of_the_only_voter() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let fence = |hub: &crate::harness::Node| {
        hub.ok("lease exec disk --ttl 1s -- printenv OUTSTATION_FENCE").parse::<u64>().unwrap()
    };
    fence(&hub);
    hub.stop();
    sandbox.copy("hub", "copy");
    hub.start();
    let last = [(); 3].map(|()| fence(&hub))[2];
    hub.stop();
    hub.data = sandbox.path("copy");
    hub.start();
    let restored = fence(&hub);
    assert!(restored > last);

    // With its whole log lost, it founds the group again.
    hub.stop();
    std::fs::remove_dir_all(hub.data.join("journal")).unwrap();
    hub = hub.with_clock();
    hub.shift_clock(jiff::SignedDuration::from_mins(1));
    hub.start();
    assert!(fence(&hub) > restored);
}

#[test]
fn exec_ends_its_command_if_the_guard_is_killed_and_ctrl_z_does_not_stop_the_guard() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let held = "lease exec disk -- sh -c 'setsid sleep 1000 & echo $! >> $TMPDIR/pids; wait'";
    let mut first = hub.spawn(held);
    let process = sandbox.pids("pids", 1)[0];
    first.process().children()[0].signal(Signal::KILL);
    first.finish().fails(1, "guard was killed");
    assert!(!process.is_alive());

    let second = hub.spawn(held);
    let process = sandbox.pids("pids", 2)[1];
    second.process().children()[0].signal(Signal::TSTP);
    second.process().freeze();
    eventually("the command has ended", || !process.is_alive());
}
