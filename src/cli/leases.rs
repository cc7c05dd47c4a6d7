//! `lease`: the table's operations, and `exec`.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use clap::Subcommand;
use serde_json::json;
use uuid::Uuid;

use super::failure::{Failure, Outcome};
use super::output::{or_dash, say, table, word};
use super::session::{Deadline, Session};
use super::signals::{STOP_SIGNALS, on_signals};
use crate::admin::messages;
use crate::engine::Refusal;
use crate::engine::lease::{Bid, Denial, LeaseView, Op, Renewal};
use crate::model::job::Guard;
use crate::model::limits::{LEASES_PER_SITE, TTL};
use crate::model::name::Name;
use crate::model::time::Period;
use crate::runner::guard::{self, Orders, Word};
use crate::runner::system::now;

/// How often a lease that another holds is asked for, and how soon a renewal that failed is tried again.
const GLANCE: Period = Period(50);
const GRACE: Period = Period::seconds(5);

#[derive(Subcommand)]
pub enum Lease {
    /// List this site's leases
    List,
    /// Take one that is free, and print its id and fence
    Acquire {
        /// The lease
        name: Name,
        /// It runs out if it is not renewed for this long
        #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = ttl)]
        ttl: Period,
        /// The id to hold it under [default: a new one]
        #[arg(long)]
        id: Option<Uuid>,
    },
    /// Start its ttl again
    Renew {
        /// The lease
        name: Name,
        /// The id that `acquire` printed
        #[arg(long)]
        id: Uuid,
    },
    /// Give it another id, under the same fence
    Change {
        /// The lease
        name: Name,
        /// The id that `acquire` printed
        #[arg(long)]
        id: Uuid,
        /// The new id, a UUID
        #[arg(long, value_name = "ID")]
        to: Uuid,
    },
    /// Let go of it, once all that acted under it has ended
    Release {
        /// The lease
        name: Name,
        /// The id that `acquire` printed
        #[arg(long)]
        id: Uuid,
    },
    /// End its renewals, without its id. It is granted again once it is released or has run out
    Break {
        /// The lease
        name: Name,
        /// It is `breaking` for this long, or until it would run out
        #[arg(long, default_value = "0s", value_name = "DURATION")]
        period: Period,
    },
    /// Wait for it, and run a command only for as long as it is held. The command gets OUTSTATION_FENCE
    Exec {
        /// The lease
        name: Name,
        /// The command is killed if the lease cannot be renewed for this long
        #[arg(long, default_value = "1200ms", value_name = "DURATION", value_parser = ttl)]
        ttl: Period,
        /// Exit with 4 if it has not been granted by then
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Period>,
        /// A program and its arguments
        #[arg(required = true, last = true)]
        command: Vec<String>,
    },
}

fn ttl(text: &str) -> Result<Period, String> {
    text.parse().ok().filter(|ttl| TTL.contains(ttl)).ok_or(format!(
        "expected a duration from {} to {}",
        TTL.start(),
        TTL.end()
    ))
}

fn bid(id: Option<Uuid>, ttl: Period) -> anyhow::Result<Bid> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    let id = id.unwrap_or(uuid::Builder::from_random_bytes(bytes).into_uuid());
    Ok(Bid { id, ttl, linger: Period(0), for_service: false })
}

fn refusal(name: &Name, denial: Denial) -> Failure {
    Failure::Refused(match denial {
        Denial::Conflict(LeaseView { state, holder, .. }) => {
            let holder = holder.map(|node| format!(" by {node}")).unwrap_or_default();
            Refusal::new(format!(
                "the lease `{name}` is {}{holder}, which does not allow that with this id",
                word(state)
            ))
        }
        Denial::Wait(pause) => Refusal::new(format!("the last holder of `{name}` may still be acting"))
            .hint(format!("try again in {pause}")),
        Denial::OverLimit => {
            Refusal::new(format!("the site has {LEASES_PER_SITE} leases")).hint("release some")
        }
    })
}

impl Lease {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let (name, op, id) = match self {
            Self::List => return list(session),
            Self::Exec { name, ttl, timeout, command } => {
                return exec(session, &name, bid(None, ttl)?, Deadline::after(timeout), command);
            }
            Self::Acquire { name, ttl, id } => {
                let bid = bid(id, ttl)?;
                (name, Op::Acquire(bid.clone()), Some(bid.id))
            }
            Self::Renew { name, id } => (name, Op::Renew(id), Some(id)),
            Self::Change { name, id, to } => (name, Op::Change { from: id, to }, Some(to)),
            Self::Release { name, id } => (name, Op::Release { id, fence: None, successor: None }, None),
            Self::Break { name, period } => (name, Op::Break(Some(period)), None),
        };
        let view = loop {
            match session.ask(messages::Lease { name: name.clone(), op: op.clone() })? {
                Err(Denial::Wait(pause)) if pause <= GLANCE => std::thread::sleep(pause.into()),
                verdict => break verdict.map_err(|denial| refusal(&name, denial))?,
            }
        };
        let mut shown = json!(view);
        shown["id"] = json!(id);
        session.report(&shown, |_| match id {
            Some(id) => say(format!(
                "{name} is leased for {} with the id {id} and the fence {}.",
                or_dash(view.ttl),
                or_dash(view.fence)
            )),
            None => say(format!("{name} is {}.", word(view.state))),
        });
        Ok(())
    }
}

fn list(session: &mut Session) -> Outcome {
    let leases = session.ask(messages::Leases {})?;
    session.report(&leases, |leases| {
        let row = |it: &LeaseView| {
            [
                it.name.to_string(),
                word(it.state),
                or_dash(it.holder.as_ref()),
                or_dash(it.fence),
                or_dash(it.ttl),
            ]
        };
        table(["NAME", "STATE", "HOLDER", "FENCE", "TTL"], leases.iter().map(row));
    });
    Ok(())
}

enum Event {
    Ended(std::io::Result<std::process::ExitStatus>),
    Signalled,
}

fn exec(session: &mut Session, name: &Name, bid: Bid, deadline: Deadline, command: Vec<String>) -> Outcome {
    let (late, message) =
        (format!("the lease `{name}` was not granted"), |op| messages::Lease { name: name.clone(), op });
    let mut was_heard = false;
    let fence = loop {
        match session.ask_until(message(Op::Acquire(bid.clone())), deadline, &late) {
            Ok(Ok(view)) => break view.fence,
            Ok(Err(Denial::OverLimit)) => return Err(refusal(name, Denial::OverLimit)),
            Ok(Err(_)) => was_heard = true,
            Err(Failure::Refused(_) | Failure::NoAgent(_)) if was_heard => {}
            Err(failure) => return Err(failure),
        }
        if deadline.left() == Some(Duration::ZERO) {
            return Err(Failure::TimedOut(deadline.passed(&late)));
        }
        std::thread::sleep(GLANCE.into());
    };
    let socket = session.home.jobs().guard_of(bid.id);
    let (guard, parent) = (Guard { patience: bid.ttl, ..Guard::default() }, std::process::id().cast_signed());
    let orders =
        serde_json::to_string(&Orders { guard, command, socket: socket.clone(), parent, grace: GRACE });
    let ((ended, events), mut child) = (mpsc::channel(), Command::new("/proc/self/exe"));
    let signalled = ended.clone();
    on_signals(&STOP_SIGNALS, move || drop(signalled.send(Event::Signalled)))?;
    child
        .arg("guard")
        .env(guard::VARIABLE, orders.context("cannot start a guard")?)
        .env("OUTSTATION_FENCE", or_dash(fence));
    guard::adopt_orphans().context("cannot start a guard")?;
    let mut child = child.spawn().context("cannot start a guard")?;
    std::thread::spawn(move || ended.send(Event::Ended(child.wait())));

    let (mut word, mut due) = (Word { deadline: Period(0), stop: false }, now().steady);
    let status = loop {
        let sent = now().steady;
        if due <= sent {
            let answer = session.ask_until(message(Op::Renew(bid.id)), Deadline::after(Some(bid.ttl)), "");
            // The agent may be restarting, and the guard keeps the deadline meanwhile.
            due = match answer.map_or(Renewal::Again(GLANCE), |it| Renewal::of(it, fence, bid.ttl, sent)) {
                Renewal::Confirmed(tenure) => {
                    word.deadline = Period(tenure.deadline().0);
                    tenure.renewal()
                }
                Renewal::Again(pause) => now().steady + pause,
                Renewal::Lost => {
                    word.stop = true;
                    now().steady + GLANCE
                }
            };
        }
        let pause = if guard::tell(&socket, word).is_ok() { due.since(now().steady) } else { Period(1) };
        match events.recv_timeout(pause.into()) {
            Ok(Event::Ended(status)) => break status.context("cannot wait for the command")?,
            Ok(Event::Signalled) => word.stop = true,
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
        }
    };
    guard::kill_orphans();
    let release = Op::Release { id: bid.id, fence, successor: None };
    let _ = session.ask_until(message(release), Deadline::after(Some(bid.ttl)), "");
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(Failure::Status(code as u8)),
        None => {
            Err(Failure::Refused(Refusal::new("the command's guard was killed, and so the command was too")))
        }
    }
}
