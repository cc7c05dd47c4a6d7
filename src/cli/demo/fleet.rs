//! The demo's nodes: setting them up, commanding them, and looking at them.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::narrator::Narrator;
use super::sandbox::Sandbox;
use super::wire::Wire;
use crate::admin::messages::{Message, Ping};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::list;
use crate::cli::session::{Deadline, Session};
use crate::engine::Refusal;
use crate::model::time::Period;
use crate::model::token::Token;

pub const HUB: &str = "hub";
/// The sites of shops.yaml, with their nodes.
pub const OSLO: [&str; 3] = ["oslo-1", "oslo-2", "oslo-3"];
pub const BERGEN: &str = "bergen-1";
pub const TROMSO: &str = "tromso-1";
pub const SHOPS: [&str; 3] = ["oslo", "bergen", "tromso"];
const TILLS_PER_SHOP: usize = 3;
const SHELVES: usize = 200;

/// For any one thing to happen, on however busy a machine.
const PATIENCE: Period = Period::seconds(30);
const GLANCE: Duration = Duration::from_millis(20);
const ANY_PORT: &str = "127.0.0.1:0";

pub struct Fleet<'a> {
    pub narrator: &'a Narrator,
    sandbox: &'a mut Sandbox,
}

fn targets() -> String {
    let tills = SHOPS.iter().flat_map(|shop| (1..=TILLS_PER_SHOP).map(move |number| (*shop, "till", number)));
    let shelves = (1..=SHELVES).map(|number| ("tromso", "shelf", number));
    let rows =
        tills.chain(shelves).map(|(shop, kind, number)| format!("{shop}-{kind}-{number},{kind},{shop}\n"));
    "name,type,parent\n".to_owned() + &rows.collect::<String>()
}

impl<'a> Fleet<'a> {
    pub fn new(sandbox: &'a mut Sandbox, narrator: &'a Narrator) -> Outcome<Self> {
        let folder = &sandbox.folder;
        fs::write(folder.join("shops.yaml"), include_str!("shops.yaml"))
            .and_then(|()| fs::write(folder.join("targets.csv"), targets()))
            .and_then(|()| Ok(mknodat(CWD, folder.join("never"), FileType::Fifo, Mode::RWXU, 0)?))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { narrator, sandbox })
    }

    /// Returns the link between Tromso and the hub.
    pub fn start(&mut self) -> Outcome<Wire> {
        self.run(HUB, &format!("init --name {HUB} --site head-office --listen {ANY_PORT}"))?;
        self.sandbox.start_agent(HUB, &format!("--http {ANY_PORT}"))?;
        self.until(HUB, "an answer", Ping {}, Some)?;
        let listening = format!("--listen {ANY_PORT}");
        for node in OSLO {
            self.join(node, &self.invite(node, "oslo")?, &listening)?;
        }
        self.join(BERGEN, &self.invite(BERGEN, "bergen")?, "")?;
        let token = self.invite(TROMSO, "tromso")?;
        let hub =
            token.parse().ok().and_then(|token: Token| token.addresses.first()?.parse::<SocketAddr>().ok());
        let wire = Wire::to(hub.context("the hub has no address")?).context("cannot open a port")?;
        self.join(TROMSO, &token, &format!("--peer {}", wire.address))?;
        self.run(HUB, "apply shops.yaml")?;
        self.run(HUB, "import targets targets.csv")?;
        Ok(wire)
    }

    fn invite(&self, node: &str, site: &str) -> Outcome<String> {
        self.run(HUB, &format!("invite {node} --site {site}"))
    }

    fn join(&mut self, node: &str, token: &str, options: &str) -> Outcome {
        self.run(node, &format!("join {token} --timeout {PATIENCE} {options}"))?;
        Ok(self.sandbox.start_agent(node, "")?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.folder.join(name)
    }

    /// What jobs have written there, if anything.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn run(&self, node: &str, line: &str) -> Outcome<String> {
        self.narrator.pause(Duration::ZERO)?;
        Ok(self.sandbox.run(node, line)?)
    }

    /// Runs it where the reader sees it.
    pub fn type_in(&self, node: &str, line: &str) -> Outcome<String> {
        self.narrator.show(format!("{node}$ outstation {line}"))?;
        self.run(node, line)
    }

    pub fn ask<M: Message>(&self, node: &str, message: M) -> Outcome<M::Reply> {
        let deadline = Deadline::after(Some(PATIENCE));
        Session::new(Some(self.path(node)), false).ask_until(
            message,
            deadline,
            &format!("{node} did not answer"),
        )
    }

    /// Asks until `find` sees in the answer what the story needs. The demo fails sooner than tell of anything else.
    pub fn until<M: Message + Clone, T>(
        &self,
        node: &str,
        what: &str,
        message: M,
        mut find: impl FnMut(M::Reply) -> Option<T>,
    ) -> Outcome<T> {
        let began = Instant::now();
        while began.elapsed() < Duration::from(PATIENCE) {
            if let Some(found) = self.ask(node, message.clone()).ok().and_then(&mut find) {
                return Ok(found);
            }
            self.narrator.pause(GLANCE)?;
        }
        let logged = list(self.sandbox.last_logged(node));
        let refusal = Refusal::new(format!("the demo waited {PATIENCE} for {what} at {node}"));
        Err(Failure::Refused(refusal.hint(format!("the last line of that node's log was: {logged}"))))
    }
}
