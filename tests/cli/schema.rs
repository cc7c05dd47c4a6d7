//! The JSON Schema says what the reader does.

use outstation::manifest;
use serde_json::{Value, json};

use crate::repository;

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read(repository("proto/manifest.schema.json")).unwrap();
    assert!(
        serde_json::from_slice(&published).is_ok_and(|published: Value| published == manifest::schema()),
        "run `cargo run -- schema > proto/manifest.schema.json`"
    );
}

#[test]
fn a_schema_beside_the_manifests_is_not_taken_for_one() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("manifest.schema.json"), manifest::schema().to_string()).unwrap();
    std::fs::write(
        folder.path().join("t.json"),
        json!({"kind": "task", "name": "t", "run": "date"}).to_string(),
    )
    .unwrap();
    assert_eq!(manifest::load(&[folder.path().to_owned()]).unwrap().documents.len(), 1);
}

/// Empty if the document is read without complaint.
fn complaints(document: &Value) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.json"), document.to_string()).unwrap();
    let outcome = manifest::load(&[folder.path().join("m.json")]);
    outcome.err().map(|refusal| refusal.render(false)).unwrap_or_default()
}

struct Walk(Value);

impl Walk {
    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        schema["$ref"].as_str().map_or(schema, |path| self.0.pointer(&path[1..]).unwrap())
    }

    /// Values that a schema allows, for all but the things that have fields.
    fn samples(&self, reference: &Value) -> Vec<Value> {
        let schema = self.resolve(reference);
        let name = reference["$ref"].as_str().and_then(|path| path.rsplit('/').next());
        match (name, schema) {
            (_, schema) if schema["enum"].is_array() => schema["enum"].as_array().unwrap().clone(),
            (_, schema) if schema["examples"].is_array() => schema["examples"].as_array().unwrap().clone(),
            (None, schema) if schema["maximum"].is_u64() => {
                vec![schema["minimum"].clone(), schema["maximum"].clone()]
            }
            (None, schema) if schema["type"] == "null" => vec![Value::Null],
            (Some("flag"), _) => vec![json!(true), json!("no")],
            (Some("number"), _) => vec![json!(0.5)],
            (Some("artifact"), _) => vec![json!("firmware:2.1")],
            (Some("command"), _) => vec![json!(["sleep", 1]), json!("true")],
            (Some("selector"), _) => vec![json!({"type": ["till", 7], "region": "north"})],
            (Some("values" | "environment"), _) => vec![json!({"KEY": 7})],
            (Some("declarations"), _) => vec![json!({"key": null})],
            _ => vec![json!(7400)],
        }
    }

    /// `place` makes a document that has this value where the schema applies.
    fn check(&self, reference: &Value, path: &str, place: &dyn Fn(Value) -> Value) {
        let schema = self.resolve(reference);
        if schema["type"] == "array" {
            return self.check(&schema["items"], path, &|item| place(json!([item])));
        }
        let Some(fields) = schema["properties"].as_object() else {
            for sample in self.samples(reference) {
                let said = complaints(&place(sample.clone()));
                assert!(!said.contains("expected") && !said.contains("has no"), "{path}: {sample}:\n{said}");
            }
            return;
        };
        let said = complaints(&place(json!({})));
        for rule in schema["allOf"].as_array().into_iter().flatten().filter(|rule| rule["not"].is_null()) {
            let needed = rule["anyOf"].get(0).unwrap_or(rule)["required"][0].as_str().unwrap();
            assert!(said.contains(&format!("`{needed}`")), "{path} does not need {needed}:\n{said}");
        }
        for (name, field) in
            fields.iter().filter(|(name, _)| !["kind", "description"].contains(&name.as_str()))
        {
            let (path, place) = (format!("{path}.{name}"), |value| {
                // Without these, the field would be refused whatever its value.
                let mut fields = match name.as_str() {
                    "when" => json!({"needs": "other"}),
                    "rolling" => json!({"upgrade": "rolling"}),
                    "stop_timeout" => json!({"stop": "true"}),
                    _ => json!({}),
                };
                fields[name] = value;
                place(fields)
            });
            let said = complaints(&place(json!({"nonsense": [[]]})));
            assert!(
                said.contains("expected") || said.contains("has no field"),
                "{path} is not read:\n{said}"
            );
            for form in field.get("allOf").unwrap_or(&field["anyOf"]).as_array().unwrap() {
                self.check(form, &path, &place);
            }
        }
    }
}

#[test]
fn the_reader_takes_each_field_in_the_form_that_the_schema_gives_and_needs_what_it_requires() {
    let walk = Walk(manifest::schema());
    for branch in walk.0["allOf"].as_array().unwrap() {
        let kind = &branch["if"]["properties"]["kind"]["const"];
        walk.check(&branch["then"], kind.as_str().unwrap(), &|mut fields| {
            fields["kind"] = kind.clone();
            fields
        });
    }
}
