use outstation::engine::tasking::RunState;
use outstation::model::grant::Role;
use outstation::model::id::Hash;

use crate::fleet::Fleet;

const FLASH: &str = "{kind: task, name: flash, run: ok, files: [payload.txt], artifacts: [firmware:latest]}";

/// The spans of reports that went up from these nodes to those, and the blobs and artifacts that came down.
fn crossed(fleet: &mut Fleet, site: &[&str], hubs: &[&str]) -> [usize; 2] {
    let crossed = std::mem::take(&mut fleet.network.crossed);
    let pairs = site.iter().flat_map(|node| hubs.iter().map(|hub| [fleet.index(node), fleet.index(hub)]));
    pairs.fold([0, 0], |[up, down], [node, hub]| {
        let of = |ends| crossed.get(&ends).copied().unwrap_or_default();
        [up + of([node, hub])[0], down + of([hub, node])[1]]
    })
}

fn holders(fleet: &Fleet, content: Hash) -> Vec<&str> {
    let holders = fleet.machines.iter().filter(|machine| machine.disk.artifacts.contains(&content));
    holders.map(|machine| machine.seat().name.as_str()).collect()
}

#[test]
fn reports_and_blobs_cross_a_shared_uplink_once_and_a_mate_takes_over() {
    let (mut fleet, site) = (Fleet::new(0), ["a1", "a2", "a3"]);
    for (at, node) in site.into_iter().enumerate() {
        fleet.join(node, "a", Role::Edge, &[]);
        site[..at].iter().for_each(|mate| fleet.link(node, mate));
        fleet.link(node, "hub");
    }
    fleet.pass("5s");
    fleet.network.crossed.clear();
    fleet.push("hub", "firmware:1");
    fleet.apply("hub", FLASH);
    let run = fleet.run("hub", "flash", &site);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert_eq!(crossed(&mut fleet, &site, &["hub"])[1], 3, "the definition, its file and the artifact");

    fleet.cut_links(|ends| ends.contains(&0));
    site.iter().for_each(|node| _ = fleet.run(node, "flash", &[]));
    fleet.heal();
    fleet.pass("5s");
    assert_eq!(crossed(&mut fleet, &site, &["hub"]), [3, 0], "one span from each node");

    for down in 1..=3 {
        fleet.crash(down);
        let run = fleet.run("hub", "flash", &[site[down % 3]]);
        fleet.pass("5s");
        assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
        fleet.start(down);
    }
}

#[test]
fn an_edge_with_two_hubs_sends_to_one_while_they_reach_each_other() {
    let mut fleet = Fleet::new(0);
    fleet.join("hub2", "annex", Role::Hub, &[]);
    fleet.join("a", "a", Role::Edge, &[]);
    for (from, to) in [("hub2", "hub"), ("a", "hub"), ("a", "hub2")] {
        fleet.link(from, to);
    }
    fleet.apply("hub", "{kind: task, name: t, run: ok}");
    fleet.pass("5s");
    for hubs_apart in [false, true] {
        fleet.cut_links(|ends| hubs_apart && *ends == [1, 0]);
        fleet.pass("5s");
        fleet.network.crossed.clear();
        let run = fleet.run("a", "t", &[]);
        assert_eq!(["hub", "hub2"].map(|hub| fleet.run_state(hub, run)), [Some(RunState::Completed); 2]);
        let sent_to = [0, 1].map(|hub| fleet.network.crossed.get(&[2, hub]).is_some_and(|it| it[0] > 0));
        assert_eq!(sent_to[0] && sent_to[1], hubs_apart);
    }
}

#[test]
fn an_artifact_goes_through_a_chain_of_relays_and_only_to_the_site_that_names_it() {
    let mut fleet = Fleet::with_edges(&["b"]);
    fleet.join("near", "coast", Role::Relay, &["a"]);
    fleet.join("far", "island", Role::Relay, &["a"]);
    fleet.join("a", "a", Role::Edge, &[]);
    for (from, to) in [("near", "hub"), ("far", "near"), ("a", "far")] {
        fleet.link(from, to);
    }
    let [old, new] = ["firmware:2", "firmware:10"].map(|label| fleet.push("hub", label));
    fleet.apply("hub", FLASH);
    let run = fleet.run("hub", "flash", &["a"]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert_eq!((holders(&fleet, old), holders(&fleet, new)), (vec!["hub"], vec!["hub", "near", "far", "a"]));
    assert!(fleet.launches[0].variable("ARTIFACT_FIRMWARE").ends_with(&new.to_string()));
}

#[test]
fn a_laptop_carries_orders_and_artifacts_out_and_results_back() {
    let mut fleet = Fleet::new(0);
    fleet.join("laptop", "road", Role::Relay, &["a", "b"]);
    for node in ["a", "b"] {
        fleet.join(node, node, Role::Edge, &[]);
    }
    let visit = |fleet: &mut Fleet, node| {
        fleet.network.links.clear();
        fleet.break_connections(|_| true);
        fleet.link("laptop", node);
        fleet.pass("5s");
    };
    fleet.push("hub", "firmware:1");
    fleet.apply("hub", FLASH);
    let run = fleet.run("hub", "flash", &["a", "b"]);
    for node in ["hub", "a", "b", "hub"] {
        visit(&mut fleet, node);
    }
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn a_schedule_has_its_artifact_fetched_ahead_and_a_site_keeps_a_few_versions() {
    let mut fleet = super::fleet(&format!(
        "{FLASH}\n{{kind: schedule, name: s, cron: 0 2 * * *, workflow: flash, target: a}}"
    ));
    let versions = [1, 2, 3, 4].map(|version| fleet.push("hub", &format!("firmware:{version}")));
    assert_eq!(versions.map(|it| holders(&fleet, it).len()), [1, 2, 2, 2]);
    fleet.isolate("a");
    fleet.pass("1d");
    assert_eq!(fleet.launched(), ["flash@a"]);
}

#[test]
fn a_site_lives_on_bundles_and_prunes() {
    let mut fleet = Fleet::new(0);
    fleet.join("a", "a", Role::Edge, &[]);
    fleet.keep_for("1h");
    fleet.push("hub", "firmware:1");
    fleet.apply("hub", FLASH);
    let mut sizes = Vec::new();
    for round in 1..=6 {
        let run = fleet.run("hub", "flash", &["a"]);
        let out = fleet.carry("hub", "a");
        fleet.run("a", "flash", &[]);
        fleet.carry("a", "hub");
        assert_eq!(
            (fleet.run_state("hub", run), fleet.launches.len()),
            (Some(RunState::Completed), 2 * round)
        );
        sizes.push(out.items.len());
        fleet.pass("5h");
    }
    assert_eq!(sizes[..3], [3, 0, 0], "the definition, its file and the artifact go once");
    assert!(fleet.node("a").runs().ids().count() <= 2);
}

#[test]
fn a_busy_nodes_last_result_leaves_at_once() {
    for steps in 100..104 {
        let mut fleet = Fleet::new(0);
        fleet.join("edge", "shop", Role::Edge, &[]);
        fleet.link("edge", "hub");
        let chain: String =
            (1..steps).map(|it| format!(", {{name: s{it}, run: ok, needs: [s{}]}}", it - 1)).collect();
        fleet
            .apply("hub", &format!("{{kind: workflow, name: chain, steps: [{{name: s0, run: ok}}{chain}]}}"));
        fleet.pass("5s");
        let run = fleet.try_run("hub", "chain", &["edge"]).unwrap();
        let [_, lag_millis] = ["edge", "hub"].map(|node| {
            (0..10_000).position(|_| {
                fleet.pass_millis(1);
                fleet.run_state(node, run) == Some(RunState::Completed)
            })
        });
        assert!(lag_millis.is_some_and(|lag| lag <= 4), "{lag_millis:?}");
    }
}
