//! The metadata endpoint: where it listens, and what it answers.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::http::{self, Answer, Call, Request};
use super::{Keepers, Post};
use crate::engine::scaleset::{Command, Goal, events};
use crate::model::edit::Namespace;
use crate::model::name::Name;
use crate::model::scaleset::SetOrder;
use crate::model::site::Memo;

const PORT_NOTE: &str = "metadata port";
/// Below the ports that the kernel hands out, so that it is still free after a restart.
const PORTS: Range<u16> = 20_000..32_000;
const BIND_PAUSE: Duration = Duration::from_millis(100);
/// Instances that are running know the old port, so it is given up only after this many tries.
const TRIES_OF_THE_LAST_PORT: u32 = 30;
const ANSWER_TIME: Duration = Duration::from_secs(5);

async fn listen(post: &Post) -> (TcpListener, SocketAddr) {
    let noted = post.memos.borrow_mut().remove(PORT_NOTE);
    let noted: Option<u16> = noted.and_then(|memo| serde_json::from_slice(&memo.json).ok());
    let (thing, mut tries) = ((Namespace::Scaleset, Name::fixed("*")), 0);
    loop {
        let any = || PORTS.start + (getrandom::u32().unwrap_or(tries) % PORTS.len() as u32) as u16;
        let port = noted.filter(|_| tries < TRIES_OF_THE_LAST_PORT).unwrap_or_else(any);
        let address = post.metadata.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
        match TcpListener::bind(address).await {
            Ok(listener) => {
                post.note_trouble(&thing, None);
                if post.metadata.is_none() {
                    post.keep_memo(
                        PORT_NOTE.to_owned(),
                        Some(Memo { artifacts: Vec::new(), json: port.to_string().into() }),
                    )
                    .await;
                }
                return (listener, address);
            }
            Err(error) => post.note_trouble(
                &thing,
                Some(format!("the metadata endpoint cannot listen on {address}: {error}")),
            ),
        }
        tries = tries.saturating_add(1);
        sleep(BIND_PAUSE).await;
    }
}

pub async fn serve(post: &Post, keepers: &Keepers<'_>, endpoint: &watch::Sender<Option<String>>) {
    let (listener, address) = listen(post).await;
    endpoint.send_replace(Some(format!("http://{address}")));
    let (sender, mut requests) = mpsc::channel(http::CONNECTIONS);
    let is_current = Cell::new(false);
    let answer_each = futures_util::stream::poll_fn(|context| requests.poll_recv(context))
        .for_each_concurrent(http::CONNECTIONS, async |Request { token, call, reply }| {
            let answered = async {
                // An old copy of the state would take an event back.
                if !is_current.get() {
                    post.group.catch_up().await;
                    is_current.set(true);
                }
                answer(post, keepers, &token, call).await.unwrap_or_else(|refusal| refusal)
            };
            let late = |_| {
                Answer::error(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "a majority of the site's voters does not answer",
                )
            };
            let _ = reply.send(timeout(ANSWER_TIME, answered).await.unwrap_or_else(late));
        });
    tokio::join!(http::serve(listener, sender), answer_each);
}

async fn answer(post: &Post, keepers: &Keepers<'_>, token: &str, call: Call) -> Result<Answer, Answer> {
    let stranger = || Answer::error(StatusCode::NOT_FOUND, "this URL is not that of an instance");
    let bearer = post
        .group
        .state()
        .borrow()
        .sets()
        .and_then(|sets| sets.bearer(token).map(|(name, set, id)| (name.clone(), Arc::clone(set), id)));
    let (name, set, id) = bearer.ok_or_else(stranger)?;
    let instance = set.instances.get(&id);
    let terminating =
        || Answer::error(StatusCode::CONFLICT, "this instance is terminating, which cannot be undone");
    let unsure = |refusal| Answer::error(StatusCode::SERVICE_UNAVAILABLE, refusal);
    Ok(Answer::ok(match call {
        Call::Events { api_version } => events::scheduled(&name, &set, id, &api_version),
        Call::Instance => events::compute(&name, &set, id),
        Call::Protection => json!({"protection": instance.ok_or_else(terminating)?.protection()}),
        Call::Approve(events) => {
            let is_own =
                |event: &_| *event == set.event_id(id) && instance.is_none_or(|it| it.notice.is_some());
            if !events.iter().all(is_own) {
                return Err(Answer::error(
                    StatusCode::BAD_REQUEST,
                    "this instance has no event with that id",
                ));
            }
            if !events.is_empty() && instance.is_some_and(|it| it.goal != Goal::Gone) {
                post.command(&name, None, Command::Approve(id)).await.map_err(unsure)?;
            }
            json!({})
        }
        Call::Protect(protection) => {
            if let Err(refusal) =
                post.command(&name, None, Command::Order(SetOrder::Protect(id, protection))).await
            {
                post.group.catch_up().await;
                let current = post.group.state().borrow().sets().and_then(|sets| sets.get(&name).cloned());
                let stays =
                    current.is_some_and(|set| set.instances.get(&id).is_some_and(|it| it.notice.is_none()));
                return Err(if stays { unsure(refusal) } else { terminating() });
            }
            json!({"protection": protection})
        }
        Call::Hold { key, on } => {
            let keeper = keepers.borrow().get(&name).cloned().ok_or_else(stranger)?;
            keeper.hold(id, key, on).await.then(|| json!({})).ok_or_else(terminating)?
        }
    }))
}
