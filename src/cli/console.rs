//! `console` and `token`: the ways in over HTTP.

use clap::Subcommand;
use serde_json::json;

use super::failure::Outcome;
use super::output::{ago, aside, or_dash, say, table};
use super::session::Session;
use crate::admin::{messages, views};
use crate::model::limits::LINK_TIME;
use crate::model::name::Name;
use crate::model::time::Period;

pub fn console(session: &mut Session) -> Outcome {
    let console = session.ask(messages::Console {})?;
    session.report(&console, |views::Console { url, fingerprint }| {
        say(url);
        aside(format!("It signs one browser in, within {}.", LINK_TIME.roughly()));
        fingerprint.iter().for_each(|it| aside(format!("The SHA-256 of the node's certificate is {it}.")));
    });
    Ok(())
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token, which acts as you at this node
    Add {
        /// A label, by which it is listed and deleted
        name: Name,
        /// It can change nothing, as for Prometheus
        #[arg(long)]
        read_only: bool,
        /// [default: until it is deleted]
        #[arg(long, value_name = "DURATION")]
        valid_for: Option<Period>,
    },
    /// List this node's tokens
    List,
    /// End one, and its event streams
    Delete {
        /// As `token list` shows it
        name: Name,
        /// Whose it is [default: yours, or else the only one of that name]
        #[arg(long, value_name = "NAME")]
        user: Option<Name>,
    },
}

impl Token {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Add { name, read_only, valid_for } => {
                let token = session.ask(messages::AddToken { name, read_only, valid_for })?;
                session.report(&json!({"token": token}), |_| say(&token));
            }
            Self::List => {
                let tokens = session.ask(messages::Tokens {})?;
                let row = |it: &views::Token| {
                    let (may, expires) =
                        (if it.read_only { "read" } else { "act" }, it.expires.map(|at| format!("{at:.0}")));
                    let user = it.user.as_ref().map_or("the owner", Name::as_str);
                    [
                        it.name.to_string(),
                        user.to_owned(),
                        may.to_owned(),
                        ago(Some(it.made)),
                        or_dash(expires),
                    ]
                };
                session.report(&tokens, |tokens| {
                    table(["NAME", "AS", "MAY", "MADE", "EXPIRES"], tokens.iter().map(row))
                });
            }
            Self::Delete { name, user } => {
                session.ask(messages::DeleteToken { name: name.clone(), user })?;
                session.report(&json!({"deleted": name}), |_| say(format!("The token {name} is deleted.")));
            }
        }
        Ok(())
    }
}
