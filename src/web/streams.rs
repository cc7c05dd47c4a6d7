//! Server-sent events: a bare tick for pages, and typed events for programs.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::access::Visitor;
use super::failure::Outcome;
use crate::admin::events::{Seen, Watcher};

const TICK_PACE: Duration = Duration::from_millis(250);
/// Pages show ages, which move with no change at all.
const LONGEST_TICK: Duration = Duration::from_secs(5);

/// Says that a page may be out of date, and no more than that.
pub async fn ticks(visitor: Visitor) -> Response {
    let later = stream::unfold(visitor, async |mut visitor| {
        tokio::time::sleep(TICK_PACE).await;
        visitor.agent.changed(LONGEST_TICK).await;
        visitor.is_signed_in().then_some(((), visitor))
    });
    let ticks = stream::iter([()]).chain(later);
    Sse::new(ticks.map(|()| Ok::<_, Infallible>(Event::default().data("tick")))).into_response()
}

/// All that happens after the head of the answer has been sent.
pub async fn events(visitor: Visitor) -> Outcome {
    let mut watcher = Watcher::new(visitor.agent.clone(), Seen::default());
    watcher.look().await?;
    let looks = stream::unfold((visitor, watcher), async |(visitor, mut watcher)| {
        watcher.rest().await;
        let events = watcher.look().await.ok().filter(|_| visitor.is_signed_in())?;
        Some((events, (visitor, watcher)))
    });
    let events = stream::iter([Vec::new()]).chain(looks).flat_map(|events| {
        // It keeps the connection alive, and shows when the client has gone.
        let nothing = events.is_empty().then(|| Ok(Event::default().comment("")));
        stream::iter(events.into_iter().map(|event| Event::default().json_data(event)).chain(nothing))
    });
    Ok(Sse::new(events).into_response())
}
