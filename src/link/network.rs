//! What the link layer asks of a network. `Kernel` is the real one; tests bring one that runs in virtual time.

use std::fmt::Debug;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
pub use quinn::udp::RecvMeta;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Meter;
pub use super::kernel::Kernel;

pub trait Network: Send + Sync {
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
    fn bind_udp(&self, address: SocketAddr) -> io::Result<Box<dyn Datagrams>>;
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<Arrivals>;
    /// All that the try and the connection cost goes on the meter.
    fn connect_tcp(&self, to: SocketAddr, meter: Arc<Meter>)
    -> BoxFuture<'static, io::Result<Box<dyn Pipe>>>;
}

/// A UDP socket.
pub trait Datagrams: Debug + Send + Sync {
    fn local_addr(&self) -> SocketAddr;
    /// Never waits.
    fn send(&self, to: SocketAddr, from: Option<IpAddr>, contents: &[u8]) -> io::Result<()>;
    /// Fills some of the buffers, and says how many.
    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<usize>;
    /// How many datagrams one buffer may hold.
    fn max_receive_segments(&self) -> usize;
}

/// A TCP connection. Dropping it resets it.
pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {
    /// Asks that a lost segment is sent again at least this often, for as long as the connection is kept.
    fn limit_backoff(&self, most: Duration);
}

pub type Arrivals = BoxStream<'static, (Box<dyn Pipe>, SocketAddr)>;

/// Undoes the mapping of IPv4 into IPv6 that a socket for both families applies.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
