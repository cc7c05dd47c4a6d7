//! One node's change against another's.

use std::collections::BTreeSet;

use outstation::engine::alarm::AlarmKind;
use outstation::model::definition::Kind;
use outstation::model::edit::Namespace;
use outstation::model::grant::Role;
use outstation::model::secret::Plain;

use super::fleet;
use crate::fleet::{Fleet, name};

const TASK: &str = "{kind: task, name: t, run: ok}";
const NIGHTLY: &str = "{kind: schedule, name: nightly, cron: 0 2 * * *, workflow: t, target: NODE}";

#[test]
fn a_site_gives_up_its_own_definition_when_a_hub_moves_it_to_another() {
    for had_a_copy in [false, true] {
        let mut fleet = fleet(TASK);
        if had_a_copy {
            fleet.apply("hub", &NIGHTLY.replace("NODE", "a"));
            fleet.order("hub", |hub| hub.handle_delete(Kind::Schedule, &name("nightly")));
        }
        fleet.apply("a", &NIGHTLY.replace("NODE", "a"));
        fleet.apply("hub", &NIGHTLY.replace("NODE", "b"));
        fleet.pass("1d");
        assert_eq!(fleet.launched(), ["t@b"]);

        fleet.apply("a", &NIGHTLY.replace("NODE", "a"));
        fleet.reboot("hub");
        fleet.pass("1s");
        assert!(fleet.node("a").known().defined(Namespace::Schedule, &name("nightly")).is_some());
        assert_eq!([fleet.alarms("hub"), fleet.alarms("a")], [[]; 2]);
    }
}

#[test]
fn a_site_hears_nothing_of_a_hubs_namesake_that_was_made_unaware_of_its_own() {
    let mut fleet = fleet(TASK);
    for node in ["hub", "b"] {
        fleet.apply("hub", &NIGHTLY.replace("NODE", node));
    }
    fleet.apply("a", &NIGHTLY.replace("NODE", "a"));
    fleet.reboot("hub");
    fleet.pass("1d");
    assert_eq!(BTreeSet::from_iter(fleet.launched()), ["t@a", "t@b"].map(str::to_owned).into());
}

fn set(fleet: &mut Fleet, node: &str, value: &str) {
    let (sites, value) = (BTreeSet::from([name("a")]), Plain::new(value.as_bytes()).unwrap());
    fleet.order(node, |node| node.handle_set_secret(&name("password"), &sites, &value));
}

/// Who set the value that holds, and whether there is a conflict. It is the same at each of the nodes.
fn verdict(fleet: &mut Fleet, nodes: [&str; 2]) -> (String, bool) {
    let [one, other] = nodes.map(|node| {
        let by = fleet.node(node).known().list_secrets().remove(0).set_by.unwrap();
        (by.to_string(), fleet.alarms(node).contains(&AlarmKind::Conflict))
    });
    assert_eq!(one, other);
    one
}

#[test]
fn a_restored_nodes_secret_passes_its_own_lost_changes_quietly_and_anothers_with_an_alarm() {
    for (restored, site, role) in [("hub", "annex", Role::Hub), ("a", "a", Role::Edge)] {
        for (changer, conflicts) in [(restored, false), ("other", true)] {
            let (mut fleet, nodes) = (fleet(TASK), [restored, "other"]);
            fleet.join("other", site, role, &[]);
            fleet.link("other", "a");
            fleet.link("other", "hub");
            fleet.pass("1s");
            set(&mut fleet, restored, "first");
            let backup = fleet.machine(restored).disk.clone();
            set(&mut fleet, changer, "second");
            set(&mut fleet, changer, "third");
            fleet.isolate(restored);
            fleet.restore(restored, backup);
            set(&mut fleet, restored, "latest");
            fleet.heal();
            fleet.pass("1m");
            assert_eq!(verdict(&mut fleet, nodes), (restored.to_owned(), conflicts));

            set(&mut fleet, "other", "settled");
            assert_eq!(verdict(&mut fleet, nodes), ("other".to_owned(), false));
        }
    }
}
