//! Names and values that end up in a job's environment: `env`, parameters and properties.

use std::collections::{BTreeMap, HashMap};

use super::fields::Fields;
use super::problem::{Checked, Problem, did_you_mean, quote, size};
use super::source::Span;
use super::tree::{Node, Value};
use super::value;
use crate::model::calendar::{TIMEZONE_PROPERTY, time_zone};
use crate::model::definition::Values;
use crate::model::limits::PROPERTY_BYTES_PER_TARGET;
use crate::model::name::env_word;

/// The names of the parameters or properties of one thing, which must differ in the environment too.
#[derive(Default)]
pub struct Spellings(HashMap<String, (String, Span)>);

impl Spellings {
    pub fn admit(&mut self, key: &Node) -> Checked<String> {
        let name = value::label(key)?;
        let Some((other, earlier)) = self.0.insert(env_word(&name), (name.clone(), key.span)) else {
            return Ok(name);
        };
        let message = if other == name {
            format!("{} is already given", quote(&name))
        } else {
            let word = quote(&env_word(&name));
            format!("{} is {word} in a job's environment, and so is {}", quote(&name), quote(&other))
        };
        Err(Problem::new(key.span, message).earlier(earlier).hint("rename or remove one of them"))
    }
}

fn read<T>(
    fields: &Fields,
    field: &str,
    mut name: impl FnMut(&Node) -> Checked<String>,
    mut value: impl FnMut(&str, &Node) -> Checked<T>,
) -> BTreeMap<String, T> {
    let entries = fields.get(field, Node::entries).unwrap_or_default().iter();
    entries
        .take_while(|_| !fields.problems.is_full())
        .filter_map(|entry| {
            let name = fields.problems.keep(name(&entry.key_node()))?;
            Some((name, fields.problems.keep(value(&entry.key, &entry.node))?))
        })
        .collect()
}

pub fn env(fields: &Fields) -> Values {
    read(fields, "env", env_name, |_, node| value::job_text(node))
}

fn env_name(key: &Node) -> Checked<String> {
    let name = value::label(key)?;
    if name.starts_with(|c: char| c.is_ascii_digit())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        return Err(key
            .expected("the name of an environment variable")
            .hint("use letters, digits and `_`, and do not start with a digit"));
    }
    if name.starts_with("OUTSTATION_") {
        return Err(Problem::new(
            key.span,
            "names that start with `OUTSTATION_` are set by Outstation itself",
        )
        .hint("choose another name"));
    }
    Ok(name)
}

/// A workflow's parameters. One without a value has no default.
pub fn declared_params(fields: &Fields) -> BTreeMap<String, Option<String>> {
    let mut spellings = Spellings::default();
    let name = |key: &Node| {
        let name = spellings.admit(key)?;
        if name.contains('=') {
            return Err(
                Problem::new(key.span, "a parameter's name cannot contain `=`").hint("write `name: value`")
            );
        }
        Ok(name)
    };
    read(fields, "params", name, |_, node| match node.value {
        Value::Null(_) => Ok(None),
        _ => value::job_text(node).map(Some),
    })
}

/// The parameters that a schedule passes.
pub fn given_params(fields: &Fields) -> Values {
    let mut spellings = Spellings::default();
    read(fields, "params", |key| spellings.admit(key), |_, node| value::job_text(node))
}

pub fn properties(fields: &Fields) -> Values {
    let mut spellings = Spellings::default();
    let mut bytes = 0;
    read(fields, "properties", |key| spellings.admit(key), |name, node| property(name, node, &mut bytes))
}

/// One property's value. `bytes` adds up the properties of its target.
pub fn property(name: &str, node: &Node, bytes: &mut usize) -> Checked<String> {
    let text = node.text()?;
    let had_room = *bytes <= PROPERTY_BYTES_PER_TARGET;
    *bytes += name.len() + text.len();
    if had_room && *bytes > PROPERTY_BYTES_PER_TARGET {
        let message = format!("this target's properties take more than {}", size(PROPERTY_BYTES_PER_TARGET));
        return Err(Problem::new(node.span, message).hint("put long text in a file that a task lists"));
    }
    if name.eq_ignore_ascii_case(TIMEZONE_PROPERTY) && time_zone(text).is_none() {
        let database = jiff::tz::TimeZoneDatabase::bundled();
        let zones: Vec<_> = database.available().collect();
        return Err(Problem::new(node.span, format!("unknown time zone {}", quote(text)))
            .hint("use a name such as `Europe/Oslo` or `UTC`")
            .maybe_hint(did_you_mean(text, zones.iter().map(|zone| zone.as_str()))));
    }
    Ok(text.to_owned())
}
