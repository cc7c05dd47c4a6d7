//! A service on three nodes: how soon it runs again, beside `etcdctl lock`; and what a voter costs.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use crate::node::{Node, folder, kill, wait_until};
use crate::{etcd, median, millis, peer};

pub const TRIALS: usize = 20;
pub const GLANCE: Duration = Duration::from_millis(5);

/// A file in which each holder's command notes its start.
pub struct Starts(TempDir);

pub struct Start {
    pub node: usize,
    pub pid: u32,
    at: Duration,
}

impl Starts {
    pub fn new() -> Self {
        Self(folder())
    }

    /// `node` is shell text for a word that ends in the node's number.
    pub fn command(&self, node: &str) -> String {
        format!("echo {node} $$ $(date +%s%N) >> {}/starts; exec sleep 10000", self.0.path().display())
    }

    pub fn all(&self) -> Vec<Start> {
        let start = |line: &str| {
            let numbers: Vec<u64> =
                line.trim_start_matches('n').split(' ').map(|it| it.parse().unwrap()).collect();
            Start { node: numbers[0] as usize, pid: numbers[1] as u32, at: Duration::from_nanos(numbers[2]) }
        };
        fs::read_to_string(self.0.path().join("starts")).unwrap_or_default().lines().map(start).collect()
    }

    pub fn latest(&self) -> Start {
        wait_until(GLANCE, || !self.all().is_empty());
        self.all().pop().unwrap()
    }

    /// From just before `cause` to the next start.
    pub fn time(&self, cause: impl FnOnce()) -> Duration {
        let (before, began) = (self.all().len(), SystemTime::UNIX_EPOCH.elapsed().unwrap());
        cause();
        wait_until(GLANCE, || self.all().len() > before);
        self.all()[before].at - began
    }
}

/// So that the trials meet every phase of the renewals.
pub fn stagger(trial: usize) {
    sleep(Duration::from_millis(300 + 37 * trial as u64));
}

struct Site {
    nodes: Vec<Node>,
    starts: Starts,
}

impl Site {
    fn new(lease: Option<&str>) -> Self {
        let (hub, _) = Node::hub();
        let site = Self {
            nodes: (0..3).map(|index| hub.mate(&format!("n{index}"))).collect(),
            starts: Starts::new(),
        };
        site.await_whole();
        if let Some(lease) = lease {
            site.nodes[0].apply(&format!(
                "{{kind: service, name: s, run: '{}', {lease}}}",
                site.starts.command("$OUTSTATION_NODE")
            ));
        }
        site
    }

    fn await_whole(&self) {
        for node in &self.nodes {
            wait_until(10 * GLANCE, || {
                node.json(&["status"])["resilience"] == "The site survives 1 failure."
            });
        }
    }

    fn leader(&self) -> usize {
        self.nodes[0].json(&["status"])["leader"].as_str().unwrap()[1..].parse().unwrap()
    }

    fn move_to(&self, node: usize) {
        wait_until(GLANCE, || {
            self.nodes[node]
                .command(&["service", "move", "s", "--to", &format!("n{node}")])
                .output()
                .unwrap()
                .status
                .success()
        });
        wait_until(GLANCE, || self.starts.latest().node == node);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.nodes.iter_mut().for_each(Node::crash);
    }
}

fn node_loss(lease: &str, of_leader: bool) -> Vec<Duration> {
    let mut site = Site::new(Some(lease));
    let trial = |trial| {
        let node = (site.leader() + usize::from(!of_leader)) % 3;
        site.move_to(node);
        stagger(trial);
        let took = site.starts.time(|| site.nodes[node].crash());
        site.nodes[node].start();
        site.await_whole();
        took
    };
    (0..TRIALS).map(trial).collect()
}

fn summary(times: Vec<Duration>) -> String {
    let worst = *times.iter().max().unwrap();
    format!("{:.0}, {:.0}", millis(median(times)), millis(worst))
}

/// Each case has a site or a cluster of its own, and all run side by side.
pub fn measure() {
    type Case = (&'static str, fn(bool) -> Vec<Duration>);
    let ours: [Case; 2] =
        [("Defaults", |it| node_loss("", it)), ("`ttl: 500ms`", |it| node_loss("lease: {ttl: 500ms}", it))];
    let theirs: [Case; 2] = [
        ("etcd, least TTL", |it| etcd::node_loss(Some(1), it)),
        ("etcd, default", |it| etcd::node_loss(None, it)),
    ];
    println!("| Median and worst, ms | Holder on a follower | Holder on the leader |\n|---|---|---|");
    scope(|scope| {
        let cases = ours.into_iter().chain(theirs.into_iter().filter(|_| peer::may_run()));
        let running: Vec<_> =
            cases.map(|(name, case)| (name, [false, true].map(|it| scope.spawn(move || case(it))))).collect();
        for (name, trials) in running {
            println!("| {name} | {} |", trials.map(|it| summary(it.join().unwrap())).join(" | "));
        }
    });
}

pub fn handovers() {
    let site = Site::new(Some(""));
    let other = || (site.starts.latest().node + 1) % 3;
    let settled = |cause: &dyn Fn()| {
        sleep(20 * GLANCE);
        site.starts.time(cause)
    };
    site.move_to(other());
    let (mut crashes, mut moves) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        let (pid, to) = (site.starts.latest().pid, format!("n{}", other()));
        crashes.push(settled(&|| kill(pid)));
        moves.push(settled(&|| drop(site.nodes[0].run(&["service", "move", "s", "--to", &to]))));
    }
    println!(
        "Median and worst, ms: a crashed service {}; a planned move {}",
        summary(crashes),
        summary(moves)
    );
}

pub fn idle() {
    const WATCH: Duration = Duration::from_secs(15);
    let site = Site::new(None);
    println!(
        "| Held leases | The busiest voter's CPU, % of a core | Its PSS with the runner, MiB | Bytes written |\n|---|---|---|---|"
    );
    for leases in [0, 1, 100] {
        for index in 0..leases {
            site.nodes[0].apply(&format!("{{kind: service, name: s{index}, command: [sleep, '10000']}}"));
        }
        let held = || site.nodes[0].json(&["lease", "list"]).as_array().unwrap().len();
        wait_until(20 * GLANCE, || held() == leases);
        // sled saves what the grants changed a few seconds later.
        sleep(WATCH / 2);
        let before: Vec<_> = site.nodes.iter().map(Node::used).collect();
        sleep(WATCH);
        let used: Vec<_> = site
            .nodes
            .iter()
            .map(Node::used)
            .zip(before)
            .map(|(now, then)| (now.0 - then.0, now.1 - then.1))
            .collect();
        let cpu = used.iter().map(|it| it.0).fold(0.0, f64::max) * 100.0 / WATCH.as_secs_f64();
        let memory = site.nodes.iter().map(|node| node.memory("smaps_rollup", "Pss")).fold(0.0, f64::max);
        println!("| {leases} | {cpu:.2} | {memory:.1} | {} |", used.iter().map(|it| it.1).sum::<u64>());
    }
}

/// A busy thread for each core, and one that writes and syncs 256 MiB again and again.
pub fn saturated() {
    let (site, scratch, over) = (Site::new(Some("")), folder(), AtomicBool::new(false));
    site.starts.latest();
    scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let (began, block) = (Instant::now(), vec![1; 1 << 20]);
        while began.elapsed() < Duration::from_secs(600) {
            let mut file = fs::File::create(scratch.path().join("load")).unwrap();
            (0..256).try_for_each(|_| file.write_all(&block)).and_then(|()| file.sync_all()).unwrap();
        }
        over.store(true, Ordering::Relaxed);
    });
    println!("Restarts and failovers in 10 minutes: {}", site.starts.all().len() - 1);
}
