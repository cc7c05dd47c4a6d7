//! What a node no longer uses is set aside in its folder, and only a person removes it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use anyhow::Context;

use super::Home;

#[derive(Clone, Copy)]
pub enum Aside {
    /// Files of the journal.
    Damaged,
    /// The node that was in the folder before a `restore` or a `rejoin`.
    Replaced,
}

impl Aside {
    fn prefix(self) -> &'static str {
        match self {
            Self::Damaged => "damaged-",
            Self::Replaced => "replaced-",
        }
    }
}

impl Home {
    pub fn asides(&self, kind: Aside) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let of_kind = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(kind.prefix()));
        let mut folders: Vec<_> = of_kind.map(|entry| entry.path()).collect();
        folders.sort();
        folders
    }

    pub fn make_aside(&self, kind: Aside) -> anyhow::Result<PathBuf> {
        let make = || {
            let mut names = (1..u32::MAX).map(|number| self.0.join(format!("{}{number}", kind.prefix())));
            let folder = names.find(|folder| !folder.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
            fs::create_dir(&folder)?;
            File::open(&self.0)?.sync_all().map(|()| folder)
        };
        make().with_context(|| format!("cannot make a folder in {}", self.0.display()))
    }
}
