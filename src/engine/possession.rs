//! A site's proofs that it has had what its own records name. Without one, nobody hands it the item.

use std::collections::BTreeSet;

use super::Node;
use crate::model::grant::Role;
use crate::model::id::{Hash, Proof};
use crate::model::record::Record;
use crate::model::stream::{Audience, Location, StreamId};

/// A record is written again for as long as one of its proofs matters.
const PROOFS_PER_RECORD: usize = 256;

impl Node {
    /// Also for a blob that a hub's record leads to. The site may lose its disk before it hears that this is pruned.
    pub(super) fn prove_possession(&mut self) {
        let mut owed = self.known.blobs.take_unproven();
        let (blobs, site) = (&self.known.blobs, &self.known.me.seat.site);
        owed.retain(|hash| {
            blobs.is_named_by(hash, site)
                && !blobs.is_proven(hash, StreamId::all_for(Audience::Orders(site.clone())))
        });
        self.prove_held(owed);
    }

    /// Ahead of a run and in its stream, so that whoever has the run can hand its definitions back to the site.
    pub(super) fn prove_definitions(&mut self, definitions: impl Iterator<Item = Hash>) {
        let (blobs, me) = (&self.known.blobs, &self.known.me);
        let own = StreamId { audience: Audience::Orders(me.seat.site.clone()), author: me.key };
        let is_owed =
            |hash: &Hash| me.seat.role == Role::Edge && !blobs.is_proven(hash, own.clone()..=own.clone());
        let definitions: BTreeSet<Hash> = definitions.filter(is_owed).collect();
        if !definitions.is_empty() {
            let with_files = blobs.reachable(|_, _| false, &definitions);
            self.prove_held(with_files.into_iter().filter(is_owed).collect());
        }
    }

    fn prove_held(&mut self, hashes: BTreeSet<Hash>) {
        let known = &self.known;
        if known.me.seat.role == Role::Edge {
            let held = hashes.iter().filter_map(|hash| known.blobs.read(hash, &*known.shelf));
            self.prove(&held.map(|bytes| Proof::of(&bytes)).collect::<Vec<_>>());
        }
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
