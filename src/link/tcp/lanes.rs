//! Cuts the two lanes into pieces for one TCP connection, and keeps so few in flight that a frame can overtake.
//!
//! The kernel's own limit on unsent bytes is not enough: modems and the proxies on satellite links have queues too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::link::LinkError;
use crate::link::carrier::{
    LANE_WINDOW_BYTES, Lane, MAX_QUEUE_DELAY, RESERVED_FOR_FRAMES_BYTES, STRANGER_WINDOW_BYTES,
};
use crate::link::flight::Flight;

/// From what fits one segment to what fits one TLS record, which can only be read whole.
const PIECE_BYTES: (u64, u64) = (1100, 16_000);
const PIECES_PER_WINDOW: u64 = 8;
/// Under a rate cap, a piece takes at most this fraction of a second.
const PIECES_PER_SECOND: u64 = 50;
const MAX_UNSENT_BYTES: usize = 2 * PIECE_BYTES.1 as usize;

const MIN_WINDOW_BYTES: u64 = PIECE_BYTES.0 + 1;
/// The window is what the peer received in the last round trip, with room to grow, and in this long.
const JITTER: Duration = Duration::from_millis(100);
/// Receipts closer together than this are remembered as one.
const RECEIPT_GRAIN: Duration = Duration::from_millis(2);
/// A receipt waits this long for other pieces to travel with, unless it is for this much.
const RECEIPT_DELAY: Duration = Duration::from_millis(25);
const RECEIPT_BYTES: u64 = 2 * PIECE_BYTES.0;

/// Variants are only ever added at the end.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Data(Lane, Bytes),
    /// `received` counts the bytes of all `Data`, and one for each `Probe` and `End`.
    Receipt {
        received: u64,
    },
    /// How many bytes of the lane may be sent, counted from its start.
    Credit(Lane, u64),
    Probe,
    /// No more frames follow.
    End,
    Close(String),
}

#[derive(Default)]
struct Flow {
    unsent: BytesMut,
    sent: u64,
    may_send: u64,
    unread: BytesMut,
    read: u64,
    may_receive: u64,
    window_bytes: u64,
}

impl Flow {
    /// A larger credit for the peer, once a quarter of the window is free.
    fn next_credit(&mut self) -> Option<u64> {
        let credit = self.read + self.window_bytes;
        (credit > self.may_receive + self.window_bytes / 4).then(|| {
            self.may_receive = credit;
            credit
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Open,
    Wanted,
    /// A receipt for this much confirms it.
    Sent(u64),
}

pub struct Lanes {
    flight: Arc<Flight>,
    flows: [Flow; 2],
    sent: u64,
    confirmed: u64,
    /// What was confirmed by which time, oldest first.
    receipts: VecDeque<(Instant, u64)>,
    /// The piece whose round trip is being measured.
    timed: Option<(u64, Instant)>,
    pub round_trip: Duration,
    least_round_trip: Duration,
    received: u64,
    receipted: u64,
    pub receipt_due: Option<Instant>,
    probe_wanted: bool,
    ending: Ending,
    peer_ended: bool,
    pub closed: Option<String>,
}

impl Lanes {
    pub fn new(flight: Arc<Flight>, round_trip: Duration) -> Self {
        let bytes = STRANGER_WINDOW_BYTES.into();
        let frames = Flow { may_send: bytes, may_receive: bytes, window_bytes: bytes, ..Flow::default() };
        Self {
            flight,
            flows: [frames, Flow::default()],
            sent: 0,
            confirmed: 0,
            receipts: VecDeque::new(),
            timed: None,
            round_trip,
            least_round_trip: round_trip,
            received: 0,
            receipted: 0,
            receipt_due: None,
            probe_wanted: false,
            ending: Ending::Open,
            peer_ended: false,
            closed: None,
        }
    }

    pub fn trust(&mut self) {
        self.flows.iter_mut().for_each(|flow| flow.window_bytes = LANE_WINDOW_BYTES.into());
    }

    /// What is in flight serves as a probe, and a new one could only queue behind it.
    pub fn probe(&mut self) {
        self.probe_wanted = self.sent == self.confirmed;
    }

    pub fn finish_frames(&mut self) {
        if self.ending == Ending::Open {
            self.ending = Ending::Wanted;
        }
    }

    pub fn frames_confirmed(&self) -> bool {
        matches!(self.ending, Ending::Sent(end) if end <= self.confirmed)
    }

    /// `None` while there is no room.
    pub fn write(&mut self, lane: Lane, bytes: &[u8]) -> Option<usize> {
        let flow = &mut self.flows[lane as usize];
        let credit = (flow.may_send - flow.sent).min(MAX_UNSENT_BYTES as u64) as usize;
        let count = bytes.len().min(credit - flow.unsent.len());
        (count > 0 && self.closed.is_none()).then(|| {
            flow.unsent.extend_from_slice(&bytes[..count]);
            count
        })
    }

    /// `None` while there is nothing to read.
    pub fn read(&mut self, lane: Lane, max_bytes: usize) -> Option<Result<Bytes, LinkError>> {
        let flow = &mut self.flows[lane as usize];
        if flow.unread.is_empty() {
            return (lane == Lane::Frames && self.peer_ended).then_some(Err(LinkError::Ended));
        }
        flow.read += max_bytes.min(flow.unread.len()) as u64;
        Some(Ok(take(&mut flow.unread, max_bytes)))
    }

    pub fn handle_piece(&mut self, now: Instant, piece: Piece) -> Result<(), &'static str> {
        let mut receipt_delay = Duration::ZERO;
        match piece {
            Piece::Data(lane, bytes) => {
                let flow = &mut self.flows[lane as usize];
                if flow.read + (flow.unread.len() + bytes.len()) as u64 > flow.may_receive {
                    return Err("the peer sent more than it was allowed to");
                }
                flow.unread.extend_from_slice(&bytes);
                self.received += bytes.len() as u64;
                if self.received - self.receipted < RECEIPT_BYTES {
                    receipt_delay = RECEIPT_DELAY;
                }
            }
            Piece::Receipt { received } if (self.confirmed..=self.sent).contains(&received) => {
                self.handle_receipt(now, received);
            }
            Piece::Receipt { .. } => return Err("the peer confirmed what was never sent"),
            Piece::Credit(lane, credit) => {
                let flow = &mut self.flows[lane as usize];
                flow.may_send = flow.may_send.max(credit);
            }
            Piece::Probe => self.received += 1,
            Piece::End => (self.received, self.peer_ended) = (self.received + 1, true),
            Piece::Close(_) => {}
        }
        if self.received > self.receipted {
            let due = now + receipt_delay;
            self.receipt_due = Some(self.receipt_due.map_or(due, |earlier| earlier.min(due)));
        }
        // Any piece is an answer, since the receipt may be queued behind it.
        self.flight.note_answer(now, self.sent > self.confirmed || self.probe_wanted);
        Ok(())
    }

    fn handle_receipt(&mut self, now: Instant, received: u64) {
        if self.receipts.back().is_none_or(|(last, _)| now >= *last + RECEIPT_GRAIN) {
            self.receipts.push_back((now, self.confirmed));
        }
        self.confirmed = received;
        if let Some((_, sent)) = self.timed.take_if(|(end, _)| *end <= received) {
            let sample = now.duration_since(sent);
            self.least_round_trip = self.least_round_trip.min(sample);
            self.round_trip = (self.round_trip * 3 + sample) / 4;
        }
    }

    fn window_bytes(&mut self, now: Instant) -> u64 {
        let horizon = self.least_round_trip + self.least_round_trip.min(MAX_QUEUE_DELAY) + JITTER;
        while self.receipts.front().is_some_and(|(time, _)| now > *time + horizon) {
            self.receipts.pop_front();
        }
        let received_bytes = self.receipts.front().map_or(0, |(_, before)| self.confirmed - before);
        (MIN_WINDOW_BYTES + received_bytes).min(self.flight.state().most_queued_bytes)
    }

    /// What to write now, as one TLS record.
    pub fn poll_pieces(&mut self, now: Instant) -> Vec<Piece> {
        if let Some(reason) = &self.closed {
            return vec![Piece::Close(reason.clone())];
        }
        let mut pieces = Vec::new();
        for lane in [Lane::Frames, Lane::Bulk] {
            pieces.extend(self.flows[lane as usize].next_credit().map(|credit| Piece::Credit(lane, credit)));
        }
        if let Some((piece, counted)) = self.next_counted(now) {
            pieces.push(piece);
            self.sent += counted;
            self.probe_wanted = false;
            self.timed.get_or_insert((self.sent, now));
            self.flight.expect_answer();
        }
        if self.receipt_due.take_if(|due| *due <= now || !pieces.is_empty()).is_some() {
            self.receipted = self.received;
            pieces.push(Piece::Receipt { received: self.received });
        }
        pieces
    }

    /// The next piece that needs a receipt, and what it counts for in one.
    fn next_counted(&mut self, now: Instant) -> Option<(Piece, u64)> {
        let (window_bytes, in_flight) = (self.window_bytes(now), self.sent - self.confirmed);
        let ready = [(Lane::Frames, RESERVED_FOR_FRAMES_BYTES), (Lane::Bulk, 0)].into_iter().find(
            |(lane, reserved)| {
                !self.flows[*lane as usize].unsent.is_empty() && in_flight < window_bytes + reserved
            },
        );
        if let Some((lane, _)) = ready.filter(|_| !self.flight.holds_back()) {
            let capped =
                self.flight.state().cap.map_or(u64::MAX, |cap| cap.bytes_per_second / PIECES_PER_SECOND);
            let piece_bytes =
                capped.min(window_bytes / PIECES_PER_WINDOW).clamp(PIECE_BYTES.0, PIECE_BYTES.1);
            let flow = &mut self.flows[lane as usize];
            let bytes = take(&mut flow.unsent, piece_bytes as usize);
            let counted = bytes.len() as u64;
            flow.sent += counted;
            Some((Piece::Data(lane, bytes), counted))
        } else if self.ending == Ending::Wanted && self.flows[Lane::Frames as usize].unsent.is_empty() {
            self.ending = Ending::Sent(self.sent + 1);
            Some((Piece::End, 1))
        } else {
            self.probe_wanted.then_some((Piece::Probe, 1))
        }
    }
}

/// A buffer that is emptied gives its memory back.
fn take(buffer: &mut BytesMut, max_bytes: usize) -> Bytes {
    if max_bytes >= buffer.len() { std::mem::take(buffer) } else { buffer.split_to(max_bytes) }.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::codec;

    #[test]
    fn pieces_keep_their_bytes() {
        let cases: [(Piece, &[u8]); 6] = [
            (Piece::Data(Lane::Bulk, Bytes::from_static(b"ab")), b"\0\x01\x02ab"),
            (Piece::Receipt { received: 258 }, &[1, 251, 2, 1]),
            (Piece::Credit(Lane::Frames, 7), &[2, 0, 7]),
            (Piece::Probe, &[3]),
            (Piece::End, &[4]),
            (Piece::Close("no".to_owned()), b"\x05\x02no"),
        ];
        for (piece, bytes) in cases {
            assert_eq!(codec::encode(&piece), bytes);
        }
    }

    #[test]
    fn a_peer_that_oversteps_is_refused() {
        let data = |lane, bytes| Piece::Data(lane, vec![0; bytes].into());
        let handle =
            |piece| Lanes::new(Arc::new(Flight::new(0)), Duration::ZERO).handle_piece(Instant::now(), piece);
        assert!(handle(data(Lane::Frames, STRANGER_WINDOW_BYTES as usize)).is_ok());
        assert!(handle(data(Lane::Frames, STRANGER_WINDOW_BYTES as usize + 1)).is_err());
        assert!(handle(data(Lane::Bulk, 1)).is_err());
        assert!(handle(Piece::Receipt { received: 1 }).is_err());
    }
}
