//! `status`, `nodes`, `sync` and `trust-clock`.

use clap::Args;
use console::style;

use super::failure::Outcome;
use super::output::{ago, count, list, one_line, or_dash, say, table, word};
use super::session::{Deadline, Session};
use crate::admin::messages;
use crate::model::name::Name;
use crate::model::time::Period;

/// Without `--timeout`, `sync` gives up if it reaches no peer in this time. A transfer may take any time.
const SYNC_PATIENCE: Period = Period::seconds(20);

fn link(connected: bool) -> String {
    if connected { style("connected").green() } else { style("not connected").yellow() }.to_string()
}

pub fn status(session: &mut Session) -> Outcome {
    let status = session.ask(messages::Status {})?;
    session.report(&status, |status| {
        say(format!(
            "{} is the {} at site {} (version {}, process {}).",
            status.node, status.role, status.site, status.version, status.pid
        ));
        say(format!(
            "It has {} and {}.",
            count(status.unfinished_runs, "unfinished run"),
            count(status.jobs, "running job")
        ));
        super::site::show(status);
        if !status.peers.is_empty() {
            say("");
            let rows = status
                .peers
                .iter()
                .map(|peer| [peer.name.to_string(), link(peer.connected), ago(peer.last_contact)]);
            table(["PEER", "LINK", "LAST CONTACT"], rows);
        }
        super::uplinks::show(&status.uplinks);
        for alarm in &status.alarms {
            say(format!(
                "\n{} {}",
                style(format!("Alarm ({}):", word(alarm.kind))).red().bold(),
                one_line(&alarm.message)
            ));
        }
    });
    Ok(())
}

pub fn nodes(session: &mut Session) -> Outcome {
    let nodes = session.ask(messages::Nodes {})?;
    session.report(&nodes, |nodes| {
        let rows = nodes.iter().map(|node| {
            let version = or_dash(node.version.as_deref().map(one_line));
            [
                node.name.to_string(),
                node.site.to_string(),
                node.role.to_string(),
                version,
                ago(node.last_contact),
                or_dash(node.backlog),
            ]
        });
        table(["NAME", "SITE", "ROLE", "VERSION", "LAST CONTACT", "BACKLOG"], rows);
    });
    Ok(())
}

#[derive(Args)]
pub struct Sync {
    /// Only with this node
    #[arg(long, value_name = "NODE")]
    peer: Option<Name>,
    /// Exit with 4 if it is not done by then. Without this, exit with 1 if no peer is reached in 20 s
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
}

impl Sync {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let patience = self.timeout.is_none().then_some(SYNC_PATIENCE);
        let sync = messages::Sync { peer: self.peer.clone(), patience };
        let synced = super::bars::during_sync(session, self.peer, |session| {
            session.ask_until(sync, Deadline::after(self.timeout), "the sync did not finish")
        })?;
        session.report(&synced, |synced| match &synced.peers[..] {
            [] => say("This node has no peers."),
            peers => say(format!("In sync with {}.", list(peers))),
        });
        Ok(())
    }
}

pub fn trust_clock(session: &mut Session) -> Outcome {
    session.ask(messages::TrustClock {})?;
    session.report(&serde_json::json!({"trusted": true}), |_| {
        say("The clock is taken to be right from now on.")
    });
    Ok(())
}
