//! What each name points at: an order-independent fold of edits.

mod apply;
mod check;
mod inventory;
mod publish;
mod scalesets;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::apply::{Applied, Change};
pub use self::inventory::{Inventory, Item, LazyInventory, NODE_TYPE};
use crate::model::definition::Kind;
use crate::model::edit::{Edit, Namespace, Part, SiteCopy, Subject, Value, Version};
use crate::model::grant::Scope;
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::model::record::Payload;

/// An edit that no other of its scope has replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub scope: Scope,
    pub version: Version,
    pub value: Value,
}

impl Edition {
    pub fn definition(&self) -> Option<(Kind, &Payload)> {
        match &self.value {
            Value::Defined { kind, body } => Some((*kind, body)),
            Value::Absent | Value::Switch { .. } => None,
        }
    }
}

/// The latest copy that the hubs have written for one site.
#[derive(Debug, Serialize, Deserialize)]
struct Published {
    site: Name,
    revision: u64,
    generation: u64,
    digest: [u8; 8],
    withdrawn: bool,
}

fn digest(version: &Version, value: &Value) -> [u8; 8] {
    Hash::for_purpose("copy", &(version, value)).prefix()
}

/// There is one for each target, so its lists have no spare room.
#[derive(Debug, Default, Serialize, Deserialize)]
struct History {
    editions: Box<[Edition]>,
    published: Box<[Published]>,
    /// On a node that is no hub: the copy for its own site.
    copy: Option<Box<Edition>>,
}

impl History {
    fn all(&self) -> impl Iterator<Item = &Edition> + Clone {
        self.editions.iter().chain(self.copy.as_deref())
    }

    /// Where the site's copy is in `published`, or else would be.
    fn place_of(&self, site: &Name) -> Result<usize, usize> {
        self.published.binary_search_by(|copy| copy.site.cmp(site))
    }

    fn published_at(&self, site: &Name) -> Option<&Published> {
        self.place_of(site).ok().map(|at| &self.published[at])
    }

    /// The editions that compete, among those whose scope is `visible`.
    fn heads(&self, visible: impl Fn(&Scope) -> bool + Copy) -> impl Iterator<Item = &Edition> {
        let all = self.all().filter(move |edition| visible(&edition.scope));
        all.clone().filter(move |edition| !all.clone().any(|other| other.version.replaces(&edition.version)))
    }

    /// The fixed rule by which one of several concurrent edits wins everywhere.
    fn winner(&self, visible: impl Fn(&Scope) -> bool + Copy) -> Option<&Edition> {
        self.heads(visible)
            .max_by_key(|edition| (edition.version.generation, &edition.value, &edition.version))
    }

    fn seen_from(&self, viewpoint: &Scope) -> Option<&Edition> {
        self.winner(|scope| scope.covers(viewpoint))
    }

    /// The generation of a site's copy whose original a restored hub has lost, unless both say that it is gone.
    fn lost_generation(&self) -> Option<u64> {
        let held = self.editions.iter().map(|edition| edition.version.generation).max();
        let copies = self.published.iter().filter(|copy| held.is_some() || !copy.withdrawn);
        copies.map(|copy| copy.generation).max().filter(|copied| Some(*copied) > held)
    }

    fn conflicts_at(&self, viewpoint: &Scope) -> bool {
        let mut values = self.heads(|scope| scope.covers(viewpoint)).map(|edition| &edition.value);
        values.next().is_some_and(|first| values.any(|value| value != first))
    }

    /// The first viewpoint that `viewer` answers for from which different edits compete.
    fn conflict(&self, viewer: &Scope) -> Option<&Scope> {
        self.all().nth(1)?;
        let mut viewpoints: Vec<_> = self.all().map(|edition| &edition.scope).collect();
        viewpoints.sort();
        viewpoints
            .into_iter()
            .find(|scope| (viewer.covers(scope) || scope.covers(viewer)) && self.conflicts_at(scope))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    #[serde(deserialize_with = "crate::model::codec::packed")]
    histories: BTreeMap<Subject, History>,
    /// The sites whose own edit a hub's has replaced, each with the generation that it must hear of.
    overruled: BTreeMap<Subject, BTreeMap<Name, u64>>,
    /// While there has never been a switch, a launch looks nothing up.
    has_switches: bool,
}

fn inserted<T>(mut list: Vec<T>, at: usize, item: T) -> Box<[T]> {
    list.reserve_exact(1);
    list.insert(at, item);
    list.into()
}

impl Catalog {
    fn history_mut(&mut self, subject: Subject) -> &mut History {
        self.has_switches |= subject.part != Part::Definition;
        self.histories.entry(subject).or_default()
    }

    pub(super) fn fold_edit(&mut self, scope: Scope, Edit { subject, version, value }: Edit) {
        let new = Edition { scope, version, value };
        let editions = &mut self.history_mut(subject.clone()).editions;
        let replaces = |a: &Edition, b: &Edition| a.scope.covers(&b.scope) && a.version.replaces(&b.version);
        if editions.iter().any(|old| *old == new || replaces(old, &new)) {
            return;
        }
        let (replaced, kept): (Vec<_>, _) =
            std::mem::take(editions).into_vec().into_iter().partition(|old| replaces(&new, old));
        let needs_copies = new.scope == Scope::Fleet && !subject.namespace.is_fleet_wide();
        let generation = new.version.generation;
        *editions = inserted(kept, 0, new);
        for site in replaced.iter().filter(|_| needs_copies).filter_map(|old| old.scope.site()) {
            self.overruled.entry(subject.clone()).or_default().insert(site.clone(), generation);
        }
    }

    pub(super) fn fold_copy(
        &mut self,
        site: &Name,
        SiteCopy { revision, edit }: SiteCopy,
        viewpoint: &Scope,
    ) {
        let Edit { subject, version, value } = edit;
        let history = self.history_mut(subject);
        let (generation, digest, withdrawn) =
            (version.generation, digest(&version, &value), value == Value::Absent);
        let new = Published { site: site.clone(), revision, generation, digest, withdrawn };
        match history.place_of(site) {
            Ok(at)
                if (history.published[at].revision, history.published[at].digest) >= (revision, digest) =>
            {
                return;
            }
            Ok(at) => history.published[at] = new,
            Err(at) => {
                history.published = inserted(std::mem::take(&mut history.published).into_vec(), at, new)
            }
        }
        if viewpoint.site() == Some(site) {
            history.copy = Some(Box::new(Edition { scope: Scope::Fleet, version, value }));
        }
    }

    /// Whether no edit of its scope has replaced it.
    pub(super) fn holds_edit(&self, scope: &Scope, edit: &Edit) -> bool {
        let mut editions =
            self.histories.get(&edit.subject).into_iter().flat_map(|history| &history.editions);
        editions.any(|it| (&it.scope, &it.version, &it.value) == (scope, &edit.version, &edit.value))
    }

    /// Whether it is the site's latest.
    pub(super) fn holds_copy(&self, site: &Name, SiteCopy { revision, edit }: &SiteCopy) -> bool {
        let latest = self.histories.get(&edit.subject).and_then(|history| history.published_at(site));
        latest.is_some_and(|it| (it.revision, it.digest) == (*revision, digest(&edit.version, &edit.value)))
    }

    pub fn current(&self, subject: &Subject, viewpoint: &Scope) -> Option<&Edition> {
        self.histories.get(subject)?.seen_from(viewpoint)
    }

    /// The definition that the name has from this viewpoint, unless it is deleted.
    pub fn definition(
        &self,
        namespace: Namespace,
        name: &Name,
        viewpoint: &Scope,
    ) -> Option<(Kind, &Payload)> {
        self.current(&Subject::definition(namespace, name), viewpoint)?.definition()
    }

    fn within(&self, namespace: Namespace) -> impl Iterator<Item = (&Subject, &History)> {
        let from = self.histories.range(Subject::definition(namespace, &Name::fixed(""))..);
        from.take_while(move |(subject, _)| subject.namespace == namespace)
    }

    fn definitions(&self, namespace: Namespace) -> impl Iterator<Item = (&Name, &History)> {
        let definitions = self.within(namespace).filter(|(subject, _)| subject.part == Part::Definition);
        definitions.map(|(subject, history)| (&subject.name, history))
    }

    /// What is defined from this viewpoint. The fleet's also shows what only a site has defined.
    pub fn list(&self, namespace: Namespace, viewpoint: &Scope) -> impl Iterator<Item = (&Name, &Edition)> {
        self.definitions(namespace).filter_map(move |(name, history)| {
            let defined = |edition: &&Edition| edition.definition().is_some();
            let elsewhere =
                || history.winner(|scope| viewpoint.covers(scope)).filter(|_| *viewpoint == Scope::Fleet);
            Some((
                name,
                history.seen_from(viewpoint).filter(defined).or_else(|| elsewhere().filter(defined))?,
            ))
        })
    }

    /// What holds from this viewpoint, deletions too.
    pub fn editions(
        &self,
        namespace: Namespace,
        viewpoint: &Scope,
    ) -> impl Iterator<Item = (&Name, &Edition)> {
        self.definitions(namespace)
            .filter_map(move |(name, history)| Some((name, history.seen_from(viewpoint)?)))
    }

    /// The sites at which an edit of their own holds.
    pub fn sites_overriding(&self, subject: &Subject) -> Vec<&Name> {
        let Some(history) = self.histories.get(subject) else { return Vec::new() };
        let holds = |edition: &&Edition| history.seen_from(&edition.scope) == Some(edition);
        history.editions.iter().filter(holds).filter_map(|edition| edition.scope.site()).collect()
    }

    pub fn is_active(&self, subject: impl FnOnce() -> Subject, viewpoint: &Scope) -> bool {
        let edition = self.has_switches.then(|| self.current(&subject(), viewpoint)).flatten();
        !matches!(edition, Some(Edition { value: Value::Switch { on: false, .. }, .. }))
    }

    pub(super) fn lost(&self) -> impl Iterator<Item = &Subject> {
        self.histories.iter().filter(|(_, history)| history.lost_generation().is_some()).map(|it| it.0)
    }

    /// Each name with concurrent edits, and where they compete.
    pub fn conflicts(&self, viewer: &Scope) -> impl Iterator<Item = (&Subject, &Scope)> {
        self.histories.iter().filter_map(|(subject, history)| Some((subject, history.conflict(viewer)?)))
    }
}
