//! A secret's value, and the records that carry it sealed.
//!
//! Each value is sealed once, to a key pair of its own. The private half is then sealed to each node that may use it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::id::PublicKey;
use super::limits::SECRET_BYTES;
use super::name::{Name, env_word};

pub const VARIABLE_PREFIX: &str = "OUTSTATION_SECRET_";

pub fn variable(name: &Name) -> String {
    format!("{VARIABLE_PREFIX}{}", env_word(name.as_str()))
}

/// For people to paste into a shell.
pub fn set_command<'a>(name: &'a Name, sites: impl IntoIterator<Item = &'a Name>) -> String {
    let words = ["outstation", "secret", "set", name.as_str(), "--site"];
    shell_words::join(words.into_iter().chain(sites.into_iter().map(Name::as_str)))
}

/// A value in clear. It has no `Display` and a blank `Debug`, so no log or error can hold it by mistake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Plain(Arc<str>);

#[derive(Debug, thiserror::Error)]
pub enum BadValue {
    #[error("a secret cannot be empty")]
    Empty,
    #[error("a secret can be at most {SECRET_BYTES} bytes long")]
    TooLong,
    #[error("a secret must be UTF-8 text without NUL, so encode anything else with `base64`")]
    NotText,
}

impl Plain {
    pub fn new(bytes: &[u8]) -> Result<Self, BadValue> {
        match str::from_utf8(bytes) {
            _ if bytes.len() > SECRET_BYTES => Err(BadValue::TooLong),
            Ok("") => Err(BadValue::Empty),
            Ok(text) if !text.contains('\0') => Ok(Self(text.into())),
            _ => Err(BadValue::NotText),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Plain {
    type Error = BadValue;

    fn try_from(text: String) -> Result<Self, BadValue> {
        Self::new(text.as_bytes())
    }
}

impl fmt::Debug for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// What HPKE made of some bytes, for one X25519 key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sealed {
    pub encapsulated: [u8; 32],
    pub bytes: Bytes,
}

/// One setting or deletion of a secret at a site. The highest holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    /// Counts those by hubs. An edge's has the generation that it replaces.
    pub generation: u64,
    /// Counts those by edges within the generation, and so is 0 for a hub's.
    pub local: u64,
    /// The public half of the value's key pair.
    pub lock: [u8; 32],
}

/// The same for each secret that one node has given one value. Without that node's key it tells nothing more.
pub type ValueTag = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SealedValue {
    pub tag: ValueTag,
    pub sealed: Sealed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: Name,
    pub edition: Edition,
    /// Absent: it is deleted.
    pub value: Option<SealedValue>,
}

/// The private half of an edition's lock, for one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    pub name: Name,
    pub edition: Edition,
    pub holder: PublicKey,
    pub sealed: Sealed,
}

/// A node that has been revoked had this value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exposure {
    pub tag: ValueTag,
    pub holder: PublicKey,
}
