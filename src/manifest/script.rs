//! A lone script as a task.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use super::files::{Pins, file_path};
use super::job::{check_first_line, check_line_ends};
use super::problem::{Checked, Problem, quote};
use super::{Manifest, Refusal};
use crate::model::definition::{Definition, Document, File, Retry, Task};

/// One task, named after the file, that carries the file and runs it at most once.
pub fn script(path: &Path) -> Result<Manifest, Refusal> {
    let mut pins = Pins::default();
    let document = task(path, &mut pins).map_err(|problem| Refusal::new(problem, &[]))?;
    Ok(Manifest { documents: vec![document], files: pins.contents, sources: Vec::new(), places: Vec::new() })
}

fn task(path: &Path, pins: &mut Pins) -> Checked<Document> {
    let file_name = path.file_name().ok_or_else(|| {
        Problem::new(None, format!("{} is not a file", path.display())).hint("name the script itself")
    })?;
    let file = File { executable: true, ..pins.pin(path, file_path(Path::new(file_name))?)? };
    let name = file.path.as_str().parse().map_err(|error| {
        Problem::new(None, format!("a task cannot be named {}: {error}", quote(file.path.as_str())))
            .hint("rename the script")
    })?;

    let content = &pins.contents[&file.content];
    check_first_line(&file.path, content)?;
    let mut command = vec![format!("./{}", file.path.as_str())];
    if !content.starts_with(b"#!") && !content.starts_with(b"\x7fELF") {
        check_line_ends(&file.path, content)?;
        command.insert(0, "/bin/sh".to_owned());
    }
    let retry =
        Retry { attempts: Some(NonZeroU32::MIN), not_reachable: Some(Vec::new()), ..Retry::default() };
    let task = Task { command, files: vec![file], retry, ..Task::default() };
    Ok(Document { name, definition: Definition::Task(task), active: None, active_steps: BTreeMap::new() })
}
