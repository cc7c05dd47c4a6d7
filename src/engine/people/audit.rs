//! Where each node's acts are. The acts themselves stay in the journal.
//!
//! A hub writes its acts for the hubs, and any other node among its reports, so no site pays for another's.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64URL_NOPAD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Known, Node};
use crate::model::codec;
use crate::model::grant::Seat;
use crate::model::id::PublicKey;
use crate::model::limits::{ACT_TEXT_BYTES, ACTS_PER_HUB, ACTS_PER_NODE};
use crate::model::marks::Marks;
use crate::model::record::Record;
use crate::model::stream::{Audience, Location, Position, StreamId};
use crate::model::time::WallTime;
use crate::model::user::Act;

/// To read through so many records costs less than to look the next act up.
const RECORDS_PASSED_OVER: u64 = 64;

/// Each author's latest, by serial and time. Counts and not ages bound them, so a wrong clock costs none.
#[derive(Default, Serialize, Deserialize)]
pub struct Audit {
    places: BTreeMap<StreamId, BTreeMap<(u64, WallTime), Position>>,
    #[serde(skip)]
    pub(in crate::engine) unsaved: bool,
}

/// An act's place in the order in which `audit` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Cursor {
    pub at: WallTime,
    pub author: PublicKey,
    serial: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64URL_NOPAD.encode(&codec::encode(&(self.at, self.author, self.serial))))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = BASE64URL_NOPAD.decode(text.as_bytes()).ok().and_then(|bytes| codec::decode(&bytes).ok());
        parts.map(|(at, author, serial)| Self { at, author, serial }).ok_or("expected the `next` of a page")
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// An act that is yet to be read.
pub struct Found<'a> {
    pub cursor: Cursor,
    stream: &'a StreamId,
    position: Position,
}

fn audience(seat: &Seat) -> Audience {
    if seat.is_hub() { Audience::Hubs } else { Audience::Reports(seat.site.clone()) }
}

impl Audit {
    pub(in crate::engine) fn fold(&mut self, act: &Act, at: WallTime, location: &Location, author: &Seat) {
        if location.stream.audience != audience(author) {
            return;
        }
        let places = self.places.entry(location.stream.clone()).or_default();
        places.insert((act.serial, at), location.position);
        if places.len() > if author.is_hub() { ACTS_PER_HUB } else { ACTS_PER_NODE } {
            places.pop_first();
        }
        self.unsaved = true;
    }

    pub(in crate::engine) fn holds(&self, stream: &StreamId, act: &Act, at: WallTime) -> bool {
        self.places.get(stream).is_some_and(|places| places.contains_key(&(act.serial, at)))
    }

    pub(in crate::engine) fn sweep(&mut self, stream: &StreamId, through: &Marks) {
        if let Some(places) = self.places.get_mut(stream) {
            places.retain(|_, position| !through.covers(*position));
            self.unsaved = true;
        }
    }

    /// The latest `count` of those that are wanted, the latest first.
    pub fn latest(&self, count: usize, wanted: impl Fn(&Cursor) -> bool) -> Vec<Found<'_>> {
        let all = self.places.iter().flat_map(|(stream, places)| {
            places.iter().map(move |(&(serial, at), &position)| Found {
                cursor: Cursor { at, author: stream.author, serial },
                stream,
                position,
            })
        });
        let mut found: Vec<_> = all.filter(|it| wanted(&it.cursor)).collect();
        if found.len() > count {
            found.select_nth_unstable_by_key(count, |it| std::cmp::Reverse(it.cursor));
            found.truncate(count);
        }
        found.sort_unstable_by_key(|it| std::cmp::Reverse(it.cursor));
        found
    }
}

impl Found<'_> {
    fn is_just_before(&self, next: &Self) -> bool {
        (self.stream, self.position.incarnation) == (next.stream, next.position.incarnation)
            && next.position.count - self.position.count <= RECORDS_PASSED_OVER
    }

    /// Each one's act, or `None` if that is not durable yet.
    pub fn read(found: &[Self], known: &Known) -> Vec<Option<Box<Act>>> {
        let (mut acts, mut order) = (vec![None; found.len()], Vec::from_iter(found.iter().enumerate()));
        order.sort_unstable_by_key(|(_, it)| (it.stream, it.position));
        for near in order.chunk_by(|(_, a), (_, b)| a.is_just_before(b)) {
            let ((_, first), mut rest) = (near[0], near.iter().peekable());
            let before = Position { count: first.position.count.saturating_sub(1), ..first.position };
            known.shelf.spans(first.stream, before, &mut |span| {
                while let Some((at, it)) = rest.next_if(|(_, it)| it.position <= span.end()) {
                    let index = it.position.count.checked_sub(span.after.count + 1);
                    let record = index.and_then(|index| span.records.get(index as usize));
                    if let Some(Record::Act(act)) = record.and_then(Record::open) {
                        acts[*at] = Some(act);
                    }
                }
                rest.peek().is_some()
            });
        }
        acts
    }
}

fn cut(text: &mut String) {
    if text.len() > ACT_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(ACT_TEXT_BYTES - '…'.len_utf8()));
        text.push('…');
    }
}

impl Node {
    /// Gives it its serial.
    pub fn handle_act(&mut self, mut act: Act) {
        let stream = StreamId { audience: audience(&self.known.me.seat), author: self.known.me.key };
        let last = self.known.audit.places.get(&stream).and_then(|places| places.keys().next_back());
        act.serial = last.map_or(0, |(serial, _)| serial.saturating_add(1));
        act.failure.iter_mut().chain([&mut act.subject]).for_each(cut);
        self.write(stream.audience, Record::Act(Box::new(act)));
    }
}
