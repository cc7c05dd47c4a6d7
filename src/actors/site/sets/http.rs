//! The metadata endpoint's HTTP. It checks each request's form, and hands the rest to `metadata`.

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use futures_util::{FutureExt, StreamExt};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use uuid::Uuid;

use crate::engine::scaleset::events::API_VERSIONS;
use crate::link::accepted;
use crate::model::scaleset::Protection;

pub const CONNECTIONS: usize = 256;
/// Each carries one request, or hundreds of pollers would each keep one and its buffers.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const BODY_BYTES: usize = 16 * 1024;

pub enum Call {
    Events { api_version: String },
    Approve(Vec<Uuid>),
    Instance,
    Protection,
    Protect(Protection),
    Hold { key: u64, on: bool },
}

pub struct Request {
    pub token: String,
    pub call: Call,
    pub reply: oneshot::Sender<Answer>,
}

pub struct Answer(StatusCode, Value);

impl Answer {
    pub fn ok(value: Value) -> Self {
        Self(StatusCode::OK, value)
    }

    pub fn error(status: StatusCode, message: impl ToString) -> Self {
        Self(status, json!({"error": message.to_string()}))
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.0, [(header::CONTENT_TYPE, "application/json; charset=utf-8")], self.1.to_string())
            .into_response()
    }
}

fn bad(message: impl ToString) -> Answer {
    Answer::error(StatusCode::BAD_REQUEST, message)
}

/// A request that has what Azure demands of every one.
struct Caller {
    path: HashMap<String, String>,
    api_version: String,
    requests: mpsc::Sender<Request>,
}

impl FromRequestParts<mpsc::Sender<Request>> for Caller {
    type Rejection = Answer;

    async fn from_request_parts(parts: &mut Parts, requests: &mpsc::Sender<Request>) -> Result<Self, Answer> {
        if !parts.headers.get("metadata").is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"))
        {
            return Err(bad("the header `Metadata: true` is required"));
        }
        let Query(mut query) = Query::<HashMap<String, String>>::try_from_uri(&parts.uri).map_err(bad)?;
        let api_version = query.remove("api-version").ok_or_else(|| bad("`api-version` is required"))?;
        let Path(path) = Path::from_request_parts(parts, requests).await.map_err(bad)?;
        Ok(Self { path, api_version, requests: requests.clone() })
    }
}

impl Caller {
    async fn ask(mut self, call: Call) -> Answer {
        let (reply, answer) = oneshot::channel();
        let token = self.path.remove("token").unwrap_or_default();
        let _ = self.requests.send(Request { token, call, reply }).await;
        answer
            .await
            .unwrap_or_else(|_| Answer::error(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping"))
    }

    /// Azure's instance document has many more versions, so only this one's are checked.
    fn events_version(&self) -> Result<String, Answer> {
        let known = API_VERSIONS.contains(&self.api_version.as_str()).then(|| self.api_version.clone());
        known.ok_or_else(|| bad(format!("`api-version` must be one of {}", API_VERSIONS.join(", "))))
    }

    async fn hold(self, on: bool) -> Result<Answer, Answer> {
        let key = self.path.get("key").and_then(|key| key.parse().ok());
        let key = key.ok_or_else(|| bad("a hold is named by a whole number"))?;
        Ok(self.ask(Call::Hold { key, on }).await)
    }
}

/// Clients send no content type, or a wrong one.
fn parse<T: DeserializeOwned>(body: &[u8], form: &str) -> Result<T, Answer> {
    serde_json::from_slice(body).map_err(|error| bad(format!("expected {form}: {error}")))
}

async fn events(caller: Caller) -> Result<Answer, Answer> {
    let api_version = caller.events_version()?;
    Ok(caller.ask(Call::Events { api_version }).await)
}

async fn approve(caller: Caller, body: Bytes) -> Result<Answer, Answer> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Approval {
        start_requests: Vec<Start>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Start {
        event_id: Uuid,
    }
    caller.events_version()?;
    let approval: Approval = parse(&body, r#"{"StartRequests": [{"EventId": "..."}]}"#)?;
    Ok(caller.ask(Call::Approve(approval.start_requests.iter().map(|it| it.event_id).collect())).await)
}

async fn protect(caller: Caller, body: Bytes) -> Result<Answer, Answer> {
    #[derive(Deserialize)]
    struct Body {
        protection: Protection,
    }
    let Body { protection } = parse(&body, r#"{"protection": "scale-in"}"#)?;
    Ok(caller.ask(Call::Protect(protection)).await)
}

pub fn router(requests: mpsc::Sender<Request>) -> Router {
    let hold = put(|caller: Caller| caller.hold(true)).delete(|caller: Caller| caller.hold(false));
    Router::new()
        .route("/{token}/metadata/scheduledevents", get(events).post(approve))
        // For a handler that takes the whole URL of its events, and adds only the query.
        .route("/{token}", get(events).post(approve))
        .route("/{token}/metadata/instance", get(|caller: Caller| caller.ask(Call::Instance)))
        .route(
            "/{token}/metadata/protection",
            get(|caller: Caller| caller.ask(Call::Protection)).put(protect),
        )
        .route("/{token}/metadata/holds/{key}", hold)
        .fallback(async || Answer::error(StatusCode::NOT_FOUND, "there is no such path"))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(requests)
}

/// Answers one connection's request. Its failure is the client's alone.
pub async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut settings = http1::Builder::new();
    settings.keep_alive(false).half_close(true).max_buf_size(BODY_BYTES);
    let connection = settings.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let _ = timeout(CONNECTION_TIME, connection).await;
}

/// `axum::serve` would bound neither the number of connections nor their time.
pub async fn serve(listener: TcpListener, requests: mpsc::Sender<Request>) {
    let router = router(requests);
    let serve = |(stream, _)| tokio::spawn(answer(stream, router.clone())).map(drop);
    accepted(|context| listener.poll_accept(context)).for_each_concurrent(CONNECTIONS, serve).await;
}
