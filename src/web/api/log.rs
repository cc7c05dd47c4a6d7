//! A job's output, a piece at a time. It is the one operation that answers with plain text.

use axum::extract::{Path, Query};
use axum::http::{HeaderName, header};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operations::assignment;
use crate::admin::messages::{self as m, LogPlace};
use crate::web::access::Visitor;
use crate::web::failure::{Failure, Outcome};

pub const PATH: &str = "/assignments/{assignment}/log";
pub const SUMMARY: &str = "A job's output from `offset` on, up to 256 KiB, and nothing at its end. \
    The header `Outstation-Offset` says where the piece starts";
const OFFSET: HeaderName = HeaderName::from_static("outstation-offset");

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    /// Which attempt's, from 1. The default is the last.
    job: Option<u32>,
    /// In bytes.
    #[serde(default)]
    offset: u64,
    /// Start no earlier than this many bytes before the end.
    last: Option<u64>,
}

pub async fn serve(
    Visitor { agent, .. }: Visitor,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Outcome {
    let id = assignment(&agent, id).await?.id.to_string();
    let jobs = agent.ask(m::Jobs { id }).await?.jobs;
    let job = jobs.iter().rfind(|job| wanted.job.is_none_or(|number| job.id.number == number));
    let job = job.ok_or(Failure::missing("the assignment has had no such job"))?;
    let mut offset = wanted.offset;
    if let Some(last) = wanted.last {
        offset =
            offset.max(agent.ask(m::LogLength { owner: job.owner, job: job.id }).await?.saturating_sub(last));
    }
    let piece =
        agent.ask(m::ReadLogs { places: vec![LogPlace { offset, ..job.into() }] }).await?.pop().flatten();
    let piece = piece.ok_or_else(|| {
        Failure::unavailable(format!("the output is on {}, which is out of reach", job.node))
    })?;
    let head = [(header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()), (OFFSET, offset.to_string())];
    Ok((head, piece.0).into_response())
}
