//! What a browser asks for: a page with its query, or the action of a form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::Form;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::admin::paging::Window;
use crate::web::Shared;
use crate::web::access::Visitor;
use crate::web::failure::{Failure, Outcome};

/// Names what has just been done, for the next page to confirm.
pub const DONE: &str = "done";
pub const FORM_KEY: &str = "form-key";
/// The page to come back to.
pub const BACK: &str = "back";

/// A path and a query.
#[derive(Clone)]
pub struct Place {
    path: String,
    pub fields: BTreeMap<String, String>,
}

impl Place {
    pub fn at(path: impl Into<String>) -> Self {
        Self { path: path.into(), fields: BTreeMap::new() }
    }

    fn parse(uri: &axum::http::Uri) -> Self {
        let fields = serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap_or_default();
        // With two slashes at its start, or one and a backslash, it would name another host.
        Self { path: format!("/{}", uri.path().trim_start_matches(['/', '\\'])), fields }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// An empty field counts as absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Outcome<Option<T>> {
        self.text(name).map(str::parse).transpose().map_err(|error| Failure::bad(format!("{name}: {error}")))
    }

    pub fn need<T: FromStr<Err: Display>>(&self, name: &str) -> Outcome<T> {
        self.get(name)?.ok_or_else(|| Failure::bad(format!("{name} is missing")))
    }

    /// A variant, by the word that JSON has for it.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Outcome<Option<T>> {
        let parse = |text: &str| T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(text));
        self.text(name).map(parse).transpose().map_err(Failure::bad)
    }

    pub fn window(&self, name: &str, limit: usize) -> Outcome<Window> {
        Ok(Window { offset: self.get(name)?.unwrap_or(0), limit })
    }

    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut other = self.clone();
        other.fields.insert(name.to_owned(), value.to_string());
        other
    }

    pub fn without(&self, names: &[&str]) -> Self {
        let mut other = self.clone();
        other.fields.retain(|name, _| !names.contains(&name.as_str()));
        other
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let query = serde_urlencoded::to_string(&self.fields).map_err(|_| std::fmt::Error)?;
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

/// A request for a page.
pub struct Visit {
    pub visitor: Visitor,
    pub here: Place,
    pub done: Option<String>,
}

impl FromRequestParts<Shared> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, context: &Shared) -> Outcome<Self> {
        let (visitor, mut here) =
            (Visitor::from_request_parts(parts, context).await?, Place::parse(&parts.uri));
        Ok(Self { visitor, done: here.fields.remove(DONE), here })
    }
}

/// A form that one of this visitor's own pages has sent.
pub struct Submitted {
    pub visitor: Visitor,
    pub form: Place,
}

impl Submitted {
    pub fn go_back(&self, done: &str) -> Response {
        let back = self.form.text(BACK).and_then(|text| text.parse().ok());
        Redirect::to(&back.as_ref().map_or(Place::at("/"), Place::parse).with(DONE, done).to_string())
            .into_response()
    }
}

impl FromRequest<Shared> for Submitted {
    type Rejection = Failure;

    async fn from_request(request: Request, context: &Shared) -> Outcome<Self> {
        let (mut parts, body) = request.into_parts();
        let (visitor, path) =
            (Visitor::from_request_parts(&mut parts, context).await?, parts.uri.path().to_owned());
        let sent = Form::from_request(Request::from_parts(parts, body), context).await;
        let form = Place { path, fields: sent.map_err(|it| Failure::new(it.status(), it.body_text()))?.0 };
        // blake3 compares its hashes in constant time.
        if form.text(FORM_KEY).is_none_or(|key| {
            blake3::hash(key.as_bytes()) != blake3::hash(visitor.form_key().to_string().as_bytes())
        }) {
            return Err(Failure::forbidden("this form is not from your session").hint("load the page again"));
        }
        Ok(Self { visitor, form: form.without(&[FORM_KEY]) })
    }
}
