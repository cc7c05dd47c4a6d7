//! The questions that wait for a person.

use maud::{Markup, html};

use super::frame::Section;
use super::parts::{self, when};
use super::place::Visit;
use crate::admin::messages::{self as m, Control};
use crate::admin::views::Approval;
use crate::model::text::{one_line, plain};
use crate::model::user::UserRole;
use crate::web::failure::Outcome;

const CARDS: usize = 20;

fn card(visit: &Visit, it: &Approval) -> Markup {
    let role = visit.visitor.agent.caller().user().map(|user| user.person.role);
    let is_asked =
        role.is_none_or(|role| role == UserRole::Admin || it.by.is_empty() || it.by.contains(&role));
    html! {
        article.card.padded.approval id={ "approval-" (it.assignment) } {
            h2 { bdi { (it.target) } }
            p.question dir="auto" { (plain(&it.message)) }
            @if it.answered { p.notice { "An answer is on its way to " (it.node) "." } }
            @else if is_asked {
                .answers {
                    (visit.button(it.assignment, Control::Approve, &one_line(&it.approve_label)))
                    (visit.button(it.assignment, Control::Reject, &one_line(&it.reject_label)))
                }
            } @else { p.notice { "This is for: " (Vec::from_iter(it.by.iter().map(|role| role.as_str())).join(", ")) "." } }
            p.muted.small {
                a href={ "/runs/" (it.run) } { (it.workflow) } " · " (it.step) " · asked " (when(Some(it.asked)))
                @if it.expires.is_some() { " · expires " (when(it.expires)) }
                @if it.second_person { " · not for whoever started the run" }
            }
        }
    }
}

pub async fn page(visit: Visit) -> Outcome {
    let (here, window) = (&visit.here, visit.here.window("offset", CARDS)?);
    let page = visit.visitor.agent.ask(m::ApprovalPage { search: here.get("search")?, window }).await?;
    let content = html! {
        header.page {
            h1 { "Approvals" }
            @if page.total > CARDS || here.text("search").is_some() { (parts::search(here, "Find a target", &[])) }
        }
        @if page.items.is_empty() { .card { (parts::empty("Nothing waits for an answer.")) } }
        #approvals.approvals { @for it in &page.items { (card(&visit, it)) } }
        (parts::pager(here, "offset", window, &page, "approvals"))
    };
    visit.frame(Section::Approvals, "Approvals", content).await
}
