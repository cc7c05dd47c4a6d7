//! A site's proofs that it has had what its own records name. Without one, nobody hands it the item.

use super::Node;
use crate::model::grant::Role;
use crate::model::id::Proof;
use crate::model::record::Record;
use crate::model::stream::{Audience, Location};

/// A record is written again for as long as one of its proofs matters.
const PROOFS_PER_RECORD: usize = 256;

impl Node {
    /// Also for a blob that only a hub's records led to until they were pruned.
    pub(super) fn prove_possession(&mut self) {
        let unproven = self.known.blobs.take_unproven();
        let (blobs, seat) = (&self.known.blobs, &self.known.me.seat);
        let owed = unproven.iter().filter(|hash| {
            seat.role == Role::Edge
                && blobs.is_named_by(hash, &seat.site)
                && !blobs.is_open_to(hash, &seat.site)
        });
        let proofs: Vec<Proof> = owed
            .filter_map(|hash| blobs.read(hash, &*self.known.shelf))
            .map(|bytes| Proof::of(&bytes))
            .collect();
        self.prove(&proofs);
    }

    pub(super) fn prove(&mut self, proofs: &[Proof]) {
        for part in proofs.chunks(PROOFS_PER_RECORD) {
            self.write(Audience::Orders(self.known.me.seat.site.clone()), Record::Possession(part.to_vec()));
        }
    }

    pub(super) fn fold_possession(&mut self, proofs: &[Proof], at: &Location) {
        proofs.iter().for_each(|proof| self.known.blobs.note_proven(proof.hash(), at));
    }
}
