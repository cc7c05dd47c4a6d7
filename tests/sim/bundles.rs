//! Bundles, which may be imported late, twice or never.

use outstation::model::bundle::Word;
use outstation::model::floor::Floor;
use outstation::model::frame::{Holding, PackedSpan};
use outstation::model::grant::Grant;

use crate::fleet::Fleet;
use crate::network::Message;

#[derive(Clone)]
pub struct Bundle {
    sender: Grant,
    pub recipient: usize,
    pub imported: bool,
    word: Word,
    floors: Vec<Floor>,
    pub spans: Vec<PackedSpan>,
    pub items: Vec<Message>,
    cleared: Vec<Holding>,
}

impl Fleet {
    /// `None` if the sender is busy or down, or does not know the recipient.
    pub fn export(&mut self, from: usize, recipient: usize) -> Option<Bundle> {
        self.is_idle(from).then_some(())?;
        let name = self.machines[recipient].seat().name.clone();
        let cargo = self.agent(from).node.plan_bundle(&name, &[], false).ok()?;
        (cargo.recipient == self.machines[recipient].identity.grant).then_some(())?;
        cargo.items.iter().for_each(|item| self.check_blob_sent(recipient, &item.hash()));
        let mut spans = Vec::new();
        for mut gap in cargo.gaps {
            while gap.after.count < gap.through {
                let (packed, reached) = self.pack(from, &gap);
                // As in the driver: what was under a void floor cannot be passed on.
                if reached == gap.after.count
                    && self.agent(from).node.known().members.is_revoked(&gap.stream.author)
                {
                    break;
                }
                assert!(reached > gap.after.count, "a node holds what is above its floors");
                self.check_records_sent(from, recipient, &gap.stream.audience);
                spans.extend(packed);
                gap.after.count = reached;
            }
        }
        let items = cargo.items.into_iter().map(|item| self.load(from, item)).collect();
        let sender = self.machines[from].identity.grant.clone();
        Some(Bundle {
            sender,
            recipient,
            imported: false,
            word: cargo.word,
            floors: cargo.floors,
            spans,
            items,
            cleared: cargo.cleared,
        })
    }

    pub fn import(&mut self, Bundle { sender, recipient, word, floors, spans, items, cleared, .. }: Bundle) {
        self.trace(recipient, || format!("imports a bundle from {}", sender.seat.name));
        if self.agent(recipient).node.check_sender(&sender).is_err() {
            return;
        }
        self.note_no_witness(recipient, false);
        let spans: Vec<_> = spans.into_iter().map(|span| self.verify(span)).collect();
        let mut rejections = Vec::new();
        self.tell(recipient, |node| {
            rejections
                .extend(floors.into_iter().filter_map(|it| node.handle_bundled_floor(&sender, it).err()));
            rejections.extend(spans.into_iter().filter_map(|it| node.handle_bundled_span(&sender, it).err()));
        });
        // It leaves out what its recipient once held, and the sender may just have been revoked by it.
        let may_reject = self.machines[recipient].set_back.is_some() || self.promises.is_revoked(&sender.key);
        assert!(rejections.is_empty() || may_reject, "an honest bundle is rejected: {rejections:?}");
        let cleared = if rejections.is_empty() { cleared } else { Vec::new() };
        for item in items {
            match item {
                Message::Blob(hash, bytes) => self.handle(recipient, |node| node.handle_blob(hash, bytes)),
                Message::Artifact(content) => {
                    self.poll(recipient);
                    self.store_artifact(recipient, content);
                }
                Message::Frame(_) => unreachable!("a bundle holds no frames"),
            }
        }
        self.tell(recipient, |node| _ = node.handle_bundle_end(&sender, word, cleared));
    }

    /// As when a link breaks just before the peer has said that nothing more is to follow.
    pub fn carry_uncleared(&mut self, from: &str, to: &str) {
        let bundle = self.export(self.index(from), self.index(to)).expect("the sender is idle");
        self.import(Bundle { cleared: Vec::new(), ..bundle });
        self.pass("1s");
    }

    /// Returns what it carried.
    pub fn carry(&mut self, from: &str, to: &str) -> Bundle {
        let bundle = self.export(self.index(from), self.index(to)).expect("the sender is idle");
        self.import(bundle.clone());
        self.pass("1s");
        bundle
    }
}
