//! `init`, `invite` and `join`.

use std::net::SocketAddr;

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{list, say};
use super::session::{Deadline, Session};
use crate::actors::greeting::redeem;
use crate::admin::messages;
use crate::engine::Refusal;
use crate::home::{Address, Config, Lock, Uplink};
use crate::model::grant::{Role, Seat};
use crate::model::name::Name;
use crate::model::time::Period;
use crate::model::token::{BadToken, Token};

#[derive(Args)]
struct Addresses {
    /// Accept peers on this address, over UDP and TCP, such as 0.0.0.0:7400. Without it the node only dials out
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where others reach this node, if that is not the address it listens on
    #[arg(long, value_name = "ADDR", requires = "listen")]
    advertise: Vec<Address>,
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
    lock.ok().filter(|_| !home.is_node()).ok_or_else(taken)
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
pub struct Invite {
    /// The new node's name
    name: Name,
    /// Its site. A relay may have several: it stands at the first, and carries the data of all
    #[arg(long, required = true)]
    site: Vec<Name>,
    #[arg(long, default_value = "edge", value_parser = PossibleValuesParser::new(Role::ALL.map(Role::as_str))
        .try_map(|word| Role::ALL.into_iter().find(|role| role.as_str() == word).ok_or("unknown role")))]
    role: Role,
    /// For how long the token can be used
    #[arg(long, default_value = "7d", value_name = "DURATION")]
    expires: Period,
}

impl Invite {
    pub fn execute(mut self, session: &mut Session) -> Outcome {
        let site = self.site.remove(0);
        if !self.site.is_empty() && self.role != Role::Relay {
            return Err(Failure::Usage(Refusal::new("only a relay can have more than one --site")));
        }
        let seat = Seat { name: self.name, site, role: self.role, carries: self.site };
        let token = session.ask(messages::Invite { seat, valid_for: self.expires })?;
        session.report(&json!({"token": token}), |_| say(&token));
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
    /// Give up if the hub has not answered by then
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    timeout: Period,
}

impl Join {
    pub fn execute(self, session: &Session) -> Outcome {
        // Parsed here, because clap would repeat a secret in its complaint.
        let bad = || Failure::Usage(Refusal::new(BadToken.to_string()));
        let token: Token = self.token.parse().map_err(|_| bad())?;
        let peers = if self.peer.is_empty() {
            token.addresses.iter().filter_map(|it| it.parse().ok()).collect()
        } else {
            self.peer
        };
        let addresses: Vec<String> = peers.iter().map(Address::to_string).collect();
        if addresses.is_empty() {
            return Err(Failure::Usage(
                Refusal::new("the token holds no usable address")
                    .hint("give the hub's with --peer HOST:PORT"),
            ));
        }
        let _lock = claim(session)?;
        let keys = session.home.keys_for_joining()?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
        let redeemed = runtime.block_on(async {
            tokio::time::timeout(self.timeout.into(), redeem(&token, &keys, &addresses)).await
        });
        runtime.shutdown_background();
        let credential = redeemed.map_err(|_| {
            let refusal = Deadline::after(Some(self.timeout))
                .passed(&format!("the hub at {} did not answer", list(&addresses)));
            Failure::TimedOut(refusal.hint(
                "check that its agent runs and that UDP or TCP reaches it, or give another address with --peer",
            ))
        })??;
        let config =
            Config { uplinks: peers.into_iter().map(Uplink::new).collect(), ..self.addresses.config() };
        session.home.settle(token.fleet, &credential, &config)?;
        credential.claims().iter().for_each(|grant| announce(session, &grant.seat, "has joined"));
        Ok(())
    }
}
