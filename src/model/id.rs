//! Keys, hashes and the ids that derive from them.

use std::fmt;

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signature, SigningKey, VerifyingKey};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

/// Declares 32 bytes that read as hex in JSON and stay raw in bincode.
macro_rules! digest {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
        #[schemars(with = "String", inline)]
        pub struct $name(pub [u8; 32]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&HEXLOWER.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{self:.8}")
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if !from.is_human_readable() {
                    return <[u8; 32]>::deserialize(from).map(Self);
                }
                String::deserialize(from)?.parse().map_err(de::Error::custom)
            }
        }

        impl std::str::FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let bytes = HEXLOWER.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or("expected 64 hex digits")
            }
        }
    };
}

digest! {
    /// An Ed25519 public key: a node's, or a fleet's root.
    PublicKey
}

digest! {
    /// A BLAKE3 hash.
    Hash
}

digest! {
    /// It follows from some content, and the content's hash follows from it. So it shows that whoever states it
    /// has had the content, and not only heard of its hash.
    Proof
}

impl Proof {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::keyed_hash(b"outstation proof of possession 1", bytes).into())
    }

    pub fn hash(&self) -> Hash {
        Hash(blake3::hash(&self.0).into())
    }
}

impl PublicKey {
    /// The ends of a range over all keys.
    pub const LOWEST: Self = Self([0; 32]);
    pub const HIGHEST: Self = Self([u8::MAX; 32]);

    pub fn of(key: &SigningKey) -> Self {
        Self(key.verifying_key().to_bytes())
    }

    pub fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| key.verify_strict(message, signature).is_ok())
    }
}

impl Hash {
    /// The address of some content.
    pub fn of(bytes: &[u8]) -> Self {
        Proof::of(bytes).hash()
    }

    /// A hash for one purpose, which no hash for another purpose can equal.
    pub fn for_purpose(purpose: &str, value: &impl Serialize) -> Self {
        Self(blake3::hash(&super::codec::encode(&(purpose, value))).into())
    }

    pub fn prefix<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|index| self.0[index])
    }
}

/// An assignment's number within its run.
pub type Ordinal = u32;

/// What makes an author's runs differ. A schedule derives it from the time that fell due.
pub type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub Uuid);

/// An odd multiplier, so that neighbouring ordinals differ in their first digits; and its inverse.
const SPREAD: u32 = 0x9E37_79B1;
const UNSPREAD: u32 = 0x0E8B_2F51;

impl RunId {
    /// The id depends on the author's key, so no node can write a run under another's id.
    pub fn derive(author: &PublicKey, nonce: &Nonce) -> Self {
        let hash = Hash::for_purpose("outstation run", &(author, nonce));
        Self(uuid::Builder::from_random_bytes(hash.prefix()).into_uuid())
    }

    /// For the jobs of a service or the like, which belong to no run. `version` tells its folders apart.
    pub fn standing(thing: &impl Serialize, version: &Hash) -> Self {
        let mut bytes: [u8; 16] = Hash::for_purpose("outstation standing", thing).prefix();
        bytes[10..].copy_from_slice(&version.prefix::<6>());
        Self(uuid::Builder::from_custom_bytes(bytes).into_uuid())
    }

    pub fn is_standing(self) -> bool {
        self.0.get_version() == Some(uuid::Version::Custom)
    }

    /// Whether both are versions of one standing thing.
    pub fn is_kin_of(self, other: Self) -> bool {
        self.0.as_bytes()[..10] == other.0.as_bytes()[..10]
    }

    /// The run's id with its first eight digits replaced, so it needs no storage and no index.
    pub fn assignment(self, ordinal: Ordinal) -> AssignmentId {
        let (head, second, third, rest) = self.0.as_fields();
        let head = head.wrapping_add(ordinal.wrapping_add(1).wrapping_mul(SPREAD));
        AssignmentId(Uuid::from_fields(head, second, third, rest))
    }

    /// The ordinal of the assignment whose id starts with these eight digits.
    pub fn ordinal_with_head(self, head: u32) -> Ordinal {
        head.wrapping_sub(self.0.as_fields().0).wrapping_mul(UNSPREAD).wrapping_sub(1)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct AssignmentId(pub Uuid);

impl fmt::Display for AssignmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

/// Random for each start of an agent. It names the branch that this start adds to each stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// Random, and unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);

/// Random for each start of a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunnerId(pub Uuid);

/// The kernel's id for one boot of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BootId(pub Uuid);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_id_gives_its_ordinal_back() {
        let run = RunId::derive(&PublicKey([7; 32]), &[1; 16]);
        for ordinal in [0, 1, 2, 999_999] {
            let id = run.assignment(ordinal).0;
            assert_ne!(id, run.0);
            assert_eq!(run.ordinal_with_head(id.as_fields().0), ordinal);
        }
    }
}
