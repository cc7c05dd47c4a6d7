//! From a job's description to its first process, or to the reason why there is none.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::spawn::{Program, Spawned, spawn};
use crate::model::id::RunId;
use crate::model::job::Job;
use crate::runner::Folder;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What all jobs start from.
pub struct Launcher {
    folder: Folder,
    bin: OsString,
    /// Each name with its `NAME=value`, encoded once for all jobs.
    shared: BTreeMap<OsString, Rc<CString>>,
    shared_path: OsString,
}

impl Launcher {
    pub fn new(folder: Folder, bin: OsString) -> Self {
        Self { folder, bin, shared: BTreeMap::new(), shared_path: OsString::new() }
    }

    pub fn share(&mut self, env: &[(OsString, OsString)]) {
        self.shared =
            env.iter().filter_map(|(name, value)| Some((name.clone(), entry(name, value).ok()?))).collect();
        self.shared_path =
            env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone()).unwrap_or_default();
    }

    /// `own` is set on top of the job's environment. An error is a sentence for the user.
    pub fn launch(
        &self,
        job: &Job,
        own: &[(&str, &OsStr)],
        output: BorrowedFd<'_>,
    ) -> Result<Spawned, String> {
        let name = job.command.first().ok_or("the command is empty")?;
        let dir = working_folder(&self.folder, job.id.run, job.dir.as_deref())?;

        let mut variables: BTreeMap<&OsStr, &OsStr> =
            job.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
        let given_path = variables.get(OsStr::new("PATH")).copied().unwrap_or(&self.shared_path);
        let given_path = if given_path.is_empty() { DEFAULT_PATH.as_ref() } else { given_path };
        let path = [&self.bin, given_path].join(OsStr::new(":"));
        let own = own.iter().copied().chain([("PATH", path.as_os_str()), ("PWD", dir.as_os_str())]);
        variables.extend(own.map(|(name, value)| (OsStr::new(name), value)));
        let shared = self.shared.iter().filter(|(name, _)| !variables.contains_key(name.as_os_str()));
        let entries = variables.iter().map(|(name, value)| entry(name, value));
        let program = Program {
            environment: shared
                .map(|(_, entry)| Ok(Rc::clone(entry)))
                .chain(entries)
                .collect::<Result<_, _>>()?,
            path: c_string(find_program(name, &path, &dir)?)?,
            arguments: job.command.iter().map(c_string).collect::<Result<_, _>>()?,
            dir: c_string(&dir)?,
        };
        spawn(program, output).map_err(|error| format!("cannot start `{name}`: {error}"))
    }
}

/// A sentence for the user, if the process exited because its program could not be started.
pub fn why_not_started(spawned: &Spawned) -> Option<String> {
    let (error, Program { path, arguments, dir, .. }) = spawned.failure()?;
    let [path, dir] = [path, dir].map(|it| Path::new(OsStr::from_bytes(it.as_bytes())));
    Some(explain(&error, &arguments.first()?.to_string_lossy(), &dir.join(path), dir))
}

pub fn working_folder(folder: &Folder, run: RunId, dir: Option<&str>) -> Result<PathBuf, String> {
    if let Some(dir) = dir.filter(|dir| dir.starts_with('/')) {
        return Ok(dir.into());
    }
    let mut work = folder.work(run);
    if !work.is_dir() {
        folder
            .create_work(run)
            .map_err(|error| format!("cannot create the working folder {}: {error}", work.display()))?;
    }
    work.extend(dir);
    Ok(work)
}

fn entry(name: &OsStr, value: &OsStr) -> Result<Rc<CString>, String> {
    if name.is_empty() || name.as_bytes().contains(&b'=') {
        return Err(format!("{name:?} cannot be the name of an environment variable"));
    }
    CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())
        .map(Rc::new)
        .map_err(|_| format!("the environment variable {name:?} holds a NUL byte; remove it"))
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, String> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| "the command or its folder holds a NUL byte; remove it".into())
}

/// The first entry of `path` is the runner's own.
pub fn find_program(name: &str, path: &OsStr, dir: &Path) -> Result<PathBuf, String> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let mut candidates = std::env::split_paths(path).map(|entry| dir.join(entry).join(name));
    candidates.find(|it| access(it, Access::EXEC_OK).is_ok() && it.is_file()).ok_or_else(|| {
        let path = path.to_string_lossy();
        let given = path.split_once(':').map_or("", |(_, given)| given);
        format!("cannot find the program `{name}` in PATH ({given}); install it, or give its path")
    })
}

/// There is one error number, whether `chdir` or `exec` failed.
pub fn explain(error: &io::Error, name: &str, program: &Path, dir: &Path) -> String {
    if let Err(error) = fs::metadata(dir.join(".")) {
        return format!("cannot enter the folder {}: {error}", dir.display());
    }
    let cause = match Errno::from_io_error(error) {
        Some(Errno::NOENT) if program.exists() => {
            "its interpreter is missing; check its #! line, which must not end in a carriage return"
        }
        Some(Errno::NOENT) => "there is no such file",
        Some(Errno::ACCESS) => "permission denied; check that it is an executable file",
        Some(Errno::NOEXEC) => "it is not a program for this machine; a script needs a #! line",
        Some(Errno::TOOBIG) => "its arguments and environment are too long; pass large values in a file",
        _ => &error.to_string(),
    };
    format!("cannot start `{name}`: {cause}")
}
