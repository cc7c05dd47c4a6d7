//! The runner's side of its talk with agents.

use std::io;

use super::connection::{Connection, Ticket};
use super::{AGENTS_AT_ONCE, Server};
use crate::model::job::Exit;
use crate::runner::protocol::{MESSAGE_BYTES, Settings, ToAgent, ToRunner, VERSION};

impl Server {
    pub(super) fn accept_agent(&mut self) -> io::Result<()> {
        let Some(connection) = Connection::accept(&self.agent_listener, MESSAGE_BYTES) else { return Ok(()) };
        if self.agents.len() >= AGENTS_AT_ONCE
            && let Some(oldest) = self.agents.keys().copied().find(|ticket| Some(*ticket) != self.attached)
        {
            self.agents.remove(&oldest);
        }
        let ticket = self.next_ticket();
        self.agents.insert(ticket, connection);
        self.hear_agent(ticket)
    }

    pub(super) fn hear_agent(&mut self, ticket: Ticket) -> io::Result<()> {
        if !self.agents.get_mut(&ticket).is_some_and(Connection::fill) {
            self.agents.remove(&ticket);
        }
        let Some(connection) = self.agents.get_mut(&ticket) else { return Ok(()) };
        let mut messages: Vec<io::Result<ToRunner>> = Vec::new();
        while messages.last().is_none_or(Result::is_ok)
            && let Some(message) = connection.take().transpose()
        {
            messages.push(message);
        }
        for message in messages {
            let attached = self.attached == Some(ticket);
            match message {
                Ok(ToRunner::Attach { settings, .. }) if !attached => self.attach(ticket, settings),
                Ok(ToRunner::Spawn(job)) if attached => match (self.jobs.has(job.id), self.terminating) {
                    (true, _) => {}
                    (false, true) => self.jobs.refuse(job.id, "the runner was shutting down".into()),
                    (false, false) => self.jobs.spawn(&job),
                },
                Ok(ToRunner::Stop(id)) if attached => self.jobs.end(&Exit::Stopped, |job| job == id),
                Ok(ToRunner::Forget(id)) if attached => drop(self.jobs.results.remove(&id)),
                Ok(ToRunner::Context { ticket, reply }) if attached => self.answer_context(ticket, &reply),
                Ok(_) | Err(_) => {
                    self.agents.remove(&ticket);
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn agent(&mut self) -> Option<&mut Connection> {
        self.agents.get_mut(&self.attached?)
    }

    /// Brings jobs up to date, and sends the agent what is new.
    pub(super) fn report(&mut self) -> io::Result<()> {
        self.jobs.settle()?;
        let unreported = self.jobs.unreported.drain(..);
        if let Some(agent) = self.attached.and_then(|ticket| self.agents.get_mut(&ticket)) {
            for result in unreported.filter_map(|id| self.jobs.results.get(&id)) {
                agent.queue(&ToAgent::Ended(result.clone()));
            }
            agent.flush();
        }
        Ok(())
    }

    fn attach(&mut self, ticket: Ticket, settings: Settings) {
        // Every earlier connection goes, with whatever it has buffered: even an `Attach` there is a dead agent's.
        self.agents.retain(|other, _| *other >= ticket);
        self.attached = Some(ticket);
        self.wait_until = None;
        self.jobs.configure(settings);
        self.jobs.unreported.clear();
        let greeting = ToAgent::Attached {
            version: VERSION,
            runner: self.id,
            running: self.jobs.live.values().map(|job| job.id).collect(),
            ended: self.jobs.results.values().cloned().collect(),
        };
        let questions: Vec<_> = self.unanswered_contexts().collect();
        if let Some(agent) = self.agent() {
            [greeting].iter().chain(&questions).for_each(|message| agent.queue(message));
        }
    }
}
