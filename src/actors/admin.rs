//! The actor behind the admin socket. Only the folder's owner can open that, so whoever asks is an admin.

use std::os::unix::net::UnixListener;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, WrapFuture};
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use super::evaluator::{Evaluator, FromAdmin, LinkTo};
use super::logs::Logs;
use super::peer::FetchLog;
use super::switchboard::{CompleteStatus, Summon, Switchboard};
use super::watchdog::{Check, Guard, Lifeline};
use crate::admin::messages::{self as m, Answer, Content, MESSAGE_BYTES, Message, Reply, Request};
use crate::engine::Refusal;
use crate::model::id::PublicKey;
use crate::runner::framing;

/// After an error in `accept`, such as having no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Admin {
    listener: Option<UnixListener>,
    desk: Desk,
    _guard: Guard,
}

/// What each connection needs.
#[derive(Clone)]
struct Desk {
    evaluator: Addr<Evaluator>,
    switchboard: Option<Addr<Switchboard>>,
    logs: Logs,
    me: PublicKey,
}

impl Admin {
    pub fn new(
        listener: UnixListener,
        evaluator: Addr<Evaluator>,
        switchboard: Option<Addr<Switchboard>>,
        logs: Logs,
        me: PublicKey,
        lifeline: &Lifeline,
    ) -> Self {
        Self {
            listener: Some(listener),
            desk: Desk { evaluator, switchboard, logs, me },
            _guard: lifeline.guard("admin actor"),
        }
    }
}

impl Actor for Admin {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (Some(listener), desk) = (self.listener.take(), self.desk.clone()) else { return };
        let listener =
            listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener));
        let listener = listener.expect("a new socket can be polled");
        let accept = async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(actix::spawn(desk.clone().serve(stream))),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                }
            }
        };
        context.spawn(accept.into_actor(self));
    }
}

impl Handler<Check> for Admin {
    type Result = ();

    fn handle(&mut self, _: Check, _: &mut Context<Self>) {}
}

impl Desk {
    /// One request at a time, so a client has at most one message in the evaluator's mailbox.
    async fn serve(self, stream: UnixStream) {
        let (mut reader, mut writer) = framing::frames(stream, MESSAGE_BYTES);
        loop {
            let answer = match reader.recv::<Request>().await {
                Ok(None) => return,
                Ok(Some(request)) => tokio::select! {
                    Some(answer) = self.answer(request) => answer,
                    // The client has left, and what it waited for can be forgotten.
                    _ = reader.recv::<Request>() => return,
                },
                Err(error) => {
                    let refusal = Refusal::new(format!("the agent did not understand this command: {error}"));
                    let _ = writer
                        .send(&Answer::<()>::Err(
                            refusal.hint("if the program was upgraded, restart the agent"),
                        ))
                        .await;
                    return;
                }
            };
            if writer.send(&answer).await.is_err() {
                return;
            }
        }
    }

    /// `None` if the evaluator is gone, in which case the process is about to end too.
    async fn answer(&self, request: Request) -> Option<Answer> {
        match request {
            Request::Ping(_) => Some(Ok(m::Ping::reply(()))),
            Request::ReadLog(read) => {
                Some(self.read_log(read).await.map(|bytes| m::ReadLog::reply(bytes.map(Content))))
            }
            request => self.evaluate(request).await,
        }
    }

    async fn evaluate(&self, request: Request) -> Option<Answer> {
        let _summonses = match (&request, &self.switchboard) {
            (Request::Sync(sync), Some(switchboard)) => {
                switchboard.send(Summon(sync.peer.clone())).await.ok()?
            }
            _ => Vec::new(),
        };
        let (to, answer) = oneshot::channel();
        self.evaluator.do_send(FromAdmin(request, to));
        match (answer.await.ok()?, &self.switchboard) {
            (Ok(Reply::Status(status)), Some(switchboard)) => {
                Some(Ok(Reply::Status(switchboard.send(CompleteStatus(status)).await.ok()?)))
            }
            (answer, _) => Some(answer),
        }
    }

    async fn read_log(&self, m::ReadLog { owner, job, offset }: m::ReadLog) -> Answer<Option<Vec<u8>>> {
        if owner == self.me {
            let read = self.logs.read(job, offset).await;
            return read
                .map(Some)
                .map_err(|error| Refusal::new(format!("cannot read the job's output: {error}")));
        }
        let Ok(Some(peer)) = self.evaluator.send(LinkTo(owner)).await else { return Ok(None) };
        let (reply, bytes) = oneshot::channel();
        peer.do_send(FetchLog { job, offset, reply });
        Ok(bytes.await.ok().flatten().map(Vec::from))
    }
}
