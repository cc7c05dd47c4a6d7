//! The console, the HTTP API and the metrics. They know the node only through admin messages.

mod access;
pub mod api;
mod failure;
mod metrics;
mod pages;
mod server;
mod sign_in;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::routing::get;

use self::failure::Failure;
pub use self::server::Server;
use crate::admin::{Handle, messages};
use crate::home::Passes;
use crate::model::id::PublicKey;
use crate::model::limits::HTTP_BODY_BYTES;
use crate::model::name::Name;

/// What every request has to go on.
pub struct Context {
    /// The owner's, so it is never used for a request before `access` has said whose that is.
    owner: Handle,
    passes: Arc<Passes>,
    node: Name,
    key: PublicKey,
    fleet: PublicKey,
    /// Random for each start of the agent.
    secret: [u8; 32],
    /// Besides IP addresses, what `Host` may say.
    names: Vec<String>,
    is_secure: bool,
    streams: Arc<tokio::sync::Semaphore>,
}

type Shared = Arc<Context>;

/// It takes a turn of the evaluator and the journal, so it fails when either hangs.
async fn health(State(context): State<Shared>) -> Result<&'static str, Failure> {
    context.owner.ask(messages::Turn {}).await.map_err(Failure::unavailable)?;
    Ok("ok\n")
}

fn router(context: Shared) -> Router {
    Router::new()
        .merge(pages::routes())
        .merge(sign_in::routes())
        .nest(api::PREFIX, api::routes())
        .route("/live", get(streams::ticks))
        .route("/metrics", get(metrics::serve))
        .route("/healthz", get(health))
        .fallback(async || Failure::missing("there is no such page"))
        .layer(DefaultBodyLimit::max(HTTP_BODY_BYTES))
        .layer(from_fn_with_state(Arc::clone(&context), access::guard))
        .with_state(context)
}
