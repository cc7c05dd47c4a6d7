//! Jobs that run as another user.
//!
//! The runner starts `outstation become -- COMMAND` as it would any job, so no other job pays for this. That process
//! takes on the user, and then is the command.

mod account;
mod view;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, anyhow, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::process::{geteuid, getppid, parent_process_death_signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use self::account::Account;
use super::Folder;
use super::folder::create_private;
use super::inside::{Call, request};
use super::server::launch::{explain, find_program, working_folder};
use crate::model::job::{Job, JobId, JobUser};

pub(super) const VARIABLE: &str = "OUTSTATION_BECOME";
/// The job's own variables have it until its user is taken on. One such as LD_LIBRARY_PATH would steer root's process.
const WITHHELD_PREFIX: &str = "OUTSTATION_WITHHELD_";
/// As /tmp: each user may add to the working folder, and none may replace what another has put there.
const SHARED_MODE: u32 = 0o1777;

/// What `become` finds in its variable.
#[derive(Serialize, Deserialize)]
struct Orders {
    user: JobUser,
    folder: Folder,
    job: JobId,
    dir: Option<String>,
}

/// Puts `become` before each of the job's commands, and returns its orders. A guard stays root's, and so out of reach.
pub(super) fn arrange(job: &mut Job, folder: &Folder) -> Result<String, String> {
    // Here, or the mode that the runner gives a new folder might undo the one that `become` has given it.
    working_folder(folder, job.id.run, None)?;
    let hooks = job.guard.iter_mut().flat_map(|guard| [&mut guard.start, &mut guard.stop]);
    for command in hooks.chain([&mut job.command]).filter(|command| !command.is_empty()) {
        command.splice(..0, ["/proc/self/exe", "become", "--"].map(str::to_owned));
    }
    job.env.iter_mut().for_each(|(name, _)| name.insert_str(0, WITHHELD_PREFIX));
    let (user, dir) = (*job.user.take().ok_or("it has no user")?, job.dir.replace("/".to_owned()));
    serde_json::to_string(&Orders { user, folder: folder.clone(), job: job.id, dir })
        .map_err(|error| format!("cannot pass it to its user: {error}"))
}

/// Turns this process into the command. If it cannot, it tells the runner why, and returns that.
pub fn run(command: &[String]) -> anyhow::Error {
    let Err(error) = enter(command);
    let _ = request(Call::NotStarted(format!("{error:#}")));
    error
}

fn enter(command: &[String]) -> anyhow::Result<Infallible> {
    let orders: Orders = serde_json::from_str(&env::var(VARIABLE).context("a runner starts this")?)?;
    let (name, arguments) = command.split_first().context("the command is empty")?;
    let account = Account::find(&orders.user.name)?;
    let dir =
        working_folder(&orders.folder, orders.job.run, orders.dir.as_deref()).map_err(anyhow::Error::msg)?;
    if account.uid != geteuid().as_raw() {
        let user = &orders.user.name;
        ensure!(geteuid().is_root(), "only an agent that runs as root can run a job as `{user}`");
        take_on(&account, &orders).with_context(|| format!("cannot become the user `{user}`"))?;
    }

    let mut variables = environment(&account);
    let given = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let path = [path_entry(orders.folder.bin())?, given].join(OsStr::new(":"));
    let program = find_program(name, &path, &dir).map_err(anyhow::Error::msg)?;
    variables.extend([("PATH".into(), path), ("PWD".into(), dir.clone().into())]);
    let error = Command::new(&program)
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(variables)
        .current_dir(&dir)
        .exec();
    Err(anyhow!(explain(&error, name, &dir.join(program), &dir)))
}

fn take_on(account: &Account, Orders { user, folder, job, .. }: &Orders) -> anyhow::Result<()> {
    let (work, output) = (folder.work(job.run), folder.output(*job));
    fs::set_permissions(&work, fs::Permissions::from_mode(SHARED_MODE))?;
    // The job can write to this one file, but cannot put anything else in its place.
    fchown(create_private(&output)?, Some(account.uid), Some(account.gid))?;
    // Or it could not open /dev/stdout.
    fchown(io::stdout(), Some(account.uid), Some(account.gid))?;

    account.join_groups()?;
    let barrier = account.first_closed(folder.data())?;
    let shown = [work, output].into_iter().chain(user.artifacts.iter().map(PathBuf::from));
    view::enter(barrier, shown.collect(), &folder.bin().join("outstation"))?;

    // Linux forgets this at a change of user, and a guard counts on it.
    let (parent, signal) = (getppid(), parent_process_death_signal()?);
    account.assume()?;
    set_parent_process_death_signal(signal)?;
    ensure!(getppid() == parent, "what started it is dead");
    Ok(())
}

/// This process's own, then the account's, and then the job's.
fn environment(account: &Account) -> BTreeMap<OsString, OsString> {
    let (mut variables, mut withheld) = (BTreeMap::new(), Vec::new());
    for (name, value) in env::vars_os().filter(|(name, _)| name != VARIABLE) {
        match name.to_str().and_then(|name| name.strip_prefix(WITHHELD_PREFIX)) {
            Some(name) => withheld.push((name.into(), value)),
            None => drop(variables.insert(name, value)),
        }
    }
    // The runner's own entry may be one that the user cannot reach.
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        *path = env::join_paths(env::split_paths(path).skip(1)).unwrap_or_default();
    }
    variables.extend(account.variables().into_iter().chain(withheld));
    variables
}

/// PATH has no way to escape a colon, so such a folder is named by a descriptor that the job inherits.
fn path_entry(folder: PathBuf) -> io::Result<OsString> {
    if !folder.as_os_str().as_encoded_bytes().contains(&b':') {
        return Ok(folder.into());
    }
    let descriptor = rustix::fs::open(folder, OFlags::PATH, Mode::empty())?.into_raw_fd();
    Ok(format!("/proc/{}/fd/{descriptor}", std::process::id()).into())
}
