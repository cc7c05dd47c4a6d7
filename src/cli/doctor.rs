//! `doctor`: what is wrong with this node, and what mends it.

use std::os::unix::fs::PermissionsExt;

use bytesize::ByteSize;
use console::style;
use serde::Serialize;

use super::failure::{Failure, Outcome};
use super::output::{count, list, one_line, say, word};
use super::session::Session;
use crate::admin::{messages, views};

const LOW_DISK: ByteSize = ByteSize::mib(256);

#[derive(Serialize)]
struct Finding {
    check: String,
    message: String,
    /// Absent if all is well.
    remedy: Option<String>,
}

fn finding(check: &str, message: String, remedy: Option<&str>) -> Finding {
    Finding { check: check.to_owned(), message, remedy: remedy.map(str::to_owned) }
}

fn of_folder(session: &Session) -> anyhow::Result<[Finding; 2]> {
    let path = session.home.path();
    let (mode, disk) = (path.metadata()?.permissions().mode() & 0o777, rustix::fs::statvfs(path)?);
    let (chmod, free) = (
        format!("chmod 700 {}", shell_words::quote(&path.to_string_lossy())),
        ByteSize(disk.f_bavail * disk.f_frsize),
    );
    Ok([
        finding(
            "permissions",
            format!("The data folder has the mode {mode:o}."),
            (mode & 0o077 != 0).then_some(&chmod),
        ),
        finding(
            "disk",
            format!("{free} is free."),
            (free < LOW_DISK).then_some("free some space, or lower `keep` in node.toml"),
        ),
    ])
}

fn of_agent(status: &views::Status) -> Vec<Finding> {
    let connected = status.peers.iter().filter(|peer| peer.connected).count();
    let unreached: Vec<_> =
        status.uplinks.iter().filter(|it| it.problem.is_some()).map(|it| &it.address).collect();
    let mut findings = vec![match unreached.is_empty() {
        true => finding(
            "peers",
            format!("Connected to {connected} of {}.", count(status.peers.len(), "peer")),
            None,
        ),
        false => finding(
            "peers",
            format!("Cannot reach {}.", list(unreached)),
            Some("check the link, then `outstation sync`"),
        ),
    }];
    findings.extend(status.resilience.iter().map(|words| finding("quorum", words.clone(), None)));
    let alarms = status.alarms.iter();
    findings.extend(
        alarms
            .map(|it| finding(&word(it.kind), it.message.clone(), Some("see Alarms in docs/operations.md"))),
    );
    findings
}

pub fn doctor(session: &mut Session) -> Outcome {
    if !session.home.is_node() {
        return Err(Failure::NoAgent(session.not_a_node()));
    }
    let mut findings = Vec::from(of_folder(session)?);
    match session.ask(messages::Status {}) {
        Ok(status) => findings.extend(of_agent(&status)),
        Err(Failure::NoAgent(refusal)) => {
            findings.push(finding("agent", refusal.message, refusal.hint.as_deref().or(Some("start it"))))
        }
        Err(failure) => return Err(failure),
    }
    session.report(&findings, |findings| {
        for Finding { check, message, remedy } in findings {
            let mark = if remedy.is_some() { style("wrong").red() } else { style("ok   ").green() };
            say(format!("{mark} {check}: {}", one_line(message)));
            remedy.iter().for_each(|remedy| say(format!("      To mend it: {}", one_line(remedy))));
        }
    });
    if findings.iter().any(|it| it.remedy.is_some()) { Err(Failure::Status(1)) } else { Ok(()) }
}
