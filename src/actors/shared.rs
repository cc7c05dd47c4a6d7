//! What the tasks around the evaluator share: the node's identity, its disk, and the way to the engine.

use std::io;
use std::sync::Arc;

use actix::Addr;
use anyhow::Context;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use super::deeds::Deed;
use super::evaluator::{Call, Evaluator};
use super::remote::Guest;
use super::site::Competitor;
use super::{Ending, Lifeline};
use crate::engine::Node;
use crate::engine::authority::{REVOKED, Revocations};
use crate::engine::effect::Gap;
use crate::engine::replication::checkpoint::Packer;
use crate::model::frame::PackedSpan;
use crate::model::grant::{Grant, Identity};
use crate::model::id::Hash;
use crate::runner::Folder;
use crate::store::depot::Depot;
use crate::store::{Reader, StoreError};

const STOPPING: &str = "the agent is stopping";

pub struct Shared {
    pub identity: Identity,
    pub revocations: watch::Receiver<Arc<Revocations>>,
    pub reader: Reader,
    pub depot: Depot,
    pub jobs: Folder,
    pub evaluator: Addr<Evaluator>,
    pub competitor: Addr<Competitor>,
    /// Leads to the admin actor.
    pub guests: mpsc::Sender<Guest>,
    /// Room for what peers have sent, on its way to the journal.
    pub deliveries: Arc<Semaphore>,
    pub traffic: super::traffic::Traffic,
    pub passes: Arc<crate::home::Passes>,
    /// Where the console is served, if it is.
    pub console: Option<crate::admin::views::Console>,
    pub lifeline: Lifeline,
}

impl Shared {
    pub fn check_standing(&self, grant: &Grant) -> anyhow::Result<()> {
        anyhow::ensure!(!self.revocations.borrow().bars(grant), REVOKED);
        Ok(())
    }

    /// Fails as soon as the grant is revoked, and never returns otherwise.
    pub async fn while_standing(&self, grant: &Grant) -> anyhow::Result<()> {
        if self.revocations.clone().wait_for(|it| it.bars(grant)).await.is_err() {
            std::future::pending::<()>().await;
        }
        self.check_standing(grant)
    }

    /// Calls the engine in a turn of its own. The answer comes once that turn is durable.
    pub fn tell<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (to, answer) = oneshot::channel();
        self.evaluator.do_send(Call(Box::new(move |node| {
            let answer = call(node);
            Deed::then(move || drop(to.send(answer)))
        })));
        answer
    }

    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.tell(call).await.context(STOPPING)
    }

    /// Like `call`, for an answer that acknowledges nothing. It does not wait for the journal, which may have stalled.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (to, answer) = oneshot::channel();
        self.tell(move |node| drop(to.send(look(node))));
        answer.await.context(STOPPING)
    }

    pub fn blocking_call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.tell(call).blocking_recv().context(STOPPING)
    }

    /// A store that cannot be read is the agent's trouble, and not only the reader's.
    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T, StoreError>) -> anyhow::Result<T> {
        read(&self.reader).map_err(|error| {
            self.lifeline.end(Ending::Store(error));
            anyhow::anyhow!("this node cannot read its store")
        })
    }

    /// An artifact that is missing or has been changed is fetched again.
    pub fn or_lost<T>(&self, content: Hash, opened: io::Result<T>) -> io::Result<T> {
        opened.inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) {
                tracing::warn!("the artifact {content:.12} is lost: {error}");
                self.tell(move |node| node.handle_artifact_lost(content));
            }
        })
    }

    /// One turn's worth of the gap, and the count at which that ends.
    pub fn pack(&self, gap: &Gap) -> anyhow::Result<(Vec<PackedSpan>, u64)> {
        let mut packer = Packer::new(&self.identity.fleet, &self.identity.key, gap);
        self.read(|reader| reader.spans(&gap.stream, gap.after, |span| packer.take(span)))?;
        Ok(packer.finish())
    }
}
