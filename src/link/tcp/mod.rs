//! The two lanes on TLS over TCP, for where UDP is blocked.

mod lanes;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio_rustls::TlsStream;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::sync::CancellationToken;

use self::lanes::{Lanes, Piece};
use super::carrier::{Carrier, Lane, Transport, printable};
use super::flight::Flight;
use super::meter::{Meter, tcp_header_bytes};
use super::network::Pipe;
use super::{Closing, LinkError, lock, now};
use crate::model::codec;

/// A TLS record's header, type and tag.
const RECORD_BYTES: u64 = 22;
/// What fits a segment in a 1,280-byte tunnel. The rate cap reckons with it, as the kernel tells only afterwards.
const SEGMENT_BYTES: u64 = 1200;
/// How long the peer has to read why we close, before the connection is reset.
const FAREWELL: Duration = Duration::from_secs(2);
const FAREWELL_ROUND_TRIPS: u32 = 3;
/// The longest pause between retransmissions. Only these can end an outage that an idle dialer has not noticed.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF_ROUND_TRIPS: u32 = 4;

fn packaged(bytes: u64, header_bytes: u64) -> u64 {
    bytes + bytes.div_ceil(SEGMENT_BYTES) * header_bytes
}

pub struct Tcp {
    lanes: Mutex<Lanes>,
    /// Wakes all who wait for `lanes` to change.
    changed: Notify,
    /// Cancelled when the socket is dropped, or to have it dropped.
    pub gone: CancellationToken,
    flight: Arc<Flight>,
    meter: Meter,
    remote: SocketAddr,
    dialed: bool,
}

impl Tcp {
    /// `round_trip` is how long the handshake took.
    pub fn start(
        stream: TlsStream<Box<dyn Pipe>>,
        remote: SocketAddr,
        round_trip: Duration,
        closing: &Closing,
    ) -> Arc<Self> {
        stream.get_ref().0.limit_backoff(MAX_BACKOFF + round_trip * MAX_BACKOFF_ROUND_TRIPS);
        let flight = Arc::new(Flight::new(tcp_header_bytes(remote)));
        let lanes = Mutex::new(Lanes::new(flight.clone(), round_trip));
        let dialed = matches!(stream, TlsStream::Client(_));
        let this = Arc::new(Self {
            lanes,
            changed: Notify::new(),
            gone: CancellationToken::new(),
            flight,
            meter: Meter::default(),
            remote,
            dialed,
        });
        let (tcp, open) = (this.clone(), closing.open_pipes.subscribe());
        let (reader, writer) = tokio::io::split(stream);
        tokio::spawn(async move {
            let farewell = async {
                tcp.closed().await;
                tokio::time::sleep(FAREWELL + tcp.round_trip() * FAREWELL_ROUND_TRIPS).await;
            };
            let reason = tokio::select! {
                reason = tcp.read_pieces(reader) => reason,
                Err(error) = tcp.write_pieces(writer) => error.to_string(),
                _ = tcp.gone.run_until_cancelled(farewell) => String::new(),
            };
            tcp.abort(&reason);
            drop(open);
        });
        this
    }

    /// Closes without a farewell.
    pub fn abort(&self, reason: &str) {
        self.close(reason);
        self.gone.cancel();
    }

    fn change<T>(&self, change: impl FnOnce(&mut Lanes) -> T) -> T {
        let outcome = change(&mut lock(&self.lanes));
        self.changed.notify_waiters();
        outcome
    }

    /// Tries `step` after each change, until it gives a value or the connection is closed.
    async fn when<T>(&self, mut step: impl FnMut(&mut Lanes) -> Option<T>) -> Result<T, LinkError> {
        loop {
            let changed = self.changed.notified();
            {
                let mut lanes = lock(&self.lanes);
                if let Some(value) = step(&mut lanes) {
                    self.changed.notify_waiters();
                    return Ok(value);
                }
                if let Some(reason) = &lanes.closed {
                    return Err(LinkError::Closed(reason.clone()));
                }
            }
            changed.await;
        }
    }

    /// Gives the reason why there are no more.
    async fn read_pieces(&self, reader: impl AsyncRead + Unpin) -> String {
        let mut pieces = LengthDelimitedCodec::builder().length_field_type::<u16>().new_read(reader);
        while let Some(Ok(bytes)) = pieces.next().await {
            let handled = match codec::decode(&bytes) {
                Ok(Piece::Close(reason)) => return reason,
                Ok(piece) => self.change(|lanes| lanes.handle_piece(now(), piece)),
                Err(_) => Err("the peer sent malformed data"),
            };
            if let Err(reason) = handled {
                return reason.to_owned();
            }
            let mut flight = self.flight.state();
            // The kernel acknowledges every other segment.
            let acknowledgement_bytes = bytes.len() as u64 / (2 * SEGMENT_BYTES) * flight.header_bytes;
            flight.charge(now(), acknowledgement_bytes);
            self.meter.add(
                packaged(bytes.len() as u64 + RECORD_BYTES, flight.header_bytes) + acknowledgement_bytes,
            );
        }
        "the peer has restarted, or something on the way ended the connection".to_owned()
    }

    async fn write_pieces(&self, mut writer: impl AsyncWrite + Unpin) -> std::io::Result<()> {
        loop {
            let changed = self.changed.notified();
            let (pieces, receipt_due) = {
                let mut lanes = lock(&self.lanes);
                (lanes.poll_pieces(now()), lanes.receipt_due)
            };
            if pieces.is_empty() {
                match receipt_due {
                    Some(due) => drop(tokio::time::timeout_at(due.into(), changed).await),
                    None => changed.await,
                }
                continue;
            }
            self.changed.notify_waiters();
            let mut record = Vec::new();
            for piece in pieces.iter().map(codec::encode) {
                record.extend((piece.len() as u16).to_be_bytes());
                record.extend(piece);
            }
            self.note_sent(record.len() as u64 + RECORD_BYTES);
            writer.write_all(&record).await?;
            writer.flush().await?;
            if matches!(pieces[..], [Piece::Close(_)]) {
                return Ok(());
            }
        }
    }

    fn note_sent(&self, bytes: u64) {
        let (mut flight, now) = (self.flight.state(), now());
        flight.last_sent = now;
        let ip_bytes = packaged(bytes, flight.header_bytes);
        self.meter.add(ip_bytes);
        flight.charge(now, ip_bytes);
    }
}

impl Carrier for Tcp {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn dialed(&self) -> bool {
        self.dialed
    }

    fn flight(&self) -> &Flight {
        &self.flight
    }

    fn remote(&self) -> SocketAddr {
        self.remote
    }

    fn round_trip(&self) -> Duration {
        lock(&self.lanes).round_trip
    }

    fn ip_bytes(&self) -> u64 {
        self.meter.bytes()
    }

    fn trust(&self) {
        self.change(Lanes::trust);
    }

    fn probe(&self) {
        self.change(Lanes::probe);
    }

    fn resume(&self) {
        self.changed.notify_waiters();
    }

    fn close(&self, reason: &str) {
        self.change(|lanes| {
            lanes.closed.get_or_insert_with(|| printable(reason));
        });
    }

    fn closed(&self) -> BoxFuture<'_, String> {
        Box::pin(async {
            let Err(closed) = self.when(|_| None::<std::convert::Infallible>).await;
            closed.to_string()
        })
    }

    fn probed(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { self.when(|_| None::<()>).await.is_ok() })
    }

    fn open_frames(&self) -> BoxFuture<'_, Result<(), LinkError>> {
        Box::pin(async { Ok(()) })
    }

    fn write<'a>(&'a self, lane: Lane, bytes: &'a [u8]) -> BoxFuture<'a, Result<usize, LinkError>> {
        Box::pin(self.when(move |lanes| lanes.write(lane, bytes)))
    }

    fn read(&self, lane: Lane, max_bytes: usize) -> BoxFuture<'_, Result<Bytes, LinkError>> {
        Box::pin(async move { self.when(|lanes| lanes.read(lane, max_bytes)).await? })
    }

    fn finish_frames(&self) -> BoxFuture<'_, Result<(), LinkError>> {
        self.change(Lanes::finish_frames);
        Box::pin(self.when(|lanes| lanes.frames_confirmed().then_some(())))
    }
}
