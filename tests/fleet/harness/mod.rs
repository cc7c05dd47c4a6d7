//! Real nodes on loopback, driven through the built binary as a user would.
//!
//! Every process of a test has its sandbox as `$TMPDIR`. Jobs leave their side effects there, and it is how the
//! sandbox knows its own processes, however they have detached.

mod node;
mod process;
mod site;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

pub use self::node::{Node, own_address};
pub use self::process::{Output, Process, Running};
pub use self::site::Site;

/// Far more than anything takes, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(40);
const LONGEST_GLANCE: Duration = Duration::from_millis(50);
const LOG_LINES_SHOWN: usize = 40;

/// Shell that adds the job's step to the file `ran`.
pub const NOTE: &str = "echo $OUTSTATION_STEP >> $TMPDIR/ran";
/// Shell that waits for `Sandbox::release`.
pub const HOLD: &str = "until test -e $TMPDIR/released; do sleep 0.02; done";

/// Looks until `look` gives a value, and fails with its last complaint.
#[track_caller]
pub fn poll<T>(limit: Duration, mut look: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(complaint) => assert!(began.elapsed() < limit, "after {limit:?}: {complaint}"),
        }
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_GLANCE));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    poll(PATIENCE, || holds().then_some(()).ok_or_else(|| format!("still waiting until {what}")));
}

#[track_caller]
pub fn becomes<T: Debug + PartialEq<U>, U: Debug>(mut look: impl FnMut() -> T, wanted: U) {
    poll(PATIENCE, || match look() {
        found if found == wanted => Ok(()),
        found => Err(format!("{found:#?} has not become {wanted:#?}")),
    });
}

#[track_caller]
pub fn assert_holds(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A test's folder and its processes. Both go with the last clone, and a failed test prints its agents' logs.
#[derive(Clone)]
pub struct Sandbox(Rc<Folder>);

struct Folder(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(Rc::new(Folder(tempfile::tempdir().unwrap())))
    }

    pub fn root(&self) -> &Path {
        self.0.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Whole or not at all, since a job or an agent may be reading.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(name), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn assert_same(&self, one: &str, other: &str) {
        assert!(
            fs::read(self.path(one)).unwrap() == fs::read(self.path(other)).unwrap(),
            "{one} and {other} differ"
        );
    }

    /// As a person would, with `cp -a`, in place of what was there.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        let _ = fs::remove_dir_all(self.path(to));
        let copied =
            Command::new("cp").arg("-a").arg(from.as_ref()).arg(to).current_dir(self.root()).status();
        assert!(copied.unwrap().success());
    }

    /// Every file under a folder, with its bytes.
    pub fn contents(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().flatten();
        entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).unwrap_or_default())).collect()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// What jobs have noted with `NOTE`, in order.
    pub fn ran(&self) -> Vec<String> {
        self.lines("ran")
    }

    pub fn release(&self) {
        self.write("released", "");
    }

    /// Waits for jobs to write this many pids to a file.
    #[track_caller]
    pub fn pids(&self, name: &str, count: usize) -> Vec<Process> {
        becomes(|| self.read(name).matches('\n').count().min(count), count);
        self.lines(name).iter().map(|pid| Process::new(pid.parse().unwrap())).collect()
    }

    /// Those of this test that are alive.
    pub fn processes(&self) -> Vec<Process> {
        self.0.processes()
    }

    /// The binary with these arguments, split as a shell would, in the sandbox and with nothing else of the user's.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outstation"));
        command.args(shell_words::split(line).unwrap()).current_dir(self.root()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("TMPDIR", self.root()).env("HOME", self.root());
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.spawn(line).finish()
    }
}

impl Folder {
    fn processes(&self) -> Vec<Process> {
        Process::with_variable(&format!("TMPDIR={}", self.0.path().display()))
    }

    fn print_logs(&self) {
        let paths = fs::read_dir(self.0.path()).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- {} ----\n{last}", path.display());
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        // A process shows no environment in the middle of an exec, so one empty look proves nothing.
        let (began, mut empty_looks) = (Instant::now(), 0);
        while empty_looks < 2 && began.elapsed() < PATIENCE {
            let left = self.processes();
            left.iter().for_each(|process| process.signal(Signal::KILL));
            empty_looks = if left.is_empty() { empty_looks + 1 } else { 0 };
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
