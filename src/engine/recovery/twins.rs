//! Two live copies of one node. Each gets what the other writes from their peers, so they can call the roll.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Recovery;
use crate::engine::Node;
use crate::engine::alarm::{Alarm, AlarmKind};
use crate::model::id::PublicKey;
use crate::model::record::Record;
use crate::model::recovery::{RollCall, Twins};
use crate::model::time::WallTime;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Roll {
    twins: BTreeMap<PublicKey, Twins>,
    /// The call of this agent that has had no echo.
    #[serde(skip)]
    called: Option<u64>,
    #[serde(skip)]
    news: News,
}

/// What has arrived since the last poll.
#[derive(Default)]
struct News {
    suspicion: bool,
    call: Option<u64>,
    echo: Option<WallTime>,
}

impl Roll {
    fn of(&self, key: &PublicKey) -> Twins {
        self.twins.get(key).copied().unwrap_or_default()
    }

    pub fn must_yield(&self, me: &PublicKey, set_back_at: Option<WallTime>) -> bool {
        let twins = self.of(me);
        twins.live && twins.elder != Some(set_back_at.unwrap_or_default())
    }
}

impl Recovery {
    /// What was replayed is no news.
    pub(in crate::engine) fn note_start(&mut self) {
        self.roll.news = News::default();
    }

    pub(in crate::engine) fn holds_twins(&self, author: &PublicKey, twins: &Twins) -> bool {
        self.roll.of(author) == *twins
    }
}

impl Node {
    /// Another copy may be alive: this one is a copy, has got records under its own key, or has been displaced at a peer.
    pub fn handle_suspicion(&mut self) {
        self.known.recovery.roll.news.suspicion = true;
    }

    /// One that has this node's key, and that it did not write.
    pub(in crate::engine) fn fold_roll_call(&mut self, record: RollCall) {
        let roll = &mut self.known.recovery.roll;
        match record {
            RollCall::Call(call) => roll.news.call = Some(call),
            RollCall::Echo(call, set_back_at) if roll.called == Some(call) => {
                roll.news.echo = Some(set_back_at)
            }
            RollCall::Echo(..) => {}
        }
    }

    pub(in crate::engine) fn fold_twins(&mut self, author: PublicKey, twins: Twins) {
        let held = self.known.recovery.roll.twins.entry(author).or_default();
        *held = twins.max(*held);
        if author == self.known.me.key {
            self.look_at_all_work_again();
        }
    }

    fn declare_twins(&mut self, live: bool, elder: Option<WallTime>) {
        let roll = &mut self.known.recovery.roll;
        let last = roll.of(&self.known.me.key);
        roll.called = None;
        if last.live != live {
            self.write_about_itself(Record::Twins(Twins {
                serial: last.serial.saturating_add(1),
                live,
                elder,
            }));
        }
    }

    /// If the other copy is still alive, the roll is called again.
    pub(super) fn end_twins(&mut self) {
        self.declare_twins(false, None);
    }

    /// This copy is about to take another identity. It says so, and does nothing more under this one.
    pub fn handle_parting(&mut self) {
        self.end_twins();
        self.known.recovery.parting = true;
        self.site.charter_due = true;
    }

    /// True if it has written something.
    pub(super) fn poll_roll(&mut self) -> bool {
        let recovery = &mut self.known.recovery;
        let (News { suspicion, call, echo }, own) =
            (std::mem::take(&mut recovery.roll.news), recovery.set_back_at.unwrap_or_default());
        let calls = suspicion && recovery.roll.called.is_none() && !recovery.roll.of(&self.known.me.key).live;
        if recovery.parting {
            return false;
        }
        if calls {
            let call = u64::from_le_bytes(self.mint());
            self.known.recovery.roll.called = Some(call);
            self.write_about_itself(Record::RollCall(RollCall::Call(call)));
        }
        if let Some(call) = call {
            self.write_about_itself(Record::RollCall(RollCall::Echo(call, own)));
        }
        if let Some(theirs) = echo {
            self.declare_twins(true, (theirs != own).then(|| theirs.min(own)));
        }
        calls || call.is_some() || echo.is_some()
    }

    pub(super) fn twin_alarms(&self) -> impl Iterator<Item = Alarm> {
        let (known, recovery) = (&self.known, &self.known.recovery);
        let live =
            recovery.roll.twins.iter().filter(|(key, twins)| twins.live && !known.members.is_revoked(key));
        live.filter_map(move |(key, twins)| {
            let which = match (*key == known.me.key, twins.elder) {
                (_, None) => "neither starts work",
                (false, Some(_)) => "the later one starts no work",
                (true, Some(_)) if recovery.roll.must_yield(key, recovery.set_back_at) => {
                    "this is the later one, which starts no work"
                }
                (true, Some(_)) => "this is the original",
            };
            let message = format!(
                "`{}` runs as two copies of one data folder, and {which}. Give the copy an identity of its own with \
                 `outstation rejoin TOKEN`; or, once it is gone, run `outstation trust-data` at the one that stays",
                known.members.seat(key)?.name
            );
            Some(Alarm { kind: AlarmKind::Clone, message })
        })
    }
}
