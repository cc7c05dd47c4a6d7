//! The sites, their links and the alarms.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, ROWS, bytes, chips, number, or_dash, pill, sentence, table, when};
use super::place::{Place, Visit};
use crate::admin::messages as m;
use crate::admin::paging::fits;
use crate::admin::views::{Node, Status, word};
use crate::model::name::Name;
use crate::model::text::one_line;
use crate::web::failure::Outcome;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Alarm,
    Offline,
    Connected,
}

fn standing(nodes: &[&Node]) -> Standing {
    match (nodes.iter().any(|node| !node.alarms.is_empty()), nodes.iter().any(|node| node.connected)) {
        (true, _) => Standing::Alarm,
        (_, false) => Standing::Offline,
        (_, true) => Standing::Connected,
    }
}

fn tile(to: Place, value: String, name: &str, is_bad: bool) -> Markup {
    html! { a.tile.card.bad[is_bad] href=(to) { span { (name) } strong { (value) } } }
}

fn site_rows(site: &Name, nodes: &[&Node], own: &Name) -> Markup {
    html! {
        @for (index, node) in nodes.iter().enumerate() {
            tr id={ "node-" (node.name) } {
                @if index == 0 { th scope="rowgroup" rowspan=(nodes.len()) { bdi { (site) } } }
                td { a href=(Place::at("/runs").with("target", &node.name)) { (node.name) } " " span.muted { (node.role) } }
                td {
                    @if node.name == *own { span.pill.running { "this node" } }
                    @else { (pill(if node.connected { Standing::Connected } else { Standing::Offline })) }
                }
                td { (when(node.last_contact)) }
                td.number { (or_dash(node.backlog.map(number))) }
                td.number { (or_dash(node.bytes.map(bytes))) }
                td.muted { (or_dash(node.version.as_deref().map(one_line))) }
                td { @for alarm in &node.alarms { span.pill.alarm { (one_line(alarm)) } " " } }
            }
        }
    }
}

fn uplinks(status: &Status) -> Markup {
    let rows = html! {
        @for uplink in &status.uplinks {
            tr {
                th scope="row" { (uplink.address) }
                td { (or_dash(uplink.peer.as_ref())) }
                td { (pill(uplink.state)) @if let Some(transport) = uplink.transport { " " span.muted { (transport) } } }
                td.number { (bytes(uplink.used_bytes)) @if let Some(budget) = uplink.budget_bytes { " of " (bytes(budget)) } }
                td.muted.wide { @if let Some(problem) = &uplink.problem { (sentence(problem)) } }
            }
        }
    };
    html! { section #uplinks.card { header { h2 { "Uplinks" } } (table(&["Address", "Peer", "State", "#Used", "Problem"], rows)) } }
}

pub async fn page(visit: Visit) -> Outcome {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let (status, mut nodes) = tokio::try_join!(agent.ask(m::Status {}), agent.ask(m::Nodes {}))?;
    if let Some(own) = nodes.iter_mut().find(|node| node.name == status.node) {
        own.alarms = status.alarms.iter().map(|alarm| word(alarm.kind)).collect();
        own.alarms.dedup();
    }
    let mut sites: BTreeMap<&Name, Vec<&Node>> = BTreeMap::new();
    nodes.iter().for_each(|node| sites.entry(&node.site).or_default().push(node));
    let mut sites: Vec<_> = sites.into_iter().map(|(site, nodes)| (standing(&nodes), site, nodes)).collect();
    sites.sort_by_key(|(standing, ..)| *standing);

    let is = |wanted: Standing, nodes: &[&Node]| match wanted {
        Standing::Alarm => standing(nodes) == wanted,
        _ => nodes.iter().any(|node| node.connected) == (wanted == Standing::Connected),
    };
    let count = |wanted| sites.iter().filter(|(_, _, nodes)| is(wanted, nodes)).count();
    let (wanted, search, window) = (here.choice("state")?, here.text("search"), here.window("offset", ROWS)?);
    let page = window.of(sites.iter().filter(|(_, site, nodes)| {
        wanted.is_none_or(|wanted| is(wanted, nodes))
            && (fits(site.as_str(), search) || nodes.iter().any(|node| fits(node.name.as_str(), search)))
    }));
    let choices = [Standing::Connected, Standing::Offline, Standing::Alarm]
        .map(|it| (word(it), html! { (word(it)) " " b { (number(count(it))) } }));
    let rows = html! { @for (_, site, nodes) in &page.items { (site_rows(site, nodes, &status.node)) } };
    let (backlog, by_state) = (nodes.iter().filter_map(|node| node.backlog).sum::<u64>(), |it| {
        Place::at("/").with("state", word(it))
    });
    let content = html! {
        header.page {
            h1 { "Fleet" }
            p.muted {
                "Seen from the " (status.role) " " code { (status.node) } " at the site " code { (status.site) } ". "
                @if let Some(resilience) = &status.resilience { (sentence(resilience)) }
            }
        }
        .tiles {
            (tile(by_state(Standing::Connected), format!("{} of {}", number(count(Standing::Connected)), number(sites.len())), "Sites connected", false))
            (tile(Place::at("/runs").with("state", "unfinished"), number(status.unfinished_runs), "Runs under way", false))
            (tile(Place::at("/"), number(backlog), "Records to deliver", false))
            (tile(by_state(Standing::Alarm), number(count(Standing::Alarm)), "Sites with alarms", count(Standing::Alarm) > 0))
        }
        @if !status.alarms.is_empty() {
            section #alarms.card {
                header { h2 { "Alarms at this node" } }
                ul.list { @for alarm in &status.alarms { li { span.pill.alarm { (parts::label(alarm.kind)) } span { (sentence(&alarm.message)) } } } }
            }
        }
        section #sites.card {
            header {
                h2 { "Sites" }
                (chips(here, "state", [(String::new(), html! { "all" })].into_iter().chain(choices)))
                (parts::search(here, "Find a site or node", &["state"]))
            }
            @if page.items.is_empty() { (parts::empty("No site fits.")) } @else {
                (table(&["Site", "Node", "Link", "Last contact", "#Backlog", "#Bytes used", "Version", "Alarms"], rows))
            }
            (parts::pager(here, "offset", window, &page, "sites"))
        }
        @if !status.uplinks.is_empty() { (uplinks(&status)) }
    };
    visit.frame(Section::Fleet, "Fleet", content).await
}
