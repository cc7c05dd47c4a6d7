//! The leases that steps name. The driver acquires and renews each, and the job's guard enforces it.

use std::collections::BTreeMap;

use crate::engine::Node;
use crate::engine::effect::Effect;
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::Period;

/// Long enough for an agent to restart under a running step.
pub const STEP_TTL: Period = Period::seconds(15);

#[derive(Debug, PartialEq)]
pub enum ClaimEffect {
    /// Acquire it for this job, and call `Node::handle_claim_granted`.
    Acquire(JobId),
    /// The job already runs under it.
    Renew(JobId),
    Release,
}

struct Claim {
    job: JobId,
    fence: Option<Fence>,
    used: bool,
}

/// This node claims each lease for one job at a time.
#[derive(Default)]
pub struct Claims(BTreeMap<Name, Claim>);

impl Claims {
    pub fn fence(&self, lease: &Name, job: JobId) -> Option<Fence> {
        self.0.get(lease).filter(|claim| claim.job == job)?.fence
    }
}

impl Node {
    /// Whether the job may start. If not, its run is looked at again when that may have changed.
    pub(in crate::engine) fn claim(&mut self, lease: &Name, job: JobId) -> bool {
        if !self.site.claims.0.contains_key(lease) {
            self.site.claims.0.insert(lease.clone(), Claim { job, fence: None, used: false });
            self.batch.effects.push(Effect::Claim(lease.clone(), ClaimEffect::Acquire(job)));
        }
        let claim =
            self.site.claims.0.get_mut(lease).filter(|claim| claim.job == job && claim.fence.is_some());
        claim.map(|claim| claim.used = true).is_some()
    }

    pub(in crate::engine) fn resume_claim(&mut self, lease: Name, job: JobId) {
        if !self.site.claims.0.contains_key(&lease) {
            self.site.claims.0.insert(lease.clone(), Claim { job, fence: None, used: true });
            self.batch.effects.push(Effect::Claim(lease, ClaimEffect::Renew(job)));
        }
    }

    pub fn handle_claim_granted(&mut self, lease: &Name, job: JobId, fence: Fence) {
        if let Some(claim) = self.site.claims.0.get_mut(lease).filter(|claim| claim.job == job) {
            claim.fence = Some(fence);
            self.runs.reconsider_all();
        }
    }

    /// Lets go of those whose jobs are dead, or did not start although they could have. False if there are none.
    pub(in crate::engine) fn release_claims(&mut self) -> bool {
        let is_over = |claim: &Claim| match claim.used {
            true => self.supervision.is_dead(claim.job),
            false => claim.fence.is_some() && self.has_free_slot(),
        };
        let over: Vec<Name> =
            self.site.claims.0.iter().filter(|(_, it)| is_over(it)).map(|(name, _)| name.clone()).collect();
        for lease in &over {
            self.site.claims.0.remove(lease);
            self.batch.effects.push(Effect::Claim(lease.clone(), ClaimEffect::Release));
            self.runs.reconsider_all();
        }
        !over.is_empty()
    }
}
