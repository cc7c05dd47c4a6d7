//! The fields that a task and a step share, and the check that their program will be there.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU8;

use super::fields::Fields;
use super::files::Folder;
use super::kinds::RETRY;
use super::problem::{Checked, Problem, Problems, quote};
use super::source::Span;
use super::tree::{Node, Value};
use super::{value, variables};
use crate::model::artifact::Label;
use crate::model::definition::{File, FilePath, Retry, Task};
use crate::model::limits::{ARTIFACTS_PER_JOB, SECRETS_PER_JOB};
use crate::model::name::Name;

/// Reads the jobs that share one working folder: a task alone, or the steps of a workflow.
pub struct WorkingFolder<'a, 'b> {
    folder: &'a mut Folder<'b>,
    programs: Vec<(FilePath, Span)>,
    incomplete: bool,
}

impl<'a, 'b> WorkingFolder<'a, 'b> {
    pub fn new(folder: &'a mut Folder<'b>) -> Self {
        Self { folder, programs: Vec::new(), incomplete: false }
    }

    pub fn files(&mut self, fields: &Fields) -> Vec<File> {
        let listing = self.folder.listing(fields);
        self.incomplete |= listing.incomplete;
        listing.files
    }

    pub fn job(&mut self, fields: &Fields) -> Task {
        Task { lease: fields.get("lease", value::name), ..self.setting(fields) }
    }

    /// Shell text that runs with the files and in the folder of `job`.
    pub fn script(&mut self, fields: &Fields, key: &str, job: &Task) -> Option<String> {
        let task = Task { run: fields.get(key, run), dir: job.dir.clone(), ..Task::default() };
        self.note_program(&task, fields.node(key), fields.problems);
        task.run
    }

    fn note_program(&mut self, task: &Task, node: Option<&Node>, problems: &Problems) {
        if let Some(node) = node
            && let Some(Some(path)) = problems.keep(relative_program(task, node.span))
        {
            self.programs.push((path, node.span));
        }
    }

    /// All but a lease.
    pub fn setting(&mut self, fields: &Fields) -> Task {
        let task = Task {
            run: fields.get("run", run),
            command: fields.get("command", command).unwrap_or_default(),
            files: self.files(fields),
            env: variables::env(fields),
            dir: fields.get("dir", value::filled_job_text),
            timeout: fields.get("timeout", value::period),
            heartbeat: fields.get("heartbeat", value::period),
            retry: fields.nested("retry", &RETRY).map(|fields| retry(&fields)).unwrap_or_default(),
            artifacts: variable_list(fields, "artifacts", ARTIFACTS_PER_JOB, label, Label::name),
            lease: None,
            secrets: variable_list(fields, "secrets", SECRETS_PER_JOB, value::name, Name::as_str),
            user: fields.get("user", value::name),
        };
        self.note_program(
            &task,
            fields.items("command").next().or_else(|| fields.node("run")),
            fields.problems,
        );
        task
    }

    /// Checks that each program is among `files`, and makes it executable wherever it is listed.
    pub fn check_programs<'f>(self, files: impl Iterator<Item = &'f mut File>, problems: &Problems) {
        let programs: BTreeSet<&FilePath> = self.programs.iter().map(|(path, _)| path).collect();
        let mut found = BTreeMap::new();
        for file in files.filter(|file| programs.contains(&file.path)) {
            file.executable = true;
            found.insert(&file.path, file.content);
        }
        for (path, span) in &self.programs {
            let content = found.get(path).map(|hash| &self.folder.pins.contents[hash]);
            match content {
                Some(content) => {
                    problems.keep(check_first_line(path, content).map_err(|problem| problem.at(*span)));
                }
                None if self.incomplete => {}
                None => {
                    let path = quote(path.as_str());
                    problems.add(
                        Problem::new(*span, format!("the program {path} is not among the files")).hint(
                            format!(
                                "list {path} under `files`; if an earlier step makes it, use `run: exec ./…`"
                            ),
                        ),
                    );
                }
            }
        }
    }
}

/// Each arrives in a variable that is named after it, so no two may share a name.
fn variable_list<T>(
    fields: &Fields,
    key: &str,
    most: usize,
    read: fn(&Node) -> Checked<T>,
    name: fn(&T) -> &str,
) -> Vec<T> {
    let (mut spellings, mut count) = (variables::Spellings::default(), 0);
    fields.list(key, |node| {
        let item = read(node)?;
        count += 1;
        if count == most + 1 {
            return Err(Problem::new(node.span, format!("a job can have at most {most} {key}"))
                .hint("put several together in one"));
        }
        spellings.admit(&Node::scalar(name(&item), node.span))?;
        Ok(item)
    })
}

pub fn label(node: &Node) -> Checked<Label> {
    let hint = "write it like \"firmware:2.1\", with no space after the colon";
    node.text()
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| node.expected("NAME:VERSION").hint(hint))
}

fn run(node: &Node) -> Checked<String> {
    if let Value::List(_) = node.value {
        return Err(node
            .expected("shell text")
            .hint("use `command` for a list of arguments, or put text that starts with `[` in quotes"));
    }
    value::filled_job_text(node)
}

fn command(node: &Node) -> Checked<Vec<String>> {
    let is_shell_text = matches!(&node.value, Value::Text(text) if text.contains(char::is_whitespace));
    let Some((program, arguments)) = node.items().split_first().filter(|_| !is_shell_text) else {
        return Err(node
            .expected("a program and its arguments")
            .hint("write `command: [program, argument]`, or use `run` for shell text"));
    };
    let arguments = arguments.iter().map(|argument| match &argument.value {
        Value::Null(spelling) if !spelling.is_empty() => Ok(spelling.to_string()),
        _ => value::job_text(argument),
    });
    std::iter::once(value::filled_job_text(program)).chain(arguments).collect()
}

fn retry(fields: &Fields) -> Retry {
    let status = |node: &Node| {
        let status = node.text()?.parse().map(NonZeroU8::get);
        status.map_err(|_| node.expected("an exit status").hint("write a number from 1 to 255"))
    };
    Retry {
        attempts: fields.get("attempts", value::count),
        backoff: fields.get("backoff", value::period_or_zero),
        not_reachable: fields.node("not_reachable").map(|_| fields.list("not_reachable", status)),
        give_up: fields.get("give_up", value::period),
    }
}

/// Where the program must be in the working folder, if `command` or the first word of `run` says so.
fn relative_program(task: &Task, span: Span) -> Checked<Option<FilePath>> {
    let Some(program) = task.local_program() else { return Ok(None) };
    task.relative_program().map(Some).ok_or_else(|| {
        Problem::new(span, format!("the program {} cannot be among the files", quote(program)))
            .hint("name it, and `dir`, without `..`; or give an absolute path")
    })
}

/// Catches what Windows editors do to a `#!` line, for which the kernel's error names no cause.
pub fn check_first_line(path: &FilePath, content: &[u8]) -> Checked<()> {
    if content.starts_with("\u{feff}#!".as_bytes()) {
        let message =
            format!("{} has a byte order mark before its `#!`, so it cannot start", quote(path.as_str()));
        return Err(Problem::new(None, message).hint("save it as UTF-8 without a BOM"));
    }
    if content.starts_with(b"#!") { check_line_ends(path, content) } else { Ok(()) }
}

pub fn check_line_ends(path: &FilePath, content: &[u8]) -> Checked<()> {
    if content.iter().find(|byte| matches!(byte, b'\r' | b'\n')) == Some(&b'\r') {
        let message = format!("{} has Windows (CRLF) line ends, so it cannot run", quote(path.as_str()));
        return Err(
            Problem::new(None, message).hint("save it with LF line ends, for example with `dos2unix`")
        );
    }
    Ok(())
}
