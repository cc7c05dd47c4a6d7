use std::collections::{BTreeMap, BTreeSet};

use outstation::engine::Refusal;
use outstation::engine::tasking::{RunState, State};
use outstation::model::definition::{Definition, Kind};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{SHOPS, fleet, shops};
use crate::fleet::{Fleet, name};

const TASK: &str = "{kind: task, name: t, run: ok}";

/// The targets on which the task `t` runs.
fn reached(fleet: &mut Fleet, node: &str, roots: &[&str]) -> Vec<String> {
    let run = fleet.run(node, "t", roots);
    fleet.states(node, run).into_keys().map(|label| label.replace("t@", "")).collect()
}

fn delete(fleet: &mut Fleet, kind: Kind, what: &str) -> Result<(), Refusal> {
    let outcome = fleet.at("hub", |hub| hub.handle_delete(kind, &name(what)));
    fleet.pass("1s");
    outcome
}

#[test]
fn a_group_lists_its_members_or_selects_them_by_type_name_or_inherited_property() {
    let mut fleet = shops(TASK);
    let groups: [(&str, &[&str]); 5] = [
        ("members: [n1, south]", &["n1", "south"]),
        ("select: {type: till}", &["n1", "n2", "s1"]),
        ("select: {type: till, region: north}", &["n1", "n2"]),
        ("select: {name: [s1, north, n2, n2, nowhere], type: till}", &["n2", "s1"]),
        ("members: [s1], select: {type: node, name: a}", &["a", "s1"]),
    ];
    for (fields, members) in groups {
        fleet.apply("hub", &format!("{{kind: group, name: g, {fields}}}"));
        assert_eq!(reached(&mut fleet, "hub", &["+g"]), members, "{fields}");
    }
}

#[test]
fn at_an_edge_a_group_has_only_the_members_of_that_site() {
    let mut fleet = shops(&format!(
        "{TASK}
         {{kind: group, name: listed, members: [n1, s1]}}
         {{kind: group, name: selected, select: {{type: till}}}}"
    ));
    fleet.isolate("a");
    assert_eq!(reached(&mut fleet, "a", &["+listed"]), ["n1"]);
    assert_eq!(reached(&mut fleet, "a", &["+selected"]), ["n1", "n2"]);
    assert!(fleet.try_run("a", "t", &["s1"]).unwrap_err().message.contains("no target named `s1`"));
}

#[test]
fn a_run_without_a_target_is_on_this_node() {
    let mut fleet = fleet(TASK);
    assert_eq!([reached(&mut fleet, "hub", &[]), reached(&mut fleet, "b", &[])], [["hub"], ["b"]]);
}

#[test]
fn a_job_gets_its_ids_its_parameters_and_the_nearest_value_of_each_property() {
    let mut fleet = fleet(
        "{kind: target, name: a, type: node, properties: {one: node, two: node, three: node}}
         {kind: target, name: shop, type: shop, node: a, properties: {one: shop, two: shop}}
         {kind: target, name: till, type: till, parent: shop, properties: {one: till, post-code: 007}}
         {kind: workflow, name: w, params: {kept: NO, given: old}, steps: [{name: s, run: exit 1 0}]}",
    );
    let mut request = Fleet::request("w", &["till"]);
    request.params.insert("given".into(), "$(new)".into());
    let run = fleet.at("hub", |hub| hub.handle_run(request)).unwrap();
    fleet.settle();
    assert_eq!(fleet.launches.len(), 2);
    for (launch, attempt) in fleet.launches.iter().zip(["1", "2"]) {
        let expected = [
            ("ASSIGNMENT", &*run.assignment(0).to_string()),
            ("RUN", &run.to_string()),
            ("STEP", "s"),
            ("TARGET", "till"),
            ("NODE", "a"),
            ("ATTEMPT", attempt),
            ("PARAM_KEPT", "NO"),
            ("PARAM_GIVEN", "$(new)"),
            ("PROP_ONE", "till"),
            ("PROP_TWO", "shop"),
            ("PROP_THREE", "node"),
            ("PROP_POST_CODE", "007"),
        ];
        assert_eq!(expected.map(|(name, _)| (name, launch.variable(name))), expected);
        assert_eq!(launch.job.command, ["/bin/sh", "-c", "exit 1 0"]);
    }
}

#[test]
fn a_run_keeps_the_definitions_and_properties_that_it_started_with() {
    let mut fleet = shops(
        "{kind: task, name: t, run: sleep 10s}
         {kind: workflow, name: w, steps: [{name: one, task: t}, {name: two, task: t, needs: [one]}]}",
    );
    let run = fleet.run("hub", "w", &["n1"]);
    fleet.apply("hub", &SHOPS.replace("region: north", "region: west"));
    fleet.apply("hub", "{kind: task, name: t, run: exit 1}");
    delete(&mut fleet, Kind::Workflow, "w").unwrap();
    fleet.reboot("a");
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert_eq!(fleet.launches.last().unwrap().variable("PROP_REGION"), "north");
}

#[test]
fn delete_is_refused_while_something_names_it_and_then_reaches_the_site() {
    let mut fleet = shops(
        "{kind: task, name: t, run: ok}
         {kind: workflow, name: w, steps: [{name: s, task: t}]}
         {kind: group, name: g, members: [s1]}
         {kind: schedule, name: nightly, cron: 0 2 * * *, workflow: w, group: g}",
    );
    let refused = [
        (Kind::Task, "t", "workflow `w`"),
        (Kind::Workflow, "w", "schedule `nightly`"),
        (Kind::Group, "g", "schedule `nightly`"),
        (Kind::Target, "s1", "group `g`"),
        (Kind::Target, "south", "target `s1`"),
        (Kind::Target, "b", "is a node"),
        (Kind::Task, "w", "not a task"),
    ];
    fleet.switch("hub", Kind::Target, "b", None, true);
    for (kind, what, why) in refused {
        let message = delete(&mut fleet, kind, what).unwrap_err().message;
        assert!(message.contains(why), "{message}");
    }
    for (kind, what) in [(Kind::Schedule, "nightly"), (Kind::Group, "g"), (Kind::Target, "s1")] {
        delete(&mut fleet, kind, what).unwrap();
    }
    for root in ["+g", "s1"] {
        assert!(fleet.try_run("b", "w", &[root]).unwrap_err().message.contains("there is no"));
    }
    fleet.pass("2d");
    assert!(fleet.launches.is_empty());
}

#[test]
fn deleting_what_is_inactive_does_not_release_its_work() {
    let cases = [
        (Kind::Task, "t", TASK, "s1"),
        (Kind::Target, "van", "{kind: target, name: van, type: van, node: b}", "van"),
        (Kind::Group, "g", "{kind: group, name: g, members: [s1]}", "+g"),
    ];
    for (kind, what, manifest, root) in cases {
        let mut fleet = shops(TASK);
        fleet.apply("hub", manifest);
        fleet.switch("hub", kind, what, None, false);
        let run = fleet.run("hub", "t", &[root]);
        delete(&mut fleet, kind, what).unwrap();
        assert!(fleet.launches.is_empty(), "{what}");
        fleet.apply("hub", manifest);
        assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed), "a new {what} is active");
    }
}

#[test]
fn the_switch_of_a_moved_target_still_holds_the_runs_at_its_old_site() {
    let mut fleet = shops(
        "{kind: workflow, name: w, steps: [{name: one, run: sleep 10s}, {name: two, run: ok, needs: [one]}]}",
    );
    let run = fleet.run("hub", "w", &["n1"]);
    fleet.apply("hub", "{kind: target, name: n1, type: till, parent: south}");
    fleet.switch("hub", Kind::Target, "n1", None, false);
    fleet.settle();
    assert_eq!(fleet.state("hub", run, "two@n1"), State::Ready);
    fleet.switch("hub", Kind::Target, "n1", None, true);
    assert_eq!(fleet.state("hub", run, "two@n1"), State::Completed);
}

#[test]
fn a_manifest_lifts_its_own_active_false_but_not_a_disable() {
    let mut fleet = fleet("{kind: task, name: t, run: ok, active: false}");
    fleet.run("hub", "t", &["a"]);
    assert!(fleet.launches.is_empty());
    fleet.apply("hub", TASK);
    assert_eq!(fleet.launched(), ["t@a"]);

    fleet.switch("hub", Kind::Task, "t", None, false);
    fleet.switch("hub", Kind::Target, "b", None, false);
    fleet.run("hub", "t", &["a", "b"]);
    fleet.apply("hub", &format!("{TASK}\n{{kind: target, name: b, type: node}}"));
    assert_eq!(fleet.launched(), ["t@a"]);
    fleet.switch("hub", Kind::Task, "t", None, true);
    assert_eq!(fleet.launched(), ["t@a", "t@a"]);
}

#[test]
fn an_edit_at_an_edge_holds_for_that_site_alone() {
    let mut fleet = fleet(TASK);
    fleet.apply("a", "{kind: task, name: t, run: exit 1, retry: {attempts: 1}}");
    let states = ["a", "b", "hub"].map(|node| {
        let run = fleet.run(node, "t", &[]);
        fleet.run_state("hub", run).unwrap()
    });
    assert_eq!(states, [RunState::Failed, RunState::Completed, RunState::Completed]);
}

#[test]
fn an_apply_with_a_fault_changes_nothing() {
    let mut fleet = shops(TASK);
    let faults = [
        ("{kind: target, name: north, type: shop, parent: n1}", "each other's parents"),
        ("{kind: target, name: x, type: till, parent: nroth}", "did you mean `north`"),
        ("{kind: workflow, name: t, steps: [{name: s, run: ok}]}", "share their names"),
    ];
    for (document, why) in faults {
        let refusal = fleet.try_apply("hub", &format!("{{kind: task, name: new, run: ok}}\n{document}"));
        assert!(refusal.as_ref().unwrap_err().contains(why), "{refusal:?}");
        assert!(fleet.try_run("hub", "new", &[]).is_err());
    }
}

#[test]
fn the_program_of_a_named_task_must_be_among_the_files_in_the_dir_of_its_step() {
    let mut fleet = fleet("{kind: task, name: t, run: ./payload.txt, dir: /opt}");
    let workflow = |dir| {
        format!(
            "{{kind: workflow, name: w, files: [payload.txt], steps: [{{name: s, task: t, dir: {dir}}}]}}"
        )
    };
    let refusal = fleet.try_apply("hub", &workflow("bin")).unwrap_err();
    assert!(refusal.contains("runs `bin/payload.txt`, which is not among the files"), "{refusal}");
    fleet.apply("hub", &workflow("./"));
    let planned = fleet.node("hub").plan_run(Fleet::request("w", &[])).unwrap();
    assert!(planned.recipe.files[0].executable);
}

#[test]
fn a_hub_disables_and_deletes_what_only_an_edge_has_defined() {
    let (mut fleet, share) = (fleet(TASK), name("share"));
    fleet.apply("a", "{kind: service, name: share, run: ok}");
    fleet.pass("1s");
    let seen = |fleet: &mut Fleet| {
        let services = fleet.at("a", |edge| outstation::admin::services(edge, None)).unwrap();
        services.iter().map(|service| service.active).collect::<Vec<_>>()
    };
    for on in [false, true] {
        fleet.at("hub", |hub| hub.handle_switch(Kind::Service, &share, None, on)).unwrap();
        fleet.pass("1s");
        assert_eq!(seen(&mut fleet), [on]);
    }
    delete(&mut fleet, Kind::Service, "share").unwrap();
    assert!(seen(&mut fleet).is_empty());
}

/// The inventory is amended, and only some copies are looked at again. Both must come out as if from nothing.
#[test]
fn targets_that_are_edited_one_at_a_time_reach_the_sites_that_need_them_and_their_groups() {
    let mut fleet = fleet("{kind: group, name: g, select: {type: [till, scale], colour: red}}");
    let (mut random, mut targets) =
        (StdRng::seed_from_u64(7), BTreeMap::<usize, (Option<usize>, _, _, _)>::new());
    for _ in 0..150 {
        // A parent has a lower number, so there is no cycle.
        let number = random.random_range(0..12_usize);
        let parent =
            Some(random.random_range(0..=number)).filter(|it| *it < number && targets.contains_key(it));
        let node =
            [None, None, Some("a"), Some("b")][random.random_range(0..4)].or(parent.is_none().then_some("a"));
        let colour = [None, Some("red"), Some("blue")][random.random_range(0..3)];
        let kind = ["till", "scale", "shop"][random.random_range(0..3)];
        if random.random_bool(0.3) {
            if delete(&mut fleet, Kind::Target, &format!("t{number}")).is_ok() {
                targets.remove(&number);
            }
        } else {
            let fields = [
                parent.map(|it| format!(", parent: t{it}")),
                node.map(|it| format!(", node: {it}")),
                colour.map(|it| format!(", properties: {{colour: {it}}}")),
            ];
            let fields = String::from_iter(fields.into_iter().flatten());
            fleet.apply("hub", &format!("{{kind: target, name: t{number}, type: {kind}{fields}}}"));
            fleet.pass("1s");
            targets.insert(number, (parent, node, colour, kind));
        }
        let line = |number: usize| std::iter::successors(Some(number), |it| targets[it].0);
        let named = |numbers: &mut dyn Iterator<Item = usize>| {
            BTreeSet::from_iter(numbers.map(|it| format!("t{it}")))
        };
        for edge in ["a", "b"] {
            let own = targets.keys().filter(|it| line(**it).find_map(|it| targets[&it].1) == Some(edge));
            let held = fleet.at(edge, |node| {
                BTreeSet::from_iter(
                    node.known().inventory().names().filter(|it| it.starts_with('t')).map(String::from),
                )
            });
            assert_eq!(held, named(&mut own.flat_map(|it| line(*it))), "at {edge}");
        }
        let members = fleet.at("hub", |hub| {
            let (known, inventory) = (hub.known(), hub.known().inventory());
            let Some(Definition::Group(group)) = known.defined(Kind::Group.into(), &name("g")) else {
                panic!()
            };
            BTreeSet::from_iter(
                inventory.members(&group).into_iter().map(|it| inventory.get(it).name.to_string()),
            )
        });
        let is_red =
            |it: &usize| line(*it).find_map(|it| targets[&it].2) == Some("red") && targets[it].3 != "shop";
        assert_eq!(members, named(&mut targets.keys().copied().filter(is_red)));
    }
}
