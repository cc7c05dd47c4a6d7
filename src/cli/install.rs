//! `agent install`: the package's systemd unit, for a machine without the package.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::json;

use super::destination::Destination;
use super::failure::{Failure, Outcome};
use super::output::say;
use super::session::Session;
use crate::admin::client::Client;
use crate::engine::Refusal;
use crate::runner::system::set_umask;

const UNIT: &str = include_str!("../../config/outstation.service");
const UNIT_NAME: &str = "outstation.service";
/// The paths that `UNIT` has.
const PACKAGED_PROGRAM: &str = "/usr/bin/outstation";
const PACKAGED_DATA: &str = "/var/lib/outstation";
const LOCAL_PROGRAM: &str = "/usr/local/bin/outstation";
const UNITS: &str = "/etc/systemd/system";
const NODE_KEY: &str = "ConditionPathExists=";

#[derive(Args)]
pub struct Install {
    /// Where to put the copy of this program that the unit runs [default: /usr/local/bin/outstation]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Write the files below this folder, as for a disk image, and start nothing
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Only print the unit
    #[arg(long, conflicts_with = "root")]
    print: bool,
}

/// The path with `%` doubled, as each setting wants it.
fn literal(path: &Path, forbidden: &str) -> Outcome<String> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || forbidden.contains(c)));
    let refusal = Refusal::new(format!("a systemd unit cannot hold the path {path:?}"));
    let refusal = refusal.hint("choose one without quotes, backslashes or control characters");
    Ok(text.ok_or(Failure::Usage(refusal))?.replace('%', "%%"))
}

fn quoted(text: &str) -> String {
    match text.contains([' ', '"', '\'', '\\']) {
        true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        false => text.to_owned(),
    }
}

fn unit(program: &Path, data: &Path, owner: u32) -> Outcome<String> {
    let (program, data) = (quoted(&literal(program, "\"'\\")?), literal(data, "")?);
    let line = |line: &str| match line.split_once('=') {
        // Only arguments have their variables expanded.
        Some(("ExecStart", _)) => {
            format!("ExecStart={program} --data {} agent", quoted(&data.replace('$', "$$")))
        }
        Some(("RequiresMountsFor", _)) => line.replace(PACKAGED_DATA, &quoted(&data)),
        Some(("User", _)) if owner != 0 => format!("User={owner}"),
        _ => line.replace(PACKAGED_DATA, &data),
    };
    Ok(UNIT.lines().skip(1).map(|text| line(text) + "\n").collect())
}

fn put(path: &Path, content: impl Read, mode: u32) -> anyhow::Result<()> {
    let opened =
        fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| Destination::replacing(path, mode));
    opened.with_context(|| format!("cannot write {}", path.display()))?.fill(content)
}

/// What `systemctl enable` does, which cannot be run for a disk image.
fn enable(units: &Path) -> anyhow::Result<()> {
    let wants = units.join("multi-user.target.wants");
    let _ = fs::remove_file(wants.join(UNIT_NAME));
    fs::create_dir_all(&wants)
        .and_then(|()| symlink(Path::new(UNITS).join(UNIT_NAME), wants.join(UNIT_NAME)))
        .with_context(|| format!("cannot enable the unit in {}", wants.display()))
}

fn systemctl(words: &[&str]) -> anyhow::Result<()> {
    let output = Command::new("systemctl").args(words).output().context("cannot run systemctl")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`systemctl {}` failed: {}", words.join(" "), complaint.trim());
    Ok(())
}

/// Why the unit could not start on this machine, if it could not.
fn obstacle(session: &Session) -> Option<Refusal> {
    let data = shell_words::quote(&session.home.path().to_string_lossy()).into_owned();
    if !Path::new("/run/systemd/system").exists() {
        let refusal = Refusal::new("this machine does not run systemd");
        Some(
            refusal
                .hint(format!("have cron run `outstation --data {data} agent --replace-stuck` each minute")),
        )
    } else if !rustix::process::geteuid().is_root() {
        let program = std::env::current_exe().unwrap_or_else(|_| "outstation".into());
        let program = shell_words::quote(&program.to_string_lossy()).into_owned();
        let refusal = Refusal::new("only root can install a unit");
        Some(refusal.hint(format!("run `sudo {program} --data {data} agent install`")))
    } else if !session.home.is_node() {
        Some(session.not_a_node())
    } else if Client::connect(&session.home.socket()).is_ok() && systemctl(&["is-active", UNIT_NAME]).is_err()
    {
        let refusal = Refusal::new(format!("an agent that systemd did not start is running in {data}"));
        Some(refusal.hint("stop it first; its jobs go on"))
    } else {
        None
    }
}

fn node_of(unit: &str) -> Option<&str> {
    unit.lines().find_map(|line| line.strip_prefix(NODE_KEY))
}

impl Install {
    fn below_root(&self, path: &Path) -> PathBuf {
        self.root.as_deref().unwrap_or(Path::new("/")).join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn execute(self, session: &Session) -> Outcome {
        let own = std::env::current_exe().context("cannot find this program")?;
        let default = if own == Path::new(PACKAGED_PROGRAM) { PACKAGED_PROGRAM } else { LOCAL_PROGRAM };
        let program = std::path::absolute(self.program.as_deref().unwrap_or(Path::new(default)));
        let (program, data) = (program.context("cannot use --program")?, session.home.path());
        // An agent that ran as anyone else would leave files there that the owner cannot read.
        let owner = self.below_root(data).metadata().map_or(0, |folder| folder.uid());
        let text = unit(&program, data, owner)?;
        if self.print {
            session.report(&json!({"text": text}), |_| say(text.trim_end()));
            return Ok(());
        }

        let is_live = self.root.is_none();
        if let Some(refusal) = is_live.then(|| obstacle(session)).flatten() {
            return Err(Failure::Refused(refusal));
        }
        let (units, copy) = (self.below_root(Path::new(UNITS)), self.below_root(&program));
        let path = units.join(UNIT_NAME);
        if fs::read_to_string(&path).is_ok_and(|earlier| node_of(&earlier) != node_of(&text)) {
            let refusal =
                Refusal::new(format!("{} is not for the node in {}", path.display(), data.display()));
            return Err(Failure::Refused(refusal.hint(
                "remove it first; or save what --print prints under another name, for a second node",
            )));
        }
        // These are for every user to read, unlike a node's files.
        set_umask(0o022);
        if !copy.canonicalize().is_ok_and(|copy| copy == own) {
            put(&copy, File::open("/proc/self/exe").context("cannot read this program")?, 0o755)?;
        }
        put(&path, text.as_bytes(), 0o644)?;
        enable(&units)?;
        if is_live {
            systemctl(&["daemon-reload"])?;
            systemctl(&["restart", UNIT_NAME])?;
        }
        let (path, copy) = (path.to_string_lossy(), copy.to_string_lossy());
        session.report(&json!({"unit": path, "program": copy, "started": is_live}), |_| {
            say(format!("Installed {copy} and {path}."));
            say(match is_live {
                true => {
                    "The agent is running, and starts at each boot. `journalctl -u outstation` shows its log."
                }
                false => "The agent starts at each boot of that system, once its folder holds a node.",
            });
        });
        Ok(())
    }
}
