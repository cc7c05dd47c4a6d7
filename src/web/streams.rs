//! Server-sent events: a bare tick for pages, and typed events for programs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use super::access::Visitor;
use super::failure::{Failure, Outcome};
use crate::admin::events::{Seen, Watcher};
use crate::admin::messages::Ping;

const TICK_PACE: Duration = Duration::from_millis(250);
/// Pages show ages, which move with no change at all.
const LONGEST_TICK: Duration = Duration::from_secs(5);

/// A stream keeps its connection, so streams must leave some for pages, metrics and health checks.
fn take_place(visitor: &Visitor) -> Outcome<OwnedSemaphorePermit> {
    Arc::clone(&visitor.context.streams).try_acquire_owned().map_err(|_| {
        Failure::unavailable("this node has as many streams open as it can").hint("close one, or try later")
    })
}

/// Says that a page may be out of date, and no more than that.
pub async fn ticks(visitor: Visitor) -> Outcome {
    visitor.agent.ask(Ping {}).await?;
    let later = stream::unfold((take_place(&visitor)?, visitor), async |(place, mut visitor)| {
        tokio::time::sleep(TICK_PACE).await;
        visitor.agent.changed(LONGEST_TICK).await;
        visitor.agent.ask(Ping {}).await.ok()?;
        visitor.is_signed_in().then_some(((), (place, visitor)))
    });
    let ticks = stream::iter([()]).chain(later);
    Ok(Sse::new(ticks.map(|()| Ok::<_, Infallible>(Event::default().data("tick")))).into_response())
}

/// All that happens after the head of the answer has been sent.
pub async fn events(visitor: Visitor) -> Outcome {
    let (place, mut watcher) = (take_place(&visitor)?, Watcher::new(visitor.agent.clone(), Seen::default()));
    watcher.look().await?;
    let looks = stream::unfold((place, visitor, watcher), async |(place, visitor, mut watcher)| {
        watcher.rest().await;
        let events = watcher.look().await.ok()?;
        visitor.is_signed_in().then_some((events, (place, visitor, watcher)))
    });
    let events = stream::iter([Vec::new()]).chain(looks).flat_map(|events| {
        // It keeps the connection alive, and shows when the client has gone.
        let nothing = events.is_empty().then(|| Ok(Event::default().comment("")));
        stream::iter(events.into_iter().map(|event| Event::default().json_data(event)).chain(nothing))
    });
    Ok(Sse::new(events).into_response())
}
