//! All that a node knows apart from its runs. Decisions read it, and only the fold changes it.

use std::sync::Arc;

use bytes::Bytes;

use super::artifacts::Artifacts;
use super::authority::Members;
use super::blobs::Blobs;
use super::catalog::{Catalog, Inventory, LazyInventory};
use super::clock::Clock;
use super::people::{Audit, Users};
use super::recovery::Recovery;
use super::replication::Streams;
use super::scaleset::records::Ledger;
use super::secrets::Secrets;
use super::{Refusal, Shelf};
use crate::model::definition::{Definition, Kind};
use crate::model::edit::Namespace;
use crate::model::grant::{Grant, Scope};
use crate::model::id::BootId;
use crate::model::name::Name;
use crate::model::record::Payload;
use crate::model::stream::{Audience, StreamId};
use crate::model::time::Now;
use crate::model::user::User;

pub struct Known {
    pub me: Grant,
    pub now: Now,
    pub boot: BootId,
    pub clock: Clock,
    pub members: Members,
    pub streams: Streams,
    pub blobs: Blobs,
    pub artifacts: Artifacts,
    pub catalog: Catalog,
    pub users: Users,
    pub audit: Audit,
    /// Set only within `Node::act_for`.
    pub(super) acting: Option<Arc<User>>,
    pub(super) sets: Ledger,
    pub secrets: Secrets,
    pub(super) recovery: Recovery,
    pub(super) shelf: Box<dyn Shelf>,
    pub(super) inventory: LazyInventory,
}

impl Known {
    pub fn inventory(&self) -> &Inventory {
        self.inventory.get(self)
    }

    pub fn bytes(&self, payload: &Payload) -> Option<Bytes> {
        match payload {
            Payload::Inline(bytes) => Some(bytes.clone()),
            Payload::Blob(hash) => self.blobs.read(hash, &*self.shelf),
        }
    }

    /// `None` if it has not arrived, or if this version cannot read it.
    pub fn definition(&self, body: &Payload) -> Option<Definition> {
        match body {
            // The first clone of a `Bytes` allocates for as long as it lives.
            Payload::Inline(bytes) => Definition::from_bytes(bytes).ok(),
            Payload::Blob(_) => Definition::from_bytes(&self.bytes(body)?).ok(),
        }
    }

    /// What the name means to this node.
    pub fn defined(&self, namespace: Namespace, name: &Name) -> Option<Definition> {
        self.definition(self.catalog.definition(namespace, name, &self.me.seat.scope())?.1)
    }

    pub fn names(&self, namespace: Namespace) -> Vec<&str> {
        match namespace {
            Namespace::Target => self.inventory().names().collect(),
            _ => self.catalog.list(namespace, &self.me.seat.scope()).map(|(name, _)| name.as_str()).collect(),
        }
    }

    pub fn unknown(&self, kind: Kind, name: &Name) -> Refusal {
        let otherwise = format!("`outstation get {kind}` lists them, and `outstation apply` defines one");
        Refusal::unknown(kind.as_str(), name.as_str(), self.names(kind.into()), &otherwise)
    }

    /// Where the node of this name stands, if it has joined.
    pub fn scope_of(&self, node: &Name) -> Option<Scope> {
        self.members.named(node.as_str()).map(|member| member.grant.seat.scope())
    }

    /// A property of the target that the node is, inherited ones too.
    pub fn node_property(&self, node: &Name, property: &str) -> Option<&str> {
        self.inventory().property(self.inventory().find(node.as_str())?, property)
    }

    pub fn own_reports(&self) -> StreamId {
        StreamId { audience: Audience::Reports(self.me.seat.site.clone()), author: self.me.key }
    }

    /// The scope of this node's orders and edits.
    pub fn commands(&self) -> Result<Scope, Refusal> {
        let refusal = || {
            Refusal::new(format!("a {} commands nothing", self.me.seat.role))
                .hint("do this at a hub, or at an edge of the site")
        };
        self.me.seat.commands().ok_or_else(refusal)
    }

    /// A hub also commands nodes that have yet to join.
    pub fn check_commands_node(&self, node: &Name) -> Result<(), Refusal> {
        let theirs = self.scope_of(node).unwrap_or(Scope::Fleet);
        if self.commands()?.covers(&theirs) {
            return match &self.acting {
                Some(user) if !user.reaches(&theirs) => Err(Refusal::beyond_sites(user)),
                _ => Ok(()),
            };
        }
        let message = format!("an edge commands only the edges of its own site, and `{node}` is not one");
        Err(Refusal::new(message).hint("do this at a hub"))
    }

    /// Whether the definition exists as this kind, and is this node's to change.
    pub(super) fn check_commands(&self, kind: Kind, name: &Name) -> Result<(), Refusal> {
        if kind == Kind::Target {
            let item = self.inventory().named(name.as_str()).ok_or_else(|| self.unknown(kind, name))?;
            return self.check_commands_node(&item.owner);
        }
        let scope = self.me.seat.scope();
        let listed = self.catalog.list(kind.into(), &scope).find(|(listed, _)| *listed == name);
        match listed.and_then(|(_, edition)| edition.definition()) {
            Some((found, _)) if found == kind => Ok(()),
            Some((found, _)) => Err(Refusal::new(format!("`{name}` is a {found}, not a {kind}"))),
            None => Err(self.unknown(kind, name)),
        }
    }
}
