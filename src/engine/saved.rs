//! The folded state as a few large pieces. Only the version that wrote them reads them, so they have no format
//! to keep: any other version folds the journal again.

use bytes::Bytes;

use super::Node;
use crate::model::codec::{self, Malformed};

const NODE_KEY: &[u8] = b"node";
const CATALOG_KEY: &[u8] = b"catalog";
const AUDIT_KEY: &[u8] = b"audit";
const SECRETS_KEY: &[u8] = b"secrets";
/// The fastest, since the engine waits for it.
const LEVEL: i32 = 1;
/// So many finished assignments may wait in memory for a save, and more for each member, since a save writes them all.
const RESTING_ASSIGNMENTS: usize = 8192;
const RESTING_PER_MEMBER: usize = 32;

pub(super) fn compress(value: &impl serde::Serialize) -> Vec<u8> {
    zstd::bulk::compress(&codec::encode(value), LEVEL).expect("compressing into memory does not fail")
}

pub(super) fn expand<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    codec::decode(&zstd::decode_all(bytes).map_err(|error| Malformed(error.to_string()))?)
}

impl Node {
    /// Whether `pieces` would save or free anything.
    pub fn has_unsaved(&self) -> bool {
        self.unsaved || self.runs.has_resting(&self.known)
    }

    /// Whether finished runs take so much memory that `pieces` should not wait. It looks only now and then.
    pub fn is_crowded(&mut self) -> bool {
        let room = || RESTING_ASSIGNMENTS + RESTING_PER_MEMBER * self.known.members.iter().count();
        self.runs.count_resting(&self.known).is_some_and(|resting| resting > room())
    }

    /// The pieces that have changed, of which an empty one is gone. Runs at rest leave memory, and come back from the shelf when needed.
    /// Call it only straight after `poll` or `replay`.
    pub fn pieces(&mut self) -> Vec<(Vec<u8>, Bytes)> {
        let mut pieces = self.runs.pieces(&self.known);
        let known = &self.known;
        let node = (
            (known.now, &known.clock, &known.members, &known.streams, &known.blobs, &known.sets),
            (&self.invitations, &self.refolding, &self.peers, &self.schedules, self.supervision.runner),
            (&self.awaited_definitions, self.publish_due, &self.pruning, &self.site),
            (&known.users, &known.recovery),
        );
        pieces.push((NODE_KEY.to_vec(), compress(&node).into()));
        if std::mem::take(&mut self.catalog_unsaved) {
            pieces.push((CATALOG_KEY.to_vec(), compress(&known.catalog).into()));
        }
        if std::mem::take(&mut self.known.audit.unsaved) {
            pieces.push((AUDIT_KEY.to_vec(), compress(&self.known.audit).into()));
        }
        if std::mem::take(&mut self.known.secrets.unsaved) {
            pieces.push((SECRETS_KEY.to_vec(), compress(&self.known.secrets).into()));
        }
        self.unsaved = false;
        pieces
    }

    /// The next `pieces` replace all earlier ones, although nothing may have been folded into them.
    pub(super) fn forget_saved(&mut self) {
        (self.catalog_unsaved, self.known.audit.unsaved, self.known.secrets.unsaved) = (true, true, true);
    }

    pub fn restore(&mut self, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        let known = &mut self.known;
        match key {
            NODE_KEY => {
                (
                    (known.now, known.clock, known.members, known.streams, known.blobs, known.sets),
                    (self.invitations, self.refolding, self.peers, self.schedules, self.supervision.runner),
                    (self.awaited_definitions, self.publish_due, self.pruning, self.site),
                    (known.users, known.recovery),
                ) = expand(value)?;
                if self.refolding.is_under_way() {
                    return Err(Malformed("it was being folded again".to_owned()));
                }
            }
            CATALOG_KEY => known.catalog = expand(value)?,
            AUDIT_KEY => known.audit = expand(value)?,
            SECRETS_KEY => known.secrets = expand(value)?,
            _ => self.runs.restore(value)?,
        }
        Ok(())
    }
}
