//! Reads a bundle twice: to see that all of it is as its sender wrote it, and only then to take it in.

use std::fs::{self, File};
use std::io::{Seek, Write};

use anyhow::Context;
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::sealed::{Misdelivered, Unsealer};
use crate::actors::pieces::{append, unpack};
use crate::actors::shared::Shared;
use crate::admin::views;
use crate::engine::replication::checkpoint::Verified;
use crate::engine::{Node, Refusal};
use crate::model::bundle::{Parcel, Word};
use crate::model::frame::{Item, Part, Piece};
use crate::model::grant::{Grant, Identity};
use crate::model::id::{Hash, PublicKey};
use crate::model::job::JobId;
use crate::runner::Folder;
use crate::store::depot::{Depot, Partial};

/// They share a commit.
const SPANS_AT_ONCE: usize = 16;

/// The node that takes a bundle in.
pub trait Recipient {
    fn identity(&self) -> &Identity;
    fn depot(&self) -> &Depot;
    fn jobs(&self) -> &Folder;
    /// Returns once that turn of the engine is durable.
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> anyhow::Result<T>;
}

impl Recipient for Shared {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn depot(&self) -> &Depot {
        &self.depot
    }

    fn jobs(&self) -> &Folder {
        &self.jobs
    }

    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.blocking_call(call)
    }
}

struct Import<'a, R> {
    recipient: &'a R,
    sender: Grant,
    report: views::Bundle,
    spans: Vec<Verified>,
    /// Something was not taken.
    incomplete: bool,
    /// An artifact left out chunks that this node no longer has.
    baseless: bool,
    gathered: Vec<u8>,
    artifact: Option<Partial>,
    log: Option<NamedTempFile>,
}

fn open<'a>(recipient: &impl Recipient, file: &'a File) -> anyhow::Result<Unsealer<'a>> {
    match Unsealer::new(file, recipient.identity())? {
        Ok(unsealer) => Ok(unsealer),
        Err(Misdelivered::Refused(refusal)) => Err(refusal.into()),
        Err(Misdelivered::To(key)) => {
            let name = recipient.call(move |node| Some(node.known().members.seat(&key)?.name.to_string()))?;
            let (theirs, own) =
                (name.unwrap_or_else(|| "another node".to_owned()), &recipient.identity().grant.seat.name);
            let refusal = Refusal::new(format!("the bundle is for {theirs}, and only that node can read it"));
            Err(refusal.hint(format!("export one with `--for {own}`")).into())
        }
    }
}

pub fn import(recipient: &impl Recipient, file: &File) -> anyhow::Result<views::Bundle> {
    let mut unsealer = open(recipient, file)?;
    while let Some(parcel) = unsealer.next()? {
        if let Parcel::Records(span) = parcel {
            Verified::new(*span, &recipient.identity().fleet).context("the bundle is refused")?;
        }
    }
    let sender = unsealer.sender.context("the bundle has no sender")?;
    let report = views::Bundle {
        bytes: file.metadata()?.len(),
        ..views::Bundle::new(&sender, &recipient.identity().grant)
    };
    let (spans, incomplete, baseless, gathered, artifact, log) = Default::default();
    let mut import =
        Import { recipient, sender, report, spans, incomplete, baseless, gathered, artifact, log };
    import.call(|node, sender| node.check_sender(sender))??;
    let (mut unsealer, mut word) = (open(recipient, file)?, Word::default());
    while let Some(parcel) = unsealer.next()? {
        if import.spans.len() == SPANS_AT_ONCE || !matches!(parcel, Parcel::Records(_)) {
            import.take_spans()?;
        }
        match parcel {
            Parcel::From(_, theirs) => word = theirs,
            Parcel::Floor(floor) => {
                import.incomplete |=
                    import.call(|node, sender| node.handle_bundled_floor(sender, *floor))?.is_err()
            }
            Parcel::Records(span) => import.spans.push(Verified::new(*span, &recipient.identity().fleet)?),
            Parcel::Piece(piece) => import.take_piece(&piece)?,
            Parcel::Log { owner, job, offset, packed } => import.take_log(owner, job, offset, &packed)?,
            Parcel::Cleared(cleared) => {
                let (word, cleared) =
                    (std::mem::take(&mut word), if import.incomplete { Vec::new() } else { cleared });
                import.incomplete |=
                    !import.call(|node, sender| node.handle_bundle_end(sender, word, cleared))?;
            }
            Parcel::Seal(_) => {}
        }
    }
    let shortfall = if import.incomplete {
        "some of the bundle does not follow what this node holds, so none of its orders will start"
    } else if import.baseless {
        "an artifact in the bundle builds on a version that this node no longer has, so its runs will wait"
    } else {
        return Ok(import.report);
    };
    Err(Refusal::new(shortfall)
        .hint(format!("export another at {} with --all", import.sender.seat.name))
        .into())
}

impl<R: Recipient> Import<'_, R> {
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Node, &Grant) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let sender = self.sender.clone();
        self.recipient.call(move |node| call(node, &sender))
    }

    fn take_spans(&mut self) -> anyhow::Result<()> {
        let spans = std::mem::take(&mut self.spans);
        if !spans.is_empty() {
            let taken = self.call(|node, sender| {
                Vec::from_iter(spans.into_iter().map(|it| node.handle_bundled_span(sender, it)))
            })?;
            self.incomplete |= taken.iter().any(Result::is_err);
            self.report.records += taken.into_iter().flatten().sum::<usize>() as u64;
        }
        Ok(())
    }

    fn take_piece(&mut self, piece: &Piece) -> anyhow::Result<()> {
        let (item, hash) = (piece.item, piece.item.hash());
        if piece.part == Part::Data {
            return self.take_data(piece);
        }
        if !(append(&mut self.gathered, piece)? && piece.last) {
            return Ok(());
        }
        let bytes = Bytes::from(std::mem::take(&mut self.gathered).into_boxed_slice());
        anyhow::ensure!(Hash::of(&bytes) == hash, "a blob in the bundle has another hash");
        self.artifact = None;
        if let Item::Blob(_) = item {
            self.report.blobs += u64::from(self.call(move |node, _| {
                let wanted = node.wants(item);
                node.handle_blob(hash, bytes);
                wanted
            })?);
        } else if self.call(move |node, sender| {
            !node.holds(item) && node.known().blobs.is_named_to(&hash, &sender.seat)
        })? {
            self.artifact =
                Some(self.recipient.depot().receive_apart(&bytes).context("cannot store an artifact")?);
        }
        Ok(())
    }

    fn take_data(&mut self, piece: &Piece) -> anyhow::Result<()> {
        let Some(partial) = &mut self.artifact else { return Ok(()) };
        partial.write(piece.offset, &unpack(&piece.packed)?)?;
        if let Some(mut partial) = self.artifact.take_if(|_| piece.last) {
            partial.verify();
            if partial.missing_bytes() == 0 {
                let content = partial.finish()?;
                self.call(move |node, _| node.handle_artifact(content))?;
                self.report.artifacts += 1;
            } else {
                self.baseless = true;
            }
        }
        Ok(())
    }

    /// An empty parcel ends a log. It never replaces a longer copy, which a later bundle brought.
    fn take_log(&mut self, owner: PublicKey, job: JobId, offset: u64, packed: &[u8]) -> anyhow::Result<()> {
        let (bytes, path) = (unpack(packed)?, self.recipient.jobs().copied_log(&owner, job));
        if offset == 0 {
            let allowed = self.call(move |node, sender| {
                let seat = node.known().members.seat(&owner);
                let trusted = |seat| sender.key == owner || sender.seat.reads_output_of(seat);
                node.runs().contains(job.run) && seat.is_some_and(trusted)
            })?;
            self.log = allowed.then(|| self.recipient.depot().draft()).transpose()?;
        }
        let Some(draft) = &mut self.log else { return Ok(()) };
        self.recipient.depot().check_room(bytes.len() as u64)?;
        draft.write_all(&bytes)?;
        if let Some(mut draft) = self.log.take_if(|_| bytes.is_empty()) {
            let length = draft.stream_position()?;
            if !path.metadata().is_ok_and(|copy| copy.len() > length) {
                fs::create_dir_all(self.recipient.jobs().logs(job.run))?;
                draft.persist(path)?;
                self.report.logs += 1;
            }
        }
        Ok(())
    }
}
