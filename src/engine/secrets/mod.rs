//! Secrets: setting them, sealing them to each node that may use them, and opening this node's own.
//!
//! A site's secret is sealed to its edges, and to every hub, so that any hub can seal it to a node that joins.

mod exposure;
mod history;
mod seal;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::history::{History, least_count, viewpoints};
use self::seal::{Binding, Derived};
pub use self::views::{SecretChange, SecretView};
use super::catalog::Change;
use super::{Known, Node, Refusal};
use crate::model::grant::{Grant, Role, Scope, seal_key};
use crate::model::id::PublicKey;
use crate::model::job::JobSecret;
use crate::model::limits::SECRETS_PER_SITE;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::secret::{Edition, Exposure, Plain, SealedValue, Secret, SecretKey, variable};
use crate::model::stream::{Audience, StreamId};
use crate::model::time::WallTime;

#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    /// By site, and then by name.
    sites: BTreeMap<Name, BTreeMap<Name, History>>,
    exposed: BTreeSet<Exposure>,
    #[serde(skip)]
    pub opened: Opened,
    /// The sites at which a node may lack a key, or a revoked one may have one.
    #[serde(skip)]
    due: BTreeSet<Name>,
    /// Those that are due again once more of their orders is cleared.
    #[serde(skip)]
    deferred: BTreeSet<Name>,
    #[serde(skip)]
    pub(super) unsaved: bool,
}

/// What this node's jobs may be given. It is only ever in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Opened {
    by_name: BTreeMap<Name, Plain>,
    /// Under `run FILE`, from the command's environment.
    by_variable: BTreeMap<String, Plain>,
}

impl Opened {
    fn get(&self, name: &Name) -> Option<&Plain> {
        self.by_name.get(name).or_else(|| self.by_variable.get(&variable(name)))
    }

    pub fn first_missing<'a>(&self, names: &'a [Name]) -> Option<&'a Name> {
        names.iter().find(|name| self.get(name).is_none())
    }

    pub fn for_job(&self, name: &Name, given: bool) -> JobSecret {
        JobSecret { name: name.clone(), value: self.get(name).cloned(), given }
    }
}

impl Secrets {
    fn history(&self, site: &Name, name: &Name) -> Option<&History> {
        self.sites.get(site)?.get(name)
    }

    /// Whether a record of this edition still matters.
    pub(super) fn holds(&self, site: &Name, name: &Name, edition: &Edition) -> bool {
        self.history(site, name).is_some_and(|history| history.holds(edition))
    }

    pub(in crate::engine) fn review_all(&mut self) {
        self.due = self.sites.keys().cloned().collect();
    }

    pub(super) fn note_cleared(&mut self, stream: &StreamId) {
        if let Audience::Orders(site) = &stream.audience {
            self.due.extend(self.deferred.take(site));
        }
    }

    pub(super) fn note_new_member(&mut self, grant: &Grant) {
        let concerned = self.sites.keys().filter(|site| grant.seat.is_hub() || **site == grant.seat.site);
        self.due.extend(concerned.cloned());
    }
}

/// The members that get keys, which a revoked one never is.
struct Holders<'a> {
    hubs: Vec<&'a Grant>,
    edges: BTreeMap<&'a Name, Vec<&'a Grant>>,
}

impl<'a> Holders<'a> {
    fn new(known: &'a Known) -> Self {
        let mut holders = Self { hubs: Vec::new(), edges: BTreeMap::new() };
        for grant in known.members.iter().map(|member| &member.grant) {
            match grant.seat.role {
                Role::Hub => holders.hubs.push(grant),
                Role::Edge => holders.edges.entry(&grant.seat.site).or_default().push(grant),
                Role::Relay | Role::Witness => {}
            }
        }
        holders
    }

    fn of(&self, site: &Name) -> impl Iterator<Item = &'a Grant> {
        self.hubs.iter().chain(self.edges.get(site).into_iter().flatten()).copied()
    }
}

/// An edition whose lock this node can open.
struct Unlocked<'a> {
    site: &'a Name,
    name: &'a Name,
    edition: Edition,
    key: [u8; 32],
}

impl Unlocked<'_> {
    fn binding(&self) -> Binding {
        Binding::new(self.site, self.name, &self.edition)
    }

    fn key_for(&self, holder: &Grant, own: &[u8; 32]) -> Option<(Name, Record)> {
        let sealed = self.binding().seal(&self.key, &holder.seal_key, own)?;
        let key = SecretKey { name: self.name.clone(), edition: self.edition, holder: holder.key, sealed };
        Some((self.site.clone(), Record::SecretKey(Box::new(key))))
    }
}

impl Node {
    pub(super) fn fold_secret(
        &mut self,
        site: &Name,
        record: Record,
        author: PublicKey,
        scope: &Scope,
        at: WallTime,
    ) {
        let name = match &record {
            Record::Secret(secret) => secret.name.clone(),
            Record::SecretKey(key) => key.name.clone(),
            _ => return,
        };
        let secrets = &mut self.known.secrets;
        let history = secrets.sites.entry(site.clone()).or_default().entry(name.clone()).or_default();
        let (mut bears_on_this_node, mut exposes) = (true, false);
        match record {
            Record::Secret(secret) => history.fold_secret(*secret, author, scope, at),
            Record::SecretKey(key) => {
                bears_on_this_node = key.holder == self.known.me.key;
                exposes = self.known.members.is_revoked(&key.holder);
                history.fold_key(*key, author, scope);
            }
            _ => {}
        }
        secrets.unsaved = true;
        secrets.due.extend((bears_on_this_node || exposes).then(|| site.clone()));
        if bears_on_this_node && *site == self.known.me.seat.site {
            self.open_secret(name);
        }
    }

    /// After the state has been restored, which has nothing in clear, or folded afresh.
    pub(super) fn open_secrets(&mut self) {
        let secrets = &mut self.known.secrets;
        secrets.opened.by_variable.clone_from(&self.settings.secrets);
        secrets.review_all();
        let names = secrets.sites.get(&self.known.me.seat.site).into_iter().flat_map(BTreeMap::keys);
        for name in names.cloned().collect::<Vec<_>>() {
            self.open_secret(name);
        }
    }

    fn open_secret(&mut self, name: Name) {
        let seat = &self.known.me.seat;
        let open = || {
            let (edition, _, value) =
                self.known.secrets.history(&seat.site, &name)?.current(&seat.scope())?;
            let unlocked = self.unlock(&seat.site, &name, edition)?;
            Plain::new(&unlocked.binding().open(&value.sealed, &unlocked.key)?).ok()
        };
        match open() {
            Some(value) => self.known.secrets.opened.by_name.insert(name, value),
            None => self.known.secrets.opened.by_name.remove(&name),
        };
        self.site.charter_due = true;
        self.runs.reconsider_all();
    }

    fn unlock<'a>(&self, site: &'a Name, name: &'a Name, edition: &Edition) -> Option<Unlocked<'a>> {
        let binding = Binding::new(site, name, edition);
        let sealed = self.known.secrets.history(site, name)?.keys_for(edition, &self.known.me.key);
        let mut keys =
            sealed.filter_map(|sealed| binding.open(sealed, &self.identity.unseal)?.try_into().ok());
        Some(Unlocked {
            site,
            name,
            edition: *edition,
            key: keys.find(|key| seal_key(*key) == edition.lock)?,
        })
    }

    /// A hub gives a key to each holder that lacks one. An edge does so for what it has set.
    pub(super) fn reseal_secrets(&mut self) {
        if self.known.secrets.due.is_empty() {
            return;
        }
        let due = std::mem::take(&mut self.known.secrets.due);
        let (me, holders) = (&self.known.me, Holders::new(&self.known));
        let (mut records, mut deferred) = (Vec::new(), Vec::new());
        for (site, histories) in due.iter().filter_map(|site| self.known.secrets.sites.get_key_value(site)) {
            for (name, history) in histories {
                for (edition, setting, _) in history.in_force(site) {
                    let lacks = |holder: &&Grant| !history.is_sealed_to(edition, &holder.key);
                    let mut lacking = holders.of(site).filter(lacks).peekable();
                    if !(me.seat.is_hub() || setting.author == me.key) || lacking.peek().is_none() {
                        continue;
                    }
                    // Its author may have left a node out for a revocation that is still on its way here.
                    let source =
                        StreamId { audience: Audience::Orders(site.clone()), author: setting.author };
                    if !self.known.streams.is_sound(&source) {
                        deferred.push(site.clone());
                    } else if let Some(unlocked) = self.unlock(site, name, edition) {
                        records.extend(lacking.filter_map(|it| unlocked.key_for(it, &self.identity.unseal)));
                    }
                }
            }
        }
        self.known.secrets.deferred.extend(deferred);
        self.write_orders(records);
        self.record_exposures();
    }

    fn write_orders(&mut self, records: Vec<(Name, Record)>) {
        for (site, record) in records {
            self.write(Audience::Orders(site), record);
        }
    }

    fn check_commands_sites(&self, sites: &BTreeSet<Name>) -> Result<Scope, Refusal> {
        let scope = self.known.commands()?;
        match sites.iter().find(|site| !scope.covers(&Scope::Site((*site).clone()))) {
            Some(other) => {
                Err(Refusal::new(format!("an edge has no say in the secrets of the site `{other}`"))
                    .hint("do this at a hub"))
            }
            None => Ok(scope),
        }
    }

    /// At all of the sites or at none.
    pub fn handle_set_secret(
        &mut self,
        name: &Name,
        sites: &BTreeSet<Name>,
        value: &Plain,
    ) -> Result<Vec<SecretChange>, Refusal> {
        let (scope, own, nonce) =
            (self.check_commands_sites(sites)?, self.identity.unseal, self.mint::<16>());
        let (tag, never_set) = (Derived::new(&own, "tag", value).bytes(), History::default());
        let least = least_count(self.known.recovery.set_back_at());
        let (holders, mut records, mut changes) = (Holders::new(&self.known), Vec::new(), Vec::new());
        for site in sites {
            let history = self.known.secrets.history(site, name).unwrap_or(&never_set);
            let is_so = |scope: &Scope| {
                history.current(scope).is_some_and(|(.., held)| held.tag == tag)
                    && !history.has_conflict(scope)
            };
            let is_settled = history.count(&scope) >= least
                && viewpoints(site).iter().filter(|it| scope.covers(it)).all(is_so);
            let change = match history.in_force(site).next() {
                _ if is_settled => Change::Unchanged,
                Some(_) => Change::Updated,
                None => self.check_room_for_secret(site).map(|()| Change::Created)?,
            };
            let users = holders.of(site).filter(|it| it.seat.site == *site && scope.covers(&it.seat.scope()));
            let nodes = users.map(|grant| grant.seat.name.clone()).collect();
            changes.push(SecretChange { name: name.clone(), site: site.clone(), change, nodes });
            if change == Change::Unchanged {
                continue;
            }
            let key = Derived::new(&own, "key", &(nonce, site, name, value)).bytes();
            let unlocked = Unlocked { site, name, edition: history.next(&scope, least, seal_key(key)), key };
            let sealed = unlocked.binding().seal(value.reveal().as_bytes(), &unlocked.edition.lock, &own);
            let sealed = sealed.ok_or_else(|| Refusal::new("the secret could not be sealed"))?;
            // The keys go first, so that a link that breaks leaves no node with a value that it cannot open.
            records.extend(holders.of(site).filter_map(|holder| unlocked.key_for(holder, &own)));
            let value = Some(SealedValue { tag, sealed });
            let secret = Secret { name: name.clone(), edition: unlocked.edition, value };
            records.push((site.clone(), Record::Secret(Box::new(secret))));
        }
        self.write_orders(records);
        Ok(changes)
    }

    fn check_room_for_secret(&self, site: &Name) -> Result<(), Refusal> {
        let histories = self.known.secrets.sites.get(site).into_iter().flat_map(BTreeMap::values);
        if histories.filter(|history| history.in_force(site).next().is_some()).count() < SECRETS_PER_SITE {
            return Ok(());
        }
        Err(Refusal::new(format!(
            "a site can have at most {SECRETS_PER_SITE} secrets, and `{site}` has them"
        ))
        .hint("`outstation secret delete` removes one"))
    }

    /// With no site, wherever it is set and this node commands. Returns the sites.
    pub fn handle_delete_secret(
        &mut self,
        name: &Name,
        sites: &BTreeSet<Name>,
    ) -> Result<Vec<Name>, Refusal> {
        let (scope, lock) = (self.check_commands_sites(sites)?, self.mint());
        let mut editions = BTreeMap::new();
        for site in self.known.secrets.sites.keys().filter(|site| sites.is_empty() || sites.contains(*site)) {
            let is_set = |history: &&History| {
                let mut commanded = viewpoints(site).into_iter().filter(|it| scope.covers(it));
                commanded.any(|it| history.current(&it).is_some() || history.has_conflict(&it))
            };
            let history = self.known.secrets.history(site, name).filter(is_set);
            editions.extend(history.map(|history| {
                (site.clone(), history.next(&scope, least_count(self.known.recovery.set_back_at()), lock))
            }));
        }
        let hint = "`outstation secret list` shows them";
        if let Some(site) = sites.iter().find(|site| !editions.contains_key(*site)) {
            return Err(Refusal::new(format!("the site `{site}` has no secret named `{name}`")).hint(hint));
        } else if editions.is_empty() {
            let listed = self.known.list_secrets();
            return Err(Refusal::unknown(
                "secret",
                name.as_str(),
                listed.iter().map(|it| it.name.as_str()),
                hint,
            ));
        }
        for (site, edition) in &editions {
            let secret = Secret { name: name.clone(), edition: *edition, value: None };
            self.write(Audience::Orders(site.clone()), Record::Secret(Box::new(secret)));
        }
        Ok(editions.into_keys().collect())
    }
}
