//! One actor for each connection. It moves frames, and does the work on them that needs no state: reading,
//! compressing and signing on the way out, and verifying on the way in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{Mutex, MutexGuard, Semaphore, mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

use super::downloads::Downloads;
use super::evaluator::{FromPeer, Heard, PeerEvent};
use super::greeting::Greeted;
use super::shared::Shared;
use super::uploads::Uploads;
use super::{logs, pieces};
use crate::engine::effect::{Gap, PeerEffect, PeerId};
use crate::engine::replication::Direction;
use crate::engine::replication::checkpoint::Verified;
use crate::link::{Connection, FrameReader, FrameWriter};
use crate::model::allowance::Allowance;
use crate::model::codec;
use crate::model::frame::{Bulk, FRAME_BYTES, Frame, Item, LogAsk, PIECE_BYTES};
use crate::model::grant::Grant;

/// A peer that lets this many of our frames pile up is cut off. A hub may send one for each site at once.
const OUTBOX_FRAMES: usize = 16 * 1024;
/// How many of a peer's deliveries may wait for the evaluator and the journal.
const INBOX_DELIVERIES: usize = 4;
/// And of all peers together. Unpacked records take many times the memory of those that still wait on their links.
pub const ALL_DELIVERIES: usize = 32;
/// Frames that have arrived together share a turn and a commit, up to this many.
const FRAMES_PER_DELIVERY: usize = 8;
/// And only while they are this small together, packed.
const BYTES_PER_DELIVERY: usize = 1024 * 1024;
const LOG_QUESTIONS: usize = 16;
const GREEDY: &str = "it asks for more than it reads";

enum Outgoing {
    Frame(Frame),
    Records(Gap),
}

pub struct Peer(Rc<Line>);

/// What the actor and its tasks share.
pub struct Line {
    pub id: PeerId,
    pub grant: Grant,
    pub connection: Connection,
    pub shared: Arc<Shared>,
    allowance: watch::Receiver<Allowance>,
    /// In bytes. The download that is being answered holds it.
    portion: Option<Mutex<u64>>,
    outbox: mpsc::Sender<Outgoing>,
    downloads: Downloads,
    uploads: Uploads,
    /// By ticket.
    log_fetches: RefCell<BTreeMap<u64, oneshot::Sender<Option<Bytes>>>>,
    last_ticket: Cell<u64>,
}

impl Peer {
    pub fn spawn(id: PeerId, greeted: Greeted, shared: Arc<Shared>) {
        let Greeted { connection, writer, reader, grant, allowance, portion_bytes, dialed, .. } = greeted;
        Self::create(|context| {
            connection.trust();
            portion_bytes.into_iter().for_each(|bytes| connection.limit_queue(bytes));
            shared.traffic.open(&grant.seat.name, id, &connection);
            tracing::info!("connected to {} at {}", grant.seat.name, connection.remote());
            let ((outbox, to_write), (downloads, uploads, log_fetches, last_ticket)) =
                (mpsc::channel(OUTBOX_FRAMES), Default::default());
            let line = Line {
                id,
                grant,
                connection,
                shared,
                allowance,
                portion: portion_bytes.map(Mutex::new),
                outbox,
                downloads,
                uploads,
                log_fetches,
                last_ticket,
            };
            let (line, direction) =
                (Rc::new(line), if dialed { Direction::Dialed } else { Direction::Accepted });
            let allowance = *line.allowance.borrow();
            line.tell(PeerEvent::Connected(context.address(), line.grant.clone(), direction, allowance));
            let this = Self(Rc::clone(&line));
            let talk = async move {
                tokio::select! {
                    outcome = line.read_frames(reader) => outcome,
                    outcome = line.write_frames(writer, to_write) => outcome,
                    outcome = line.read_bulk() => outcome,
                    outcome = line.uploads.send_all(&line) => outcome,
                    outcome = line.watch() => outcome,
                    outcome = line.shared.while_standing(&line.grant) => outcome,
                }
            };
            context.spawn(talk.into_actor(&this).map(|outcome, Self(line), context| {
                let reason = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
                tracing::info!("lost {}: {}", line.grant.seat.name, reason.escape_debug());
                line.connection.close(&reason);
                context.stop();
            }));
            this
        });
    }
}

impl Actor for Peer {
    type Context = Context<Self>;
}

/// Also after a panic, which so costs one connection and no more.
impl Drop for Peer {
    fn drop(&mut self) {
        let Self(line) = self;
        line.connection.close("the connection's actor ended");
        line.shared.traffic.close(&line.grant.seat.name, line.id);
        line.downloads.stop_all();
        line.log_fetches.take();
        line.tell(PeerEvent::Disconnected);
    }
}

impl Line {
    fn tell(&self, event: PeerEvent) {
        self.shared.evaluator.do_send(FromPeer(self.id, event, Vec::new()));
    }

    pub fn may_carry(&self, item: Item) -> bool {
        item.is_allowed_by(*self.allowance.borrow())
    }

    /// Under a budget: waits for the item's turn, and says how many of its bytes to ask for.
    pub async fn portion_for(&self, item: Item) -> Option<MutexGuard<'_, u64>> {
        let portion = self.portion.as_ref()?.lock().await;
        let _ = self.allowance.clone().wait_for(|allowance| item.is_allowed_by(*allowance)).await;
        Some(portion)
    }

    pub fn send(&self, frame: Frame) {
        self.require(self.outbox.try_send(Outgoing::Frame(frame)).is_ok());
    }

    fn require(&self, had_room: bool) {
        if !had_room {
            self.connection.close(GREEDY);
        }
    }

    async fn read_frames(self: &Rc<Self>, mut reader: FrameReader) -> anyhow::Result<()> {
        let (inbox, questions) =
            (Arc::new(Semaphore::new(INBOX_DELIVERIES)), Arc::new(Semaphore::new(LOG_QUESTIONS)));
        loop {
            let own = Arc::clone(&inbox).acquire_owned().await?;
            let (mut next, mut heard) = (Some(reader.recv(FRAME_BYTES).await), Vec::new());
            // Only now, so that a silent or slow peer holds none.
            let permits = vec![own, Arc::clone(&self.shared.deliveries).acquire_owned().await?];
            let mut size = 0;
            let outcome = loop {
                size += next.iter().flatten().map(Vec::len).sum::<usize>();
                match next.map(|bytes| self.hear(&bytes?, &questions)) {
                    Some(Ok(frame)) => heard.extend(frame),
                    Some(Err(error)) => break Err(error),
                    None => break Ok(()),
                }
                next = (heard.len() < FRAMES_PER_DELIVERY && size < BYTES_PER_DELIVERY)
                    .then(|| reader.recv(FRAME_BYTES).now_or_never())
                    .flatten();
            };
            self.shared.evaluator.do_send(FromPeer(self.id, PeerEvent::Heard(heard), permits));
            outcome?;
        }
    }

    /// `None` if it is not for the engine.
    fn hear(self: &Rc<Self>, bytes: &[u8], questions: &Arc<Semaphore>) -> anyhow::Result<Option<Heard>> {
        Ok(match codec::decode(bytes)? {
            Frame::Records(span) => Some(Heard::Span(Verified::new(*span, &self.shared.identity.fleet)?)),
            Frame::AskLog { ticket, ask } => {
                match Arc::clone(questions).try_acquire_owned() {
                    Ok(permit) => {
                        drop(actix::spawn(Rc::clone(self).answer_log(ticket, ask).map(|()| drop(permit))))
                    }
                    Err(_) => self.require(self.uploads.add_log(ticket, None)),
                }
                None
            }
            frame => {
                if let Frame::Lacking(item) = &frame {
                    self.downloads.stop(item);
                }
                Some(Heard::Frame(frame))
            }
        })
    }

    async fn answer_log(self: Rc<Self>, ticket: u64, mut ask: LogAsk) {
        let (owner, asker) = (ask.owner, self.grant.seat.clone());
        let reads = move |node: &mut crate::engine::Node| {
            node.known().members.seat(&owner).is_some_and(|owner| asker.reads_output_of(owner))
        };
        let allowed =
            self.shared.call(reads).await.unwrap_or(false) && self.allowance.borrow().allows_blobs();
        ask.via.push(self.grant.key);
        let bytes = if allowed { logs::fetch(&self.shared, ask).await.ok().flatten() } else { None };
        self.require(self.uploads.add_log(ticket, bytes.and_then(|bytes| pieces::pack(&bytes).ok())));
    }

    async fn write_frames(
        &self,
        mut writer: FrameWriter,
        mut outbox: mpsc::Receiver<Outgoing>,
    ) -> anyhow::Result<()> {
        while let Some(first) = outbox.recv().await {
            let (mut frames, mut sent) = (Vec::new(), None);
            for outgoing in std::iter::once(first).chain(std::iter::from_fn(|| outbox.try_recv().ok())) {
                match outgoing {
                    Outgoing::Frame(frame) => frames.push(codec::encode(&frame)),
                    Outgoing::Records(gap) => {
                        let (shared, asked) = (Arc::clone(&self.shared), gap.clone());
                        let (spans, reached) = spawn_blocking(move || shared.pack(&asked)).await??;
                        let flush = (!spans.is_empty()).then_some(Frame::Flush);
                        let records = spans.into_iter().map(|span| Frame::Records(Box::new(span)));
                        frames.extend(records.chain(flush).map(|frame| codec::encode(&frame)));
                        sent = Some(PeerEvent::Sent(gap, reached));
                        break;
                    }
                }
            }
            writer.send(&frames).await?;
            sent.into_iter().for_each(|event| self.tell(event));
        }
        Ok(())
    }

    async fn read_bulk(&self) -> anyhow::Result<()> {
        loop {
            match codec::decode(&self.connection.recv_bulk(2 * PIECE_BYTES).await?)? {
                Bulk::Piece(piece) => self.downloads.deliver(piece).await,
                Bulk::Log { ticket, packed } => {
                    if let Some(reply) = self.log_fetches.borrow_mut().remove(&ticket) {
                        let _ = reply.send(packed);
                    }
                }
            }
        }
    }

    async fn watch(&self) -> anyhow::Result<()> {
        let (mut responsive, mut allowance) = (self.connection.responsive(), self.allowance.clone());
        loop {
            tokio::select! {
                changed = responsive.changed() => {
                    anyhow::ensure!(changed.is_ok(), self.connection.closed().await);
                    let answering = *responsive.borrow_and_update();
                    self.tell(PeerEvent::Answering(answering));
                    if !answering {
                        self.log_fetches.take();
                    }
                }
                Ok(()) = allowance.changed() => self.tell(PeerEvent::Allowance(*allowance.borrow_and_update())),
            }
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct ToPeer(pub PeerEffect);

/// The reply is packed. It is dropped if the peer stops answering.
#[derive(Message)]
#[rtype(result = "()")]
pub struct FetchLog(pub LogAsk, pub oneshot::Sender<Option<Bytes>>);

impl Handler<ToPeer> for Peer {
    type Result = ();

    fn handle(&mut self, ToPeer(effect): ToPeer, _: &mut Context<Self>) {
        let Self(line) = self;
        match effect {
            PeerEffect::Send(frame) => {
                if let Frame::Unwant(item) = &frame {
                    line.downloads.stop(item);
                }
                line.send(frame);
            }
            PeerEffect::SendRecords(gap) => {
                line.require(line.outbox.try_send(Outgoing::Records(gap)).is_ok())
            }
            PeerEffect::Fetch(items) => items.into_iter().for_each(|item| line.downloads.start(item, line)),
            PeerEffect::Serve(ask) => line.require(line.uploads.add(ask)),
            PeerEffect::StopServing(item) => line.uploads.stop(&item),
            PeerEffect::Close(reason) => line.connection.close(&reason),
        }
    }
}

impl Handler<FetchLog> for Peer {
    type Result = ();

    fn handle(&mut self, FetchLog(ask, reply): FetchLog, _: &mut Context<Self>) {
        let Self(line) = self;
        let ticket = line.last_ticket.replace(line.last_ticket.get() + 1);
        line.log_fetches.borrow_mut().retain(|_, reply| !reply.is_closed());
        line.log_fetches.borrow_mut().insert(ticket, reply);
        line.send(Frame::AskLog { ticket, ask });
    }
}
