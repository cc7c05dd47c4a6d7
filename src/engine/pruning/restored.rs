//! A node that was set back may hold runs that it has since finished and pruned, and that its peers have forgotten.
//! To send them one again would run it a second time.

use std::collections::BTreeSet;

use super::floors::Effort;
use crate::engine::Node;
use crate::engine::recovery::Hindrance;
use crate::engine::tasking::Tier;
use crate::model::id::RunId;
use crate::model::record::Record;
use crate::model::stream::{Audience, Position, StreamId};

impl Node {
    /// Whether any floor that this node has forgotten has had its chance to come back. A copy that yields would
    /// drop the original's orders, whose plans it lacks.
    pub(super) fn may_prune(&self, audience: &Audience) -> bool {
        !matches!(self.known.hindrance(None), Some(Hindrance::SetBack | Hindrance::Twin))
            && self.is_refilled(audience)
    }

    /// The runs that this hub holds, although the stream's floors show that it had retired them.
    fn retired_unawares(&self, id: &StreamId) -> BTreeSet<RunId> {
        let (known, mut runs) = (&self.known, BTreeSet::new());
        let is_own = id.author == known.me.key && matches!(id.audience, Audience::Orders(_));
        let set_back_at = known.recovery.set_back_at().filter(|_| is_own && known.me.seat.is_hub());
        let Some(stream) = set_back_at.and(known.streams.get(id)) else { return runs };
        for floor in stream.floor_marks().positions() {
            let swept = Position { count: stream.swept.count(floor.incarnation), ..floor };
            known.shelf.spans(id, swept, &mut |span| {
                for envelope in span.records.iter().filter(|it| Some(it.at) <= set_back_at) {
                    if let Some(Record::Order(order)) = Record::open(envelope) {
                        runs.insert(RunId::derive(&id.author, &order.nonce));
                    }
                }
                span.end().count < floor.count
            });
        }
        runs.retain(|run| {
            self.runs.tier(*run) == Some(Tier::Origin) && self.runs.has_withdrawn_orders(*run, id, known)
        });
        runs
    }

    /// Their plans must go before their orders, or those would look as if they had yet to be given.
    /// True if the stream can be swept now.
    pub(super) fn retire_again(&mut self, id: &StreamId) -> bool {
        let runs = self.retired_unawares(id);
        if !runs.is_empty() {
            self.prune(&StreamId { audience: Audience::Hubs, author: id.author }, &runs, Effort::Forced);
        }
        runs.is_empty()
    }
}
