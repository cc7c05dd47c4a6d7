//! Commands that a test starts, and the processes that come of them.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{PATIENCE, poll};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(Pid);

impl Process {
    pub fn new(pid: u32) -> Self {
        Self(Pid::from_raw(pid.cast_signed()).unwrap())
    }

    pub fn id(self) -> u32 {
        self.0.as_raw_pid().cast_unsigned()
    }

    fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self::new)
    }

    pub(super) fn with_variable(variable: &str) -> Vec<Self> {
        let has_it = |process: &Self| {
            let environment = fs::read(format!("/proc/{}/environ", process.0)).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
        };
        Self::all().filter(has_it).collect()
    }

    fn status(self, field: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.split_whitespace().next().map(str::to_owned)
    }

    pub fn is_alive(self) -> bool {
        self.status("State").is_some_and(|state| state != "Z" && state != "X")
    }

    /// Zombies too.
    pub fn children(self) -> Vec<Self> {
        Self::all().filter(|other| other.status("PPid") == Some(self.0.to_string())).collect()
    }

    pub fn peak_memory_bytes(self) -> u64 {
        self.status("VmHWM").unwrap().parse::<u64>().unwrap() * 1024
    }

    pub fn signal(self, signal: Signal) {
        let _ = kill_process(self.0, signal);
    }

    pub fn freeze(self) {
        self.signal(Signal::STOP);
        super::becomes(|| self.status("State").unwrap(), "T");
    }

    pub fn thaw(self) {
        self.signal(Signal::CONT);
    }
}

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// Absent if a signal ended it.
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}{}", self.command, self.out, self.err);
        self
    }

    /// Checks the status and a part of the complaint.
    #[track_caller]
    pub fn fails(self, status: i32, complaint: &str) {
        super::assert_holds(self.exits(status).err, complaint);
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A command under way, which is killed if it is dropped.
pub struct Running {
    command: String,
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn start(command: Command) -> Self {
        Self::with(command, |out, err| (out, err))
    }

    /// `streams` is given the files behind `out` and `err`, and returns what the command prints to.
    pub(super) fn with(mut command: Command, streams: impl FnOnce(File, File) -> (File, File)) -> Self {
        let [out, err] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let (stdout, stderr) = streams(out.reopen().unwrap(), err.reopen().unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        Self { command: shell_words::join(words), child, out, err }
    }

    /// `out` then has all that reaches the screen.
    pub fn on_terminal(mut command: Command) -> Self {
        command.env("TERM", "xterm");
        let mut master =
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
        // SAFETY: both calls take an open descriptor, and the second returns a new one that nothing else owns.
        let terminal = unsafe {
            assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let terminal = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(terminal >= 0);
            File::from_raw_fd(terminal)
        };
        Self::with(command, |mut out, _| {
            std::thread::spawn(move || std::io::copy(&mut master.by_ref(), &mut out));
            (terminal.try_clone().unwrap(), terminal)
        })
    }

    pub fn process(&self) -> Process {
        Process::new(self.child.id())
    }

    pub fn out(&self) -> String {
        text(&self.out)
    }

    #[track_caller]
    pub fn await_output(&self, part: &str) {
        poll(PATIENCE, || match self.out() {
            out if out.contains(part) => Ok(()),
            out => Err(format!("`{}` has not printed {part:?}:\n{out}{}", self.command, text(&self.err))),
        });
    }

    #[track_caller]
    pub fn finish(&mut self) -> Output {
        let status = poll(PATIENCE, || {
            let stuck = || format!("`{}` still runs:\n{}{}", self.command, text(&self.out), text(&self.err));
            self.child.try_wait().unwrap().ok_or_else(stuck)
        });
        Output { command: self.command.clone(), status: status.code(), out: self.out(), err: text(&self.err) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
