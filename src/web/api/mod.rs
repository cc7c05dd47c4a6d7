//! The HTTP API. One list of operations makes both the routes and the OpenAPI file.

mod log;
mod openapi;
mod operations;

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{Path, RawQuery};
use axum::http::{Method, header};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::openapi::document;
use super::access::Visitor;
use super::failure::{Failure, Outcome};
use super::{Shared, sign_in, streams};
use crate::admin::Handle;
use crate::admin::messages::Answer;

pub const PREFIX: &str = "/api/v1";

trait Input: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

trait Operations {
    /// The input's fields come from the path, and then from the query of a GET or the JSON body of the others.
    fn add<I: Input, O: Serialize + JsonSchema, F: Future<Output = Answer<O>> + Send + 'static>(
        &mut self,
        method: Method,
        path: &str,
        summary: &str,
        handler: impl Fn(Handle, I) -> F + Clone + Send + Sync + 'static,
    );
}

/// A request's fields, before they have a type.
enum Fields {
    Query(String),
    Body(Value),
}

type Segments = BTreeMap<String, String>;

impl Fields {
    fn new(method: &Method, segments: Segments, query: Option<String>, body: &[u8]) -> Outcome<Self> {
        if method.is_safe() {
            let segments = serde_urlencoded::to_string(segments).map_err(Failure::bad)?;
            return Ok(Self::Query(format!("{segments}&{}", query.unwrap_or_default())));
        }
        if query.is_some() {
            return Err(
                Failure::bad("this operation takes no query").hint("send its fields as a JSON object")
            );
        }
        let mut fields: Map<_, _> = serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
            .map_err(|error| Failure::bad(format!("the body is not a JSON object: {error}")))?;
        fields.extend(segments.into_iter().map(|(name, value)| (name, value.into())));
        Ok(Self::Body(fields.into()))
    }

    fn parse<I: Input>(self) -> Outcome<I> {
        match self {
            Self::Query(query) => serde_urlencoded::from_str(&query).map_err(Failure::bad),
            Self::Body(body) => serde_json::from_value(body).map_err(Failure::bad),
        }
    }
}

type Handler =
    std::sync::Arc<dyn Fn(Handle, Fields) -> futures_util::future::BoxFuture<'static, Outcome> + Send + Sync>;

/// Not generic, so that the program holds one copy of it.
fn route(router: Router<Shared>, method: Method, path: &str, handler: Handler) -> Router<Shared> {
    let filter = MethodFilter::try_from(method.clone()).expect("operations use the common methods");
    let serve = move |visitor: Visitor, segments: Option<Path<Segments>>, RawQuery(query), body: Bytes| async move {
        if visitor.by_cookie && !method.is_safe() {
            return Err(Failure::forbidden("a browser's session can only read the API").hint("send a token"));
        }
        handler(
            visitor.agent,
            Fields::new(&method, segments.map(|it| it.0).unwrap_or_default(), query, &body)?,
        )
        .await
    };
    router.route(path, on(filter, serve))
}

impl Operations for Router<Shared> {
    fn add<I: Input, O: Serialize + JsonSchema, F: Future<Output = Answer<O>> + Send + 'static>(
        &mut self,
        method: Method,
        path: &str,
        _: &str,
        handler: impl Fn(Handle, I) -> F + Clone + Send + Sync + 'static,
    ) {
        let typed: Handler = std::sync::Arc::new(move |agent, fields: Fields| {
            let answer = fields.parse().map(|input| handler(agent, input));
            Box::pin(async { Ok(Json(answer?.await?).into_response()) })
        });
        *self = route(std::mem::take(self), method, path, typed);
    }
}

pub(super) fn routes() -> Router<Shared> {
    let description =
        ([(header::CONTENT_TYPE, "application/json")], include_str!("../../../proto/openapi.json"));
    let mut router = sign_in::api_routes()
        .route("/events", get(streams::events))
        .route(log::PATH, get(log::serve))
        .route("/openapi.json", get(async move |_: Visitor| description));
    operations::list(&mut router);
    router
}
