//! The evaluator's part in a revocation.

use std::sync::Arc;

use super::Evaluator;
use crate::actors::shelf::{StoreShelf, or_halt};

impl Evaluator {
    /// For the connections that must not wait for the disk.
    pub(super) fn tell_of_revocations(&self) {
        let current = self.node.known().members.revocations();
        self.setup
            .revocations
            .send_if_modified(|told| !Arc::ptr_eq(&std::mem::replace(told, Arc::clone(current)), current));
    }

    /// Whether it did.
    pub(super) fn refold_if_due(&mut self) -> bool {
        let Some(committer) = self.committer.as_ref().filter(|_| self.node.needs_refolding()) else {
            return false;
        };
        tracing::info!("a revocation has made records void, so the journal is read again");
        let (reader, lifeline) = (&self.setup.reader, &self.lifeline);
        let shelf = Box::new(StoreShelf(reader.clone(), lifeline.clone()));
        self.node.refold(shelf, |node| or_halt(committer.replay_all(reader, node), lifeline));
        self.awaited.iter().for_each(|(awaited, _)| self.node.load_run(awaited.run()));
        true
    }
}
