//! Links, and the connections over them. Frames keep their order, and blobs travel apart from them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use outstation::engine::Shelf;
use outstation::engine::authority::REVOKED;
use outstation::engine::effect::{Gap, PeerEffect, PeerId};
use outstation::engine::replication::Direction;
use outstation::engine::replication::checkpoint::{Packer, Verified};
use outstation::model::frame::{Ask, Frame, Item, PackedSpan, Part};
use outstation::model::id::Hash;
use outstation::model::stream::{Position, Span, StreamId};
use rand::RngExt;

use crate::disk::{reaches_past, spans};
use crate::fleet::{Event, Fleet, Instant};
use crate::promises::Traffic;
use crate::tally::Seen;

/// Why a node may close a connection to an honest peer.
const REASONS_TO_CLOSE: [&str; 3] =
    [REVOKED, "this node has caught up after a restore", "it must tell its peers afresh what it holds"];

#[derive(Clone)]
pub enum Message {
    Frame(Frame),
    Blob(Hash, Bytes),
    Artifact(Hash),
}

struct Connection {
    ends: [usize; 2],
    /// When the latest frame reaches each end.
    arrivals: [Instant; 2],
    /// What each end has been sent.
    traffic: [Traffic; 2],
}

#[derive(Default)]
pub struct Network {
    pub links: BTreeSet<[usize; 2]>,
    pub cut: BTreeSet<[usize; 2]>,
    connections: BTreeMap<PeerId, Connection>,
    /// One way, on top of the random delay.
    pub delay: u64,
    /// How many spans of reports, and how many blobs and artifacts, each node has sent each other one.
    pub crossed: BTreeMap<[usize; 2], [usize; 2]>,
    /// The share of messages that arrive twice.
    pub duplicates: f64,
    opened: u64,
    /// Signing, packing and verifying take most of the time, so each is done once for the same bytes.
    packed: BTreeMap<(StreamId, Position, Hash), Vec<PackedSpan>>,
    verified: BTreeMap<([u8; 64], Position, Bytes), Verified>,
}

impl Network {
    pub fn joins(&self, one: usize, other: usize) -> bool {
        self.connections.values().any(|it| it.ends == [one, other] || it.ends == [other, one])
    }

    pub fn connections(&self) -> Vec<(PeerId, [usize; 2])> {
        self.connections.iter().map(|(id, connection)| (*id, connection.ends)).collect()
    }
}

impl Fleet {
    pub fn link(&mut self, from: &str, to: &str) {
        self.network.links.insert([self.index(from), self.index(to)]);
        self.dial_all();
    }

    pub fn is_cut_off(&self, index: usize) -> bool {
        !self.network.connections.values().any(|it| it.ends.contains(&index))
    }

    pub fn cut_links(&mut self, chosen: impl Fn(&[usize; 2]) -> bool) {
        self.network.cut.extend(self.network.links.iter().copied().filter(&chosen));
        self.break_connections(chosen);
    }

    pub fn isolate(&mut self, node: &str) {
        let index = self.index(node);
        self.trace(index, || "is cut off".to_owned());
        self.cut_links(|ends| ends.contains(&index));
    }

    /// An outage that the connections outlast. What is sent in it arrives afterwards, a packet at a time.
    pub fn stall(&mut self, index: usize, millis: u64) {
        let until = self.now + millis;
        self.trace(index, || format!("stalls for {millis} ms"));
        for connection in self.network.connections.values_mut().filter(|it| it.ends.contains(&index)) {
            connection.arrivals = connection.arrivals.map(|arrival| arrival.max(until));
        }
    }

    pub fn heal(&mut self) {
        self.trace(0, || "all links heal".to_owned());
        self.network.cut.clear();
        self.dial_all();
    }

    pub fn dial_all(&mut self) {
        let connected: BTreeSet<_> = self.network.connections.values().map(|it| it.ends).collect();
        for [from, to] in &self.network.links - &connected {
            let delay = self.delay(1000);
            self.schedule(self.now + delay, Event::Dial(from, to));
        }
    }

    pub fn dial(&mut self, from: usize, to: usize) {
        let (ends, up) = ([from, to], self.is_up(from) && self.is_up(to));
        let bars = |near: usize, far: usize| {
            let (agent, grant) = (self.machines[near].agent.as_ref(), &self.machines[far].identity.grant);
            agent.is_some_and(|agent| agent.node.known().members.revocations().bars(grant))
        };
        let (up, network) = (up && !bars(from, to) && !bars(to, from), &mut self.network);
        if !up || network.cut.contains(&ends) || network.connections.values().any(|it| it.ends == ends) {
            return;
        }
        network.opened += 1;
        let id = PeerId(network.opened);
        network.connections.insert(id, Connection { ends, arrivals: [0; 2], traffic: Default::default() });
        for (near, far, direction) in [(from, to, Direction::Dialed), (to, from, Direction::Accepted)] {
            let grant = self.machines[far].identity.grant.clone();
            self.trace(near, || format!("is connected to {far}"));
            self.note_contact(near, far);
            self.tell(near, |node| node.handle_connected(id, grant, direction));
        }
    }

    /// What is on its way is lost. Each end finds out in its own time, perhaps after they have reconnected.
    pub fn break_connections(&mut self, chosen: impl Fn(&[usize; 2]) -> bool) {
        for (id, ends) in self.network.connections().into_iter().filter(|(_, ends)| chosen(ends)) {
            self.network.connections.remove(&id);
            for end in ends {
                let delay = self.delay(3000);
                self.schedule(self.now + delay, Event::NoticesBreak(end, id));
            }
        }
        self.dial_all();
    }

    pub fn notices_break(&mut self, machine: usize, peer: PeerId) {
        if self.is_up(machine) {
            self.tell(machine, |node| node.handle_disconnected(peer));
        }
    }

    pub fn tell_peer(&mut self, machine: usize, peer: PeerId, effect: PeerEffect) {
        match effect {
            PeerEffect::Send(frame) => self.send(machine, peer, Message::Frame(frame)),
            PeerEffect::SendRecords(gap) => self.send_records(machine, peer, &gap),
            PeerEffect::Fetch(items) => {
                let asks = items.into_iter().map(|item| Ask { item, part: Part::Hashed, ranges: Vec::new() });
                self.send(machine, peer, Message::Frame(Frame::Want(asks.collect())));
            }
            PeerEffect::Serve(Ask { item, .. }) => {
                let message = self.load(machine, item);
                self.send(machine, peer, message);
            }
            PeerEffect::StopServing(_) => {}
            PeerEffect::Close(reason) => {
                assert!(REASONS_TO_CLOSE.contains(&reason.as_str()), "an honest peer was shut out: {reason}");
                let ends = self.network.connections.get(&peer).map(|connection| connection.ends);
                self.break_connections(|other| Some(*other) == ends);
            }
        }
    }

    pub fn load(&mut self, machine: usize, item: Item) -> Message {
        match item {
            Item::Blob(hash) => {
                Message::Blob(hash, self.agent(machine).shelf.blob(&hash).expect("it is held"))
            }
            Item::Artifact(content) => {
                assert!(self.machines[machine].disk.artifacts.contains(&content), "it is held");
                Message::Artifact(content)
            }
        }
    }

    /// Some of the gap, as a driver may stop after any span; and the count at which that ends.
    pub fn pack(&mut self, index: usize, gap: &Gap) -> (Vec<PackedSpan>, u64) {
        let machine = &self.machines[index];
        let mut packer = Packer::new(&machine.identity.fleet, &machine.identity.key, gap);
        let mut last = None;
        for span in spans(&machine.disk.journal).filter(|span| reaches_past(span, &gap.stream, gap.after)) {
            if span.after.count <= last.map_or(gap.after, Span::end).count {
                last = Some(span);
                self.promises.note_sent(span);
            }
            if !packer.take(span.clone()) || (self.rough && self.random.random_bool(0.1)) {
                break;
            }
        }
        let Some(last) = last else { return packer.finish() };
        let packed = self
            .network
            .packed
            .entry((gap.stream.clone(), gap.after, last.end_hash()))
            .or_insert_with(|| packer.finish().0);
        (packed.clone(), last.end().count)
    }

    pub fn verify(&mut self, span: PackedSpan) -> Verified {
        let key = (span.signature.to_bytes(), span.after, span.records.clone());
        let verify =
            || Verified::new(span, &self.machines[0].identity.fleet).expect("an honest span verifies");
        self.network.verified.entry(key).or_insert_with(verify).clone()
    }

    fn send_records(&mut self, index: usize, peer: PeerId, gap: &Gap) {
        let Some(ends) = self.network.connections.get(&peer).map(|it| it.ends) else { return };
        let (far, (packed, reached)) = (usize::from(ends[0] == index), self.pack(index, gap));
        self.check_records_sent(index, ends[far], &gap.stream.audience);
        let traffic = &mut self.network.connections.get_mut(&peer).unwrap().traffic[far];
        traffic.check_records(&gap.stream, gap.after, reached, packed.len());
        let flush = (!packed.is_empty()).then_some(Frame::Flush);
        for frame in packed.into_iter().map(|span| Frame::Records(Box::new(span))).chain(flush) {
            self.send(index, peer, Message::Frame(frame));
        }
        self.tell(index, |node| node.handle_sent(peer, gap, reached));
    }

    pub fn send(&mut self, from: usize, peer: PeerId, message: Message) {
        let mut arrival = self.now + self.network.delay + self.delay(1500);
        let Some(connection) = self.network.connections.get_mut(&peer) else { return };
        let far = usize::from(connection.ends[0] == from);
        if let Message::Frame(frame) = &message {
            connection.traffic[far].check_frame(frame);
            if *frame == Frame::Stored {
                connection.traffic[1 - far].note_stored();
            }
            arrival = arrival.max(connection.arrivals[far]);
            connection.arrivals[far] = arrival;
        }
        let to = connection.ends[far];
        let [reports, items] = self.network.crossed.entry([from, to]).or_default();
        match &message {
            Message::Frame(Frame::Records(span)) => {
                *reports += usize::from(span.stream.audience.is_reports())
            }
            Message::Frame(_) => {}
            Message::Blob(..) | Message::Artifact(_) => *items += 1,
        }
        if let Message::Blob(hash, _) = &message {
            self.check_blob_sent(to, hash);
        }
        // Whatever else is repeated comes straight after itself, since a connection keeps its order.
        let is_data =
            matches!(message, Message::Frame(Frame::Records(_) | Frame::Floor(_)) | Message::Blob(..));
        if is_data && self.duplicates() {
            self.tally.note(Seen::DuplicateSpan);
            let again = arrival + 1 + self.delay(5000);
            self.schedule(again, Event::Arrives(to, peer, message.clone()));
        }
        self.schedule(arrival, Event::Arrives(to, peer, message));
    }

    fn duplicates(&mut self) -> bool {
        self.network.duplicates > 0.0 && self.random.random_bool(self.network.duplicates)
    }

    pub fn arrives(&mut self, machine: usize, peer: PeerId, message: Message) {
        if !self.network.connections.contains_key(&peer) {
            return self.tally.note(Seen::LostMessage);
        }
        match message {
            Message::Frame(Frame::Records(span)) => {
                let span = self.verify(*span);
                self.tell(machine, |node| node.handle_span(peer, span));
            }
            Message::Frame(frame) => {
                if self.duplicates() {
                    self.tally.note(Seen::DuplicateFrame);
                    self.handle(machine, |node| node.handle_frame(peer, frame.clone()));
                }
                self.tell(machine, |node| node.handle_frame(peer, frame));
            }
            Message::Blob(hash, bytes) => self.tell(machine, |node| node.handle_blob(hash, bytes)),
            Message::Artifact(content) => self.store_artifact(machine, content),
        }
    }

    /// One that is no longer wanted was called off on its way.
    pub fn store_artifact(&mut self, machine: usize, content: Hash) {
        if self.agent(machine).node.wants(Item::Artifact(content)) {
            self.machines[machine].disk.artifacts.insert(content);
            self.tell(machine, |node| node.handle_artifact(content));
        }
    }
}
