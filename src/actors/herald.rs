//! Tells the hubs which kinds of alarm this node has.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::admin::views::word;
use crate::admin::{Handle, messages};

/// An alarm that is over sooner than this may go untold.
const PACE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn work(mut agent: Handle, shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(PACE).await;
        agent.catch_up();
        let Ok(status) = agent.ask(messages::Status {}).await else { return };
        let kinds: BTreeSet<String> = status.alarms.iter().map(|alarm| word(alarm.kind)).collect();
        shared.tell(move |node| node.handle_alarm_kinds(kinds));
        agent.changed(LONGEST_PAUSE).await;
    }
}
