//! Large files that are named, versioned and addressed by content.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codec::{self, Malformed};
use super::id::Hash;
use super::limits::ARTIFACT_BYTES;
use super::name::{BadName, Name};

/// The version that stands for the one pushed last.
const LATEST: &str = "latest";
/// The least, usual and greatest size of a chunk.
pub const CHUNK_BYTES: [usize; 3] = [8 * 1024, 32 * 1024, 128 * 1024];

/// `NAME:VERSION`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Label(Name);

#[derive(Debug, thiserror::Error)]
pub enum BadLabel {
    #[error("expected NAME:VERSION, like firmware:2.1")]
    Form,
    #[error(transparent)]
    Name(#[from] BadName),
}

impl Label {
    /// Its name in the catalog.
    pub fn whole(&self) -> &Name {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.parts().0
    }

    pub fn version(&self) -> &str {
        self.parts().1
    }

    pub fn is_latest(&self) -> bool {
        self.version() == LATEST
    }

    fn parts(&self) -> (&str, &str) {
        self.0.as_str().split_once(':').unwrap_or_default()
    }
}

impl FromStr for Label {
    type Err = BadLabel;

    fn from_str(text: &str) -> Result<Self, BadLabel> {
        let label = Self(text.parse()?);
        let is_word = |part: &str| !part.is_empty() && part.trim() == part;
        if is_word(label.name()) && is_word(label.version()) { Ok(label) } else { Err(BadLabel::Form) }
    }
}

impl TryFrom<String> for Label {
    type Error = BadLabel;

    fn try_from(text: String) -> Result<Self, BadLabel> {
        text.parse()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a label points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    /// Higher than that of every version of the same name that its author knew.
    pub serial: u64,
    /// The hash of its `Chunks`.
    pub content: Hash,
    pub bytes: u64,
}

/// The length and the hash of each chunk, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunks(pub Vec<(u32, Hash)>);

impl Chunks {
    /// It equals no hash that is shown anywhere, so only who has had a file can list its chunks.
    pub fn hash(chunk: &[u8]) -> Hash {
        Hash(blake3::keyed_hash(b"outstation chunk of an artifact1", chunk).into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let chunks: Self = codec::decode(bytes)?;
        let fits = |(length, _): &(u32, Hash)| (1..=CHUNK_BYTES[2]).contains(&(*length as usize));
        if chunks.0.iter().all(fits) && chunks.bytes() <= ARTIFACT_BYTES {
            Ok(chunks)
        } else {
            Err(Malformed("a chunk or the whole is too long".to_owned()))
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|(length, _)| u64::from(*length)).sum()
    }

    /// Where each is in the file.
    pub fn places(&self) -> impl Iterator<Item = (Range<u64>, Hash)> {
        self.0.iter().scan(0, |end, (length, hash)| {
            let start = std::mem::replace(end, *end + u64::from(*length));
            Some((start..*end, *hash))
        })
    }
}
