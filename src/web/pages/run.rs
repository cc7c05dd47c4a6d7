//! One run: its steps as a graph and a timeline, its waves, and its assignments as a grid and a list.

use std::collections::BTreeMap;

use axum::extract::Path;
use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, bar, chips, facts, label, lasted, number, pager, pill, sentence, table, when};
use super::place::{Place, Visit};
use super::{graph, runs, timeline};
use crate::admin::messages::{self as m, Control, Filter};
use crate::admin::paging::{Page, Window};
use crate::admin::views::{Assignment, GridRow, Outline, RunHead, RunState, State, Step, Wave, word};
use crate::model::id::RunId;
use crate::model::name::Name;
use crate::web::failure::Outcome;

const STEPS: usize = 30;
const GRID_ROWS: usize = 20;
const ASSIGNMENTS: usize = 25;

fn buttons(visit: &Visit, head: &RunHead, counts: &BTreeMap<State, u32>) -> Markup {
    let (state, is_open) = (head.summary.state, !head.summary.state.is_final());
    // A site has no say over a hub's waves.
    let has_more_waves = !head.partial && head.waves.iter().any(|wave| !wave.released);
    let offered = [
        (Control::Advance, "Release the next wave", is_open && has_more_waves),
        (Control::Pause, "Pause", is_open && state != RunState::Paused),
        (Control::Resume, "Resume", state == RunState::Paused),
        (Control::Retry, "Retry", counts.keys().any(|it| it.is_failure() || *it == State::Cancelled)),
        (Control::Cancel, "Cancel", is_open),
    ];
    html! { .actions { @for (control, label, applies) in offered { @if applies && !head.shared { (visit.button(head.summary.id, control, label)) } } } }
}

fn wave(index: usize, wave: &Wave) -> Markup {
    let open = if wave.released { State::Running } else { State::Waiting };
    let counts = [
        (State::Completed, wave.succeeded),
        (State::Failed, wave.ended - wave.succeeded),
        (open, wave.roots - wave.ended),
    ];
    let counts =
        counts.into_iter().filter(|(_, count)| *count > 0).map(|(state, count)| (state, count as u32));
    html! {
        li {
            strong { "Wave " (index + 1) }
            (bar(&counts.collect()))
            span.muted {
                @if wave.released { (number(wave.succeeded)) " of " (number(wave.roots)) " succeeded" }
                @else { (number(wave.roots)) " not released" }
            }
        }
    }
}

/// So that colour is not all that tells states apart.
fn sign(state: State) -> &'static str {
    match state {
        State::Completed => "✓",
        State::Failed | State::Interrupted => "✕",
        State::Running => "●",
        State::Retrying => "↻",
        State::AwaitingApproval => "?",
        State::Cancelled | State::Skipped => "–",
        State::Pending | State::Waiting | State::Ready => "",
    }
}

/// The keyboard reaches a cell through its row's name and the list below, and not through hundreds of stops.
fn grid(here: &Place, steps: &[Name], rows: &Page<GridRow>) -> Markup {
    html! {
        .scroll {
            table.grid.steep[steps.len() > 10] {
                thead { tr { th scope="col" { "Target" } @for step in steps { th scope="col" { span title=(step) { (step) } } } td {} } }
                tbody {
                    @for row in &rows.items {
                        tr {
                            th scope="row" { a href=(here.without(&["rows", "offset"]).with("search", &row.target)) { (row.target) } }
                            @for (cell, step) in row.cells.iter().zip(steps) {
                                td {
                                    @if let Some((id, state)) = cell {
                                        a.cell.(word(state)) href={ "/assignments/" (id) } tabindex="-1" title={ (step) ": " (label(state)) } { (sign(*state)) }
                                    }
                                }
                            }
                            td.wide {}
                        }
                    }
                }
            }
        }
    }
}

fn assignment(it: &Assignment) -> Markup {
    html! {
        tr id={ "assignment-" (it.id) } {
            th scope="row" { a href={ "/assignments/" (it.id) } { (it.step) } }
            td { bdi { (it.target) } }
            td.muted { bdi { (it.node) } }
            td { (pill(it.state)) }
            td.number { @if it.attempts > 0 { (it.attempts) } }
            td.wide { @if let Some(reason) = &it.reason { (sentence(reason)) } }
        }
    }
}

fn requests(head: &RunHead) -> Markup {
    html! {
        @for request in head.requests.iter().rev().take(ASSIGNMENTS) {
            tr {
                th scope="row" { (request.action) }
                td { (request.user.as_ref().map_or("the owner", Name::as_str)) @if let Some(node) = &request.by { span.muted { " at " (node) } } }
                td { (when(Some(request.at))) }
                td.wide {
                    @if let Some(first) = request.waiting_for.first() {
                        "Has yet to reach " (first)
                        @if request.waiting_for.len() > 1 { " and " (number(request.waiting_for.len() - 1)) " more" }
                        ". "
                    }
                    @for (node, refusal) in request.refusals.iter().take(3) { (node) ": " (parts::prose(refusal)) ". " }
                }
            }
        }
    }
}

pub fn total(steps: &[&Step]) -> BTreeMap<State, u32> {
    let mut counts = BTreeMap::new();
    steps
        .iter()
        .flat_map(|step| &step.counts)
        .for_each(|(state, count)| *counts.entry(*state).or_default() += count);
    counts
}

/// In a run of any size, what went wrong is at the top.
async fn first_failure(visit: &Visit, run: RunId, counts: &BTreeMap<State, u32>) -> Outcome<Markup> {
    let Some(state) = counts.keys().copied().find(|state| state.is_failure()) else { return Ok(html! {}) };
    let (filter, window) =
        (Filter { state: Some(state), ..Filter::default() }, Window { offset: 0, limit: 1 });
    let found = visit.visitor.agent.ask(m::Assignments { id: run.to_string(), filter, window }).await?.page;
    Ok(html! {
        @for it in &found.items {
            p #failure.notice.bad {
                a href={ "/assignments/" (it.id) } { bdi { (it.step) } " on " bdi { (it.target) } } ": "
                (parts::prose(it.reason.as_deref().unwrap_or(&label(state)))) ". "
                @if found.total > 1 {
                    a href={ "/runs/" (run) "?state=" (word(state)) "#assignments" } { (number(found.total - 1)) " more " (label(state)) }
                }
            }
        }
    })
}

pub async fn page(visit: Visit, Path(run): Path<String>) -> Outcome {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let Outline { head, steps } = agent.ask(m::Outline { run }).await?;
    let steps: Vec<&Step> = steps.iter().filter(|step| !step.counts.is_empty()).collect();
    let (summary, counts) = (&head.summary, total(&steps));
    let filter =
        Filter { step: here.get("step")?, state: here.choice("state")?, search: here.get("search")? };
    let [row_window, window] = [here.window("rows", GRID_ROWS)?, here.window("offset", ASSIGNMENTS)?];
    let is_wanted = |step: &&Step| match (&filter.step, filter.state) {
        (Some(name), _) => step.name == *name,
        (_, Some(state)) => step.counts.contains_key(&state),
        _ => graph::needs_an_eye(step),
    };
    let front = steps.iter().position(is_wanted).unwrap_or(0);
    let step_window = Window { offset: here.get("steps")?.unwrap_or(front - front % STEPS), limit: STEPS };
    let shown = step_window.of(steps.iter().copied());
    let columns: Vec<Name> = shown.items.iter().map(|step| step.name.clone()).collect();
    let (rows, assignments) = tokio::try_join!(
        agent.ask(m::Grid {
            run: summary.id.to_string(),
            steps: columns.clone(),
            filter: filter.clone(),
            window: row_window
        }),
        agent.ask(m::Assignments { id: summary.id.to_string(), filter: filter.clone(), window })
    )?;
    let (assignments, all) =
        (assignments.page, html! { "all " b { (number(counts.values().sum::<u32>())) } });
    let by_state = counts.iter().map(|(state, count)| {
        (word(state), html! { i.dot.(word(state)) {} (label(state)) " " b { (number(count)) } })
    });
    let params = head.params.iter().map(|(name, value)| (name, value.as_str()));
    let content = html! {
        header.page {
            h1 { bdi { (summary.workflow) } " " span #state { (pill(summary.state)) } }
            (buttons(&visit, &head, &counts))
        }
        @if let Some(reason) = &head.reason { p #reason.notice { (sentence(reason)) } }
        (first_failure(&visit, summary.id, &counts).await?)
        section #summary.card.padded {
            (facts([
                ("Run", Some(html! { code title=(summary.id) { (format!("{:.8}", summary.id)) } })),
                ("Started by", Some(runs::starter(summary))),
                ("Started", Some(when(Some(summary.submitted)))),
                (if summary.ended.is_some() { "Took" } else { "So far" }, Some(html! { (lasted(summary.submitted, summary.ended)) })),
                ("Parameters", (!head.params.is_empty()).then(|| parts::pairs(params))),
                ("Shown", head.partial.then(|| html! { "only a part of a larger run" })),
            ]))
            (bar(&counts))
        }
        @if !head.waves.is_empty() {
            section #waves.card { header { h2 { "Rollout" } } ol.waves { @for (index, it) in head.waves.iter().enumerate() { (wave(index, it)) } } }
        }
        section #graph.card { header { h2 { "Steps" } } (graph::draw(here, &steps)?) }
        section #timeline.card {
            header { h2 { "Timeline" } }
            (timeline::draw(summary, &shown.items))
            (pager(here, "steps", step_window, &shown, "steps"))
        }
        section #assignments.card {
            header {
                h2 { "Assignments" }
                (chips(here, "state", [(String::new(), all)].into_iter().chain(by_state)))
                @if let Some(step) = &filter.step {
                    nav.chips aria-label="By step" { a aria-current="true" href=(here.without(&["step", "offset", "rows"])) { "step " (step) " ✕" } }
                }
                (parts::search(here, "Find a target", &["state", "step"]))
            }
            @if assignments.total == 0 { (parts::empty("No assignment fits.")) } @else {
                (grid(here, &columns, &rows))
                (pager(here, "rows", row_window, &rows, "targets"))
                (table(&["Step", "Target", "Node", "State", "#Attempts", "Reason"], html! { @for it in &assignments.items { (assignment(it)) } }))
                (pager(here, "offset", window, &assignments, "assignments"))
            }
        }
        @if !head.requests.is_empty() {
            section #requests.card { header { h2 { "Requests" } } (table(&["Action", "By", "When", "Outcome"], requests(&head))) }
        }
    };
    visit.frame(Section::Runs, summary.workflow.as_str(), content).await
}
