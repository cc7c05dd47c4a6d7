//! The text that `invite` prints and `join` takes.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD_NOCASE;
use serde::{Deserialize, Serialize};

use super::codec;
use super::id::PublicKey;

const PREFIX: &str = "outstation1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub fleet: PublicKey,
    /// The secret is told only to the holder of this key.
    pub issuer: PublicKey,
    pub secret: [u8; 16],
    pub addresses: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this is not a whole token; copy all that `outstation invite` printed")]
pub struct BadToken;

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = codec::encode(self);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        write!(f, "{PREFIX}{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_lowercase())
    }
}

impl FromStr for Token {
    type Err = BadToken;

    /// Mail and chat programs wrap long words, so white space is ignored.
    fn from_str(text: &str) -> Result<Self, BadToken> {
        let text: String = text.split_whitespace().collect();
        let bytes = BASE32_NOPAD_NOCASE
            .decode(text.strip_prefix(PREFIX).ok_or(BadToken)?.as_bytes())
            .map_err(|_| BadToken)?;
        let (body, _) = bytes
            .split_last_chunk()
            .filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum)
            .ok_or(BadToken)?;
        codec::decode(body).map_err(|_| BadToken)
    }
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
