//! A UDP relay on loopback that plays a bad link: delay, loss, a rate, an off switch and a byte count.
//!
//! It is always a 1,280-byte tunnel behind a NAT that forgets after 30 s, so every test crosses both.
//! TCP on the same port gets through only once UDP has been blocked, and is neither shaped nor counted.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const HEADER_BYTES: usize = 28;
pub const MTU_BYTES: usize = 1280;
pub const NAT_MEMORY: Duration = Duration::from_secs(30);
/// A modem's buffer in each direction, when there is a rate. What does not fit is dropped.
const QUEUE_BYTES: f64 = 65536.0;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// How soon the threads notice that the relay was dropped.
const STOP_CHECK: Duration = Duration::from_millis(50);

/// Applies to each direction by itself. The default is a perfect link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// One way: half the round trip.
    pub delay: Duration,
    /// The share of packets lost, from 0 to 1.
    pub loss: f64,
    pub bits_per_second: Option<u64>,
}

impl Shape {
    /// Puts a packet on a line, and says when it arrives, unless it is dropped or lost.
    pub fn carry(
        &self,
        now: Instant,
        bytes: usize,
        busy_until: &mut Instant,
        random: &mut StdRng,
    ) -> Option<Instant> {
        let mut sent = now;
        if let Some(rate) = self.bits_per_second {
            let time_for = |bytes: f64| Duration::from_secs_f64(bytes * 8.0 / rate as f64);
            if *busy_until > now + time_for(QUEUE_BYTES) {
                return None;
            }
            sent = now.max(*busy_until) + time_for(bytes as f64);
            *busy_until = sent;
        }
        // A lost packet has still taken its time on the line.
        (!random.random_bool(self.loss)).then(|| sent + self.delay)
    }
}

pub struct Relay {
    addr: SocketAddr,
    link: Link,
    front: Option<JoinHandle<()>>,
}

impl Relay {
    /// Forwards to `to`, which must be on IPv4 loopback.
    pub fn start(to: SocketAddr) -> Self {
        assert!(to.is_ipv4() && to.ip().is_loopback(), "the relay serves IPv4 loopback only, not {to}");
        let (socket, listener) = loop {
            let socket = bind(Ipv4Addr::LOCALHOST);
            if let Ok(listener) = TcpListener::bind(socket.local_addr().unwrap()) {
                break (socket, listener);
            }
        };
        let addr = socket.local_addr().unwrap();
        let (up, up_queue) = Lane::new(1);
        let (down, down_queue) = Lane::new(2);
        let link = Link(Arc::new(Mutex::new(State {
            shape: Shape::default(),
            cut: false,
            udp_blocked: false,
            passes_tcp: false,
            stopped: false,
            bytes: 0,
            lanes: [up, down],
            public_ip: Ipv4Addr::LOCALHOST,
            mappings: HashMap::new(),
        })));
        for queue in [up_queue, down_queue] {
            let link = link.clone();
            thread::spawn(move || link.deliver(&queue));
        }
        thread::spawn({
            let link = link.clone();
            move || link.serve_tcp(&listener, to)
        });
        let front = thread::spawn({
            let link = link.clone();
            move || link.serve_clients(&socket, to)
        });
        Self { addr, link, front: Some(front) }
    }

    /// What clients dial.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Drops every packet, those on their way included.
    pub fn cut(&self) {
        self.link.state().cut = true;
    }

    pub fn heal(&self) {
        self.link.state().cut = false;
    }

    pub fn block_udp(&self, blocked: bool) {
        let mut state = self.link.state();
        state.udp_blocked = blocked;
        state.passes_tcp |= blocked;
    }

    pub fn set(&self, shape: Shape) {
        self.link.state().shape = shape;
    }

    /// IP bytes delivered, in both directions.
    pub fn bytes(&self) -> u64 {
        self.link.state().bytes
    }

    pub fn reset_count(&self) {
        self.link.state().bytes = 0;
    }

    /// Forgets every client, so that each next appears at a new port of this loopback address.
    pub fn move_clients(&self, public_ip: Ipv4Addr) {
        assert!(public_ip.is_loopback());
        let mut state = self.link.state();
        state.public_ip = public_ip;
        state.mappings.clear();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.link.state().stopped = true;
        let _ = self.front.take().map(JoinHandle::join);
    }
}

#[derive(Clone)]
struct Link(Arc<Mutex<State>>);

struct State {
    shape: Shape,
    cut: bool,
    udp_blocked: bool,
    passes_tcp: bool,
    stopped: bool,
    bytes: u64,
    lanes: [Lane; 2],
    public_ip: Ipv4Addr,
    mappings: HashMap<SocketAddr, Mapping>,
}

/// The socket that stands for one client towards the server.
struct Mapping {
    socket: Arc<UdpSocket>,
    last_outbound: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Up,
    Down,
}

struct Lane {
    queue: Sender<Packet>,
    busy_until: Instant,
    random: StdRng,
}

impl Lane {
    fn new(seed: u64) -> (Self, Receiver<Packet>) {
        let (queue, receiver) = mpsc::channel();
        (Self { queue, busy_until: Instant::now(), random: StdRng::seed_from_u64(seed) }, receiver)
    }
}

struct Packet {
    due: Instant,
    via: Arc<UdpSocket>,
    to: SocketAddr,
    payload: Vec<u8>,
}

impl State {
    fn carry(&mut self, direction: Direction, via: Arc<UdpSocket>, to: SocketAddr, payload: &[u8]) {
        let bytes = payload.len() + HEADER_BYTES;
        if self.cut || self.udp_blocked || bytes > MTU_BYTES {
            return;
        }
        let lane = &mut self.lanes[direction as usize];
        if let Some(due) = self.shape.carry(Instant::now(), bytes, &mut lane.busy_until, &mut lane.random) {
            let _ = lane.queue.send(Packet { due, via, to, payload: payload.to_vec() });
        }
    }
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn serve_clients(&self, front: &Arc<UdpSocket>, server: SocketAddr) {
        let mut buffer = [0; MTU_BYTES];
        loop {
            let received = front.recv_from(&mut buffer);
            let mut state = self.state();
            if state.stopped {
                return;
            }
            state.mappings.retain(|_, mapping| mapping.last_outbound.elapsed() < NAT_MEMORY);
            let (Ok((length, client)), false) = (received, state.cut) else { continue };
            let public_ip = state.public_ip;
            let mapping = state.mappings.entry(client).or_insert_with(|| {
                let socket = bind(public_ip);
                let (link, back, front) = (self.clone(), socket.clone(), front.clone());
                thread::spawn(move || link.serve_replies(&back, &front, client));
                Mapping { socket, last_outbound: Instant::now() }
            });
            mapping.last_outbound = Instant::now();
            let via = mapping.socket.clone();
            state.carry(Direction::Up, via, server, &buffer[..length]);
        }
    }

    fn serve_tcp(&self, listener: &TcpListener, server: SocketAddr) {
        socket2::SockRef::from(listener).set_read_timeout(Some(STOP_CHECK)).unwrap();
        while !self.state().stopped {
            let Some((client, _)) = listener.accept().ok().filter(|_| self.state().passes_tcp) else {
                continue;
            };
            let Ok(server) = TcpStream::connect(server) else { continue };
            let (client, server) = (Arc::new(client), Arc::new(server));
            for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                thread::spawn(move || {
                    let _ = (from.set_read_timeout(None), to.set_nodelay(true));
                    let _ = std::io::copy(&mut &*from, &mut &*to);
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    }

    fn serve_replies(&self, back: &Arc<UdpSocket>, front: &Arc<UdpSocket>, client: SocketAddr) {
        let mut buffer = [0; MTU_BYTES];
        loop {
            let received = back.recv(&mut buffer);
            let mut state = self.state();
            let mapped =
                state.mappings.get(&client).is_some_and(|mapping| Arc::ptr_eq(&mapping.socket, back));
            if state.stopped || !mapped {
                return;
            }
            if let Ok(length) = received {
                state.carry(Direction::Down, front.clone(), client, &buffer[..length]);
            }
        }
    }

    fn deliver(&self, queue: &Receiver<Packet>) {
        while !self.state().stopped {
            let packet = match queue.recv_timeout(STOP_CHECK) {
                Ok(packet) => packet,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            thread::sleep(packet.due.saturating_duration_since(Instant::now()));
            let mut state = self.state();
            if !state.cut && !state.stopped {
                state.bytes += (packet.payload.len() + HEADER_BYTES) as u64;
                let _ = packet.via.send_to(&packet.payload, packet.to);
            }
        }
    }
}

fn bind(ip: Ipv4Addr) -> Arc<UdpSocket> {
    let socket = UdpSocket::bind((ip, 0)).unwrap();
    socket.set_read_timeout(Some(STOP_CHECK)).unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES).unwrap();
    Arc::new(socket)
}
