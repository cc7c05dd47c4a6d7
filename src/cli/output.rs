//! Printing for people. Text from users, jobs and peers goes through `plain` before it reaches a terminal.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use console::{Style, measure_text_width, style};
use jiff::Timestamp;
use serde::Serialize;

use super::failure::{Failure, Outcome};
pub use crate::admin::views::word;
use crate::admin::views::{RunState, State};
use crate::engine::Refusal;
pub use crate::model::text::{one_line, plain, plain_json};
use crate::model::time::WallTime;

const GAP_COLUMNS: usize = 2;

/// All that `console` writes for our styles.
const STYLES: [&str; 7] = ["\x1b[0m", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\x1b[33m", "\x1b[36m"];

/// The last guard for text that has not been through `plain`: at worst, it is in one of our colours.
fn guarded(text: &str, coloured: bool) -> String {
    let (mut safe, mut done) = (String::with_capacity(text.len() + 1), 0);
    for (at, _) in text.match_indices('\x1b').filter(|_| coloured) {
        if let Some(style) = STYLES.into_iter().find(|style| text[at..].starts_with(style)) {
            safe.extend([&*plain(&text[done..at]), style]);
            done = at + style.len();
        }
    }
    safe + &plain(&text[done..]) + "\n"
}

static UNWRITTEN: OnceLock<std::io::Error> = OnceLock::new();

/// A reader that has gone away is no reason to fail. A full disk is, but not in the middle of a run.
pub fn note_unwritten(error: std::io::Error) {
    if error.kind() != std::io::ErrorKind::BrokenPipe {
        let _ = UNWRITTEN.set(error);
    }
}

pub fn check_written() -> Outcome {
    UNWRITTEN.get().map_or(Ok(()), |error| {
        let refusal =
            Refusal::new(format!("the command was carried out, but its output was cut short: {error}"));
        Err(Failure::Refused(refusal.hint("check where standard output goes")))
    })
}

pub fn say(text: impl Display) {
    let text = guarded(&text.to_string(), console::colors_enabled());
    std::io::stdout().write_all(text.as_bytes()).unwrap_or_else(note_unwritten);
}

pub fn aside(text: impl Display) {
    let _ =
        std::io::stderr().write_all(guarded(&text.to_string(), console::colors_enabled_stderr()).as_bytes());
}

pub fn json(value: &impl Serialize) {
    let text = plain_json(&serde_json::to_string_pretty(value).expect("views have only text keys")) + "\n";
    std::io::stdout().write_all(text.as_bytes()).unwrap_or_else(note_unwritten);
}

pub fn state(state: State) -> String {
    let colour = match state {
        State::Completed => Style::new().green(),
        State::Failed | State::Interrupted => Style::new().red(),
        State::Retrying | State::AwaitingApproval | State::Cancelled => Style::new().yellow(),
        State::Running => Style::new().cyan(),
        State::Pending | State::Waiting | State::Ready | State::Skipped => Style::new().dim(),
    };
    colour.apply_to(word(state)).to_string()
}

pub fn run_state(state: RunState) -> String {
    let colour = match state {
        RunState::Completed => Style::new().green(),
        RunState::Failed => Style::new().red(),
        RunState::Paused | RunState::Cancelled => Style::new().yellow(),
        RunState::Running => Style::new().cyan(),
        RunState::Pending => Style::new().dim(),
    };
    colour.apply_to(word(state)).to_string()
}

pub fn ago(time: Option<Timestamp>) -> String {
    match time.map(|time| crate::runner::system::wall_clock().since(WallTime::from(time))) {
        None => "never".to_owned(),
        Some(age) if age.0 < 1000 => "now".to_owned(),
        Some(age) => format!("{} ago", age.roughly()),
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Aligned columns. The last is not padded, so it may be long.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let measure = |cell: String| match cell.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        true => (cell.len(), cell),
        false => {
            let cell = cell.replace(['\n', '\t'], " ");
            (measure_text_width(&cell), cell)
        }
    };
    let header = header.map(|title| style(title).bold().to_string());
    let rows: Vec<_> = std::iter::once(header).chain(rows).map(|row| row.map(measure)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].0).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        let start = text.len();
        for ((width, cell), widest) in row.iter().zip(widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', widest - width + GAP_COLUMNS));
        }
        text.truncate(start + text[start..].trim_end().len());
        text.push('\n');
    }
    say(&text[..text.len() - 1]);
    if rows.len() == 1 && std::io::stdout().is_terminal() {
        say(style("(none)").dim());
    }
}
