//! The one way in which state changes: an entry is folded. Live work and recovery share it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

use super::Node;
use super::blobs::Content;
use super::replication::checkpoint;
use super::tasking::Source;
use crate::model::edit::{Namespace, Part, Subject, Value};
use crate::model::entry::{Entry, Note};
use crate::model::grant::{Grant, Role, Scope};
use crate::model::id::Hash;
use crate::model::record::{Opening, Payload, Record};
use crate::model::site::Topic;
use crate::model::stream::{Audience, Envelope, Location, Position, Span, StreamId};
use crate::model::work::{Order, Submitted};

impl Node {
    /// Folds an entry that is already in the journal.
    pub fn replay(&mut self, entry: &Entry) {
        if let Entry::Clock(now) = entry {
            self.known.now = *now;
        }
        self.fold(entry);
        self.known.blobs.forget_fresh();
    }

    /// Folds an entry, and adds it to the batch.
    pub(super) fn enter(&mut self, entry: Entry) {
        if self.batch.entries.is_empty() {
            let clock = Entry::Clock(self.known.now);
            self.fold(&clock);
            self.batch.entries.push(clock);
        }
        self.fold(&entry);
        match (self.batch.entries.last_mut(), entry) {
            (Some(Entry::Span(last)), Entry::Span(mut next))
                if (last.signature, next.signature) == (None, None)
                    && last.stream == next.stream
                    && !checkpoint::is_full(last) =>
            {
                last.records.append(&mut next.records);
            }
            (_, entry) => self.batch.entries.push(entry),
        }
    }

    pub(super) fn note(&mut self, note: Note) {
        self.enter(Entry::Note(note));
    }

    pub(super) fn store(&mut self, bytes: Bytes) -> Hash {
        let hash = Hash::of(&bytes);
        if !self.known.blobs.holds(&hash) {
            self.enter(Entry::Blob { hash, bytes });
        }
        hash
    }

    pub(super) fn write(&mut self, audience: Audience, record: Record) {
        self.append(audience, record.seal(self.known.now.wall));
    }

    /// Appends to this node's stream for the audience, opening this incarnation's branch if need be.
    pub(super) fn append(&mut self, audience: Audience, envelope: Envelope) {
        let (stream, at) = (StreamId { audience, author: self.known.me.key }, self.known.now.wall);
        let mut records = vec![envelope];
        let (after, previous) = self.known.streams.head(&stream, self.incarnation).unwrap_or_else(|| {
            let opening = Opening {
                parents: self.known.streams.tips(&stream),
                credential: self.identity.credential.clone(),
            };
            records.insert(0, Record::Opening(Box::new(opening)).seal(at));
            (Position { incarnation: self.incarnation, count: 0 }, Hash::default())
        });
        self.enter(Entry::Span(Span { stream, after, previous, records, signature: None }));
    }

    fn fold(&mut self, entry: &Entry) {
        self.unsaved = true;
        match entry {
            Entry::Clock(now) => self.known.clock.observe(*now),
            Entry::Span(span) if span.end().count > Position::LAST_COUNT || self.known.is_stranded(span) => {}
            Entry::Span(span) => self.fold_span(span),
            Entry::Note(note) => self.fold_note(note.clone()),
            Entry::Floor(floor) => {
                floor.credential.claims().into_iter().for_each(|grant| self.admit(grant));
                if self.known.honours(floor) {
                    self.known.streams.raise_floor((**floor).clone(), self.incarnation);
                    self.peers.note_change(&floor.stream);
                    self.pruning.note_floor(&floor.stream);
                }
            }
            Entry::Blob { hash, bytes } => {
                self.known.blobs.insert(*hash, bytes.clone(), &*self.known.shelf);
                self.runs.note_blob(*hash);
                self.pruning.note_blob(hash);
                self.site.charter_due = true;
                self.schedules.forget_timetables();
                if self.awaited_definitions.remove(hash) {
                    self.publish_due = true;
                    self.definitions_changed(Namespace::Target);
                }
            }
        }
    }

    fn fold_note(&mut self, note: Note) {
        match note {
            Note::Started { boot, uptime } => self.known.clock.note_start(boot, uptime),
            Note::Runner(runner) => self.supervision.runner = Some(runner),
            Note::Invited { secret, seat, expires } => self.invitations.note_invited(secret, seat, expires),
            Note::Redeemed { secret, key } => self.invitations.note_redeemed(&secret, key),
            Note::Cleared { stream, through } => {
                self.known.streams.clear(&stream, through);
                self.peers.note_change(&stream);
                self.pruning.note_progress(&stream);
                self.runs.note_cleared();
                self.refolding.revoked_news |= self.known.members.is_revoked(&stream.author);
                self.known.secrets.note_cleared(&stream);
                self.site.charter_due |= self.site.log().is_empty() && !self.known.me.seat.is_hub();
                self.site.charter_due |= self.is_yet_to_found(&stream.audience);
                self.site.charter_due |=
                    self.known.sets.orders_for(&self.known.me.seat.site).next().is_some();
                self.site.founding_due |=
                    matches!(&stream.audience, Audience::Orders(site) if self.site.group(site).is_none());
                if stream.author == self.known.me.key {
                    self.runs.reconsider_all();
                }
            }
            Note::Fired { timetable, through } => {
                self.schedules.note_fired(timetable, through, self.known.now.steady)
            }
            Note::Soaking { run, wave } => self.runs.note_soaking(run, wave, &self.known),
            Note::Swept { stream, through } if !self.known.may_drop(&stream, &through) => {
                self.known.streams.revive(&stream, &through)
            }
            Note::Swept { stream, through } => self.fold_swept(&stream, &through),
            Note::GroupLog(number, write) => self.site.fold_log(number, write),
            Note::Memo(key, memo) => self.site.fold_memo(key, memo),
            Note::Provenance(provenance) => self.fold_provenance(provenance),
            Note::Member(grant) => self.admit(grant),
            Note::Word { key, word } => drop(self.peers.words.insert(key, word)),
            Note::ClockTrusted => {
                self.known.clock.trust();
                self.look_at_all_work_again();
            }
        }
    }

    fn fold_span(&mut self, span: &Span) {
        let (mut at, mut hash) =
            (Location { stream: span.stream.clone(), position: span.after }, span.previous);
        let own_write = span.signature.is_none();
        for envelope in &span.records {
            at.position.count += 1;
            hash = envelope.chain(&hash);
            let record = Record::open(envelope);
            let mut parents = Vec::new();
            if let (Some(Record::Opening(opening)), 1) = (&record, at.position.count) {
                parents = opening.parents.iter().map(|(position, _)| *position).collect();
                opening.credential.claims().into_iter().for_each(|grant| self.admit(grant));
            }
            self.known.streams.extend(&at, hash, parents, own_write);
            if !self.weigh(&at, &hash, record.as_ref()) {
                continue;
            }
            // Every node that holds the record would crash on it, again at each start. It counts as unreadable.
            let folded = record.map(|record| {
                catch_unwind(AssertUnwindSafe(|| self.fold_record(&at, envelope, record, own_write)))
            });
            if !matches!(folded, Some(Ok(()))) && (envelope.critical || folded.is_some()) {
                self.known.streams.mark_unreadable(&at.stream);
            }
        }
        if !own_write && span.stream.author == self.known.me.key {
            self.known.recovery.note_fetched_own(self.known.now.wall);
            self.handle_suspicion();
        }
        self.known.members.note_heard(&span.stream.author, self.known.now.wall);
        self.peers.note_change(&span.stream);
        self.pruning.note_span(span, &self.known);
    }

    /// A record that its author had no authority to write stays in the chain, and does nothing.
    fn fold_record(&mut self, at: &Location, envelope: &Envelope, record: Record, own_write: bool) {
        if let Some(poison) = &self.settings.poison {
            assert!(
                !envelope.body.windows(poison.len()).any(|bytes| bytes == poison),
                "a test's poisoned record"
            );
        }
        let StreamId { audience, author } = &at.stream;
        let Some(seat) = self.known.members.seat(author).filter(|seat| seat.writes(audience)) else { return };
        let scope = seat.commands().filter(|_| !audience.is_reports());
        match (record, scope, audience) {
            (Record::Presence(presence), _, _) => {
                self.site.charter_due |= seat.site == self.known.me.seat.site;
                self.known.members.note_presence(author, presence);
            }
            (Record::RollCall(call), _, _) if !own_write && *author == self.known.me.key => {
                self.fold_roll_call(call)
            }
            (Record::Twins(twins), _, _) => self.fold_twins(*author, twins),
            (Record::Founding(founding), Some(scope), Audience::Orders(site)) => {
                // An edge can only recover a group, and only as its founder.
                if scope == Scope::Fleet || (founding.group.epoch > 0 && founding.group.founder == *author) {
                    self.site.fold_founding(site, founding, at, envelope.at);
                }
            }
            (Record::Bulletin(bulletin), _, Audience::Reports(site)) => {
                if seat.role != Role::Relay && self.site.fold_bulletin(site, bulletin.clone()) {
                    self.site.charter_due |= bulletin.topic == Topic::Watermarks;
                    if self.known.sets.fold_bulletin(site, &bulletin.topic, &bulletin.json) {
                        self.definitions_changed(Namespace::Target);
                    }
                }
            }
            (Record::SetOrder(order), Some(Scope::Fleet), Audience::Orders(site)) => {
                self.site.charter_due |= *site == self.known.me.seat.site;
                self.known.sets.fold_order(site, *author, *order);
            }
            (Record::Granted(credential), Some(Scope::Fleet), _) => {
                // A hub may grant any other role, so only a new hub's chain needs a second look.
                let proven =
                    |grant: &Grant| !grant.seat.is_hub() || credential.verify(&self.identity.fleet).is_some();
                credential.claims().filter(proven).into_iter().for_each(|grant| self.admit(grant));
            }
            (Record::UserAdded(user), Some(Scope::Fleet), _) if user.issuer == *author => {
                self.known.users.fold(*user, envelope.at);
            }
            (Record::Act(act), ..) => self.known.audit.fold(&act, envelope.at, at, seat),
            (record @ (Record::Secret(_) | Record::SecretKey(_)), Some(scope), Audience::Orders(site)) => {
                self.fold_secret(site, record, *author, &scope, envelope.at);
            }
            (Record::Revoked(revocation), Some(Scope::Fleet), Audience::Fleet) => {
                self.fold_revocation(*revocation, at);
            }
            (Record::Possession(proofs), Some(_), Audience::Orders(_)) => self.fold_possession(&proofs, at),
            (Record::Exposed(exposure), Some(Scope::Fleet), Audience::Hubs) => self.fold_exposure(exposure),
            (Record::Receipt(holdings), Some(Scope::Fleet), Audience::Orders(site)) => {
                self.fold_receipt(site, holdings);
            }
            (Record::Edit(edit), Some(scope), _) => {
                self.note_edit(&edit.subject, &edit.value, at, &scope);
                self.publish_due |= !edit.subject.namespace.is_fleet_wide();
                self.known.catalog.fold_edit(scope, edit);
            }
            (Record::SiteCopy(copy), Some(Scope::Fleet), Audience::Orders(site)) => {
                self.note_edit(&copy.edit.subject, &copy.edit.value, at, &Scope::Fleet);
                self.publish_due |= !own_write && *author == self.known.me.key;
                self.known.catalog.fold_copy(site, copy, &self.known.me.seat.scope());
            }
            (record, scope, _) => {
                if let Record::Submitted(Submitted { plan, .. }) | Record::Order(Order { plan, .. }) = &record
                    && let Some(scope) = &scope
                {
                    self.known.blobs.refer(plan, Content::Plan, at, scope, &*self.known.shelf);
                }
                self.runs.fold(
                    record,
                    &Source { location: at, scope, at: envelope.at, own_write },
                    &self.known,
                );
            }
        }
    }

    fn note_edit(&mut self, subject: &Subject, value: &Value, at: &Location, scope: &Scope) {
        self.catalog_unsaved = true;
        let standing = Namespace::STANDING.contains(&subject.namespace);
        self.site.charter_due |=
            standing || matches!(subject.namespace, Namespace::Target | Namespace::Schedule);
        self.known.artifacts.review |= subject.namespace == Namespace::Artifact;
        if let Value::Defined { body, .. } = value {
            // A target, group or schedule names nothing, and there may be very many.
            if standing || subject.namespace.is_fleet_wide() || matches!(body, Payload::Blob(_)) {
                self.known.blobs.refer(body, Content::Definition, at, scope, &*self.known.shelf);
            }
            if let Payload::Blob(hash) = body
                && subject.namespace != Namespace::Work
                && !self.known.blobs.holds(hash)
            {
                self.awaited_definitions.insert(*hash);
            }
        }
        match subject.part {
            Part::Definition if subject.namespace == Namespace::Target => {
                self.schedules.forget_timetables();
                self.known.inventory.note_edit(&subject.name);
            }
            Part::Definition => self.definitions_changed(subject.namespace),
            Part::Active | Part::StepActive(_) => self.runs.reconsider_all(),
        }
    }

    fn definitions_changed(&mut self, namespace: Namespace) {
        self.schedules.forget_timetables();
        if matches!(namespace, Namespace::Target | Namespace::Scaleset) {
            self.known.inventory.forget();
        }
    }

    fn admit(&mut self, grant: Grant) {
        let is_mate = grant.seat.site == self.known.me.seat.site;
        if self.known.members.admit(grant.clone()) {
            self.known.secrets.note_new_member(&grant);
            self.note_members_changed(is_mate);
        }
    }

    pub(super) fn note_members_changed(&mut self, at_this_site: bool) {
        self.site.charter_due |= at_this_site;
        self.site.founding_due = true;
        self.publish_due = true;
        self.definitions_changed(Namespace::Target);
        self.runs.note_new_member();
    }
}
