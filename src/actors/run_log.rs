//! The lines of the agent's log that concern runs.

use tracing::{Level, event, field};

use crate::engine::tasking::RunState;
use crate::engine::tasking::events::{Event, Happening, Turn};
use crate::model::work::Phase;

/// The `tracing` target of these lines.
pub const TARGET: &str = "runs";

/// A step that succeeds at once is below the default level, since a line would be a good part of its cost.
fn headline(what: &Happening) -> (Level, &'static str) {
    match what {
        Happening::Submitted => (Level::INFO, "run submitted"),
        Happening::Accepted => (Level::INFO, "run accepted"),
        Happening::Ended(RunState::Failed) => (Level::WARN, "run failed"),
        Happening::Ended(RunState::Cancelled) => (Level::INFO, "run cancelled"),
        Happening::Ended(_) => (Level::INFO, "run completed"),
        Happening::Assignment(Turn { phase, job, .. }) => {
            let routine = if *job == 1 { Level::DEBUG } else { Level::INFO };
            match phase {
                Phase::Running => (routine, "job started"),
                Phase::Completed => (routine, "assignment completed"),
                Phase::Retrying => (Level::WARN, "job failed, and will be tried again"),
                Phase::Failed => (Level::WARN, "assignment failed"),
                Phase::Interrupted => (Level::WARN, "assignment interrupted"),
                Phase::Cancelled => (Level::INFO, "assignment cancelled"),
                Phase::Asking => (Level::INFO, "assignment awaits approval"),
                Phase::Rebooting => (Level::INFO, "assignment awaits a reboot"),
                Phase::Reopened => (Level::INFO, "assignment opened for a retry"),
            }
        }
    }
}

pub fn write(Event { run, workflow, what }: &Event) {
    let (level, message) = headline(what);
    let turn = if let Happening::Assignment(turn) = what { Some(turn) } else { None };
    // `tracing` takes only a constant for a level.
    macro_rules! at {
        ($level:expr) => {
            event!(
                target: TARGET,
                $level,
                %run,
                assignment = turn.map(|it| field::display(run.assignment(it.ordinal))),
                workflow = workflow.as_str(),
                step = turn.map(|it| it.step.as_str()),
                target = turn.map(|it| it.target.as_str()),
                job = turn.map(|it| it.job).filter(|job| *job > 0),
                exit_code = turn.and_then(|it| it.exit_code),
                reason = turn.and_then(|it| it.reason.as_deref()),
                "{message}"
            )
        };
    }
    match level {
        Level::DEBUG => at!(Level::DEBUG),
        Level::INFO => at!(Level::INFO),
        _ => at!(Level::WARN),
    }
}
