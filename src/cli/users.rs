//! `user add`, `list` and `revoke`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ed25519_dalek::SigningKey;
use serde_json::json;

use super::credential::CredentialFile;
use super::destination::Destination;
use super::failure::{Failure, Outcome};
use super::output::{self, ago, list, or_dash, say, table};
use super::session::Session;
use crate::admin::{messages, views};
use crate::engine::Refusal;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::user::{Person, UserRole};

#[derive(Subcommand)]
pub enum User {
    /// At a hub: make a credential and print it. It is a secret, and nothing keeps a copy
    Add {
        /// The person's name
        name: Name,
        /// What they may do
        #[arg(long, value_parser = PossibleValuesParser::new(UserRole::ALL.map(UserRole::as_str))
            .try_map(|word| UserRole::ALL.into_iter().find(|role| role.as_str() == word).ok_or("unknown role")))]
        role: UserRole,
        /// Where the role holds [default: the whole fleet]
        #[arg(long)]
        site: Vec<Name>,
        /// Write it to this new file, which only you can read
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// List the users that this node has been told of
    List,
    /// Like `revoke`, but never for a node of that name
    Revoke {
        /// The user's name
        name: Name,
    },
}

fn add(session: &mut Session, name: Name, role: UserRole, sites: Vec<Name>, out: Option<PathBuf>) -> Outcome {
    let (draft, mut secret) = (out.as_deref().map(Destination::private).transpose()?, [0; 32]);
    getrandom::fill(&mut secret).context("cannot make a key")?;
    let key = SigningKey::from_bytes(&secret);
    let person = Person { key: PublicKey::of(&key), name: name.clone(), role };
    let issued = session.ask(messages::AddUser { person, sites: sites.clone() })?;
    let file = CredentialFile::new(name.clone(), issued, &key);
    let Some((draft, path)) = draft.zip(out) else {
        output::json(&file);
        return Ok(());
    };
    let text = serde_json::to_string_pretty(&file).context("cannot write the credential")? + "\n";
    let hint = "revoke the user, and add them again";
    draft.fill(text.as_bytes()).map_err(|error| Failure::Refused(Refusal::from(error).hint(hint)))?;
    session.report(
        &json!({"user": name, "role": role, "sites": sites, "file": path.to_string_lossy()}),
        |_| {
            say(format!("{name} is {role} for {}. The credential is in {}.", place(&sites), path.display()));
        },
    );
    Ok(())
}

fn place(sites: &[Name]) -> String {
    if sites.is_empty() { "the fleet".to_owned() } else { list(sites) }
}

pub fn report_revoked(session: &Session, name: &Name) {
    session.report(&json!({"revoked": name, "role": "user"}), |_| {
        say(format!("The user {name} is revoked. Each node shuts them out as it hears of this."));
    });
}

impl User {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Add { name, role, site, out } => add(session, name, role, site, out),
            Self::List => list_users(session),
            Self::Revoke { name } => {
                let revoke = messages::Revoke { name: name.clone(), only_a_user: true };
                session.ask(revoke).map(|_| report_revoked(session, &name))
            }
        }
    }
}

fn list_users(session: &mut Session) -> Outcome {
    let users = session.ask(messages::Users {})?;
    session.report(&users, |users| {
        let row = |it: &views::User| {
            let role = if it.revoked { "revoked".to_owned() } else { it.role.to_string() };
            [it.name.to_string(), role, ago(Some(it.added)), or_dash(it.added_at.as_ref()), place(&it.sites)]
        };
        table(["NAME", "ROLE", "ADDED", "AT", "FOR"], users.iter().map(row));
    });
    Ok(())
}
