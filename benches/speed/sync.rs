//! Real agents through a UDP relay: how soon an order starts, and what an artifact and a backlog cost.

use std::time::{Duration, Instant, SystemTime};

use crate::graphs::Graph;
use crate::node::{Node, wait_until};
use crate::relay::{Relay, Shape};
use crate::{median, millis, timed};

const ARTIFACT_BYTES: usize = 100_000_000;
const CAP_BYTES: u64 = 10_000_000;
const GLANCE: Duration = Duration::from_millis(5);
const WORST: Shape = Shape { delay: Duration::from_secs(1), loss: 0.2, bits_per_second: Some(9600) };

fn pair() -> (Node, Node, Relay) {
    let (hub, address) = Node::hub();
    let relay = Relay::start(address);
    let edge = hub.edge(relay.addr());
    (hub, edge, relay)
}

fn noise(seed: u8, bytes: &mut [u8]) {
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(bytes);
}

pub fn measure() {
    for delay in [0, 25, 300].map(Duration::from_millis) {
        let (hub, mut edge, relay) = pair();
        hub.apply("{kind: task, name: now, command: [date, +%s%N]}");
        edge.stop();
        relay.set(Shape { delay, ..Shape::default() });
        edge.start();
        edge.run(&["sync"]);
        let order = |_| {
            let typed = SystemTime::UNIX_EPOCH.elapsed().unwrap();
            let run = hub.run(&["run", "now", "--target", "edge", "--detach"]);
            hub.run(&["wait", &run]);
            Duration::from_nanos(edge.run(&["logs", &run]).parse().unwrap()) - typed - delay
        };
        let over = millis(median((0..11).map(order).collect()));
        println!("From typing `run` to the job's start, with {delay:?} one way: that and {over:.1} ms");
    }
    artifact();
}

fn artifact() {
    let (hub, address) = Node::hub();
    let relay = Relay::start(address);
    let mut edge = hub.edge(relay.addr());
    let mut bytes = vec![0; ARTIFACT_BYTES];
    noise(0, &mut bytes);
    hub.write("image", &bytes);
    let push = timed(|| drop(hub.run(&["artifact", "push", "image:1", "image"])));
    hub.apply("{kind: task, name: use, command: [/bin/true], artifacts: [image:latest]}");
    let mut direct = hub.enrol("direct", address);
    direct.start();
    let fetch = timed(|| drop(hub.run(&["run", "use", "--target", "direct"])));
    let export =
        timed(|| drop(hub.run(&["bundle", "export", "--for", "edge", "stick", "--artifact", "image:1"])));
    println!(
        "\n100 MB: push {push:.2?}, fetch on loopback {fetch:.2?}, bundle export {export:.2?}; the edge's peak RSS {:.0} MiB",
        direct.peak_memory()
    );

    edge.stop();
    edge.write(
        "data/node.toml",
        format!("uplink = [{{address = '{}', bytes_per_second = {CAP_BYTES}}}]", relay.addr()),
    );
    relay.set(Shape { delay: Duration::from_millis(10), ..Shape::default() });
    edge.start();
    edge.run(&["sync"]);
    relay.reset_count();
    let (run, mut fastest) = (hub.run(&["run", "use", "--target", "edge", "--detach"]), 0.0_f64);
    for cut in 1..=21 {
        let before = relay.bytes();
        let took = wait_until(GLANCE, || relay.bytes() > cut * ARTIFACT_BYTES as u64 / 22);
        fastest = fastest.max((relay.bytes() - before) as f64 / took.as_secs_f64());
        if cut == 10 {
            edge.stop();
            edge.start();
        } else {
            relay.cut();
            std::thread::sleep(Duration::from_millis(300));
            relay.heal();
        }
    }
    hub.run(&["wait", &run]);
    let extra = (relay.bytes() as f64 / ARTIFACT_BYTES as f64 - 1.0) * 100.0;
    println!(
        "With 20 cuts and a restart: {extra:.1}% extra bytes, at most {:.1} MB/s under a cap of 10",
        fastest / 1e6
    );

    for place in 0..10 {
        noise(place + 1, &mut bytes[usize::from(place) * 9_700_000 + 12_345..][..ARTIFACT_BYTES / 1000]);
    }
    hub.write("image", &bytes);
    hub.run(&["artifact", "push", "image:2", "image"]);
    relay.reset_count();
    hub.run(&["run", "use", "--target", "edge"]);
    println!("With 1% changed in 10 places: {:.2} MB", relay.bytes() as f64 / 1e6);
}

/// 9.6 kbit/s, a 2 s round trip and 20% loss, in real time. The two cases run side by side.
pub fn worst_link() {
    let backlog = |cut: bool| {
        let (hub, mut edge, relay) = pair();
        hub.apply(&Graph::fan_out(2000).manifest("work"));
        edge.run(&["sync"]);
        relay.cut();
        edge.stop();
        edge.start();
        for _ in 0..5 {
            edge.run(&["run", "work"]);
        }
        relay.set(WORST);
        relay.heal();
        let began = Instant::now();
        let took = wait_until(Duration::from_millis(500), || {
            if cut && began.elapsed().as_secs() % 70 >= 60 {
                relay.cut()
            } else {
                relay.heal()
            }
            hub.completed_runs() == 5
        });
        println!(
            "A backlog of 10,000 steps, {}: {took:.0?}",
            if cut { "down for 10 s after each 60" } else { "uncut" }
        );
    };
    std::thread::scope(|scope| [false, true].map(|cut| drop(scope.spawn(move || backlog(cut)))));
}
