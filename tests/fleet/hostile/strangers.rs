//! Connections that never get as far as a credential.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use futures_util::future::{join_all, select_all};
use futures_util::{StreamExt, stream};
use outstation::link::{Connection, Endpoint};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Notify;

use super::{Before, MIB, soon};
use crate::harness::{NOTE, Node, Sandbox};

/// Each is past what a listener lets wait.
const QUIC_HANDSHAKES: usize = 600;
const TCP_HANDSHAKES: usize = 200;
const SILENT: usize = 1050;

fn endpoint() -> Endpoint {
    Endpoint::bind(&SigningKey::from_bytes(&[7; 32]), None).unwrap()
}

/// The hub hears each dialer's first packets, and nothing more.
async fn begin_quic_handshakes(hub: SocketAddr) {
    let (one_way, dialer) = (UdpSocket::bind((hub.ip(), 0)).await.unwrap(), endpoint());
    let (address, hurry) = (one_way.local_addr().unwrap().to_string(), Notify::new());
    let forward = async {
        let (mut packet, mut source, mut begun) = ([0; 1500], hub, BTreeSet::new());
        while begun.len() < QUIC_HANDSHAKES {
            let (length, from) = one_way.recv_from(&mut packet).await.unwrap();
            if from != hub {
                source = from;
                // The id that the dialer has chosen for the connection.
                begun.extend((length >= 1200).then(|| packet[6..14].to_vec()));
                one_way.send_to(&packet[..length], hub).await.unwrap();
            } else if length < 20 {
                one_way.send_to(&packet[..length], source).await.unwrap();
            }
        }
    };
    let dials = (0..2 * QUIC_HANDSHAKES as u64).map(async |index| {
        tokio::time::sleep(Duration::from_millis(2 * index)).await;
        dialer.dial(&address, &hurry).await
    });
    tokio::select! {
        _ = join_all(dials) => panic!("a handshake finished with no reply"),
        () = soon(forward) => {}
    }
}

/// Each sends the start of a TLS record that promises 16 KiB.
async fn begin_tcp_handshakes(hub: SocketAddr) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for _ in 0..TCP_HANDSHAKES {
        let mut socket = TcpStream::connect(hub).await.unwrap();
        socket.write_all(&[&[22, 3, 1, 0x40, 0][..], &[1; 8000]].concat()).await.unwrap();
        sockets.push(socket);
    }
    sockets
}

/// While the strangers' own runtime goes on.
async fn a_node_joins_and_works(hub: &Node, sandbox: &Sandbox) {
    let (token, edge) = (hub.ok("invite edge --site edge"), sandbox.folder("edge"));
    let mut joining = edge.command(&format!("join {token} --timeout 30s"));
    assert!(tokio::task::spawn_blocking(move || joining.output()).await.unwrap().unwrap().status.success());
    let _edge = edge.started();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    hub.ok("run t --target edge");
    assert_eq!(sandbox.ran(), ["t"]);
}

#[tokio::test]
async fn handshakes_that_never_finish_cost_little_and_keep_nobody_out() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let (address, before) = (hub.address.unwrap(), Before::of(&hub));

    begin_quic_handshakes(address).await;
    let mut sockets = begin_tcp_handshakes(address).await;
    assert!(matches!(soon(sockets[0].read(&mut [0])).await, Ok(0) | Err(_)), "the oldest gives way");
    a_node_joins_and_works(&hub, &sandbox).await;
    before.assert_unharmed(&hub, 64 * MIB);
}

#[tokio::test]
async fn connections_that_never_greet_cost_little_and_keep_nobody_out() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let (address, before) = (hub.address.unwrap().to_string(), Before::of(&hub));

    let (dialer, hurry) = (endpoint(), Notify::new());
    let dials = stream::iter(0..SILENT).map(|_| dialer.dial(&address, &hurry));
    let silent: Vec<Connection> = soon(dials.buffer_unordered(16).collect()).await;
    soon(select_all(silent[..16].iter().map(|oldest| Box::pin(oldest.closed())))).await;
    a_node_joins_and_works(&hub, &sandbox).await;
    before.assert_unharmed(&hub, 64 * MIB);
}
