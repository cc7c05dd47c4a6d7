//! Pieces that several pages show.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;

use super::place::Place;
use crate::admin::paging::{Page, Window};
use crate::admin::views::{State, word};
use crate::model::text::plain;
use crate::model::time::{Period, WallTime};
use crate::runner::system::wall_clock;

/// In a table.
pub const ROWS: usize = 50;

/// One of the node's messages, with what it puts in backticks as code.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in plain(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn sentence(text: &str) -> Markup {
    let mut letters = text.chars();
    prose(&letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>())
}

pub fn number(count: impl ToString) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).display().si().to_string()
}

pub fn label(state: impl Serialize) -> String {
    word(state).replace('_', " ")
}

/// Its colour comes from the word.
pub fn pill(state: impl Serialize) -> Markup {
    html! { span.pill.(word(&state)) { (label(state)) } }
}

pub fn when(time: Option<Timestamp>) -> Markup {
    let Some(time) = time else { return html! { span.muted { "never" } } };
    let (now, then) = (wall_clock(), WallTime::from(time));
    html! {
        time datetime=(time) title=(time.strftime("%F %T UTC")) {
            @if then.since(now).0 >= 1000 { "in " (then.since(now).roughly()) }
            @else if now.since(then).0 < 1000 { "now" }
            @else { (now.since(then).roughly()) " ago" }
        }
    }
}

pub fn length(period: Period) -> String {
    match period.0 {
        ..1000 => format!("{} ms", period.0),
        1000..10_000 => format!("{:.1} s", period.0 as f64 / 1000.0),
        _ => period.roughly(),
    }
}

/// Until now, if it has not ended.
pub fn lasted(from: Timestamp, to: Option<Timestamp>) -> String {
    length(to.map_or_else(wall_clock, WallTime::from).since(from.into()))
}

pub fn or_dash(value: Option<impl std::fmt::Display>) -> Markup {
    html! { @match value { Some(value) => (value), None => span.muted { "–" } } }
}

/// The rectangles of a bar from 0 to `width`. What has ended comes first, and a single failure still shows.
pub fn shares(counts: &BTreeMap<State, u32>, width: f64) -> Markup {
    let total = f64::from(counts.values().sum::<u32>().max(1));
    let mut parts: Vec<_> =
        counts.iter().map(|(state, count)| (*state, (f64::from(*count) / total).max(0.01))).collect();
    parts.sort_by_key(|(state, _)| (*state != State::Completed, std::cmp::Reverse(*state)));
    let scale = width / parts.iter().map(|(_, share)| share).sum::<f64>();
    let placed = parts.iter().scan(0.0, |x, (state, share)| {
        Some((state, std::mem::replace(x, *x + share * scale), share * scale))
    });
    html! {
        @for (state, x, width) in placed {
            rect.(word(state)) x=(format!("{x:.1}")) width=(format!("{width:.1}")) height="6" {}
        }
    }
}

pub fn bar(counts: &BTreeMap<State, u32>) -> Markup {
    html! { svg.bar viewBox="0 0 1000 6" preserveAspectRatio="none" aria-hidden="true" { (shares(counts, 1000.0)) } }
}

/// A column whose title starts with `#` holds numbers.
pub fn table(titles: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll {
            table {
                thead { tr { @for title in titles { th.number[title.starts_with('#')] scope="col" { (title.trim_start_matches('#')) } } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (prose(text)) } }
}

/// `name` is the field of the query that holds the offset.
pub fn pager<T>(here: &Place, name: &str, window: Window, page: &Page<T>, things: &str) -> Markup {
    let (first, last) = (window.offset.saturating_add(1), window.offset.saturating_add(page.items.len()));
    html! {
        @if window.offset > 0 || page.next.is_some() {
            nav.pager aria-label={ "Pages of " (things) } {
                span.muted { (number(first.min(last))) "–" (number(last)) " of " (number(page.total)) " " (things) }
                @if window.offset > 0 {
                    a.button rel="prev" href=(here.with(name, window.offset.saturating_sub(window.limit))) { "Previous" }
                }
                @if let Some(next) = page.next { a.button rel="next" href=(here.with(name, next)) { "Next" } }
            }
        }
    }
}

/// It keeps the fields of the query that are named, and starts again at the first page.
pub fn search(here: &Place, hint: &str, kept: &[&str]) -> Markup {
    html! {
        form.search role="search" action=(here.path()) {
            @for name in kept { @if let Some(value) = here.text(name) { input type="hidden" name=(name) value=(value); } }
            input #search type="search" name="search" value=[here.text("search")] placeholder=(hint) aria-label=(hint);
        }
    }
}

/// Links that set one field of the query, or clear it with an empty word.
pub fn chips(here: &Place, name: &str, choices: impl IntoIterator<Item = (String, Markup)>) -> Markup {
    let start = here.without(&[name, "steps", "offset", "rows"]);
    html! {
        nav.chips aria-label={ "By " (name) } {
            @for (word, text) in choices {
                a href=(if word.is_empty() { start.clone() } else { start.with(name, &word) })
                    aria-current=[(here.text(name).unwrap_or_default() == word).then_some("true")] { (text) }
            }
        }
    }
}

pub fn facts<const N: usize>(facts: [(&str, Option<Markup>); N]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

pub fn pairs<'a>(values: impl IntoIterator<Item = (&'a String, &'a str)>) -> Markup {
    html! { @for (name, value) in values { span.pair { span.muted { (plain(name)) } " " bdi { (plain(value)) } } " " } }
}
