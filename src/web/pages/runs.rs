//! The list of runs.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, bar, chips, lasted, number, pill, table, when};
use super::place::{Place, Visit};
use super::start;
use crate::admin::messages as m;
use crate::admin::views::{RunState, RunSummary, State, word};
use crate::model::name::Name;
use crate::web::failure::Outcome;

const UNFINISHED: &str = "unfinished";

pub fn starter(run: &RunSummary) -> Markup {
    html! {
        @match (&run.schedule, &run.user) {
            (Some(schedule), _) => { "the schedule " (schedule) },
            (_, Some(user)) => (user),
            _ => "the owner",
        }
        @if let Some(node) = &run.started_by { span.muted { " at " (node) } }
    }
}

fn row(run: &RunSummary) -> Markup {
    let rest = if run.state == RunState::Failed { State::Failed } else { State::Waiting };
    let counts = [(State::Completed, run.completed), (rest, run.total - run.completed)];
    html! {
        tr id={ "run-" (run.id) } {
            th scope="row" { a href={ "/runs/" (run.id) } { (run.workflow) } " " code.muted { (format!("{:.8}", run.id)) } }
            td { (pill(run.state)) }
            td.progress { (bar(&counts.into_iter().filter(|(_, count)| *count > 0).collect())) }
            td.number { (number(run.completed)) " of " (number(run.total)) }
            td { (starter(run)) }
            td { (when(Some(run.submitted))) }
            td.number { (lasted(run.submitted, run.ended)) }
        }
    }
}

pub async fn page(visit: Visit) -> Outcome {
    let (here, window) = (&visit.here, visit.here.window("offset", ROWS)?);
    let states = match here.text("state") {
        Some(UNFINISHED) => RunState::ALL.into_iter().filter(|state| !state.is_final()).collect(),
        _ => Vec::from_iter(here.choice("state")?),
    };
    let (target, search): (Option<Name>, Option<String>) = (here.get("target")?, here.get("search")?);
    let nothing = if states.is_empty() && search.is_none() { "Nothing has run yet." } else { "No run fits." };
    let filter = m::RunFilter { target: target.clone(), workflow: None, search, states };
    let page = visit.visitor.agent.ask(m::RunPage { filter, window }).await?;
    let words = [UNFINISHED.to_owned()]
        .into_iter()
        .chain(RunState::ALL.into_iter().filter(|it| it.is_final()).map(word));
    let choices =
        [(String::new(), html! { "all" })].into_iter().chain(words.map(|it| (it.clone(), html! { (it) })));
    let start = target.iter().fold(Place::at("/start"), |place, target| place.with("targets", target));
    let content = html! {
        header.page {
            h1 { "Runs" @if let Some(target) = &target { " on " bdi { (target) } } }
            @if start::is_allowed(&visit) { .actions { a.button.primary href=(start) { "Start a run" } } }
        }
        section #runs.card {
            header { (chips(here, "state", choices)) (parts::search(here, "Find a workflow", &["state", "target"])) }
            @if page.items.is_empty() { (parts::empty(nothing)) } @else {
                (table(&["Workflow", "State", "Progress", "#Completed", "Started by", "Started", "#Took"], html! { @for run in &page.items { (row(run)) } }))
            }
            (parts::pager(here, "offset", window, &page, "runs"))
        }
    };
    visit.frame(Section::Runs, "Runs", content).await
}
