//! Services, and who has held each.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, facts, or_dash, sentence, table, when};
use super::place::{Submitted, Visit};
use crate::admin::messages as m;
use crate::admin::paging::fits;
use crate::admin::views::Service;
use crate::model::name::Name;
use crate::web::failure::Outcome;

const CARDS: usize = 20;

fn card(visit: &Visit, it: &Service, own_site: &Name) -> Markup {
    let history = html! {
        @for tenancy in it.holders.history.iter().rev() {
            tr { th scope="row" { (tenancy.node) } td { (when(Some(tenancy.since))) } td.number { (tenancy.fence) } td.wide {} }
        }
    };
    let movable = it.site == *own_site
        && it.holders.holder.is_some()
        && visit.may(m::MoveService { name: it.name.clone(), to: None });
    html! {
        section.card id={ "service-" (it.site) "/" (it.name) } {
            header {
                h2 { bdi { (it.name) } }
                @match (it.active, &it.holders.holder) {
                    (_, Some(_)) => span.pill.connected { "held" },
                    (true, None) => span.pill.failed { "no holder" },
                    (false, None) => span.pill.paused { "inactive" },
                }
                @if movable {
                    (visit.form("/services", html! {
                        input type="hidden" name="name" value=(it.name);
                        button data-confirm="Stop it on its holder, and start it on another node?" { "Move" }
                    }))
                }
            }
            .padded {
                (facts([
                    ("Site", Some(html! { (it.site) })),
                    ("Holder", Some(or_dash(it.holders.holder.as_ref()))),
                    ("Known as of", Some(when(it.as_of))),
                    ("Trouble", it.trouble.as_deref().map(sentence)),
                ]))
            }
            @if !it.holders.history.is_empty() { (table(&["Held by", "Since", "#Fence", ""], history)) }
        }
    }
}

pub async fn page(visit: Visit) -> Outcome {
    let (agent, here) = (&visit.visitor.agent, &visit.here);
    let (services, status) =
        tokio::try_join!(agent.ask(m::Services { name: None }), agent.ask(m::Status {}))?;
    let (window, search) = (here.window("offset", CARDS)?, here.text("search"));
    let page = window
        .of(services.iter().filter(|it| fits(it.name.as_str(), search) || fits(it.site.as_str(), search)));
    let content = html! {
        header.page { h1 { "Services" } (parts::search(here, "Find a service or site", &[])) }
        @if page.items.is_empty() { .card { (parts::empty("There is no service here. A manifest of `kind: service` defines one.")) } }
        @for service in &page.items { (card(&visit, service, &status.site)) }
        (parts::pager(here, "offset", window, &page, "services"))
    };
    visit.frame(Section::Services, "Services", content).await
}

pub async fn submit(sent: Submitted) -> Outcome {
    sent.visitor.agent.ask(m::MoveService { name: sent.form.need("name")?, to: None }).await?;
    Ok(sent.go_back("move"))
}
