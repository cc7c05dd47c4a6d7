//! A network in virtual time between dialers and one listener: a 1,280-byte tunnel behind a NAT that forgets
//! after 30 s.
//!
//! UDP carries real QUIC. TCP is a model: segments in order, each acknowledged, and sent again with the kernel's
//! backoff. It has no congestion control, so it fills the modem's buffer if it is let.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, ready, select};
use futures_util::{FutureExt, StreamExt, stream};
use outstation::link::Meter;
use outstation::link::network::{Arrivals, Datagrams, Network, Pipe, RecvMeta};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, duplex, split};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until};

use crate::relay::{Direction, MTU_BYTES, NAT_MEMORY, Shape};

pub const HUB_NAME: &str = "hub.example:7400";
const SEGMENT_BYTES: usize = 1200;
const SEGMENTS_IN_FLIGHT: usize = 48;
const UNSENT_BYTES: usize = 16 << 10;
const KERNEL_BACKOFF: Duration = Duration::from_secs(120);

/// The longest pause between one end's retransmissions.
type Backoff = Mutex<Duration>;
type Packet = (SocketAddr, Vec<u8>);
type Delivery = (Instant, Box<dyn FnOnce(&Net) + Send>);

#[derive(Clone)]
pub struct Net(Arc<Mutex<State>>);

pub struct State {
    pub shape: Shape,
    pub cut: bool,
    pub udp_blocked: bool,
    pub resolves: bool,
    /// IP bytes sent up and down while the link was not cut, lost ones included.
    pub bytes: [u64; 2],
    hub: SocketAddr,
    public_ip: IpAddr,
    last_port: u16,
    random: StdRng,
    busy_until: [std::time::Instant; 2],
    lines: [UnboundedSender<Delivery>; 2],
    /// By port.
    sockets: HashMap<u16, UnboundedSender<Packet>>,
    /// By private port: the public address, and when it last sent.
    mappings: HashMap<u16, (SocketAddr, Instant)>,
    listener: Option<UnboundedSender<(Box<dyn Pipe>, SocketAddr)>>,
}

impl State {
    fn ip_header_bytes(&self) -> usize {
        if self.hub.is_ipv4() { 20 } else { 40 }
    }

    fn new_address(&mut self) -> SocketAddr {
        self.last_port += 1;
        (self.public_ip, self.last_port).into()
    }

    /// When the packet arrives, unless it is lost.
    fn carry(&mut self, direction: Direction, ip_bytes: usize) -> Option<Instant> {
        if self.cut || ip_bytes > MTU_BYTES {
            return None;
        }
        self.bytes[direction as usize] += ip_bytes as u64;
        let (now, busy_until) = (Instant::now().into_std(), &mut self.busy_until[direction as usize]);
        self.shape.carry(now, ip_bytes, busy_until, &mut self.random).map(Instant::from)
    }

    /// The NAT forgets every dialer, and each next appears at a new port of this address.
    pub fn move_dialers(&mut self, public_ip: IpAddr) {
        self.public_ip = public_ip;
        self.mappings.clear();
    }
}

impl Net {
    pub fn new(shape: Shape, seed: u64, ipv6: bool) -> Self {
        let (hub, public_ip) =
            if ipv6 { ("[2001:db8::1]:7400", "2001:db8::2") } else { ("192.0.2.1:7400", "192.0.2.2") };
        let [(up, ups), (down, downs)] = [(); 2].map(|()| unbounded_channel());
        let net = Self(Arc::new(Mutex::new(State {
            shape,
            cut: false,
            udp_blocked: false,
            resolves: true,
            bytes: [0; 2],
            hub: hub.parse().unwrap(),
            public_ip: public_ip.parse().unwrap(),
            last_port: 10_000,
            random: StdRng::seed_from_u64(seed),
            busy_until: [Instant::now().into_std(); 2],
            lines: [up, down],
            sockets: HashMap::new(),
            mappings: HashMap::new(),
            listener: None,
        })));
        for line in [ups, downs] {
            tokio::spawn(net.clone().deliver(line));
        }
        net
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn hub(&self) -> SocketAddr {
        self.state().hub
    }

    pub fn bytes(&self) -> u64 {
        self.state().bytes.iter().sum()
    }

    /// It rises with each socket and each try to connect.
    pub fn handles(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    async fn deliver(self, mut line: UnboundedReceiver<Delivery>) {
        while let Some((due, arrive)) = line.recv().await {
            sleep_until(due).await;
            if !self.state().cut {
                arrive(&self);
            }
        }
    }

    /// One try to get a TCP segment across.
    async fn cross(&self, direction: Direction, payload_bytes: usize, meter: &Meter) -> bool {
        let ip_bytes = payload_bytes + 32 + self.state().ip_header_bytes();
        meter.add(ip_bytes as u64);
        let Some(due) = self.state().carry(direction, ip_bytes) else { return false };
        sleep_until(due).await;
        !self.state().cut
    }

    /// Sends a segment until it has crossed.
    async fn insist(&self, direction: Direction, payload_bytes: usize, meter: &Meter, most: &Backoff) {
        let mut timeout = self.state().shape.delay * 2 + Duration::from_millis(200);
        while !self.cross(direction, payload_bytes, meter).await {
            sleep(timeout).await;
            timeout = (timeout * 2).min(*most.lock().unwrap());
        }
    }

    /// Carries one direction. True if it ends in a reset that the other side learns of.
    async fn pump(
        &self,
        direction: Direction,
        from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        meter: &Meter,
        most: &Backoff,
    ) -> bool {
        let segments = stream::unfold(from, |mut from| async {
            let mut segment = vec![0; SEGMENT_BYTES];
            let length = from.read(&mut segment).await.ok().filter(|length| *length > 0)?;
            segment.truncate(length);
            Some((segment, from))
        });
        let send = |segment: Vec<u8>| async move {
            self.insist(direction, segment.len(), meter, most).await;
            segment
        };
        let mut arrivals = Box::pin(segments.map(send).buffered(SEGMENTS_IN_FLIGHT));
        let mut count = 0;
        while let Some(segment) = arrivals.next().await {
            count += 1;
            if segment.len() < SEGMENT_BYTES || count % 2 == 0 {
                let back = if direction == Direction::Up { Direction::Down } else { Direction::Up };
                self.cross(back, 0, meter).now_or_never();
            }
            if to.write_all(&segment).await.is_err() {
                return true;
            }
        }
        self.cross(direction, 0, meter).await
    }
}

impl Network for Net {
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let known = address == HUB_NAME && self.state().resolves;
        ready(if known { Ok(vec![self.hub()]) } else { Err(io::Error::other("no such name")) }).boxed()
    }

    /// Binding the hub's address again silences the earlier socket, as killing its process would.
    fn bind_udp(&self, mut address: SocketAddr) -> io::Result<Box<dyn Datagrams>> {
        if address.port() == 0 {
            address.set_port(self.state().new_address().port());
        }
        let (sender, inbox) = unbounded_channel();
        self.state().sockets.insert(address.port(), sender);
        Ok(Box::new(Udp { net: self.clone(), address, inbox: Mutex::new(inbox) }))
    }

    fn listen_tcp(&self, _: SocketAddr) -> io::Result<Arrivals> {
        let (sender, mut arrivals) = unbounded_channel();
        self.state().listener = Some(sender);
        Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).boxed())
    }

    fn connect_tcp(&self, _: SocketAddr, meter: Arc<Meter>) -> BoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        let net = self.clone();
        Box::pin(async move {
            let mut timeout = Duration::from_secs(1);
            while !(net.cross(Direction::Up, 8, &meter).await && net.cross(Direction::Down, 8, &meter).await)
            {
                sleep(timeout).await;
                timeout *= 2;
            }
            let [(dialer, near), (listener, far)] = [(); 2].map(|()| {
                let (stream, other) = duplex(UNSENT_BYTES);
                (Tcp { stream, most: Arc::new(Mutex::new(KERNEL_BACKOFF)) }, other)
            });
            let (most_up, most_down) = (dialer.most.clone(), listener.most.clone());
            let remote = net.state().new_address();
            let accepted =
                net.state().listener.as_ref().and_then(|it| it.send((Box::new(listener), remote)).ok());
            accepted.ok_or(io::ErrorKind::ConnectionRefused)?;
            tokio::spawn(async move {
                let ((from_near, to_near), (from_far, to_far)) = (split(near), split(far));
                let up = net.pump(Direction::Up, from_near, to_far, &meter, &most_up).boxed();
                let down = net.pump(Direction::Down, from_far, to_near, &meter, &most_down).boxed();
                let (Either::Left((reset, other)) | Either::Right((reset, other))) = select(up, down).await;
                if !reset {
                    other.await;
                }
            });
            Ok(Box::new(dialer) as Box<dyn Pipe>)
        })
    }
}

struct Tcp {
    stream: DuplexStream,
    most: Arc<Backoff>,
}

impl Pipe for Tcp {
    fn limit_backoff(&self, most: Duration) {
        *self.most.lock().unwrap() = most;
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

struct Udp {
    net: Net,
    address: SocketAddr,
    inbox: Mutex<UnboundedReceiver<Packet>>,
}

impl std::fmt::Debug for Udp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}

impl Datagrams for Udp {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn send(&self, to: SocketAddr, _: Option<IpAddr>, contents: &[u8]) -> io::Result<()> {
        let (state, now) = (&mut *self.net.state(), Instant::now());
        if state.udp_blocked || state.cut || self.inbox.try_lock().is_ok_and(|inbox| inbox.is_closed()) {
            return Ok(());
        }
        let remembered = |(_, sent): &(SocketAddr, Instant)| now < *sent + NAT_MEMORY;
        let (direction, from, port) = if self.address == state.hub {
            let mapping = state.mappings.iter().find(|(_, it)| it.0.port() == to.port() && remembered(it));
            (Direction::Down, state.hub, mapping.map(|(port, _)| *port))
        } else {
            let known = state.mappings.get(&self.address.port()).copied().filter(remembered);
            let public = known.map_or_else(|| state.new_address(), |(public, _)| public);
            state.mappings.insert(self.address.port(), (public, now));
            (Direction::Up, public, Some(to.port()))
        };
        let due = state.carry(direction, contents.len() + 8 + state.ip_header_bytes());
        if let Some((due, port)) = due.zip(port) {
            let packet = (from, contents.to_vec());
            let arrive =
                move |net: &Net| drop(net.state().sockets.get(&port).map(|socket| socket.send(packet)));
            let _ = state.lines[direction as usize].send((due, Box::new(arrive)));
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<usize> {
        let Poll::Ready(Some((from, contents))) = self.inbox.lock().unwrap().poll_recv(context) else {
            return Poll::Pending;
        };
        buffers[0][..contents.len()].copy_from_slice(&contents);
        (metas[0].len, metas[0].stride) = (contents.len(), contents.len());
        // As a socket for both families shows it.
        metas[0].addr = match from {
            SocketAddr::V4(v4) if self.address.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => from,
        };
        Poll::Ready(1)
    }

    fn max_receive_segments(&self) -> usize {
        1
    }
}
