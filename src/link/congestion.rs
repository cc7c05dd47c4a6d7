//! Cubic, adjusted for thin links, and wrapped so that liveness learns what is unanswered without polling.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;
use tokio::sync::Notify;

use super::settings::PACKET_BYTES;

/// Four packets in flight, as quinn stays below the window. Random loss would pin Cubic at one.
const MIN_WINDOW_BYTES: u64 = 5 * PACKET_BYTES as u64;
/// The window stops growing when packets queue for this long on the path.
const MAX_QUEUE_DELAY: Duration = Duration::from_secs(1);
/// quinn holds acknowledgements back behind a full window, so two peers that both fill theirs would wait for each
/// other. One that has been quiet for this fraction of the least round trip may therefore send one packet more.
const QUIET_ROUND_TRIP_DIVISOR: u32 = 3;
const MIN_QUIET: Duration = Duration::from_millis(5);

/// What one connection has sent and had answered.
pub struct Flight {
    state: Mutex<FlightState>,
    /// Notified when a wait for an answer starts, and by the answer that `wake_on_answer` asked for.
    pub changed: Notify,
}

#[derive(Clone, Copy)]
pub struct FlightState {
    /// Since when we have had something to be acknowledged, and no acknowledgement.
    pub unanswered_since: Option<Instant>,
    pub last_answer: Option<Instant>,
    pub last_sent: Instant,
    pub window_bytes: u64,
    pub wake_on_answer: bool,
    /// Lets the next packet out though the window is full.
    pub exempt_next_packet: bool,
}

impl Flight {
    pub fn new() -> Self {
        let state = FlightState {
            unanswered_since: None,
            last_answer: None,
            last_sent: Instant::now(),
            window_bytes: MIN_WINDOW_BYTES,
            wake_on_answer: false,
            exempt_next_packet: false,
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// quinn takes this lock inside its own, so never call quinn while holding it.
    pub fn state(&self) -> MutexGuard<'_, FlightState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn expect_answer(&self) {
        let mut state = self.state();
        if state.unanswered_since.is_none() {
            state.unanswered_since = Some(Instant::now());
            self.changed.notify_one();
        }
    }
}

/// Makes the controllers of one connection: a new one for each path that it migrates to.
pub struct Metered(pub Arc<Flight>);

impl ControllerFactory for Metered {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(MIN_WINDOW_BYTES);
        Box::new(MeteredCubic {
            cubic: Arc::new(cubic).build(now, mtu),
            flight: self.0.clone(),
            quiet: Duration::MAX,
        })
    }
}

struct MeteredCubic {
    cubic: Box<dyn Controller>,
    flight: Arc<Flight>,
    quiet: Duration,
}

impl Controller for MeteredCubic {
    /// quinn asks before each packet that needs an acknowledgement, and not before a bare acknowledgement.
    /// No other hook tells the two apart. (`Connection::stats` asks too, and so costs a probe.)
    fn window(&self) -> u64 {
        self.flight.expect_answer();
        let mut state = self.flight.state();
        state.window_bytes = self.cubic.window().max(MIN_WINDOW_BYTES);
        let exempt = state.exempt_next_packet || state.last_sent.elapsed() >= self.quiet;
        if exempt { u64::MAX } else { state.window_bytes }
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet: u64) {
        self.cubic.on_sent(now, bytes, last_packet);
        let mut state = self.flight.state();
        state.last_sent = now;
        state.exempt_next_packet = false;
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.quiet = (rtt.min() / QUIET_ROUND_TRIP_DIVISOR).max(MIN_QUIET);
        let queueing = now.saturating_duration_since(sent) > rtt.min() + MAX_QUEUE_DELAY;
        self.cubic.on_ack(now, sent, bytes, app_limited || queueing, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, largest: Option<u64>) {
        self.cubic.on_end_acks(now, in_flight, app_limited, largest);
        let mut state = self.flight.state();
        state.last_answer = Some(now);
        state.unanswered_since = (in_flight > 0).then_some(now);
        if std::mem::take(&mut state.wake_on_answer) {
            self.flight.changed.notify_one();
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost_bytes: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), flight: self.flight.clone(), quiet: self.quiet })
    }

    fn initial_window(&self) -> u64 {
        MIN_WINDOW_BYTES
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
