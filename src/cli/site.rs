//! `site recover` and `site remove`, and the site's part of `status`.

use clap::Subcommand;
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{list, or_dash, say};
use super::session::Session;
use crate::admin::{messages, views};
use crate::engine::Refusal;
use crate::model::name::Name;

#[derive(Subcommand)]
pub enum Site {
    /// After a majority of the voters is lost for good: found the site's group again on this node. Needs no hub
    Recover {
        /// The voters that are lost
        #[arg(long, required = true, num_args = 1.., value_name = "NODE")]
        without: Vec<Name>,
        /// You have seen that they are off. If they still run, a service can have two holders
        #[arg(long)]
        confirm_powered_off: bool,
    },
    /// Take a dead node out of the group, so that another gets its vote
    Remove {
        /// The dead node
        node: Name,
    },
}

impl Site {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Recover { confirm_powered_off: false, without } => {
                let refusal =
                    Refusal::new(format!("if {} still ran, a service could have two holders", list(without)));
                return Err(Failure::Usage(
                    refusal.hint("power them off, and then add --confirm-powered-off"),
                ));
            }
            Self::Recover { without, .. } => {
                let epoch = session.ask(messages::RecoverSite { without: without.clone() })?;
                session.report(&json!({"epoch": epoch, "without": without}), |_| {
                    say(format!("The site goes on without {}, in epoch {epoch}.", list(&without)));
                });
            }
            Self::Remove { node } => {
                session.ask(messages::RemoveMember { node: node.clone() })?;
                session
                    .report(&json!({"removed": node}), |_| say(format!("{node} has left the site's group.")));
            }
        }
        Ok(())
    }
}

pub fn show(status: &views::Status) {
    if status.voters.len() + status.learners.len() > 1 {
        let learners = Some(list(&status.learners)).filter(|it| !it.is_empty());
        let leader = or_dash(status.leader.as_ref());
        say(format!("Voters: {}. Learners: {}. Leader: {leader}.", list(&status.voters), or_dash(learners)));
    }
    status.resilience.iter().for_each(say);
    for it in &status.recoveries {
        say(format!(
            "{} recovered the site without {} at {:.0}.",
            or_dash(it.by.as_ref()),
            list(&it.without),
            it.at
        ));
    }
}
