//! Promise 6: what a node holds and is sent, and what its records can cause elsewhere.

use outstation::model::grant::{Role, Scope, Seat};
use outstation::model::id::{Hash, PublicKey, RunId};
use outstation::model::job::Job;
use outstation::model::name::Name;
use outstation::model::stream::Audience;

use super::Assignment;
use crate::fleet::Fleet;
use crate::tally::Seen;

fn may_see(seat: &Seat, site: &Name) -> bool {
    seat.role == Role::Hub || seat.site == *site || seat.carries.contains(site)
}

impl Fleet {
    fn commands(&self, author: &PublicKey, index: usize) -> bool {
        let author = self.machines.iter().find(|it| it.identity.grant.key == *author).unwrap().seat();
        let seat = self.machines[index].seat();
        author.role == Role::Hub
            || (author.role == Role::Edge && author.site == seat.site && seat.role != Role::Hub)
    }

    pub(super) fn check_reads(&self, index: usize, audience: &Audience) {
        let seat = self.machines[index].seat();
        let may = match audience {
            Audience::Fleet => true,
            Audience::Hubs => seat.role == Role::Hub,
            Audience::Orders(site) | Audience::Reports(site) => may_see(seat, site),
        };
        assert!(may, "promise 6: {} gets {audience}", seat.name);
    }

    pub fn check_records_sent(&self, from: usize, to: usize, audience: &Audience) {
        self.check_reads(to, audience);
        let grant = &self.machines[to].identity.grant;
        let revoked = &self.machines[from].disk.past.revoked;
        // Only the root key revokes a hub, and that may void the hub's own revocations.
        let mut hubs = self.machines.iter().filter(|it| it.seat().is_hub()).map(|it| &it.identity.grant.key);
        let is_barred = match grant.seat.is_hub() {
            true => revoked.contains(&grant.key) && self.promises.is_revoked(&grant.key),
            false => revoked.contains(&grant.key) && !hubs.any(|hub| revoked.contains(hub)),
        };
        assert!(!is_barred, "promise 6: {} is sent records after its revocation", grant.seat.name);
    }

    pub fn check_blob_sent(&self, to: usize, hash: &Hash) {
        let seat = self.machines[to].seat();
        let may = |scope: &Scope| scope.site().is_none_or(|site| may_see(seat, site));
        let is_open = self.promises.files.get(hash).is_none_or(|scopes| scopes.iter().any(may));
        assert!(is_open, "promise 6: {} is sent a file of another site", seat.name);
    }

    /// Here each secret's value starts with its site's name.
    pub(super) fn check_commanded(&mut self, index: usize, job: &Job) {
        let (seat, author) = (self.machines[index].seat(), self.promises.authors.get(&job.id.run));
        let obeys = author.is_none_or(|author| self.commands(author, index));
        assert!(obeys, "promise 6: {} runs {} for a node that does not command it", seat.name, job.id);
        for secret in job.secrets.iter().filter(|secret| secret.given) {
            let site = secret.value.as_ref().and_then(|value| value.reveal().split(' ').next());
            assert_eq!(site, Some(seat.site.as_str()), "promise 6: {} has the wrong secret", job.id);
            self.tally.note(Seen::JobWithSecret);
        }
    }

    pub(super) fn check_cancelled_by_right(&self, index: usize, run: RunId) {
        let mut cancels = self.machines[index].disk.past.cancels.iter().filter(|(of, _)| *of == run);
        let is_ordered = cancels.any(|(_, author)| self.commands(author, index));
        // A node writes again what it has fetched of its own past, which may have outlived the cancel.
        let is_old = self.machines[index].disk.past.stances.get(&run).is_some_and(|stance| stance.cancelled);
        assert!(is_ordered || is_old, "promise 6: run {run} is cancelled for a node that may not ask it");
    }

    pub(super) fn check_shown_completed(&self, id: Assignment) {
        let is_forged = self.promises.forged_results.iter().any(|(forged, _)| *forged == id);
        assert!(!is_forged || self.may_have_completed(id), "promise 6: a thief has completed {id:?}");
    }
}
