//! What it costs to keep a hub current with an edge, beside a NATS JetStream mirror.

use std::net::SocketAddr;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::contenders::Work;
use crate::nats::{Nats, Record};
use crate::node::{Node, wait_until};
use crate::peer::administer;
use crate::wire::STEPS;

/// A multiple of both sides' keep-alive periods.
const IDLE_WINDOW: Duration = Duration::from_secs(240);
/// For what follows a first contact.
const SETTLING: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(50);
/// For the last acknowledgements.
const TAIL: Duration = Duration::from_secs(1);
const MTU_BYTES: u64 = 1500;

/// A hub, and an edge that has dialled it.
pub trait Pair {
    fn address(&self) -> SocketAddr;
    fn restart_edge(&mut self);
    /// `STEPS` of them, at the edge.
    fn finish_steps(&mut self);
    fn is_current(&mut self) -> bool;
}

struct Ours {
    hub: Node,
    edge: Node,
    address: SocketAddr,
    runs: usize,
}

impl Ours {
    fn new() -> Self {
        let (hub, address) = Node::hub();
        hub.apply(&Work::FanOut.graph().manifest("work"));
        Self { edge: hub.edge(address), hub, address, runs: STEPS / Work::FanOut.steps() }
    }
}

impl Pair for Ours {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn restart_edge(&mut self) {
        self.edge.stop();
        self.edge.start();
    }

    fn finish_steps(&mut self) {
        for _ in 0..self.runs {
            self.edge.run(&["run", "work"]);
        }
    }

    fn is_current(&mut self) -> bool {
        self.hub.completed_runs() == self.runs
    }
}

/// All TCP and UDP to and from a port, as an nftables table. The relay can neither cut nor count TCP.
struct Link(String);

impl Link {
    fn new(hub: SocketAddr) -> Self {
        let (port, table) = (hub.port(), format!("ip port{}", hub.port()));
        let rules =
            ["sport", "dport"].map(|end| format!("meta l4proto {{tcp, udp}} th {end} {port} goto link;"));
        let input = format!("chain input {{ type filter hook input priority 0; {} }}", rules.join(" "));
        administer("nft", &[&format!("table {table} {{ chain link {{}}; {input}; }}")]);
        Self(format!("{table} link"))
    }

    fn set(&self, rule: &str) {
        administer("nft", &[&format!("flush chain {0}; add rule {0} {rule}", self.0)]);
    }

    /// The IP bytes that it delivers, from being open until `meanwhile` returns.
    fn bytes(&self, meanwhile: impl FnOnce()) -> u64 {
        self.set("counter");
        meanwhile();
        let chain = administer("nft", &[&format!("list chain {}", self.0)]);
        let after = |name| chain.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap();
        let [packets, bytes] = ["packets", "bytes"].map(|name| after(name).parse::<u64>().unwrap());
        assert!(bytes <= packets * MTU_BYTES, "several packets were counted under one header");
        bytes
    }
}

#[derive(Clone, Copy)]
enum Case {
    Outage { seconds: u64, restart: bool },
    Idle,
}

impl Case {
    fn name(self) -> String {
        match self {
            Self::Outage { seconds, restart } => {
                let restart = if restart { " with a restart of the edge" } else { "" };
                format!("Cut for {seconds} s{restart}: B a step, and s until current")
            }
            Self::Idle => format!("Idle, kB an hour, from {IDLE_WINDOW:?}"),
        }
    }

    fn measure(self, pair: &mut dyn Pair) -> String {
        let link = Link::new(pair.address());
        sleep(SETTLING);
        let Self::Outage { seconds, restart } = self else {
            let bytes = link.bytes(|| sleep(IDLE_WINDOW));
            return format!("{:.1}", bytes as f64 * 3.6 / IDLE_WINDOW.as_secs_f64());
        };
        link.set("drop");
        let (end, mut took) = (Instant::now() + Duration::from_secs(seconds), Duration::ZERO);
        if restart {
            pair.restart_edge();
        }
        pair.finish_steps();
        sleep(end.checked_duration_since(Instant::now()).expect("the steps fit in the outage"));
        assert!(!pair.is_current(), "the link was not cut");
        let bytes = link.bytes(|| {
            took = wait_until(GLANCE, || pair.is_current());
            sleep(TAIL);
        });
        format!("{:.1}, {:.1}", bytes as f64 / STEPS as f64, took.as_secs_f64())
    }
}

/// Each cell has a pair of its own, and all run side by side.
pub fn measure() {
    // Loopback would otherwise carry 64 kB under one header.
    administer("ip", &["link", "set", "lo", "mtu", &MTU_BYTES.to_string(), "gso_max_segs", "1"]);
    let pairs: [fn() -> Box<dyn Pair>; 3] = [
        || Box::new(Ours::new()),
        || Box::new(Nats::new(Record::Json)),
        || Box::new(Nats::new(Record::Binary)),
    ];
    let cases = [
        Case::Outage { seconds: 40, restart: false },
        Case::Outage { seconds: 120, restart: false },
        Case::Outage { seconds: 60, restart: true },
        Case::Idle,
    ];
    println!("| | Outstation | NATS, JSON records | NATS, 16 B records |\n|---|---|---|---|");
    scope(|scope| {
        let rows =
            cases.map(|case| (case, pairs.map(|pair| scope.spawn(move || case.measure(&mut *pair())))));
        for (case, cells) in rows {
            println!("| {} | {} |", case.name(), cells.map(|it| it.join().unwrap()).join(" | "));
        }
    });
}
