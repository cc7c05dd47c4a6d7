//! What one peer has asked for, sent a few pieces at a time: job output first, then blobs, then artifacts.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::peer::Line;
use super::pieces::Pieces;
use crate::model::codec;
use crate::model::frame::{Ask, Bulk, Item};

/// An honest peer asks for far fewer at a time.
const ASKS_WAITING: usize = 256;
/// Read in one trip to the disk.
const PIECES_AT_ONCE: usize = 8;

enum Upload {
    Asked(Ask),
    /// Its pieces are being read.
    Taken,
    Begun(Pieces),
}

#[derive(Default)]
pub struct Uploads {
    logs: RefCell<VecDeque<Bulk>>,
    /// Blobs sort before artifacts.
    items: RefCell<BTreeMap<Item, Upload>>,
    news: Notify,
}

impl Uploads {
    /// It replaces an earlier question about the same item. False if too many are waiting.
    pub fn add(&self, ask: Ask) -> bool {
        let mut items = self.items.borrow_mut();
        items.insert(ask.item, Upload::Asked(ask));
        self.news.notify_one();
        items.len() <= ASKS_WAITING
    }

    pub fn add_log(&self, ticket: u64, packed: Option<Bytes>) -> bool {
        let mut logs = self.logs.borrow_mut();
        logs.push_back(Bulk::Log { ticket, packed });
        self.news.notify_one();
        logs.len() <= ASKS_WAITING
    }

    pub fn stop(&self, item: &Item) {
        self.items.borrow_mut().remove(item);
    }

    fn take(&self) -> Option<(Item, Upload)> {
        let mut items = self.items.borrow_mut();
        items.iter_mut().next().map(|(item, upload)| (*item, std::mem::replace(upload, Upload::Taken)))
    }

    fn is_current(&self, item: &Item) -> bool {
        matches!(self.items.borrow().get(item), Some(Upload::Taken))
    }

    pub async fn send_all(&self, line: &Line) -> anyhow::Result<()> {
        loop {
            let log = self.logs.borrow_mut().pop_front();
            if let Some(log) = log {
                line.connection.send_bulk(&codec::encode(&log)).await?;
            } else if let Some((item, upload)) = self.take() {
                self.send_some(item, upload, line).await?;
            } else {
                self.news.notified().await;
            }
        }
    }

    async fn send_some(&self, item: Item, upload: Upload, line: &Line) -> anyhow::Result<()> {
        let shared = Arc::clone(&line.shared);
        let read = move || {
            let mut rest = match upload {
                Upload::Asked(ask) => Pieces::new(ask, &shared)?,
                Upload::Begun(rest) => rest,
                Upload::Taken => anyhow::bail!("it is being sent already"),
            };
            Ok((rest.by_ref().take(PIECES_AT_ONCE).collect::<Result<Vec<_>, _>>()?, rest))
        };
        let Ok((pieces, rest)) = spawn_blocking(read).await? else {
            self.stop(&item);
            let id = line.id;
            line.shared.tell(move |node| node.handle_unserved(id, item));
            return Ok(());
        };
        let done = pieces.last().is_none_or(|piece| piece.last);
        for piece in pieces {
            if !self.is_current(&item) || !line.may_carry(item) {
                break;
            }
            line.connection.send_bulk(&codec::encode(&Bulk::Piece(piece))).await?;
        }
        if self.is_current(&item) {
            self.stop(&item);
            if !line.may_carry(item) {
                let id = line.id;
                line.shared.tell(move |node| node.handle_unserved(id, item));
            } else if !done {
                self.items.borrow_mut().insert(item, Upload::Begun(rest));
            }
        }
        Ok(())
    }
}
