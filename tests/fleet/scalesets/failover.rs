//! Three nodes, with the hub off, whose controller dies in the middle of its work.

use super::providers::{machines, made};
use super::*;
use crate::harness::{Site, eventually};

/// Cuts the controller's power, and returns it and a node that is left.
fn lose_controller(site: &mut Site) -> (usize, usize) {
    eventually("it has a controller", || show(&site.nodes[0])["controller"].is_string());
    let controller = Site::index(show(&site.nodes[0])["controller"].as_str().unwrap());
    site.cut_power(controller);
    (controller, (controller + 1) % 3)
}

#[test]
fn a_providers_scale_out_and_scale_in_end_right_when_the_controller_dies_in_each() {
    let mut site = Site::of_three();
    let sandbox = site.sandbox.clone();
    site.deploy(&machines(&sandbox, "site: shop, capacity: 0, params: {v: once}"));
    let machines = |ids: &[u64]| ids.iter().map(|id| format!("{id} once")).collect::<Vec<_>>();

    // More than run at once, so some are made with no result on record, and some are not begun.
    let all: Vec<u64> = (1..=18).collect();
    for (moment, paused, ids) in [("after-create", 16, &all[..]), ("before-delete", 32, &all[..1])] {
        sandbox.write(moment, "");
        site.nodes[0].ok(&format!("scaleset scale workers {}", ids.len()));
        sandbox.pids("paused", paused);
        let (dead, left) = lose_controller(&mut site);
        std::fs::remove_file(sandbox.path(moment)).unwrap();
        await_running(&site.nodes[left], ids.iter().copied());
        assert_eq!(made(&sandbox), machines(ids), "{moment}");
        site.nodes[dead].start();
        await_running(&site.nodes[dead], ids.iter().copied());
    }
    assert_eq!(sandbox.read("calls").matches("create").count(), 18);
}

#[test]
fn a_rolling_upgrade_and_a_notice_outlive_their_controller() {
    let mut site = Site::of_three();
    let sandbox = site.sandbox.clone();
    let check = "check: {run: 'test $OUTSTATION_PARAM_V = old -o -e $TMPDIR/released', every: 100ms, failures: 10000}";
    let set = |v| {
        idlers(&format!(
            "site: shop, capacity: 6, upgrade: rolling, terminate_notice: 3s, params: {{v: {v}}}, {check}"
        ))
    };
    site.deploy(&set("old"));
    becomes(
        || listed(&site.nodes[0], "health"),
        (1..=6).map(|id| format!("{id} healthy")).collect::<Vec<_>>(),
    );
    assert_eq!(listed(&site.nodes[0], "node"), ["1 n0", "2 n1", "3 n2", "4 n0", "5 n1", "6 n2"]);

    // The first batch cannot pass its gate before the controller is dead.
    site.nodes[0].apply(&set("new"));
    eventually("the first batch has started", || sandbox.read("starts").contains("workers-1 new"));
    site.nodes[1..].iter().for_each(|node| {
        eventually("it has the new model", || node.ok("get scaleset workers").contains("new"))
    });
    let (dead, left) = lose_controller(&mut site);
    assert_eq!(sandbox.read("starts").matches("new").count(), 1);
    sandbox.release();
    let others = (1..=6).filter(|id| (id - 1) % 3 != dead);
    others.for_each(|id| {
        eventually("it is upgraded", || sandbox.read("starts").contains(&format!("workers-{id} new")))
    });
    assert_eq!(listed(&site.nodes[left], "state")[dead], format!("{} unknown", dead + 1));
    site.nodes[dead].start();
    becomes(
        || listed(&site.nodes[dead], "latest_model"),
        (1..=6).map(|id| format!("{id} true")).collect::<Vec<_>>(),
    );
    await_running(&site.nodes[dead], 1..=6);
    becomes(|| alive(&sandbox), [1, 2, 3, 4, 5, 6]);

    site.nodes[left].ok("scaleset scale workers 3");
    let deadlines = listed(&site.nodes[left], "not_before");
    let deadline: jiff::Timestamp = deadlines[5][2..].parse().unwrap();
    let (dead, left) = lose_controller(&mut site);
    let spared = left as u64 + 4;
    eventually("its deadline has come", || !alive(&sandbox).contains(&spared));
    assert!(jiff::Timestamp::now() >= deadline);
    site.nodes[dead].start();
    await_running(&site.nodes[left], 1..=3);
    becomes(|| alive(&sandbox), [1, 2, 3]);
}

#[test]
fn a_node_that_is_cut_off_is_replaced_and_the_count_settles_when_it_returns() {
    let mut site = Site::of_three();
    site.deploy(&idlers("site: shop, capacity: 3, replace_after: 200ms, scale_in: newest"));
    await_running(&site.nodes[0], 1..=3);
    let cut_off = process(&site.sandbox, 3);
    site.silence(2, true);
    becomes(|| listed(&site.nodes[0], "state"), ["1 running", "2 running", "3 unknown", "4 running"]);
    site.heal();
    await_running(&site.nodes[2], 1..=3);
    assert!(cut_off.is_alive() && alive(&site.sandbox) == [1, 2, 3]);
}

#[test]
fn a_recovered_site_keeps_its_instances_and_uses_no_id_again() {
    let mut site = Site::of_three();
    site.deploy(&idlers("site: shop, capacity: 3"));
    await_running(&site.nodes[0], 1..=3);
    let survivor = process(&site.sandbox, 1);
    [1, 2].into_iter().for_each(|node| site.cut_power(node));
    let recover = "site recover --without n1 --without n2 --confirm-powered-off";
    eventually("the site is recovered", || site.nodes[0].run(recover).status == Some(0));
    await_running(&site.nodes[0], [1, 100_004, 100_005]);
    assert!(survivor.is_alive());
}
