//! The actor that takes admin messages: from the folder's owner on its socket, from users over the link, and
//! from the console and the like within the agent.

use std::future::pending;
use std::os::unix::net::UnixListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, WrapFuture};
use futures_util::StreamExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::cargo::Hold;
use super::evaluator::{FromAdmin, stalled};
use super::remote::Guest;
use super::shared::Shared;
use super::site::{AboutSite, desk};
use super::switchboard::{CompleteStatus, Summon, Switchboard};
use super::watchdog::{Check, Guard};
use super::{logs, passes};
use crate::admin::messages::{self as m, Answer, MESSAGE_BYTES, Message, Reply, Request};
use crate::admin::{Caller, Permit, Question, admit, conceal};
use crate::engine::{Node, Refusal};
use crate::link::accepted;
use crate::model::user::UserRole;
use crate::runner::framing;

/// For a client to take the reason why its connection ends.
const LAST_WORD_TIME: Duration = Duration::from_secs(1);

type Doors = (UnixListener, mpsc::Receiver<Guest>, mpsc::Receiver<Question>);

pub struct Admin {
    doors: Option<Doors>,
    shared: Arc<Shared>,
    switchboard: Option<Addr<Switchboard>>,
    _guard: Guard,
}

/// One client's connection.
struct Desk {
    caller: Caller,
    provisional: bool,
    shared: Arc<Shared>,
    switchboard: Option<Addr<Switchboard>>,
    hold: Hold,
}

impl Admin {
    pub fn new(doors: Doors, shared: Arc<Shared>, switchboard: Option<Addr<Switchboard>>) -> Self {
        Self { doors: Some(doors), _guard: shared.lifeline.guard("admin actor"), shared, switchboard }
    }
}

impl Actor for Admin {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let Some((listener, mut guests, mut questions)) = self.doors.take() else { return };
        let (shared, switchboard) = (Arc::clone(&self.shared), self.switchboard.clone());
        let listener =
            listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener));
        let listener = listener.expect("a new socket can be polled");
        let desk = move |caller| Desk {
            caller,
            provisional: false,
            shared: Arc::clone(&shared),
            switchboard: switchboard.clone(),
            hold: Hold::default(),
        };
        let accept = async move {
            let mut owners = pin!(accepted(|context| listener.poll_accept(context)));
            loop {
                tokio::select! {
                    Some((stream, _)) = owners.next() => drop(actix::spawn(desk(Caller::Owner).serve(stream, pending()))),
                    Some(Question { caller, request, provisional, to }) = questions.recv() => {
                        actix::spawn(Desk { provisional, ..desk(caller) }.serve_one(request, to));
                    }
                    Some(Guest { user, stream, dismissal }) = guests.recv() => {
                        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
                        let dismissal = async { dismissal.await.ok() };
                        let _ = stream.map(|stream| actix::spawn(desk(Caller::User(user)).serve(stream, dismissal)));
                    }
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
    async fn serve(mut self, stream: UnixStream, dismissal: impl Future<Output = Option<Refusal>>) {
        let limit_bytes = self.caller.user().map_or(MESSAGE_BYTES, |user| match user.person.role {
            UserRole::Admin => m::ADMIN_MESSAGE_BYTES,
            _ => m::USER_MESSAGE_BYTES,
        });
        let ((mut reader, mut writer), mut dismissal) =
            (framing::frames(stream, limit_bytes), pin!(dismissal));
        let last_word = loop {
            let exchange = async {
                match reader.recv::<Request>().await {
                    Ok(None) => Err(None),
                    Ok(Some(request)) => tokio::select! {
                        Some(answer) = self.answer(request) => Ok(answer),
                        // The client has left, and what it waited for can be forgotten.
                        _ = reader.recv::<Request>() => Err(None),
                    },
                    Err(error) => Err(Some(
                        Refusal::new(format!("the agent did not understand this command: {error}"))
                            .hint("if the program was upgraded, restart the agent"),
                    )),
                }
            };
            let outcome =
                tokio::select! { biased; why = &mut dismissal => Err(why), outcome = exchange => outcome };
            match outcome {
                Ok(answer) => tokio::select! {
                    biased;
                    sent = writer.send(&answer) => if sent.is_err() { return },
                    _ = &mut dismissal => return,
                },
                Err(last_word) => break last_word,
            }
        };
        if let Some(refusal) = last_word {
            let _ = tokio::time::timeout(LAST_WORD_TIME, writer.send(&Answer::<()>::Err(refusal))).await;
        }
    }

    async fn serve_one(mut self, request: Request, mut to: oneshot::Sender<Answer>) {
        tokio::select! {
            Some(answer) = self.answer(request) => drop(to.send(answer)),
            () = to.closed() => {}
        }
    }

    /// `None` if the evaluator is gone, in which case the process is about to end too.
    async fn answer(&mut self, request: Request) -> Option<Answer> {
        let is_errand = matches!(request, Request::Ping(_) | Request::ReadLogs(_) | Request::LogLength(_))
            || desk::takes(&request)
            || passes::takes(&request)
            || Hold::takes(&request);
        let answer = if is_errand { self.run_errand(request).await } else { self.evaluate(request).await }?;
        if self.caller.user().is_none_or(|user| user.sites.is_empty()) {
            return Some(answer);
        }
        let caller = self.caller.clone();
        self.shared.look(move |node| conceal(node, &caller, answer)).await.ok()
    }

    /// For a message that is carried out away from the evaluator.
    async fn run_errand(&mut self, request: Request) -> Option<Answer> {
        let caller = self.caller.clone();
        let (permit, request) = match Permit::at_once(&caller, &request) {
            Some(permit) => (permit, request),
            None => {
                let admitted = self.shared.look(move |node| Ok((admit(node, &caller, &request)?, request)));
                match admitted.await.ok()? {
                    Ok(admitted) => admitted,
                    Err(refusal) => return Some(Err(refusal)),
                }
            }
        };
        if !permit.leaves_an_act() {
            return self.carry_out(request).await;
        }
        let stall = self.shared.reader.stall_reason();
        // A link to the console is how one finds out what is wrong, so its act is written when it can be.
        if let Some(reason) = stall.as_ref().filter(|_| !matches!(request, Request::Console(_))) {
            return Some(Err(stalled(reason)));
        }
        // In a task of its own, so that a client that hangs up does not escape the record.
        let (caller, shared, switchboard) =
            (self.caller.clone(), Arc::clone(&self.shared), self.switchboard.clone());
        let mut desk =
            Self { caller, provisional: false, shared, switchboard, hold: std::mem::take(&mut self.hold) };
        let errand = actix::spawn(async move {
            let answer = desk.carry_out(request).await?;
            let record = move |node: &mut Node| {
                permit.record(node, answer.as_ref().map(Some));
                answer
            };
            let recorded =
                if stall.is_some() { desk.shared.look(record).await } else { desk.shared.call(record).await };
            Some((recorded.ok()?, desk.hold))
        });
        let answer;
        (answer, self.hold) = errand.await.ok()??;
        Some(answer)
    }

    async fn carry_out(&mut self, request: Request) -> Option<Answer> {
        let outcome = match request {
            Request::Ping(_) => Ok(m::Ping::reply(())),
            Request::ReadLogs(m::ReadLogs { places }) => {
                logs::fetch_all(&self.shared, places).await.map(m::ReadLogs::reply)
            }
            Request::LogLength(m::LogLength { owner, job }) => {
                logs::length(&self.shared, owner, job).await.map(m::LogLength::reply)
            }
            request if passes::takes(&request) => {
                let (shared, caller) = (Arc::clone(&self.shared), self.caller.clone());
                tokio::task::spawn_blocking(move || passes::answer(&shared, &caller, request)).await.ok()?
            }
            request if desk::takes(&request) => {
                return self.shared.competitor.send(AboutSite(request)).await.ok();
            }
            request => {
                let (shared, mut hold) = (Arc::clone(&self.shared), std::mem::take(&mut self.hold));
                let outcome;
                (outcome, self.hold) =
                    tokio::task::spawn_blocking(move || (hold.answer(&shared, request), hold)).await.ok()?;
                outcome
            }
        };
        Some(outcome.map_err(Refusal::from))
    }

    async fn evaluate(&self, request: Request) -> Option<Answer> {
        let summons = if let Request::Sync(sync) = &request { Some(Summon(sync.peer.clone())) } else { None };
        let _summonses = match (summons, &self.switchboard) {
            (Some(summons), Some(switchboard)) => {
                // Dialling may cost money, so the right to it is checked first.
                let (caller, sync) =
                    (self.caller.clone(), m::Sync { peer: summons.0.clone(), patience: None });
                if let Err(refusal) =
                    self.shared.look(move |node| admit(node, &caller, &sync.into())).await.ok()?
                {
                    return Some(Err(refusal));
                }
                switchboard.send(summons).await.ok()?
            }
            _ => Vec::new(),
        };
        let (to, answer) = oneshot::channel();
        let (caller, provisional) = (self.caller.clone(), self.provisional);
        self.shared.evaluator.do_send(FromAdmin(Question { caller, request, provisional, to }));
        match (answer.await.ok()?, &self.switchboard) {
            (Ok(Reply::Status(status)), Some(switchboard)) => {
                let status = self.shared.competitor.send(CompleteStatus(status)).await.ok()?;
                Some(Ok(Reply::Status(switchboard.send(CompleteStatus(status)).await.ok()?)))
            }
            (Ok(Reply::Nodes(mut nodes)), _) => {
                nodes.iter_mut().for_each(|node| node.bytes = self.shared.traffic.bytes(&node.name));
                Some(Ok(Reply::Nodes(nodes)))
            }
            (answer, _) => Some(answer),
        }
    }
}
