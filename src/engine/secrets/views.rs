//! What people are told of secrets, which is never a value.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::{History, viewpoints};
use crate::engine::Known;
use crate::engine::catalog::Change;
use crate::model::grant::{Grant, Role, Scope};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::secret::set_command;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretView {
    pub name: Name,
    pub site: Name,
    /// Present while the site's edges and a hub there have different values, or only one of them has any.
    pub only_for: Option<Role>,
    /// The node at which it was set.
    pub set_by: Option<Name>,
    pub set_at: Timestamp,
    /// The nodes that can open it.
    pub sealed_to: Vec<Name>,
    /// The revoked nodes that had this value, for this site or another.
    pub exposed_to: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretChange {
    pub name: Name,
    pub site: Name,
    pub change: Change,
    /// The nodes whose jobs can use it.
    pub nodes: Vec<Name>,
}

impl Known {
    pub(super) fn histories(&self) -> impl Iterator<Item = (&Name, &Name, &History)> {
        let sites = self.secrets.sites.iter();
        sites.flat_map(|(site, all)| all.iter().map(move |(name, history)| (site, name, history)))
    }

    /// By name, and then by site.
    pub fn list_secrets(&self) -> Vec<SecretView> {
        let name_of = |key: &PublicKey| self.members.seat(key).map(|seat| seat.name.clone());
        let names = |keys: &mut dyn Iterator<Item = &PublicKey>| {
            Vec::from_iter(keys.filter_map(name_of).collect::<BTreeSet<_>>())
        };
        let (exposures, mut views) = (self.exposures(), Vec::new());
        for (site, name, history) in self.histories() {
            let for_edges = history.current(&Scope::Site(site.clone())).map(|(edition, ..)| edition);
            for (edition, setting, value) in history.in_force(site) {
                let only_for = match edition.local {
                    0 if for_edges == Some(edition) => None,
                    0 if self.me.seat.is_hub() => Some(Role::Hub),
                    0 => continue,
                    _ => Some(Role::Edge),
                };
                views.push(SecretView {
                    name: name.clone(),
                    site: site.clone(),
                    only_for,
                    set_by: name_of(&setting.author),
                    set_at: setting.at.timestamp(),
                    sealed_to: names(&mut history.holders(edition).filter(|it| !self.members.is_revoked(it))),
                    exposed_to: names(&mut exposures.get(&value.tag).into_iter().flatten()),
                });
            }
        }
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }

    /// One for each secret, whatever its sites.
    pub(in crate::engine) fn exposed_secrets(&self) -> impl Iterator<Item = String> {
        let any = self.members.retired().next().is_some() && self.me.seat.commands().is_some();
        let mut exposed: BTreeMap<Name, [BTreeSet<Name>; 2]> = BTreeMap::new();
        let listed = if any { self.list_secrets() } else { Vec::new() };
        for secret in listed.into_iter().filter(|it| !it.exposed_to.is_empty()) {
            let [nodes, sites] = exposed.entry(secret.name).or_default();
            nodes.extend(secret.exposed_to);
            sites.insert(secret.site);
        }
        exposed.into_iter().map(|(name, [nodes, sites])| {
            format!(
                "the secret `{name}` is known to the revoked {}; change it where it is used, and then run `{}`",
                Vec::from_iter(nodes.iter().map(Name::as_str)).join(" and "),
                set_command(&name, &sites)
            )
        })
    }

    /// The first of these that the node cannot give a job, so far as this node can tell.
    pub fn missing_secret<'a>(&self, names: &'a [Name], node: &Grant) -> Option<&'a Name> {
        if node.key == self.me.key {
            return self.secrets.opened.first_missing(names);
        }
        let holds = |history: &History| {
            let current = history.current(&node.seat.scope());
            current.is_some_and(|(edition, ..)| history.is_sealed_to(edition, &node.key))
        };
        names.iter().find(|name| !self.secrets.history(&node.seat.site, name).is_some_and(holds))
    }

    /// What holds up work that needs the secret on this node.
    pub fn want_of_secret(&self, name: &Name, Grant { seat, .. }: &Grant) -> String {
        let history = self.secrets.history(&seat.site, name);
        let why = match history.and_then(|history| history.current(&seat.scope())) {
            _ if seat.commands().is_none() => format!("and a {} gets none", seat.role),
            Some(_) => format!("until a hub has sealed it to {}", seat.name),
            None => format!("which `{}` sets", set_command(name, [&seat.site])),
        };
        format!("waits for the secret `{name}`, {why}")
    }

    pub(in crate::engine) fn secret_conflicts(&self) -> impl Iterator<Item = String> {
        let scope = self.me.seat.scope();
        let differs = move |(site, _, history): &(&Name, &Name, &History)| {
            viewpoints(site).iter().any(|it: &Scope| scope.covers(it) && history.has_conflict(it))
        };
        self.histories().filter(differs).map(|(site, name, _)| {
            format!("two nodes changed the secret `{name}` of site {site} at the same time, and one change holds; set it again to settle it")
        })
    }
}
