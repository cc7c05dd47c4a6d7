//! proto/openapi.json. Only the test that keeps that file current calls this.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Input, Operations, PREFIX, log, operations};
use crate::admin::Handle;
use crate::admin::events::Event;
use crate::admin::messages::Answer;
use crate::engine::Refusal;

struct Description {
    paths: Value,
    answers: SchemaGenerator,
}

impl Description {
    fn describe<I: Input>(&mut self, method: &Method, path: &str, summary: &str, content: Value) {
        let inline = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let mut input = I::json_schema(&mut inline.into_generator()).to_value();
        let is_required =
            |name: &str| input["required"].as_array().is_some_and(|it| it.contains(&name.into()));
        let segments: Vec<&str> =
            path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}')).collect();
        let fields = input["properties"].as_object().cloned().unwrap_or_default();
        let in_path = segments.iter().map(|name| {
            let schema = fields.get(*name).cloned().unwrap_or(json!({"type": "string"}));
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        });
        let others = fields.iter().filter(|(name, _)| !segments.contains(&name.as_str()));
        let in_query = (others.clone().filter(|_| method.is_safe()))
            .map(|(name, schema)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema}));
        let refusal = json!({"application/json": {"schema": self.answers.subschema_for::<Refusal>()}});
        let words = path.split('/').map(|part| part.trim_matches(['{', '}']));
        let mut operation = json!({
            "operationId": method.as_str().to_lowercase() + &Vec::from_iter(words).join("_"),
            "summary": summary,
            "parameters": Vec::from_iter(in_path.chain(in_query)),
            "responses": {
                "200": {"description": "Done", "content": content},
                "default": {"description": "Not done, and why", "content": refusal},
            },
        });
        if !method.is_safe() && others.clone().next().is_some() {
            let required: Vec<_> =
                others.clone().map(|(name, _)| name).filter(|name| is_required(name)).collect();
            let needed = !required.is_empty();
            input["required"] = json!(required);
            input["properties"] = others.map(|(name, schema)| (name.clone(), schema.clone())).collect();
            operation["requestBody"] =
                json!({"required": needed, "content": {"application/json": {"schema": input}}});
        }
        self.paths[path][method.as_str().to_lowercase()] = operation;
    }
}

impl Operations for Description {
    fn add<I: Input, O: Serialize + JsonSchema, F: Future<Output = Answer<O>> + Send + 'static>(
        &mut self,
        method: Method,
        path: &str,
        summary: &str,
        _: impl Fn(Handle, I) -> F + Clone + Send + Sync + 'static,
    ) {
        let content = json!({"application/json": {"schema": self.answers.subschema_for::<O>()}});
        self.describe::<I>(&method, path, summary, content);
    }
}

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut description =
        Description { paths: json!({}), answers: settings.for_serialize().into_generator() };
    operations::list(&mut description);
    let events = json!({"text/event-stream": {"schema": description.answers.subschema_for::<Event>()}});
    let summary = "Server-sent events from now on. The data of each is one JSON value";
    description.describe::<operations::Nothing>(&Method::GET, "/events", summary, events);
    description.describe::<log::Wanted>(&Method::GET, log::PATH, log::SUMMARY, json!({"text/plain": {}}));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Outstation", "version": "1"},
        "servers": [{"url": PREFIX}],
        "security": [{"token": []}],
        "paths": description.paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": description.answers.take_definitions(true),
        },
    })
}
