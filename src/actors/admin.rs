//! The actor behind the admin socket. Only the folder's owner can open that, so whoever asks is an admin.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, WrapFuture};
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use super::cargo::Hold;
use super::evaluator::FromAdmin;
use super::logs;
use super::shared::Shared;
use super::site::{AboutSite, desk};
use super::switchboard::{CompleteStatus, Summon, Switchboard};
use super::watchdog::{Check, Guard};
use crate::admin::messages::{self as m, Answer, Content, MESSAGE_BYTES, Message, Reply, Request};
use crate::engine::Refusal;
use crate::model::frame::LogAsk;
use crate::runner::framing;

/// After an error in `accept`, such as having no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Admin {
    listener: Option<UnixListener>,
    shared: Arc<Shared>,
    switchboard: Option<Addr<Switchboard>>,
    _guard: Guard,
}

/// One client's connection.
struct Desk {
    shared: Arc<Shared>,
    switchboard: Option<Addr<Switchboard>>,
    hold: Hold,
}

impl Admin {
    pub fn new(listener: UnixListener, shared: Arc<Shared>, switchboard: Option<Addr<Switchboard>>) -> Self {
        Self { listener: Some(listener), _guard: shared.lifeline.guard("admin actor"), shared, switchboard }
    }
}

impl Actor for Admin {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (Some(listener), shared) = (self.listener.take(), Arc::clone(&self.shared)) else { return };
        let switchboard = self.switchboard.clone();
        let listener =
            listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener));
        let listener = listener.expect("a new socket can be polled");
        let accept = async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        actix::spawn(
                            Desk {
                                shared: Arc::clone(&shared),
                                switchboard: switchboard.clone(),
                                hold: Hold::default(),
                            }
                            .serve(stream),
                        );
                    }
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
    async fn serve(mut self, stream: UnixStream) {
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
    async fn answer(&mut self, request: Request) -> Option<Answer> {
        let outcome = match request {
            Request::Ping(_) => Ok(m::Ping::reply(())),
            Request::ReadLog(m::ReadLog { owner, job, offset }) => {
                let bytes = logs::fetch(&self.shared, LogAsk { owner, job, offset, via: Vec::new() }).await;
                bytes.map(|bytes| m::ReadLog::reply(bytes.map(Content)))
            }
            request if desk::takes(&request) => {
                return self.shared.competitor.send(AboutSite(request)).await.ok();
            }
            request if Hold::takes(&request) => {
                let (shared, mut hold) = (Arc::clone(&self.shared), std::mem::take(&mut self.hold));
                let outcome;
                (outcome, self.hold) =
                    tokio::task::spawn_blocking(move || (hold.answer(&shared, request), hold)).await.ok()?;
                outcome
            }
            request => return self.evaluate(request).await,
        };
        Some(outcome.map_err(Refusal::from))
    }

    async fn evaluate(&self, request: Request) -> Option<Answer> {
        let _summonses = match (&request, &self.switchboard) {
            (Request::Sync(sync), Some(switchboard)) => {
                switchboard.send(Summon(sync.peer.clone())).await.ok()?
            }
            _ => Vec::new(),
        };
        let (to, answer) = oneshot::channel();
        self.shared.evaluator.do_send(FromAdmin(request, to));
        match (answer.await.ok()?, &self.switchboard) {
            (Ok(Reply::Status(status)), Some(switchboard)) => {
                let status = self.shared.competitor.send(CompleteStatus(status)).await.ok()?;
                Some(Ok(Reply::Status(switchboard.send(CompleteStatus(status)).await.ok()?)))
            }
            (answer, _) => Some(answer),
        }
    }
}
