//! The link layer on real sockets, through the relay.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use outstation::link::{Endpoint, LinkError, MAX_ITEM_BYTES};
use outstation::model::id::PublicKey;
use outstation::model::uplink::Transport;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use crate::relay::{Relay, Shape};
use crate::trials::{CELLULAR, LIMIT_BYTES, PIECE_BYTES, Side, TRANSPORTS, key, pattern};

/// Less than a keep-alive, so that no test passes by waiting for one.
const DEADLINE: Duration = Duration::from_secs(20);
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const HUB: u8 = 1;
const EDGE: u8 = 2;

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.expect("the deadline passed")
}

async fn dial(endpoint: &Endpoint, address: &str) -> Result<Side, LinkError> {
    Side::greet(endpoint.dial(address, &Notify::new()).await, b"hello").await
}

async fn accept(endpoint: &Endpoint) -> Result<Side, LinkError> {
    Ok(Side::welcome(endpoint.accept().await.unwrap()).await?.0)
}

async fn becomes_responsive(side: &Side, wanted: bool) {
    soon(side.connection.responsive().wait_for(|responsive| *responsive == wanted)).await.unwrap();
}

struct Pair {
    hub_endpoint: Endpoint,
    hub: Side,
    edge: Side,
}

impl Pair {
    async fn strangers(shape: Shape) -> (Relay, Self) {
        let hub_endpoint = Endpoint::bind(&key(HUB), Some(ANY_PORT)).unwrap();
        let relay = Relay::start(hub_endpoint.local_addr());
        relay.set(shape);
        let pair = Self::connect(hub_endpoint, Endpoint::bind(&key(EDGE), None).unwrap(), &relay).await;
        (relay, pair)
    }

    async fn trusted(shape: Shape) -> (Relay, Self) {
        let (relay, pair) = Self::strangers(shape).await;
        pair.trust();
        (relay, pair)
    }

    async fn connect(hub_endpoint: Endpoint, edge_endpoint: Endpoint, relay: &Relay) -> Self {
        let address = relay.addr().to_string();
        let (hub, edge) = tokio::try_join!(accept(&hub_endpoint), dial(&edge_endpoint, &address)).unwrap();
        Self { hub_endpoint, hub, edge }
    }

    fn trust(&self) {
        self.hub.connection.trust();
        self.edge.connection.trust();
    }

    async fn swap(&mut self, up: usize, down: usize) -> Result<(), LinkError> {
        tokio::try_join!(self.edge.swap(up, down), self.hub.swap(down, up)).map(drop)
    }
}

/// Waits until nothing has crossed for longer than a probe would take to come, and gives the count.
async fn settled_bytes(relay: &Relay) -> u64 {
    let (mut bytes, mut changed) = (relay.bytes(), Instant::now());
    while changed.elapsed() < Duration::from_millis(1400) {
        sleep(Duration::from_millis(20)).await;
        if relay.bytes() != bytes {
            (bytes, changed) = (relay.bytes(), Instant::now());
        }
    }
    bytes
}

#[tokio::test]
async fn frames_arrive_in_order_between_proven_keys() {
    let (_relay, Pair { mut hub, mut edge, .. }) = soon(Pair::trusted(Shape::default())).await;
    assert_eq!(hub.connection.peer(), PublicKey::of(&key(EDGE)));
    assert_eq!(edge.connection.peer(), PublicKey::of(&key(HUB)));
    assert_eq!(edge.connection.frames().await.err(), Some(LinkError::FramesTaken));

    let frames = [0, 1, 127, 128, 300_000, 5].map(pattern);
    let send = async {
        edge.writer.send(&frames).await.unwrap();
        edge.writer.finish().await.unwrap();
    };
    let receive = async {
        for frame in &frames {
            // Cancelled whenever it would wait.
            let received = loop {
                match futures_util::FutureExt::now_or_never(hub.reader.recv(LIMIT_BYTES)) {
                    Some(received) => break received,
                    None => tokio::task::yield_now().await,
                }
            };
            assert!(received.unwrap() == *frame);
        }
        assert_eq!(hub.reader.recv(LIMIT_BYTES).await, Err(LinkError::Ended));
    };
    soon(async { tokio::join!(send, receive) }).await;

    soon(hub.writer.send(&[pattern(101)])).await.unwrap();
    assert_eq!(soon(edge.reader.recv(100)).await, Err(LinkError::TooLong { bytes: 101, limit_bytes: 100 }));
    hub.connection.close("unknown\x1b key");
    assert_eq!(soon(edge.connection.closed()).await, "unknown  key");
}

#[tokio::test]
async fn a_stranger_can_send_little_until_it_is_trusted() {
    let (relay, mut pair) = soon(Pair::strangers(Shape::default())).await;
    let (frames, item) = ([pattern(200_000)], pattern(200_000));
    let mut send = std::pin::pin!(async {
        tokio::try_join!(pair.edge.writer.send(&frames), pair.edge.connection.send_bulk(&item)).unwrap()
    });
    tokio::select! {
        _ = &mut send => panic!("a stranger sent it all"),
        bytes = soon(settled_bytes(&relay)) => assert!(bytes < 30_000, "{bytes}"),
    }
    pair.hub.connection.trust();
    let receive = async {
        assert!(pair.hub.reader.recv(LIMIT_BYTES).await.unwrap() == frames[0]);
        assert!(pair.hub.connection.recv_bulk(LIMIT_BYTES).await.unwrap() == item);
    };
    soon(async { tokio::join!(send, receive) }).await;
}

#[tokio::test]
async fn bulk_items_arrive_in_order_and_a_refused_one_spoils_no_other() {
    let both = TRANSPORTS.map(async |transport| {
        let hub = Endpoint::bind(&key(HUB), Some(ANY_PORT)).unwrap();
        let relay = Relay::start(hub.local_addr());
        relay.block_udp(transport == Transport::Tcp);
        let pair = Pair::connect(hub, Endpoint::bind(&key(EDGE), None).unwrap(), &relay).await;
        pair.trust();
        let (from, to) = (&pair.edge.connection, &pair.hub.connection);
        assert_eq!(to.transport(), transport);
        let items = [0, 5, PIECE_BYTES, 600_000, 1].map(pattern);
        let send = async {
            for item in [pattern(100_000)].iter().chain(&items) {
                from.send_bulk(item).await.unwrap();
            }
        };
        let receive = async {
            assert!(matches!(to.recv_bulk(10).await, Err(LinkError::TooLong { .. })));
            for item in &items {
                assert!(to.recv_bulk(LIMIT_BYTES).await.unwrap() == *item);
            }
        };
        tokio::join!(send, receive);
    });
    soon(join_all(both)).await;
}

#[tokio::test]
async fn the_largest_bulk_item_arrives_whole() {
    let (_relay, pair) = soon(Pair::trusted(Shape::default())).await;
    let item = pattern(1 << 16).repeat(MAX_ITEM_BYTES >> 16);
    let (sent, received) = (pair.hub.connection.send_bulk(&item), pair.edge.connection.recv_bulk(usize::MAX));
    let both = timeout(6 * DEADLINE, async { tokio::try_join!(sent, received) });
    assert!(both.await.unwrap().unwrap().1 == item);
}

#[tokio::test]
async fn closing_an_endpoint_tells_its_peers_even_past_a_full_window() {
    let (relay, mut pair) = soon(Pair::trusted(CELLULAR)).await;
    relay.cut();
    let blocked = timeout(Duration::from_millis(200), pair.hub.writer.send(&[pattern(1 << 20)])).await;
    assert!(blocked.is_err());
    relay.heal();
    pair.hub_endpoint.close().await;
    assert_eq!(soon(pair.edge.connection.closed()).await, "the node is stopping");
    assert!(pair.hub_endpoint.accept().await.is_none());
    becomes_responsive(&pair.edge, false).await;
}

#[tokio::test]
async fn an_unanswered_probe_shows_until_the_peer_is_heard_again() {
    let (relay, pair) = soon(Pair::trusted(Shape::default())).await;
    soon(settled_bytes(&relay)).await;
    assert!(*pair.edge.connection.responsive().borrow());
    relay.cut();
    pair.edge.connection.probe();
    pair.hub.connection.probe();
    becomes_responsive(&pair.edge, false).await;
    becomes_responsive(&pair.hub, false).await;
    relay.heal();
    becomes_responsive(&pair.edge, true).await;
    becomes_responsive(&pair.hub, true).await;
}

/// Runs a listener until `killed`, then drops its runtime. Behind a cut relay, that is what kill -9 looks like.
fn doomed_hub(listening: oneshot::Sender<SocketAddr>, killed: oneshot::Receiver<()>) -> SocketAddr {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let endpoint = Endpoint::bind(&key(HUB), Some(ANY_PORT)).unwrap();
        listening.send(endpoint.local_addr()).unwrap();
        let side = accept(&endpoint).await.unwrap();
        killed.await.unwrap();
        side.connection.remote()
    })
}

#[tokio::test]
async fn a_restarted_listener_is_noticed_on_sending_or_when_it_knocks() {
    let restart = async |knock: bool| {
        let ((listening, address), (kill, killed)) = (oneshot::channel(), oneshot::channel());
        let hub = tokio::task::spawn_blocking(|| doomed_hub(listening, killed));
        let address = address.await.unwrap();
        let relay = Relay::start(address);
        let edge_endpoint = Endpoint::bind(&key(EDGE), None).unwrap();
        let mut edge = dial(&edge_endpoint, &relay.addr().to_string()).await.unwrap();
        settled_bytes(&relay).await;

        relay.cut();
        kill.send(()).unwrap();
        let last_seen = hub.await.unwrap();
        let hub_endpoint = Endpoint::bind(&key(HUB), Some(address)).unwrap();
        sleep(Duration::from_millis(200)).await;
        relay.heal();
        if knock {
            hub_endpoint.knock(&[last_seen]).await;
        } else {
            edge.writer.send(&[pattern(1)]).await.unwrap();
        }
        assert!(edge.connection.closed().await.contains("restarted"));
        Pair::connect(hub_endpoint, edge_endpoint, &relay).await.swap(10, 10).await.unwrap();
    };
    soon(async { tokio::join!(restart(false), restart(true)) }).await;
}

#[tokio::test]
async fn a_restarted_dialer_connects_while_its_old_connection_lingers() {
    let (relay, old) = soon(Pair::trusted(Shape::default())).await;
    let restarted = Endpoint::bind(&key(EDGE), None).unwrap();
    let mut new = soon(Pair::connect(old.hub_endpoint.clone(), restarted, &relay)).await;
    soon(new.swap(10, 10)).await.unwrap();
    assert_eq!(new.hub.connection.peer(), old.hub.connection.peer());
}

#[tokio::test]
async fn a_connection_follows_its_dialer_to_a_new_port_and_a_new_address() {
    let (relay, mut pair) = soon(Pair::trusted(Shape::default())).await;
    for ip in [Ipv4Addr::LOCALHOST, Ipv4Addr::new(127, 0, 0, 2)] {
        soon(pair.swap(10, 10)).await.unwrap();
        let before = pair.hub.connection.remote();
        relay.move_clients(ip);
        soon(pair.swap(50_000, 50_000)).await.unwrap();
        assert_ne!(pair.hub.connection.remote(), before);
        assert_eq!(pair.hub.connection.remote().ip(), ip);
    }
}

#[tokio::test]
async fn dialing_outlasts_a_cut_and_takes_names_and_both_families() {
    let hub = Endpoint::bind(&key(HUB), Some(ANY_PORT)).unwrap();
    let edge = Endpoint::bind(&key(EDGE), Some(ANY_PORT)).unwrap();
    let relay = Relay::start(hub.local_addr());
    relay.cut();
    let (address, hurry) = (format!("localhost:{}", relay.addr().port()), Notify::new());
    let mut dial = std::pin::pin!(edge.dial(&address, &hurry));
    assert!(timeout(Duration::from_millis(300), &mut dial).await.is_err());
    relay.heal();
    hurry.notify_one();
    assert_eq!(soon(dial).await.remote(), relay.addr());

    // Not every host has IPv6.
    if UdpSocket::bind("[::1]:0").is_ok() {
        let hub = Endpoint::bind(&key(HUB), Some("[::1]:0".parse().unwrap())).unwrap();
        let connection = soon(edge.dial(&hub.local_addr().to_string(), &hurry)).await;
        assert_eq!(connection.remote(), hub.local_addr());
    }
}

#[tokio::test]
async fn unfinished_handshakes_keep_nobody_out() {
    let hub = Endpoint::bind(&key(HUB), Some(ANY_PORT)).unwrap();
    let edge = Endpoint::bind(&key(EDGE), None).unwrap();
    // It passes on what dialers send, and of the replies only the short ones: pongs.
    let one_way = tokio::net::UdpSocket::bind(ANY_PORT).await.unwrap();
    let (address, hurry) = (one_way.local_addr().unwrap().to_string(), Notify::new());
    let forward = async {
        let (mut buffer, mut dialer, mut first_packets) = ([0; 1500], ANY_PORT, 0);
        while first_packets < 200 {
            let (length, from) = one_way.recv_from(&mut buffer).await.unwrap();
            if from != hub.local_addr() {
                dialer = from;
                first_packets += usize::from(length >= 1200);
                one_way.send_to(&buffer[..length], hub.local_addr()).await.unwrap();
            } else if length < 20 {
                one_way.send_to(&buffer[..length], dialer).await.unwrap();
            }
        }
    };
    let stuck = (0..100).map(async |index| {
        sleep(Duration::from_millis(5 * index)).await;
        edge.dial(&address, &hurry).await
    });
    tokio::select! {
        _ = join_all(stuck) => panic!("a handshake finished with no reply"),
        () = soon(forward) => {}
    }
    let relay = Relay::start(hub.local_addr());
    soon(soon(Pair::connect(hub, edge, &relay)).await.swap(10, 10)).await.unwrap();
}

#[tokio::test]
async fn handshakes_keep_alives_and_acknowledgements_are_cheap() {
    let costs = async |shape| {
        let (relay, mut pair) = Pair::trusted(shape).await;
        let handshake = settled_bytes(&relay).await;
        assert!(handshake < 6000, "{handshake}");

        // The cheapest of a few, since a stalled machine adds retransmissions. There are 134 in an hour.
        let mut keep_alive = u64::MAX;
        while keep_alive > 20_000 / 134 {
            relay.reset_count();
            pair.edge.connection.probe();
            keep_alive = settled_bytes(&relay).await.min(keep_alive);
        }
        assert!(keep_alive > 0);

        relay.reset_count();
        pair.swap(50_000, 0).await.unwrap();
        let transfer = settled_bytes(&relay).await;
        // Packet headers and tags alone take 2.5 kB.
        assert!(transfer < 55_000, "{transfer}");
        println!("{shape:?}: handshake {handshake} B, keep-alive {keep_alive} B, 50 kB in {transfer} B");
    };
    let satellite = Shape { delay: Duration::from_millis(150), loss: 0.0, bits_per_second: Some(512_000) };
    soon(async { tokio::join!(costs(CELLULAR), costs(satellite)) }).await;
}

#[tokio::test]
async fn a_lossy_link_delivers_everything() {
    let lossy = async {
        let (relay, mut pair) = Pair::trusted(CELLULAR).await;
        relay.set(Shape { loss: 0.2, ..CELLULAR });
        pair.swap(30_000, 30_000).await.unwrap();
    };
    soon(lossy).await;
}
