//! Uplinks with real agents: TCP in place of UDP, budgets, metered contacts, and a crowd after a restart.

use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;
use outstation::actors::greeting::as_dialer;
use outstation::admin::messages::Status;
use outstation::home::Home;
use outstation::link::Endpoint;
use outstation::model::grant::{Identity, Role, Seat};
use outstation::model::id::PublicKey;
use outstation::model::name::Name;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::harness::{NOTE, Node, Sandbox, assert_holds, becomes, eventually, noise};
use crate::relay::{Relay, Shape};

fn configure(edge: &Node, settings: &str) {
    let text = format!("[[uplink]]\naddress = '{}'\n{settings}", edge.link().addr());
    std::fs::write(edge.data.join("node.toml"), text).unwrap();
}

fn pair(sandbox: &Sandbox, settings: &str) -> (Node, Node) {
    let hub = sandbox.hub();
    hub.apply(&format!("{{kind: task, name: note, run: {NOTE}}}"));
    let edge = hub.enrol("edge").with_clock();
    configure(&edge, settings);
    edge.link().reset_count();
    (hub, edge.started())
}

fn uplink(edge: &Node, field: &str) -> Value {
    edge.json("status")["uplinks"][0][field].take()
}

fn used(edge: &Node) -> u64 {
    uplink(edge, "used_bytes").as_u64().unwrap()
}

#[test]
fn an_edge_joins_and_works_over_tcp_and_returns_to_quic() {
    let sandbox = Sandbox::new();
    let (hub, edge) = (sandbox.hub(), sandbox.folder("edge"));
    let link = Relay::start(hub.address.unwrap());
    link.block_udp(true);
    edge.ok(&format!("join {} --peer {}", hub.ok("invite edge --site shop"), link.addr()));
    let edge = edge.started();
    hub.apply(&format!("{{kind: task, name: note, run: {NOTE}}}"));
    edge.sync();
    hub.ok("run note --target edge");
    assert_eq!([uplink(&edge, "state"), uplink(&edge, "transport")], ["connected", "tcp"]);
    assert!(used(&edge) > 2000);
    assert_holds(edge.ok("status"), "connected  TCP");

    link.block_udp(false);
    becomes(|| uplink(&edge, "transport"), "quic");
    hub.ok("run note --target edge");
    assert_eq!(sandbox.ran(), ["note", "note"]);
}

#[test]
fn an_uplink_metered_on_sync_connects_only_then_and_cheaply() {
    let sandbox = Sandbox::new();
    let (hub, edge) = pair(&sandbox, "metered = 'on-sync'\nartifacts = 'never'");
    assert_eq!([uplink(&edge, "state"), uplink(&edge, "allowance")], ["resting", "no_artifacts"]);
    let run = hub.submit("note --target edge");
    assert_eq!((edge.link().bytes(), used(&edge)), (0, 0));
    let contact = || {
        let before = used(&edge);
        assert_eq!(edge.json("sync")["peers"], json!(["hub"]));
        becomes(|| uplink(&edge, "state"), "resting");
        becomes(|| hub.json("status")["peers"][0]["connected"].take(), false);
        used(&edge) - before
    };
    contact();
    assert_eq!(edge.wait(&run), "completed");
    contact();
    assert_eq!(hub.column("runs", "state"), ["completed"]);
    // The cheapest of a few, since a stalled machine adds retransmissions.
    assert!((0..3).map(|_| contact()).any(|bytes| bytes <= 10_000));
    eventually("the meter agrees with the wire", || used(&edge) == edge.link().bytes());
}

#[test]
fn a_metered_uplink_carries_work_at_its_interval_and_hangs_up_between() {
    let sandbox = Sandbox::new();
    let (hub, edge) = pair(&sandbox, "metered = '1s'");
    eventually("it rests", || uplink(&edge, "next_contact").is_string() && used(&edge) > 0);
    hub.ok("run note --target edge");
    assert_eq!(sandbox.ran(), ["note"]);
    becomes(|| uplink(&edge, "state"), "resting");
}

/// Defines a task whose command does not compress, and is about this long on the wire.
fn define(hub: &Node, name: &str, bytes: usize) {
    let mut random = StdRng::seed_from_u64(bytes as u64);
    let noise: String = (0..bytes).map(|_| format!("{:02x}", random.random::<u8>())).collect();
    hub.apply(&format!("{{kind: task, name: {name}, run: echo {noise}}}"));
}

#[test]
fn a_spent_budget_stops_dialing_through_restarts_and_wrong_clocks_until_sync() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = pair(&sandbox, "budget = '1 MB'");
    define(&hub, "large", 20_000);
    edge.sync();
    assert_eq!(
        [uplink(&edge, "allowance"), uplink(&edge, "budget_bytes")],
        [json!("everything"), json!(1_000_000)]
    );

    // Or each start would spend the rest on its handshake.
    edge.link().cut();
    for (percent, allowance) in [(81, "no_artifacts"), (96, "no_blobs")] {
        let bytes = used(&edge);
        edge.stop();
        configure(&edge, &format!("budget = {}", bytes * 100 / percent));
        edge.start();
        assert_eq!(uplink(&edge, "allowance"), allowance);
    }
    edge.link().heal();
    becomes(|| uplink(&edge, "state"), "spent");
    assert_holds(&edge.alarms()[0], "budget: the uplink to");

    edge.stop();
    edge.shift_clock(jiff::SignedDuration::from_hours(24 * 400));
    let edge = edge.with_env("OUTSTATION_TEST_BOOT_ID", "00000000-0000-0000-0000-000000000007").started();
    let before = used(&edge);
    let run = hub.submit("note --target edge");
    assert_eq!((uplink(&edge, "state"), used(&edge)), (json!("spent"), before));
    edge.sync();
    assert_eq!(edge.wait(&run), "completed");
    becomes(|| uplink(&edge, "state"), "spent");
    assert!(used(&edge) > before);
}

#[test]
fn a_budget_is_kept_through_a_kill_and_renewed_with_its_period() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = pair(&sandbox, "budget = '15 kB'");
    define(&hub, "large", 20_000);
    becomes(|| uplink(&edge, "state"), "spent");
    let (home, address) = (Home::new(edge.data.clone()), edge.link().addr().to_string().parse().unwrap());
    eventually("it is saved", || home.usage(&address).unwrap().is_some_and(|usage| usage.bytes >= 15_000));
    edge.kill();
    edge.start();
    assert_eq!(uplink(&edge, "state"), "spent");

    // Each period's budget goes on one handshake.
    edge.stop();
    configure(&edge, "budget = '1 kB'\nperiod = '1s'");
    edge.start();
    becomes(|| uplink(&edge, "state"), "spent");
    let before = edge.link().bytes();
    eventually("it dials in the next period", || edge.link().bytes() > before + 5000);
}

#[test]
fn artifacts_on_a_fast_link_leave_the_end_of_a_budget_to_orders() {
    let sandbox = Sandbox::new();
    let (hub, edge) = pair(&sandbox, "budget = '2 MB'");
    for seed in [1, 2] {
        sandbox.write("image", noise(seed, 3_000_000));
        hub.ok(&format!("artifact push image{seed}:1 image"));
    }
    hub.apply("{kind: task, name: use, run: exit 0, artifacts: [image1:1, image2:1]}");
    edge.sync();
    edge.link().set(Shape { delay: Duration::from_millis(10), ..Shape::default() });
    hub.submit("use --target edge");
    eventually("artifacts stop", || uplink(&edge, "allowance") != "everything");
    assert_eq!(hub.wait(&hub.submit("note --target edge")), "completed");
    assert_eq!(uplink(&edge, "allowance"), "no_artifacts");
}

#[test]
fn an_upload_on_a_fast_link_leaves_the_end_of_a_budget_to_orders() {
    let sandbox = Sandbox::new();
    let (hub, edge) = pair(&sandbox, "budget = '2 MB'");
    sandbox.write("image", noise(1, 3_000_000));
    edge.ok("artifact push image:1 image");
    edge.sync();
    edge.link().set(Shape { delay: Duration::from_millis(10), ..Shape::default() });
    let _fetching = hub.spawn("artifact get image:1 copy");
    eventually("artifacts stop", || uplink(&edge, "allowance") != "everything");
    assert_eq!(hub.wait(&hub.submit("note --target edge")), "completed");
    assert!(used(&edge) < 1_800_000, "{}", used(&edge));
}

const SITES: usize = 1000;

/// Greets the hub as a member, and again whenever the connection ends.
async fn stay_connected(hub: Arc<Identity>, address: String, number: usize, greeted: mpsc::Sender<Instant>) {
    let key = SigningKey::from_bytes(blake3::hash(&number.to_le_bytes()).as_bytes());
    let name: Name = format!("site-{number}").parse().unwrap();
    let seat = Seat::new(name.clone(), name, Role::Edge);
    let (grant, credential) = hub.issue(PublicKey::of(&key), [0; 32], seat).unwrap();
    let endpoint = Endpoint::bind(&key, None).unwrap();
    let identity = Identity { fleet: hub.fleet, key, unseal: [0; 32], credential, grant, root: None };
    loop {
        let connection = endpoint.dial(&address, &Notify::new()).await;
        if as_dialer(connection.clone(), &identity).await.is_ok() {
            let _ = greeted.send(Instant::now());
            connection.closed().await;
        }
    }
}

#[test]
fn a_thousand_sites_return_to_a_killed_hub_by_turns_and_it_keeps_answering() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut hub = Sandbox::new().hub();
    let identity = Arc::new(Home::new(hub.data.clone()).identity().unwrap().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ((greeted, greetings), (_stop, stopped)) = (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    for number in 0..SITES {
        runtime.spawn(stay_connected(
            identity.clone(),
            hub.address.unwrap().to_string(),
            number,
            greeted.clone(),
        ));
    }
    std::thread::spawn(move || runtime.block_on(stopped));
    let all_greet = |hub: &Node| {
        let (mut client, mut times, mut slowest) = (hub.client().unwrap(), Vec::new(), Duration::ZERO);
        eventually("all are connected", || {
            let asked = Instant::now();
            let status = client.ask(Status {}, Some(Duration::from_secs(10))).unwrap();
            slowest = slowest.max(asked.elapsed());
            times.extend(greetings.try_iter());
            times.len() >= SITES && status.peers.iter().filter(|peer| peer.connected).count() == SITES
        });
        (times[SITES - 1] - times[0], slowest)
    };
    all_greet(&hub);
    let remotes = || serde_json::from_slice::<Value>(&std::fs::read(hub.data.join("remotes")).ok()?).ok();
    becomes(|| Some(remotes()?.as_object()?.len()), Some(SITES));
    hub.kill();
    hub.start();
    let (spread, slowest) = all_greet(&hub);
    println!("back over {spread:.1?}; the slowest status took {slowest:.0?}");
    assert!((1..25).contains(&spread.as_secs()), "they should come by turns, and before their keep-alives");
}
