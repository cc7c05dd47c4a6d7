//! Moves a large file to or from the agent, with a bar on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Context;

use super::bars;
use super::failure::{Failure, Outcome};
use super::session::Session;
use crate::admin::messages::{self, CARGO_BYTES, Content};
use crate::engine::Refusal;

fn bad_file(verb: &str, path: &Path, error: &std::io::Error) -> Failure {
    Failure::Usage(
        Refusal::new(format!("cannot {verb} {}: {error}", path.display()))
            .hint("check the path and its permissions"),
    )
}

pub fn upload(session: &mut Session, path: &Path, limit_bytes: u64) -> Outcome {
    let unreadable = |error| bad_file("read", path, &error);
    let file = File::open(path).map_err(unreadable)?;
    let (stated, mut sent) = (file.metadata().map_err(unreadable)?.len(), 0);
    let bar = bars::bytes("Reading", stated);
    while stated.max(sent) <= limit_bytes {
        let mut bytes = Vec::new();
        sent += (&file).take(CARGO_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)? as u64;
        if bytes.is_empty() {
            return Ok(());
        }
        session.ask(messages::Upload { bytes: Content(bytes) })?;
        bar.set_position(sent);
    }
    let limit = bytesize::ByteSize(limit_bytes);
    Err(Failure::Usage(Refusal::new(format!("{} is larger than {limit}", path.display()))))
}

/// A file that is whole and on its disk, or is not there at all.
pub struct Destination<'a> {
    path: &'a Path,
    /// Absent for a device or a pipe, which is written to as it is.
    draft: Option<tempfile::NamedTempFile>,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path) -> Outcome<Self> {
        if path.is_dir() {
            return Err(bad_file("write", path, &std::io::ErrorKind::IsADirectory.into()));
        }
        let is_special = path.metadata().is_ok_and(|file| !file.is_file());
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        let ordinary = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let draft = (!is_special).then(|| tempfile::Builder::new().permissions(ordinary).tempfile_in(folder));
        Ok(Self { path, draft: draft.transpose().map_err(|error| bad_file("write", path, &error))? })
    }

    /// Fills it with what the agent has opened.
    pub fn download(self, session: &mut Session, bytes: u64) -> Outcome {
        let complaint = || format!("cannot write {}", self.path.display());
        let file =
            self.draft.as_ref().map_or_else(|| File::create(self.path), |draft| draft.as_file().try_clone());
        let (mut file, bar) = (file.with_context(complaint)?, bars::bytes("Writing", bytes));
        loop {
            let Content(bytes) = session.ask(messages::Download {})?;
            if bytes.is_empty() {
                break;
            }
            file.write_all(&bytes).with_context(complaint)?;
            bar.inc(bytes.len() as u64);
        }
        if let Some(draft) = self.draft {
            // The stick may be pulled out the moment that this returns.
            let folder = draft.path().with_file_name(".");
            let keep = || {
                file.sync_all()
                    .and_then(|()| Ok(draft.persist(self.path)?))
                    .and_then(|_| File::open(folder)?.sync_all())
            };
            keep().with_context(complaint)?;
        }
        Ok(())
    }
}
