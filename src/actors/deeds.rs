//! What happens once a batch is durable. It runs on the journal's thread, which saves each job a hop.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use actix::Addr;
use anyhow::Context;

use super::evaluator::FromRunner;
use super::peer::{Peer, ToPeer};
use super::shared::Shared;
use super::watchdog::Guard;
use crate::engine::effect::{JobEffect, PeerEffect};
use crate::model::definition::File;
use crate::model::id::{Hash, RunId};
use crate::model::job::{Exit, Job, JobResult};
use crate::runner::Sender;
use crate::runner::protocol::ToRunner;

/// Past this, the runs whose files are in place are forgotten, and looked at again when next needed.
const DELIVERIES_REMEMBERED: usize = 1024;

pub enum Deed {
    /// Later jobs go to this runner.
    Attach(Sender),
    Job(JobEffect),
    Runner(ToRunner),
    DropArtifact(Hash),
    Peer(Addr<Peer>, PeerEffect),
    /// Sends a reply, or drops what others wait for.
    Then(Box<dyn FnOnce() + Send>),
}

impl Deed {
    pub fn then(action: impl FnOnce() + Send + 'static) -> Self {
        Self::Then(Box::new(action))
    }
}

pub struct Doer {
    shared: Arc<Shared>,
    runner: Option<Sender>,
    delivered: BTreeSet<RunId>,
    _guard: Guard,
}

impl Doer {
    pub fn new(shared: Arc<Shared>) -> Self {
        let guard = shared.lifeline.guard("journal's thread");
        Self { shared, runner: None, delivered: BTreeSet::new(), _guard: guard }
    }

    /// The runner hears first, and in one write.
    pub fn carry_out(&mut self, group: Vec<Vec<Deed>>) {
        let (mut messages, mut rest) = (Vec::new(), Vec::new());
        for deed in group.into_iter().flatten() {
            match deed {
                Deed::Attach(sender) => {
                    self.send(&mut messages);
                    self.runner = Some(sender);
                }
                Deed::Job(JobEffect::Launch { job, files, artifacts }) => {
                    match self.prepare(&job, &files, &artifacts) {
                        Ok(()) => messages.push(ToRunner::Spawn(job)),
                        Err(error) => {
                            let result = JobResult::bare(job.id, Exit::NotStarted(format!("{error:#}")));
                            self.shared.evaluator.do_send(FromRunner::Ended(vec![result]));
                        }
                    }
                }
                Deed::DropArtifact(content) => self.shared.depot.remove(&content),
                Deed::Job(JobEffect::Stop(job)) => messages.push(ToRunner::Stop(job)),
                Deed::Job(JobEffect::Forget(job)) => messages.push(ToRunner::Forget(job)),
                Deed::Runner(message) => messages.push(message),
                Deed::Peer(..) | Deed::Then(_) => rest.push(deed),
            }
        }
        self.send(&mut messages);
        for deed in rest {
            match deed {
                Deed::Peer(peer, effect) => peer.do_send(ToPeer(effect)),
                Deed::Then(action) => action(),
                Deed::Attach(_) | Deed::Job(_) | Deed::Runner(_) | Deed::DropArtifact(_) => {}
            }
        }
    }

    fn send(&self, messages: &mut Vec<ToRunner>) {
        if let Some(runner) = self.runner.as_ref().filter(|_| !messages.is_empty()) {
            runner.send(messages);
        }
        messages.clear();
    }

    fn prepare(&mut self, job: &Job, files: &[File], artifacts: &[Hash]) -> anyhow::Result<()> {
        for content in artifacts {
            let opened = self.shared.or_lost(*content, self.shared.depot.open(content));
            opened.context("an artifact has to be fetched again")?;
        }
        let run = job.id.run;
        if !files.is_empty() && !self.delivered.contains(&run) {
            files.iter().try_for_each(|file| self.shared.deliver(run, file))?;
            if self.delivered.len() >= DELIVERIES_REMEMBERED {
                self.delivered.clear();
            }
            self.delivered.insert(run);
        }
        Ok(())
    }
}

impl Shared {
    /// A file that is there is whole, even after a power cut. It is left alone, since a step may have changed it.
    pub fn deliver(&self, run: RunId, file: &File) -> anyhow::Result<()> {
        let write = || {
            let place = self.jobs.place(run, &file.path)?;
            let Some(path) = place.filter(|path| path.symlink_metadata().is_err()) else { return Ok(()) };
            let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            draft.write_all(&self.reader.blob(&file.content)?.context("it is not in the journal")?)?;
            draft.as_file().set_permissions(Permissions::from_mode(if file.executable {
                0o755
            } else {
                0o644
            }))?;
            draft.as_file().sync_data()?;
            draft.persist(&path)?;
            anyhow::Ok(())
        };
        write().with_context(|| {
            format!("the file `{}` could not be put in the working folder", file.path.as_str())
        })
    }
}
