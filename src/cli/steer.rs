//! The commands that send a request to a run's owners, and `approvals`.

use clap::Args;

use super::failure::Outcome;
use super::output::{self, ago, list, one_line, say, table};
use super::session::Session;
use crate::admin::messages::{self, Control};

#[derive(Args)]
pub struct OfRun {
    /// The run's id, or its first digits
    pub run: String,
}

#[derive(Args)]
pub struct OfAssignment {
    /// The assignment's id, or its first digits
    pub assignment: String,
}

#[derive(Args)]
pub struct OfEither {
    /// A run's or an assignment's id, or its first digits
    #[arg(value_name = "RUN|ASSIGNMENT")]
    pub id: String,
}

pub fn steer(session: &mut Session, id: String, control: Control) -> Outcome {
    let steered = session.ask(messages::Steer { id, control })?;
    session.report(&steered, |steered| {
        let what = match control {
            Control::Cancel => "cancel",
            Control::Pause => "pause",
            Control::Resume => "resume",
            Control::Retry => "retry",
            Control::Advance => "release",
            Control::Approve => "approval",
            Control::Reject => "rejection",
        };
        say(format!(
            "The {what} is recorded. Run {:.8} is {}.",
            steered.run,
            output::run_state(steered.state)
        ));
        if !steered.waiting_for.is_empty() {
            say(format!(
                "It has yet to reach {}, and is applied there if it still can be.",
                list(&steered.waiting_for)
            ));
        }
    });
    Ok(())
}

pub fn approvals(session: &mut Session) -> Outcome {
    let approvals = session.ask(messages::Approvals {})?;
    session.report(&approvals, |approvals| {
        let rows = approvals.iter().map(|it| {
            let note = if it.answered { " (an answer is on its way)" } else { "" };
            let [message, approve, reject] =
                [&it.message, &it.approve_label, &it.reject_label].map(|text| one_line(text));
            [
                format!("{:.8}", it.assignment),
                it.workflow.to_string(),
                it.target.to_string(),
                ago(it.as_of),
                approve,
                reject,
                message + note,
            ]
        });
        table(["ASSIGNMENT", "WORKFLOW", "TARGET", "AS OF", "APPROVE", "REJECT", "MESSAGE"], rows);
    });
    Ok(())
}
