//! Drives the release binary through its command line, beside `make -j2`, and prints the figures in
//! docs/performance.md. `cargo bench -- steps wire` runs only those parts. scripts/compare.sh adds the peers.

mod beside;
mod card;
mod contenders;
mod etcd;
mod failover;
mod features;
mod fleet;
mod footprint;
mod graphs;
mod history;
mod link;
mod mirror;
mod nats;
mod node;
mod peer;
#[path = "../../tests/fleet/relay.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod relay;
mod scale;
mod scalesets;
mod steps;
mod sync;
mod syncs;
#[path = "../../tests/fleet/trials.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod trials;
#[path = "../../tests/fleet/virtual_net.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod virtual_net;
mod wire;

use std::time::{Duration, Instant};

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 15] = [
        ("steps", steps::measure),
        ("footprint", footprint::measure),
        ("wire", wire::measure),
        ("link", link::measure),
        ("sync", sync::measure),
        ("worst", sync::worst_link),
        ("failover", failover::measure),
        ("handover", failover::handovers),
        ("voter", failover::idle),
        ("saturated", failover::saturated),
        ("scale", scale::measure),
        ("scalesets", scalesets::measure),
        ("features", features::measure),
        ("fleet", fleet::measure),
        ("endurance", fleet::endurance),
    ];
    let beside_peers: [(&str, fn()); 4] = [
        ("times", beside::times),
        ("writes", beside::writes),
        ("slow", beside::slow),
        ("mirror", mirror::measure),
    ];
    for (name, measure) in parts.into_iter().chain(beside_peers.into_iter().filter(|_| peer::may_run())) {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n## {name}");
            measure();
        }
    }
}

fn timed(action: impl FnOnce()) -> Duration {
    let began = Instant::now();
    action();
    began.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
