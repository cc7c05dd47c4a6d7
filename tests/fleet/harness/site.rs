//! Several nodes at one site, on a LAN whose paths can be cut in either direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::Signal;

use super::node::own_address;
use super::{Node, Process, Sandbox, becomes};

type Cuts = Mutex<BTreeSet<(usize, usize)>>;

/// Hands `take` each packet, until the site is gone.
fn listen(socket: &UdpSocket, cuts: &Weak<Cuts>, mut take: impl FnMut(&[u8], SocketAddr, &Cuts)) {
    let mut packet = [0; 2048];
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    while let (received, Some(cuts)) = (socket.recv_from(&mut packet), cuts.upgrade()) {
        received.into_iter().for_each(|(length, source)| take(&packet[..length], source, &cuts));
    }
}

/// The node whose agent has this UDP port. A node dials from another port than it listens on.
fn owner(port: u16, folders: &[PathBuf]) -> Option<usize> {
    let tables =
        ["udp", "udp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let sockets: Vec<_> = rows
        .filter(|row| row[1].ends_with(&format!(":{port:04X}")))
        .map(|row| format!("socket:[{}]", row[9]))
        .collect();
    folders.iter().position(|folder| {
        let processes = Process::with_variable(&format!("OUTSTATION_DATA={}", folder.display()));
        let open =
            processes.iter().filter_map(|it| fs::read_dir(format!("/proc/{}/fd", it.id())).ok()).flatten();
        open.filter_map(|it| fs::read_link(it.ok()?.path()).ok())
            .any(|it| sockets.iter().any(|socket| it == **socket))
    })
}

/// Stands in front of the node `to`, as a NAT would.
fn front(socket: UdpSocket, to: usize, address: SocketAddr, folders: Vec<PathBuf>, weak: &Weak<Cuts>) {
    let (socket, mut dialers) = (Arc::new(socket), BTreeMap::new());
    listen(&socket, weak, |packet, source, cuts| {
        if !dialers.contains_key(&source)
            && let Some(from) = owner(source.port(), &folders)
        {
            let own = Arc::new(UdpSocket::bind((address.ip(), 0)).unwrap());
            dialers.insert(source, (from, Arc::clone(&own)));
            let (socket, weak) = (Arc::clone(&socket), weak.clone());
            std::thread::spawn(move || {
                listen(&own, &weak, |packet, _, cuts| {
                    if !cuts.lock().unwrap().contains(&(to, from)) {
                        let _ = socket.send_to(packet, source);
                    }
                });
            });
        }
        if let Some((_, own)) =
            dialers.get(&source).filter(|(from, _)| !cuts.lock().unwrap().contains(&(*from, to)))
        {
            let _ = own.send_to(packet, address);
        }
    });
}

pub struct Site {
    pub sandbox: Sandbox,
    pub hub: Node,
    pub nodes: Vec<Node>,
    cuts: Arc<Cuts>,
}

impl Site {
    /// At the site `shop`, named `n0` and so on, with these roles.
    pub fn new(roles: &[&str]) -> Self {
        let (sandbox, cuts) = (Sandbox::new(), Arc::default());
        let folders: Vec<_> = (0..roles.len()).map(|index| sandbox.path(&format!("n{index}"))).collect();
        let (hub, mut nodes) = (sandbox.hub(), Vec::new());
        for (index, role) in roles.iter().enumerate() {
            let (node, address) = (sandbox.folder(&format!("n{index}")), own_address());
            let socket = UdpSocket::bind((address.ip(), 0)).unwrap();
            let token = hub.ok(&format!("invite n{index} --site shop --role {role}"));
            node.ok(&format!("join {token} --listen {address} --advertise {}", socket.local_addr().unwrap()));
            let (folders, cuts) = (folders.clone(), Arc::downgrade(&cuts));
            std::thread::spawn(move || front(socket, index, address, folders, &cuts));
            nodes.push(node.with_setting("grace = '300ms'").with_clock().started());
        }
        Self { sandbox, hub, nodes, cuts }
    }

    /// Three edges that all vote.
    pub fn of_three() -> Self {
        let site = Self::new(&["edge"; 3]);
        site.await_voters(3);
        site
    }

    pub fn await_voters(&self, count: usize) {
        for node in &self.nodes {
            becomes(|| node.json("status")["voters"].as_array().unwrap().len(), count);
        }
    }

    /// Applies it at the hub, and then stops the hub for good.
    pub fn deploy(&mut self, manifest: &str) {
        self.hub.apply(manifest);
        self.nodes.iter().for_each(Node::sync);
        self.hub.kill();
    }

    pub fn index(name: &str) -> usize {
        name[1..].parse().unwrap()
    }

    /// As this node sees it.
    pub fn leader(&self, asked: usize) -> usize {
        super::poll(super::PATIENCE, || {
            self.nodes[asked].json("status")["leader"].as_str().map(Self::index).ok_or("no leader".to_owned())
        })
    }

    /// The node is not heard, and perhaps hears nothing either.
    pub fn silence(&self, node: usize, is_deaf_too: bool) {
        let others = 0..self.nodes.len();
        let paths = others.flat_map(|other| [Some((node, other)), is_deaf_too.then_some((other, node))]);
        self.cuts.lock().unwrap().extend(paths.flatten());
    }

    pub fn deafen(&self, node: usize) {
        self.cuts.lock().unwrap().extend((0..self.nodes.len()).map(|other| (other, node)));
    }

    pub fn heal(&self) {
        self.cuts.lock().unwrap().clear();
    }

    /// All its processes stop at once, and none gets to react. It starts again with a new boot id.
    pub fn cut_power(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let mut stopped = vec![node.agent(), node.runner()];
        stopped.iter().for_each(|process| process.signal(Signal::STOP));
        let mut next = 0;
        while let Some(parent) = stopped.get(next) {
            let children: Vec<Process> = parent.children();
            children.iter().for_each(|process| process.signal(Signal::STOP));
            stopped.extend(children);
            next += 1;
        }
        stopped.iter().rev().for_each(|process| process.signal(Signal::KILL));
        node.kill();
        node.set_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u64_pair(getrandom::u64().unwrap(), 1));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for node in self.nodes.iter().filter(|_| std::thread::panicking()) {
            let shown =
                ["status", "get service", "lease list"].map(|line| node.command(line).output().unwrap());
            let logs = walkdir::WalkDir::new(node.data.join("logs")).into_iter().flatten();
            let printed: String = logs.filter_map(|log| fs::read_to_string(log.path()).ok()).collect();
            let shown =
                shown.map(|it| String::from_utf8_lossy(&[it.stdout, it.stderr].concat()).into_owned());
            eprintln!("---- {} ----\n{}{printed}", node.name, shown.concat());
        }
    }
}
