//! Three etcd members on loopback, each with an `etcdctl lock` that competes through it.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::failover::{GLANCE, Starts, TRIALS, stagger};
use crate::node::{command, folder, free_address, kill, wait_until};
use crate::peer::{Running, program};

struct Cluster {
    folder: TempDir,
    /// For clients and for peers.
    addresses: [[SocketAddr; 2]; 3],
}

impl Cluster {
    fn member(&self, node: usize) -> Running {
        let [client, peer] = self.addresses[node].map(|it| format!("http://{it}"));
        let all: Vec<_> =
            self.addresses.iter().enumerate().map(|(node, it)| format!("n{node}=http://{}", it[1])).collect();
        let mut command = program("etcd");
        command.current_dir(self.folder.path()).args([
            "--name",
            &format!("n{node}"),
            "--initial-cluster",
            &all.join(","),
        ]);
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        Running::start(command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]))
    }

    fn client(&self, node: usize) -> Command {
        let mut command = program("etcdctl");
        command.arg(format!("--endpoints={}", self.addresses[node][0]));
        command
    }

    fn ask(&self, node: usize, arguments: &[&str]) -> Option<String> {
        let output = self.client(node).args(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn status(&self, node: usize) -> serde_json::Value {
        let status = self.ask(node, &["endpoint", "status", "-w", "json"]).unwrap();
        serde_json::from_str::<serde_json::Value>(&status).unwrap()[0]["Status"].take()
    }
}

/// etcd raises a TTL to its least.
pub fn node_loss(ttl_seconds: Option<u32>, of_leader: bool) -> Vec<Duration> {
    let cluster = Cluster { folder: folder(), addresses: [(); 3].map(|()| [free_address(), free_address()]) };
    let starts = Starts::new();
    let contend = |node: usize| {
        wait_until(20 * GLANCE, || cluster.ask(node, &["get", "key"]).is_some());
        let (client, ttl) = (cluster.client(node), ttl_seconds.map(|it| format!("--ttl={it}")));
        // A contender exits when its session has expired, so it is started again, as a supervisor would.
        let mut again = command("sh");
        again
            .args(["-c", r#"while :; do "$0" "$@"; done"#])
            .arg(client.get_program())
            .args(client.get_args());
        again.arg("lock").args(ttl).args(["s", "--", "sh", "-c", &starts.command(&node.to_string())]);
        Some(Running::start(&mut again))
    };
    let mut members = [0, 1, 2].map(|node| Some(cluster.member(node)));
    let mut contenders = [0, 1, 2].map(contend);
    let mut ended = 0;
    let trial = |trial| {
        let node = starts.latest().node;
        // etcdctl leaves its command running when it loses the lock, and so would never compete again.
        let all = starts.all();
        all[ended..all.len() - 1].iter().for_each(|former| kill(former.pid));
        ended = all.len() - 1;
        let leader = (node + usize::from(!of_leader)) % 3;
        let id = cluster.status(leader)["header"]["member_id"].as_u64().unwrap();
        wait_until(GLANCE, || {
            cluster.status(leader)["leader"] == id
                || (0..3).any(|it| cluster.ask(it, &["move-leader", &format!("{id:x}")]).is_some())
        });
        // A new leader lengthens every lease, until it is next renewed.
        std::thread::sleep(Duration::from_millis(ttl_seconds.map_or(3500, |_| 700)));
        stagger(trial);
        // At its least TTL, the change of leader may itself have cost the holder its lock.
        let stayed = starts.latest().node == node;
        let mut cut = || (members[node], contenders[node]) = (None, None);
        let took = stayed.then(|| starts.time(&mut cut));
        cut();
        members[node] = Some(cluster.member(node));
        contenders[node] = contend(node);
        took
    };
    (0..).filter_map(trial).take(TRIALS).collect()
}
