//! Choosing a workflow, its targets and its parameters.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, sentence};
use super::place::{BACK, Submitted, Visit};
use crate::admin::messages::{self as m, Work};
use crate::admin::paging::fits;
use crate::model::definition::Kind;
use crate::model::name::Name;
use crate::web::failure::{Failure, Outcome};

/// Comes before a parameter's name in the name of its field.
const PARAM: &str = "param.";

pub fn is_allowed(visit: &Visit) -> bool {
    let (targets, group, params) = Default::default();
    visit.may(m::Start { work: Work::Named(Name::fixed("any")), targets, group, params })
}

async fn choose(visit: &Visit) -> Outcome<Markup> {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let (workflows, tasks) = tokio::try_join!(
        agent.ask(m::Names { kind: Kind::Workflow }),
        agent.ask(m::Names { kind: Kind::Task })
    )?;
    let all = workflows
        .names
        .iter()
        .map(|name| (name, Kind::Workflow))
        .chain(tasks.names.iter().map(|name| (name, Kind::Task)));
    let window = here.window("offset", ROWS)?;
    let page = window.of(all.filter(|(name, _)| fits(name.as_str(), here.text("search"))));
    Ok(html! {
        section.card {
            header { h2 { "Choose a workflow or a task" } (parts::search(here, "Find one", &["targets"])) }
            @if page.items.is_empty() { (parts::empty("There is none. `outstation apply` defines them.")) }
            ul.list {
                @for (name, kind) in &page.items {
                    li { a href=(here.without(&["search", "offset"]).with("kind", kind).with("workflow", name)) { (name) } span.muted { (kind) } }
                }
            }
            (parts::pager(here, "offset", window, &page, "in all"))
        }
    })
}

async fn fill_in(visit: &Visit, name: &Name) -> Outcome<Markup> {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let kind = here.choice("kind")?.unwrap_or(Kind::Workflow);
    let (found, groups) = tokio::try_join!(
        agent.ask(m::Get { kind, name: Some(name.clone()) }),
        agent.ask(m::Names { kind: Kind::Group })
    )?;
    let params = found.iter().filter_map(|it| it.fields.get("params")?.as_object()).flatten();
    let fields = html! {
        input type="hidden" name="workflow" value=(name);
        input type="hidden" name="kind" value=(kind);
        label {
            "Targets"
            textarea name="targets" rows="3" { (here.text("targets").unwrap_or_default()) }
            span.muted.small { "One on each line. With no target and no group, it runs on " (visit.visitor.context.node) "." }
        }
        @if !groups.names.is_empty() {
            label {
                "Group"
                select name="group" {
                    option value="" { "None" }
                    @for group in &groups.names { option value=(group) selected[here.text("group") == Some(group.as_str())] { (group) } }
                }
            }
        }
        @for (param, default) in params {
            @let field = format!("{PARAM}{param}");
            @let value = here.fields.get(&field).map(String::as_str).or(default.as_str());
            label {
                (param)
                // An `input` drops line breaks, and a `textarea` the one at its very start.
                @if value.is_some_and(|it| it.contains('\n')) { textarea name=(field) rows="4" { "\n" (value.unwrap_or_default()) } }
                @else { input name=(field) value=[value] required[default.is_null()]; }
            }
        }
        .actions { button.primary { "Start" } a.button href="/runs" { "Back" } }
    };
    Ok(html! { section #form.card.padded.fields { (visit.form("/start", fields)) } })
}

async fn show(visit: &Visit, failure: Option<&Failure>) -> Outcome {
    let name: Option<Name> = visit.here.get("workflow")?;
    let content = html! {
        // A page that answers a form is not fetched again.
        header.page data-still[failure.is_some()] { h1 { "Start " bdi { (name.as_ref().map_or("a run", Name::as_str)) } } }
        @if let Some(Failure { refusal, .. }) = failure {
            p.notice.bad role="alert" { (sentence(&refusal.message)) @if let Some(hint) = &refusal.hint { br; (sentence(hint)) } }
        }
        @match &name { Some(name) => (fill_in(visit, name).await?), None => (choose(visit).await?) }
    };
    visit.frame(Section::Runs, "Start a run", content).await
}

pub async fn page(visit: Visit) -> Outcome {
    show(&visit, None).await
}

async fn start(Submitted { visitor, form }: &Submitted) -> Outcome {
    let lines =
        form.text("targets").unwrap_or_default().lines().map(str::trim).filter(|line| !line.is_empty());
    let targets = lines.map(str::parse).collect::<Result<_, _>>().map_err(Failure::bad)?;
    // A browser sends each line break as CR LF.
    let params = form.fields.iter().filter_map(|(field, value)| {
        Some((field.strip_prefix(PARAM)?.to_owned(), value.replace("\r\n", "\n")))
    });
    let start = m::Start {
        work: Work::Named(form.need("workflow")?),
        targets,
        group: form.get("group")?,
        params: params.collect(),
    };
    Ok(Redirect::to(&format!("/runs/{}", visitor.agent.ask(start).await?)).into_response())
}

pub async fn submit(sent: Submitted) -> Outcome {
    let failure = match start(&sent).await {
        Ok(started) => return Ok(started),
        Err(failure) => failure,
    };
    let visit = Visit { visitor: sent.visitor, here: sent.form.without(&[BACK]), done: None };
    Ok((failure.status, show(&visit, Some(&failure)).await?).into_response())
}
