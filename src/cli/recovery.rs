//! `backup`, `restore`, `rejoin` and `trust-data`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;

use super::agent::process;
use super::enrol::Join;
use super::failure::{Failure, Outcome};
use super::output::say;
use super::session::{Deadline, Session};
use crate::admin::messages;
use crate::engine::Refusal;
use crate::home::{Aside, Draft, Home, verify_backup};
use crate::model::grant::{Grant, Identity, Seat};
use crate::model::time::Period;

/// How long a copy tries to tell its peers that it is leaving, and how long its agent then gets to restart.
const PARTING_TIME: Period = Period::seconds(10);
const RESTART_TIME: Period = Period::seconds(90);
const RESTART_GLANCE: Duration = Duration::from_millis(20);

fn identity(session: &Session) -> Outcome<Identity> {
    session.home.identity()?.ok_or_else(|| Failure::Refused(session.not_a_node()))
}

fn say_where_the_old_node_is(aside: Option<&Path>) {
    if let Some(aside) = aside {
        say(format!(
            "The keys, settings and journal that were here are in {}. Remove that when all is well.",
            aside.display()
        ));
    }
}

#[derive(Args)]
pub struct Backup {
    /// It will hold the node's private keys
    file: PathBuf,
}

impl Backup {
    pub fn execute(self, session: &Session) -> Outcome {
        let Identity { grant, root, .. } = identity(session)?;
        let unmade = |error| {
            Failure::Refused(
                Refusal::from(error).hint("nothing was written; `outstation doctor` checks the node"),
            )
        };
        let (bytes, file) = (session.home.back_up(&self.file).map_err(unmade)?, self.file.to_string_lossy());
        let report =
            json!({"node": grant.seat.name, "file": file, "bytes": bytes, "root_key": root.is_some()});
        session.report(&report, |_| {
            let keys = if root.is_some() { "the fleet's root key" } else { "the node's private keys" };
            say(format!("{file} is a backup of {}, of {}.", grant.seat.name, ByteSize(bytes)));
            say(format!("It holds {keys}, so keep it where only you can read it."));
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Restore {
    /// What `outstation backup` wrote
    file: PathBuf,
    /// The folder holds a node: set that aside
    #[arg(long)]
    replace: bool,
}

impl Restore {
    fn check_may_replace(&self, home: &Home) -> Outcome {
        home.check_format()?;
        if self.replace || !home.is_node() {
            return Ok(());
        }
        let held = home.identity().ok().flatten().map(|it| format!("the node `{}`", it.grant.seat.name));
        let message =
            format!("{} already holds {}", home.path().display(), held.as_deref().unwrap_or("a node"));
        Err(Failure::Refused(
            Refusal::new(message).hint("add --replace to set that aside, or name another folder with --data"),
        ))
    }

    fn unpack(&self, draft: &Home) -> anyhow::Result<Seat> {
        draft.create()?;
        draft.unpack(&self.file)?;
        Ok(draft.identity()?.context("the backup holds no node")?.grant.seat)
    }

    pub fn execute(self, session: &Session) -> Outcome {
        let (home, folder) = (&session.home, session.home.path().display());
        self.check_may_replace(home)?;
        let unusable =
            |error| Failure::Usage(Refusal::from(error).hint("nothing was changed; use another backup"));
        verify_backup(&self.file).map_err(unusable)?;
        home.create()?;
        let _lock = home.lock().with_context(|| format!("cannot lock {folder}"))?.map_err(|locked| {
            let refusal = Refusal::new(format!("an agent, {}, is running in {folder}", process(&locked)));
            Failure::Refused(refusal.hint("stop it first"))
        })?;
        home.take_in_draft()?;
        self.check_may_replace(home)?;
        home.discard_draft(Draft::Backup)?;
        let seat = self
            .unpack(&home.draft(Draft::Backup))
            .inspect_err(|_| drop(home.discard_draft(Draft::Backup)))?;
        home.approve_draft(Draft::Backup)?;
        let aside = home.take_in_draft()?;
        let report = json!({
            "node": seat.name, "site": seat.site, "role": seat.role, "data": folder.to_string(),
            "replaced": aside.as_ref().map(|aside| aside.to_string_lossy()),
        });
        session.report(&report, |_| {
            say(format!("{} is restored, as the {} at site {}.", seat.name, seat.role, seat.site));
            say_where_the_old_node_is(aside.as_deref());
            say(format!(
                "See that it runs nowhere else, and start it with `outstation {}agent`. It holds unfinished work until it has synced.",
                session.data_option()
            ));
        });
        Ok(())
    }
}

/// The agent tells its peers that the copy is leaving, if it can reach one, and restarts as the new node.
fn restart_as(session: &mut Session, new: &Grant) -> Outcome {
    session.ask(messages::Part {})?;
    let sync = messages::Sync { peer: None, patience: Some(PARTING_TIME) };
    let _ = session.ask_until(sync, Deadline::after(Some(PARTING_TIME)), "");
    // It may be gone before it has answered.
    let _ = session.ask(messages::Restart {});
    let deadline = Deadline::after(Some(RESTART_TIME));
    // The name may be the old one's. Only the next agent moves the new keys in.
    while !identity(session).is_ok_and(|it| it.grant.key == new.key)
        || session.ask_until(messages::Status {}, deadline, "").is_err()
    {
        if deadline.left() == Some(Duration::ZERO) {
            let refusal = deadline.passed("the agent did not restart");
            return Err(Failure::TimedOut(refusal.hint("restart it, and it takes its new identity")));
        }
        std::thread::sleep(RESTART_GLANCE);
    }
    Ok(())
}

pub fn rejoin(session: &mut Session, join: Join) -> Outcome {
    let (home, old) = (session.home.clone(), identity(session)?.grant.seat.name);
    let (draft, earlier) = (home.draft(Draft::Token), home.asides(Aside::Replaced));
    // A whole draft is from an earlier try, which has spent the token.
    if draft.identity()?.is_none() {
        join.enrol(&Session::new(Some(draft.path().to_owned()), session.json))?;
    }
    let Some(Identity { grant, .. }) = draft.identity()? else { return Ok(()) };
    let new = &grant.seat;
    home.approve_draft(Draft::Token)?;
    let running = match home.lock().with_context(|| format!("cannot lock {}", home.path().display()))? {
        Ok(_lock) => home.take_in_draft().map(|_| false)?,
        Err(_) => restart_as(session, &grant).map(|()| true)?,
    };
    session.report(&json!({"node": new.name, "site": new.site, "role": new.role, "was": old}), |_| {
        say(format!("This copy of {old} is now {}, the {} at site {}.", new.name, new.role, new.site));
        let aside = home.asides(Aside::Replaced).into_iter().find(|aside| !earlier.contains(aside));
        say_where_the_old_node_is(aside.as_deref());
        if !running {
            say(format!("Start it with `outstation {}agent`.", session.data_option()));
            say(format!("If {old} has a clone alarm, `outstation trust-data` there ends it."));
        }
    });
    Ok(())
}

pub fn trust_data(session: &mut Session) -> Outcome {
    session.ask(messages::TrustData {})?;
    session.report(&json!({"trusted": true}), |_| say("This node goes on from the data that it holds."));
    Ok(())
}
