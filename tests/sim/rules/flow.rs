use outstation::engine::tasking::{RunState, State};
use outstation::model::definition::Kind;

use super::{fleet, gaps};

fn overlapping(overlap: &str) -> crate::fleet::Fleet {
    let steps = "[{name: one, run: sleep 10s}, {name: two, run: sleep 10s, needs: [one]}]";
    let mut fleet = fleet(&format!("{{kind: workflow, name: w, overlap: {overlap}, steps: {steps}}}"));
    fleet.run("hub", "w", &["a"]);
    fleet
}

#[test]
fn overlap_queues_on_each_root() {
    let mut fleet = overlapping("queue");
    fleet.run("hub", "w", &["a", "b"]);
    fleet.settle();
    assert_eq!(fleet.launched(), ["one@a", "one@b", "two@a", "two@b", "one@a", "two@a"]);
}

#[test]
fn overlap_may_be_allowed() {
    let mut fleet = overlapping("allow");
    fleet.run("hub", "w", &["a"]);
    assert_eq!(fleet.launched(), ["one@a", "one@a"]);
}

#[test]
fn overlap_is_refused_at_once_or_by_the_owner() {
    let mut fleet = overlapping("refuse");
    assert!(fleet.try_run("hub", "w", &["a"]).unwrap_err().message.contains("refuses overlap"));
    fleet.isolate("b");
    fleet.run("b", "w", &[]);
    let late = fleet.run("hub", "w", &["b"]);
    fleet.heal();
    fleet.settle();
    assert_eq!(fleet.run_state("hub", late), Some(RunState::Cancelled));
    assert_eq!(fleet.launches.len(), 4);
}

#[test]
fn inactive_work_is_held_at_every_level() {
    let mut fleet = fleet(
        "{kind: target, name: shop, type: shop, node: a}
         {kind: target, name: till, type: till, parent: shop}
         {kind: group, name: tills, members: [till]}
         {kind: task, name: t, run: ok}
         {kind: workflow, name: w, steps: [{name: s, task: t}]}",
    );
    let levels = [
        (Kind::Task, "t", None),
        (Kind::Workflow, "w", Some("s")),
        (Kind::Workflow, "w", None),
        (Kind::Target, "till", None),
        (Kind::Target, "shop", None),
        (Kind::Group, "tills", None),
    ];
    for (kind, what, step) in levels {
        fleet.switch("hub", kind, what, step, false);
        let run = fleet.run("hub", "w", &["+tills"]);
        assert_eq!(fleet.state("hub", run, "s@till"), State::Ready, "{what} {step:?}");
        fleet.switch("hub", kind, what, step, true);
        assert_eq!(fleet.state("hub", run, "s@till"), State::Completed, "{what} {step:?}");
    }
}

#[test]
fn a_pause_lets_jobs_end_and_starts_no_more() {
    let mut fleet = overlapping("queue");
    let run = fleet.launches[0].job.id.run;
    fleet.order("hub", |hub| hub.handle_pause(run));
    fleet.settle();
    assert_eq!(fleet.state("hub", run, "one@a"), State::Completed);
    assert_eq!((fleet.run_state("hub", run), fleet.launches.len()), (Some(RunState::Paused), 1));
    fleet.order("a", |edge| edge.handle_resume(run));
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn retry_repeats_only_what_failed_and_what_it_held_up() {
    let mut fleet = fleet(
        "{kind: workflow, name: w, steps: [
           {name: fine, run: ok},
           {name: flaky, run: exit 1 0, retry: {attempts: 1}, needs: [fine]},
           {name: last, run: ok, needs: [flaky]}]}",
    );
    let run = fleet.run("hub", "w", &["a"]);
    assert_eq!(fleet.state("hub", run, "last@a"), State::Skipped);
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert_eq!(fleet.launched(), ["fine@a", "flaky@a", "flaky@a", "last@a"]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn outputs_cross_nodes_and_sites() {
    let mut fleet = fleet(
        "{kind: target, name: top, type: top, node: a}
         {kind: target, name: near, type: near, parent: top, node: a2}
         {kind: target, name: far, type: far, parent: top, node: b}
         {kind: workflow, name: w, steps: [
           {name: make, run: output key},
           {name: use, run: ok, select: {type: [near, far]}, needs: [make]}]}",
    );
    fleet.join_edge("a2", "a");
    fleet.run("hub", "w", &["top"]);
    let seen: Vec<_> = fleet.launches.iter().map(|it| it.variable("OUTPUT_MAKE_KEY")).collect();
    assert_eq!(seen, ["", "top", "top"]);
}

#[test]
fn a_run_that_arrives_too_late_does_not_start() {
    let mut fleet = fleet(
        "{kind: workflow, name: w, start_within: 1h, steps: [
           {name: one, run: sleep 2h}, {name: two, run: ok, needs: [one]}]}",
    );
    fleet.isolate("b");
    let run = fleet.run("hub", "w", &["a", "b"]);
    fleet.pass("61m");
    fleet.heal();
    fleet.settle();
    assert_eq!((fleet.launched(), gaps(&fleet)), (vec!["one@a".into(), "two@a".into()], vec![7200]));
    assert_eq!(fleet.state("hub", run, "one@b"), State::Cancelled);
}

#[test]
fn a_run_waits_for_a_node_that_has_yet_to_join() {
    let mut fleet = fleet(
        "{kind: target, name: shop, type: shop, node: late}
         {kind: task, name: t, run: ok}",
    );
    let run = fleet.run("hub", "t", &["shop"]);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Pending));
    fleet.restart("hub");
    fleet.join_edge("late", "late");
    fleet.settle();
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn a_moved_target_leaves_its_old_site_and_its_runs_stay() {
    let mut fleet = fleet(
        "{kind: target, name: van, type: van, node: a}
         {kind: task, name: t, run: sleep 10s}",
    );
    let before = fleet.run("hub", "t", &["van"]);
    fleet.apply("hub", "{kind: target, name: van, type: van, node: b}");
    assert!(fleet.try_run("a", "t", &["van"]).is_err());
    let after = fleet.run("b", "t", &["van"]);
    fleet.settle();
    assert_eq!(fleet.launches.iter().map(|it| it.variable("NODE")).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!([before, after].map(|run| fleet.run_state("hub", run)), [Some(RunState::Completed); 2]);
}

#[test]
fn a_run_that_is_cancelled_during_an_outage_never_starts() {
    let mut fleet = fleet("{kind: task, name: t, run: ok}");
    fleet.isolate("a");
    let run = fleet.run("hub", "t", &["a"]);
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Pending), "only the owner can say");
    fleet.heal();
    fleet.settle();
    assert_eq!(["hub", "a"].map(|node| fleet.run_state(node, run)), [Some(RunState::Cancelled); 2]);
    assert!(fleet.launches.is_empty());
}

#[test]
fn a_cancel_that_comes_after_the_end_changes_nothing() {
    let mut fleet = overlapping("queue");
    let run = fleet.launches[0].job.id.run;
    fleet.isolate("a");
    fleet.order("hub", |hub| hub.handle_cancel(run));
    fleet.settle();
    fleet.heal();
    fleet.settle();
    assert_eq!(["hub", "a"].map(|node| fleet.run_state(node, run)), [Some(RunState::Completed); 2]);
}

#[test]
fn a_cancel_stops_the_job_and_a_retry_takes_the_run_up_again_however_late() {
    let mut fleet = fleet(
        "{kind: workflow, name: w, start_within: 1h, steps: [
           {name: one, run: sleep 10s}, {name: two, run: sleep 10s, needs: [one]}]}",
    );
    let run = fleet.run("hub", "w", &["a"]);
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!((fleet.run_state("hub", run), fleet.running_jobs().count()), (Some(RunState::Cancelled), 0));
    fleet.pass("2h");
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    fleet.order("hub", |hub| hub.handle_pause(run));
    fleet.settle();
    fleet.order("hub", |hub| hub.handle_cancel(run));
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    fleet.order("hub", |hub| hub.handle_resume(run));
    fleet.settle();
    assert_eq!(fleet.launched(), ["one@a", "one@a", "two@a"]);
}

#[test]
fn a_switch_is_read_again_before_each_attempt() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 1 0, retry: {backoff: 10s}}");
    let run = fleet.run("hub", "t", &["a"]);
    fleet.switch("a", Kind::Task, "t", None, false);
    fleet.settle();
    assert_eq!((fleet.state("hub", run, "t@a"), fleet.launches.len()), (State::Retrying, 1));
    fleet.switch("hub", Kind::Task, "t", None, true);
    assert_eq!(fleet.state("hub", run, "t@a"), State::Completed);
}

#[test]
fn one_assignment_may_be_retried_alone() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 1 0, retry: {attempts: 1}}");
    let run = fleet.run("hub", "t", &["a", "b"]);
    fleet.order("hub", |hub| hub.handle_retry(run, Some(1)));
    assert!(fleet.states("hub", run).into_values().eq([State::Failed, State::Completed]));
}

#[test]
fn a_hub_can_cancel_again_what_a_site_has_taken_up_again() {
    let mut fleet = super::fleet("{kind: task, name: t, run: hold}");
    let run = fleet.run("hub", "t", &["a", "b"]);
    fleet.order("hub", |hub| hub.handle_cancel(run));
    fleet.order("a", |edge| edge.handle_retry(run, None));
    assert_eq!(fleet.running_jobs().count(), 1);
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!(fleet.running_jobs().count(), 0);
}
