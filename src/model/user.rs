//! People: what each may do, the proof of it, and the record of what they did.

use std::fmt;

use bytes::Bytes;
use ed25519_dalek::{Signature, Signer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codec;
use super::grant::{Credential, Identity, Scope};
use super::id::{PublicKey, RunId};
use super::name::Name;

/// Each may do all that the later ones may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UserRole {
    Admin,
    Operator,
    Approver,
    Viewer,
}

impl UserRole {
    pub const ALL: [Self; 4] = [Self::Admin, Self::Operator, Self::Approver, Self::Viewer];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Operator => "operator",
            Self::Approver => "approver",
            Self::Viewer => "viewer",
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self <= other
    }
}

impl fmt::Display for UserRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a record names the user for whom its author wrote it. One without it is by the owner of the author's folder,
/// or by the node itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Person {
    pub key: PublicKey,
    pub name: Name,
    pub role: UserRole,
}

/// A user's grant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct User {
    pub person: Person,
    /// Empty: the whole fleet.
    pub sites: Vec<Name>,
    /// The hub that made it.
    pub issuer: PublicKey,
}

impl User {
    pub fn is_fleet_admin(&self) -> bool {
        self.person.role == UserRole::Admin && self.sites.is_empty()
    }

    /// Like an edge, a user of some sites has no hold on a hub that stands at one of them.
    pub fn reaches(&self, scope: &Scope) -> bool {
        self.sites.is_empty() || scope.site().is_some_and(|site| self.sites.contains(site))
    }
}

/// A user's grant with its chain to the root key. It never expires, and is of no use without the user's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserCredential {
    user: Bytes,
    signature: Signature,
    issuer: Credential,
}

impl UserCredential {
    pub fn new(user: &User, issuer: &Identity) -> Self {
        let user = Bytes::from(codec::encode(user));
        let signature = issuer.key.sign(&Self::message(&issuer.fleet, &user));
        Self { user, signature, issuer: issuer.credential.clone() }
    }

    fn message(fleet: &PublicKey, user: &Bytes) -> Vec<u8> {
        codec::encode(&("outstation user", fleet, user))
    }

    /// The grant, if a hub of this fleet signed it.
    pub fn verify(&self, fleet: &PublicKey) -> Option<User> {
        let hub = self.issuer.verify(fleet).filter(|issuer| issuer.seat.is_hub())?;
        hub.key.signed(&Self::message(fleet, &self.user), &self.signature).then_some(())?;
        codec::decode(&self.user).ok().filter(|user: &User| user.issuer == hub.key)
    }
}

/// A command that a node took from a person, for `audit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Act {
    /// Rises with each of its author's.
    pub serial: u64,
    pub by: Option<Person>,
    /// The command, as in `run` or `lease break`. As text, it also shows on a node that does not know it.
    pub action: String,
    pub subject: String,
    pub run: Option<RunId>,
    /// Those that it concerns. Empty: a hub, or the fleet at large.
    pub sites: Vec<Name>,
    /// Why a command that had begun did not succeed.
    pub failure: Option<String>,
}
