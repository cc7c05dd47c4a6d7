//! The text of a user's file, and places in it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::problem::{Checked, Problem, size};
use crate::model::limits::MANIFEST_BYTES;

#[derive(Debug)]
pub struct Source {
    /// Its position among the sources of one manifest.
    index: u32,
    pub path: PathBuf,
    pub text: String,
}

/// Bytes of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub source: u32,
    pub start: u32,
    pub end: u32,
}

impl Source {
    /// Adds the file's text to `sources`, even if it is refused, so that the refusal can show it.
    pub fn read<'a>(path: &Path, sources: &'a mut Vec<Self>) -> Checked<&'a Self> {
        let bytes = read_at_most(path, MANIFEST_BYTES).map_err(|error| unreadable(path, &error))?;
        let bytes = bytes.ok_or_else(|| {
            Problem::new(None, format!("{} is larger than {}", path.display(), size(MANIFEST_BYTES)))
                .hint("split it into several files")
        })?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let index = sources.len();
        sources.push(Self { index: index as u32, path: path.to_owned(), text: text.into_owned() });
        let source = &sources[index];

        if let Some(at) = source.text.find('\0') {
            return Err(Problem::new(
                source.span(at..at + 1),
                "this file holds a NUL byte, so it is not UTF-8 text",
            )
            .hint("if it is UTF-16 or a spreadsheet's own format, save it as UTF-8 text"));
        }
        if malformed {
            let at = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(Problem::new(source.span(at..at + 1), "this file is not UTF-8 text")
                .hint("it may be in an encoding such as Latin-1 or Windows-1252: save it as UTF-8"));
        }
        Ok(source)
    }

    pub fn span(&self, bytes: Range<usize>) -> Span {
        Span { source: self.index, start: bytes.start as u32, end: bytes.end as u32 }
    }
}

/// `None` if the file is longer than `limit` bytes.
pub fn read_at_most(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let file = File::open(path)?;
    let stated = file.metadata()?.len();
    if stated > limit as u64 {
        return Ok(None);
    }
    // A pipe states no length, so the read is bounded too.
    let mut bytes = Vec::with_capacity(stated as usize);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Problem::new(None, format!("{} does not exist", path.display())).hint("check the path")
        }
        _ => Problem::new(None, format!("cannot read {}: {error}", path.display()))
            .hint("check the path and its permissions"),
    }
}

pub fn unwalkable(root: &Path, error: &walkdir::Error) -> Problem {
    let path = error.path().unwrap_or(root);
    match error.io_error() {
        Some(cause) => unreadable(path, cause),
        None => Problem::new(None, format!("{} links to a folder that contains it", path.display()))
            .hint("remove the link"),
    }
}
