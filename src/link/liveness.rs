//! One task for each connection: keeps it alive, revives it after a cut, and gives it up when it is dead.
//!
//! QUIC's own retransmissions back off exponentially, so after a long cut they would stay silent for about as
//! long again. While anything is unanswered, this task sends a probe at a steady pace instead. The first one to
//! be acknowledged shows QUIC what was lost, and resets its backoff.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::carrier::{Carrier, Transport};
use super::now;
use super::socket::{Signal, Signals};

/// Just inside the 30 s after which some NATs forget.
const KEEP_ALIVE: Duration = Duration::from_secs(29);
/// Longer, so that a listener asks only when a keep-alive is overdue.
const LISTENER_KEEP_ALIVE: Duration = Duration::from_secs(35);
/// NATs remember TCP for minutes, and a probe on it costs twice as much.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(75);
const TCP_LISTENER_KEEP_ALIVE: Duration = Duration::from_secs(85);

const PROBE_INTERVAL: Patience = Patience { seconds: 1, round_trips: 1 };
const UNRESPONSIVE_AFTER: Patience = Patience { seconds: 3, round_trips: 4 };
/// Longer than a keep-alive, so that when a listener gives up, its dialer is already probing.
const DEAD_AFTER: Patience = Patience { seconds: 45, round_trips: 20 };
/// A listener that missed the end of the handshake cannot read probes, so dialing again is quicker.
const STILLBORN_AFTER: Patience = Patience { seconds: 3, round_trips: 12 };
/// No probe can reset the kernel's backoff, so on TCP dialing again is quicker too.
const TCP_DIALER_DEAD_AFTER: Patience = Patience { seconds: 6, round_trips: 20 };
/// Longer than a dialer's keep-alive, like `DEAD_AFTER`.
const TCP_LISTENER_DEAD_AFTER: Patience = Patience { seconds: 80, round_trips: 20 };
/// An acknowledgement that a cut held up counts as a round trip as long as the cut. QUIC would pace itself by
/// that for a long time, so a connection whose estimate jumps beyond this is replaced.
const MAX_REVIVED_ROUND_TRIP: Patience = Patience { seconds: 1, round_trips: 3 };

/// A time that grows with the round trip.
struct Patience {
    seconds: u64,
    round_trips: u32,
}

impl Patience {
    fn at(&self, round_trip: Duration) -> Duration {
        Duration::from_secs(self.seconds) + round_trip * self.round_trips
    }
}

#[derive(Debug, PartialEq)]
enum Step {
    Probe,
    WaitUntil(Instant),
    Close(&'static str),
}

struct Observation {
    now: Instant,
    round_trip: Duration,
    unanswered_since: Option<Instant>,
    last_answer: Option<Instant>,
    last_sent: Instant,
}

struct Liveness {
    transport: Transport,
    dialed: bool,
    started: Instant,
    last_probe: Option<Instant>,
    /// While the peer is unresponsive: the round trip from before.
    lost_at_round_trip: Option<Duration>,
}

impl Liveness {
    fn step(&mut self, seen: &Observation) -> Step {
        let Observation { now, round_trip, .. } = *seen;
        let silence = seen.unanswered_since.map_or(Duration::ZERO, |since| now.duration_since(since));
        if silence >= UNRESPONSIVE_AFTER.at(round_trip) {
            self.lost_at_round_trip = Some(round_trip);
        } else if let Some(before) = self.lost_at_round_trip.take()
            && self.transport == Transport::Quic
            && round_trip > MAX_REVIVED_ROUND_TRIP.at(before)
        {
            return Step::Close("starting afresh after an outage");
        }
        let confirmed = seen.last_answer.is_some_and(|answer| answer > self.started);
        let (keep_alive, dead_after) = match (self.transport, self.dialed) {
            (Transport::Quic, true) => (KEEP_ALIVE, if confirmed { DEAD_AFTER } else { STILLBORN_AFTER }),
            (Transport::Quic, false) => (LISTENER_KEEP_ALIVE, DEAD_AFTER),
            (Transport::Tcp, true) => (TCP_KEEP_ALIVE, TCP_DIALER_DEAD_AFTER),
            (Transport::Tcp, false) => (TCP_LISTENER_KEEP_ALIVE, TCP_LISTENER_DEAD_AFTER),
        };
        if silence >= dead_after.at(round_trip) {
            return Step::Close("the peer stopped answering");
        }
        let due = match seen.unanswered_since {
            Some(since) => since.max(self.last_probe.unwrap_or(since)) + PROBE_INTERVAL.at(round_trip),
            None => seen.last_sent + keep_alive,
        };
        if now < due {
            return Step::WaitUntil(due);
        }
        self.last_probe = Some(now);
        Step::Probe
    }

    /// Anyone can knock, so knocks cannot raise the pace of probes.
    fn heeds_knock(&mut self, now: Instant, round_trip: Duration) -> bool {
        let heeded = self.last_probe.is_none_or(|last| now >= last + PROBE_INTERVAL.at(round_trip));
        if heeded {
            self.last_probe = Some(now);
        }
        heeded
    }
}

/// What the task shows of its connection.
pub struct Vitals {
    pub responsive: watch::Sender<bool>,
    pub remote: watch::Sender<SocketAddr>,
}

fn show<T: Copy + PartialEq>(vital: &watch::Sender<T>, value: T) {
    vital.send_if_modified(|shown| std::mem::replace(shown, value) != value);
}

pub fn probe(carrier: &dyn Carrier) {
    carrier.flight().expect_answer();
    carrier.probe();
}

/// Runs until the connection closes. It is also the rate cap's timer.
pub async fn watch_over(
    carrier: Arc<dyn Carrier>,
    vitals: Vitals,
    mut signals: Option<Signals>,
    closing: CancellationToken,
) {
    let (carrier, flight) = (&*carrier, carrier.flight());
    let mut liveness = Liveness {
        transport: carrier.transport(),
        dialed: carrier.dialed(),
        started: now(),
        last_probe: None,
        lost_at_round_trip: None,
    };
    loop {
        let released = flight.state().held_until.take_if(|until| *until <= now());
        if released.is_some() {
            carrier.resume();
        }
        let state = *flight.state();
        let step = liveness.step(&Observation {
            now: now(),
            round_trip: carrier.round_trip(),
            unanswered_since: state.unanswered_since,
            last_answer: state.last_answer,
            last_sent: state.last_sent,
        });
        let due = match step {
            Step::WaitUntil(due) => state.held_until.map_or(due, |until| until.min(due)),
            Step::Probe => {
                probe(carrier);
                continue;
            }
            Step::Close(reason) => break carrier.close(reason),
        };
        let answering = liveness.lost_at_round_trip.is_none();
        flight.state().wake_on_answer = !answering;
        show(&vitals.responsive, answering);
        show(&vitals.remote, carrier.remote());
        tokio::select! {
            () = tokio::time::sleep_until(due.into()) => {}
            () = flight.changed.notified() => {}
            open = carrier.probed() => if !open { break },
            Some(signal) = async { Some(signals.as_mut()?.next().await) } => {
                if signal == (carrier.remote(), Signal::Knock) && liveness.heeds_knock(now(), carrier.round_trip()) {
                    probe(carrier);
                }
            }
            () = closing.cancelled() => break carrier.close("the node is stopping"),
        }
    }
    vitals.responsive.send_replace(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn idle(dialed: bool, round_trip: Duration) -> (Liveness, Observation) {
        let started = Instant::now();
        let now = started + SECOND;
        (
            Liveness {
                transport: Transport::Quic,
                dialed,
                started,
                last_probe: None,
                lost_at_round_trip: None,
            },
            Observation { now, round_trip, unanswered_since: None, last_answer: Some(now), last_sent: now },
        )
    }

    /// Lets a silence last until the connection is closed or `limit` passes; returns its length and the probes.
    fn silence(liveness: &mut Liveness, seen: &mut Observation, limit: Duration) -> (u64, u32) {
        let start = seen.now;
        seen.unanswered_since = Some(start);
        let mut probes = 0;
        while seen.now < start + limit {
            match liveness.step(seen) {
                Step::Probe => probes += 1,
                Step::WaitUntil(due) => seen.now = due,
                Step::Close(_) => break,
            }
        }
        ((seen.now - start).as_secs(), probes)
    }

    #[test]
    fn an_idle_dialer_probes_before_a_nat_forgets_and_before_its_listener_would() {
        let due = |dialed| {
            let (mut liveness, mut seen) = idle(dialed, SECOND);
            let Step::WaitUntil(due) = liveness.step(&seen) else { panic!("it should wait") };
            seen.now = due;
            assert_eq!(liveness.step(&seen), Step::Probe);
            due - seen.last_sent
        };
        assert!(due(true) < 30 * SECOND && due(true) < due(false));
    }

    #[test]
    fn probes_keep_a_steady_pace_and_a_slow_link_gets_longer() {
        for (round_trip, expected) in [(Duration::ZERO, (45, 44)), (3 * SECOND, (108, 26))] {
            let (mut liveness, mut seen) = idle(true, round_trip);
            assert_eq!(silence(&mut liveness, &mut seen, 600 * SECOND), expected);
        }
    }

    #[test]
    fn a_handshake_that_the_listener_never_confirmed_is_given_up_early() {
        let (mut liveness, mut seen) = idle(true, Duration::ZERO);
        seen.last_answer = None;
        assert_eq!(silence(&mut liveness, &mut seen, 600 * SECOND).0, 3);
    }

    #[test]
    fn a_revived_connection_is_kept_unless_the_cut_spoiled_its_round_trip() {
        for (round_trip, kept) in [(SECOND / 10, true), (4 * SECOND, false)] {
            let (mut liveness, mut seen) = idle(true, SECOND / 20);
            silence(&mut liveness, &mut seen, 30 * SECOND);
            let step = liveness.step(&Observation { round_trip, unanswered_since: None, ..seen });
            assert_eq!(!matches!(step, Step::Close(_)), kept);
        }
    }
}
