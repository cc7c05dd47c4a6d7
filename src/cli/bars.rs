//! Progress bars. They are drawn only on a terminal, and leave nothing behind.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::output::{count, list};
use super::session::Session;
use crate::admin::{messages, views};
use crate::model::name::Name;

const TICK: Duration = Duration::from_millis(120);
/// How often the agent is asked how far a sync has come.
const SYNC_GLANCE: Duration = Duration::from_millis(250);
const SPINNER: &str = "{spinner:.cyan} {elapsed:.dim} {wide_msg}";
const COUNTER: &str = "{spinner:.cyan} {bar:24.cyan/dim} {pos}/{len} {elapsed:.dim} {wide_msg}";

fn look(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("━━─")
}

fn start(template: &str, message: &'static str, target: ProgressDrawTarget) -> ProgressBar {
    let bar = ProgressBar::with_draw_target(Some(1), target);
    let bar = bar.with_style(look(template)).with_message(message).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK);
    }
    bar
}

pub fn bytes(what: &'static str, bytes: u64) -> ProgressBar {
    let template = "{msg} {bar:24.cyan/dim} {bytes}/{total_bytes} {bytes_per_sec:.dim}";
    let bar = start(template, what, ProgressDrawTarget::stderr());
    bar.set_length(bytes);
    bar
}

/// On standard output, below the lines of the run.
pub fn run() -> Option<ProgressBar> {
    Some(start(COUNTER, "", ProgressDrawTarget::stdout())).filter(|bar| !bar.is_hidden())
}

/// For work of which the agent tells nothing until it is done.
pub fn during<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let bar = start(SPINNER, what, ProgressDrawTarget::stderr());
    let outcome = work();
    bar.finish_and_clear();
    outcome
}

/// Counts the records that have yet to cross, in both directions, while `sync` waits.
pub fn during_sync<T>(session: &mut Session, only: Option<Name>, sync: impl FnOnce(&mut Session) -> T) -> T {
    let bar = start(SPINNER, "Dialling", ProgressDrawTarget::stderr());
    let (_syncing, done) = mpsc::channel::<()>();
    if !bar.is_hidden() {
        let (bar, mut session) = (bar.clone(), session.another());
        std::thread::spawn(move || {
            let mut most = 0;
            while done.recv_timeout(SYNC_GLANCE) == Err(RecvTimeoutError::Timeout)
                && let Ok(mut peers) = session.ask(messages::Nodes {})
            {
                peers.retain(|it| it.awaited.is_some() && only.as_ref().is_none_or(|only| *only == it.name));
                show_sync(&bar, &peers, &mut most);
            }
        });
    }
    let outcome = sync(session);
    bar.finish_and_clear();
    outcome
}

/// `most` is the largest number of records that were left.
fn show_sync(bar: &ProgressBar, peers: &[views::Node], most: &mut u64) {
    let left = peers.iter().flat_map(|it| [it.backlog, it.awaited]).flatten().fold(0, u64::saturating_add);
    *most = left.max(*most);
    let whom =
        if peers.len() > 2 { count(peers.len(), "peer") } else { list(peers.iter().map(|it| &it.name)) };
    let (template, message) = match left {
        _ if peers.is_empty() => (SPINNER, "Dialling".to_owned()),
        0 => (SPINNER, format!("Syncing files with {whom}")),
        _ => (COUNTER, format!("Syncing records with {whom}")),
    };
    bar.set_style(look(template));
    bar.set_length(*most);
    bar.set_position(*most - left);
    bar.set_message(message);
}
