//! When a revocation voids what has been folded, the node folds its whole journal again with the revocation in hand.
//!
//! So no view needs a way to undo a record, and each ends as it would have had the revocation come first.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{Node, Shelf};
use crate::model::frame::Item;

#[derive(Default, Serialize, Deserialize)]
pub struct Refolding {
    pub(super) due: bool,
    under_way: bool,
    /// A revocation, or more of a revoked node's streams, has come since the last poll.
    #[serde(skip)]
    pub(in crate::engine) revoked_news: bool,
}

impl Refolding {
    /// State that is saved meanwhile reflects only a part of the journal.
    pub(in crate::engine) fn is_under_way(&self) -> bool {
        self.under_way
    }
}

impl Node {
    /// While it does, it decides nothing. Once its last batch is durable, the driver calls `refold`.
    pub fn needs_refolding(&self) -> bool {
        self.refolding.due
    }

    /// `replay_all` must `replay` the whole journal, and may save `pieces` as it goes. Connections and jobs stay.
    pub fn refold(&mut self, shelf: Box<dyn Shelf>, replay_all: impl FnOnce(&mut Self)) {
        let blank = Self::new(self.identity.clone(), self.settings.clone(), shelf);
        let mut old = std::mem::replace(self, blank);
        let (known, members) = (&old.known, &mut self.known.members);
        let standing = known.members.revocations.standing(|at| known.counts(&at.stream, at.position));
        (members.revocations, members.revision) = (Arc::new(standing), known.members.revision);
        members.review();
        let holds_less = known.streams.iter().any(|(id, stream)| known.has_void_floor(id, stream));
        let had_plans: Vec<_> = old.runs.loaded().filter(|run| run.live.is_ok()).map(|run| run.id).collect();
        self.runs.supersede(old.runs);
        (self.incarnation, self.minted, self.known.boot) = (old.incarnation, old.minted, known.boot);
        self.refolding.under_way = true;
        self.forget_saved();

        replay_all(self);

        (self.refolding.under_way, self.refolding.revoked_news) = (false, true);
        for member in old.known.members.ever() {
            member.heard.into_iter().for_each(|at| self.known.members.note_heard(&member.grant.key, at));
        }
        (self.known.now, self.known.artifacts) = (old.known.now, old.known.artifacts);
        (self.peers, self.supervision, self.batch) = (old.peers, old.supervision, old.batch);
        self.known.recovery = old.known.recovery;
        std::mem::swap(&mut self.site.claims, &mut old.site.claims);
        std::mem::swap(&mut self.site.serving, &mut old.site.serving);
        (self.known.artifacts.review, self.unsaved) = (true, true);
        old.known.blobs.wanted().iter().for_each(|hash| self.review_item(Item::Blob(*hash)));
        self.reconsider_everything();
        self.stop_void_jobs(&had_plans);
        if holds_less {
            self.close_all("it must tell its peers afresh what it holds");
        }
    }
}
