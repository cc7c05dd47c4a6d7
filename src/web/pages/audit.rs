//! Who did what, where and when.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, sentence, table, when};
use super::place::{Place, Visit};
use crate::admin::messages as m;
use crate::admin::views::Act;
use crate::model::text::one_line;
use crate::web::failure::Outcome;

const FILTERS: [&str; 3] = ["user", "node", "action"];

fn row(first_page: &Place, act: &Act) -> Markup {
    let only = |name, value: &str| html! { a href=(first_page.with(name, value)) { (one_line(value)) } };
    html! {
        tr {
            td { (when(Some(act.at))) }
            td {
                @match &act.user { Some(user) => (only("user", user.as_str())), None => "the owner" }
                @if let Some(role) = act.role { " " span.muted { (role) } }
            }
            td { (only("node", act.node.as_str())) }
            th scope="row" { (only("action", &act.action)) }
            td.wide {
                bdi { (one_line(&act.subject)) }
                @if let Some(run) = act.run { " " a href={ "/runs/" (run) } { code { (format!("{run:.8}")) } } }
                @if let Some(failure) = &act.failure { " " span.pill.failed { "failed" } " " (sentence(failure)) }
            }
        }
    }
}

pub async fn page(visit: Visit) -> Outcome {
    let (here, first_page) = (&visit.here, visit.here.without(&["before"]));
    let (user, node, action, before) =
        (here.get("user")?, here.get("node")?, here.get("action")?, here.get("before")?);
    let query = m::Audit { user, node, action, before, site: None, run: None, since: None, limit: ROWS };
    let page = visit.visitor.agent.ask(query).await?;
    let content = html! {
        header.page {
            h1 { "Audit" }
            nav.chips aria-label="Filters" {
                @for name in FILTERS {
                    @if let Some(value) = here.text(name) { a aria-current="true" href=(first_page.without(&[name])) { (name) " " (value) " ✕" } }
                }
            }
        }
        section #acts.card {
            @if page.acts.is_empty() { (parts::empty("Nothing on this page fits.")) } @else {
                (table(&["When", "Who", "At", "Did", "To"], html! { @for act in &page.acts { (row(&first_page, act)) } }))
            }
            @if before.is_some() || page.next.is_some() {
                nav.pager aria-label="Pages" {
                    span {}
                    @if before.is_some() { a.button href=(first_page) { "Latest" } }
                    @if let Some(next) = page.next { a.button rel="next" href=(here.with("before", next)) { "Earlier" } }
                }
            }
        }
    };
    visit.frame(Section::Audit, "Audit", content).await
}
