//! Services and sites' groups, as the records have them.

use super::Sight;
use crate::admin::views;
use crate::engine::{Node, Refusal};
use crate::model::definition::Kind;
use crate::model::edit::{Namespace, Subject};
use crate::model::name::Name;
use crate::model::site::Topic;

pub fn services(node: &Node, only: Option<&Name>) -> Result<Vec<views::Service>, Refusal> {
    let (known, scope) = (node.known(), node.known().me.seat.scope());
    let listed =
        known.catalog.list(Namespace::Service, &scope).filter(|(name, _)| only.is_none_or(|it| it == *name));
    let services: Vec<_> = listed
        .filter_map(|(name, edition)| {
            let site = known.site_of(&known.definition(edition.definition()?.1)?)?;
            let holders: Option<views::Holders> = node.site().bulletin(&site, Topic::Service(name.clone()));
            let connected = |key| node.peers().answering().any(|it| it == key);
            let heard = known
                .site_mates(&site)
                .filter_map(|it| if connected(it.grant.key) { Some(known.now.wall) } else { it.heard });
            Some(views::Service {
                name: name.clone(),
                active: known.catalog.is_active(|| Subject::active(Namespace::Service, name), &scope),
                as_of: heard.max().filter(|_| holders.is_some()).map(|time| time.timestamp()),
                holders: holders.unwrap_or_default(),
                trouble: None,
                logs: None,
                site: site.clone(),
            })
        })
        .collect();
    match only {
        Some(name) if services.is_empty() => Err(known.unknown(Kind::Service, name)),
        _ => Ok(services),
    }
}

impl Sight<'_> {
    pub(super) fn recoveries(&self) -> Vec<views::Recovery> {
        let foundings =
            self.node.site().foundings(&self.known.me.seat.site).filter(|it| it.founding.group.epoch > 0);
        let view = |it: &crate::engine::site::Founded| views::Recovery {
            epoch: it.founding.group.epoch,
            by: self.name_of(&it.by),
            at: it.at.timestamp(),
            without: it.founding.without.clone(),
        };
        foundings.map(view).collect()
    }
}
