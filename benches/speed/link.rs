//! What the link costs, and how it fares on bad links. All but the first two figures are in virtual time.

use std::time::{Duration, Instant};

use outstation::link::Endpoint;
use outstation::model::uplink::Transport;
use tokio::sync::Notify;

use crate::node::Node;
use crate::relay::Relay;
use crate::trials::*;

const HANDSHAKES: u64 = 200;
const BACKLOGS: u64 = 40;

pub fn measure() {
    println!("| What | QUIC | TCP |\n|---|---|---|");
    let row = |what: &str, figure: &dyn Fn(Transport) -> String| {
        println!("| {what} | {} |", TRANSPORTS.map(figure).join(" | "));
    };
    row("One metered contact with nothing new, B", &|transport| metered_contact(transport).to_string());
    row("Bulk on loopback, both ends on one core, MB/s", &|transport| format!("{:.0}", loopback(transport)));
    for (family, ipv6) in [("IPv4", false), ("IPv6", true)] {
        row(&format!("An idle hour on {family}, B"), &|it| in_virtual_time(idle_hour(it, ipv6)).to_string());
    }
    let outages: [(&str, &[u64]); 2] = [
        ("under 10 minutes", &[1, 2, 3, 4, 6, 10, 20, 30, 44, 60, 120, 300, 599]),
        ("of up to a day", &[700, 3600, 86_400]),
    ];
    for (lasting, cuts) in outages {
        row(&format!("Talking again after an outage {lasting}, median and worst, s"), &|transport| {
            let cases =
                cuts.iter().flat_map(|cut| WAITING_BYTES.map(|waiting| (Duration::from_secs(*cut), waiting)));
            spread(cases.map(|(cut, waiting)| in_virtual_time(recovery(transport, cut, waiting))))
        });
    }
    for shape in slow_links() {
        let (rate, round_trip) = (shape.bits_per_second.unwrap() as f64 / 1e3, shape.delay * 2);
        row(
            &format!("A frame past bulk at {rate} kbit/s and {round_trip:?}, worst, s (link in use)"),
            &|transport| {
                let (longest, share) = in_virtual_time(overtaking(shape, transport));
                format!("{:.1} ({:.0}%)", longest.as_secs_f64(), share * 100.0)
            },
        );
    }

    println!("\n| At 9.6 kbit/s, 2 s round trip, 20% loss | Median and worst, s | Notes |\n|---|---|---|");
    let tries: Vec<_> = (0..HANDSHAKES).map(|seed| in_virtual_time(worst_handshake(seed))).collect();
    println!(
        "| Connected and greeted | {} | {} of {HANDSHAKES} on the first connection; {} B on average |",
        spread(tries.iter().map(|(took, ..)| *took)),
        tries.iter().filter(|(.., first)| *first).count(),
        tries.iter().map(|(_, bytes, _)| bytes).sum::<u64>() / HANDSHAKES
    );
    for (cuts, outage) in
        [("uncut", 0), ("down 10 s after every 60 s", 10), ("down 5 minutes after every 60 s", 300)]
    {
        let times =
            (0..BACKLOGS).map(|seed| in_virtual_time(worst_backlog(seed, Duration::from_secs(outage))));
        println!(
            "| Dial and send 80 kB as 2 kB frames, {cuts} | {} | All {BACKLOGS} completed |",
            spread(times)
        );
    }
}

fn spread(times: impl Iterator<Item = Duration>) -> String {
    let times: Vec<_> = times.collect();
    let worst = times.iter().max().unwrap().as_secs_f64();
    format!("{:.1}, {worst:.1}", crate::median(times).as_secs_f64())
}

/// By the edge's own meter, which on TCP holds the kernel's counts.
fn metered_contact(transport: Transport) -> u64 {
    let (hub, address) = Node::hub();
    let relay = Relay::start(address);
    let mut edge = hub.edge(relay.addr());
    edge.stop();
    relay.block_udp(transport == Transport::Tcp);
    edge.write("data/node.toml", format!("uplink = [{{address = '{}', metered = 'on-sync'}}]", relay.addr()));
    edge.start();
    let used_after_contact = || {
        edge.run(&["sync"]);
        while hub.json(&["status"])["peers"][0]["connected"] == true {}
        edge.json(&["status"])["uplinks"][0]["used_bytes"].as_u64().unwrap()
    };
    let before = used_after_contact();
    used_after_contact() - before
}

fn loopback(transport: Transport) -> f64 {
    const PIECES: usize = 8192;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let hub = Endpoint::bind(&key(1), Some(([127, 0, 0, 1], 0).into())).unwrap();
        let relay = Relay::start(hub.local_addr());
        relay.block_udp(true);
        let address = if transport == Transport::Tcp { relay.addr() } else { hub.local_addr() };
        let edge = Endpoint::bind(&key(2), None).unwrap();
        let (from, to) = (edge.dial(&address.to_string(), &Notify::new()).await, hub.accept().await.unwrap());
        to.trust();
        let (piece, began) = (pattern(PIECE_BYTES), Instant::now());
        let send = async {
            for _ in 0..PIECES {
                from.send_bulk(&piece).await.unwrap();
            }
        };
        let receive = async {
            for _ in 0..PIECES {
                to.recv_bulk(PIECE_BYTES).await.unwrap();
            }
        };
        tokio::join!(send, receive);
        (PIECES * PIECE_BYTES) as f64 / began.elapsed().as_secs_f64() / 1e6
    })
}
