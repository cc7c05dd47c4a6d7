//! The group's own connections. Those that carry records wait for the disk, and a renewal must not.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use crate::actors::greeting::{self, Greeted};
use crate::actors::shared::Shared;
use crate::actors::switchboard::DISPLACED;
use crate::link::{Connection, Endpoint, MAX_ITEM_BYTES, Route};
use crate::model::codec;
use crate::model::id::PublicKey;
use crate::model::site::LogWrite;
use crate::model::time::Now;
use crate::runner::system;
use crate::site::{Group, Host};

/// In each direction of one connection.
const CALLS_AT_ONCE: usize = 4096;
/// A larger call counts as several.
const BYTES_PER_CALL: usize = 32 * 1024;
const REDIAL_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(5));

#[derive(Serialize, Deserialize)]
enum Message {
    Call(u64, Bytes),
    Answer(u64, Bytes),
}

struct Line {
    connection: Connection,
    dialed: bool,
    outbox: mpsc::Sender<Message>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Vec<u8>>>>,
}

pub struct Links {
    shared: Arc<Shared>,
    /// The latest last. A mate that has restarted dials before its old connection is known to be dead.
    lines: RefCell<Vec<Rc<Line>>>,
    last_ticket: Cell<u64>,
}

impl Host for Links {
    fn write(&self, write: LogWrite) -> LocalBoxFuture<'static, Option<u64>> {
        let durable = self.shared.tell(|node| node.handle_log_write(write));
        Box::pin(async { durable.await.ok() })
    }

    fn call(&self, to: PublicKey, bytes: Vec<u8>) -> LocalBoxFuture<'static, Option<Vec<u8>>> {
        let (ticket, (reply, answer)) =
            (self.last_ticket.replace(self.last_ticket.get() + 1), oneshot::channel());
        let lines = self.lines.borrow();
        let mut lines = lines.iter().rev().filter(|it| it.connection.peer() == to);
        if let Some(line) = lines.find(|it| *it.connection.responsive().borrow())
            && line.outbox.try_send(Message::Call(ticket, bytes.into())).is_ok()
        {
            let mut waiting = line.waiting.borrow_mut();
            waiting.retain(|_, reply| !reply.is_closed());
            waiting.insert(ticket, reply);
        }
        Box::pin(async { answer.await.ok() })
    }

    fn now(&self) -> Now {
        system::now()
    }
}

impl Links {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, lines: RefCell::default(), last_ticket: Cell::default() }
    }

    pub async fn keep_dialing(self: Rc<Self>, group: Rc<Group>, endpoint: Endpoint, address: String) {
        let (route, hurry, mut pause) = (Route::new(&address, None), Notify::new(), REDIAL_PAUSES.0);
        loop {
            let connection = endpoint.dial_route(&route, &hurry).await;
            pause = (pause * 2).min(REDIAL_PAUSES.1);
            let greeted = greeting::as_mate(connection, &self.shared.identity).await;
            if let Ok(greeted) = greeted.and_then(|it| it.unless_revoked(&self.shared)) {
                let began = tokio::time::Instant::now();
                let _ = actix::spawn(Rc::clone(&self).serve(Rc::clone(&group), greeted)).await;
                if began.elapsed() > pause {
                    pause = REDIAL_PAUSES.0;
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Until the connection ends.
    pub async fn serve(self: Rc<Self>, group: Rc<Group>, greeted: Greeted) {
        let Greeted { connection, mut writer, mut reader, grant, dialed, .. } = greeted;
        connection.trust();
        let (outbox, mut to_write) = mpsc::channel(CALLS_AT_ONCE);
        let line = Rc::new(Line { connection, dialed, outbox, waiting: RefCell::default() });
        let is_displaced = |it: &&Rc<Line>| !dialed && !it.dialed && it.connection.peer() == grant.key;
        self.lines
            .borrow()
            .iter()
            .filter(is_displaced)
            .for_each(|earlier| earlier.connection.close(DISPLACED));
        self.lines.borrow_mut().push(Rc::clone(&line));
        let write = async {
            let mut messages = Vec::new();
            while to_write.recv_many(&mut messages, CALLS_AT_ONCE).await > 0 {
                writer.send(&messages.drain(..).map(|it| codec::encode(&it)).collect::<Vec<_>>()).await?;
            }
            anyhow::Ok(())
        };
        let read = async {
            let calls = Arc::new(Semaphore::new(CALLS_AT_ONCE));
            loop {
                match codec::decode(&reader.recv(MAX_ITEM_BYTES).await?)? {
                    Message::Call(ticket, bytes) => {
                        let weight = bytes.len().div_ceil(BYTES_PER_CALL).max(1) as u32;
                        let permit = Arc::clone(&calls).try_acquire_many_owned(weight)?;
                        let (group, outbox, name) =
                            (Rc::clone(&group), line.outbox.clone(), grant.seat.name.clone());
                        actix::spawn(async move {
                            let answer = group.answer(grant.key, name, &bytes).await;
                            let _ = outbox.try_send(Message::Answer(ticket, answer.into()));
                            drop(permit);
                        });
                    }
                    Message::Answer(ticket, bytes) => {
                        let _ =
                            line.waiting.borrow_mut().remove(&ticket).map(|reply| reply.send(bytes.into()));
                    }
                }
            }
        };
        let outcome: anyhow::Result<()> = tokio::select! {
            outcome = self.shared.while_standing(&grant) => outcome,
            outcome = write => outcome,
            outcome = read => outcome,
        };
        line.connection.close(&outcome.err().map(|error| error.to_string()).unwrap_or_default());
        self.lines.borrow_mut().retain(|other| !Rc::ptr_eq(other, &line));
    }
}
