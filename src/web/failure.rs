//! Why a request was not carried out.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::engine::{Cause, Refusal};
use crate::model::limits::HTTP_BODY_BYTES;

/// It is sent as JSON, unless `access` finds that a browser asked for a page.
#[derive(Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub refusal: Refusal,
}

pub type Outcome<T = Response> = Result<T, Failure>;

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let cause = match status {
            StatusCode::NOT_FOUND => Cause::Missing,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Cause::Rights,
            _ => Cause::State,
        };
        Self { status, refusal: Refusal { cause, ..Refusal::new(message.to_string()) } }
    }

    pub fn hint(self, hint: &str) -> Self {
        Self { refusal: self.refusal.hint(hint), ..self }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

/// axum words its own refusals as plain text, or not at all.
pub async fn reword(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|it| !it.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), HTTP_BODY_BYTES).await.unwrap_or_default();
    match status {
        StatusCode::METHOD_NOT_ALLOWED => Failure::new(status, "this path does not take that method"),
        _ => Failure::new(status, String::from_utf8_lossy(&text)),
    }
    .into_response()
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.cause {
            Cause::State => StatusCode::CONFLICT,
            Cause::Missing => StatusCode::NOT_FOUND,
            Cause::Rights => StatusCode::FORBIDDEN,
        };
        Self { status, refusal }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, axum::Extension(self.clone()), Json(self.refusal)).into_response()
    }
}
