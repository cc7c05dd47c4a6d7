//! Artifacts and bundles.

use crate::model::artifact::Label;
use crate::model::grant::Grant;
use crate::model::id::Hash;
use crate::model::name::Name;

views! {
    Artifact {
        name: String,
        version: String,
        bytes: u64,
        content: Hash,
        /// Whether this node has a copy.
        held: bool,
        /// Present if an edge pushed it, so that it holds only there.
        site: Option<Name>,
    }

    Fetch {
        /// It is here, and can be downloaded.
        open: bool,
        /// A peer is sending it.
        arriving: bool,
        bytes: u64,
        received: u64,
    }

    /// The counts are of what was written, or of what was news.
    Bundle {
        from: Name,
        to: Name,
        bytes: u64,
        records: u64,
        /// Definitions, plans and files.
        blobs: u64,
        artifacts: u64,
        logs: u64,
        /// Artifacts that the recipient's runs need, and that this node does not hold.
        lacking: Vec<Label>,
    }
}

impl Artifact {
    pub fn new(label: &Label, content: Hash, bytes: u64, held: bool, site: Option<&Name>) -> Self {
        let (name, version) = (label.name().to_owned(), label.version().to_owned());
        Self { name, version, bytes, content, held, site: site.cloned() }
    }
}

impl Bundle {
    pub fn new(from: &Grant, to: &Grant) -> Self {
        let (bytes, records, blobs, artifacts, logs, lacking) = Default::default();
        Self {
            from: from.seat.name.clone(),
            to: to.seat.name.clone(),
            bytes,
            records,
            blobs,
            artifacts,
            logs,
            lacking,
        }
    }
}
