//! The link layer on bad links, in virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outstation::actors::greeting::redeem_on;
use outstation::home::Home;
use outstation::link::{Connection, Endpoint, Route};
use outstation::model::codec;
use outstation::model::frame::Greeting;
use outstation::model::grant::{Identity, Role, Seat};
use outstation::model::token::Token;
use outstation::model::uplink::Transport::{Quic, Tcp};
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use crate::relay::Shape;
use crate::trials::*;
use crate::virtual_net::{HUB_NAME, Net};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn an_idle_hour_costs_at_most_20_kb_and_keeps_the_nat_open() {
    for (transport, ipv6) in [(Quic, false), (Quic, true), (Tcp, false), (Tcp, true)] {
        let bytes = in_virtual_time(idle_hour(transport, ipv6));
        assert!((5000..=20_000).contains(&bytes), "{transport}, IPv6 {ipv6}: {bytes}");
    }
}

#[test]
fn counting_a_connections_bytes_costs_none() {
    in_virtual_time(async {
        let mut world = World::new(CELLULAR, Quic);
        let talk = world.connect().await;
        sleep(2 * SECOND).await;
        let before = world.net.bytes();
        for _ in 0..10 {
            assert!(talk.hub.connection.ip_bytes() > 0);
            sleep(2 * SECOND).await;
        }
        assert_eq!(world.net.bytes(), before);
    });
}

#[test]
fn no_more_than_a_limited_queue_is_still_to_arrive_when_the_sender_stops() {
    for transport in TRANSPORTS {
        in_virtual_time(async {
            let mut world =
                World::new(Shape { delay: SECOND / 4, loss: 0.0, bits_per_second: None }, transport);
            let (Talk { hub, edge }, piece) = (world.connect().await, pattern(1000));
            edge.connection.limit_queue(10_000);
            for _ in 0..500 {
                edge.connection.send_bulk(&piece).await.unwrap();
            }
            let arrived =
                std::iter::from_fn(|| unconstrained(hub.connection.recv_bulk(1000)).now_or_never()).count();
            // On TCP, two large pieces wait besides.
            assert!(500 - arrived <= if transport == Quic { 11 } else { 45 }, "{transport}: {arrived}");
        });
    }
}

#[test]
fn talk_resumes_soon_after_an_outage_whoever_had_data_waiting() {
    for (cut, limit) in [(3, 5), (40, 5), (60, 5), (580, 5), (4000, 60)] {
        for (transport, waiting) in
            [Quic, Tcp].into_iter().flat_map(|it| WAITING_BYTES.map(|bytes| (it, bytes)))
        {
            let took = in_virtual_time(recovery(transport, cut * SECOND, waiting));
            assert!(took <= limit * SECOND, "{transport} cut for {cut} s with {waiting:?}: {took:?}");
        }
    }
}

#[test]
fn a_backlog_crosses_the_worst_link_cut_or_not() {
    let mut uncut = [1, 2, 3, 4, 5].map(|seed| in_virtual_time(worst_backlog(seed, Duration::ZERO)));
    uncut.sort();
    assert!(uncut[2] < 5 * MINUTE, "{uncut:?}");
    for outage in [10 * SECOND, 5 * MINUTE] {
        assert!(in_virtual_time(worst_backlog(1, outage)) < 6 * HOUR);
    }
}

#[test]
fn a_connection_is_made_on_the_worst_link() {
    let mut times: Vec<_> = (0..20).map(|seed| in_virtual_time(worst_handshake(seed)).0).collect();
    times.sort();
    assert!(times[10] < 30 * SECOND && times[19] < 3 * MINUTE, "{times:?}");
}

async fn grant_join(hub: Identity, connection: Connection) -> Option<()> {
    let (mut writer, mut reader) = connection.frames().await.ok()?;
    let Ok(Greeting::Join { seal_key, .. }) = codec::decode(&reader.recv(LIMIT_BYTES).await.ok()?) else {
        panic!()
    };
    let seat = Seat { role: Role::Edge, ..hub.grant.seat.clone() };
    let (_, credential) = hub.issue(connection.peer(), seal_key, seat)?;
    writer.send(&[codec::encode(&Greeting::Granted(Box::new(credential)))]).await.ok()?;
    writer.finish().await.ok()
}

#[test]
fn a_token_is_redeemed_on_the_worst_link_with_or_without_udp() {
    let folder = tempfile::tempdir().unwrap();
    let keys = Home::new(folder.path().to_owned()).keys_for_joining().unwrap();
    let hub = Identity::found(key(3), key(1), [0; 32], "hub".parse().unwrap(), "hq".parse().unwrap());
    let token = Token {
        fleet: hub.fleet,
        issuer: hub.grant.key,
        secret: [0; 16],
        addresses: vec![HUB_NAME.to_owned()],
    };
    for seed in 0..10 {
        in_virtual_time(async {
            let net = Arc::new(Net::new(WORST, seed, false));
            net.state().udp_blocked = seed % 2 == 1;
            let (endpoint, hub) =
                (Endpoint::bind_on(net.clone(), &hub.key, Some(net.hub())).unwrap(), hub.clone());
            tokio::spawn(async move {
                while let Some(connection) = endpoint.accept().await {
                    tokio::spawn(grant_join(hub.clone(), connection));
                }
            });
            timeout(5 * MINUTE, redeem_on(net, &token, &keys, &token.addresses)).await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_frame_overtakes_a_full_bulk_lane() {
    for transport in TRANSPORTS {
        for shape in slow_links() {
            let (longest, share) = in_virtual_time(overtaking(shape, transport));
            let packet = Duration::from_secs_f64(1280.0 * 8.0 / shape.bits_per_second.unwrap() as f64);
            // A packet takes a second at 9.6 kbit/s, and a few must be in flight.
            let limit = shape.delay * 2 + SECOND + packet * 4;
            assert!(longest <= limit && share > 0.7, "{transport} on {shape:?}: {longest:?}, {share:.2}");
        }
    }
}

#[test]
fn a_path_that_becomes_longer_is_not_taken_for_a_queue() {
    in_virtual_time(async {
        let mut world = World::new(CELLULAR, Quic);
        let mut talk = world.connect().await;
        talk.swap(200_000, 0).await.unwrap();
        world.net.state().shape.delay = SECOND / 3;
        timeout(MINUTE, talk.swap(2_000_000, 0)).await.unwrap().unwrap();
    });
}

#[test]
fn a_rate_cap_holds_both_ways_and_the_meter_counts_every_byte() {
    for (transport, rate) in [(Quic, 2000), (Quic, 50_000), (Tcp, 2000), (Tcp, 50_000)] {
        in_virtual_time(async {
            let mut world = World::new(CELLULAR, transport);
            world.route = Route::new(HUB_NAME, Some(rate));
            let began = Instant::now();
            let Talk { hub, edge } = world.connect().await;
            let (hub, edge) = (&hub.connection, &edge.connection);
            let both = async { tokio::join!(saturate(hub, edge), saturate(edge, hub)) };
            timeout(30 * SECOND, both).await.unwrap_err();
            for bytes in world.net.state().bytes {
                let share = bytes as f64 / began.elapsed().as_secs_f64() / rate as f64;
                assert!((0.75..=1.0).contains(&share), "{transport} at {rate}: {share}");
            }
            edge.close("done");
            sleep(10 * SECOND).await;
            // Pings count though a firewall drops them.
            assert!(world.route.meter().bytes().abs_diff(world.net.bytes()) < 500);
        });
    }
}

#[test]
fn a_transfer_survives_a_new_port_and_a_new_address() {
    for (ipv6, ips) in [(false, ["192.0.2.2", "198.51.100.7"]), (true, ["2001:db8::2", "2001:db8:1::7"])] {
        in_virtual_time(async {
            let mut world = World::on(Net::new(CELLULAR, 0, ipv6), Quic);
            let mut talk = world.connect().await;
            for (ip, (up, down)) in ips.into_iter().flat_map(|ip| [(ip, (300_000, 0)), (ip, (0, 300_000))]) {
                let (before, began, ip) = (talk.hub.connection.remote(), Instant::now(), ip.parse().unwrap());
                let change = async {
                    sleep(SECOND / 3).await;
                    world.net.state().move_dialers(ip);
                };
                tokio::join!(talk.swap(up, down), change).0.unwrap();
                let after = talk.hub.connection.remote();
                assert!(after != before && after.ip() == ip);
                assert!(began.elapsed() < 8 * SECOND, "{up} up, {down} down: {:?}", began.elapsed());
            }
        });
    }
}

#[test]
fn a_name_that_does_not_resolve_at_first_is_reached_when_it_does() {
    in_virtual_time(async {
        let mut world = World::new(CELLULAR, Quic);
        world.net.state().resolves = false;
        assert!(timeout(MINUTE, world.connect()).await.is_err());
        assert_eq!(world.route.problem().unwrap(), "no such name");
        let net = world.net.clone();
        let appear = async {
            sleep(MINUTE).await;
            net.state().resolves = true;
        };
        timeout(MINUTE + 3 * SECOND, async { tokio::join!(world.connect(), appear) }).await.unwrap();
        assert_eq!(world.route.problem(), None);
    });
}

#[test]
fn talk_moves_to_tcp_when_udp_is_blocked_and_back_when_it_is_not() {
    in_virtual_time(async {
        let mut world = World::new(CELLULAR, Quic);
        let mut talk = world.connect().await;
        for (transport, limit) in [(Tcp, MINUTE), (Quic, 2 * MINUTE), (Tcp, MINUTE), (Quic, 2 * MINUTE)] {
            world.net.state().udp_blocked = transport == Tcp;
            let work = async |talk: &mut Talk| {
                talk.swap(50_000, 50_000).await?;
                if talk.edge.connection.transport() != transport {
                    std::future::pending::<()>().await;
                }
                Ok(())
            };
            timeout(limit, world.persist(&mut talk, work)).await.unwrap();
        }
    });
}

#[test]
fn a_restarted_hub_is_reached_again_on_either_transport() {
    for transport in TRANSPORTS {
        in_virtual_time(async {
            let mut world = World::new(CELLULAR, transport);
            let mut talk = world.connect().await;
            world.restart_hub().await;
            timeout(3 * SECOND, world.persist(&mut talk, async |talk| talk.swap(10, 10).await))
                .await
                .unwrap();
            assert_eq!(world.handshakes, 2);
        });
    }
}

#[test]
fn dialers_that_come_at_once_are_given_turns() {
    in_virtual_time(async {
        let world = World::new(Shape { bits_per_second: None, ..CELLULAR }, Quic);
        let (began, hurry) = (Instant::now(), Notify::new());
        let dial = async |_| {
            let edge = Endpoint::bind_on(Arc::new(world.net.clone()), &key(2), None).unwrap();
            assert_eq!(edge.dial(HUB_NAME, &hurry).await.transport(), Quic);
            began.elapsed()
        };
        let mut times = join_all((0..200).map(dial)).await;
        times.sort();
        assert!(
            times.windows(60).all(|run| run[59] - run[0] > SECOND / 10) && times[199] < SECOND,
            "{times:?}"
        );
    });
}

#[test]
fn a_crowded_hubs_late_answers_cost_a_near_dialer_few_bytes() {
    in_virtual_time(async {
        let near = Duration::from_millis(1);
        let world = World::new(Shape { delay: near, ..Shape::default() }, Quic);
        let cost = async |_| {
            let edge = Endpoint::bind_on(Arc::new(world.net.clone()), &key(2), None).unwrap();
            let route = Route::new(HUB_NAME, None);
            let _side = Side::greet(edge.dial_route(&route, &Notify::new()).await, b"hello").await.unwrap();
            sleep(SECOND).await;
            route.meter().bytes()
        };
        let alone = cost(0).await;
        // One late packet holds up all behind it.
        let stalls = async {
            for _ in 0..2 {
                sleep(SECOND / 5).await;
                world.net.state().shape.delay = SECOND / 12;
                sleep(3 * near).await;
                world.net.state().shape.delay = near;
            }
        };
        let worst = tokio::join!(join_all((0..200).map(cost)), stalls).0.into_iter().max().unwrap();
        assert!(worst * 10 < alone * 11, "{worst} against {alone}");
    });
}

#[test]
fn a_week_offline_grows_no_log_task_or_socket() {
    let lines = Arc::new(AtomicUsize::new(0));
    let count = lines.clone();
    let log = tracing_subscriber::fmt().with_writer(move || {
        count.fetch_add(1, Relaxed);
        std::io::sink()
    });
    let _log = tracing::subscriber::set_default(log.finish());
    in_virtual_time(async {
        let mut world = World::new(CELLULAR, Quic);
        let mut talk = world.connect().await;
        let net = world.net.clone();
        net.state().cut = true;
        let watch = async {
            let load = || net.handles() + tokio::runtime::Handle::current().metrics().num_alive_tasks();
            sleep(HOUR).await;
            let first = load();
            for _ in 0..7 * 24 {
                sleep(HOUR).await;
                // A try over TCP may be under way.
                assert!(load() <= first + 1);
            }
            net.state().cut = false;
            Instant::now()
        };
        let (healed, ()) =
            tokio::join!(watch, world.persist(&mut talk, async |talk| talk.swap(10, 10).await));
        assert!(healed.elapsed() < MINUTE);
    });
    assert!(lines.load(Relaxed) <= 1);
}
