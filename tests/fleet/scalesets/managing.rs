//! Capacity, policies, protection, images, repair and autoscale, on one node or from a hub.

use super::*;
use crate::harness::{HOLD, assert_holds, eventually, repository};

#[test]
fn the_published_example_scales_in_as_azure_does() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&idlers("mode: flexible, zones: [1, 2, 3], scale_in: oldest"));
    for zone in [3, 2, 1, 1, 1, 2, 3, 3, 2, 1, 2] {
        hub.ok(&format!("scaleset add workers --zone {zone}"));
    }
    let mut left: Vec<u64> = (1..=11).collect();
    await_running(&hub, left.clone());
    let order = [2, 3, 1, 4, 6, 5];
    let plan = hub.json("scaleset scale workers 5 --plan");
    assert_eq!(
        plan["remove"].as_array().unwrap().iter().map(|it| &it["id"]).collect::<Vec<_>>(),
        order.each_ref()
    );
    assert_holds(
        hub.ok("scaleset scale workers 10 --plan"),
        "the oldest in the fullest zones (zone 2 has 4)",
    );
    for id in order {
        left.retain(|other| *other != id);
        hub.ok(&format!("scaleset scale workers {}", left.len()));
        await_running(&hub, left.clone());
    }
    becomes(|| alive(&sandbox), left);
    hub.run("scaleset add workers --zone 4").fails(1, "its zones are 1, 2, 3");
    hub.run("scaleset remove workers 2").fails(1, "no instance 2");
    hub.run("scaleset show worker").fails(1, "did you mean `workers`?");
}

#[test]
fn protection_holds_against_the_set_and_yields_to_a_name() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&idlers("capacity: 3, params: {v: old}"));
    await_running(&hub, 1..=3);
    let untouched = process(&sandbox, 3);
    hub.ok("scaleset protect workers 2 scale-in");
    hub.ok("scaleset protect workers 3 set-actions");
    hub.apply(&idlers("capacity: 3, params: {v: new}"));
    for (action, state) in [("reimage", "running"), ("upgrade", "running"), ("deallocate", "deallocated")] {
        assert_holds(hub.ok(&format!("scaleset {action} workers")), "protected from set actions: 3");
        becomes(
            || listed(&hub, "state"),
            [format!("1 {state}"), format!("2 {state}"), "3 running".to_owned()],
        );
    }
    assert!(untouched.is_alive() && alive(&sandbox) == [3]);
    hub.ok("scaleset start workers");
    hub.ok("scaleset upgrade workers --instance 3");
    await_running(&hub, 1..=3);
    eventually("it runs the new model", || sandbox.read("starts").contains("workers-3 new"));

    assert_holds(hub.ok("scaleset scale workers 0"), "keeps 2 instances above the capacity");
    await_running(&hub, [2, 3]);
    hub.apply(&idlers("capacity: 3, params: {v: new}, scale_in: newest"));
    assert_eq!([&show(&hub)["capacity"], &show(&hub)["surplus"]], [0, 2]);
    hub.ok("scaleset protect workers 2 none");
    await_running(&hub, [3]);

    hub.run("scaleset add workers").fails(1, "mode: flexible");
    sandbox.write("flexible.yaml", idlers("mode: flexible"));
    hub.run("apply flexible.yaml").fails(2, "fixed when it is created");
    hub.ok("delete scaleset workers");
    becomes(|| (alive(&sandbox).len(), show(&hub)), (0, Value::Null));
    hub.apply(&idlers("mode: flexible, capacity: 1"));
    await_running(&hub, [4]);
}

#[test]
fn an_instance_outlives_its_agent_and_is_restarted_when_it_dies() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&idlers("capacity: 2, params: {v: old}"));
    await_running(&hub, 1..=2);
    let (first, second) = (process(&sandbox, 1), process(&sandbox, 2));
    hub.apply(&idlers("capacity: 2, params: {v: new}"));
    hub.kill();
    second.signal(rustix::process::Signal::KILL);
    hub.start();
    sandbox.pids("workers-2.pid", 2);
    await_running(&hub, 1..=2);
    assert!(first.is_alive() && alive(&sandbox) == [1, 2]);
    assert_eq!(sandbox.lines("starts")[2], "workers-2 old");
}

#[test]
fn latest_is_pinned_at_apply_and_a_member_may_have_its_own_image() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let push = |version: &str| {
        sandbox.write("image", version);
        hub.ok(&format!("artifact push worker:{version} image"));
    };
    let run = "echo $OUTSTATION_INSTANCE $(cat $OUTSTATION_IMAGE) $OUTSTATION_PARAM_V >> $TMPDIR/starts; exec sleep 600";
    let set = manifest(&format!(
        "mode: flexible, image: 'worker:latest', upgrade: automatic, params: {{v: plain}}, instance: {{run: '{run}'}}"
    ));
    sandbox.write("early.yaml", &set);
    hub.run("apply early.yaml").fails(2, "worker:latest");
    push("1");
    hub.apply(&set);
    push("2");
    hub.ok("scaleset add workers");
    becomes(|| sandbox.lines("starts"), ["workers-1 1 plain"]);
    hub.ok("scaleset add workers --image worker:latest --param v=own");
    becomes(|| sandbox.lines("starts")[1..].to_vec(), ["workers-2 2 own"]);
    push("3");
    hub.apply(&set);
    eventually("it is upgraded", || sandbox.read("starts").contains("workers-1 3 plain"));
    assert_eq!(listed(&hub, "image"), ["1 worker:3", "2 worker:2"]);
    hub.run("delete artifact worker:3").fails(1, "workers");
}

#[test]
fn an_unhealthy_instance_is_repaired_and_a_bad_model_halts_its_upgrade() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let check = "check: {run: 'test ! -e $TMPDIR/$OUTSTATION_INSTANCE.sick -a $OUTSTATION_PARAM_V = good', every: 50ms, failures: 2}";
    hub.apply(&idlers(&format!("capacity: 3, params: {{v: good}}, repair: {{grace: 100ms}}, {check}")));
    await_running(&hub, 1..=3);
    sandbox.write("workers-2.sick", "");
    becomes(|| listed(&hub, "health"), ["1 healthy", "3 healthy", "4 healthy"]);

    hub.apply(&idlers(&format!("capacity: 3, params: {{v: bad}}, upgrade: rolling, {check}")));
    eventually("the upgrade halts", || show(&hub)["upgrade_halted"].is_string());
    assert_eq!(listed(&hub, "latest_model"), ["1 true", "3 false", "4 false"]);
}

#[test]
fn metrics_and_schedules_set_the_capacity() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let rules = "[{metric: 'echo >> $TMPDIR/read; cat $TMPDIR/load', above: 70, below: 20}]";
    hub.apply(&idlers(&format!("autoscale: {{min: 1, max: 3, every: 30ms, cooldown: 0s, rules: {rules}}}")));
    sandbox.write("load", "90.5\n");
    await_running(&hub, 1..=3);
    sandbox.write("load", "no number");
    let read = sandbox.lines("read").len();
    eventually("the metric has failed for a while", || sandbox.lines("read").len() > read + 3);
    assert_eq!(show(&hub)["capacity"], 3);
    sandbox.write("load", "1");
    await_running(&hub, [1]);
    hub.run("scaleset scale workers 4").fails(1, "from 1 to 3");

    hub.apply(&idlers("capacity: 1"));
    hub.apply("{kind: schedule, name: rush, cron: '* * * * * *', scaleset: workers, capacity: 2}");
    await_running(&hub, [1, 4]);
    hub.run("delete scaleset workers").fails(1, "rush");
}

#[test]
fn an_instance_is_a_target_and_stays_while_an_assignment_runs_on_it() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&idlers("capacity: 2"));
    hub.apply(&format!(
        "{{kind: task, name: visit, run: 'echo $OUTSTATION_PROP_SCALESET > $TMPDIR/ran; {HOLD}'}}"
    ));
    becomes(|| hub.column("get target", "name"), ["hub", "workers-1", "workers-2"]);
    let run = hub.submit("visit --target workers-2");
    becomes(|| listed(&hub, "protection"), ["1 none", "2 scale-in"]);
    hub.ok("scaleset scale workers 0");
    await_running(&hub, [2]);
    sandbox.release();
    assert_eq!((hub.wait(&run), sandbox.ran()), ("completed".to_owned(), vec!["workers".to_owned()]));
    becomes(|| hub.column("get target", "name"), ["hub"]);
}

#[test]
fn a_hubs_orders_wait_out_an_outage_and_are_applied_once() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&idlers("site: edge, mode: flexible, capacity: 1"));
    hub.ok("scaleset add workers");
    await_running(&hub, [1, 2]);
    assert_eq!(listed(&hub, "node"), ["1 edge", "2 edge"]);
    hub.apply("{kind: task, name: visit, run: 'echo $OUTSTATION_NODE > $TMPDIR/ran'}");
    hub.ok("run visit --target workers-2");
    becomes(|| hub.ok("scaleset logs workers 2"), "idle");
    assert_eq!(sandbox.ran(), ["edge"]);

    edge.link().cut();
    assert_holds(hub.ok("scaleset add workers --param v=late"), "applied when it reaches edge");
    hub.ok("scaleset remove workers 1");
    edge.ok("scaleset add workers");
    await_running(&edge, 1..=3);
    edge.link().heal();
    edge.sync();
    await_running(&hub, 2..=4);
    edge.kill();
    edge.start();
    hub.ok("scaleset protect workers 3 scale-in");
    becomes(|| listed(&hub, "protection"), ["2 none", "3 scale-in", "4 none"]);

    hub.ok("delete scaleset workers");
    becomes(|| (alive(&sandbox).len(), hub.column("scaleset list", "name").len()), (0, 0));
}

#[test]
fn the_workers_example_works_its_queue_and_leaves_before_its_deadline() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    sandbox.write("outstation-queue/new/first", "hello");
    hub.ok(&format!("apply '{}'", repository("config/examples/scalesets/workers").display()));
    becomes(|| sandbox.read("outstation-queue/done/first"), "HELLO");
    // The queue is short, so autoscale lets one go: the older, unless that was at work.
    eventually("one is left", || listed(&hub, "state").len() == 1);
}
