//! A task's retry policy: the status that follows from how a job ended.

use crate::engine::tasking::StepRule;
use crate::model::id::BootId;
use crate::model::job::{Exit, JobResult};
use crate::model::time::{Period, SteadyTime};
use crate::model::work::{Detail, Phase, Status};

const ATTEMPTS: u32 = 3;
const BACKOFF: Period = Period::seconds(1);
/// The backoff doubles up to this, or stays as it is if it starts higher.
const LONGEST_BACKOFF: Period = Period::minutes(10);
/// While a target is not reachable no attempt is spent, so a backoff of zero must double too.
const LEAST_BACKOFF_UNREACHABLE: Period = Period(1);
/// `EX_TEMPFAIL`.
const NOT_REACHABLE: &[u8] = &[75];
const GIVE_UP: Period = Period::days(7);
/// How a shell reports that SIGHUP, SIGKILL or SIGTERM ended its last command.
const ENDED_BY_SHUTDOWN: [u8; 3] = [129, 137, 143];
/// How long a step without a timeout waits for the reboot that it asked for.
const REBOOT_WAIT: Period = Period::minutes(60);

pub fn attempts(rule: &StepRule) -> u32 {
    rule.job.retry.attempts.map_or(ATTEMPTS, u32::from)
}

fn give_up(rule: &StepRule) -> Period {
    rule.job.retry.give_up.unwrap_or(GIVE_UP)
}

fn reboot_wait(rule: &StepRule) -> Period {
    rule.job.timeout.unwrap_or(REBOOT_WAIT)
}

/// How long the status lasts if nothing happens.
pub fn lasts(rule: &StepRule, status: &Status) -> Option<Period> {
    match status.phase {
        Phase::Retrying => {
            let backoff = rule.job.retry.backoff.unwrap_or(BACKOFF);
            let (first, tries) = match status.unreachable {
                0 => (backoff, status.attempts.saturating_sub(status.forgiven)),
                tries => (backoff.max(LEAST_BACKOFF_UNREACHABLE), tries),
            };
            let doubled =
                tries.checked_sub(1).map_or(0, |doublings| first.0.saturating_mul(1 << doublings.min(32)));
            Some(Period(doubled).min(first.max(LONGEST_BACKOFF)))
        }
        Phase::Asking => rule.approval.as_ref()?.expires,
        Phase::Rebooting => Some(reboot_wait(rule)),
        _ => None,
    }
}

/// When a status that began at `since` runs out. A target that is not reachable gets a last try at `give_up`.
pub fn due(
    rule: &StepRule,
    status: &Status,
    since: SteadyTime,
    unreachable_since: SteadyTime,
) -> Option<SteadyTime> {
    let due = since + lasts(rule, status)?;
    Some(if status.phase == Phase::Retrying && status.unreachable > 0 {
        due.min(unreachable_since + give_up(rule))
    } else {
        due
    })
}

pub fn with_reason(status: Status, phase: Phase, reason: String) -> Status {
    let detail = Detail { reason, ..status.detail.as_deref().cloned().unwrap_or_default() }.boxed();
    Status { phase, detail, ..status }
}

/// After someone has asked for a retry, which grants a fresh set of attempts.
pub fn reopened(status: &Status) -> Status {
    let Status { serial, jobs, attempts, .. } = *status;
    Status { phase: Phase::Reopened, serial, jobs, attempts, forgiven: attempts, ..Status::default() }
}

pub fn has_rebooted(status: &Status, boot: BootId) -> bool {
    status.detail.as_ref().and_then(|detail| detail.boot).is_some_and(|then| then != boot)
}

/// Another attempt if one is left, and otherwise `last`.
fn retry_or(rule: &StepRule, status: Status, last: Phase, reason: String) -> Status {
    let phase =
        if status.attempts.saturating_sub(status.forgiven) < attempts(rule) { Phase::Retrying } else { last };
    with_reason(Status { unreachable: 0, ..status }, phase, reason)
}

pub fn did_not_reboot(rule: &StepRule, status: Status) -> Status {
    retry_or(rule, status, Phase::Failed, format!("the machine did not reboot within {}", reboot_wait(rule)))
}

/// A shutdown may well end the job that asked for it.
fn may_precede_reboot(exit: &Exit) -> bool {
    match exit {
        Exit::Code(code) => *code == 0 || ENDED_BY_SHUTDOWN.contains(code),
        Exit::Signal(_) | Exit::Vanished => true,
        Exit::NotStarted(_) | Exit::TimedOut | Exit::Silent | Exit::Stopped => false,
    }
}

pub struct Circumstances {
    pub cancelled: bool,
    pub boot: BootId,
    /// For how long the target has not been reachable.
    pub unreachable_for: Period,
}

/// `running` is the status under which the job was started.
pub fn after_job(rule: &StepRule, running: Status, result: JobResult, now: &Circumstances) -> Status {
    let JobResult { exit, outputs, tail, question, .. } = result;
    let (rebooted, boot) =
        (has_rebooted(&running, now.boot), running.detail.as_ref().and_then(|detail| detail.boot));
    let exit_code = if let Exit::Code(code) = exit { Some(code) } else { None };
    let (outputs, bad_outputs) =
        outputs.map_or_else(|reason| (Default::default(), Some(reason)), |outputs| (outputs, None));
    let question = question.filter(|_| exit_code == Some(0));
    let asks = question.is_some();
    let status = Status {
        exit_code,
        detail: Detail { reason: String::new(), tail, outputs, question, boot }.boxed(),
        ..running
    };
    let settled = |phase| Status { phase, unreachable: 0, ..status.clone() };
    let not_reachable = rule.job.retry.not_reachable.as_deref().unwrap_or(NOT_REACHABLE);

    let next = match (exit, bad_outputs) {
        // The work is done, so it is not done again; but later steps must not go on without what it meant to tell them.
        (Exit::Code(0), Some(reason)) => {
            with_reason(settled(Phase::Failed), Phase::Failed, format!("it exited with 0, but {reason}"))
        }
        (Exit::Code(0), None) if asks => settled(Phase::Asking),
        (exit, _) if rule.flow.reboots && may_precede_reboot(&exit) => {
            settled(if rebooted { Phase::Completed } else { Phase::Rebooting })
        }
        (Exit::Code(0), None) => settled(Phase::Completed),
        (Exit::Code(code), _) if not_reachable.contains(&code) => {
            let gives_up = now.unreachable_for >= give_up(rule);
            let (attempts, unreachable) =
                (status.attempts.saturating_sub(1), status.unreachable.saturating_add(1));
            let status = Status { attempts, unreachable, ..status };
            match gives_up {
                true => with_reason(
                    status,
                    Phase::Failed,
                    format!("the target was not reachable for {}", give_up(rule)),
                ),
                false => with_reason(
                    status,
                    Phase::Retrying,
                    format!("the target is not reachable (exit status {code})"),
                ),
            }
        }
        (Exit::Code(code), _) => {
            retry_or(rule, status, Phase::Failed, format!("it exited with status {code}"))
        }
        (Exit::Signal(signal), _) => {
            retry_or(rule, status, Phase::Failed, format!("it was killed by signal {signal}"))
        }
        (Exit::NotStarted(reason), _) => {
            retry_or(rule, status, Phase::Failed, format!("it could not start: {reason:.1000}"))
        }
        (Exit::TimedOut, _) => retry_or(
            rule,
            status,
            Phase::Failed,
            format!("it timed out after {}", rule.job.timeout.unwrap_or_default()),
        ),
        (Exit::Silent, _) => {
            let reason =
                format!("it hung: no output and no heartbeat for {}", rule.job.heartbeat.unwrap_or_default());
            retry_or(rule, status, Phase::Failed, reason)
        }
        (Exit::Stopped, _) if now.cancelled => {
            with_reason(status, Phase::Cancelled, "the run was cancelled".to_owned())
        }
        (Exit::Stopped, _) => {
            // Being stopped is not the job's failure, but `attempts: 1` promises at most once.
            let forgiven = status.forgiven + u32::from(attempts(rule) > 1);
            retry_or(
                rule,
                Status { forgiven, ..status },
                Phase::Interrupted,
                "it was stopped before it ended".to_owned(),
            )
        }
        (Exit::Vanished, _) => retry_or(
            rule,
            status,
            Phase::Interrupted,
            "its outcome is not known: the runner or the machine went down".to_owned(),
        ),
    };
    if now.cancelled && next.phase == Phase::Retrying {
        Status { phase: Phase::Cancelled, ..next }
    } else {
        next
    }
}
