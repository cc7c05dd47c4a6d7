//! What a command inside a job can ask of the runner.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::framing::{self, Decoder};
use super::mark::{self, Mark};
use super::protocol;
use crate::model::id::RunnerId;
use crate::model::job::Question;
use crate::model::limits::MESSAGE_BYTES;

pub(super) const TOKEN_VARIABLE: &str = "OUTSTATION_JOB_TOKEN";
/// A question's three texts with every byte escaped, and their wrapping.
pub(super) const REQUEST_BYTES: usize = 3 * 6 * MESSAGE_BYTES + 1024;
/// Long enough for an agent to restart.
const REPLY_WAIT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub token: Uuid,
    pub call: Call,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Heartbeat,
    Ask(Question),
    Context,
    /// From the process that was to become the job's user, just before it exits with status 1.
    NotStarted(String),
}

pub(super) type Reply = Result<String, String>;

/// Tells the runner that the job is not hung.
pub fn heartbeat() -> anyhow::Result<()> {
    request(Call::Heartbeat).map(drop)
}

/// Puts a question in the job's result, in place of any earlier one.
pub fn ask(question: Question) -> anyhow::Result<()> {
    check(&question).map_err(anyhow::Error::msg)?;
    request(Call::Ask(question)).map(drop)
}

/// The agent's JSON about the job's assignment.
pub fn context() -> anyhow::Result<String> {
    request(Call::Context)
}

/// In the abstract namespace, so a job needs no access to the data folder.
pub(super) fn address(runner: RunnerId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("outstation-runner-{}", runner.0))
}

pub(super) fn check(question: &Question) -> Result<(), String> {
    let Question { message, approve_label, reject_label } = question;
    for (part, text) in
        [("message", message), ("approve label", approve_label), ("reject label", reject_label)]
    {
        if text.trim().is_empty() {
            return Err(format!("the {part} is empty; give it some text"));
        }
        if text.len() > MESSAGE_BYTES {
            return Err(format!("the {part} is {} bytes long; shorten it to {MESSAGE_BYTES}", text.len()));
        }
    }
    Ok(())
}

pub(super) fn request(call: Call) -> anyhow::Result<String> {
    let mark = std::env::var(mark::VARIABLE).ok().and_then(|text| Mark::parse(&text));
    let token = std::env::var(TOKEN_VARIABLE).ok().and_then(|text| text.parse().ok());
    let Some((mark, token)) = mark.zip(token) else {
        bail!(
            "this command works only inside a job; call it from a step's script, and keep {} and \
             {TOKEN_VARIABLE} in its environment",
            mark::VARIABLE
        );
    };
    let stream =
        UnixStream::connect_addr(&address(mark.runner)?).context("cannot reach this job's runner")?;
    stream.set_read_timeout(Some(REPLY_WAIT))?;
    framing::write(&stream, &Request { token, call }).context("cannot write to this job's runner")?;
    match Decoder::new(protocol::MESSAGE_BYTES).read::<Reply>(&stream) {
        Ok(Some(reply)) => reply.map_err(anyhow::Error::msg),
        Ok(None) => bail!("this job's runner went away before it answered"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            bail!("no answer in {} s; check that this node's agent is running", REPLY_WAIT.as_secs())
        }
        Err(error) => Err(anyhow!(error).context("cannot read from this job's runner")),
    }
}
