use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{RunState, State};

use outstation::model::entry::Entry;
use outstation::model::id::{PublicKey, RequestId};
use outstation::model::record::Record;
use outstation::model::stream::{Audience, Span};
use outstation::model::user::{Person, User, UserRole};
use outstation::model::work::{Action, Request, StatusRef};

use super::fleet;
use crate::disk::spans;
use crate::fleet::{Fleet, name};

const ASKS: &str = "{kind: workflow, name: w, steps: [
    {name: ask, approval: {message: Go, expires: 1h}}, {name: act, run: ok, needs: [ask], when: always}]}";

#[test]
fn an_approval_expires_and_nothing_after_it_runs() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.pass("59m");
    fleet.reboot("a");
    assert_eq!(fleet.state("a", run, "ask@a"), State::AwaitingApproval);
    fleet.pass("1m");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Cancelled));
    assert!(fleet.launches.is_empty());
}

#[test]
fn of_opposite_answers_the_first_to_reach_the_owner_holds() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.isolate("a");
    fleet.decide("hub", run, "ask@a", false);
    fleet.decide("a", run, "ask@a", true);
    assert_eq!(fleet.launched(), ["act@a"]);
    fleet.heal();
    fleet.pass("1s");
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
    assert_eq!((fleet.alarms("hub"), fleet.alarms("a")), (vec![AlarmKind::Overruled], vec![]));
}

#[test]
fn a_job_may_ask() {
    let mut fleet = fleet("{kind: task, name: t, run: ask}");
    let run = fleet.run("hub", "t", &["a", "b"]);
    fleet.decide("hub", run, "t@a", true);
    fleet.decide("hub", run, "t@b", false);
    assert!(fleet.states("hub", run).into_values().eq([State::Completed, State::Cancelled]));
}

#[test]
fn a_rejection_skips_all_that_depends_on_it_and_a_retry_asks_again() {
    let mut fleet = fleet(ASKS);
    let run = fleet.run("hub", "w", &["a"]);
    fleet.decide("a", run, "ask@a", false);
    assert!(fleet.states("hub", run).into_values().eq([State::Skipped, State::Cancelled]));
    fleet.order("hub", |hub| hub.handle_retry(run, None));
    assert!(fleet.launches.is_empty());
    fleet.decide("hub", run, "ask@a", true);
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Completed));
}

#[test]
fn the_owner_checks_an_answer_that_another_node_has_let_through() {
    let person = |who: &str, role| Person { key: PublicKey([7; 32]), name: name(who), role };
    let answers = [
        (Some(person("ana", UserRole::Operator)), State::AwaitingApproval),
        (Some(person("bo", UserRole::Approver)), State::AwaitingApproval),
        (Some(person("bo", UserRole::Viewer)), State::AwaitingApproval),
        (None, State::AwaitingApproval),
        (Some(person("bo", UserRole::Operator)), State::Completed),
    ];
    for (by, state) in answers {
        let mut fleet = fleet(
            "{kind: workflow, name: w, steps: [{name: ask, approval: {message: Go, by: operator, second_person: true}}]}",
        );
        let ana = User {
            person: person("ana", UserRole::Operator),
            sites: Vec::new(),
            issuer: PublicKey::default(),
        };
        let run = fleet
            .at("hub", |hub| hub.act_for(Some(ana.into()), |hub| hub.handle_run(Fleet::request("w", &["a"]))))
            .unwrap();
        fleet.pass("1s");
        fleet.crash(0);
        let action = Action::Decide { asked: StatusRef { ordinal: 0, serial: 1 }, approve: true };
        let records =
            vec![Record::Request(Request { run, id: RequestId(1), action, by }).seal(fleet.wall(0))];
        let journal = &mut fleet.machines[0].disk.journal;
        let last = spans(journal).rfind(|span| span.stream.audience == Audience::Orders(name("a"))).unwrap();
        journal.push(Entry::Span(Span {
            after: last.end(),
            previous: last.end_hash(),
            records,
            ..last.clone()
        }));
        fleet.start(0);
        fleet.pass("1m");
        assert_eq!(fleet.state("a", run, "ask@a"), state);
        assert_eq!(fleet.alarms("hub").contains(&AlarmKind::Overruled), state != State::Completed);
    }
}

#[test]
fn a_request_that_a_broken_link_has_left_uncleared_holds_up_no_answer_at_the_site() {
    let mut fleet = super::fleet("{kind: workflow, name: w, steps: [{name: ask, approval: {message: Go}}]}");
    let run = fleet.run("hub", "w", &["a"]);
    fleet.isolate("a");
    fleet.decide("hub", run, "ask@a", false);
    fleet.carry_uncleared("hub", "a");
    fleet.decide("a", run, "ask@a", true);
    assert_eq!(fleet.state("a", run, "ask@a"), State::Completed);
}
