//! The engine's no to an operator. It changes nothing, unlike an alarm, which is a state that lasts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::name::nearest;
use crate::model::user::User;

const SUGGESTION: &str = "did you mean";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
    #[serde(default)]
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It cannot be done as things stand.
    #[default]
    State,
    /// It names something that is not there.
    Missing,
    /// It is not for this caller.
    Rights,
}

impl Refusal {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, cause: Cause::State }
    }

    pub fn missing(self) -> Self {
        Self { cause: Cause::Missing, ..self }
    }

    pub fn forbidden(self) -> Self {
        Self { cause: Cause::Rights, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn beyond_sites(user: &User) -> Self {
        Self::new(format!("this concerns more than the sites of {}", user.person.name))
            .hint("name only what is at those sites, or do this at a node of the site")
            .forbidden()
    }

    /// Without a suggestion, for someone who may not know every name.
    pub fn discreet(self) -> Self {
        Self { hint: self.hint.filter(|hint| !hint.starts_with(SUGGESTION)), ..self }
    }

    /// Suggests the nearest of the names that do exist, or else gives the `otherwise` hint.
    pub fn unknown<'a>(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) -> Self {
        let hint = nearest(name, known)
            .map_or_else(|| otherwise.to_owned(), |near| format!("{SUGGESTION} `{near}`?"));
        Self::new(format!("there is no {what} named `{name}`")).hint(hint).missing()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(format!("{error:#}")))
    }
}
