//! The demo's folder and processes, which go when the demo does.
//!
//! A second process, the janitor, makes the folder and starts the agents, and adopts all that comes of them. It cleans
//! up when its input closes, which no death of the demo can prevent. If the janitor is killed, the demo cleans up.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::cli::signals::{STOP_SIGNALS, on_signals};
use crate::runner::guard::{adopt_orphans, kill_orphans};

pub struct Sandbox {
    pub folder: PathBuf,
    orders: PipeWriter,
    janitor: Child,
}

/// This program at one node, deaf to the settings of the user's own nodes.
fn command(folder: &Path, node: &str, words: &[impl AsRef<str>]) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--data").arg(folder.join(node)).args(words.iter().map(AsRef::as_ref));
    let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR");
    command.current_dir(folder).env_clear().envs(kept).env("HOME", folder);
    Ok(command)
}

fn log(folder: &Path, node: &str) -> PathBuf {
    folder.join(format!("{node}.log"))
}

fn clean_up(folder: &Path) -> anyhow::Result<()> {
    kill_orphans();
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot delete {}", folder.display())),
    }
}

impl Sandbox {
    pub fn open() -> anyhow::Result<Self> {
        adopt_orphans()?;
        let ((heard, orders), (mut answer, told)) = (io::pipe()?, io::pipe()?);
        // In a group of its own, so that what is sent to the demo's group spares it.
        let janitor = Command::new(std::env::current_exe()?)
            .args(["demo", "--janitor"])
            .process_group(0)
            .stdin(heard)
            .stdout(told)
            .spawn()
            .context("cannot start the demo")?;
        let mut folder = Vec::new();
        answer.read_to_end(&mut folder)?;
        ensure!(!folder.is_empty(), "the demo has no folder");
        Ok(Self { folder: OsString::from_vec(folder).into(), orders, janitor })
    }

    pub fn start_agent(&mut self, node: &str, options: &str) -> anyhow::Result<()> {
        let order = format!("{node} agent {options}\n");
        self.orders.write_all(order.as_bytes()).context("the demo's janitor has gone")
    }

    /// What a command that must succeed prints.
    pub fn run(&self, node: &str, line: &str) -> anyhow::Result<String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let mut command = command(&self.folder, node, &words)?;
        // It dies with the demo, and the janitor waits for that. Or it might make the folder again.
        command.stdin(self.orders.try_clone()?);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let output = command.output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed at {node}: {}", words[0], complaint.trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    pub fn last_logged(&self, node: &str) -> Option<String> {
        fs::read_to_string(log(&self.folder, node)).ok()?.lines().last().map(str::to_owned)
    }

    pub fn close(mut self) -> anyhow::Result<()> {
        drop(self.orders);
        let _ = self.janitor.wait();
        clean_up(&self.folder)
    }
}

/// Prints the folder's path, and then runs each line of its input, which is a node's name and a command.
pub fn janitor() -> anyhow::Result<()> {
    adopt_orphans()?;
    // Whoever signals it signals the demo too, and its turn comes when that has gone.
    on_signals(&STOP_SIGNALS, || {})?;
    let parent = std::path::absolute(std::env::temp_dir())?;
    let folder = tempfile::Builder::new()
        .prefix("outstation-demo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a folder in {}; name another in TMPDIR", parent.display()))?
        .keep();
    let serve = || -> anyhow::Result<()> {
        io::stdout().write_all(folder.as_os_str().as_bytes()).and_then(|()| io::stdout().flush())?;
        rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
        for line in io::stdin().lines() {
            if let [node, words @ ..] = &line?.split_whitespace().collect::<Vec<_>>()[..] {
                let log = File::create(log(&folder, node))?;
                command(&folder, node, words)?.stdin(Stdio::null()).stderr(log).spawn()?;
            }
        }
        Ok(())
    };
    serve().and(clean_up(&folder))
}
