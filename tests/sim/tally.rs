//! How often each kind of fault, event and check has occurred, which shows the paths that a campaign has reached.

use std::fmt;

macro_rules! kinds {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Seen { $($name),* }

        const ALL: &[Seen] = &[$(Seen::$name),*];
    };
}

kinds! {
    Partition BrokenConnection Stall LostMessage DuplicateFrame DuplicateSpan Bundle DuplicateBundle
    Crash PowerCut LostBatch RunnerDeath FullDisk ClockForward ClockBack
    Restore RollBack Clone CloneFound Revocation Replacement Refold Forgery
    Run ScheduledRun Job JobInWindow JobWithSecret JobOfAnHeir Wave Abort Cancel Retry Approval Floor Compaction
    Election LeaseGrant LeaseBreak VoidLeaseChange StaleController
    InstanceMade ProviderFailure Eviction ScaleIn Repair InstanceLost InstanceUpgrade
    OfflineJob ProgressChecked PaceChecked ViewsCompared ViewsComparedAfterPruning ViewsComparedAfterRevoking
    HistoryChecked RepeatWithinLimit
}

pub struct Tally([u64; ALL.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Tally {
    pub fn note(&mut self, kind: Seen) {
        self.note_if(true, kind);
    }

    pub fn note_if(&mut self, happened: bool, kind: Seen) {
        self.0[kind as usize] += u64::from(happened);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    /// A repeat that a stated limit excuses is only counted.
    pub fn missing(&self) -> Vec<Seen> {
        let is_missing = |kind: &Seen| self.0[*kind as usize] == 0 && *kind != Seen::RepeatWithinLimit;
        ALL.iter().copied().filter(is_missing).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ALL.iter().zip(self.0).try_for_each(|(kind, count)| writeln!(f, "{count:>12} {kind:?}"))
    }
}
