//! The text that `invite` prints and `join` takes, and the two that a node which cannot connect exchanges with its hub.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD_NOCASE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::codec;
use super::grant::Credential;
use super::id::{Hash, PublicKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub fleet: PublicKey,
    /// The secret is told only to the holder of this key.
    pub issuer: PublicKey,
    pub secret: [u8; 16],
    pub addresses: Vec<String>,
}

/// A node's public keys, bound to a token. It does not reveal the token, so it can be carried in the open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub key: PublicKey,
    pub seal_key: [u8; 32],
    binding: Hash,
}

impl Application {
    pub fn new(token: &Token, key: PublicKey, seal_key: [u8; 32]) -> Self {
        Self { key, seal_key, binding: Self::bind(&Hash::of(&token.secret), &key, &seal_key) }
    }

    fn bind(secret: &Hash, key: &PublicKey, seal_key: &[u8; 32]) -> Hash {
        Hash::for_purpose("outstation application", &(secret, key, seal_key))
    }

    /// Whether it was made with the token whose secret has this hash.
    pub fn is_for(&self, secret: &Hash) -> bool {
        self.binding == Self::bind(secret, &self.key, &self.seal_key)
    }
}

/// The hub's answer to an application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission(pub Credential);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this is not a whole {what}; copy all of what `outstation {command}` gave")]
pub struct NotWhole {
    what: &'static str,
    command: &'static str,
}

fn write(prefix: &str, value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut bytes = codec::encode(value);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    write!(f, "{prefix}{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_lowercase())
}

/// Mail and chat programs wrap long words, so white space is ignored.
fn read<T: DeserializeOwned>(prefix: &str, text: &str) -> Option<T> {
    let text: String = text.split_whitespace().collect();
    let bytes = BASE32_NOPAD_NOCASE.decode(text.strip_prefix(prefix)?.as_bytes()).ok()?;
    let (body, sum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body).to_le_bytes() == *sum).then(|| codec::decode(body).ok())?
}

macro_rules! words {
    ($($type:ty: $prefix:literal, $what:literal, $command:literal;)*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write($prefix, self, f)
            }
        }

        impl FromStr for $type {
            type Err = NotWhole;

            fn from_str(text: &str) -> Result<Self, NotWhole> {
                read($prefix, text).ok_or(NotWhole { what: $what, command: $command })
            }
        }
    )*};
}

words! {
    Token: "outstation1", "token", "invite";
    Application: "outstation-request1", "request", "join --request";
    Admission: "outstation-grant1", "grant", "admit";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_wrapping_and_refuses_any_cut() {
        let token = Token {
            fleet: PublicKey([1; 32]),
            issuer: PublicKey([2; 32]),
            secret: [3; 16],
            addresses: vec!["hub:7400".into()],
        };
        let text = token.to_string();
        assert_eq!(format!(" {}\r\n{}\n", &text[..70], &text[70..]).parse(), Ok(token));
        assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
    }
}
