//! The values that revoked nodes had.
//!
//! Hubs write them down, since one may still hold at another site after it has been changed at the revoked node's.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{Known, Node};
use crate::model::id::PublicKey;
use crate::model::record::Record;
use crate::model::secret::{Exposure, ValueTag};
use crate::model::stream::Audience;

impl Known {
    /// A node that has only been replaced is dead, and not in other hands.
    fn is_in_other_hands(&self, key: &PublicKey) -> bool {
        let revoked = self.members.get(key).filter(|member| member.revoked);
        revoked.is_some_and(|member| !self.members.revocations().is_merely_dead(&member.grant))
    }

    /// Those that the keys of the values in force show.
    fn plain_exposures(&self) -> impl Iterator<Item = Exposure> {
        let values = self
            .histories()
            .flat_map(|(site, _, history)| history.in_force(site).map(move |it| (history, it)));
        values.flat_map(move |(history, (edition, setting, value))| {
            let holders = history
                .holders(edition)
                .chain([&setting.author])
                .filter(|holder| self.is_in_other_hands(holder));
            holders.map(|holder| Exposure { tag: value.tag, holder: *holder })
        })
    }

    pub(super) fn exposures(&self) -> BTreeMap<ValueTag, BTreeSet<PublicKey>> {
        let mut exposures: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for Exposure { tag, holder } in self.plain_exposures().chain(self.secrets.exposed.iter().copied()) {
            exposures.entry(tag).or_default().insert(holder);
        }
        exposures
    }
}

impl Node {
    pub(in crate::engine) fn fold_exposure(&mut self, exposure: Exposure) {
        self.known.secrets.unsaved |= self.known.secrets.exposed.insert(exposure);
    }

    pub(super) fn record_exposures(&mut self) {
        if self.known.me.seat.is_hub() && self.known.members.retired().next().is_some() {
            let news = self.known.plain_exposures().filter(|it| !self.known.secrets.exposed.contains(it));
            for exposure in news.collect::<BTreeSet<_>>() {
                self.write(Audience::Hubs, Record::Exposed(exposure));
            }
        }
    }
}
