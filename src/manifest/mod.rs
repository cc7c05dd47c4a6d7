//! YAML and CSV in, checked definitions out.
//!
//! Everything that needs no agent is checked here, and a reader goes on after a problem so that one
//! refusal can show several. What only an agent can know comes back through [`Manifest::refuse`].

mod document;
mod fields;
mod files;
mod job;
// Tables, with a line for each field.
#[rustfmt::skip]
mod kinds;
mod load;
mod needs;
mod print;
mod problem;
mod refusal;
mod roster;
mod scaleset;
mod schema;
mod script;
mod service;
mod shape;
mod source;
mod spreadsheet;
mod table;
mod tree;
mod value;
mod variables;
mod workflow;
mod yaml;

use std::collections::{BTreeMap, HashMap};

pub use load::load;
pub use print::print;
pub use refusal::Refusal;
pub use roster::roster;
pub use schema::schema;
pub use script::script;
pub use spreadsheet::import_targets;

use crate::model::definition::Document;
use crate::model::edit::Namespace;
use crate::model::fault::{Fault, Spot};
use crate::model::id::Hash;
use crate::model::limits::DOCUMENTS_PER_APPLY;
use problem::{Problem, Problems, quote};
use source::{Source, Span};

/// Definitions that passed every check that needs no agent, and the content of their files.
#[derive(Debug)]
pub struct Manifest {
    pub documents: Vec<Document>,
    pub files: BTreeMap<Hash, Vec<u8>>,
    sources: Vec<Source>,
    /// One for each document.
    places: Vec<Places>,
}

/// Where the fields that an agent may find fault with were written.
#[derive(Debug)]
struct Places {
    name: Span,
    others: Vec<(Spot, Span)>,
}

impl Manifest {
    /// Points an agent's findings at the text that caused them.
    pub fn refuse(&self, faults: &[Fault]) -> Refusal {
        let problems = Problems::default();
        for fault in faults.iter().take_while(|_| !problems.is_full()) {
            let span = self.places.get(fault.document).map(|places| {
                let other = places.others.iter().find(|(spot, _)| *spot == fault.spot);
                other.map_or(places.name, |(_, span)| *span)
            });
            problems.add(Problem::new(span, &fault.message).maybe_hint(fault.hint.as_ref()));
        }
        Refusal::new(problems, &self.sources)
    }

    /// The checks that span documents, and then the verdict.
    fn conclude(
        found: Vec<(Document, Places)>,
        files: BTreeMap<Hash, Vec<u8>>,
        sources: Vec<Source>,
        problems: Problems,
    ) -> Result<Self, Refusal> {
        if let Some((_, places)) = found.get(DOCUMENTS_PER_APPLY) {
            let message = format!("there are more than {DOCUMENTS_PER_APPLY} definitions");
            problems
                .add(Problem::new(places.name, message).hint("split them, and apply each part by itself"));
        }
        let mut seen = HashMap::with_capacity(found.len());
        for (document, places) in found.iter().take_while(|_| !problems.is_full()) {
            let kind = document.definition.kind();
            let namespace = Namespace::from(kind);
            if let Some((first_kind, first)) = seen.insert((namespace, &document.name), (kind, places.name)) {
                let hint = if first_kind == kind {
                    "rename or remove one of them"
                } else {
                    "tasks and workflows share their names, so rename one of them"
                };
                let message = format!("{first_kind} {} is already defined", quote(document.name.as_str()));
                problems.add(Problem::new(places.name, message).earlier(first).hint(hint));
            }
        }
        if !problems.is_empty() {
            return Err(Refusal::new(problems, &sources));
        }
        let (documents, places) = found.into_iter().unzip();
        Ok(Self { documents, files, sources, places })
    }
}
