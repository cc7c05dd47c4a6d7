//! `doctor`: what is wrong with this node, and the command that mends it. It changes nothing, and needs no agent.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::ByteSize;
use console::style;
use serde::Serialize;

use super::failure::{Failure, Outcome};
use super::output::{count, list, one_line, say, word};
use super::session::Session;
use crate::admin::{messages, views};
use crate::engine::alarm::AlarmKind;
use crate::engine::authority::REVOKED;
use crate::engine::clock::Clock;
use crate::home::{Aside, Home};
use crate::model::entry::Entry;
use crate::model::name::Name;
use crate::model::time::Now;
use crate::model::uplink::UplinkState;
use crate::runner::system;
use crate::store::{self, JOURNAL_FOLDER, StoreError, Surveyor};

/// Below this, artifacts and bundles are refused.
const LOW_DISK: ByteSize = ByteSize::mib(64);

#[derive(Serialize)]
struct Finding {
    check: String,
    message: String,
    /// A command for a shell. Absent if all is well.
    remedy: Option<String>,
}

fn quoted(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}

#[derive(Default)]
struct Reading {
    clock: Clock,
    bytes: u64,
}

impl Surveyor for Reading {
    fn entry(&mut self, entry: Entry) {
        self.clock.replay(&entry);
    }

    fn segment(&mut self, _: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        self.bytes += bytes.len() as u64;
        Ok(())
    }
}

struct Doctor {
    home: Home,
    /// How a command for this node begins.
    program: String,
    folder: String,
    findings: Vec<Finding>,
}

impl Doctor {
    fn note(&mut self, check: &str, message: impl ToString, remedy: Option<String>) {
        self.findings.push(Finding { check: check.to_owned(), message: message.to_string(), remedy });
    }

    fn command(&self, rest: &str) -> Option<String> {
        Some(format!("{}{rest}", self.program))
    }

    fn permissions(&mut self) -> std::io::Result<()> {
        let (home, before) = (self.home.clone(), self.findings.len());
        for (path, wanted) in [(home.path().to_owned(), 0o700), (home.keys_file(), 0o600)] {
            let mode = path.metadata().map_or(wanted, |found| found.mode() & 0o777);
            if mode & 0o077 != 0 || mode & 0o400 == 0 {
                let chmod = format!("chmod {wanted:o} {}", quoted(&path));
                self.note("permissions", format!("{} has the mode {mode:o}.", path.display()), Some(chmod));
            }
        }
        let owner = home.path().metadata()?.uid();
        let own_files = walkdir::WalkDir::new(home.path().join(JOURNAL_FOLDER)).into_iter().flatten();
        let mut paths = own_files.map(walkdir::DirEntry::into_path).chain([home.keys_file()]);
        if let Some(path) = paths.find(|path| path.metadata().is_ok_and(|found| found.uid() != owner)) {
            let message = format!("{} does not belong to the folder's owner.", path.display());
            self.note("permissions", message, Some(format!("chown -R {owner} {}", self.folder)));
        }
        if self.findings.len() == before {
            self.note("permissions", "The folder and the keys are private.", None);
        }
        Ok(())
    }

    fn identity_and_settings(&mut self) {
        if let Err(error) = self.home.identity() {
            self.note("identity", format!("{error:#}."), self.command("restore --replace BACKUP"));
        }
        if let Err(error) = self.home.config() {
            self.note(
                "settings",
                format!("{error:#}"),
                Some(format!("${{EDITOR:-vi}} {}/node.toml", self.folder)),
            );
        }
    }

    fn free_space(&self) -> Option<String> {
        Some(format!(
            "df -h {0} && du -sh {0}/*  # then free space there, or lower `keep` in node.toml",
            self.folder
        ))
    }

    fn disk(&mut self) -> std::io::Result<()> {
        let free = ByteSize(store::disk::free_bytes(self.home.path())?);
        self.note("disk", format!("{free} is free."), self.free_space().filter(|_| free < LOW_DISK));
        Ok(())
    }

    fn journal_and_clock(&mut self) -> std::io::Result<()> {
        let reading = store::survey(self.home.path(), || Ok(Reading::default()));
        match &reading {
            Ok(reading) => {
                self.note("journal", format!("All {} of it is sound.", ByteSize(reading.bytes)), None)
            }
            Err(damage @ StoreError::Damaged { .. }) => {
                let message =
                    format!("{damage}. An agent that starts after this sets it aside, and peers refill it.");
                let remedy = self
                    .command("agent")
                    .map(|agent| format!("rm -r {}/sled; {agent}  # stop a running one first", self.folder));
                self.note("journal", message, remedy);
            }
            Err(error) => {
                self.note("journal", error, Some(format!("ls -l {}/{JOURNAL_FOLDER}", self.folder)))
            }
        }
        for folder in self.home.asides(Aside::Damaged) {
            let message =
                format!("It was damaged, and those files are in {}. Check the disk.", folder.display());
            self.note("journal", message, Some(format!("rm -r {}", quoted(&folder))));
        }
        let (clock, wall) = (reading.unwrap_or_default().clock, system::wall_clock());
        let steady = clock.steady_at_start(system::boot_id()?, system::boot_clock(), wall);
        let reads = format!("It reads {:.0}", wall.timestamp());
        if clock.is_wrong(Now { wall, steady }) {
            let message = format!("{reads}, but it must be after {:.0}.", clock.floor().timestamp());
            let remedy =
                format!("timedatectl set-ntp true  # or, if it is right: {}trust-clock", self.program);
            self.note("clock", message, Some(remedy));
        } else {
            self.note("clock", format!("{reads}, which is after all that this node has recorded."), None);
        }
        Ok(())
    }

    fn peers(&mut self, status: &views::Status) {
        let connected = status.peers.iter().filter(|peer| peer.connected).count();
        let failing =
            status.uplinks.iter().filter_map(|it| Some(format!("{} ({})", it.address, it.problem.as_ref()?)));
        let message = format!("Connected to {connected} of {}.", count(status.peers.len(), "peer"));
        // A metered uplink is down on purpose.
        let is_cut_off = connected == 0 && status.uplinks.iter().any(|it| it.state == UplinkState::Dialing);
        let is_revoked =
            status.uplinks.iter().filter_map(|it| it.problem.as_ref()).any(|it| it.contains(REVOKED));
        let remedy = match is_revoked {
            true => "rejoin TOKEN  # from `outstation invite NAME --replaces OLD` at a hub",
            false => "sync",
        };
        match list(failing) {
            failing if !failing.is_empty() => {
                self.note("peers", format!("{message} Cannot reach {failing}."), self.command(remedy))
            }
            _ => self.note("peers", message, self.command("sync").filter(|_| is_cut_off)),
        }
    }

    fn alarms(&mut self, status: &views::Status) {
        if status.alarms.iter().all(|alarm| alarm.kind != AlarmKind::Quorum) {
            self.note("quorum", status.resilience.as_deref().unwrap_or("This node needs none."), None);
        }
        for alarm in &status.alarms {
            let remedy = match alarm.kind {
                // They have checks of their own.
                AlarmKind::Clock | AlarmKind::Damage => continue,
                AlarmKind::Disk => self.free_space(),
                AlarmKind::Quorum => {
                    let answers =
                        |name: &Name| status.peers.iter().any(|peer| peer.name == *name && peer.connected);
                    let away = status.voters.iter().filter(|name| **name != status.node && !answers(name));
                    let away =
                        away.map(|name| shell_words::quote(name.as_str())).collect::<Vec<_>>().join(" ");
                    self.command(&format!(
                        "site recover --without {away}  # only if they cannot be brought back"
                    ))
                }
                AlarmKind::Restored => {
                    self.command(&format!("sync  # or, with no peer: {}trust-data", self.program))
                }
                AlarmKind::Budget | AlarmKind::Quota | AlarmKind::Recovering => self.command("sync"),
                AlarmKind::Clone | AlarmKind::DuplicateName | AlarmKind::Fork => Some(
                    "outstation rejoin TOKEN  # at that node, with a token from `outstation invite`"
                        .to_owned(),
                ),
                AlarmKind::Conflict | AlarmKind::Schedule => self.command("apply MANIFEST"),
                AlarmKind::Service => self.command("service list"),
                _ => self.command("status  # the alarm says what to do"),
            };
            self.note(&word(alarm.kind), &alarm.message, remedy);
        }
    }

    fn without_agent(&mut self, why: String) {
        self.note("agent", why, self.command("agent --replace-stuck"));
        for check in ["peers", "quorum"] {
            self.note(check, "Only a running agent can tell.", self.command("agent --replace-stuck"));
        }
    }
}

pub fn doctor(session: &mut Session) -> Outcome {
    let home = session.home.clone();
    home.check_format()?;
    let status = match session.ask(messages::Status {}) {
        Err(failure) if !home.is_node() => return Err(failure),
        Err(Failure::NoAgent(refusal)) => Err(refusal.message),
        status => Ok(status?),
    };
    let (program, folder) = (format!("outstation {}", session.data_option()), quoted(home.path()));
    let mut doctor = Doctor { home, program, folder, findings: Vec::new() };
    let of_folder =
        doctor.permissions().and_then(|()| doctor.disk()).and_then(|()| doctor.journal_and_clock());
    of_folder.map_err(|error| anyhow::Error::from(error).context("cannot look at the data folder"))?;
    doctor.identity_and_settings();
    match status {
        Ok(status) => {
            doctor.peers(&status);
            doctor.alarms(&status);
        }
        Err(why) => doctor.without_agent(why),
    }
    session.report(&doctor.findings, |findings| {
        for Finding { check, message, remedy } in findings {
            let mark = if remedy.is_some() { style("wrong").red() } else { style("ok   ").green() };
            say(format!("{mark} {check}: {}", one_line(message)));
            remedy.iter().for_each(|remedy| say(format!("      To mend it: {}", one_line(remedy))));
        }
    });
    if doctor.findings.iter().any(|it| it.remedy.is_some()) { Err(Failure::Status(1)) } else { Ok(()) }
}
