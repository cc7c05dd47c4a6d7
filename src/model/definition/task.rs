//! One command, with its files and its supervision policy.

use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Values, is_default, sparse};
use crate::model::artifact::Label;
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::model::time::Period;

sparse! {
    /// A task; or a step's own fields, which override those of the task that it names.
    Task {
        /// Shell text. A task has this or `command`.
        run: Option<String>,
        command: Vec<String>,
        files: Vec<File>,
        env: Values,
        /// Absolute, or relative to the run's working folder.
        dir: Option<String>,
        timeout: Option<Period>,
        heartbeat: Option<Period>,
        retry: Retry,
        artifacts: Vec<Label>,
        /// Each job holds it, and so runs alone in its site.
        lease: Option<Name>,
        secrets: Vec<Name>,
        /// An account's name or number. Absent: the agent's.
        user: Option<Name>,
    }
}

impl Task {
    /// The program and its arguments. Empty if it has neither `run` nor `command`.
    pub fn words(&self) -> Vec<String> {
        self.run.as_deref().map_or_else(|| self.command.clone(), shell)
    }

    /// The program, if `command` or the first word of `run` names it by a path inside the working folder.
    pub fn local_program(&self) -> Option<&str> {
        let program =
            self.command.first().map(String::as_str).or_else(|| plain_first_word(self.run.as_ref()?))?;
        let elsewhere = program.starts_with('/') || self.dir.as_ref().is_some_and(|dir| dir.starts_with('/'));
        (program.contains('/') && !elsewhere).then_some(program)
    }

    /// Where that program is among the files.
    pub fn relative_program(&self) -> Option<FilePath> {
        format!("{}/{}", self.dir.as_deref().unwrap_or("."), self.local_program()?).parse().ok()
    }
}

pub fn shell(text: &str) -> Vec<String> {
    ["/bin/sh", "-c", text].map(str::to_owned).into()
}

/// The first word of shell text, unless the shell would expand it or read it as an assignment.
fn plain_first_word(text: &str) -> Option<&str> {
    let word = text.trim_start().split(|c: char| c.is_whitespace() || ";&|<>".contains(c)).next()?;
    word.chars().all(|c| c.is_alphanumeric() || "./_-+".contains(c)).then_some(word)
}

sparse! {
    Retry {
        attempts: Option<NonZeroU32>,
        backoff: Option<Period>,
        not_reachable: Option<Vec<u8>>,
        give_up: Option<Period>,
    }
}

/// A file that was pinned at `apply`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: FilePath,
    pub content: Hash,
    pub executable: bool,
}

/// A relative path without `.` or `..`, which so cannot leave the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FilePath(String);

#[derive(Debug, thiserror::Error)]
#[error("a file's path must be relative, and stay inside its folder")]
pub struct BadFilePath;

impl FilePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for FilePath {
    type Err = BadFilePath;

    fn from_str(text: &str) -> Result<Self, BadFilePath> {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if text.starts_with('/') || text.contains('\0') || parts.is_empty() || parts.contains(&"..") {
            return Err(BadFilePath);
        }
        Ok(Self(parts.join("/")))
    }
}

impl TryFrom<String> for FilePath {
    type Error = BadFilePath;

    fn try_from(text: String) -> Result<Self, BadFilePath> {
        text.parse()
    }
}
