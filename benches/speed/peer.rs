//! The programs that scripts/compare.sh installs, which may run only in its namespace.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgid, kill_process_group};

use crate::node::{command, mebibytes, processes, succeed};

const RELEASE_CHECK: &str = "api.github.com";
const STARTING: Duration = Duration::from_secs(60);

static INSTALLED: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::var_os("OUTSTATION_PEERS")?;
    let links = administer("ip", &["-oneline", "link", "show", "up"]);
    let hosts = fs::read_to_string("/etc/hosts").unwrap();
    assert!(
        links.lines().all(|link| link.contains("LOOPBACK")) && hosts.contains(RELEASE_CHECK),
        "the peers run only where they can reach nothing, so use scripts/compare.sh"
    );
    Some(folder.into())
});

pub fn may_run() -> bool {
    INSTALLED.is_some()
}

fn installed(path: &str) -> PathBuf {
    INSTALLED.as_ref().expect("only scripts/compare.sh runs the peers").join(path)
}

/// Runs one of root's tools.
pub fn administer(tool: &str, arguments: &[&str]) -> String {
    succeed(command(tool).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(arguments))
}

pub fn program(name: &str) -> Command {
    let mut program = command(installed(&format!("bin/{name}")).to_str().unwrap());
    program.env("DO_NOT_TRACK", "1").env("AWS_EC2_METADATA_DISABLED", "true");
    program
}

/// It finds the modules in benches/peers.
pub fn python(module: &str) -> Command {
    let mut python = program("../python/bin/python");
    python.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers"));
    python.args(["-B", "-m", module]);
    python
}

/// Tries until a peer that is starting gives an answer.
pub fn once_up<T, E: std::fmt::Display>(mut ask: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match ask() {
            Ok(answer) => return answer,
            Err(_) if began.elapsed() < STARTING => std::thread::sleep(Duration::from_millis(100)),
            Err(error) => panic!("a peer did not start ({error}): see {}", installed("log").display()),
        }
    }
}

/// A process group, which is killed when this is dropped.
pub struct Running(Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let log = || File::options().append(true).open(installed("log")).unwrap();
        Self(command.process_group(0).stdout(log()).stderr(log()).spawn().unwrap())
    }

    /// A field of smaps_rollup for the whole group, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let is_member = |pid: &u32| getpgid(Pid::from_raw(pid.cast_signed())) == Ok(Pid::from_child(&self.0));
        processes().filter(is_member).map(|pid| mebibytes(pid, "smaps_rollup", field)).sum()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
