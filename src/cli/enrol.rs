//! `init` and `join`.

use std::fmt::Display;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::destination::Destination;
use super::failure::{Failure, Outcome};
use super::output::{list, say};
use super::session::{Deadline, Session};
use crate::actors::greeting::redeem;
use crate::engine::Refusal;
use crate::home::{Address, Config, Keys, Lock, Uplink};
use crate::model::frame::GREETING_BYTES;
use crate::model::grant::{Credential, Seat};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::time::Period;
use crate::model::token::{Admission, Application, NotWhole, Token};

/// A request or a grant.
pub fn read_word<T: FromStr<Err = NotWhole>>(path: &Path) -> Outcome<T> {
    let bad = |error: &dyn Display| Failure::Usage(Refusal::new(format!("{}: {error}", path.display())));
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(2 * GREETING_BYTES as u64).read_to_end(&mut bytes));
    read.map_err(|error| bad(&error))?;
    encoding_rs::UTF_8.decode(&bytes).0.parse().map_err(|error| bad(&error))
}

pub fn write_word(destination: Destination, word: &impl Display) -> anyhow::Result<()> {
    destination.fill(format!("{word}\n").as_bytes())
}

#[derive(Args)]
struct Addresses {
    /// Accept peers on this address, over UDP and TCP, such as 0.0.0.0:7400. Without it the node only dials out
    #[arg(long, value_name = "ADDR", value_parser = own_address)]
    listen: Option<SocketAddr>,
    /// Where others reach this node, if that is not the address it listens on
    #[arg(long, value_name = "ADDR", requires = "listen")]
    advertise: Vec<Address>,
}

fn own_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .map_err(|_| "expected an IP address and a port, like 0.0.0.0:7400; a host name goes in --advertise")
}

impl Addresses {
    fn config(self) -> Config {
        Config { listen: self.listen, advertise: self.advertise, ..Config::default() }
    }
}

/// Makes the folder, and keeps others from making it a node at the same time.
fn claim(session: &Session) -> Outcome<Lock> {
    let (home, folder) = (&session.home, session.home.path().display());
    let taken = || {
        Failure::Refused(
            Refusal::new(format!("{folder} already holds a node")).hint("name another folder with --data"),
        )
    };
    if home.is_node() {
        return Err(taken());
    }
    home.create()?;
    let lock = home.lock().with_context(|| format!("cannot lock {folder}"))?;
    let lock = lock.ok().filter(|_| !home.is_node()).ok_or_else(taken)?;
    home.clear_unfinished()?;
    Ok(lock)
}

fn announce(session: &Session, seat: &Seat, what: &str) {
    session.report(&json!({"node": seat.name, "site": seat.site, "role": seat.role, "data": session.home.path().to_string_lossy()}), |_| {
        say(format!("{} {what}, as the {} at site {}.", seat.name, seat.role, seat.site));
        say(format!("Start it with `outstation {}agent`.", session.data_option()));
    });
}

#[derive(Args)]
pub struct Init {
    /// This node's name
    #[arg(long)]
    name: Name,
    /// Its site [default: its name]
    #[arg(long)]
    site: Option<Name>,
    #[command(flatten)]
    addresses: Addresses,
}

impl Init {
    pub fn execute(self, session: &Session) -> Outcome {
        let _lock = claim(session)?;
        let site = self.site.unwrap_or_else(|| self.name.clone());
        let identity = session.home.found(self.name, site, &self.addresses.config())?;
        announce(session, &identity.grant.seat, "has founded a fleet");
        Ok(())
    }
}

#[derive(Args)]
pub struct Join {
    /// What `outstation invite` printed
    token: String,
    #[command(flatten)]
    addresses: Addresses,
    /// Dial this address, now and from then on, in place of those in the token
    #[arg(long, value_name = "ADDR")]
    peer: Vec<Address>,
    /// For a node that never connects: make its keys, and write this file for `outstation admit` at the hub
    #[arg(long, value_name = "FILE", conflicts_with_all = ["grant", "listen", "peer"])]
    request: Option<PathBuf>,
    /// Finish that with the file that `admit` wrote
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// Give up if the hub has not answered by then
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    timeout: Period,
}

fn apply(session: &Session, token: &Token, path: &Path) -> Outcome {
    let (destination, _lock) = (Destination::new(path)?, claim(session)?);
    let keys = session.home.keys_for_joining()?;
    write_word(destination, &Application::new(token, PublicKey::of(&keys.signing()?), keys.seal_key()?))?;
    session.report(&json!({"request": path.to_string_lossy()}), |_| {
        say(format!("Carry {} to the hub, and run `outstation admit FILE GRANT` there.", path.display()));
    });
    Ok(())
}

fn accept(path: &Path, token: &Token, keys: &Keys) -> Outcome<Credential> {
    let (Admission(credential), own) = (read_word(path)?, PublicKey::of(&keys.signing()?));
    let refusal = match credential.verify(&token.fleet) {
        Some(grant) if grant.key == own => return Ok(credential),
        Some(grant) => {
            Refusal::new(format!("the grant is for {}, whose keys are not in this folder", grant.seat.name))
                .hint("use the folder in which `join --request` was run")
        }
        None => Refusal::new("the grant is from another fleet than the token"),
    };
    Err(Failure::Refused(refusal))
}

fn dial(token: &Token, keys: &Keys, peers: &[Address], timeout: Period) -> Outcome<Credential> {
    let addresses: Vec<String> = peers.iter().map(Address::to_string).collect();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let redeemed = runtime
        .block_on(async { tokio::time::timeout(timeout.into(), redeem(token, keys, &addresses)).await });
    runtime.shutdown_background();
    Ok(redeemed.map_err(|_| {
        let refusal =
            Deadline::after(Some(timeout)).passed(&format!("the hub at {} did not answer", list(&addresses)));
        Failure::TimedOut(refusal.hint(
            "check that its agent runs and that UDP or TCP reaches it, or give another address with --peer",
        ))
    })??)
}

impl Join {
    pub fn execute(self, session: &Session) -> Outcome {
        self.enrol(session)?.inspect(|seat| announce(session, seat, "has joined"));
        Ok(())
    }

    /// `None` if it has only written a request.
    pub fn enrol(self, session: &Session) -> Outcome<Option<Seat>> {
        // Parsed here, because clap would repeat a secret in its complaint.
        let bad = |error: NotWhole| Failure::Usage(Refusal::new(error.to_string()));
        let token: Token = self.token.parse().map_err(bad)?;
        if let Some(path) = &self.request {
            return apply(session, &token, path).map(|()| None);
        }
        let peers = if self.peer.is_empty() {
            token.addresses.iter().filter_map(|it| it.parse().ok()).collect()
        } else {
            self.peer
        };
        if peers.is_empty() && self.grant.is_none() {
            return Err(Failure::Usage(
                Refusal::new("the token holds no usable address")
                    .hint("give the hub's with --peer HOST:PORT, or join by files with --request FILE"),
            ));
        }
        let _lock = claim(session)?;
        let keys = session.home.keys_for_joining()?;
        let credential = match &self.grant {
            Some(path) => accept(path, &token, &keys)?,
            None => dial(&token, &keys, &peers, self.timeout)?,
        };
        let config =
            Config { uplinks: peers.into_iter().map(Uplink::new).collect(), ..self.addresses.config() };
        session.home.settle(token.fleet, &credential, &config)?;
        Ok(credential.claims().map(|grant| grant.seat))
    }
}
