//! The machine's own sockets.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::accepted;
use super::meter::{Meter, tcp_header_bytes};
use super::network::{Arrivals, Datagrams, Network, Pipe};

/// Holds the first packets of 1,000 handshakes. The kernel grants no more than `net.core.rmem_max`.
const UDP_RECEIVE_BYTES: usize = 4 << 20;
/// What the kernel holds unsent can no longer be overtaken by a frame.
const MAX_UNSENT_TCP_BYTES: u32 = 16 << 10;
const TCP_BACKLOG: i32 = 128;
/// From linux/tcp.h. Kernels before 6.15 refuse it, and back off to two minutes.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// Or the kernel would give up after 15 tries, however close together. Liveness decides sooner than this.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Kernel;

fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT_TCP_BYTES)?;
    // Otherwise the kernel goes on retransmitting for a connection that was given up, and nothing counts that.
    socket.set_linger(Some(Duration::ZERO))
}

impl Pipe for TcpStream {
    fn limit_backoff(&self, most: Duration) {
        let _ = SockRef::from(self).set_tcp_user_timeout(Some(TCP_USER_TIMEOUT));
        let millis = libc::c_int::try_from(most.as_millis()).unwrap_or(libc::c_int::MAX);
        let (place, length) = ((&raw const millis).cast(), size_of_val(&millis) as libc::socklen_t);
        // SAFETY: the kernel reads `length` bytes at `place`.
        unsafe { libc::setsockopt(self.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, place, length) };
    }
}

impl Network for Kernel {
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        tokio::net::lookup_host(address.to_owned()).map(|found| Ok(found?.collect())).boxed()
    }

    fn bind_udp(&self, address: SocketAddr) -> io::Result<Box<dyn Datagrams>> {
        let socket = open(address, Type::DGRAM)?;
        socket.set_recv_buffer_size(UDP_RECEIVE_BYTES)?;
        socket.bind(&address.into())?;
        let io = UdpSocket::from_std(socket.into())?;
        Ok(Box::new(Udp { state: UdpSocketState::new((&io).into())?, address: io.local_addr()?, io }))
    }

    fn listen_tcp(&self, address: SocketAddr) -> io::Result<Arrivals> {
        let socket = open(address, Type::STREAM)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(TCP_BACKLOG)?;
        let listener = TcpListener::from_std(socket.into())?;
        let arrivals =
            accepted(move |context| listener.poll_accept(context)).filter_map(|(stream, remote)| {
                std::future::ready(tune(&stream).ok().map(|()| (Box::new(stream) as Box<dyn Pipe>, remote)))
            });
        Ok(arrivals.boxed())
    }

    fn connect_tcp(
        &self,
        to: SocketAddr,
        meter: Arc<Meter>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        Box::pin(async move {
            // By hand, so that a try which fails or is cancelled is counted too.
            let socket = open(to, Type::STREAM)?;
            match socket.connect(&to.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
                _ => {}
            }
            let stream = TcpStream::from_std(socket.into())?;
            let tcp =
                CountedTcp { stream, meter, header_bytes: tcp_header_bytes(to), counted: Tally::default() };
            tune(&tcp.stream)?;
            tcp.stream.writable().await?;
            tcp.stream.take_error()?.map_or(Ok(Box::new(tcp) as Box<dyn Pipe>), Err)
        })
    }
}

#[derive(Debug)]
struct Udp {
    io: UdpSocket,
    state: UdpSocketState,
    address: SocketAddr,
}

impl Datagrams for Udp {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn send(&self, to: SocketAddr, from: Option<IpAddr>, contents: &[u8]) -> io::Result<()> {
        let destination = match to {
            SocketAddr::V4(v4) if self.address.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => to,
        };
        // ECN marks would add counters to every acknowledgement.
        let transmit = Transmit { destination, src_ip: from, contents, ecn: None, segment_size: None };
        self.state.try_send((&self.io).into(), &transmit)
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<usize> {
        // This fails only while the runtime shuts down.
        while ready!(self.io.poll_recv_ready(context)).is_ok() {
            let receive = || self.state.recv((&self.io).into(), buffers, metas);
            if let Ok(count) = self.io.try_io(Interest::READABLE, receive) {
                return Poll::Ready(count);
            }
        }
        Poll::Pending
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }
}

/// The kernel's counts for both directions, retransmissions and bare acknowledgements included.
#[derive(Default)]
struct Tally {
    payload_bytes: u64,
    /// It wraps.
    segments: u32,
}

impl Tally {
    fn of(stream: &TcpStream) -> Option<Self> {
        // SAFETY: `tcp_info` is all integers, and the kernel writes no more than `length` bytes of it.
        let (status, info) = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let mut length = size_of_val(&info) as libc::socklen_t;
            let (fd, place) = (stream.as_raw_fd(), (&raw mut info).cast());
            (libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut length), info)
        };
        (status == 0).then(|| Self {
            // Kernels before 4.19 count only what was acknowledged.
            payload_bytes: info.tcpi_bytes_sent.max(info.tcpi_bytes_acked) + info.tcpi_bytes_received,
            segments: info.tcpi_segs_out.wrapping_add(info.tcpi_segs_in),
        })
    }
}

struct CountedTcp {
    stream: TcpStream,
    meter: Arc<Meter>,
    header_bytes: u64,
    counted: Tally,
}

impl CountedTcp {
    fn count(&mut self) {
        if let Some(tally) = Tally::of(&self.stream) {
            let segments = u64::from(tally.segments.wrapping_sub(self.counted.segments));
            let payload_bytes = tally.payload_bytes.saturating_sub(self.counted.payload_bytes);
            self.meter.add(payload_bytes + segments * self.header_bytes);
            self.counted = tally;
        }
    }
}

impl Drop for CountedTcp {
    fn drop(&mut self) {
        self.count();
        // The reset that follows.
        self.meter.add(self.header_bytes);
    }
}

impl Pipe for CountedTcp {
    fn limit_backoff(&self, most: Duration) {
        self.stream.limit_backoff(most);
    }
}

impl AsyncRead for CountedTcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let outcome = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        self.count();
        Poll::Ready(outcome)
    }
}

/// Whatever is written is answered, and so is counted by a read.
impl AsyncWrite for CountedTcp {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
