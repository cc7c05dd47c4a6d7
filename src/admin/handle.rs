//! A way to the admin actor from within the agent, for one caller.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::Caller;
use super::messages::{Answer, Message, Request};
use crate::engine::Refusal;

pub struct Question {
    pub caller: Caller,
    pub request: Request,
    /// While the journal cannot be written, a view of what may not be durable will do.
    pub provisional: bool,
    pub to: oneshot::Sender<Answer>,
}

#[derive(Clone)]
pub struct Handle {
    caller: Caller,
    provisional: bool,
    questions: mpsc::Sender<Question>,
    changes: watch::Receiver<()>,
}

impl Handle {
    /// For the owner of the node's folder.
    pub fn new(questions: mpsc::Sender<Question>, changes: watch::Receiver<()>) -> Self {
        Self { caller: Caller::Owner, provisional: false, questions, changes }
    }

    pub fn for_caller(&self, caller: Caller) -> Self {
        let mut other = Self { caller, ..self.clone() };
        other.catch_up();
        other
    }

    /// For a person who only looks. A program might act on a state that a power cut then takes back.
    pub fn provisional(self, provisional: bool) -> Self {
        Self { provisional, ..self }
    }

    /// Before a look, so that `changed` waits for what comes after it.
    pub fn catch_up(&mut self) {
        self.changes.mark_unchanged();
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub async fn ask<M: Message>(&self, message: M) -> Answer<M::Reply> {
        let (to, answer) = oneshot::channel();
        let (caller, provisional) = (self.caller.clone(), self.provisional);
        let _ = self.questions.send(Question { caller, request: message.into(), provisional, to }).await;
        let reply = answer.await.ok().transpose()?.and_then(M::take);
        reply.ok_or_else(|| Refusal::new("the agent is stopping"))
    }

    /// Returns when a record has been written or a peer has come or gone. Some alarms change with neither, so it
    /// also returns after `at_latest`.
    pub async fn changed(&mut self, at_latest: Duration) {
        let change = async {
            if self.changes.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let _ = timeout(at_latest, change).await;
    }
}
