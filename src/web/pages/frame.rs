//! What stands around every page.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets::{self, Asset};
use super::parts::sentence;
use super::place::{BACK, FORM_KEY, Visit};
use crate::admin::messages::{self as m, Request};
use crate::web::failure::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Fleet,
    Runs,
    Approvals,
    Targets,
    Services,
    ScaleSets,
    Audit,
}

const SECTIONS: [(Section, &str, &str); 7] = [
    (Section::Fleet, "/", "Fleet"),
    (Section::Runs, "/runs", "Runs"),
    (Section::Approvals, "/approvals", "Approvals"),
    (Section::Targets, "/targets", "Targets"),
    (Section::Services, "/services", "Services"),
    (Section::ScaleSets, "/scalesets", "Scale sets"),
    (Section::Audit, "/audit", "Audit"),
];

/// A link can say anything, so it only chooses among these.
fn confirmation(done: &str) -> Option<&'static str> {
    Some(match done {
        "approve" | "reject" => "Your answer has been taken.",
        "cancel" => "The run is cancelled.",
        "pause" => "The run is paused.",
        "resume" => "The run goes on.",
        "retry" => "It will be tried again.",
        "advance" => "The next wave is released.",
        "move" => "The service has moved.",
        "scale" => "The capacity is set.",
        "sent" => "That is recorded here, and takes effect when the site hears of it.",
        _ => return None,
    })
}

fn document(title: &str, script: &Asset, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Outstation" }
                link rel="icon" href=(assets::ICON.url());
                link rel="stylesheet" href=(assets::STYLE.url());
                script type="module" src=(script.url()) {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src=(assets::ICON.url()) alt="" width="24" height="24"; "Outstation" } }
}

/// For someone who may not be signed in.
pub fn bare(title: &str, content: Markup) -> Html<String> {
    document(title, &assets::SIGN_IN, html! { main.bare { (brand()) .card.padded { (content) } } })
}

pub fn failed(Failure { status, refusal }: &Failure) -> Response {
    if *status == StatusCode::UNAUTHORIZED {
        return Redirect::to("/login").into_response();
    }
    let content = html! {
        h1 { (sentence(&refusal.message)) }
        @if let Some(hint) = &refusal.hint { p.muted { (sentence(hint)) } }
        p.actions { a.button href="/" { "To the console" } @if *status == StatusCode::FORBIDDEN { a.button href="/login" { "Sign in" } } }
    };
    (*status, bare(status.canonical_reason().unwrap_or_default(), content)).into_response()
}

impl Visit {
    /// Whether a button for it is worth showing. The node decides when it is pressed.
    pub fn may(&self, request: impl Into<Request>) -> bool {
        self.visitor.agent.caller().has_role_for(&request.into())
    }

    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name=(FORM_KEY) value=(self.visitor.form_key());
                input type="hidden" name=(BACK) value=(self.here);
                (content)
            }
        }
    }

    pub async fn frame(&self, section: Section, title: &str, content: Markup) -> Outcome {
        let (agent, node) = (&self.visitor.agent, &self.visitor.context.node);
        let (waiting, stall) =
            (agent.ask(m::Questions {}).await?.unanswered, agent.ask(m::Turn {}).await.err());
        let body = html! {
            a.skip href="#content" { "Skip to the content" }
            header.top {
                .row {
                    (brand())
                    span.node { (node) }
                    span #offline.pill.failed role="status" data-own hidden { "Not live" }
                    span.who {
                        @match agent.caller().user() {
                            Some(user) => { bdi { (user.person.name) } " · " (user.person.role) },
                            None => "Owner",
                        }
                    }
                    (self.form("/logout", html! { button.quiet { "Sign out" } }))
                }
                nav aria-label="Sections" {
                    @for (it, path, name) in SECTIONS {
                        a href=(path) aria-current=[(it == section).then_some("page")] {
                            (name)
                            @if it == Section::Approvals && waiting > 0 { span.badge { (waiting) } }
                        }
                    }
                }
            }
            main #content {
                @if let Some(text) = self.done.as_deref().and_then(confirmation) {
                    p #done.notice.good role="status" { (text) }
                }
                @if let Some(stall) = stall {
                    p #stall.notice.bad role="alert" { (sentence(&stall.message)) ". The latest of what is shown may not be on the disk." }
                }
                (content)
            }
        };
        Ok(document(&format!("{title} · {node}"), &assets::SCRIPT, body).into_response())
    }
}
