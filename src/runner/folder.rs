//! Where the runner and its jobs keep things in a node's data folder.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::remove_tree;
use crate::model::definition::FilePath;
use crate::model::id::{PublicKey, RunId, RunnerId};
use crate::model::job::JobId;

/// More than one, because an agent may start a runner and die before it has asked about the one before.
const EMPTY_EXITS_KEPT: usize = 16;

/// The runner has its jobs' umask, so it states the mode of all that it creates.
pub(super) fn create_private(path: &Path) -> io::Result<fs::File> {
    let create = || fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    create().or_else(|_| {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        create()
    })
}

/// A job may copy it elsewhere with its mode. Anything that is there already is left as it is.
fn create_readable(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(folder, fs::Permissions::from_mode(0o755))),
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Folder {
    data: PathBuf,
}

impl Folder {
    /// Paths are made absolute, since the runner and its jobs work in other folders.
    pub fn new(data: PathBuf) -> Self {
        Self { data: std::path::absolute(&data).unwrap_or(data) }
    }

    /// The working folder that a run's jobs share. The runner creates it whenever a job needs it.
    pub fn work(&self, run: RunId) -> PathBuf {
        self.data.join(format!("work/{run}"))
    }

    pub(super) fn create_work(&self, run: RunId) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.data.join("work"))?;
        create_readable(&self.work(run))
    }

    /// Makes the folders for one of a run's files, and returns its path. `None` if a job has put a link on the way, or
    /// a folder of another user's: nothing may be written through those.
    pub fn place(&self, run: RunId, file: &FilePath) -> io::Result<Option<PathBuf>> {
        self.create_work(run)?;
        let (mut path, owner) = (self.work(run), self.data.join("work").metadata()?.uid());
        for part in file.as_str().split('/') {
            create_readable(&path)?;
            if !path.symlink_metadata().map(|folder| folder.is_dir() && folder.uid() == owner)? {
                return Ok(None);
            }
            path.push(part);
        }
        Ok(Some(path))
    }

    pub fn logs(&self, run: RunId) -> PathBuf {
        self.data.join(format!("logs/{run}"))
    }

    /// It exists only once the job has printed something.
    pub fn log(&self, job: JobId) -> PathBuf {
        self.logs(job.run).join(format!("{}.{}.log", job.ordinal, job.number))
    }

    /// Of a service or the like: the log before its current one.
    pub(super) fn previous_log(&self, run: RunId) -> PathBuf {
        self.logs(run).join("previous.log")
    }

    /// Another node's, as a bundle brought it.
    pub fn copied_log(&self, owner: &PublicKey, job: JobId) -> PathBuf {
        self.logs(job.run).join(format!("{}.{}.{owner:.16}.log", job.ordinal, job.number))
    }

    /// Those that have a working folder or logs.
    pub fn runs(&self) -> BTreeSet<RunId> {
        let entries = ["work", "logs"].into_iter().filter_map(|name| fs::read_dir(self.data.join(name)).ok());
        entries
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .map(RunId)
            .collect()
    }

    pub fn remove(&self, run: RunId) -> io::Result<()> {
        let folders = [self.logs(run), self.work(run)].into_iter().filter(|folder| folder.exists());
        folders.map(|folder| remove_tree(&folder)).fold(Ok(()), Result::and)
    }

    /// For a job that is started again and again under new numbers: of its logs, only the last stays, as `previous.log`.
    pub fn rotate_logs(&self, job: JobId) {
        for entry in fs::read_dir(self.logs(job.run)).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(&format!("{}.", job.ordinal)) {
                let _ = fs::rename(entry.path(), self.previous_log(job.run));
            }
        }
    }

    /// Where the job's guard listens.
    pub fn guard(&self, job: JobId) -> PathBuf {
        self.home().join(format!("guards/{job}"))
    }

    /// For a guard that is no job, and so outlives any runner.
    pub fn guard_of(&self, lease: uuid::Uuid) -> PathBuf {
        self.data.join(format!("guards/{lease}"))
    }

    pub(super) fn data(&self) -> &Path {
        &self.data
    }

    /// The runner's own files.
    pub(super) fn home(&self) -> PathBuf {
        self.data.join("runner")
    }

    /// The folder that holds `outstation` for jobs.
    pub(super) fn bin(&self) -> PathBuf {
        self.home().join("bin")
    }

    /// The folder of the files that OUTSTATION_OUTPUT names.
    pub(super) fn outputs(&self) -> PathBuf {
        self.home().join("outputs")
    }

    pub(super) fn output(&self, job: JobId) -> PathBuf {
        self.outputs().join(job.to_string())
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.home().join("socket")
    }

    fn empty_exits(&self) -> PathBuf {
        self.home().join("exited-empty")
    }

    /// Not synced: losing it only turns "never started" into "not known".
    pub(super) fn record_empty_exit(&self, id: RunnerId) -> io::Result<()> {
        let path = self.empty_exits();
        let earlier = fs::read_to_string(&path).unwrap_or_default();
        let newest = id.0.to_string();
        let kept: Vec<_> =
            [newest.as_str()].into_iter().chain(earlier.lines()).take(EMPTY_EXITS_KEPT).collect();
        let draft = path.with_extension("new");
        io::Write::write_all(&mut create_private(&draft)?, kept.join("\n").as_bytes())?;
        fs::rename(draft, path)
    }
}

/// Whether that runner exited with no job and no uncollected result, so that a job it never reported was
/// never started. Ask after `attach` has returned another runner.
pub fn exited_empty(folder: &Folder, id: RunnerId) -> bool {
    fs::read_to_string(folder.empty_exits()).is_ok_and(|ids| ids.lines().any(|line| line.parse() == Ok(id.0)))
}
