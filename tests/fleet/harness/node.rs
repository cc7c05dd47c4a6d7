//! One data folder, its agent, and the commands that ask it.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use outstation::admin::client::Client;
use outstation::admin::messages::Ping;
use rustix::process::Signal;
use serde_json::Value;

use super::{Output, PATIENCE, Process, Running, Sandbox, becomes, eventually};
use crate::relay::Relay;

/// Below the ports that the kernel hands out, and on an address of the hub's own, so it is free after a restart too.
const HUB_PORT: u16 = 17400;

pub fn own_address() -> SocketAddr {
    let [a, b, c, _] = getrandom::u32().unwrap().to_le_bytes();
    SocketAddr::from((Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254)), HUB_PORT))
}

pub struct Node {
    agent: Option<Running>,
    pub name: String,
    pub data: PathBuf,
    /// Where a hub listens.
    pub address: Option<SocketAddr>,
    link: Option<Relay>,
    env: Vec<(&'static str, String)>,
    sandbox: Sandbox,
}

impl Sandbox {
    /// A folder that is not a node yet.
    pub fn folder(&self, name: &str) -> Node {
        let (name, data) = (name.to_owned(), self.path(name));
        Node { agent: None, name, data, address: None, link: None, env: Vec::new(), sandbox: self.clone() }
    }

    /// A client with the credential `NAME.json`.
    pub fn user(&self, name: &str, node: &Node) -> Node {
        let client = Node { data: PathBuf::new(), ..self.folder(name) };
        let client = client.with_env("OUTSTATION_CREDENTIAL", format!("{name}.json"));
        client.with_env("OUTSTATION_REMOTE", node.address.unwrap())
    }

    /// A new fleet's hub, running.
    pub fn hub(&self) -> Node {
        self.folder("hub").founded().started()
    }

    /// A hub and an edge of that name, running and in sync.
    pub fn pair(&self) -> (Node, Node) {
        let hub = self.hub();
        let edge = hub.edge("edge");
        (hub, edge)
    }
}

/// Setting up.
impl Node {
    pub fn founded(mut self) -> Self {
        let address = own_address();
        self.ok(&format!("init --name {} --site head-office --listen {address}", self.name));
        self.address = Some(address);
        self
    }

    /// Joins a new node at a site of its own, through a relay of its own. Its agent is not started.
    pub fn enrol(&self, name: &str) -> Self {
        let (mut edge, link) = (self.sandbox.folder(name), Relay::start(self.address.unwrap()));
        let token = self.ok(&format!("invite {name} --site {name}"));
        edge.ok(&format!("join {token} --peer {}", link.addr()));
        edge.link = Some(link);
        edge
    }

    /// Joins a node that listens, and whose only uplink is a relay of its own to `peer`. Its agent is started.
    pub fn enrol_behind(&self, name: &str, seat: &str, peer: &Self) -> Self {
        let (mut node, address) = (self.sandbox.folder(name), own_address());
        let link = Relay::start(peer.address.unwrap());
        node.ok(&format!("join {}", self.ok(&format!("invite {name} {seat}"))));
        let settings = format!("listen = '{address}'\nuplink = [{{address = '{}'}}]\n", link.addr());
        self.sandbox.write(&format!("{name}/node.toml"), settings);
        (node.address, node.link) = (Some(address), Some(link));
        node.started()
    }

    /// A client with no folder, which acts as a new user at `node`.
    pub fn user(&self, name: &str, rights: &str, node: &Self) -> Self {
        self.ok(&format!("user add {name} {rights} --out {name}.json"));
        self.sandbox.user(name, node)
    }

    pub fn edge(&self, name: &str) -> Self {
        let edge = self.enrol(name).started();
        edge.sync();
        edge
    }

    /// Adds a line to node.toml.
    pub fn with_setting(self, line: &str) -> Self {
        writeln!(File::options().append(true).open(self.data.join("node.toml")).unwrap(), "{line}").unwrap();
        self
    }

    /// For its later commands and agents.
    pub fn with_env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.set_env(name, value);
        self
    }

    pub fn set_env(&mut self, name: &'static str, value: impl ToString) {
        self.env.push((name, value.to_string()));
    }

    /// Gives it a wall clock of its own, for `shift_clock`.
    pub fn with_clock(self) -> Self {
        let file = self.sandbox.path(&format!("{}.clock", self.name));
        self.with_env("OUTSTATION_TEST_CLOCK_OFFSET_FILE", file.display())
    }

    /// From the machine's clock, and not from the last shift.
    pub fn shift_clock(&self, by: jiff::SignedDuration) {
        self.sandbox.write(&format!("{}.clock", self.name), by.as_millis().to_string());
    }

    /// Gives it a disk whose faults `set_disk` sets.
    pub fn with_disk(self) -> Self {
        let file = self.sandbox.path(&format!("{}.disk", self.name));
        self.with_env("OUTSTATION_TEST_DISK_FILE", file.display())
    }

    /// `full`, `quota`, `fsync`, or nothing.
    pub fn set_disk(&self, fault: &str) {
        self.sandbox.write(&format!("{}.disk", self.name), fault);
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// An edge's way to its hub.
    pub fn link(&self) -> &Relay {
        self.link.as_ref().unwrap()
    }
}

/// Its processes.
impl Node {
    #[track_caller]
    pub fn start(&mut self) {
        self.launch("agent");
        self.await_agent();
    }

    /// Starts a command that is to become the agent, in place of any earlier one, and does not wait for it.
    pub fn launch(&mut self, line: &str) {
        let log = self.sandbox.path(&format!("{}.log", self.name));
        let log = File::options().create(true).append(true).open(log).unwrap();
        self.agent = Some(Running::with(self.command(line), |out, _| (out, log)));
    }

    #[track_caller]
    pub fn await_agent(&self) {
        let answers = |mut client: Client| client.ask(Ping {}, Some(PATIENCE)).is_ok();
        eventually("the agent answers", || {
            assert!(self.agent().is_alive(), "the agent of {} has ended", self.name);
            self.client().is_ok_and(answers)
        });
    }

    pub fn client(&self) -> std::io::Result<Client> {
        Client::connect(&self.data.join("agent.sock"))
    }

    pub fn agent(&self) -> Process {
        self.agent.as_ref().unwrap().process()
    }

    pub fn runner(&self) -> Process {
        self.sandbox.pids(self.data.join("runner/lock").to_str().unwrap(), 1)[0]
    }

    /// kill -9 of the agent alone.
    pub fn kill(&mut self) {
        self.agent = None;
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.agent().signal(Signal::TERM);
        self.agent.take().unwrap().finish().exits(0);
    }

    pub fn log(&self) -> String {
        self.sandbox.read(&format!("{}.log", self.name))
    }
}

/// Commands.
impl Node {
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(line);
        let data = Some(("OUTSTATION_DATA", &self.data)).filter(|_| self.data != PathBuf::new());
        command.envs(data).envs(self.env.iter().cloned());
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.spawn(line).finish()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).exits(0).out.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).exits(0).json()
    }

    /// One text field of each item that a command lists.
    #[track_caller]
    pub fn column(&self, line: &str, field: &str) -> Vec<String> {
        self.json(line).as_array().unwrap().iter().map(|item| text(&item[field])).collect()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.sandbox.write("applied.yaml", manifest);
        self.ok("apply applied.yaml");
    }

    #[track_caller]
    pub fn sync(&self) {
        self.ok("sync --timeout 30s");
    }

    /// Starts a run, and returns its id.
    #[track_caller]
    pub fn submit(&self, what: &str) -> String {
        self.ok(&format!("run {what} --detach"))
    }

    /// Waits for the run's end, and returns its state.
    #[track_caller]
    pub fn wait(&self, run: &str) -> String {
        text(&self.run(&format!("wait {run} --json")).json()["state"])
    }

    #[track_caller]
    pub fn assignments(&self, run: &str) -> Vec<Value> {
        self.json(&format!("show {run}"))["assignments"].as_array().unwrap().clone()
    }

    /// By `STEP` or by `STEP@TARGET`. Null until this node knows the run.
    pub fn assignment(&self, run: &str, which: &str) -> Value {
        let shown: Value =
            serde_json::from_str(&self.run(&format!("show {run} --json")).out).unwrap_or_default();
        let is_it = |it: &&Value| {
            it["step"] == which || which == format!("{}@{}", text(&it["step"]), text(&it["target"]))
        };
        shown["assignments"].as_array().into_iter().flatten().find(is_it).cloned().unwrap_or_default()
    }

    /// Returns the assignment's id.
    #[track_caller]
    pub fn await_state(&self, run: &str, which: &str, state: &str) -> String {
        becomes(|| self.assignment(run, which)["state"].take(), state);
        text(&self.assignment(run, which)["id"])
    }

    #[track_caller]
    pub fn await_alarms(&self, kinds: &[&str]) {
        let kind = |alarm: &String| alarm.split(':').next().unwrap().to_owned();
        becomes(|| self.alarms().iter().map(kind).collect::<Vec<_>>(), kinds);
    }

    /// Each as `KIND: MESSAGE`.
    pub fn alarms(&self) -> Vec<String> {
        let status = self.json("status");
        let alarms = status["alarms"].as_array().unwrap().iter();
        alarms.map(|alarm| format!("{}: {}", text(&alarm["kind"]), text(&alarm["message"]))).collect()
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
