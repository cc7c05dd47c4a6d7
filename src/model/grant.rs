//! Who a node is, and the proof of it.

use std::fmt;

use bytes::Bytes;
use ed25519_dalek::{Signature, Signer, SigningKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codec;
use super::id::PublicKey;
use super::name::Name;
use super::stream::Audience;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Hub,
    Edge,
    Relay,
    Witness,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Hub, Self::Edge, Self::Relay, Self::Witness];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hub => "hub",
            Self::Edge => "edge",
            Self::Relay => "relay",
            Self::Witness => "witness",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What an invitation offers: a place in the fleet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub name: Name,
    pub site: Name,
    pub role: Role,
    /// The sites besides its own whose streams a relay may read.
    pub carries: Vec<Name>,
    /// The revoked node whose targets and work it takes over.
    pub replaces: Option<PublicKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub key: PublicKey,
    /// The X25519 key to which data for this node alone is sealed.
    pub seal_key: [u8; 32],
    pub seat: Seat,
    /// The key that signed it: a hub's, or the root key.
    pub issuer: PublicKey,
}

/// How far an order or an edit reaches. It is also the point of view from which a node reads definitions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Fleet,
    /// The nodes of one site, hubs excepted: a stolen edge must not reach the root key.
    Site(Name),
}

impl Scope {
    pub fn covers(&self, other: &Self) -> bool {
        *self == Self::Fleet || self == other
    }

    pub fn site(&self) -> Option<&Name> {
        match self {
            Self::Fleet => None,
            Self::Site(site) => Some(site),
        }
    }
}

impl Seat {
    pub fn new(name: Name, site: Name, role: Role) -> Self {
        Self { name, site, role, carries: Vec::new(), replaces: None }
    }

    pub fn is_hub(&self) -> bool {
        self.role == Role::Hub
    }

    /// Where this node stands. It obeys orders whose scope covers this one.
    pub fn scope(&self) -> Scope {
        if self.is_hub() { Scope::Fleet } else { Scope::Site(self.site.clone()) }
    }

    /// The scope of this node's own orders and edits, if it may make any.
    pub fn commands(&self) -> Option<Scope> {
        matches!(self.role, Role::Hub | Role::Edge).then(|| self.scope())
    }

    pub fn reads_only_its_site(&self) -> bool {
        !self.is_hub() && self.carries.is_empty()
    }

    pub fn reads(&self, audience: &Audience) -> bool {
        match audience {
            Audience::Fleet => true,
            Audience::Hubs => self.is_hub(),
            Audience::Orders(site) | Audience::Reports(site) => {
                self.is_hub()
                    || *site == self.site
                    || (self.role == Role::Relay && self.carries.contains(site))
            }
        }
    }

    /// Job output may hold anything, so an edge does not get that of a hub at its site.
    pub fn reads_output_of(&self, owner: &Self) -> bool {
        self.is_hub() || (!owner.is_hub() && self.reads(&Audience::Reports(owner.site.clone())))
    }

    pub fn writes(&self, audience: &Audience) -> bool {
        match audience {
            Audience::Fleet | Audience::Hubs => self.is_hub(),
            Audience::Orders(site) => self.is_hub() || (self.role == Role::Edge && *site == self.site),
            Audience::Reports(site) => *site == self.site,
        }
    }
}

/// The signature covers the encoded bytes, so a later version can append fields to a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedGrant {
    grant: Bytes,
    signature: Signature,
}

impl SignedGrant {
    pub fn new(fleet: &PublicKey, grant: &Grant, issuer: &SigningKey) -> Self {
        let grant = Bytes::from(codec::encode(grant));
        Self { signature: issuer.sign(&Self::message(fleet, &grant)), grant }
    }

    fn message(fleet: &PublicKey, grant: &Bytes) -> Vec<u8> {
        codec::encode(&("outstation grant", fleet, grant))
    }

    fn verify(&self, fleet: &PublicKey, issuer: &PublicKey) -> Option<Grant> {
        issuer.signed(&Self::message(fleet, &self.grant), &self.signature).then_some(())?;
        codec::decode(&self.grant).ok().filter(|grant: &Grant| grant.issuer == *issuer)
    }
}

/// A grant with its chain to the root key. It never expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub grant: SignedGrant,
    /// The grant of the hub that signed it. Absent: the root key did.
    pub issuer: Option<SignedGrant>,
}

impl Credential {
    /// The grant, if the root key signed it, or if a hub did and it makes no hub.
    pub fn verify(&self, fleet: &PublicKey) -> Option<Grant> {
        let Some(issuer) = &self.issuer else { return self.grant.verify(fleet, fleet) };
        let issuer = issuer.verify(fleet, fleet).filter(|issuer| issuer.seat.is_hub())?;
        self.grant.verify(fleet, &issuer.key).filter(|grant| !grant.seat.is_hub())
    }

    /// The grant, unchecked: for credentials that were verified before they entered the journal.
    pub fn claims(&self) -> Option<Grant> {
        codec::decode(&self.grant.grant).ok()
    }

    /// The grant of the hub that signed it, likewise unchecked.
    pub fn issuer_claims(&self) -> Option<Grant> {
        codec::decode(&self.issuer.as_ref()?.grant).ok()
    }
}

/// All that a node knows of itself before it reads its journal.
#[derive(Clone)]
pub struct Identity {
    /// The fleet's root key, which is also its id.
    pub fleet: PublicKey,
    pub key: SigningKey,
    /// The private half of the grant's `seal_key`.
    pub unseal: [u8; 32],
    pub grant: Grant,
    pub credential: Credential,
    /// Only on the hub that founded the fleet.
    pub root: Option<SigningKey>,
}

pub fn seal_key(unseal: [u8; 32]) -> [u8; 32] {
    x25519_dalek::x25519(unseal, x25519_dalek::X25519_BASEPOINT_BYTES)
}

impl Identity {
    /// A new fleet's first hub.
    pub fn found(root: SigningKey, key: SigningKey, unseal: [u8; 32], name: Name, site: Name) -> Self {
        let fleet = PublicKey::of(&root);
        let seat = Seat::new(name, site, Role::Hub);
        let grant = Grant { key: PublicKey::of(&key), seal_key: seal_key(unseal), seat, issuer: fleet };
        let credential = Credential { grant: SignedGrant::new(&fleet, &grant, &root), issuer: None };
        Self { fleet, key, unseal, grant, credential, root: Some(root) }
    }

    /// Any hub may grant and revoke other roles, and only the root key a hub.
    pub fn governs(&self, role: Role) -> bool {
        if role == Role::Hub { self.root.is_some() } else { self.grant.seat.is_hub() }
    }

    /// Signs a grant, if this node may.
    pub fn issue(&self, key: PublicKey, seal_key: [u8; 32], seat: Seat) -> Option<(Grant, Credential)> {
        self.governs(seat.role).then_some(())?;
        let (signer, issuer) = match self.root.as_ref().filter(|_| seat.is_hub()) {
            Some(root) => (root, None),
            None => (&self.key, Some(self.credential.grant.clone())),
        };
        let grant = Grant { key, seal_key, seat, issuer: PublicKey::of(signer) };
        let credential = Credential { grant: SignedGrant::new(&self.fleet, &grant, signer), issuer };
        Some((grant, credential))
    }
}
