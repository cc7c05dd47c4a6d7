//! `apply`, `import`, `get`, `delete`, `enable` and `disable`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::output::{count, list, one_line, say, table, word};
use super::session::Session;
use crate::admin::messages::{self, Content};
use crate::admin::views::{self, Applied, Change};
use crate::engine::Refusal;
use crate::manifest::{self, Manifest};
use crate::model::definition::Kind;
use crate::model::name::{BadName, Name};

/// An `apply` with more definitions than this is summed up.
const CHANGES_LISTED: usize = 40;

fn kind(text: &str) -> Result<Kind, String> {
    let singular = text.strip_suffix('s').unwrap_or(text);
    Kind::ALL
        .into_iter()
        .find(|kind| kind.as_str().eq_ignore_ascii_case(singular))
        .ok_or_else(|| format!("expected one of {}", list(Kind::ALL)))
}

pub fn schema() -> Outcome {
    super::output::json(&manifest::schema());
    Ok(())
}

pub fn contents(manifest: &mut Manifest) -> Vec<Content> {
    std::mem::take(&mut manifest.files).into_values().map(Content).collect()
}

pub fn send(session: &mut Session, manifest: &mut Manifest, dry_run: bool) -> Outcome<Vec<Applied>> {
    let apply = messages::Apply {
        documents: std::mem::take(&mut manifest.documents),
        files: contents(manifest),
        dry_run,
    };
    Ok(session.ask(apply)?.map_err(|faults| manifest.refuse(&faults))?)
}

fn apply(session: &mut Session, mut manifest: Manifest, dry_run: bool) -> Outcome {
    let applied = send(session, &mut manifest, dry_run)?;
    session.report(&applied, |applied| {
        let mut counts: BTreeMap<(Kind, Change), usize> = BTreeMap::new();
        for Applied { kind, name, change, replaces_edits_at, .. } in applied {
            match &replaces_edits_at[..] {
                [] if applied.len() > CHANGES_LISTED => *counts.entry((*kind, *change)).or_default() += 1,
                [] => say(format!("{kind} {name} {}", word(change))),
                sites => say(format!(
                    "{kind} {name} {}, which replaces the edit made at {}",
                    word(change),
                    list(sites)
                )),
            }
        }
        for ((kind, change), number) in counts {
            say(format!("{} {}", count(number, kind.as_str()), word(change)));
        }
        applied
            .iter()
            .filter_map(|it| it.resilience.as_ref())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .for_each(say);
        if dry_run {
            say("That was a dry run: nothing has changed.");
        }
    });
    Ok(())
}

#[derive(Args)]
pub struct Apply {
    /// Manifest files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check them and say what would change
    #[arg(long)]
    dry_run: bool,
}

impl Apply {
    pub fn execute(self, session: &mut Session) -> Outcome {
        apply(session, manifest::load(&self.paths)?, self.dry_run)
    }
}

#[derive(Clone, ValueEnum)]
enum Importable {
    #[value(alias = "target")]
    Targets,
}

#[derive(Args)]
pub struct Import {
    /// What the rows are
    what: Importable,
    /// A CSV file with the columns name, type, parent and node; the others become properties
    file: PathBuf,
    /// Check it and say what would change
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let Importable::Targets = self.what;
        apply(session, manifest::import_targets(&self.file)?, self.dry_run)
    }
}

#[derive(Args)]
pub struct Get {
    /// target, group, task, workflow, schedule, service, client, scaleset or artifact
    #[arg(value_parser = kind)]
    kind: Kind,
    /// Print this one, as a manifest
    name: Option<Name>,
}

/// A field in a few words.
fn brief(definition: &views::Definition, field: &str) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fields = &definition.fields;
    one_line(&match fields.get(field).or_else(|| fields.get("instance")?.get(field)) {
        None | Some(Value::Null) => String::new(),
        Some(Value::Array(items)) if field == "command" => {
            items.iter().map(text).collect::<Vec<_>>().join(" ")
        }
        Some(Value::Array(items)) => items.len().to_string(),
        Some(Value::Object(pairs)) => list(pairs.iter().map(|(key, value)| format!("{key}={}", text(value)))),
        Some(value) => text(value),
    })
}

fn listing<const N: usize>(definitions: &[views::Definition], header: [&str; N]) {
    let row = |definition: &views::Definition| {
        header.map(|title| match title {
            "SITE" => definition.site.as_ref().map(Name::to_string).unwrap_or_default(),
            "NAME" => definition.site.as_ref().filter(|_| !header.contains(&"SITE")).map_or_else(
                || definition.name.to_string(),
                |site| format!("{} (at {site})", definition.name),
            ),
            "ACTIVE" => if definition.active { "yes" } else { "no" }.to_owned(),
            "RUNS" => {
                console::truncate_str(&(brief(definition, "run") + &brief(definition, "command")), 70, "…")
                    .into_owned()
            }
            "ROOTS" => {
                ["target", "group", "service", "scaleset"].map(|field| brief(definition, field)).concat()
            }
            field => brief(definition, &field.to_lowercase()),
        })
    };
    table(header, definitions.iter().map(row));
}

impl Get {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let found = session.ask(messages::Get { kind: self.kind, name: self.name.clone() })?;
        if let Some(one) = self.name.and(found.first()) {
            session.report(one, |one| {
                if let Value::Object(fields) = json!(one) {
                    let text = manifest::print(one.kind, fields);
                    say(text.strip_suffix('\n').unwrap_or(&text));
                }
            });
            return Ok(());
        }
        session.report(&found, |found| match self.kind {
            Kind::Target => listing(found, ["NAME", "TYPE", "PARENT", "NODE", "ACTIVE", "PROPERTIES"]),
            Kind::Group => listing(found, ["NAME", "TARGETS", "ACTIVE", "SELECT"]),
            Kind::Task => listing(found, ["NAME", "ACTIVE", "RUNS"]),
            Kind::Workflow => listing(found, ["NAME", "STEPS", "ACTIVE", "PARAMS"]),
            Kind::Schedule => listing(found, ["NAME", "CRON", "WORKFLOW", "ROOTS", "ACTIVE"]),
            Kind::Service => listing(found, ["NAME", "SITE", "ACTIVE", "RUNS"]),
            Kind::Client => listing(found, ["NAME", "SERVICE", "ACTIVE", "FORWARD"]),
            Kind::Scaleset => listing(found, ["NAME", "SITE", "CAPACITY", "IMAGE", "RUNS"]),
            Kind::Artifact => listing(found, ["NAME", "BYTES", "CONTENT"]),
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Delete {
    /// target, group, task, workflow, schedule, service, client, scaleset or artifact
    #[arg(value_parser = kind)]
    kind: Kind,
    /// For an artifact: NAME:VERSION
    name: Name,
}

impl Delete {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let Self { kind, name } = self;
        session.ask(messages::Delete { kind, name: name.clone() })?;
        session.report(&json!({"kind": kind, "name": name, "change": "deleted"}), |_| {
            say(format!("{kind} {name} deleted"))
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Switch {
    /// target, group, task, workflow, step, schedule, service or client
    kind: String,
    /// For a step: WORKFLOW/STEP
    name: String,
}

impl Switch {
    pub fn execute(self, session: &mut Session, on: bool) -> Outcome {
        let usage = |message: String| Failure::Usage(Refusal::new(message));
        let name = |text: &str| text.parse::<Name>().map_err(|error: BadName| usage(error.to_string()));
        let switch = match (self.kind.as_str(), self.name.split_once('/')) {
            ("step", Some((workflow, step))) => {
                messages::Switch { kind: Kind::Workflow, name: name(workflow)?, step: Some(name(step)?), on }
            }
            ("step", None) => {
                return Err(usage("name a step with its workflow, as WORKFLOW/STEP".to_owned()));
            }
            (other, _) => {
                let kind = kind(other)
                    .map_err(|expected| usage(format!("`{other}` is no kind: {expected}, step")))?;
                messages::Switch { kind, name: name(&self.name)?, step: None, on }
            }
        };
        session.ask(switch)?;
        session.report(&json!({"kind": self.kind, "name": self.name, "active": on}), |_| {
            say(format!("{} {} {}", self.kind, self.name, if on { "enabled" } else { "disabled" }));
        });
        Ok(())
    }
}
