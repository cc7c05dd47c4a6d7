//! A definition as a manifest again.

use serde::ser::{Serialize, Serializer};
use serde_json::{Map, Value};
use serde_saphyr::DoubleQuoted;

use super::kinds::KINDS;
use super::shape::Form;
use crate::model::definition::Kind;
use crate::model::text::{is_control, plain_json};

/// Only between double quotes can a control character be spelled out, and do blank lines at the end show.
struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.contains(|c| is_control(c) && c != '\n') || self.0.ends_with("\n\n") {
            true => DoubleQuoted(self.0).serialize(to),
            false => self.0.serialize(to),
        }
    }
}

/// Its fields in the order of their table.
struct Ordered<'a>(&'a Value, Form);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let each = |items: &'_ [Value], form, to: S| to.collect_seq(items.iter().map(|it| Ordered(it, form)));
        match (self.0, self.1) {
            (Value::Object(fields), Form::Nested(shape) | Form::TextOr(shape)) => to.collect_map(
                shape.all().filter_map(|it| Some((it.name, Ordered(fields.get(it.name)?, it.form)))),
            ),
            (Value::Array(items), Form::Sequence(shape)) => each(items, Form::Nested(shape), to),
            (Value::Array(items), Form::List(form)) => each(items, *form, to),
            (Value::Array(items), form) => each(items, form, to),
            (Value::Object(fields), form) => {
                to.collect_map(fields.iter().map(|(key, value)| (Text(key), Ordered(value, form))))
            }
            (Value::String(text), _) => Text(text).serialize(to),
            (other, _) => other.serialize(to),
        }
    }
}

fn yaml(value: &impl Serialize) -> String {
    // YAML has JSON's escapes.
    plain_json(&serde_saphyr::to_string(value).unwrap_or_default())
}

/// YAML that can be applied. What only follows from the definition, such as a group's targets, goes into comments.
pub fn print(kind: Kind, mut fields: Map<String, Value>) -> String {
    let Some((_, shape)) = KINDS.into_iter().find(|(known, _)| *known == kind) else { return yaml(&fields) };
    // To say that it is active would undo a later `disable`, and to name an inherited node would pin it.
    let inherits_node = fields.remove("inherits_node").is_some();
    fields.retain(|key, value| match value {
        Value::Bool(true) => key != "active",
        Value::Object(empty) if kind == Kind::Target => !empty.is_empty(),
        _ => !value.is_null(),
    });
    let (own, following): (Map<_, _>, Map<_, _>) = fields
        .into_iter()
        .partition(|(key, _)| shape.names().any(|name| name == key) && !(inherits_node && key == "node"));
    let mut text = yaml(&Ordered(&own.into(), Form::Nested(shape)));
    if !following.is_empty() {
        text.extend(yaml(&following).lines().map(|line| format!("# {line}\n")));
    }
    text
}
