//! The label of a node, site, target, group, task, workflow, step or schedule.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::limits::NAME_BYTES;

/// Text that is safe to print and to pass as one argument. It is never used as a file name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Name(Arc<str>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadName {
    #[error("a name cannot be empty")]
    Empty,
    #[error("a name can be at most {NAME_BYTES} bytes long")]
    TooLong,
    #[error("a name cannot contain {0:?}")]
    Contains(char),
    #[error("a name cannot start with `-`, or start or end with a space")]
    Edge,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As one word of a command that we suggest, which may be pasted into a shell.
    pub fn quoted(&self) -> std::borrow::Cow<'_, str> {
        shell_words::quote(&self.0)
    }

    /// For names that the program itself spells.
    pub fn fixed(text: &'static str) -> Self {
        Self(text.into())
    }
}

fn check(text: &str) -> Result<(), BadName> {
    let is_usual = text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'/');
    let bad = || text.chars().find(|c| super::text::is_control(*c) || *c == '/');
    if text.is_empty() {
        Err(BadName::Empty)
    } else if text.len() > NAME_BYTES {
        Err(BadName::TooLong)
    } else if let Some(bad) = (!is_usual).then(bad).flatten() {
        Err(BadName::Contains(bad))
    } else if text.starts_with('-') || text.trim().len() != text.len() {
        Err(BadName::Edge)
    } else {
        Ok(())
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        check(text).map(|()| Self(text.into()))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = super::codec::shared_text(from)?;
        check(&text).map(|()| Self(text)).map_err(de::Error::custom)
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (typed, word) = (word, word.to_lowercase());
    let letters = word.chars().count();
    let allowed = letters.div_ceil(3).max(2).min(letters.saturating_sub(1));
    candidates
        .into_iter()
        .filter(|candidate| *candidate != typed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// How a parameter, property, step or output is spelled inside an environment variable's name.
pub fn env_word(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}
