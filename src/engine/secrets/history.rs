//! What the records say of one secret at one site, in whatever order they came.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::grant::Scope;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::secret::{Edition, Sealed, SealedValue, Secret, SecretKey};
use crate::model::time::WallTime;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Setting {
    pub author: PublicKey,
    pub at: WallTime,
    /// Absent: it is deleted.
    pub value: Option<SealedValue>,
}

/// Who wrote a key. An edge's counts only for its own edition, or it could keep a mate from getting a real one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Sealer {
    Hub(PublicKey),
    Edge(PublicKey),
}

impl Sealer {
    fn new(author: PublicKey, scope: &Scope) -> Self {
        if *scope == Scope::Fleet { Self::Hub(author) } else { Self::Edge(author) }
    }
}

/// That of the site's edges, and that of a hub there.
pub fn viewpoints(site: &Name) -> [Scope; 2] {
    [Scope::Site(site.clone()), Scope::Fleet]
}

/// The low bits of a generation or a local count number the changes. Those above say when one of their writers was
/// last set back, so that its next change passes those that it has forgotten, and can still be told from them.
const CHANGE_BITS: u32 = 22;

fn changes(count: u64) -> u64 {
    count % (1 << CHANGE_BITS)
}

fn follows(later: u64, earlier: u64) -> bool {
    later > earlier && changes(later) > changes(earlier)
}

/// Above the count of each edition that a node which was set back at this time has lost.
pub fn least_count(set_back_at: Option<WallTime>) -> u64 {
    set_back_at.map_or(0, |at| at.0.min(u64::MAX >> CHANGE_BITS) << CHANGE_BITS)
}

impl Edition {
    /// The part that its writer has raised.
    fn count(&self) -> u64 {
        if self.local == 0 { self.generation } else { self.local }
    }

    /// Both are by hubs, or by edges within one generation.
    fn competes_with(&self, other: &Self) -> bool {
        match (self.local, other.local) {
            (0, other) | (other, 0) => other == 0,
            _ => self.generation == other.generation,
        }
    }
}

/// It has only what nothing has replaced.
#[derive(Default, Serialize, Deserialize)]
pub struct History {
    settings: BTreeMap<Edition, Setting>,
    /// By edition and holder. They may arrive before their edition.
    keys: BTreeMap<(Edition, PublicKey), BTreeMap<Sealer, Sealed>>,
}

impl History {
    /// Only hubs raise it, so no edge can put its own edition out of their reach.
    fn generation(&self) -> u64 {
        self.settings.keys().rfind(|it| it.local == 0).map_or(0, |it| it.generation)
    }

    fn is_replaced(&self, edition: &Edition) -> bool {
        let is_later = |it: &Edition| it.competes_with(edition) && follows(it.count(), edition.count());
        (edition.local > 0 && edition.generation < self.generation()) || self.settings.keys().any(is_later)
    }

    pub fn fold_secret(&mut self, secret: Secret, author: PublicKey, scope: &Scope, at: WallTime) {
        let Secret { edition, value, .. } = secret;
        let setting = Setting { author, at, value };
        if (*scope == Scope::Fleet) != (edition.local == 0) || self.settings.get(&edition) > Some(&setting) {
            return;
        }
        self.settings.insert(edition, setting);
        let editions = self.settings.keys().chain(self.keys.keys().map(|(edition, _)| edition));
        let replaced: Vec<Edition> = editions.copied().filter(|it| self.is_replaced(it)).collect();
        self.settings.retain(|edition, _| !replaced.contains(edition));
        self.keys.retain(|(edition, _), _| !replaced.contains(edition));
    }

    pub fn fold_key(&mut self, key: SecretKey, author: PublicKey, scope: &Scope) {
        if !self.is_replaced(&key.edition) {
            let copies = self.keys.entry((key.edition, key.holder)).or_default();
            let kept = copies.entry(Sealer::new(author, scope)).or_insert_with(|| key.sealed.clone());
            *kept = key.sealed.max(kept.clone());
        }
    }

    /// Whether the record still matters.
    pub fn holds(&self, edition: &Edition) -> bool {
        !self.is_replaced(edition)
    }

    /// The highest first. A hub takes nothing from an edge.
    fn seen_from(&self, scope: &Scope) -> impl Iterator<Item = (&Edition, &Setting)> {
        let (generation, is_hub) = (self.generation(), *scope == Scope::Fleet);
        let counts = move |it: &Edition| it.generation == generation && !(is_hub && it.local > 0);
        self.settings.iter().rev().filter(move |(edition, _)| counts(edition))
    }

    /// `None` if it is deleted, or was never set.
    pub fn current(&self, scope: &Scope) -> Option<(&Edition, &Setting, &SealedValue)> {
        let (edition, setting) = self.seen_from(scope).next()?;
        Some((edition, setting, setting.value.as_ref()?))
    }

    /// The values that some node may use: an edge's, and a hub's.
    pub fn in_force(
        &self,
        site: &Name,
    ) -> impl Iterator<Item = (&Edition, &Setting, &SealedValue)> + use<'_> {
        let [for_edges, for_hubs] = viewpoints(site).map(|scope| self.current(&scope));
        for_edges.filter(|(edition, ..)| edition.local > 0).into_iter().chain(for_hubs)
    }

    /// Whether two nodes changed it, each unaware of the other. What a node has forgotten of its own does not count.
    pub fn has_conflict(&self, scope: &Scope) -> bool {
        let Some((winner, won)) = self.seen_from(scope).next() else { return false };
        let mut losers = self.settings.iter().filter(|(it, _)| *it != winner && it.competes_with(winner));
        losers.any(|(loser, lost)| loser.count() == winner.count() || lost.author != won.author)
    }

    fn last(&self, scope: &Scope) -> Edition {
        self.seen_from(scope).next().map(|(edition, _)| *edition).unwrap_or_default()
    }

    /// Of the editions that a node of this scope would replace, the part that it raises.
    fn counts(&self, scope: &Scope) -> impl Iterator<Item = u64> {
        let next = Edition { local: u64::from(*scope != Scope::Fleet), ..self.last(scope) };
        self.settings.keys().filter(move |it| it.competes_with(&next)).map(Edition::count)
    }

    pub fn count(&self, scope: &Scope) -> u64 {
        self.counts(scope).max().unwrap_or(0)
    }

    /// The edition that replaces all that holds within the scope, and passes all that counts less than `least`.
    pub fn next(&self, scope: &Scope, least: u64, lock: [u8; 32]) -> Edition {
        let (highest, most) = (self.count(scope).max(least), self.counts(scope).map(changes).max());
        let count = (highest - changes(highest)).saturating_add(most.unwrap_or(0) + 1);
        match scope {
            Scope::Fleet => Edition { generation: count, local: 0, lock },
            Scope::Site(_) => Edition { local: count, lock, ..self.last(scope) },
        }
    }

    pub fn keys_for(&self, edition: &Edition, holder: &PublicKey) -> impl Iterator<Item = &Sealed> {
        let author = self.settings.get(edition).map(|setting| Sealer::Edge(setting.author));
        let copies = self.keys.get(&(*edition, *holder)).into_iter().flatten();
        copies.filter(move |(by, _)| matches!(by, Sealer::Hub(_)) || Some(**by) == author).map(|(_, key)| key)
    }

    pub fn is_sealed_to(&self, edition: &Edition, holder: &PublicKey) -> bool {
        self.keys_for(edition, holder).next().is_some()
    }

    pub fn holders(&self, edition: &Edition) -> impl Iterator<Item = &PublicKey> {
        let keys = self.keys.range((*edition, PublicKey::LOWEST)..=(*edition, PublicKey::HIGHEST));
        keys.map(|((_, holder), _)| holder).filter(|holder| self.is_sealed_to(edition, holder))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::codec;

    /// Whether it is a key, its author (0 is the hub), and its edition.
    type Written = (bool, u8, u64, u64, u8);

    fn folded(records: &[Written]) -> History {
        let (mut history, name) = (History::default(), Name::fixed("shop"));
        for &(is_key, author, generation, local, lock) in records {
            let scope = if author == 0 { Scope::Fleet } else { Scope::Site(name.clone()) };
            let (edition, author) =
                (Edition { generation, local, lock: [lock; 32] }, PublicKey([author; 32]));
            let (name, sealed) = (name.clone(), Sealed { encapsulated: author.0, bytes: "".into() });
            if is_key {
                history.fold_key(
                    SecretKey { name, edition, holder: PublicKey([9; 32]), sealed },
                    author,
                    &scope,
                );
            } else {
                let value = Some(SealedValue { tag: [0; 16], sealed });
                history.fold_secret(Secret { name, edition, value }, author, &scope, WallTime(0));
            }
        }
        history
    }

    /// Some are of a writer that was set back.
    fn count() -> impl Strategy<Value = u64> {
        (0..2_u64, 0..3_u64).prop_map(|(set_back, changes)| (set_back << CHANGE_BITS) + changes)
    }

    proptest! {
        #[test]
        fn the_order_of_the_records_does_not_matter(
            (records, shuffled) in prop::collection::vec((any::<bool>(), 0..3_u8, count(), count(), 0..2_u8), 0..16)
                .prop_flat_map(|records| (Just(records.clone()), Just(records).prop_shuffle()))
        ) {
            prop_assert_eq!(codec::encode(&folded(&records)), codec::encode(&folded(&shuffled)));
        }
    }

    #[test]
    fn an_edge_can_neither_outbid_a_hub_nor_speak_for_one() {
        let site = Scope::Site(Name::fixed("shop"));
        let forged = [(false, 1, 9, 0, 0), (false, 1, u64::MAX, 1, 0), (false, 1, 1, u64::MAX, 0)];
        let history = folded(&[&forged[..], &[(false, 0, 1, 0, 0)]].concat());
        assert_eq!(history.current(&Scope::Fleet).unwrap().1.author, PublicKey([0; 32]));
        let next = history.next(&Scope::Fleet, 0, [0; 32]);
        let history =
            folded(&[&forged[..], &[(false, 0, next.generation, 0, 0), (true, 1, 2, 0, 0)]].concat());
        assert_eq!(*history.current(&site).unwrap().0, next);
        assert_eq!(history.holders(&next).count(), 0);
    }
}
