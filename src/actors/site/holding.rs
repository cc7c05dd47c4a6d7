//! Competing for a lease, and keeping it.

use std::future::pending;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::Post;
use crate::engine::lease::{Bid, Denial, Op, Renewal, Tenure, Verdict};
use crate::engine::site::SiteState;
use crate::model::id::Hash;
use crate::model::job::{Job, JobId, JobResult};
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::{Period, SteadyTime};
use crate::runner::guard::{self, Word};
use crate::runner::system::now;

/// Each place down the order of preference lets this much more time pass before it asks for a lease that is free.
const DEFERENCE: Duration = Duration::from_millis(25);
/// Between tries to reach a guard that does not listen yet, doubling.
const FEED_PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));
const FULL_PAUSE: Period = Period::seconds(5);
const RELEASE_TIME: Duration = Duration::from_secs(1);

pub async fn sleep_until(time: SteadyTime) {
    sleep(time.since(now().steady).into()).await;
}

/// One grant of a lease to this node.
pub struct Holding<'a> {
    post: &'a Post,
    name: Name,
    bid: Bid,
    /// Absent if an earlier agent got it, and made no note of that.
    pub fence: Option<Fence>,
    word: watch::Sender<Word>,
}

impl Post {
    /// The id under which this node holds a lease for a job, so that the next agent can go on renewing it.
    pub fn lease_id(&self, job: JobId) -> Uuid {
        uuid::Builder::from_random_bytes(Hash::for_purpose("outstation lease", &(self.key(), job)).prefix())
            .into_uuid()
    }

    /// Returns when the lease is granted. A lower rank is preferred.
    pub async fn contend(&self, name: &Name, bid: Bid, rank: u32) -> Holding<'_> {
        let mut state = self.group.state();
        loop {
            let mut seen = state.borrow().leases.held.get(name).map(|lease| lease.fence);
            let (verdict, sent) = self.group.lease(name, Op::Acquire(bid.clone())).await;
            let pause = match verdict {
                Ok(view) => {
                    let (tenure, holding) =
                        (Tenure::confirmed(bid.ttl, sent), self.resume(name, bid, view.fence));
                    if tenure.is_fresh(now().steady) {
                        holding.extend(tenure);
                    }
                    return holding;
                }
                Err(Denial::Conflict(view)) => view.free_in,
                Err(Denial::Wait(pause)) => pause,
                Err(Denial::OverLimit) => FULL_PAUSE,
            };
            let mut is_free = |state: &SiteState| {
                let fence = state.leases.held.get(name).map(|lease| lease.fence);
                std::mem::replace(&mut seen, fence).is_some() && fence.is_none()
            };
            let _ =
                timeout(pause.min(bid.ttl).into(), async { state.wait_for(&mut is_free).await.map(drop) })
                    .await;
            if rank > 0 && state.borrow().leases.successors.get(name) != Some(self.name()) {
                sleep(DEFERENCE * rank).await;
            }
        }
    }

    /// It asks again for as long as another change to the lease is on its way.
    pub async fn change_lease(&self, name: &Name, op: Op) -> Verdict {
        loop {
            match self.group.lease(name, op.clone()).await.0 {
                Err(Denial::Wait(pause)) => sleep(pause.into()).await,
                verdict => return verdict,
            }
        }
    }

    /// Nothing may act on it until `hold` has renewed it.
    pub fn resume(&self, name: &Name, bid: Bid, fence: Option<Fence>) -> Holding<'_> {
        let word = watch::Sender::new(Word { deadline: Period(0), stop: false });
        Holding { post: self, name: name.clone(), bid, fence, word }
    }
}

impl Holding<'_> {
    /// Tells its guards to stop, in good order for as long as the lease lasts.
    pub fn stop(&self) {
        self.word.send_if_modified(|word| !std::mem::replace(&mut word.stop, true));
    }

    pub fn is_stopping(&self) -> bool {
        self.word.borrow().stop
    }

    /// Returns after `stop`, or when the lease is lost.
    pub async fn stopping(&self) {
        let _ = self.word.subscribe().wait_for(|word| word.stop).await;
    }

    /// Renews the lease until `work` is done. If it is lost, `work` must notice `stopping` and end.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> T {
        let keep = async {
            self.renew_until_lost().await;
            self.stop();
            pending().await
        };
        tokio::select! {
            done = work => done,
            done = keep => done,
        }
    }

    fn extend(&self, tenure: Tenure) {
        self.word.send_modify(|word| word.deadline = Period(tenure.deadline().0));
    }

    async fn renew_until_lost(&self) {
        let mut deadline = now().steady + self.bid.ttl;
        loop {
            let renewal = self.post.group.lease(&self.name, Op::Renew(self.bid.id));
            let answer = timeout(deadline.since(now().steady).into(), renewal).await;
            let answer = answer.ok().filter(|_| now().steady < deadline);
            match answer.map(|(verdict, sent)| Renewal::of(verdict, self.fence, self.bid.ttl, sent)) {
                Some(Renewal::Confirmed(tenure)) => {
                    deadline = tenure.deadline();
                    self.extend(tenure);
                    sleep_until(tenure.renewal()).await;
                }
                Some(Renewal::Again(pause)) => sleep(pause.into()).await,
                Some(Renewal::Lost) | None => return tracing::warn!("lost the lease `{}`", self.name),
            }
        }
    }

    /// Passes each deadline on to the job's guard, for ever.
    pub async fn feed<T>(&self, job: JobId) -> T {
        let (socket, mut words, mut pause) =
            (self.post.shared.jobs.guard(job), self.word.subscribe(), FEED_PAUSES.0);
        loop {
            let word = *words.borrow_and_update();
            if guard::tell(&socket, word).is_ok() {
                let _ = words.changed().await;
            } else {
                sleep(pause).await;
                pause = (pause + pause / 4).min(FEED_PAUSES.1);
            }
        }
    }

    /// Runs a job that has a guard, within `hold`.
    pub async fn run(&self, mut job: Job) -> JobResult {
        let (id, Word { deadline, stop }) = (job.id, *self.word.borrow());
        job.guard.iter_mut().for_each(|guard| guard.deadline = (!stop).then_some(deadline));
        tokio::select! {
            biased;
            result = self.post.chores.run(job) => result,
            never = self.feed(id) => never,
        }
    }

    /// Only once all that ran under it is dead. It tries until the leader has answered.
    pub async fn release(self, successor: Option<Name>) {
        let release = Op::Release { id: self.bid.id, fence: self.fence, successor };
        let _ = self.post.change_lease(&self.name, release).await;
    }

    /// It tries only for a moment, since a release that is not heard only costs the next holder the ttl.
    pub async fn release_soon(self, successor: Option<Name>) {
        let _ = timeout(RELEASE_TIME, self.release(successor)).await;
    }
}
