//! The two lanes on QUIC streams.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::{ConnectionError, ReadError, RecvStream, SendStream, StoppedError, WriteError};
use tokio::sync::Mutex;

use super::carrier::{Carrier, Lane, RESERVED_FOR_FRAMES_BYTES, Transport, printable};
use super::congestion::{Window, stats};
use super::flight::Flight;
use super::meter::udp_header_bytes;
use super::network::canonical;
use super::{LinkError, settings};

/// Enough to keep the path busy, and no more: what is queued takes memory.
const QUEUED_CONGESTION_WINDOWS: u64 = 2;
/// Below the default, which frames have.
const BULK_PRIORITY: i32 = -1;

pub struct Quic {
    quic: quinn::Connection,
    window: Arc<Window>,
    own_reason: OnceLock<String>,
    /// By lane. The bulk streams open when they are first used.
    send: [Mutex<Option<SendStream>>; 2],
    receive: [Mutex<Option<RecvStream>>; 2],
    /// The size of the send queue when bulk last went into it. The congestion window may have shrunk since.
    bulk_queue_bytes: AtomicU64,
}

impl Quic {
    pub fn new(quic: quinn::Connection, window: Arc<Window>) -> Self {
        let (own_reason, send, receive, bulk_queue_bytes) = Default::default();
        Self { quic, window, own_reason, send, receive, bulk_queue_bytes }
    }

    fn lost(&self, error: ConnectionError) -> LinkError {
        LinkError::Closed(self.reason(error))
    }

    fn reason(&self, error: ConnectionError) -> String {
        match (self.own_reason.get(), error) {
            (Some(reason), _) => reason.clone(),
            (None, ConnectionError::ApplicationClosed(close)) => {
                printable(&String::from_utf8_lossy(&close.reason))
            }
            (None, ConnectionError::Reset) => "the peer has restarted or forgotten the connection".into(),
            (None, error) => printable(&error.to_string()),
        }
    }

    async fn write_to(&self, stream: &mut SendStream, lane: Lane, bytes: &[u8]) -> Result<usize, WriteError> {
        poll_fn(|context| {
            // quinn has one send queue for a connection, so each writer sizes it for itself.
            let most_bytes = self.flight().state().most_queued_bytes;
            let queue_bytes = (self.window.bytes.load(Relaxed) * QUEUED_CONGESTION_WINDOWS).min(most_bytes);
            self.quic.set_send_window(match lane {
                Lane::Frames => {
                    queue_bytes.max(self.bulk_queue_bytes.load(Relaxed)) + RESERVED_FOR_FRAMES_BYTES
                }
                Lane::Bulk => queue_bytes,
            });
            let written = Pin::new(&mut *stream).poll_write(context, bytes);
            if lane == Lane::Bulk && written.is_ready() {
                self.bulk_queue_bytes.store(queue_bytes, Relaxed);
            }
            written
        })
        .await
    }
}

impl Carrier for Quic {
    fn transport(&self) -> Transport {
        Transport::Quic
    }

    fn dialed(&self) -> bool {
        self.quic.side().is_client()
    }

    fn flight(&self) -> &Flight {
        &self.window.flight
    }

    fn remote(&self) -> SocketAddr {
        canonical(self.quic.remote_address())
    }

    fn round_trip(&self) -> Duration {
        self.quic.rtt()
    }

    fn ip_bytes(&self) -> u64 {
        let (stats, header_bytes) = (stats(&self.quic), udp_header_bytes(self.remote()));
        [stats.udp_tx, stats.udp_rx].iter().map(|it| it.bytes + it.datagrams * header_bytes).sum()
    }

    fn trust(&self) {
        self.quic.set_receive_window(settings::TRUSTED_WINDOW_BYTES.into());
        self.quic.set_max_concurrent_uni_streams(1u32.into());
    }

    fn probe(&self) {
        self.window.exempt_next_packet.store(true, Relaxed);
        // If this fails, the probe goes unanswered, which is the right outcome.
        let _ = self.quic.send_datagram(Bytes::from_static(&[0]));
    }

    /// This changes no setting. It is the only way to have quinn ask the controller again.
    fn resume(&self) {
        self.quic.set_max_concurrent_bi_streams(settings::frame_streams(self.quic.side()));
    }

    fn close(&self, reason: &str) {
        if self.quic.close_reason().is_none() {
            let reason = self.own_reason.get_or_init(|| printable(reason));
            // quinn holds even the notice back behind a full window.
            self.window.exempt_next_packet.store(true, Relaxed);
            self.window.flight.state().cap = None;
            self.quic.close(0u32.into(), reason.as_bytes());
        }
    }

    fn closed(&self) -> BoxFuture<'_, String> {
        self.quic.closed().map(|error| self.reason(error)).boxed()
    }

    fn probed(&self) -> BoxFuture<'_, bool> {
        self.quic.read_datagram().map(|probe| probe.is_ok()).boxed()
    }

    fn open_frames(&self) -> BoxFuture<'_, Result<(), LinkError>> {
        Box::pin(async {
            let lane = Lane::Frames as usize;
            let (mut send, mut receive) = (self.send[lane].lock().await, self.receive[lane].lock().await);
            let streams = if self.dialed() { self.quic.open_bi().await } else { self.quic.accept_bi().await };
            (*send, *receive) = Some(streams.map_err(|error| self.lost(error))?).unzip();
            Ok(())
        })
    }

    fn write<'a>(&'a self, lane: Lane, bytes: &'a [u8]) -> BoxFuture<'a, Result<usize, LinkError>> {
        Box::pin(async move {
            let stream = &mut *self.send[lane as usize].lock().await;
            let stream = match stream {
                Some(stream) => stream,
                None => {
                    let opened = self.quic.open_uni().await.map_err(|error| self.lost(error))?;
                    opened.set_priority(BULK_PRIORITY).map_err(|_| LinkError::Ended)?;
                    stream.insert(opened)
                }
            };
            self.write_to(stream, lane, bytes).await.map_err(|error| match error {
                WriteError::ConnectionLost(error) => self.lost(error),
                _ => LinkError::Ended,
            })
        })
    }

    fn read(&self, lane: Lane, max_bytes: usize) -> BoxFuture<'_, Result<Bytes, LinkError>> {
        Box::pin(async move {
            let stream = &mut *self.receive[lane as usize].lock().await;
            let stream = match stream {
                Some(stream) => stream,
                None => stream.insert(self.quic.accept_uni().await.map_err(|error| self.lost(error))?),
            };
            match stream.read_chunk(max_bytes, true).await {
                Ok(Some(chunk)) => Ok(chunk.bytes),
                Err(ReadError::ConnectionLost(error)) => Err(self.lost(error)),
                Ok(None) | Err(_) => Err(LinkError::Ended),
            }
        })
    }

    fn finish_frames(&self) -> BoxFuture<'_, Result<(), LinkError>> {
        Box::pin(async {
            let mut stream = self.send[Lane::Frames as usize].lock().await;
            let stream = stream.as_mut().ok_or(LinkError::Ended)?;
            stream.finish().map_err(|_| LinkError::Ended)?;
            match stream.stopped().await {
                Ok(None) => Ok(()),
                Err(StoppedError::ConnectionLost(error)) => Err(self.lost(error)),
                _ => Err(LinkError::Ended),
            }
        })
    }
}
