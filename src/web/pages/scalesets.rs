//! Scale sets, and the instances of one.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, facts, label, number, or_dash, pill, sentence, table, when};
use super::place::{Place, Submitted, Visit};
use crate::admin::messages as m;
use crate::admin::paging::fits;
use crate::admin::views::SetView;
use crate::engine::scaleset::view::{InstanceState, InstanceView};
use crate::model::scaleset::{Protection, SetOrder};
use crate::web::failure::Outcome;

fn running(set: &SetView) -> String {
    let count = set.instances.iter().filter(|it| it.state == InstanceState::Running).count();
    format!("{} of {}", number(count), number(set.capacity))
}

fn troubles(set: &SetView) -> impl Iterator<Item = String> {
    [
        set.deleting.then(|| "it is being deleted".to_owned()),
        set.upgrade_halted.as_ref().map(|why| format!("its upgrade has halted: {why}")),
        set.repairs_suspended.then(|| "its repairs are suspended".to_owned()),
        set.refused.as_ref().map(|why| format!("its site refused the last order: {why}")),
        (set.surplus > 0).then(|| format!("{} protected instances stay above its capacity", set.surplus)),
    ]
    .into_iter()
    .flatten()
}

fn list(here: &Place, sets: &[SetView]) -> Outcome<Markup> {
    let (window, search) = (here.window("offset", ROWS)?, here.text("search"));
    let page =
        window.of(sets.iter().filter(|it| fits(it.name.as_str(), search) || fits(it.site.as_str(), search)));
    let rows = html! {
        @for set in &page.items {
            tr id={ "set-" (set.name) } {
                th scope="row" { a href=(Place::at("/scalesets").with("name", &set.name)) { (set.name) } }
                td { (set.site) }
                td { (label(set.mode)) }
                td.number { (running(set)) }
                td.wide { @for trouble in troubles(set) { (sentence(&trouble)) ". " } }
            }
        }
    };
    Ok(html! {
        header.page { h1 { "Scale sets" } (parts::search(here, "Find a set or site", &[])) }
        section #sets.card {
            @if page.items.is_empty() { (parts::empty("There is no scale set here. A manifest of `kind: scaleset` defines one.")) }
            @else { (table(&["Name", "Site", "Mode", "#Running", "Trouble"], rows)) }
            (parts::pager(here, "offset", window, &page, "scale sets"))
        }
    })
}

fn instance(it: &InstanceView) -> Markup {
    html! {
        tr id={ "instance-" (it.id) } {
            th scope="row" { (it.name) }
            td { (pill(it.state)) }
            td { (label(it.health)) }
            td { (or_dash(it.zone.as_ref())) }
            td { (or_dash(it.node.as_ref())) }
            td { (or_dash((it.protection != Protection::None).then(|| label(it.protection)))) }
            td.wide {
                @if it.not_before.is_some() { "Goes " (when(it.not_before)) ". " }
                @if !it.latest_model { "Not of the latest model. " }
                @if let Some(error) = &it.error { (sentence(error)) }
            }
        }
    }
}

fn one(visit: &Visit, set: &SetView) -> Outcome<Markup> {
    let window = visit.here.window("offset", ROWS)?;
    let page = window.of(&set.instances);
    let scale = html! {
        input type="hidden" name="name" value=(set.name);
        input type="number" name="capacity" min="0" value=(set.capacity) required aria-label="Capacity";
        button data-confirm="Change the capacity? Scaling in deletes instances." { "Scale" }
    };
    Ok(html! {
        header.page {
            p.crumbs { a href="/scalesets" { "Scale sets" } }
            h1 { bdi { (set.name) } }
            @if visit.may(m::OrderSet { set: set.name.clone(), order: SetOrder::Scale(0) }) { .actions { (visit.form("/scalesets", scale)) } }
        }
        @for trouble in troubles(set) { p.notice { (sentence(&trouble)) } }
        section #summary.card.padded {
            (facts([
                ("Site", Some(html! { (set.site) @if set.reported { span.muted { ", as it last reported" } } })),
                ("Running", Some(html! { (running(set)) })),
                ("Mode", Some(html! { (label(set.mode)) })),
                ("Scale-in", Some(html! { (label(set.scale_in)) })),
                ("Upgrades", Some(html! { (label(set.upgrade)) })),
                ("Image", set.image.as_ref().map(|image| html! { (image) })),
                ("Controller", set.controller.as_ref().map(|node| html! { (node) })),
            ]))
        }
        section #instances.card {
            header { h2 { "Instances" } }
            @if page.items.is_empty() { (parts::empty("It has no instance.")) } @else {
                (table(&["Name", "State", "Health", "Zone", "Node", "Protection", "Notes"], html! { @for it in &page.items { (instance(it)) } }))
            }
            (parts::pager(&visit.here, "offset", window, &page, "instances"))
        }
    })
}

pub async fn page(visit: Visit) -> Outcome {
    let agent = &visit.visitor.agent;
    let content = match visit.here.get("name")? {
        Some(set) => one(&visit, &agent.ask(m::ShowSet { set }).await?)?,
        None => list(&visit.here, &agent.ask(m::ListSets {}).await?)?,
    };
    visit.frame(Section::ScaleSets, "Scale sets", content).await
}

pub async fn submit(sent: Submitted) -> Outcome {
    let order =
        m::OrderSet { set: sent.form.need("name")?, order: SetOrder::Scale(sent.form.need("capacity")?) };
    Ok(sent.go_back(if sent.visitor.agent.ask(order).await?.capacity.is_some() { "scale" } else { "sent" }))
}
