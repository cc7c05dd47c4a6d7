//! Signing in, with a one-time link or a user's credential. Neither needs any other node.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Json, Router};
use ed25519_dalek::Signature;
use maud::html;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::access::Cookie;
use super::failure::{Failure, Outcome};
use super::pages::{Submitted, bare};
use super::{Context, Shared};
use crate::admin::{Caller, messages};
use crate::home::Purpose;
use crate::model::codec::{self, base64};
use crate::model::id::Hash;
use crate::model::limits::SIGN_IN_BYTES;
use crate::model::time::Period;
use crate::model::user::{User, UserCredential, UserRole};
use crate::runner::system::boot_clock;

/// A challenge is taken for one or two of these.
const CHALLENGE_TIME: Period = Period::minutes(1);

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/login", get(page))
        .route("/login/{secret}", get(follow_link).head(async || StatusCode::NO_CONTENT))
        .route("/logout", post(sign_out))
}

pub fn api_routes() -> Router<Shared> {
    let challenge = async |State(context): State<Shared>| context.challenge(0);
    Router::new()
        .route("/session", get(challenge).post(answer_challenge).layer(DefaultBodyLimit::max(SIGN_IN_BYTES)))
}

impl Context {
    /// Only this agent can make it, so a signature for one node is of no use at another.
    fn challenge(&self, age: u64) -> String {
        let turn = (boot_clock().0 / CHALLENGE_TIME.0).wrapping_sub(age);
        Hash::for_purpose("outstation challenge", &(self.secret, turn)).to_string()
    }
}

async fn page(State(context): State<Shared>) -> impl IntoResponse {
    bare(
        "Sign in",
        html! {
            h1 { "Sign in to " (context.node) }
            label.file {
                input #credential type="file";
                span.button.primary { "Choose your credential file" }
            }
            p #problem.notice.bad role="alert" hidden {}
            p.muted { "It is the file that an admin made for you. Your browser signs with the key in it, and does not send the key." }
            p.muted { "On this node's own machine, " code { "outstation console" } " prints a link that signs you in." }
        },
    )
}

/// Gives the cookie, and the page to start on.
async fn begin(context: &Shared, user: Option<User>) -> Outcome<(Cookie, &'static str)> {
    let caller = user.clone().map_or(Caller::Owner, |user| Caller::User(Arc::new(user)));
    context.owner.for_caller(caller).ask(messages::Ping {}).await?;
    let approves = user.as_ref().is_some_and(|user| user.person.role == UserRole::Approver);
    let passes = Arc::clone(&context.passes);
    let added = spawn_blocking(move || passes.add(user, Purpose::Session)).await;
    let secret = added.map_err(Failure::unavailable)?.map_err(Failure::unavailable)?;
    Ok((context.cookie(Some(&secret)), if approves { "/approvals" } else { "/" }))
}

async fn take(context: &Shared, secret: String, purpose: Purpose) -> Option<crate::home::Pass> {
    let passes = Arc::clone(&context.passes);
    spawn_blocking(move || passes.take(&secret, &purpose)).await.ok()?
}

async fn follow_link(State(context): State<Shared>, Path(secret): Path<String>) -> Outcome {
    let link = take(&context, secret, Purpose::Link).await.ok_or_else(|| {
        Failure::forbidden("this link has been used, or is too old")
            .hint("`outstation console` prints a new one")
    })?;
    let (cookie, first_page) = begin(&context, link.user).await?;
    Ok((cookie, Redirect::to(first_page)).into_response())
}

#[derive(Deserialize)]
struct Proof {
    #[serde(with = "base64")]
    grant: Vec<u8>,
    #[serde(with = "base64")]
    signature: Vec<u8>,
}

impl Proof {
    fn verify(&self, context: &Context) -> Option<User> {
        let user = codec::decode::<UserCredential>(&self.grant).ok()?.verify(&context.fleet)?;
        let signature = Signature::from_slice(&self.signature).ok()?;
        let message = |age| format!("outstation sign-in {}", context.challenge(age));
        (0..2).any(|age| user.person.key.signed(message(age).as_bytes(), &signature)).then_some(user)
    }
}

async fn answer_challenge(State(context): State<Shared>, Json(proof): Json<Proof>) -> Outcome {
    let user =
        proof.verify(&context).ok_or(Failure::forbidden("the credential is not one of this node's fleet"))?;
    let (cookie, first_page) = begin(&context, Some(user)).await?;
    Ok((cookie, first_page).into_response())
}

async fn sign_out(Submitted { visitor, .. }: Submitted) -> impl IntoResponse {
    take(&visitor.context, visitor.secret.clone(), Purpose::Session).await;
    (visitor.context.cookie(None), Redirect::to("/login"))
}
