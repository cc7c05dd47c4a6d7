//! The engine's no to an operator. It changes nothing, unlike an alarm, which is a state that lasts.

use serde::{Deserialize, Serialize};

use crate::model::name::nearest;
use crate::model::user::User;

const SUGGESTION: &str = "did you mean";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
}

impl Refusal {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn beyond_sites(user: &User) -> Self {
        Self::new(format!("this concerns more than the sites of {}", user.person.name))
            .hint("name only what is at those sites, or do this at a node of the site")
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
        Self::new(format!("there is no {what} named `{name}`")).hint(hint)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(format!("{error:#}")))
    }
}
