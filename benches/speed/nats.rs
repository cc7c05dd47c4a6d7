//! Two NATS servers: an edge with a stream, which is a leaf node of a hub that mirrors it.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::contenders::Work;
use crate::mirror::Pair;
use crate::node::{folder, free_address};
use crate::peer::{Running, once_up, program};
use crate::wire::STEPS;

const PATIENCE: Duration = Duration::from_secs(30);

/// What a finished step is published as.
#[derive(Clone, Copy)]
pub enum Record {
    Json,
    /// The least that says which step ended, when and how.
    Binary,
}

impl Record {
    fn of(self, ordinal: usize) -> Vec<u8> {
        let (run, step) = (ordinal / Work::FanOut.steps(), ordinal % Work::FanOut.steps());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        match self {
            Self::Json => {
                let run = &blake3::hash(&run.to_le_bytes()).to_hex()[..32];
                let record = json!({"run": run, "step": format!("s{step}"), "attempt": 1, "state": "completed",
                    "exit": 0, "started": now - 1, "finished": now});
                record.to_string().into_bytes()
            }
            Self::Binary => [&(ordinal as u32).to_le_bytes()[..], &now.to_le_bytes(), &[1, 0, 0, 0]].concat(),
        }
    }
}

/// A server and a client of it. The client has a port of its own, so its bytes are not the link's.
struct Server {
    name: &'static str,
    client: BufReader<TcpStream>,
    _process: Running,
}

impl Server {
    fn start(folder: &TempDir, name: &'static str, leaf_nodes: &str) -> Self {
        let address = free_address();
        let settings = format!(
            "server_name: {name}\nlisten: '{address}'\njetstream {{domain: {name}, store_dir: {name}}}\n\
             leafnodes {{{leaf_nodes}}}\n"
        );
        let file = folder.path().join(format!("{name}.conf"));
        std::fs::write(&file, settings).unwrap();
        let process = Running::start(program("nats-server").arg("-c").arg(file).current_dir(folder));
        let mut client = once_up(|| TcpStream::connect(address));
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(client, "CONNECT {{\"verbose\": false}}\r\nSUB {name}.answers 1\r\n").unwrap();
        Self { name, client: BufReader::new(client), _process: process }
    }

    /// JetStream answers with one line of JSON.
    fn ask(&mut self, subject: &str, body: &[u8]) -> Value {
        let head = format!("PUB {subject} {}.answers {}\r\n", self.name, body.len());
        self.client.get_mut().write_all(&[head.as_bytes(), body, b"\r\n"].concat()).unwrap();
        loop {
            let mut line = String::new();
            assert!(self.client.read_line(&mut line).unwrap() > 0, "NATS hung up");
            assert!(!line.starts_with("-ERR"), "NATS said {line}");
            if line.starts_with("PING") {
                self.client.get_mut().write_all(b"PONG\r\n").unwrap();
            } else if line.starts_with('{') {
                return serde_json::from_str(&line).unwrap();
            }
        }
    }

    fn create_stream(&mut self, stream: &Value) {
        let answer = self.ask("$JS.API.STREAM.CREATE.steps", stream.to_string().as_bytes());
        assert!(answer["error"].is_null(), "NATS said {answer}");
    }
}

pub struct Nats {
    hub: Server,
    edge: Option<Server>,
    address: SocketAddr,
    record: Record,
    published: usize,
    folder: TempDir,
}

impl Nats {
    pub fn new(record: Record) -> Self {
        let (folder, address) = (folder(), free_address());
        let hub = Server::start(&folder, "hub", &format!("listen: '{address}', compression: s2_best"));
        let mut pair = Self { hub, edge: None, address, record, published: 0, folder };
        pair.restart_edge();
        pair.edge().create_stream(&json!({"name": "steps", "subjects": ["s"]}));
        let mirror = json!({"name": "steps", "external": {"api": "$JS.edge.API"}});
        pair.hub.create_stream(&json!({"name": "steps", "mirror": mirror}));
        // Only a record that has crossed shows that the mirror is at work.
        pair.publish(1);
        once_up(|| pair.is_current().then_some(()).ok_or("the mirror is empty"));
        pair
    }

    fn edge(&mut self) -> &mut Server {
        self.edge.as_mut().unwrap()
    }

    fn publish(&mut self, steps: usize) {
        for ordinal in 0..steps {
            self.published += 1;
            let (record, expected) = (self.record.of(ordinal), self.published);
            assert_eq!(self.edge().ask("s", &record)["seq"], expected);
        }
    }
}

impl Pair for Nats {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn restart_edge(&mut self) {
        self.edge = None;
        let remotes = format!("remotes: [{{url: 'nats://{}', compression: s2_best}}]", self.address);
        self.edge = Some(Server::start(&self.folder, "edge", &remotes));
    }

    fn finish_steps(&mut self) {
        self.publish(STEPS);
    }

    fn is_current(&mut self) -> bool {
        self.hub.ask("$JS.API.STREAM.INFO.steps", b"")["state"]["messages"] == self.published
    }
}
