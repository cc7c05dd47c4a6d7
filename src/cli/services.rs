//! `service list`, `show` and `move`.

use clap::Subcommand;

use super::failure::Outcome;
use super::output::{ago, one_line, or_dash, say, table};
use super::session::Session;
use crate::admin::{messages, views};
use crate::model::name::Name;

#[derive(Subcommand)]
pub enum Service {
    /// List them with their holders
    List,
    /// Show one, and who has held it
    Show {
        /// The service
        name: Name,
    },
    /// Stop it in good order, and start it on another node of this site
    Move {
        /// The service
        name: Name,
        /// The next holder [default: the most preferred other node]
        #[arg(long, value_name = "NODE")]
        to: Option<Name>,
    },
}

fn holder(service: &views::Service) -> String {
    let holder = service.holders.holder.as_ref();
    holder.map_or(if service.active { "none" } else { "inactive" }.to_owned(), Name::to_string)
}

fn show(service: &views::Service) {
    say(format!(
        "{} at site {}. Holder: {} (as of {}).",
        service.name,
        service.site,
        holder(service),
        ago(service.as_of)
    ));
    service.trouble.iter().for_each(|trouble| say(format!("Trouble: {}.", one_line(trouble))));
    service.logs.iter().for_each(|logs| say(format!("Its output on this node is in {}.", one_line(logs))));
    if !service.holders.history.is_empty() {
        say("");
        let rows = service.holders.history.iter();
        table(
            ["HOLDER", "FENCE", "SINCE"],
            rows.map(|it| [it.node.to_string(), it.fence.to_string(), format!("{:.0}", it.since)]),
        );
    }
}

impl Service {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::List => {
                let services = session.ask(messages::Services { name: None })?;
                session.report(&services, |services| {
                    let row = |it: &views::Service| {
                        [
                            it.name.to_string(),
                            it.site.to_string(),
                            holder(it),
                            or_dash(it.holders.fence),
                            ago(it.as_of),
                        ]
                    };
                    table(["NAME", "SITE", "HOLDER", "FENCE", "AS OF"], services.iter().map(row));
                });
            }
            Self::Show { name } => {
                let services = session.ask(messages::Services { name: Some(name) })?;
                services.iter().for_each(|service| session.report(service, show));
            }
            Self::Move { name, to } => {
                let service = session.ask(messages::MoveService { name, to })?;
                session.report(&service, |it| say(format!("{} is now held by {}.", it.name, holder(it))));
            }
        }
        Ok(())
    }
}
