//! Bundles, which may be imported late, twice or never.

use outstation::engine::replication::checkpoint::Verified;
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
        let mut spans = Vec::new();
        for mut gap in cargo.gaps {
            while gap.after.count < gap.through {
                let (packed, reached) = self.pack(from, &gap);
                assert!(reached > gap.after.count, "a node holds what is above its floors");
                spans.extend(packed);
                gap.after.count = reached;
            }
        }
        let items = cargo.items.into_iter().map(|item| self.load(from, item)).collect();
        let sender = self.machines[from].identity.grant.clone();
        Some(Bundle {
            sender,
            recipient,
            word: cargo.word,
            floors: cargo.floors,
            spans,
            items,
            cleared: cargo.cleared,
        })
    }

    pub fn import(&mut self, Bundle { sender, recipient, word, floors, spans, items, cleared }: Bundle) {
        let fleet = self.machines[recipient].identity.fleet;
        self.trace(recipient, || format!("imports a bundle from {}", sender.seat.name));
        self.tell(recipient, |node| {
            for floor in floors {
                node.handle_bundled_floor(&sender, floor).expect("an honest floor is taken");
            }
            for span in spans {
                node.handle_bundled_span(&sender, Verified::new(span, &fleet).unwrap()).expect("it follows");
            }
        });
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

    /// Returns what it carried.
    pub fn carry(&mut self, from: &str, to: &str) -> Bundle {
        let bundle = self.export(self.index(from), self.index(to)).expect("the sender is idle");
        self.import(bundle.clone());
        self.pass("1s");
        bundle
    }
}
