//! The buttons that cancel, pause, retry and answer.

use maud::{Markup, html};

use super::place::{Submitted, Visit};
use crate::admin::messages::{Control, Steer};
use crate::web::failure::Outcome;

impl Visit {
    /// Nothing, for a visitor whose role does not allow it.
    pub fn button(&self, id: impl ToString, control: Control, label: &str) -> Markup {
        let fields = html! {
            input type="hidden" name="id" value=(id.to_string());
            input type="hidden" name="control" value=(control.word());
            button.primary[control == Control::Approve].danger[matches!(control, Control::Cancel | Control::Reject)]
                data-confirm=[(control == Control::Cancel).then_some("Cancel this run, and end its jobs?")] { (label) }
        };
        html! {
            @if self.may(Steer { id: id.to_string(), control }) {
                // Its id keeps an update from turning one button into another under the visitor's hand.
                div id={ (control.word()) "-" (id.to_string()) } { (self.form("/steer", fields)) }
            }
        }
    }
}

pub async fn submit(sent: Submitted) -> Outcome {
    let control: Control = sent.form.need("control")?;
    let steered = sent.visitor.agent.ask(Steer { id: sent.form.need("id")?, control }).await?;
    Ok(sent.go_back(if steered.waiting_for.is_empty() { control.word() } else { "sent" }))
}
