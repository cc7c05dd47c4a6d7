//! One task for each connection: keeps it alive, revives it after a cut, and gives it up when it is dead.
//!
//! QUIC's own retransmissions back off exponentially, so after a long cut they would stay silent for about as
//! long again. While anything is unanswered, this task sends a probe at a steady pace instead. The first one to
//! be acknowledged shows QUIC what was lost, and resets its backoff.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::Session;
use super::socket::{Signal, Signals};

/// Just inside the 30 s after which some NATs forget.
const KEEP_ALIVE: Duration = Duration::from_secs(27);
/// Longer, so that a listener asks only when a keep-alive is overdue.
const LISTENER_KEEP_ALIVE: Duration = Duration::from_secs(35);

const PROBE_INTERVAL: Patience = Patience { seconds: 1, round_trips: 1 };
const UNRESPONSIVE_AFTER: Patience = Patience { seconds: 3, round_trips: 4 };
/// Longer than a keep-alive, so that when a listener gives up, its dialer is already probing.
const DEAD_AFTER: Patience = Patience { seconds: 45, round_trips: 20 };
/// A listener that missed the end of the handshake cannot read probes, so dialing again is quicker.
const STILLBORN_AFTER: Patience = Patience { seconds: 3, round_trips: 12 };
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
            && round_trip > MAX_REVIVED_ROUND_TRIP.at(before)
        {
            return Step::Close("starting afresh after an outage");
        }
        let confirmed = !self.dialed || seen.last_answer.is_some_and(|answer| answer > self.started);
        if silence >= if confirmed { DEAD_AFTER } else { STILLBORN_AFTER }.at(round_trip) {
            return Step::Close("the peer stopped answering");
        }
        let due = match seen.unanswered_since {
            Some(since) => since.max(self.last_probe.unwrap_or(since)) + PROBE_INTERVAL.at(round_trip),
            None => seen.last_sent + if self.dialed { KEEP_ALIVE } else { LISTENER_KEEP_ALIVE },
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

/// Runs until the connection closes. Only a dialer has `signals`.
pub async fn watch_over(
    session: Arc<Session>,
    responsive: watch::Sender<bool>,
    mut signals: Option<Signals>,
    closing: CancellationToken,
) {
    let Session { quic, flight, .. } = &*session;
    let mut liveness = Liveness {
        dialed: quic.side().is_client(),
        started: Instant::now(),
        last_probe: None,
        lost_at_round_trip: None,
    };
    loop {
        let state = *flight.state();
        let step = liveness.step(&Observation {
            now: Instant::now(),
            round_trip: quic.rtt(),
            unanswered_since: state.unanswered_since,
            last_answer: state.last_answer,
            last_sent: state.last_sent,
        });
        let due = match step {
            Step::WaitUntil(due) => due,
            Step::Probe => {
                session.probe();
                continue;
            }
            Step::Close(reason) => break session.close(reason),
        };
        let answering = liveness.lost_at_round_trip.is_none();
        flight.state().wake_on_answer = !answering;
        responsive.send_if_modified(|shown| std::mem::replace(shown, answering) != answering);
        tokio::select! {
            () = tokio::time::sleep_until(due.into()) => {}
            () = flight.changed.notified() => {}
            // Discards the peer's probes, and fails when the connection closes.
            probe = quic.read_datagram() => if probe.is_err() { break },
            Some(signal) = async { Some(signals.as_mut()?.next().await) } => {
                if signal == (session.remote(), Signal::Knock) && liveness.heeds_knock(Instant::now(), quic.rtt()) {
                    session.probe();
                }
            }
            () = closing.cancelled() => break session.close("the node is stopping"),
        }
    }
    responsive.send_replace(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn idle(dialed: bool, round_trip: Duration) -> (Liveness, Observation) {
        let started = Instant::now();
        let now = started + SECOND;
        (
            Liveness { dialed, started, last_probe: None, lost_at_round_trip: None },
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
