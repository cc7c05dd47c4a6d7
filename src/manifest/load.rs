//! Finds the manifests among files and folders, and reads them as one.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::files::{Folder, Identity, Pins};
use super::problem::{Checked, Problem, Problems};
use super::source::{Source, unreadable, unwalkable};
use super::yaml::Documents;
use super::{Manifest, Places, Refusal, document};
use crate::model::definition::Document;
use crate::model::limits::DOCUMENTS_PER_APPLY;

const EXTENSIONS: &[&str] = &["yaml", "yml", "json"];
/// An editor's schema is kept beside the manifests.
const SCHEMA_ENDING: &[u8] = b".schema.json";

struct Candidate {
    path: PathBuf,
    identity: Identity,
    /// Named by the user, and so a manifest even if another lists it under `files`.
    named: bool,
}

/// Reads files, and the `.yaml`, `.yml` and `.json` files anywhere below folders.
pub fn load(paths: &[PathBuf]) -> Result<Manifest, Refusal> {
    let problems = Problems::default();
    let mut sources = Vec::new();
    let mut pins = Pins::default();

    // A file may turn out to be data only after it was read, so each keeps its problems apart until the end.
    let mut parts = Vec::new();
    let mut data = HashSet::new();
    for candidate in candidates(paths, &problems) {
        if candidate.named || !data.contains(&candidate.identity) {
            let problems = Problems::default();
            let mut documents = Vec::new();
            problems.keep(read(&candidate.path, &mut sources, &mut pins, &mut documents, &problems));
            data.extend(pins.listed.drain().filter(|listed| *listed != candidate.identity));
            parts.push((candidate, documents, problems));
        }
    }
    let mut found = Vec::new();
    for (candidate, documents, own_problems) in parts {
        if candidate.named || !data.contains(&candidate.identity) {
            found.extend(documents);
            own_problems.into_vec().into_iter().for_each(|problem| problems.add(problem));
        }
    }

    if found.is_empty() && problems.is_empty() {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        problems.add(
            Problem::new(None, format!("found no definition in {}", paths.join(", ")))
                .hint("a manifest is a .yaml, .yml or .json file whose documents have `kind` and `name`"),
        );
    }
    let used: HashSet<_> =
        found.iter().flat_map(|(document, _)| document.definition.files()).map(|file| file.content).collect();
    pins.contents.retain(|hash, _| used.contains(hash));
    Manifest::conclude(found, pins.contents, sources, problems)
}

fn read(
    path: &Path,
    sources: &mut Vec<Source>,
    pins: &mut Pins,
    found: &mut Vec<(Document, Places)>,
    problems: &Problems,
) -> Checked<()> {
    let mut documents = Documents::new(Source::read(path, sources)?, problems);
    let mut folder = Folder::of(path, pins);
    while !problems.is_full()
        && found.len() <= DOCUMENTS_PER_APPLY
        && let Some(node) = documents.read()?
    {
        found.extend(document::read(&node, &mut folder, problems));
    }
    Ok(())
}

/// Each file once, in the order given, and sorted within a folder.
fn candidates(paths: &[PathBuf], problems: &Problems) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = Vec::new();
    let mut positions = HashMap::new();
    let mut add = |path: &Path, named: bool| {
        let metadata = fs::metadata(path).map_err(|error| unreadable(path, &error));
        let Some(identity) = problems.keep(metadata).as_ref().map(Identity::from) else { return };
        let position = *positions.entry(identity).or_insert_with(|| {
            candidates.push(Candidate { path: path.to_owned(), identity, named });
            candidates.len() - 1
        });
        candidates[position].named |= named;
    };
    for path in paths {
        if !path.is_dir() {
            add(path, true);
            continue;
        }
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
            match entry {
                Ok(entry) if entry.file_type().is_file() && is_manifest(entry.path()) => {
                    add(entry.path(), false)
                }
                Ok(_) => {}
                // A broken link, such as an editor's lock, hides no manifest unless it is named like one.
                Err(error) if error.path().is_some_and(|at| is_hidden(at) && at != path) => {}
                Err(error)
                    if error.path().is_some_and(|at| at.is_symlink() && !at.exists() && !is_manifest(at)) => {
                }
                Err(error) => problems.add(unwalkable(path, &error)),
            }
        }
    }
    candidates
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let is_schema = path.as_os_str().as_encoded_bytes().ends_with(SCHEMA_ENDING);
    let has_extension =
        |known: &&str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(known));
    !is_schema && EXTENSIONS.iter().any(has_extension)
}
