//! Writes a bundle.

use std::fs::File;

use anyhow::{Context, ensure};

use super::sealed::Sealer;
use crate::actors::logs;
use crate::actors::pieces::{Pieces, hashed, pack};
use crate::actors::shared::Shared;
use crate::admin::views;
use crate::engine::effect::Gap;
use crate::engine::replication::bundles::Cargo;
use crate::model::bundle::Parcel;
use crate::model::frame::{Ask, Item, Part};
use crate::model::id::Hash;

struct Export<'a> {
    shared: &'a Shared,
    sealer: Sealer<'a>,
    report: views::Bundle,
}

/// `jobs` are those whose output goes in, where this node has it.
pub fn export(
    shared: &Shared,
    cargo: Cargo,
    jobs: &[views::Job],
    file: &File,
) -> anyhow::Result<views::Bundle> {
    let Cargo { recipient, word, floors, gaps, items, theirs, cleared, lacking } = cargo;
    let identity = &shared.identity;
    let mut export = Export {
        shared,
        sealer: Sealer::new(file, &identity.fleet, &recipient)?,
        report: views::Bundle { lacking, ..views::Bundle::new(&identity.grant, &recipient) },
    };
    export.sealer.put(&Parcel::From(Box::new(identity.credential.clone()), word))?;
    for floor in floors {
        export.sealer.put(&Parcel::Floor(Box::new(floor)))?;
    }
    gaps.into_iter().try_for_each(|gap| export.records(gap))?;
    items.into_iter().try_for_each(|item| export.item(item, &theirs))?;
    jobs.iter().try_for_each(|job| export.log(job))?;
    export.sealer.put(&Parcel::Cleared(cleared))?;
    Ok(views::Bundle { bytes: export.sealer.finish(identity)?, ..export.report })
}

impl Export<'_> {
    fn records(&mut self, mut gap: Gap) -> anyhow::Result<()> {
        while gap.after.count < gap.through {
            let (spans, reached) = self.shared.pack(&gap)?;
            // What a compaction dropped under a void floor may be in the journal out of order.
            if reached == gap.after.count && self.shared.revocations.borrow().names(&gap.stream.author) {
                break;
            }
            ensure!(reached > gap.after.count, "records were pruned meanwhile; export it again");
            for span in spans {
                self.sealer.put(&Parcel::Records(Box::new(span)))?;
            }
            self.report.records += reached - gap.after.count;
            gap.after.count = reached;
        }
        Ok(())
    }

    fn item(&mut self, item: Item, theirs: &[Hash]) -> anyhow::Result<()> {
        let mut asks = vec![hashed(item, 0)];
        match item {
            Item::Blob(_) => self.report.blobs += 1,
            Item::Artifact(content) => {
                let depot = &self.shared.depot;
                self.shared
                    .or_lost(content, depot.open_verified(&content))
                    .context("an artifact is damaged")?;
                let ranges = depot.ranges_beyond(&content, theirs).context("an artifact is gone")?;
                depot.check_room(ranges.iter().map(|range| range.end - range.start).sum())?;
                asks.push(Ask { item, part: Part::Data, ranges });
                self.report.artifacts += 1;
            }
        }
        for ask in asks {
            for piece in Pieces::new(ask, self.shared)? {
                self.sealer.put(&Parcel::Piece(piece?))?;
            }
        }
        Ok(())
    }

    /// A job of this node's that printed nothing gets one empty parcel.
    fn log(&mut self, &views::Job { owner, id: job, .. }: &views::Job) -> anyhow::Result<()> {
        let (path, own) = (self.shared.log_path(&owner, job), owner == self.shared.identity.grant.key);
        let mut offset = 0;
        while let Some(bytes) = logs::read(&path, offset)?.or(own.then(Vec::new)) {
            self.sealer.put(&Parcel::Log { owner, job, offset, packed: pack(&bytes)? })?;
            self.report.logs += u64::from(offset == 0);
            offset += bytes.len() as u64;
            if bytes.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
