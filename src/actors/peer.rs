//! One actor for each connection. It moves frames, and does the work on them that needs no state: reading,
//! compressing and signing on the way out, and verifying on the way in.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use anyhow::{Context as _, ensure};
use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::evaluator::{Evaluator, FromPeer, PeerEvent};
use super::greeting::Greeted;
use super::logs::Logs;
use super::{Ending, Lifeline};
use crate::engine::effect::{Gap, PeerEffect, PeerId};
use crate::engine::replication::checkpoint::{Packer, Verified};
use crate::link::{Connection, FrameReader, FrameWriter, MAX_ITEM_BYTES};
use crate::model::codec;
use crate::model::frame::{FRAME_BYTES, Frame};
use crate::model::grant::{Grant, Identity};
use crate::model::id::Hash;
use crate::model::job::JobId;
use crate::model::limits::BLOB_BYTES;
use crate::store::{Reader, StoreError};

/// A peer that lets this many of our frames, or of its requests for blobs, pile up is cut off.
const OUTBOX_ITEMS: usize = 1024;
/// How many of a peer's frames may wait for the evaluator and the journal.
const INBOX_FRAMES: usize = 8;
const BLOB_LEVEL: i32 = 3;

/// What all peers share.
pub struct Shared {
    pub identity: Identity,
    pub reader: Reader,
    pub logs: Logs,
    pub evaluator: Addr<Evaluator>,
    pub lifeline: Lifeline,
}

impl Shared {
    /// A store that cannot be read is the agent's trouble, and not only this connection's.
    fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T, StoreError>) -> anyhow::Result<T> {
        read(&self.reader).map_err(|error| {
            self.lifeline.end(Ending::Store(error));
            anyhow::anyhow!("this node cannot read its store")
        })
    }
}

enum Outgoing {
    Frame(Frame),
    Records(Gap),
    Log { ticket: u64, job: JobId, offset: u64 },
}

pub struct Peer {
    line: Rc<Line>,
    grant: Grant,
    frames: mpsc::Sender<Outgoing>,
    blobs: mpsc::Sender<Hash>,
    log_fetches: BTreeMap<u64, oneshot::Sender<Option<Bytes>>>,
    last_ticket: u64,
}

/// What the actor's tasks share.
struct Line {
    id: PeerId,
    connection: Connection,
    shared: Arc<Shared>,
    actor: Addr<Peer>,
    inbox: Arc<Semaphore>,
}

impl Peer {
    pub fn spawn(
        id: PeerId,
        Greeted { connection, writer, reader, grant, .. }: Greeted,
        shared: Arc<Shared>,
    ) {
        Self::create(|context| {
            connection.trust();
            let ((frames, to_write), (blobs, to_send)) =
                (mpsc::channel(OUTBOX_ITEMS), mpsc::channel(OUTBOX_ITEMS));
            let line = Rc::new(Line {
                id,
                connection,
                shared,
                actor: context.address(),
                inbox: Semaphore::new(INBOX_FRAMES).into(),
            });
            line.tell(PeerEvent::Connected(context.address(), grant.clone()));
            tracing::info!("connected to {} at {}", grant.seat.name, line.connection.remote());
            let this = Self {
                line: Rc::clone(&line),
                grant,
                frames,
                blobs,
                log_fetches: BTreeMap::new(),
                last_ticket: 0,
            };
            let talk = async move {
                tokio::select! {
                    outcome = line.read_frames(reader) => outcome,
                    outcome = line.write_frames(writer, to_write) => outcome,
                    outcome = line.read_blobs() => outcome,
                    outcome = line.write_blobs(to_send) => outcome,
                    outcome = line.watch() => outcome,
                }
            };
            context.spawn(talk.into_actor(&this).map(|outcome, this, context| {
                let reason = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
                tracing::info!("lost {}: {}", this.grant.seat.name, reason.escape_debug());
                this.line.connection.close(&reason);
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
        self.line.connection.close("the connection's actor ended");
        self.line.tell(PeerEvent::Disconnected);
    }
}

impl Line {
    fn tell(&self, event: PeerEvent) {
        self.shared.evaluator.do_send(FromPeer(self.id, event, None));
    }

    async fn pass_on(&self, event: PeerEvent) -> anyhow::Result<()> {
        let permit = Arc::clone(&self.inbox).acquire_owned().await?;
        self.shared.evaluator.do_send(FromPeer(self.id, event, Some(permit)));
        Ok(())
    }

    async fn read_frames(&self, mut reader: FrameReader) -> anyhow::Result<()> {
        loop {
            match codec::decode(&reader.recv(FRAME_BYTES).await?)? {
                Frame::Records(span) => {
                    self.pass_on(PeerEvent::Span(Verified::new(*span, &self.shared.identity.fleet)?)).await?
                }
                Frame::Log { ticket, bytes } => self.actor.send(LogArrived(ticket, bytes)).await?,
                frame => self.pass_on(PeerEvent::Frame(frame)).await?,
            }
        }
    }

    async fn write_frames(
        &self,
        mut writer: FrameWriter,
        mut outbox: mpsc::Receiver<Outgoing>,
    ) -> anyhow::Result<()> {
        while let Some(outgoing) = outbox.recv().await {
            match outgoing {
                Outgoing::Frame(frame) => writer.send(&[codec::encode(&frame)]).await?,
                Outgoing::Log { ticket, job, offset } => {
                    let bytes = self.shared.logs.read(job, offset).await.ok().map(Bytes::from);
                    writer.send(&[codec::encode(&Frame::Log { ticket, bytes })]).await?;
                }
                Outgoing::Records(gap) => {
                    let shared = Arc::clone(&self.shared);
                    let (frames, reached) = spawn_blocking(move || pack(&shared, &gap)).await??;
                    writer.send(&frames).await?;
                    self.tell(PeerEvent::Sent(reached));
                }
            }
        }
        Ok(())
    }

    async fn read_blobs(&self) -> anyhow::Result<()> {
        loop {
            let packed = self.connection.recv_bulk(MAX_ITEM_BYTES).await?;
            let unpack = move || {
                zstd::bulk::decompress(&packed, BLOB_BYTES)
                    .map(|bytes| (Hash::of(&bytes), bytes.into_boxed_slice()))
            };
            let (hash, bytes) = spawn_blocking(unpack).await??;
            self.pass_on(PeerEvent::Blob(hash, bytes.into())).await?;
        }
    }

    async fn write_blobs(&self, mut wanted: mpsc::Receiver<Hash>) -> anyhow::Result<()> {
        while let Some(hash) = wanted.recv().await {
            let shared = Arc::clone(&self.shared);
            let pack = move || {
                let bytes = shared.read(|reader| reader.blob(&hash))?.context("a blob is missing")?;
                anyhow::Ok(zstd::bulk::compress(&bytes, BLOB_LEVEL)?)
            };
            self.connection.send_bulk(&spawn_blocking(pack).await??).await?;
        }
        Ok(())
    }

    async fn watch(&self) -> anyhow::Result<()> {
        let mut responsive = self.connection.responsive();
        while responsive.changed().await.is_ok() {
            let answering = *responsive.borrow_and_update();
            self.tell(PeerEvent::Answering(answering));
            if !answering {
                self.actor.do_send(Unanswering);
            }
        }
        anyhow::bail!(self.connection.closed().await)
    }
}

fn pack(shared: &Shared, gap: &Gap) -> anyhow::Result<(Vec<Vec<u8>>, u64)> {
    let mut packer = Packer::new(&shared.identity.fleet, &shared.identity.key, gap);
    shared.read(|reader| reader.spans(&gap.stream, gap.after, |span| packer.take(span)))?;
    let (spans, reached) = packer.finish();
    ensure!(reached > gap.after.count, "this node cannot find records that it should hold");
    let frames = spans.into_iter().map(|span| Frame::Records(Box::new(span))).chain([Frame::Flush]);
    Ok((frames.map(|frame| codec::encode(&frame)).collect(), reached))
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct ToPeer(pub PeerEffect);

/// The reply is dropped if the peer stops answering.
#[derive(Message)]
#[rtype(result = "()")]
pub struct FetchLog {
    pub job: JobId,
    pub offset: u64,
    pub reply: oneshot::Sender<Option<Bytes>>,
}

#[derive(Message)]
#[rtype(result = "()")]
struct LogArrived(u64, Option<Bytes>);

#[derive(Message)]
#[rtype(result = "()")]
struct Unanswering;

impl Handler<ToPeer> for Peer {
    type Result = ();

    fn handle(&mut self, ToPeer(effect): ToPeer, _: &mut Context<Self>) {
        let queued = match effect {
            PeerEffect::Send(frame) => self.frames.try_send(Outgoing::Frame(frame)).is_ok(),
            PeerEffect::SendRecords(gap) => self.frames.try_send(Outgoing::Records(gap)).is_ok(),
            PeerEffect::SendLog { ticket, job, offset } => {
                self.frames.try_send(Outgoing::Log { ticket, job, offset }).is_ok()
            }
            PeerEffect::SendBlob(hash) => self.blobs.try_send(hash).is_ok(),
            PeerEffect::Close(reason) => return self.line.connection.close(&reason),
        };
        if !queued {
            self.line.connection.close("it asks for more than it reads");
        }
    }
}

impl Handler<FetchLog> for Peer {
    type Result = ();

    fn handle(&mut self, FetchLog { job, offset, reply }: FetchLog, context: &mut Context<Self>) {
        self.log_fetches.retain(|_, reply| !reply.is_closed());
        self.last_ticket += 1;
        self.log_fetches.insert(self.last_ticket, reply);
        self.handle(
            ToPeer(PeerEffect::Send(Frame::AskLog { ticket: self.last_ticket, job, offset })),
            context,
        );
    }
}

impl Handler<LogArrived> for Peer {
    type Result = ();

    fn handle(&mut self, LogArrived(ticket, bytes): LogArrived, _: &mut Context<Self>) {
        if let Some(reply) = self.log_fetches.remove(&ticket) {
            let _ = reply.send(bytes);
        }
    }
}

impl Handler<Unanswering> for Peer {
    type Result = ();

    fn handle(&mut self, _: Unanswering, _: &mut Context<Self>) {
        self.log_fetches.clear();
    }
}
