//! Why a request was not carried out.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::engine::{Cause, Refusal};

/// It is sent as JSON, unless `access` finds that a browser asked for a page.
#[derive(Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub refusal: Refusal,
}

pub type Outcome<T = Response> = Result<T, Failure>;

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, refusal: Refusal::new(message.to_string()) }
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
