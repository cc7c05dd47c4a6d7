//! Printing for people. Text from users, jobs and peers goes through `plain` before it reaches a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use console::{Alignment, Style, measure_text_width, pad_str, style};
use jiff::Timestamp;
use serde::Serialize;

use crate::admin::views::{RunState, State};
use crate::model::time::WallTime;

/// Control characters are spelled out, except for line breaks and tabs.
pub fn plain(text: &str) -> Cow<'_, str> {
    let harmful = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(harmful) {
        return text.into();
    }
    let text = text.replace("\r\n", "\n");
    text.chars()
        .map(|c| if harmful(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

pub fn one_line(text: &str) -> String {
    plain(text).replace(['\n', '\t'], " ")
}

/// A reader that has gone away is no reason to fail, least of all in the middle of a run.
pub fn say(text: impl Display) {
    let _ = std::io::stdout().write_all(format!("{text}\n").as_bytes());
}

pub fn aside(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn json(value: &impl Serialize) {
    say(serde_json::to_string_pretty(value).expect("views have only text keys"));
}

/// The word that JSON has for a variant.
pub fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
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
    let header = header.map(|title| style(title).bold().to_string());
    let rows: Vec<[String; N]> = std::iter::once(header).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    say(rows.iter().map(line).collect::<Vec<_>>().join("\n"));
}
