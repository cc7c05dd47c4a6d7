//! Fetching blobs and artifacts from one peer. What has arrived survives the connection.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::peer::Line;
use super::pieces::{append, hashed, unpack};
use crate::model::frame::{Ask, Frame, Item, Part, Piece, RANGES_PER_ASK};
use crate::model::id::Hash;
use crate::model::limits::BLOB_BYTES;

const PIECES_WAITING: usize = 32;

/// The starts of blobs and lists of chunks whose connection broke. All peers' actors are on one thread.
#[derive(Default)]
struct Starts(BTreeMap<Item, Vec<u8>>);

thread_local! {
    static STARTS: RefCell<Starts> = RefCell::default();
}

/// Leaves its bytes for the next try, unless they have been taken.
struct Gathered(Item, Vec<u8>);

impl Drop for Gathered {
    fn drop(&mut self) {
        let _ = STARTS.try_with(|starts| {
            let Starts(starts) = &mut *starts.borrow_mut();
            starts.extend((!self.1.is_empty()).then(|| (self.0, std::mem::take(&mut self.1))));
            while starts.values().map(Vec::len).sum::<usize>() > BLOB_BYTES {
                starts.pop_last();
            }
        });
    }
}

struct Download {
    pieces: mpsc::Sender<Piece>,
    task: JoinHandle<()>,
}

impl Drop for Download {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct Downloads(RefCell<BTreeMap<Item, Download>>);

impl Downloads {
    pub fn start(&self, item: Item, line: &Rc<Line>) {
        let ((pieces, mut arriving), line) = (mpsc::channel(PIECES_WAITING), Rc::clone(line));
        let task = actix::spawn(async move {
            if let Err(error) = fetch(item, &line, &mut arriving).await {
                tracing::warn!("cannot fetch {:.12} from {}: {error:#}", item.hash(), line.grant.seat.name);
                let id = line.id;
                line.shared.tell(move |node| node.handle_lacking(id, item));
            }
        });
        let mut downloads = self.0.borrow_mut();
        downloads.retain(|_, download| !download.task.is_finished());
        downloads.insert(item, Download { pieces, task });
    }

    pub fn stop(&self, item: &Item) {
        self.0.borrow_mut().remove(item);
    }

    pub fn stop_all(&self) {
        self.0.take();
    }

    /// A piece that nobody waits for is dropped.
    pub async fn deliver(&self, piece: Piece) {
        let waiting = self.0.borrow().get(&piece.item).map(|download| download.pieces.clone());
        if let Some(waiting) = waiting {
            let _ = waiting.send(piece).await;
        }
    }
}

async fn fetch(item: Item, line: &Line, pieces: &mut mpsc::Receiver<Piece>) -> anyhow::Result<()> {
    match item {
        Item::Blob(hash) => {
            let bytes = gather(item, line, pieces).await?.into_boxed_slice();
            line.shared.call(move |node| node.handle_blob(hash, bytes.into())).await
        }
        Item::Artifact(content) => {
            fetch_artifact(content, line, pieces).await?;
            line.shared.call(move |node| node.handle_artifact(content)).await
        }
    }
}

async fn gather(item: Item, line: &Line, pieces: &mut mpsc::Receiver<Piece>) -> anyhow::Result<Vec<u8>> {
    let mut gathered =
        Gathered(item, STARTS.with_borrow_mut(|starts| starts.0.remove(&item)).unwrap_or_default());
    line.send(Frame::Want(vec![hashed(item, gathered.1.len())]));
    let outcome = loop {
        let piece = pieces.recv().await.context("the connection ended")?;
        match append(&mut gathered.1, &piece) {
            Ok(follows) if !(follows && piece.last) => {}
            outcome => break outcome,
        }
    };
    let bytes = std::mem::take(&mut gathered.1);
    ensure!(outcome? && Hash::of(&bytes) == item.hash(), "what it sent has another hash");
    Ok(bytes)
}

async fn fetch_artifact(
    content: Hash,
    line: &Line,
    pieces: &mut mpsc::Receiver<Piece>,
) -> anyhow::Result<()> {
    let (item, depot) = (Item::Artifact(content), line.shared.depot.clone());
    let known = depot.clone();
    let list = match spawn_blocking(move || known.list(&content)).await? {
        Some(list) => list,
        None => gather(item, line, pieces).await?,
    };
    let mut partial = spawn_blocking(move || depot.receive(&list)).await??;
    let mut fruitless = 0;
    while let before @ 1.. = partial.missing_bytes() {
        // Leftovers of an earlier answer would fill the queue, and hold up the pieces of the item whose turn it is.
        let portion = tokio::select! {
            biased;
            portion = line.portion_for(item) => portion,
            () = async { while pieces.recv().await.is_some() {} } => bail!("the connection ended"),
        };
        let mut ranges = partial.missing(portion.as_deref().copied().unwrap_or(u64::MAX));
        ranges.truncate(RANGES_PER_ASK);
        line.send(Frame::Want(vec![Ask { item, part: Part::Data, ranges }]));
        let mut last = false;
        while !last {
            let mut batch = Vec::new();
            ensure!(pieces.recv_many(&mut batch, PIECES_WAITING).await > 0, "the connection ended");
            batch.retain(|piece| piece.part == Part::Data);
            last = batch.iter().any(|piece| piece.last);
            let write = move || {
                for piece in batch {
                    partial.write(piece.offset, &unpack(&piece.packed)?)?;
                }
                if last {
                    partial.verify();
                }
                anyhow::Ok(partial)
            };
            partial = spawn_blocking(write).await??;
        }
        // Once may be the end of the answer to a question that was withdrawn.
        fruitless = if partial.missing_bytes() < before { 0 } else { fruitless + 1 };
        ensure!(fruitless < 3, "its chunks have other hashes");
    }
    spawn_blocking(move || partial.finish()).await??;
    Ok(())
}
