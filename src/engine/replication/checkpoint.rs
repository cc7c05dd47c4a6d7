//! Signing spans as they are sent, and verifying them as they arrive. Drivers call this off the engine's thread.

use ed25519_dalek::{Signer, SigningKey};

use super::packing;
use super::streams::Rejection;
use crate::engine::effect::Gap;
use crate::model::codec;
use crate::model::frame::PackedSpan;
use crate::model::id::PublicKey;
use crate::model::stream::{Position, Span, StreamId};

/// A span ends at the first checkpoint past either size, so a link that lasts a minute makes progress.
pub const SPAN_RECORDS: usize = 256;
pub const SPAN_BYTES: usize = 16 * 1024;
/// How much of one stream is sent before a more urgent one gets its turn.
const SPANS_PER_TURN: usize = 4;

fn message(fleet: &PublicKey, span: &Span) -> Vec<u8> {
    codec::encode(&("outstation checkpoint", fleet, &span.stream, span.end(), span.end_hash()))
}

pub fn is_full(span: &Span) -> bool {
    span.records.len() >= SPAN_RECORDS
        || span.records.iter().map(|record| record.body.len()).sum::<usize>() >= SPAN_BYTES
}

/// A span whose signature is its author's.
#[derive(Clone, Debug)]
pub struct Verified(Span);

impl Verified {
    pub fn new(packed: PackedSpan, fleet: &PublicKey) -> Result<Self, Rejection> {
        let PackedSpan { stream, after, previous, records, signature } = packed;
        let records = packing::unpack(&records).ok_or(Rejection::Malformed)?;
        let span = Span { stream, after, previous, records, signature: Some(signature) };
        span.stream
            .author
            .signed(&message(fleet, &span), &signature)
            .then_some(Self(span))
            .ok_or(Rejection::Forged)
    }

    pub(super) fn end(&self) -> (StreamId, Position) {
        (self.0.stream.clone(), self.0.end())
    }

    pub(super) fn into_span(self) -> Span {
        self.0
    }
}

/// Joins the spans of a journal into those that travel. Only the last signature of each is needed, since it
/// covers the whole chain before it.
pub struct Packer<'a> {
    fleet: &'a PublicKey,
    key: &'a SigningKey,
    gap: &'a Gap,
    joining: Option<Span>,
    packed: Vec<PackedSpan>,
    reached: u64,
}

impl<'a> Packer<'a> {
    pub fn new(fleet: &'a PublicKey, key: &'a SigningKey, gap: &'a Gap) -> Self {
        Self { fleet, key, gap, joining: None, packed: Vec::new(), reached: gap.after.count }
    }

    /// Takes the next durable span that reaches past the gap's start. False when it has enough, or when the
    /// records before this span have been pruned meanwhile.
    pub fn take(&mut self, mut span: Span) -> bool {
        if span.after.count > self.reached {
            return false;
        }
        span.skip_to(self.reached);
        self.reached = span.end().count;
        match &mut self.joining {
            Some(joined) => {
                joined.records.append(&mut span.records);
                joined.signature = span.signature;
            }
            None => self.joining = Some(span),
        }
        if self.joining.as_ref().is_some_and(is_full) {
            self.cut();
        }
        self.reached < self.gap.through && self.packed.len() < SPANS_PER_TURN
    }

    fn cut(&mut self) {
        let Some(span) = self.joining.take() else { return };
        let signature = span.signature.unwrap_or_else(|| self.key.sign(&message(self.fleet, &span)));
        let records = packing::pack(&span.records).into();
        self.packed.push(PackedSpan {
            stream: span.stream,
            after: span.after,
            previous: span.previous,
            records,
            signature,
        });
    }

    /// The spans, and the position at which the last one ends.
    pub fn finish(mut self) -> (Vec<PackedSpan>, u64) {
        self.cut();
        (self.packed, self.reached)
    }
}
