//! The JSON Schema of a manifest, for editors. It is made from the tables that the reader follows.

use serde_json::{Map, Value, json};

use super::kinds::KINDS;
use super::shape::{Field, Form, Shape};
use crate::model::limits::NAME_BYTES;

/// Values stay as typed, so what YAML takes for a number or a switch is text too.
const TEXT: [&str; 3] = ["string", "number", "boolean"];

/// In draft 7, which editors know best. Whether names exist, and the like, only `apply` can tell.
pub fn schema() -> Value {
    let mut definitions = Definitions::default();
    let by_kind = KINDS.map(|(kind, shape)| {
        json!({"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": definitions.shape(shape)})
    });
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Outstation manifest",
        "type": "object",
        "required": ["kind", "name"],
        "properties": {"kind": {"enum": KINDS.map(|(kind, _)| kind)}},
        "allOf": by_kind,
        "definitions": definitions.0,
    })
}

#[derive(Default)]
struct Definitions(Map<String, Value>);

impl Definitions {
    fn define(&mut self, name: &str, schema: Value) -> Value {
        self.0.insert(name.to_owned(), schema);
        json!({"$ref": format!("#/definitions/{name}")})
    }

    fn shape(&mut self, shape: &Shape) -> Value {
        let properties: Map<_, _> =
            shape.all().map(|field| (field.name.to_owned(), self.field(field))).collect();
        let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
        let any_of = |names: &[&str]| match names {
            [only] => json!({"required": [only]}),
            _ => json!({"anyOf": names.iter().map(|name| json!({"required": [name]})).collect::<Vec<_>>()}),
        };
        let mut rules: Vec<Value> = shape.needs.iter().map(|names| any_of(names)).collect();
        for (index, first) in shape.rivals.iter().enumerate() {
            let later = shape.rivals[index + 1..].iter();
            rules.extend(later.map(|second| json!({"not": {"required": [first, second]}})));
        }
        if !rules.is_empty() {
            schema["allOf"] = rules.into();
        }
        let name = shape.what.trim_start_matches("a ").trim_start_matches("an ");
        self.define(&name.replace(['`', '\''], "").replace(' ', "_"), schema)
    }

    fn field(&mut self, field: &Field) -> Value {
        let blank = field.may_be_blank().then(|| json!({"type": "null"}));
        let forms: Vec<Value> = self.forms(field.form).into_iter().chain(blank).collect();
        // Draft 7 ignores what stands beside a `$ref`.
        json!({"description": field.about, if forms.len() == 1 { "allOf" } else { "anyOf" }: forms})
    }

    /// The ways in which it may be written.
    fn forms(&mut self, form: Form) -> Vec<Value> {
        let map = |values: Value| json!({"type": "object", "additionalProperties": values});
        let text = json!({"type": TEXT});
        let (name, schema) = match form {
            Form::Text => return vec![text],
            Form::Choice(choices) => return vec![json!({"enum": choices.words()})],
            Form::Whole(least, most) => {
                return vec![
                    json!({"type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": "^[0-9]+$"}),
                ];
            }
            Form::Nested(shape) => return vec![self.shape(shape)],
            Form::TextOr(shape) => return vec![self.shape(shape), text],
            Form::Sequence(shape) => {
                return vec![json!({"type": "array", "minItems": 1, "items": self.shape(shape)})];
            }
            Form::List(item) => {
                let item = self.forms(*item).remove(0);
                return vec![json!({"type": "array", "items": item}), item];
            }
            Form::Name => {
                ("name", json!({"type": TEXT, "maxLength": NAME_BYTES, "pattern": "^[^-/ ]([^/]*[^/ ])?$"}))
            }
            Form::Flag => {
                ("flag", json!({"type": ["boolean", "string"], "pattern": "^(true|false|yes|no|on|off)$"}))
            }
            Form::Number => (
                "number",
                json!({"type": ["number", "string"], "pattern": "^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$"}),
            ),
            Form::Duration => (
                "duration",
                json!({
                    "type": ["string", "integer"], "minimum": 0, "maximum": 0,
                    "pattern": "^(0|([0-9][0-9.]* *[a-zµ]+ *)+)$", "examples": ["30s", "10m", "1m 30s", "1h"],
                }),
            ),
            Form::Cron => (
                "cron",
                json!({
                    "type": "string", "pattern": r"^\s*(@[a-zA-Z]+|(\S+\s+){4,5}\S+)\s*$", "examples": ["0 2 * * *"],
                }),
            ),
            Form::Share => (
                "share",
                json!({
                    "type": ["integer", "string"], "minimum": 0,
                    "pattern": r"^([0-9]+|(100(\.0*)?|[0-9]{0,2}(\.[0-9]*)?) *%)$", "examples": ["10%", 3],
                }),
            ),
            Form::Artifact => ("artifact", json!({"type": "string", "pattern": "^[^/]+:[^/]+$"})),
            Form::Command => (
                "command",
                json!({
                    "type": ["array", "string"], "minItems": 1, "items": {"type": ["string", "number", "boolean", "null"]},
                    "pattern": r"^\S+$",
                }),
            ),
            Form::Selector => {
                ("selector", map(json!({"anyOf": [text, {"type": "array", "minItems": 1, "items": text}]})))
            }
            Form::Values => ("values", map(text)),
            Form::Declarations => ("declarations", map(json!({"anyOf": [text, {"type": "null"}]}))),
            Form::Environment => (
                "environment",
                json!({
                    "type": "object", "additionalProperties": text,
                    "propertyNames": {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$", "not": {"pattern": "^OUTSTATION_"}},
                }),
            ),
        };
        vec![self.define(name, schema)]
    }
}
