//! All that the site's keepers need to know of the records, as one value.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Node;
use crate::engine::authority::Member;
use crate::engine::recovery::Hindrance;
use crate::engine::scaleset::records::Duties;
use crate::engine::secrets::Opened;
use crate::model::definition::{Definition, Selector};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::Role;
use crate::model::id::{Hash, PublicKey};
use crate::model::name::Name;
use crate::model::plan::Properties;
use crate::model::site::GroupId;

/// The property that says where clients reach a node, if that is not the host that it advertises.
const ADDRESS_PROPERTY: &str = "address";

/// A node of this site that takes part in its group.
#[derive(Clone, Debug, PartialEq)]
pub struct Mate {
    pub key: PublicKey,
    pub addresses: Vec<String>,
    /// Without a port.
    pub host: String,
    pub zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub definition: Definition,
    pub version: Hash,
    /// The nodes that may run it.
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charter {
    pub group: Option<GroupId>,
    /// This node is its founder, and is sure that no other node has the group's log.
    pub may_found: bool,
    /// This node's folder has been set back, so a group that it founds may have given out fences before.
    pub may_have_begun: bool,
    /// This node too.
    pub mates: BTreeMap<Name, Mate>,
    /// The nodes of this site that must leave its group.
    pub revoked: BTreeSet<PublicKey>,
    /// Those that are active. `None`: it or one of its files has yet to arrive.
    pub standing: BTreeMap<(Namespace, Name), Option<Standing>>,
    pub sets: Duties,
    /// What this node's properties add to a job's environment.
    pub properties: Vec<(String, String)>,
    pub secrets: Opened,
}

impl Node {
    /// `None` if nothing that it follows from has changed since the last call.
    pub fn charter(&mut self) -> Option<Charter> {
        (!self.needs_refolding() && std::mem::take(&mut self.site.charter_due))
            .then(|| self.draw_up_charter())
    }

    fn draw_up_charter(&self) -> Charter {
        let (known, me) = (&self.known, &self.known.me);
        let (scope, mut charter) = (me.seat.scope(), Charter::default());
        if me.seat.role == Role::Relay || known.members.is_revoked(&me.key) {
            return charter;
        }
        let revoked = known.members.ever().filter(|it| it.revoked && it.grant.seat.site == me.seat.site);
        charter.revoked = revoked.map(|member| member.grant.key).collect();
        (charter.group, charter.may_found) = (self.site.group(&me.seat.site), self.may_found());
        // Two copies must not both vote, or both hold a lease.
        charter.group.take_if(|_| known.hindrance(None) == Some(Hindrance::Twin));
        charter.may_have_begun = self.may_have_begun();
        charter.sets = self.set_duties();
        charter.secrets = known.secrets.opened.clone();
        for namespace in [Namespace::Service, Namespace::Client] {
            for (name, _) in known.catalog.list(namespace, &scope) {
                let Some((_, body)) = known.catalog.definition(namespace, name, &scope) else { continue };
                let definition = known.definition(body);
                let elsewhere =
                    definition.as_ref().is_some_and(|it| known.site_of(it).as_ref() != Some(&me.seat.site));
                if !elsewhere && known.catalog.is_active(|| Subject::active(namespace, name), &scope) {
                    let whole = definition
                        .filter(|it| it.files().iter().all(|file| known.blobs.holds(&file.content)));
                    charter.standing.insert((namespace, name.clone()), whole.map(|it| self.standing(it)));
                }
            }
        }
        // The inventory may be large, and is built only if something needs it.
        let inventory = (!charter.standing.is_empty() || charter.sets.has_any()).then(|| known.inventory());
        for Member { grant, presence, .. } in known.site_mates(&me.seat.site) {
            let advertised =
                presence.addresses.first().and_then(|it| it.rsplit_once(':')).map(|(host, _)| host);
            let stated = inventory.and_then(|_| known.node_property(&grant.seat.name, ADDRESS_PROPERTY));
            let host = stated.or(advertised).unwrap_or("127.0.0.1").trim_matches(['[', ']']).to_owned();
            let mate = Mate {
                key: grant.key,
                addresses: presence.addresses.clone(),
                host,
                zone: presence.zone.clone(),
            };
            charter.mates.insert(grant.seat.name.clone(), mate);
        }
        if let Some((inventory, own)) = inventory.and_then(|it| Some((it, it.find(me.seat.name.as_str())?))) {
            let line = inventory.line(own).map(|index| &inventory.get(index).properties);
            charter.properties = Properties::variables(line).collect();
        }
        charter
    }

    fn standing(&self, mut definition: Definition) -> Standing {
        let version = Hash::of(&definition.to_bytes());
        let select = match &mut definition {
            Definition::Service(service) => {
                let aliases = self.known.members.aliases();
                for name in &mut service.prefer {
                    *name = aliases.get(name).unwrap_or(name).clone();
                }
                service.select.as_ref()
            }
            Definition::Client(client) => client.select.as_ref(),
            _ => None,
        };
        Standing { nodes: self.eligible(select), version, definition }
    }

    fn eligible(&self, select: Option<&Selector>) -> Vec<Name> {
        let inventory = self.known.inventory();
        let matches = |name: &&Name| {
            let own = inventory.find(name.as_str()).map(|index| index..index + 1);
            select.is_none_or(|select| !inventory.select(select, own.as_slice()).is_empty())
        };
        let seats = self.known.site_mates(&self.known.me.seat.site).map(|member| &member.grant.seat);
        seats
            .filter(|seat| seat.role != Role::Witness)
            .map(|seat| &seat.name)
            .filter(matches)
            .cloned()
            .collect()
    }
}
