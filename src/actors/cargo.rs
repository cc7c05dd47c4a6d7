//! The admin messages that move large files: artifacts and bundles. All of this blocks.

use std::fs::File;
use std::io::{Read, Seek, Write};

use anyhow::Context;
use tempfile::NamedTempFile;

use super::bundles;
use super::shared::Shared;
use crate::admin::messages::{self as m, CARGO_BYTES, Content, Message, Reply, Request};
use crate::admin::{jobs_of, views};
use crate::engine::{Node, Refusal};
use crate::model::frame::Item;
use crate::model::id::Proof;

/// One client's files.
#[derive(Default)]
pub struct Hold {
    uploaded: Option<NamedTempFile>,
    to_download: Option<File>,
}

impl Hold {
    pub fn takes(request: &Request) -> bool {
        use Request::*;
        matches!(
            request,
            Upload(_) | Download(_) | PushArtifact(_) | OpenArtifact(_) | ExportBundle(_) | ImportBundle(_)
        )
    }

    pub fn answer(&mut self, shared: &Shared, request: Request) -> anyhow::Result<Reply> {
        Ok(match request {
            Request::Upload(m::Upload { bytes: Content(bytes) }) => {
                let mut draft = self.take_upload(shared)?;
                shared
                    .depot
                    .check_room(bytes.len() as u64)
                    .and_then(|()| draft.write_all(&bytes))
                    .context("cannot store it")?;
                self.uploaded = Some(draft);
                m::Upload::reply(())
            }
            Request::Download(_) => {
                let (file, mut bytes) = (self.to_download.as_ref().context("nothing is open")?, Vec::new());
                file.take(CARGO_BYTES as u64).read_to_end(&mut bytes)?;
                m::Download::reply(Content(bytes))
            }
            Request::PushArtifact(push) => m::PushArtifact::reply(self.push(shared, push)?),
            Request::OpenArtifact(open) => m::OpenArtifact::reply(self.open(shared, open)?),
            Request::ExportBundle(export) => m::ExportBundle::reply(self.export(shared, export)?),
            Request::ImportBundle(_) => {
                m::ImportBundle::reply(bundles::import(shared, self.take_upload(shared)?.as_file())?)
            }
            _ => anyhow::bail!("this message moves no file"),
        })
    }

    fn take_upload(&mut self, shared: &Shared) -> anyhow::Result<NamedTempFile> {
        self.uploaded.take().map_or_else(|| shared.depot.draft(), Ok).context("cannot store it")
    }

    fn push(
        &mut self,
        shared: &Shared,
        m::PushArtifact { label }: m::PushArtifact,
    ) -> anyhow::Result<views::Artifact> {
        let (content, bytes) = shared.depot.ingest(self.take_upload(shared)?).context("cannot store it")?;
        let pushed = label.clone();
        let proof = Proof::of(&shared.depot.list(&content).context("it was not kept; push it again")?);
        shared.blocking_call(move |node| node.handle_push(&pushed, proof, bytes))??;
        // The same content may have been on its way out as it came.
        shared.or_lost(content, shared.depot.open(&content)).context("it was not kept; push it again")?;
        Ok(views::Artifact::new(&label, content, bytes, true, shared.identity.grant.seat.scope().site()))
    }

    fn open(
        &mut self,
        shared: &Shared,
        m::OpenArtifact { label }: m::OpenArtifact,
    ) -> anyhow::Result<views::Fetch> {
        let artifact = shared.blocking_call(move |node| node.handle_artifact_request(&label))??;
        let (content, item) = (artifact.content, Item::Artifact(artifact.content));
        let (held, arriving) =
            shared.blocking_call(move |node| (node.holds(item), node.is_fetching(item)))?;
        self.to_download =
            held.then(|| shared.or_lost(content, shared.depot.open_verified(&content)).ok()).flatten();
        let (open, received) = (self.to_download.is_some(), shared.depot.received_bytes(&content));
        Ok(views::Fetch { open, arriving, bytes: artifact.bytes, received: received.min(artifact.bytes) })
    }

    fn export(&mut self, shared: &Shared, export: m::ExportBundle) -> anyhow::Result<views::Bundle> {
        let plan = move |node: &mut Node| {
            let cargo = node.plan_bundle(&export.recipient, &export.artifacts, export.all)?;
            let mut jobs = Vec::new();
            for run in &export.logs {
                jobs.extend(jobs_of(node, run)?.jobs);
            }
            let may_read = |job: &views::Job| {
                node.known()
                    .members
                    .seat(&job.owner)
                    .is_some_and(|owner| cargo.recipient.seat.reads_output_of(owner))
            };
            jobs.retain(may_read);
            Ok::<_, Refusal>((cargo, jobs))
        };
        let (cargo, jobs) = shared.blocking_call(plan)??;
        let mut file = shared.depot.draft()?.into_file();
        let report = bundles::export(shared, cargo, &jobs, &file).context("cannot make the bundle")?;
        file.rewind()?;
        self.to_download = Some(file);
        Ok(report)
    }
}
