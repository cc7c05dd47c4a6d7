//! Putting another node in a folder's place. It is made whole beside the old one, and then moved in by renames that
//! whoever next holds the lock can finish.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::identity::{GRANT_FILE, KEYS_FILE};
use super::{Aside, Home, config, passes};
use crate::store::depot::Depot;
use crate::store::{self, JOURNAL_FOLDER};

/// An approved draft has these names in turn: while the old node leaves, and while it moves in.
const WHOLE: &str = "incoming.whole";
const MOVING: &str = "incoming.moving";

/// Where the new node comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Draft {
    Backup,
    Token,
}

pub(super) fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

impl Home {
    /// Where to make the new node. It holds what an earlier try has left.
    pub fn draft(&self, draft: Draft) -> Self {
        Self(self.0.join(if draft == Draft::Backup { "draft.backup" } else { "draft.token" }))
    }

    pub fn discard_draft(&self, draft: Draft) -> anyhow::Result<()> {
        unless_missing(fs::remove_dir_all(self.draft(draft).0)).context("cannot remove an earlier draft")
    }

    /// From here on, the draft replaces this folder's node.
    pub fn approve_draft(&self, draft: Draft) -> anyhow::Result<()> {
        let folder = self.draft(draft).0;
        let approve = || {
            // A new node begins its journal once it is in place, or it would take itself for a copy.
            if draft == Draft::Token {
                unless_missing(fs::remove_dir_all(folder.join(JOURNAL_FOLDER)))?;
            }
            sync(&folder)?;
            fs::rename(&folder, self.0.join(WHOLE))?;
            sync(&self.0)
        };
        approve().with_context(|| format!("cannot write in {}", self.0.display()))
    }

    /// Moves in an approved draft, if there is one. Returns where the old node went. The caller holds the lock.
    pub fn take_in_draft(&self) -> anyhow::Result<Option<PathBuf>> {
        let (whole, moving) = (self.0.join(WHOLE), self.0.join(MOVING));
        let take_in = || {
            let mut aside = None;
            if whole.exists() {
                aside = self.move_out()?;
                fs::rename(&whole, &moving)?;
                sync(&self.0)?;
            }
            if moving.exists() {
                self.move_in(&moving)?;
            }
            anyhow::Ok(aside)
        };
        take_in().with_context(|| format!("cannot put the new node in place in {}", self.0.display()))
    }

    /// The grant stays until it is replaced, so the folder counts as a node's throughout.
    fn move_out(&self) -> anyhow::Result<Option<PathBuf>> {
        // The old node's tokens and sessions must not open the new one.
        let names = [passes::FILE, JOURNAL_FOLDER, config::FILE, KEYS_FILE];
        store::discard_tables(&self.0)?;
        if !names.iter().any(|name| self.0.join(name).exists()) {
            return Ok(None);
        }
        let aside = self.make_aside(Aside::Replaced)?;
        unless_missing(fs::copy(self.0.join(GRANT_FILE), aside.join(GRANT_FILE)).map(drop))?;
        for name in names {
            unless_missing(fs::rename(self.0.join(name), aside.join(name)))?;
        }
        sync(&aside)?;
        Ok(Some(aside))
    }

    fn move_in(&self, from: &Path) -> anyhow::Result<()> {
        let (new, depot) = (Depot::new(from), Depot::new(&self.0));
        for file in fs::read_dir(new.folder()).into_iter().flatten().flatten() {
            fs::create_dir_all(depot.folder())?;
            fs::rename(file.path(), depot.folder().join(file.file_name()))?;
        }
        unless_missing(sync(depot.folder()))?;
        for name in [JOURNAL_FOLDER, config::FILE, KEYS_FILE] {
            unless_missing(fs::rename(from.join(name), self.0.join(name)))?;
        }
        if !self.0.join(JOURNAL_FOLDER).exists() {
            self.begin_journal()?;
        }
        sync(&self.0)?;
        unless_missing(fs::rename(from.join(GRANT_FILE), self.0.join(GRANT_FILE)))?;
        fs::remove_dir_all(from)?;
        Ok(sync(&self.0)?)
    }
}
