//! Reads what jobs have printed, a piece at a time: here, through peers, or from the copy that a bundle brought.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::evaluator::WaysTo;
use super::peer::FetchLog;
use super::pieces::unpack;
use super::shared::Shared;
use crate::admin::messages::{Content, LOG_PIECES, LogPlace};
use crate::model::frame::{LogAsk, PIECE_BYTES};
use crate::model::id::PublicKey;
use crate::model::job::JobId;

/// A question is not passed on once it has come through, or been put to, this many nodes.
const NODES_ASKED: usize = 64;
/// For one client. A peer takes twice as many.
const QUESTIONS_AT_ONCE: usize = 8;

/// Empty at the end. `None` if there is no such file.
pub fn read(path: &Path, offset: u64) -> io::Result<Option<Vec<u8>>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let (mut bytes, length) = (Vec::new(), file.metadata()?.len());
    if offset == LogAsk::LENGTH {
        return Ok(Some(length.to_be_bytes().into()));
    }
    file.seek(SeekFrom::Start(offset.min(length)))?;
    file.take(PIECE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

impl Shared {
    pub fn log_path(&self, owner: &PublicKey, job: JobId) -> PathBuf {
        if *owner == self.identity.grant.key { self.jobs.log(job) } else { self.jobs.copied_log(owner, job) }
    }
}

/// Empty at the end, and for a job that has printed nothing. `None` if it cannot be had now.
pub async fn fetch(shared: &Shared, mut ask: LogAsk) -> anyhow::Result<Option<Vec<u8>>> {
    let (own, path, offset) =
        (ask.owner == shared.identity.grant.key, shared.log_path(&ask.owner, ask.job), ask.offset);
    if !own && ask.via.len() < NODES_ASKED {
        let ways = shared.evaluator.send(WaysTo(ask.owner, ask.via.clone())).await?;
        // Each of them is tried from here, so none need try another.
        ask.via.extend(ways.iter().map(|(key, _)| *key));
        for (_, peer) in ways {
            let (reply, answer) = oneshot::channel();
            peer.do_send(FetchLog(ask.clone(), reply));
            if let Ok(Some(packed)) = answer.await {
                return unpack(&packed).map(Some);
            }
        }
    }
    Ok(spawn_blocking(move || read(&path, offset)).await??.or(own.then(Vec::new)))
}

/// Several at a time, so that a slow link's round trip is not paid for each.
pub async fn fetch_all(shared: &Shared, places: Vec<LogPlace>) -> anyhow::Result<Vec<Option<Content>>> {
    anyhow::ensure!(places.len() <= LOG_PIECES, "one message can ask for {LOG_PIECES} pieces of output");
    let fetches = places.into_iter().map(|LogPlace { owner, job, offset }| {
        fetch(shared, LogAsk { owner, job, offset: offset.min(LogAsk::LENGTH - 1), via: Vec::new() })
    });
    stream::iter(fetches).buffered(QUESTIONS_AT_ONCE).map_ok(|bytes| bytes.map(Content)).try_collect().await
}

pub async fn length(shared: &Shared, owner: PublicKey, job: JobId) -> anyhow::Result<u64> {
    let bytes = fetch(shared, LogAsk { owner, job, offset: LogAsk::LENGTH, via: Vec::new() }).await?;
    Ok(bytes.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes))
}
