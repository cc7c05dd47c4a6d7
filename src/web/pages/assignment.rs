//! One assignment, with its output.

use axum::extract::Path;
use maud::html;

use super::frame::Section;
use super::parts::{self, chips, facts, pill, sentence, when};
use super::place::{Place, Visit};
use crate::admin::messages::{self as m, Control};
use crate::admin::views::State;
use crate::model::text::plain;
use crate::web::api;
use crate::web::failure::{Failure, Outcome};

const JOBS_SHOWN: usize = 10;

pub async fn page(visit: Visit, Path(id): Path<String>) -> Outcome {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let found = agent.ask(m::Assignment { id }).await?;
    let (run, it) =
        (&found.run, found.page.items.first().ok_or(Failure::missing("there is no such assignment"))?);
    let (jobs, chosen) = (agent.ask(m::Jobs { id: it.id.to_string() }).await?.jobs, here.get::<u32>("job")?);
    let job = jobs.iter().rfind(|job| chosen.is_none_or(|number| job.id.number == number));
    let earlier = jobs.iter().rev().skip(1).take(JOBS_SHOWN).map(|job| job.id.number);
    let choices = [(String::new(), html! { "latest" })]
        .into_iter()
        .chain(earlier.map(|it| (it.to_string(), html! { "job " (it) })));
    let outputs = it.outputs.iter().map(|(name, value)| (name, value.as_str()));
    let content = html! {
        header.page {
            p.crumbs { a href={ "/runs/" (run.id) } { (run.workflow) " " code { (format!("{:.8}", run.id)) } } }
            h1 { bdi { (it.step) } " on " bdi { (it.target) } " " (pill(it.state)) }
            .actions {
                @if it.state.is_failure() || it.state == State::Cancelled { (visit.button(it.id, Control::Retry, "Retry")) }
                @if it.state == State::AwaitingApproval { a.button.primary href=(Place::at("/approvals").with("search", &it.target)) { "Answer" } }
            }
        }
        @if let Some(reason) = &it.reason { p #reason.notice.bad[it.state.is_failure()] { (sentence(reason)) } }
        section #summary.card.padded {
            (facts([
                ("Assignment", Some(html! { code title=(it.id) { (format!("{:.8}", it.id)) } })),
                ("Node", Some(html! { (it.node) })),
                ("Attempts", Some(html! { (it.attempts) })),
                ("Exit status", it.exit_code.map(|code| html! { (code) })),
                ("Started", it.started.map(|time| when(Some(time)))),
                ("Known as of", Some(when(it.as_of))),
                ("Outputs", (!it.outputs.is_empty()).then(|| parts::pairs(outputs))),
            ]))
        }
        section #output.card {
            header { h2 { "Output" } @if jobs.len() > 1 { (chips(here, "job", choices)) } }
            @if let Some(job) = job {
                // The script fetches it piece by piece, so that a paid link carries each byte once.
                pre.log id={ "log-" (job.id.number) } tabindex="0" data-own data-running[job.running]
                    data-log={ (api::PREFIX) "/assignments/" (it.id) "/log?job=" (job.id.number) } { (plain(&job.tail)) }
                p #log-note.empty data-own hidden {}
            } @else { (parts::empty("No job has started for it.")) }
        }
    };
    visit.frame(Section::Runs, &format!("{} on {}", it.step, it.target), content).await
}
