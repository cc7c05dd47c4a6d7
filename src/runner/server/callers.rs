//! The runner's side of `inside`. Any local process can connect, so nothing here is trusted or unbounded.

use super::connection::{Connection, Ticket};
use super::job::Live;
use super::{CALLERS_AT_ONCE, Server};
use crate::model::job::JobId;
use crate::runner::inside::{Call, REQUEST_BYTES, Reply, Request};
use crate::runner::protocol::ToAgent;

/// Fewer than there are callers, so that waiting for an agent never shuts out heartbeats.
const CONTEXTS_AT_ONCE: usize = CALLERS_AT_ONCE * 3 / 4;
/// An agent that has left this much unread is frozen, and is sent no more requests for context.
const AGENT_BACKLOG_BYTES: usize = 1024 * 1024;

pub struct Caller {
    pub connection: Connection,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unheard,
    AwaitingContext(JobId),
    Answered,
}

impl Server {
    pub(super) fn accept_callers(&mut self) {
        for _ in 0..CALLERS_AT_ONCE {
            let Some(connection) = Connection::accept(&self.caller_listener, REQUEST_BYTES) else { return };
            if self.callers.len() >= CALLERS_AT_ONCE {
                let mut idle = self
                    .callers
                    .iter()
                    .filter(|(_, caller)| !matches!(caller.stage, Stage::AwaitingContext(_)));
                if let Some((&oldest, _)) = idle.next() {
                    self.callers.remove(&oldest);
                }
            }
            let ticket = self.next_ticket();
            self.callers.insert(ticket, Caller { connection, stage: Stage::Unheard });
            self.hear_caller(ticket);
        }
    }

    /// A caller makes one request, and closes the connection when it has the reply or has given up.
    pub(super) fn hear_caller(&mut self, ticket: Ticket) {
        let Some(caller) = self.callers.get_mut(&ticket) else { return };
        caller.connection.flush();
        let open = caller.connection.fill();
        match caller.connection.take() {
            Ok(None) if open => {}
            Ok(Some(request)) if caller.stage == Stage::Unheard => {
                if let Some(reply) = self.serve_request(ticket, request) {
                    self.reply(ticket, &reply);
                }
            }
            _ => drop(self.callers.remove(&ticket)),
        }
    }

    pub(super) fn answer_context(&mut self, ticket: Ticket, reply: &Reply) {
        if self.callers.get(&ticket).is_some_and(|caller| matches!(caller.stage, Stage::AwaitingContext(_))) {
            self.reply(ticket, reply);
        }
    }

    pub(super) fn unanswered_contexts(&self) -> impl Iterator<Item = ToAgent> {
        self.callers.iter().filter_map(|(&ticket, caller)| match caller.stage {
            Stage::AwaitingContext(job) => Some(ToAgent::Context { ticket, job }),
            Stage::Unheard | Stage::Answered => None,
        })
    }

    /// A job that waits for a slow agent is not hung.
    pub(super) fn excuse_waiting_jobs(&mut self) {
        for caller in self.callers.values() {
            let waiting =
                self.jobs.live.values_mut().find(|job| caller.stage == Stage::AwaitingContext(job.id));
            waiting.into_iter().for_each(Live::hear);
        }
    }

    /// None if the reply is the agent's to give.
    fn serve_request(&mut self, ticket: Ticket, request: Request) -> Option<Reply> {
        let Some(job) = self.jobs.with_token(request.token) else {
            return Some(Err("no running job has this token; the job may have ended".into()));
        };
        match request.call {
            Call::Heartbeat => job.hear(),
            Call::Ask(question) => return Some(job.ask(question).map(|()| String::new())),
            Call::NotStarted(reason) => job.refuse(&reason),
            Call::Context => {
                job.hear();
                let job = job.id;
                let frozen = self.agent().is_some_and(|agent| agent.unsent_bytes() > AGENT_BACKLOG_BYTES);
                if frozen || self.unanswered_contexts().count() >= CONTEXTS_AT_ONCE {
                    return Some(Err("too many requests are waiting for the agent; try again".into()));
                }
                self.callers.get_mut(&ticket)?.stage = Stage::AwaitingContext(job);
                self.agent()?.queue(&ToAgent::Context { ticket, job });
                return None;
            }
        }
        Some(Ok(String::new()))
    }

    fn reply(&mut self, ticket: Ticket, reply: &Reply) {
        if let Some(caller) = self.callers.get_mut(&ticket) {
            caller.stage = Stage::Answered;
            caller.connection.queue(reply);
            caller.connection.flush();
        }
    }
}
