//! make, Outstation, Restate and DBOS, each able to run the same chain and the same fan-out.

use tempfile::TempDir;

use crate::graphs::Graph;
use crate::node::{Node, command, free_address, succeed};
use crate::peer::{Running, once_up, program, python};

/// A node's default `slots`.
const AT_ONCE: usize = 16;
/// The fastest that we found among those that keep each step durable.
const RESTATE_SETTINGS: [(&str, &str); 9] = [
    ("RESTATE_DISABLE_TELEMETRY", "true"),
    ("RESTATE_DEFAULT_NUM_PARTITIONS", "1"),
    ("RESTATE_BIFROST__DEFAULT_PROVIDER", "local"),
    ("RESTATE_DEFAULT_JOURNAL_RETENTION", "0s"),
    ("RESTATE_DISABLE_PROMETHEUS", "true"),
    ("RESTATE_ROCKSDB_PERF_LEVEL", "disable"),
    ("RESTATE_NETWORKING__DISABLE_COMPRESSION", "true"),
    ("RESTATE_LISTEN_MODE", "tcp"),
    ("RESTATE_LOG_FILTER", "warn"),
];

#[derive(Clone, Copy)]
pub enum Work {
    Chain,
    FanOut,
}

impl Work {
    pub const BOTH: [Self; 2] = [Self::Chain, Self::FanOut];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chain => "chain",
            Self::FanOut => "fan-out",
        }
    }

    pub fn steps(self) -> usize {
        match self {
            Self::Chain => 200,
            Self::FanOut => 2000,
        }
    }

    pub fn graph(self) -> Graph {
        match self {
            Self::Chain => Graph::chain(self.steps()),
            Self::FanOut => Graph::fan_out(self.steps()),
        }
    }
}

pub enum Contender {
    Make(TempDir),
    Outstation(Node),
    /// Runs a chain for each POST. A fan-out is several at once, which costs a peer less than a task for each step.
    Peer {
        url: String,
        processes: Vec<Running>,
        _folder: TempDir,
    },
}

fn post(url: &str, body: &str) -> Result<String, ureq::Error> {
    let request = ureq::post(url).content_type("application/json").config().proxy(None).build();
    request.send(body)?.body_mut().read_to_string()
}

impl Contender {
    pub fn make(folder: TempDir) -> Self {
        for work in Work::BOTH {
            std::fs::write(folder.path().join(work.name()), work.graph().makefile()).unwrap();
        }
        Self::Make(folder)
    }

    pub fn outstation(folder: TempDir) -> Self {
        let (node, _) = Node::hub_in(folder);
        for work in Work::BOTH {
            node.apply(&work.graph().manifest(work.name()));
        }
        Self::Outstation(node)
    }

    /// On its default ports, which are free in a namespace.
    pub fn restate(folder: TempDir) -> Self {
        let (address, mut server, mut service) =
            (free_address(), program("restate-server"), python("granian"));
        server.envs(RESTATE_SETTINGS);
        service.args([
            "--interface",
            "asginl",
            "--http",
            "2",
            "--loop",
            "uvloop",
            "on_restate:app",
            "--port",
        ]);
        service.arg(address.port().to_string());
        let processes = [server, service].map(|mut it| Running::start(it.current_dir(&folder))).into();
        once_up(|| post("http://127.0.0.1:9070/deployments", &format!(r#"{{"uri": "http://{address}"}}"#)));
        Self::peer("http://127.0.0.1:8080/steps/chain".into(), processes, folder)
    }

    pub fn dbos(folder: TempDir) -> Self {
        let address = free_address();
        let process = Running::start(python("on_dbos").arg(address.port().to_string()).current_dir(&folder));
        Self::peer(format!("http://{address}"), vec![process], folder)
    }

    fn peer(url: String, processes: Vec<Running>, folder: TempDir) -> Self {
        once_up(|| post(&url, "1"));
        Self::Peer { url, processes, _folder: folder }
    }

    /// Returns when every step has succeeded.
    pub fn run(&self, work: Work) {
        match self {
            Self::Make(folder) => {
                drop(succeed(command("make").args(["-j2", "-f", work.name()]).current_dir(folder)))
            }
            Self::Outstation(node) => drop(node.run(&["run", work.name()])),
            Self::Peer { url, .. } => {
                let chains = if matches!(work, Work::FanOut) { AT_ONCE } else { 1 };
                let length = (work.steps() / chains).to_string();
                std::thread::scope(|scope| {
                    for _ in 0..chains {
                        scope.spawn(|| assert_eq!(post(url, &length).unwrap(), length));
                    }
                });
            }
        }
    }

    /// A field of smaps_rollup for all its processes, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        match self {
            Self::Make(_) => 0.0,
            Self::Outstation(node) => node.memory("smaps_rollup", field),
            Self::Peer { processes, .. } => processes.iter().map(|it| it.memory(field)).sum(),
        }
    }
}
