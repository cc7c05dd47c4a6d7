//! Where `run FILE` keeps its node between commands.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use super::agent::process;
use super::failure::{Failure, Outcome};
use crate::actors::{Agent, Mode};
use crate::engine::Refusal;
use crate::home::{Config, Home, Lock};
use crate::model::id::Hash;
use crate::model::name::Name;

/// In a node's folder until the user has been told how its run ended.
const UNFINISHED: &str = "unfinished";
/// What a file's last run left is removed when it is this old, and some file is run.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub fn start_agent(home: &Home, mode: Mode) -> anyhow::Result<Agent> {
    Agent::start(home, home.identity()?.context("its folder is incomplete")?, home.config()?, mode)
}

/// From here on, the same command starts a new run.
pub fn mark_finished(home: &Home) -> anyhow::Result<()> {
    let removed =
        fs::remove_file(home.path().join(UNFINISHED)).and_then(|()| File::open(home.path())?.sync_all());
    removed.context("cannot mark the run as finished")
}

/// The folder for one file with one choice of workflow, roots and parameters. It holds the node of the last run.
pub struct FileFolder {
    folder: Home,
    _lock: Lock,
}

impl FileFolder {
    pub fn open(base: &Home, key: &Hash) -> Outcome<Self> {
        let folder = Home::new(base.path().join(format!("files/{key:.12}")));
        folder.create()?;
        match folder.lock().with_context(|| format!("cannot lock {}", folder.path().display()))? {
            Ok(lock) => Ok(Self { folder, _lock: lock }),
            Err(locked) => {
                let refusal =
                    Refusal::new(format!("this file is already being run, by {}", process(&locked)));
                Err(Failure::Refused(refusal.hint("wait for it, or stop it")))
            }
        }
    }

    /// The node to resume, or a new one; and the folders that are no longer needed.
    pub fn node_for(&self, content: &Hash, fresh: bool, name: &Name) -> anyhow::Result<(Home, Vec<PathBuf>)> {
        let prefix = format!("{content:.16}-");
        let (mut resumed, mut leftovers) = (None, self.stale_siblings());
        for entry in fs::read_dir(self.folder.path())?.flatten().filter(|entry| entry.path().is_dir()) {
            let home = Home::new(entry.path());
            let unfinished = home.is_node() && home.path().join(UNFINISHED).exists();
            if unfinished && !fresh && entry.file_name().to_string_lossy().starts_with(&prefix) {
                resumed = Some(home);
                continue;
            }
            if unfinished {
                // A killed run's jobs may still be running, and must not do so beside the new ones.
                let agent = start_agent(&home, Mode::WindingUp)?;
                agent.suspend();
                agent.stop(false);
                mark_finished(&home)?;
            }
            leftovers.push(entry.path());
        }
        if let Some(home) = resumed {
            return Ok((home, leftovers));
        }
        // A new name each time, since the last run's runner may not have left its folder yet.
        let home = Home::new(self.folder.path().join(format!("{prefix}{:08x}", getrandom::u32()?)));
        home.create()?;
        File::create(home.path().join(UNFINISHED))?;
        home.found(name.clone(), name.clone(), &Config::default())?;
        Ok((home, leftovers))
    }

    fn stale_siblings(&self) -> Vec<PathBuf> {
        let siblings = self
            .folder
            .path()
            .parent()
            .and_then(|parent| fs::read_dir(parent).ok())
            .into_iter()
            .flatten()
            .flatten();
        let is_old = |path: &PathBuf| {
            path.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
        };
        let is_free = |path: &PathBuf| {
            path != self.folder.path() && matches!(Home::new(path.clone()).lock(), Ok(Ok(_)))
        };
        siblings.map(|entry| entry.path()).filter(is_old).filter(is_free).collect()
    }
}
