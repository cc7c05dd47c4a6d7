//! Trials of the link layer in virtual time. The tests bound their outcomes, and the benchmark prints them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use outstation::link::{Connection, Endpoint, FrameReader, FrameWriter, LinkError, Route};
use outstation::model::uplink::Transport;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::relay::{Direction, Shape};
use crate::virtual_net::{HUB_NAME, Net};

pub const LIMIT_BYTES: usize = 8 << 20;
pub const PIECE_BYTES: usize = 16 << 10;
pub const HOUR: Duration = Duration::from_secs(3600);
pub const TRANSPORTS: [Transport; 2] = [Transport::Quic, Transport::Tcp];
pub const CELLULAR: Shape =
    Shape { delay: Duration::from_millis(25), loss: 0.0, bits_per_second: Some(4_000_000) };
pub const WORST: Shape = Shape { delay: Duration::from_secs(1), loss: 0.2, bits_per_second: Some(9600) };
/// Bytes waiting to go up and down: nothing, one frame or more than a window, on either side or both.
pub const WAITING_BYTES: [(usize, usize); 7] =
    [(0, 0), (10, 0), (0, 10), (10, 10), (40_000, 0), (0, 40_000), (40_000, 40_000)];
/// About the size of a credential.
const GREETING_BYTES: usize = 300;
const GREETING_TIME: Duration = Duration::from_secs(60);

pub fn key(seed: u8) -> SigningKey {
    SigningKey::from_bytes(&[seed; 32])
}

pub fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| (index % 251) as u8).collect()
}

pub fn in_virtual_time<T>(trial: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { timeout(8 * 24 * HOUR, trial).await.expect("the trial never ended") })
}

pub struct Side {
    pub connection: Connection,
    pub writer: FrameWriter,
    pub reader: FrameReader,
}

impl Side {
    /// The listener repeats the greeting.
    pub async fn greet(connection: Connection, greeting: &[u8]) -> Result<Self, LinkError> {
        let (mut writer, mut reader) = connection.frames().await?;
        writer.send(&[greeting.to_vec()]).await?;
        assert_eq!(reader.recv(LIMIT_BYTES).await?, greeting);
        Ok(Self { connection, writer, reader })
    }

    pub async fn welcome(connection: Connection) -> Result<(Self, Vec<u8>), LinkError> {
        let (mut writer, mut reader) = connection.frames().await?;
        let greeting = reader.recv(LIMIT_BYTES).await?;
        writer.send(std::slice::from_ref(&greeting)).await?;
        Ok((Self { connection, writer, reader }, greeting))
    }

    /// Sends `sent` bytes and then a mark, while it reads the same from the other side.
    pub async fn swap(&mut self, sent: usize, expected: usize) -> Result<(), LinkError> {
        let frames = |bytes| if bytes > 0 { vec![pattern(bytes), b"end".to_vec()] } else { Vec::new() };
        let outgoing = frames(sent);
        let incoming = async {
            for frame in frames(expected) {
                assert!(self.reader.recv(LIMIT_BYTES).await? == frame);
            }
            Ok(())
        };
        tokio::try_join!(self.writer.send(&outgoing), incoming).map(drop)
    }
}

pub struct Talk {
    pub hub: Side,
    pub edge: Side,
}

impl Talk {
    pub async fn swap(&mut self, up: usize, down: usize) -> Result<(), LinkError> {
        tokio::try_join!(self.edge.swap(up, down), self.hub.swap(down, up)).map(drop)
    }
}

/// A hub and an edge that behave as agents do.
pub struct World {
    pub net: Net,
    pub hub: Endpoint,
    pub edge: Endpoint,
    pub route: Route,
    /// Handshakes that the edge finished.
    pub handshakes: u8,
    welcomed: mpsc::UnboundedReceiver<(Side, Vec<u8>)>,
}

/// Starts a hub, in place of any earlier one.
fn listen(net: &Net) -> (Endpoint, mpsc::UnboundedReceiver<(Side, Vec<u8>)>) {
    let hub = Endpoint::bind_on(Arc::new(net.clone()), &key(1), Some(net.hub())).unwrap();
    let ((sender, welcomed), endpoint) = (mpsc::unbounded_channel(), hub.clone());
    tokio::spawn(async move {
        while let Some(connection) = endpoint.accept().await {
            let sender = sender.clone();
            tokio::spawn(async move {
                if let Ok(Ok(welcomed)) = timeout(GREETING_TIME, Side::welcome(connection)).await {
                    welcomed.0.connection.trust();
                    let _ = sender.send(welcomed);
                }
            });
        }
    });
    (hub, welcomed)
}

impl World {
    pub fn on(net: Net, transport: Transport) -> Self {
        net.state().udp_blocked = transport == Transport::Tcp;
        let ((hub, welcomed), edge) =
            (listen(&net), Endpoint::bind_on(Arc::new(net.clone()), &key(2), None).unwrap());
        Self { net, hub, edge, route: Route::new(HUB_NAME, None), handshakes: 0, welcomed }
    }

    pub fn new(shape: Shape, transport: Transport) -> Self {
        Self::on(Net::new(shape, 0, false), transport)
    }

    /// The old hub tells nobody.
    pub async fn restart_hub(&mut self) {
        self.net.state().cut = true;
        self.hub.close().await;
        sleep(Duration::from_secs(3)).await;
        (self.hub, self.welcomed) = listen(&self.net);
        self.net.state().cut = false;
    }

    pub async fn greet(&mut self, connection: Connection) -> Option<Talk> {
        self.handshakes = self.handshakes.wrapping_add(1);
        let greeting = [self.handshakes; GREETING_BYTES];
        let edge = timeout(GREETING_TIME, Side::greet(connection, &greeting)).await.ok()?.ok()?;
        edge.connection.trust();
        loop {
            let (hub, heard) = self.welcomed.recv().await?;
            if heard == greeting {
                return Some(Talk { hub, edge });
            }
        }
    }

    pub async fn connect(&mut self) -> Talk {
        loop {
            let connection = self.edge.dial_route(&self.route, &Notify::new()).await;
            match self.greet(connection.clone()).await {
                Some(talk) => return talk,
                None => self.route.note_failure(&connection),
            }
        }
    }

    /// Starts the work again on a new connection each time that the edge loses one, or returns to QUIC.
    pub async fn persist(
        &mut self,
        talk: &mut Talk,
        mut work: impl AsyncFnMut(&mut Talk) -> Result<(), LinkError>,
    ) {
        loop {
            let connection = talk.edge.connection.clone();
            let better = tokio::select! {
                Ok(()) = work(talk) => return,
                _ = connection.closed() => None,
                better = self.edge.return_to_quic(&self.route, &connection) => Some(better),
            };
            let greeted = match better {
                Some(better) => self.greet(better).await,
                None => None,
            };
            *talk = match greeted {
                Some(talk) => talk,
                None => self.connect().await,
            };
        }
    }
}

/// IP bytes in an hour of one connection, which must then still reach the edge through its NAT.
pub async fn idle_hour(transport: Transport, ipv6: bool) -> u64 {
    let mut world = World::on(Net::new(CELLULAR, 0, ipv6), transport);
    let mut talk = world.connect().await;
    let (meter, mut metered) = (world.route.meter(), 0);
    let idle = async |talk: &mut Talk| {
        sleep(HOUR / 4).await;
        let before = meter.bytes();
        sleep(HOUR).await;
        metered = meter.bytes() - before;
        timeout(Duration::from_secs(1), talk.swap(0, 10)).await.expect("the NAT forgot")
    };
    world.persist(&mut talk, idle).await;
    assert_eq!((world.handshakes, talk.edge.connection.transport()), (1, transport));
    metered
}

/// Cuts a clean link with so many bytes waiting. The time from its return until they have arrived, and more both ways.
pub async fn recovery(transport: Transport, cut: Duration, (up, down): (usize, usize)) -> Duration {
    let mut world = World::new(CELLULAR, transport);
    let mut talk = world.connect().await;
    sleep(Duration::from_secs(10)).await;
    let (net, healed) = (world.net.clone(), Instant::now() + cut);
    net.state().cut = true;
    let heal = async {
        sleep_until(healed).await;
        net.state().cut = false;
    };
    let work = async |talk: &mut Talk| {
        talk.swap(up, down).await?;
        sleep_until(healed).await;
        talk.swap(10, 10).await
    };
    tokio::join!(heal, world.persist(&mut talk, work));
    healed.elapsed()
}

/// The time to connect and greet on the worst link, its IP bytes, and whether the first handshake led there.
pub async fn worst_handshake(seed: u64) -> (Duration, u64, bool) {
    let (mut world, began) = (World::on(Net::new(WORST, seed, false), Transport::Quic), Instant::now());
    world.connect().await;
    (began.elapsed(), world.net.bytes(), world.handshakes == 1)
}

/// The time to dial and send 80 kB as 2 kB frames on the worst link, which is cut for `outage` after every 60 s.
pub async fn worst_backlog(seed: u64, outage: Duration) -> Duration {
    let (mut world, began) = (World::on(Net::new(WORST, seed, false), Transport::Quic), Instant::now());
    let (net, frames, mut arrived) = (world.net.clone(), vec![pattern(2000); 40], 0);
    let cuts = async {
        loop {
            sleep(Duration::from_secs(60)).await;
            net.state().cut = !outage.is_zero();
            sleep(outage).await;
            net.state().cut = false;
        }
    };
    let work = async |Talk { hub, edge }: &mut Talk| {
        let rest = &frames[arrived..];
        let receive = async {
            for frame in rest {
                assert!(hub.reader.recv(LIMIT_BYTES).await? == *frame);
                arrived += 1;
            }
            Ok(())
        };
        tokio::try_join!(edge.writer.send(rest), receive).map(drop)
    };
    let transfer = async {
        let mut talk = world.connect().await;
        world.persist(&mut talk, work).await;
    };
    tokio::select! {
        () = cuts => unreachable!(),
        () = transfer => began.elapsed(),
    }
}

/// Keeps a bulk lane full until it fails.
pub async fn saturate(from: &Connection, to: &Connection) {
    let piece = pattern(PIECE_BYTES);
    let send = async { while from.send_bulk(&piece).await.is_ok() {} };
    let receive = async {
        while let Ok(received) = to.recv_bulk(PIECE_BYTES).await {
            assert!(received == piece);
        }
    };
    tokio::join!(send, receive);
}

/// The longest that one of 20 frames takes past a full bulk lane, and the share of the link that was in use.
pub async fn overtaking(shape: Shape, transport: Transport) -> (Duration, f64) {
    let mut world = World::new(shape, transport);
    let Talk { mut hub, mut edge } = world.connect().await;
    let sent_down = || world.net.state().bytes[Direction::Down as usize];
    let (began, before) = (Instant::now(), sent_down());
    let bulk = pin!(saturate(&hub.connection, &edge.connection));
    let frames = async {
        // A new connection takes a few packets to learn that the link is thin.
        sleep(Duration::from_secs(15)).await;
        let mut longest = Duration::ZERO;
        for turn in 0..20 {
            sleep(shape.delay * 6 + Duration::from_millis(200 + 37 * turn)).await;
            let sent = Instant::now();
            hub.writer.send(&[pattern(150)]).await.unwrap();
            edge.reader.recv(LIMIT_BYTES).await.unwrap();
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    let longest = tokio::select! {
        () = bulk => panic!("the connection ended"),
        longest = frames => longest,
    };
    let capacity = shape.bits_per_second.unwrap() as f64 / 8.0 * began.elapsed().as_secs_f64();
    (longest, (sent_down() - before) as f64 / capacity)
}

/// Links on which bulk can fill a modem's buffer.
pub fn slow_links() -> [Shape; 5] {
    [(9600, 1000), (9600, 50), (64_000, 300), (256_000, 25), (1_000_000, 300)].map(|(rate, delay)| Shape {
        delay: Duration::from_millis(delay),
        loss: 0.0,
        bits_per_second: Some(rate),
    })
}
