//! Cubic, adjusted for thin links, and wrapped so that it obeys a rate cap and tells liveness what is unanswered.

use std::any::Any;
use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

use super::ceiling::Ceiling;
use super::flight::Flight;
use super::meter::udp_header_bytes;
use super::now;
use super::settings::PACKET_BYTES;

/// Four packets in flight, as quinn stays below the window. Random loss would pin Cubic at one.
const MIN_WINDOW_BYTES: u64 = 5 * PACKET_BYTES as u64;
/// Under a rate cap, the window stops growing when it holds this many round trips at that rate.
const CAPPED_ROUND_TRIPS: f64 = 2.0;
/// quinn holds acknowledgements back behind a full window, so two peers that both fill theirs would wait for each
/// other. One that has been quiet for this fraction of the least round trip may therefore send one packet more.
const QUIET_ROUND_TRIP_DIVISOR: u32 = 3;
const MIN_QUIET: Duration = Duration::from_millis(5);

thread_local! {
    static ONLY_LOOKING: Cell<bool> = const { Cell::new(false) };
}

/// quinn asks the controller for its window here too, which must not be taken for a packet that needs an answer.
pub fn stats(connection: &quinn::Connection) -> quinn::ConnectionStats {
    ONLY_LOOKING.set(true);
    let stats = connection.stats();
    ONLY_LOOKING.set(false);
    stats
}

/// What one connection shares with its controllers, of which it gets a new one for each path that it migrates to.
pub struct Window {
    pub flight: Flight,
    pub bytes: AtomicU64,
    /// Lets the next packet out though the window is full.
    pub exempt_next_packet: AtomicBool,
}

impl Window {
    pub fn new(remote: SocketAddr) -> Self {
        let flight = Flight::new(udp_header_bytes(remote));
        Self { flight, bytes: MIN_WINDOW_BYTES.into(), exempt_next_packet: false.into() }
    }
}

impl ControllerFactory for Window {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(MIN_WINDOW_BYTES);
        Box::new(WatchedCubic {
            cubic: Arc::new(cubic).build(now, mtu),
            ceiling: Ceiling::new(),
            window: self,
            quiet: Duration::MAX,
        })
    }
}

struct WatchedCubic {
    cubic: Box<dyn Controller>,
    ceiling: Ceiling,
    window: Arc<Window>,
    quiet: Duration,
}

impl WatchedCubic {
    fn window_bytes(&self) -> u64 {
        self.cubic.window().max(MIN_WINDOW_BYTES).min(self.ceiling.bytes)
    }
}

impl Controller for WatchedCubic {
    /// quinn asks before each packet that needs an acknowledgement, and not before a bare acknowledgement.
    /// No other hook tells the two apart.
    fn window(&self) -> u64 {
        if ONLY_LOOKING.get() {
            return self.window_bytes();
        }
        let Window { flight, bytes, exempt_next_packet } = &*self.window;
        if flight.holds_back() {
            return 0;
        }
        flight.expect_answer();
        let window_bytes = self.window_bytes();
        bytes.store(window_bytes, Relaxed);
        let state = flight.state();
        let quiet_since = state
            .cap
            .map(|cap| cap.paid)
            .into_iter()
            .chain(state.last_answer)
            .fold(state.last_sent, Instant::max);
        let exempt = exempt_next_packet.load(Relaxed) || now().duration_since(quiet_since) >= self.quiet;
        if exempt { u64::MAX } else { window_bytes }
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet: u64) {
        self.cubic.on_sent(now, bytes, last_packet);
        self.window.exempt_next_packet.store(false, Relaxed);
        let mut state = self.window.flight.state();
        state.last_sent = now;
        let ip_bytes = bytes + state.header_bytes;
        state.charge(now, ip_bytes);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.quiet = (rtt.min() / QUIET_ROUND_TRIP_DIVISOR).max(MIN_QUIET);
        self.ceiling.note_acknowledged(sent, bytes);
        let queueing = self.cubic.window() > self.ceiling.bytes;
        let ample = self.window.flight.state().cap.is_some_and(|cap| {
            let needed = cap.bytes_per_second as f64 * rtt.get().max(MIN_QUIET).as_secs_f64();
            self.cubic.window() > MIN_WINDOW_BYTES + (needed * CAPPED_ROUND_TRIPS) as u64
        });
        self.cubic.on_ack(now, sent, bytes, app_limited || queueing || ample, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, largest: Option<u64>) {
        self.cubic.on_end_acks(now, in_flight, app_limited, largest);
        self.ceiling.adjust(now, self.window_bytes());
        self.window.flight.note_answer(now, in_flight > 0);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost_bytes: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self {
            cubic: self.cubic.clone_box(),
            ceiling: self.ceiling.clone(),
            window: self.window.clone(),
            quiet: self.quiet,
        })
    }

    fn initial_window(&self) -> u64 {
        MIN_WINDOW_BYTES
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
