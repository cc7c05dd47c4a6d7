//! The trees of targets, a level at a time.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, number, table};
use super::place::{Place, Visit};
use super::start;
use crate::admin::messages::{self as m, Among};
use crate::admin::views::Listed;
use crate::model::name::Name;
use crate::model::text::one_line;
use crate::web::failure::Outcome;

fn under(parent: &Name) -> Place {
    Place::at("/targets").with("parent", parent)
}

fn row(Listed { target, parent, children, active }: &Listed, may_start: bool, is_search: bool) -> Markup {
    html! {
        tr id={ "target-" (target.name) } {
            th scope="row" {
                @if *children > 0 { a href=(under(&target.name)) { (target.name) } } @else { bdi { (target.name) } }
                @if !active { " " span.pill.paused { "inactive" } }
                @if let Some(parent) = parent.as_ref().filter(|_| is_search) { span.muted { " in " a href=(under(parent)) { (parent) } } }
            }
            td { bdi { (one_line(&target.kind)) } }
            td { bdi { (target.node) } }
            td.number { @if *children > 0 { (number(children)) } }
            td.wide { (parts::pairs(target.properties.iter().map(|(name, value)| (name, value.as_str())))) }
            td.links {
                a href=(Place::at("/runs").with("target", &target.name)) { "Runs" }
                @if may_start { a href=(Place::at("/start").with("targets", &target.name)) { "Start" } }
            }
        }
    }
}

pub async fn page(visit: Visit) -> Outcome {
    let here = &visit.here;
    let (parent, search, window) =
        (here.get::<Name>("parent")?, here.get("search")?, here.window("offset", ROWS)?);
    let is_search = search.is_some();
    let among = parent.clone().map_or(if is_search { Among::All } else { Among::Roots }, Among::Children);
    let page = visit.visitor.agent.ask(m::Targets { among, search, window }).await?;
    let may_start = start::is_allowed(&visit);
    let content = html! {
        header.page {
            @if parent.is_some() { p.crumbs { a href="/targets" { "Targets" } } }
            h1 { bdi { (parent.as_ref().map_or("Targets", Name::as_str)) } }
        }
        section #targets.card {
            header { h2 { (number(page.total)) @if is_search { " found" } @else { " at this level" } } (parts::search(here, "Find a name or type", &["parent"])) }
            @if page.items.is_empty() { (parts::empty("No target fits.")) } @else {
                (table(&["Name", "Type", "Node", "#Children", "Properties", ""], html! { @for it in &page.items { (row(it, may_start, is_search)) } }))
            }
            (parts::pager(here, "offset", window, &page, "targets"))
        }
    };
    visit.frame(Section::Targets, "Targets", content).await
}
