//! The console's pages. They are plain HTML and forms, and a small script keeps them current.

mod approvals;
mod assets;
mod assignment;
mod audit;
mod fleet;
mod frame;
mod graph;
mod parts;
mod place;
mod run;
mod runs;
mod scalesets;
mod services;
mod start;
mod steer;
mod targets;
mod timeline;

use axum::Router;
use axum::routing::{get, post};

pub use self::frame::{bare, failed};
pub use self::place::Submitted;
use super::Shared;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(fleet::page))
        .route("/runs", get(runs::page))
        .route("/start", get(start::page).post(start::submit))
        .route("/runs/{run}", get(run::page))
        .route("/assignments/{assignment}", get(assignment::page))
        .route("/steer", post(steer::submit))
        .route("/approvals", get(approvals::page))
        .route("/targets", get(targets::page))
        .route("/services", get(services::page).post(services::submit))
        .route("/scalesets", get(scalesets::page).post(scalesets::submit))
        .route("/audit", get(audit::page))
        .route("/assets/{name}", get(assets::serve))
}
