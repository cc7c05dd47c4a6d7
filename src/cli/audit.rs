//! `audit`.

use clap::Args;

use super::failure::Outcome;
use super::output::{aside, list, one_line, or_dash, table};
use super::session::Session;
use crate::admin::{messages, views};
use crate::model::name::Name;
use crate::model::time::{Period, WallTime};
use crate::runner::system::wall_clock;

#[derive(Args)]
pub struct Audit {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<Name>,
    /// Only those that this node took
    #[arg(long)]
    node: Option<Name>,
    /// Only those that were taken at this site, or that concern it in particular
    #[arg(long)]
    site: Option<Name>,
    /// Only this command, such as apply, approve or scaleset
    #[arg(long, value_name = "COMMAND")]
    action: Option<String>,
    /// Only those about this run, by its id or its first digits
    #[arg(long)]
    run: Option<String>,
    /// Only those after this time, like 2027-01-31T08:00Z, or no older than this, like 7d
    #[arg(long, value_name = "TIME|DURATION", value_parser = since)]
    since: Option<WallTime>,
    /// At most this many of the latest
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

fn since(text: &str) -> Result<WallTime, &'static str> {
    let ago = text.parse().map(|age: Period| WallTime(wall_clock().0.saturating_sub(age.0)));
    ago.or_else(|_| text.parse::<jiff::Timestamp>().map(WallTime::from))
        .map_err(|_| "expected a duration like 7d, or a time like 2027-01-31T08:00Z")
}

fn row(act: &views::Act) -> [String; 7] {
    let failure = act.failure.as_ref().map(|failure| format!(" (failed: {failure})")).unwrap_or_default();
    [
        format!("{:.0}", act.at),
        act.user.as_ref().map_or("(owner)".to_owned(), Name::to_string),
        act.node.to_string(),
        if act.sites.len() > 2 { format!("{} sites", act.sites.len()) } else { list(&act.sites) },
        one_line(&act.action),
        or_dash(act.run.map(|run| format!("{run:.8}"))),
        one_line(&format!("{}{failure}", act.subject)),
    ]
}

impl Audit {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let (Self { user, node, site, action, run, since, limit }, mut acts) = (self, Vec::new());
        // One more tells whether the limit has cut any off.
        let (limit, run) = (limit as usize, run.map(|id| id.to_lowercase()));
        let mut query =
            messages::Audit { user, node, site, action, run, since, before: None, limit: limit + 1 };
        loop {
            let page = session.ask(query.clone())?;
            acts.extend(page.acts);
            query.before = page.next;
            if acts.len() > limit || query.before.is_none() {
                break;
            }
        }
        let more = acts.len() > limit;
        acts.truncate(limit);
        acts.reverse();
        session.report(&acts, |acts| {
            table(["WHEN", "WHO", "AT", "SITES", "ACTION", "RUN", "WHAT"], acts.iter().map(row));
            if more {
                aside(format!("These are the latest {limit}. A higher --limit shows earlier ones."));
            }
        });
        Ok(())
    }
}
