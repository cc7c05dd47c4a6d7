//! A hub with its console, its users and one edge, and each way of asking the hub.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::case::{Case, Way};
use crate::node::{Node, PROGRAM, command, free_address, succeed};
use crate::timed;

const API: &str = "/api/v1";

pub struct Stage {
    pub size: usize,
    pub hub: Node,
    /// The node `edge`, at the site `shop`.
    pub edge: Node,
    /// Further nodes, which run for as long as they are here.
    pub others: Vec<Node>,
    /// Commands run in it.
    pub folder: PathBuf,
    /// Rises with each round, so `{n}` makes a new name.
    pub round: usize,
    words: BTreeMap<&'static str, String>,
    client: ureq::Agent,
    console: String,
    token: String,
    form_key: String,
}

impl Stage {
    pub fn new(size: usize) -> Self {
        let ((mut hub, _), console) = (Node::hub(), free_address());
        hub.stop();
        let settings = fs::read_to_string(hub.data().join("node.toml")).unwrap();
        let folder = hub.write("data/node.toml", format!("{settings}http = '{console}'\n")).to_owned();
        hub.start();
        hub.run(&["user", "add", "admin", "--role", "admin", "--out", "admin.json"]);
        hub.run(&["user", "add", "viewer", "--role", "viewer", "--site", "shop", "--out", "viewer.json"]);
        let mut stage = Self {
            size,
            edge: hub.mate("edge"),
            token: format!("Bearer {}", hub.run(&["token", "add", "bench"])),
            hub,
            others: Vec::new(),
            folder,
            round: 0,
            words: BTreeMap::from([("size", size.to_string())]),
            client: ureq::Agent::config_builder().proxy(None).max_redirects(0).build().into(),
            console: format!("http://{console}"),
            form_key: String::new(),
        };
        let page = stage.read("GET", "/", "", "");
        page.split_once(r#"name="form-key" value=""#).unwrap().1[..64].clone_into(&mut stage.form_key);
        stage
    }

    pub fn set(&mut self, word: &'static str, value: impl ToString) {
        self.words.insert(word, value.to_string());
    }

    fn fill(&self, line: &str) -> String {
        let line = line.replace("{n}", &self.round.to_string());
        self.words.iter().fold(line, |line, (word, value)| line.replace(&format!("{{{word}}}"), value))
    }

    /// At the hub, as the user of that credential or as the folder's owner. The line may end in `< FILE`.
    fn run_as(&self, credential: Option<&str>, line: &str) -> String {
        let line = self.fill(line);
        let (line, input) = line.split_once(" < ").unwrap_or((&line, "/dev/null"));
        let mut command = command(PROGRAM.as_str());
        match credential {
            Some(file) => command.args(["--credential", file]),
            None => command.env("OUTSTATION_DATA", self.hub.data()),
        };
        let input = File::open(self.folder.join(input)).unwrap();
        succeed(command.args(line.split(' ')).current_dir(&self.folder).stdin(input))
    }

    pub fn run(&self, line: &str) -> String {
        self.run_as(None, line)
    }

    pub fn run_at_edge(&self, line: &str) -> String {
        let line = self.fill(line);
        succeed(self.edge.command(&Vec::from_iter(line.split(' '))).current_dir(&self.folder))
    }

    fn send(&self, method: &str, path: &str, kind: &str, body: &str) -> ureq::Body {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.console));
        let request = request.header("Authorization", &self.token).header("Content-Type", kind);
        let answer = self.client.run(request.body(body).unwrap());
        answer.unwrap_or_else(|error| panic!("{method} {path} {body}: {error}")).into_body()
    }

    fn read(&self, method: &str, path: &str, kind: &str, body: &str) -> String {
        self.send(method, path, kind, body).read_to_string().unwrap()
    }

    fn call(&self, line: &str) -> String {
        let line = self.fill(line);
        let mut parts = line.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let prefix = if ["/metrics", "/healthz"].contains(&path) { "" } else { API };
        self.read(method, &format!("{prefix}{path}"), "application/json", body)
    }

    /// One text in the answer to a call of the API.
    pub fn pick(&self, line: &str, pointer: &str) -> String {
        let answer: Value = serde_json::from_str(&self.call(line)).unwrap();
        answer.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("{answer}")).to_owned()
    }

    fn submit(&self, line: &str) -> String {
        let line = self.fill(line);
        let (path, fields) = line.split_once(' ').unwrap();
        let fields = format!("form-key={}&{fields}", self.form_key);
        self.read("POST", path, "application/x-www-form-urlencoded", &fields)
    }

    fn await_event(&self, line: &str) -> Duration {
        let mut events =
            BufReader::new(self.send("GET", &format!("{API}/events"), "", "").into_reader()).lines();
        timed(|| {
            let run = self.pick(line, "/id");
            assert!(events.any(|event| event.unwrap().contains(&run)));
        })
    }

    pub fn restart(&mut self) {
        self.hub.stop();
        self.hub.start();
    }

    pub fn time(&mut self, case: &Case, way: Way) -> Duration {
        self.round += 1;
        for line in case.commands {
            self.set("made", self.run(line));
        }
        // So that no case pays for what the one before has left to do.
        self.run_at_edge("sync");
        case.preparation.iter().for_each(|(_, prepare)| prepare(self));
        let act = || match way {
            Way::Cli => self.run(case.line),
            Way::Remote => self.run_as(Some("admin.json"), case.line),
            Way::SiteUser => self.run_as(Some("viewer.json"), case.line),
            Way::ToEdge => self.run(case.line) + &self.run_at_edge("sync"),
            Way::Http | Way::Events => self.call(case.line),
            Way::Page => self.read("GET", &self.fill(case.line), "", ""),
            Way::Form => self.submit(case.line),
        };
        if let Way::Events = way { self.await_event(case.line) } else { timed(|| drop(act())) }
    }
}

impl Drop for Stage {
    /// Instances and services would outlive their agents.
    fn drop(&mut self) {
        self.others.iter_mut().chain([&mut self.edge, &mut self.hub]).for_each(Node::end);
    }
}
