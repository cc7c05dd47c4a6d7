//! While this node leads, it reports the group's state to hubs.

use std::collections::BTreeMap;

use serde_json::json;

use super::Post;
use super::holding::sleep_until;
use crate::admin::views;
use crate::model::site::Topic;
use crate::model::time::{Period, SteadyTime};

/// Changes gather for this long, so a handover is one record.
const PACE: Period = Period(100);

pub async fn keep(post: &Post) {
    let (mut state, mut leader, mut told) = (post.group.state(), post.group.leader(), BTreeMap::new());
    loop {
        let mut wake = SteadyTime(u64::MAX);
        if post.group.leads() && !state.borrow().voters.is_empty() {
            let state = state.borrow_and_update();
            let mut bulletins = vec![(Topic::Voters, json!(state.voters))];
            for (name, grants) in &state.leases.grants {
                let Some((lease, changes)) = post.group.look(name) else { continue };
                wake = wake.min(changes.unwrap_or(wake));
                bulletins
                    .push((Topic::Service(name.clone()), json!(views::Holders::new(Some(&lease), grants))));
            }
            for (topic, value) in bulletins {
                if told.insert(topic.clone(), value.clone()).as_ref() != Some(&value) {
                    let position = state.position;
                    post.shared
                        .tell(move |node| node.handle_bulletin(topic, position, value.to_string().into()));
                }
            }
        }
        tokio::select! {
            _ = state.changed() => {}
            _ = leader.changed() => {
                told.clear();
                if post.group.leads() {
                    post.group.catch_up().await;
                }
            }
            () = sleep_until(wake) => {}
        }
        tokio::time::sleep(PACE.into()).await;
    }
}
