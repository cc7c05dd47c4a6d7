//! What people are told of secrets, which is never a value.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::{History, viewpoints};
use crate::engine::Known;
use crate::engine::catalog::Change;
use crate::model::grant::{Grant, Scope};
use crate::model::id::PublicKey;
use crate::model::name::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretView {
    pub name: Name,
    pub site: Name,
    /// The node at which it was set.
    pub set_by: Option<Name>,
    pub set_at: Timestamp,
    /// The nodes that can open it.
    pub sealed_to: Vec<Name>,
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
    fn histories(&self) -> impl Iterator<Item = (&Name, &Name, &History)> {
        let sites = self.secrets.sites.iter();
        sites.flat_map(|(site, all)| all.iter().map(move |(name, history)| (site, name, history)))
    }

    /// By name, and then by site. Each is as the site's edges have it.
    pub fn list_secrets(&self) -> Vec<SecretView> {
        let name_of = |key: &PublicKey| self.members.seat(key).map(|seat| seat.name.clone());
        let view = |(site, name, history): (&Name, &Name, &History)| {
            let (edition, setting, _) = history.in_force(site).next()?;
            let mut sealed_to: Vec<Name> = history.holders(edition).filter_map(name_of).collect();
            sealed_to.sort();
            let (name, site, set_by) = (name.clone(), site.clone(), name_of(&setting.author));
            Some(SecretView { name, site, set_by, set_at: setting.at.timestamp(), sealed_to })
        };
        let mut views: Vec<_> = self.histories().filter_map(view).collect();
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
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
            None => format!("which `outstation secret set {name} --site {}` sets", seat.site),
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
