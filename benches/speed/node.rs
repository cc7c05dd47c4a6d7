//! A real node, reached only through the command line.

use std::fs;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// `OUTSTATION_BINARY` names another build to measure, to compare two.
pub static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    std::env::var("OUTSTATION_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_outstation").into())
});

/// Under target/, because /tmp may be in memory.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// cargo lengthens the search for libraries, which would slow every /bin/true and so flatter us.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
    command
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A field of /proc/PID/status or smaps_rollup, in MiB.
pub fn mebibytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

pub fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Below the ports that the kernel hands out, so it is still free after a restart.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(21000);
    let candidates =
        std::iter::repeat_with(|| SocketAddr::from(([127, 0, 0, 1], NEXT.fetch_add(1, Ordering::Relaxed))));
    candidates.take(1000).find(|it| UdpSocket::bind(it).is_ok() && TcpListener::bind(it).is_ok()).unwrap()
}

pub fn kill(pid: u32) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL);
}

pub struct Node {
    folder: TempDir,
    agent: Option<Child>,
}

impl Node {
    pub fn hub() -> (Self, SocketAddr) {
        Self::hub_in(folder())
    }

    pub fn hub_in(folder: TempDir) -> (Self, SocketAddr) {
        let address = free_address();
        let mut node = Self { folder, agent: None };
        node.run(&["init", "--name", "hub", "--listen", &address.to_string()]);
        node.start();
        (node, address)
    }

    /// At a site of its own. Its agent is not started.
    pub fn enrol(&self, name: &str, through: SocketAddr) -> Self {
        let node = Self { folder: folder(), agent: None };
        node.run(&["join", &self.run(&["invite", name, "--site", name]), "--peer", &through.to_string()]);
        node
    }

    /// At the site `shop`, listening. Its agent is started.
    pub fn mate(&self, name: &str) -> Self {
        self.mate_at(name, "shop")
    }

    pub fn mate_at(&self, name: &str, site: &str) -> Self {
        let (mut node, token) =
            (Self { folder: folder(), agent: None }, self.run(&["invite", name, "--site", site]));
        node.run(&["join", &token, "--listen", &free_address().to_string()]);
        node.start();
        node
    }

    /// It holds from the agent's next start.
    pub fn turn_console_on(&self) {
        let settings = fs::read_to_string(self.data().join("node.toml")).unwrap();
        self.write("data/node.toml", settings + "http = '127.0.0.1:0'\n");
    }

    /// In ms: the slowest first request for one of the pages, and the slowest median of five more.
    pub fn time_pages(&self, paths: &[&str]) -> (f64, f64) {
        let (link, token) = (self.run(&["console"]), self.run(&["token", "add", "pages"]));
        let time = |path: &&str| {
            let request = ureq::get(format!("{}{path}", link.split_once("/login").unwrap().0));
            let request =
                request.header("Authorization", format!("Bearer {token}")).config().proxy(None).build();
            crate::timed(|| drop(request.call().unwrap().body_mut().read_to_vec().unwrap()))
        };
        let first = paths.iter().map(time).max().unwrap();
        let later =
            paths.iter().map(|path| crate::median((0..5).map(|_| time(path)).collect())).max().unwrap();
        self.run(&["token", "delete", "pages"]);
        (crate::millis(first), crate::millis(later))
    }

    /// kill -9 of the agent and the runner. A service's guard then ends it, and tells nobody.
    pub fn crash(&mut self) {
        let runner = self.runner();
        self.agent.take().into_iter().for_each(|mut agent| drop(agent.kill().and_then(|()| agent.wait())));
        kill(runner);
    }

    /// Stops the agent, and then kills the runner with all that runs under it.
    pub fn end(&mut self) {
        let runner = self.agent.is_some().then(|| self.runner());
        self.stop();
        let _ = runner.and_then(|pid| Pid::from_raw(pid.cast_signed())).map(outstation::runner::kill_tree);
    }

    /// Of the agent: the seconds of CPU that it has used, and the bytes that it has written to disk.
    pub fn used(&self) -> (f64, u64) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.agent())).unwrap().flatten();
        let nanoseconds = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
        };
        let io = fs::read_to_string(format!("/proc/{}/io", self.agent())).unwrap();
        let written = io.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap();
        (threads.filter_map(nanoseconds).sum::<f64>() / 1e9, written.parse().unwrap())
    }

    pub fn edge(&self, through: SocketAddr) -> Self {
        let mut node = self.enrol("edge", through);
        node.start();
        node.run(&["sync"]);
        node
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = command(PROGRAM.as_str());
        command.arg("--data").arg(self.data()).args(arguments).current_dir(self.folder.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        succeed(&mut self.command(arguments))
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&succeed(self.command(arguments).arg("--json"))).unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Path {
        fs::write(self.folder.path().join(name), text).unwrap();
        self.folder.path()
    }

    pub fn apply(&self, manifest: &str) {
        self.write("applied.yaml", manifest);
        self.run(&["apply", "applied.yaml"]);
    }

    pub fn completed_runs(&self) -> usize {
        self.json(&["runs"]).as_array().unwrap().iter().filter(|run| run["state"] == "completed").count()
    }

    pub fn disk_mebibytes(&self) -> f64 {
        let used = succeed(command("du").arg("-sk").arg(self.data()));
        used.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Returns how long it took until `status` succeeded.
    pub fn start(&mut self) -> Duration {
        let began = Instant::now();
        self.agent = Some(self.command(&["agent"]).stderr(Stdio::null()).spawn().unwrap());
        while !self.command(&["status"]).output().unwrap().status.success() {
            assert!(began.elapsed() < Duration::from_secs(60), "the agent did not start");
        }
        began.elapsed()
    }

    pub fn stop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            kill_process(Pid::from_child(&agent), Signal::TERM).unwrap();
            agent.wait().unwrap();
        }
    }

    fn agent(&self) -> u32 {
        self.agent.as_ref().unwrap().id()
    }

    fn runner(&self) -> u32 {
        let wanted = format!("{}\0runner\0", self.data().display());
        let is_ours = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(&wanted))
        };
        processes().filter(is_ours).max().expect("the agent has a runner")
    }

    /// Of the agent and the runner together, in MiB.
    pub fn memory(&self, file: &str, field: &str) -> f64 {
        [self.agent(), self.runner()].into_iter().map(|pid| mebibytes(pid, file, field)).sum()
    }

    pub fn peak_memory(&self) -> f64 {
        self.memory("status", "VmHWM")
    }
}

/// Returns how long it took.
pub fn wait_until(glance: Duration, mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(1200), "it did not come about");
        std::thread::sleep(glance);
    }
    began.elapsed()
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop();
    }
}
