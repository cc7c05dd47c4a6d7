//! `invite`, `admit` and `revoke`: a hub's side of who is in the fleet.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::destination::Destination;
use super::enrol::{read_word, write_word};
use super::failure::{Failure, Outcome};
use super::output::{aside, say};
use super::session::Session;
use crate::admin::messages;
use crate::engine::Refusal;
use crate::engine::authority::Vacancy;
use crate::manifest;
use crate::model::grant::{Role, Seat};
use crate::model::name::Name;
use crate::model::secret::set_command;
use crate::model::time::Period;

#[derive(Args)]
pub struct Invite {
    /// The new node's name
    #[arg(required_unless_present = "from")]
    name: Option<Name>,
    /// Its site. A relay may have several: it stands at the first, and carries the data of all
    #[arg(long, required_unless_present_any = ["from", "replaces"])]
    site: Vec<Name>,
    /// What the node may do [default: edge, or that of the node it replaces]
    #[arg(long, value_parser = PossibleValuesParser::new(Role::ALL.map(Role::as_str))
        .try_map(|word| Role::ALL.into_iter().find(|role| role.as_str() == word).ok_or("unknown role")))]
    role: Option<Role>,
    /// Revoke this dead node now, and give its targets, vote and unfinished work to the new one
    #[arg(long, value_name = "NODE")]
    replaces: Option<Name>,
    /// Invite a node for each row, and print the tokens as CSV. The columns are name, site, role and carries
    #[arg(long, value_name = "FILE.csv", conflicts_with_all = ["name", "site", "role", "replaces"])]
    from: Option<PathBuf>,
    /// For a node that never connects: it joins with `join --request`, `admit` and `join --grant`
    #[arg(long)]
    by_files: bool,
    /// For how long the token can be used
    #[arg(long, default_value = "7d", value_name = "DURATION")]
    expires: Period,
}

fn vacancy(Seat { name, site, role, carries, .. }: Seat) -> Vacancy {
    Vacancy { name, sites: [site].into_iter().chain(carries).collect(), role: Some(role), replaces: None }
}

fn as_csv(invited: &[(Seat, String)]) -> anyhow::Result<String> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["name", "site", "role", "token"])?;
    for (seat, token) in invited {
        table.write_record([seat.name.as_str(), seat.site.as_str(), seat.role.as_str(), token])?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}

impl Invite {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let Self { name, site: sites, role, replaces, from, by_files, expires } = self;
        if sites.len() > 1 && role != Some(Role::Relay) && replaces.is_none() {
            return Err(Failure::Usage(Refusal::new("only a relay can have more than one --site")));
        }
        let vacancies = match &from {
            Some(path) => manifest::roster(path)?.into_iter().map(vacancy).collect(),
            None => {
                Vec::from_iter(name.map(|name| Vacancy { name, sites, role, replaces: replaces.clone() }))
            }
        };
        let invited = session.ask(messages::Invite { vacancies, valid_for: expires, by_files })?;
        let shown = |(seat, token): &(Seat, String)| json!({"name": seat.name, "site": seat.site, "role": seat.role, "token": token});
        if let ([one], None) = (&invited[..], from) {
            session.report(&shown(one), |_| say(&one.1));
        } else {
            let table = as_csv(&invited)?;
            session.report(&Vec::from_iter(invited.iter().map(shown)), |_| say(table.trim_end()));
        }
        if let Some(old) = replaces {
            aside(format!("{old} is revoked. Its unfinished work is interrupted until you `retry` it."));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Admit {
    /// What `outstation join --request` wrote
    request: PathBuf,
    /// The file to write, for `outstation join --grant`
    grant: PathBuf,
}

impl Admit {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let (application, destination) = (read_word(&self.request)?, Destination::new(&self.grant)?);
        let admission = session.ask(messages::Admit { application })?;
        write_word(destination, &admission)?;
        let Seat { name, site, role, .. } = admission.0.claims().context("the grant is damaged")?.seat;
        session.report(&json!({"node": name, "site": site, "role": role}), |_| {
            say(format!("{name} is admitted, as the {role} at site {site}."));
            say(format!(
                "Carry {} to it, and run `outstation join TOKEN --grant FILE` there.",
                self.grant.display()
            ));
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Revoke {
    /// The node or user
    name: Name,
}

impl Revoke {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let revoke = messages::Revoke { name: self.name.clone(), only_a_user: false };
        let Some(Seat { name, site, role, .. }) = session.ask(revoke)? else {
            super::users::report_revoked(session, &self.name);
            return Ok(());
        };
        let secrets = super::secrets::exposed_to(session, &name)?;
        session.report(&json!({"revoked": name, "site": site, "role": role, "secrets": secrets}), |_| {
            say(format!(
                "{name}, the {role} at site {site}, is revoked. Each node shuts it out as it hears of this."
            ));
            if !secrets.is_empty() {
                say("It had these secrets. Change each where it is used, and then set the new value:");
            }
            for (secret, sites) in &secrets {
                say(format!("  {}", set_command(secret, sites)));
            }
        });
        Ok(())
    }
}
