//! Single values: names, durations, patterns and choices.

use std::num::NonZeroU32;

use jiff::tz::TimeZone;

use super::problem::{Checked, Problem, did_you_mean, quote, size};
use super::tree::Node;
use crate::model::calendar::Cron;
use crate::model::definition::{Selector, Share};
use crate::model::limits::{MESSAGE_BYTES, NAME_BYTES, VALUE_BYTES};
use crate::model::name::Name;
use crate::model::time::{Period, WallTime};

pub fn name(node: &Node) -> Checked<Name> {
    let text = node.text()?;
    text.parse().map_err(|error| {
        Problem::new(node.span, format!("{} is refused: {error}", quote(text)))
            .hint("use a name such as `store-12`")
    })
}

/// A target's type, or the name of a property or parameter.
pub fn label(node: &Node) -> Checked<String> {
    let text = node.text()?;
    if text.trim().is_empty() || text.len() > NAME_BYTES || text.contains(char::is_control) {
        return Err(node.expected("a short word").hint(format!("use 1 to {NAME_BYTES} bytes, on one line")));
    }
    Ok(text.to_owned())
}

/// Text that a job gets as an argument or in its environment.
pub fn job_text(node: &Node) -> Checked<String> {
    bounded(node, VALUE_BYTES, "put it in a file, and list that under `files`")
}

pub fn filled_job_text(node: &Node) -> Checked<String> {
    filled(node, job_text(node)?)
}

/// Text that an approval shows to a person.
pub fn message(node: &Node) -> Checked<String> {
    filled(node, bounded(node, MESSAGE_BYTES, "shorten it")?)
}

fn bounded(node: &Node, bytes: usize, hint: &str) -> Checked<String> {
    let text = node.text()?;
    if text.len() > bytes {
        return Err(Problem::new(node.span, format!("this text is longer than {}", size(bytes))).hint(hint));
    }
    Ok(text.to_owned())
}

fn filled(node: &Node, text: String) -> Checked<String> {
    if text.trim().is_empty() {
        return Err(Problem::new(node.span, "this cannot be empty").hint("give it a value"));
    }
    Ok(text)
}

pub fn flag(node: &Node) -> Checked<bool> {
    match node.text().map(str::to_ascii_lowercase).as_deref() {
        Ok("true" | "yes" | "on") => Ok(true),
        Ok("false" | "no" | "off") => Ok(false),
        _ => Err(node.expected("a switch").hint("write `true` or `false`")),
    }
}

pub fn count(node: &Node) -> Checked<NonZeroU32> {
    let count = node.text()?.parse();
    count.map_err(|_| node.expected("a count").hint(format!("write a whole number from 1 to {}", u32::MAX)))
}

pub fn choice<T: Copy>(node: &Node, choices: &[(&str, T)]) -> Checked<T> {
    let text = node.text()?;
    choices.iter().find(|(word, _)| *word == text).map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        node.expected(&format!("one of {}", words.join(", ")))
            .hint(did_you_mean(text, words).unwrap_or_else(|| "choose one of those".to_owned()))
    })
}

pub fn period(node: &Node) -> Checked<Period> {
    match period_or_zero(node)? {
        Period(0) => Err(Problem::new(node.span, "this duration cannot be zero")
            .hint("give a longer one, or leave the field out")),
        period => Ok(period),
    }
}

pub fn period_or_zero(node: &Node) -> Checked<Period> {
    let text = node.text()?;
    // The parser would read `10M` as ten months.
    if text.contains('M') {
        return Err(node.expected("a duration").hint("write `m` for minutes, or `months`"));
    }
    text.parse().map_err(|_| match text.parse::<u32>() {
        Ok(number) => Problem::new(node.span, format!("the duration {} has no unit", quote(text)))
            .hint(format!("write `{number}s` for seconds, or `{number}m` for minutes")),
        Err(_) => node.expected("a duration").hint("write it like `500ms`, `30s`, `10m`, `1h 30m` or `7d`"),
    })
}

pub fn cron(node: &Node) -> Checked<Cron> {
    const FORM: &str = "write minute, hour, day, month and weekday, like \"0 2 * * *\"; seconds may go first";
    let text = node.text()?;
    if text.split_whitespace().count() > 6 {
        return Err(node.expected("a cron pattern of five or six fields").hint(FORM));
    }
    let cron: Cron = text.parse().map_err(|error| {
        Problem::new(node.span, format!("{} is not a cron pattern: {error}", quote(text))).hint(FORM)
    })?;
    // A pattern names no year, so the verdict need not depend on this machine's clock.
    match cron.after(WallTime(0), &TimeZone::UTC) {
        Some(_) => Ok(cron),
        None => Err(Problem::new(node.span, format!("{} never occurs", quote(text)))
            .hint("check that the month has that day")),
    }
}

pub fn share(node: &Node) -> Checked<Share> {
    node.text()?.parse().map_err(|_| {
        node.expected("a share of the targets").hint("write a count such as `3`, or `0%` to `100%`")
    })
}

pub fn selector(node: &Node) -> Checked<Selector> {
    let mut selector = Selector::new();
    for entry in node.entries()? {
        if entry.node.items().is_empty() {
            return Err(Problem::new(entry.key_span, format!("{} has no value to match", quote(&entry.key)))
                .hint("give it a value, or a list of values"));
        }
        let choices = entry.node.items().iter().map(job_text).collect::<Checked<_>>()?;
        selector.insert(label(&entry.key_node())?, choices);
    }
    Ok(selector)
}
