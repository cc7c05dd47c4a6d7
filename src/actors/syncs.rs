//! The `sync` commands that are waiting, and when each is done.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use crate::admin::messages::{self as m, Answer, Message};
use crate::admin::views;
use crate::engine::effect::PeerId;
use crate::engine::{Node, Refusal};
use crate::model::name::Name;
use crate::model::time::{Period, SteadyTime};

/// Once one peer is reached, how long the others that are being dialled are waited for.
const DIAL_WAIT: Period = Period::seconds(2);

struct Sync {
    only: Option<Name>,
    /// There is no other node, so there is nobody to wait for.
    alone: bool,
    began: SteadyTime,
    gives_up: Option<SteadyTime>,
    under_way: BTreeMap<PeerId, (u64, Name)>,
    reached: BTreeSet<Name>,
    to: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub struct Syncs {
    waiting: Vec<Sync>,
    last_ticket: u64,
    pub dialing: usize,
}

impl Syncs {
    pub fn begin(
        &mut self,
        only: Option<Name>,
        patience: Option<Period>,
        alone: bool,
        now: SteadyTime,
        to: oneshot::Sender<Answer>,
    ) {
        let (under_way, reached) = Default::default();
        self.waiting.push(Sync {
            only,
            alone,
            began: now,
            gives_up: patience.map(|it| now + it),
            under_way,
            reached,
            to,
        });
    }

    /// Starts each waiting sync that concerns this connection on it.
    pub fn offer(&mut self, peer: PeerId, name: &Name, node: &mut Node) {
        for sync in &mut self.waiting {
            if sync.only.as_ref().is_none_or(|only| only == name) && !sync.under_way.contains_key(&peer) {
                self.last_ticket += 1;
                sync.under_way.insert(peer, (self.last_ticket, name.clone()));
                node.handle_sync(peer, self.last_ticket);
            }
        }
    }

    pub fn note_synced(&mut self, peer: PeerId, ticket: u64) {
        for sync in &mut self.waiting {
            let done = sync.under_way.extract_if(peer..=peer, |_, (own, _)| *own == ticket);
            sync.reached.extend(done.map(|(_, (_, name))| name));
        }
    }

    /// A peer that has stopped answering no longer counts as reached.
    pub fn finished(
        &mut self,
        now: SteadyTime,
        answering: impl Fn(PeerId) -> bool,
    ) -> Vec<(oneshot::Sender<Answer>, Answer)> {
        let dialing = self.dialing > 0;
        let over = |sync: &mut Sync| {
            let others_may_come = dialing && sync.only.is_none() && now < sync.began + DIAL_WAIT;
            let enough = if sync.reached.is_empty() {
                sync.alone || sync.gives_up.is_some_and(|time| time <= now)
            } else {
                !others_may_come
            };
            sync.to.is_closed() || (enough && !sync.under_way.keys().any(|peer| answering(*peer)))
        };
        let answer = |sync: Sync| {
            let answer = if sync.reached.is_empty() && !sync.alone {
                let whom =
                    sync.only.map_or_else(|| "no peer could".to_owned(), |peer| format!("{peer} could not"));
                Err(Refusal::new(format!("{whom} be reached"))
                    .hint("the agent keeps trying; `--timeout` waits longer"))
            } else {
                Ok(m::Sync::reply(views::Synced { peers: sync.reached.into_iter().collect() }))
            };
            (sync.to, answer)
        };
        self.waiting.extract_if(.., over).map(answer).collect()
    }

    pub fn wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        self.waiting
            .iter()
            .flat_map(|sync| [Some(sync.began + DIAL_WAIT), sync.gives_up])
            .flatten()
            .filter(|time| *time > now)
            .min()
    }
}
