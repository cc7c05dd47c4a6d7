//! A file that a command writes: it is whole and on its disk, or is not there at all.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::TempPath;

use super::failure::{Failure, Outcome};

/// It is made before the work whose result it takes, which a bad path would otherwise waste.
pub struct Destination {
    path: PathBuf,
    file: File,
    /// Absent for a device or a pipe, which is written to as it is.
    draft: Option<TempPath>,
    replaces: bool,
}

impl Destination {
    /// It takes the place of whatever has that name, even of a link or of a program that is running.
    pub fn replacing(path: &Path, mode: u32) -> io::Result<Self> {
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        let (file, draft) = draft.into_parts();
        Ok(Self { path: path.to_owned(), file, draft: Some(draft), replaces: true })
    }

    /// A link is followed, as /dev/stdout must be.
    pub fn new(path: &Path) -> Outcome<Self> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let opened = match real.symlink_metadata() {
            Ok(found) if !found.is_file() => {
                File::create(path).map(|file| Self { path: real, file, draft: None, replaces: true })
            }
            _ => Self::replacing(&real, 0o666),
        };
        opened.map_err(|error| Failure::bad_file("write", path, &error))
    }

    /// For a secret: only its owner can read it, and it replaces nothing.
    pub fn private(path: &Path) -> Outcome<Self> {
        let opened = match path.symlink_metadata() {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => Self::replacing(path, 0o600),
        };
        Ok(Self { replaces: false, ..opened.map_err(|error| Failure::bad_file("write", path, &error))? })
    }

    fn complaint(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    pub fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.file.write_all(bytes).with_context(|| self.complaint())
    }

    pub fn fill(mut self, mut content: impl Read) -> anyhow::Result<()> {
        io::copy(&mut content, &mut self.file).with_context(|| self.complaint())?;
        self.keep()
    }

    /// The stick may be pulled out the moment that this returns.
    pub fn keep(mut self) -> anyhow::Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        let keep = || {
            let folder = draft.with_file_name(".");
            self.file.sync_all()?;
            if self.replaces { draft.persist(&self.path) } else { draft.persist_noclobber(&self.path) }?;
            File::open(folder)?.sync_all()
        };
        keep().with_context(|| self.complaint())
    }
}
