//! Pins what `files` lists: reads each file once, and keeps its content by hash.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::fields::Fields;
use super::problem::{Checked, Problem, did_you_mean, quote, size};
use super::source::{read_at_most, unreadable, unwalkable};
use super::tree::Node;
use crate::model::definition::{File, FilePath};
use crate::model::id::Hash;
use crate::model::limits::{FILE_BYTES, FILE_BYTES_PER_APPLY, FILE_LISTINGS_PER_APPLY, FILES_PER_APPLY};

/// Tells one file from another, by whatever path it is reached.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    inode: u64,
}

impl From<&Metadata> for Identity {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The files of one `apply`.
#[derive(Default)]
pub struct Pins {
    pub contents: BTreeMap<Hash, Vec<u8>>,
    /// Even those that were refused, which are still no manifests.
    pub listed: HashSet<Identity>,
    /// Reading a path only once also means that it cannot hold two contents within one workflow.
    hashes: HashMap<PathBuf, Hash>,
    bytes: usize,
    listings: usize,
}

/// The folder of one manifest, to which its `files` are relative.
pub struct Folder<'a> {
    path: &'a Path,
    pub pins: &'a mut Pins,
    found: BTreeMap<FilePath, Vec<File>>,
}

/// What one `files` field lists.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<File>,
    /// An entry was refused, so a program that seems to be missing may well be that one.
    pub incomplete: bool,
}

impl<'a> Folder<'a> {
    pub fn of(manifest: &'a Path, pins: &'a mut Pins) -> Self {
        Self { path: manifest.parent().unwrap_or(Path::new("")), pins, found: BTreeMap::new() }
    }

    pub fn listing(&mut self, fields: &Fields) -> Listing {
        let mut listing = Listing::default();
        for item in fields.items("files") {
            match fields.problems.keep(self.entry(item).map_err(|problem| problem.at(item.span))) {
                Some(files) => listing.files.extend_from_slice(files),
                None => listing.incomplete = true,
            }
        }
        listing.files.sort_by(|a, b| a.path.cmp(&b.path));
        listing.files.dedup();
        listing
    }

    fn entry(&mut self, node: &Node) -> Checked<&[File]> {
        let path: FilePath = node.text()?.parse().map_err(|_| {
            node.expected("a path inside the manifest's folder")
                .hint("move or link the file into that folder, and name it without `..` or a leading `/`")
        })?;
        if !self.found.contains_key(&path) {
            let files = self.walk(&path)?;
            self.found.insert(path.clone(), files);
        }
        let files = &self.found[&path];
        self.pins.listings += files.len();
        if self.pins.listings > FILE_LISTINGS_PER_APPLY {
            return Err(Problem::new(
                None,
                format!("files are listed more than {FILE_LISTINGS_PER_APPLY} times"),
            )
            .hint("list shared files once, on the workflow"));
        }
        Ok(files)
    }

    fn walk(&mut self, listed: &FilePath) -> Checked<Vec<File>> {
        let root = self.path.join(listed.as_str());
        let metadata = fs::metadata(&root).map_err(|error| match error.kind() {
            ErrorKind::NotFound => unreadable(&root, &error)
                .hint("paths under `files` start at the manifest's folder")
                .maybe_hint(similar_file(&root)),
            _ => unreadable(&root, &error),
        })?;
        if !metadata.is_dir() {
            return Ok(vec![self.pins.pin(&root, listed.clone())?]);
        }
        let mut files = Vec::new();
        for entry in WalkDir::new(&root).follow_links(true).sort_by_file_name() {
            let entry = entry.map_err(|error| unwalkable(&root, &error))?;
            if !entry.file_type().is_dir() {
                let relative = entry.path().strip_prefix(self.path).unwrap_or(entry.path());
                files.push(self.pins.pin(entry.path(), file_path(relative)?)?);
            }
        }
        if files.is_empty() {
            return Err(Problem::new(None, format!("the folder {} holds no files", quote(listed.as_str())))
                .hint("only files are delivered, so let the job create an empty folder"));
        }
        Ok(files)
    }
}

impl Pins {
    /// Takes the file at `from`, which jobs will find at `path`.
    pub fn pin(&mut self, from: &Path, path: FilePath) -> Checked<File> {
        let metadata = fs::metadata(from).map_err(|error| unreadable(from, &error))?;
        self.listed.insert(Identity::from(&metadata));
        // Checked before opening, which would block on a pipe.
        if !metadata.is_file() {
            return Err(Problem::new(None, format!("{} is not a regular file", from.display()))
                .hint("only regular files can be delivered"));
        }
        let content = match self.hashes.get(from) {
            Some(hash) => *hash,
            None => self.read(from)?,
        };
        Ok(File { path, content, executable: metadata.mode() & 0o111 != 0 })
    }

    fn read(&mut self, from: &Path) -> Checked<Hash> {
        let too_much = |amount: String| {
            Problem::new(None, format!("the files listed come to more than {amount}"))
                .hint("list fewer, or apply the manifests one by one")
        };
        if self.hashes.len() >= FILES_PER_APPLY {
            return Err(too_much(FILES_PER_APPLY.to_string()));
        }
        let bytes = read_at_most(from, FILE_BYTES).map_err(|error| unreadable(from, &error))?;
        let bytes = bytes.ok_or_else(|| {
            Problem::new(None, format!("{} is larger than {}", from.display(), size(FILE_BYTES)))
                .hint("`files` is for scripts and settings; let the job fetch anything larger")
        })?;
        let hash = Hash::of(&bytes);
        if !self.contents.contains_key(&hash) {
            self.bytes += bytes.len();
            if self.bytes > FILE_BYTES_PER_APPLY {
                return Err(too_much(size(FILE_BYTES_PER_APPLY)));
            }
            self.contents.insert(hash, bytes);
        }
        self.hashes.insert(from.to_owned(), hash);
        Ok(hash)
    }
}

pub fn file_path(relative: &Path) -> Checked<FilePath> {
    relative.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
        Problem::new(None, format!("the name of {} is not UTF-8 text", relative.display())).hint("rename it")
    })
}

fn similar_file(missing: &Path) -> Option<String> {
    let siblings = fs::read_dir(Path::new(".").join(missing.parent()?)).ok()?.take(FILES_PER_APPLY);
    let names: Vec<String> =
        siblings.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    did_you_mean(missing.file_name()?.to_str()?, names.iter().map(String::as_str))
}
