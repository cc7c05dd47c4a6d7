//! `secret set`, `list` and `delete`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{IsTerminal, Read};

use anyhow::Context;
use clap::Subcommand;
use console::Term;
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{ago, list, or_dash, say, table, word};
use super::session::Session;
use crate::admin::messages;
use crate::engine::Refusal;
use crate::model::limits::SECRET_BYTES;
use crate::model::name::Name;
use crate::model::secret::{Plain, variable};

#[derive(Subcommand)]
pub enum Secret {
    /// Seal the value on standard input to the nodes of these sites
    Set {
        /// As tasks list it under `secrets`
        name: Name,
        /// Where it can be used
        #[arg(long = "site", value_name = "SITE", required = true, num_args = 1..)]
        sites: Vec<Name>,
    },
    /// List them, with the nodes that can open each. No command prints a value
    List,
    /// Delete one. Work that needs it waits until it is set again
    Delete {
        /// The secret
        name: Name,
        /// Only at these sites
        #[arg(long = "site", value_name = "SITE", num_args = 1..)]
        sites: Vec<Name>,
    },
}

/// A single line loses its line end, as `echo` adds one. Several lines stay as they are, as a key file needs.
fn read_value(name: &Name) -> Outcome<Plain> {
    let mut bytes = Vec::new();
    let read = if std::io::stdin().is_terminal() {
        let terminal = Term::stderr();
        let typed =
            terminal.write_str(&format!("Value of {name}: ")).and_then(|()| terminal.read_secure_line());
        typed.map(|line| bytes = line.into_bytes())
    } else {
        std::io::stdin().take((SECRET_BYTES + "\r\n".len() + 1) as u64).read_to_end(&mut bytes).map(drop)
    };
    read.context("cannot read the value")?;
    let line = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).filter(|it| !it.contains(&b'\n'));
    Plain::new(line.unwrap_or(&bytes)).map_err(|error| {
        let hint = "give the value on standard input: `outstation secret set NAME --site SITE < FILE`";
        Failure::Usage(Refusal::new(error.to_string()).hint(hint))
    })
}

/// For `run FILE`, which takes its secrets from the command's environment.
pub fn check_lent(name: &Name) -> Outcome {
    let variable = variable(name);
    let why = match std::env::var_os(&variable).map(|value| Plain::new(value.as_encoded_bytes())) {
        Some(Ok(_)) => return Ok(()),
        Some(Err(error)) => format!("but {error}"),
        None => "which is not set".to_owned(),
    };
    let refusal = Refusal::new(format!("a file takes the secret `{name}` from {variable}, {why}"));
    Err(Failure::Usage(refusal.hint(format!("set it first, as with `export {variable}=\"$(cat FILE)\"`"))))
}

/// The secrets whose values this revoked node had, each with the sites at which one still holds.
pub fn exposed_to(session: &mut Session, node: &Name) -> Outcome<BTreeMap<Name, BTreeSet<Name>>> {
    let mut exposed: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for secret in session.ask(messages::Secrets {})?.into_iter().filter(|it| it.exposed_to.contains(node)) {
        exposed.entry(secret.name).or_default().insert(secret.site);
    }
    Ok(exposed)
}

impl Secret {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Set { name, sites } => {
                let (value, sites) = (read_value(&name)?, sites.into_iter().collect());
                let changes = session.ask(messages::SetSecret { name, sites, value })?;
                session.report(&changes, |changes| {
                    for it in changes {
                        let nodes = match it.nodes[..] {
                            [] => "where no hub or edge has joined yet".to_owned(),
                            _ => format!("for {}", list(&it.nodes)),
                        };
                        say(format!("secret {} {} at site {}, {nodes}", it.name, word(it.change), it.site));
                    }
                });
            }
            Self::List => {
                let secrets = session.ask(messages::Secrets {})?;
                session.report(&secrets, |secrets| {
                    let rows = secrets.iter().map(|it| {
                        let site = it
                            .only_for
                            .map_or(it.site.to_string(), |role| format!("{} ({role}s only)", it.site));
                        let mut holders = list(&it.sealed_to);
                        if !it.exposed_to.is_empty() {
                            holders += &format!("; known to the revoked {}", list(&it.exposed_to));
                        }
                        [
                            it.name.to_string(),
                            site,
                            ago(Some(it.set_at)),
                            or_dash(it.set_by.as_ref()),
                            holders,
                        ]
                    });
                    table(["NAME", "SITE", "SET", "BY", "SEALED TO"], rows);
                });
            }
            Self::Delete { name, sites } => {
                let sites = sites.into_iter().collect();
                let sites = session.ask(messages::DeleteSecret { name: name.clone(), sites })?;
                session.report(&json!({"name": name, "sites": sites}), |_| {
                    say(format!("secret {name} deleted at {}", list(&sites)));
                });
            }
        }
        Ok(())
    }
}
