//! Keeps one service: competes for its lease, runs it while holding that, and lets go when it should.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Post;
use super::holding::Holding;
use super::stage::{Stage, Thing, complaint};
use crate::engine::lease::Bid;
use crate::model::definition::{Definition, shell};
use crate::model::id::Ordinal;
use crate::model::job::{Exit, Guard, Job, JobId, JobResult};
use crate::model::name::Name;
use crate::model::service::Service;
use crate::model::site::Fence;

const MAIN: Ordinal = 0;
const CHECK: Ordinal = 1;
const STOP: Ordinal = 2;
/// So many exits within this time are a crash loop.
const CRASH_LOOP: (usize, Duration) = (5, Duration::from_secs(60));
/// How long a node on which the service failed stays out of the competition, doubling.
const PENALTIES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// At a first start, when definitions arrive at different times, each place down `prefer` waits this much longer.
const HEAD_START: Duration = Duration::from_millis(300);
const RANKS: usize = 4;

/// One spell as the holder. It is noted before anything starts, and until `stop` has run.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Spell {
    job: JobId,
    fence: Fence,
}

enum Reason {
    Lost,
    Failed(String),
    Moved,
    Changed(Option<Box<Stage>>),
    Closing,
}

struct Keeper<'a> {
    post: &'a Post,
    thing: &'a Thing,
    stage: &'a Stage,
    service: &'a Service,
    /// While it is set, the agent does not stop.
    duty: Cell<Option<watch::Receiver<()>>>,
}

pub async fn keep(post: &Post, thing: &Thing) {
    let (mut next, mut spell) = post.first_stage::<Spell>(thing).await;
    let mut is_first = spell.is_none();
    while let Some(stage) = next.take() {
        let Definition::Service(service) = &stage.definition else { break };
        let keeper = Keeper { post, thing, stage: &stage, service, duty: Cell::default() };
        next = keeper.keep(spell.take(), std::mem::take(&mut is_first)).await;
    }
    post.write_memo(thing, &[], &()).await;
    post.tidy(thing, Vec::new()).await;
}

impl Keeper<'_> {
    fn name(&self) -> &Name {
        &self.thing.1
    }

    /// Returns the next version.
    async fn keep(&self, mut inherited: Option<Spell>, is_first: bool) -> Option<Stage> {
        let (post, prefer) = (self.post, &self.service.prefer);
        let rank = prefer.iter().position(|it| it == post.name()).unwrap_or(prefer.len()).min(RANKS) as u32;
        let (mut pause, mut penalty) =
            (if is_first { HEAD_START * rank } else { Duration::ZERO }, PENALTIES.0);
        loop {
            let (holding, spell, running) = match inherited.take() {
                Some(spell) => {
                    (post.resume(self.name(), self.bid(spell.job), Some(spell.fence)), spell, true)
                }
                None => {
                    let job = JobId {
                        run: self.stage.run,
                        ordinal: MAIN,
                        number: getrandom::u32().unwrap_or_default(),
                    };
                    tokio::join!(self.note(None), post.tidy(self.thing, vec![self.stage.run]));
                    let contend = async {
                        sleep(std::mem::take(&mut pause)).await;
                        post.contend(self.name(), self.bid(job), rank).await
                    };
                    tokio::select! {
                        biased;
                        () = post.closing() => return pending().await,
                        next = post.next_stage(self.thing, Some(self.stage.version)) => return next,
                        holding = contend => {
                            let fence = holding.fence.unwrap_or_default();
                            (holding, Spell { job, fence }, false)
                        }
                    }
                }
            };
            let began = Instant::now();
            self.duty.set(Some(post.duties.subscribe()));
            let reason = holding.hold(self.serve(&holding, spell, running)).await;
            let successor = matches!(reason, Reason::Changed(Some(_))).then(|| post.name().clone());
            tokio::join!(holding.release_soon(successor), self.note(None));
            self.duty.set(None);
            match reason {
                Reason::Changed(next) => return next.map(|stage| *stage),
                Reason::Failed(why) => {
                    penalty = if began.elapsed() > CRASH_LOOP.1 { PENALTIES.0 } else { penalty };
                    (pause, penalty) = (penalty, (penalty * 2).min(PENALTIES.1));
                    post.note_trouble(self.thing, Some(format!("this node handed it on, because {why}")));
                }
                Reason::Lost | Reason::Moved | Reason::Closing => {}
            }
        }
    }

    fn bid(&self, job: JobId) -> Bid {
        Bid {
            id: self.post.lease_id(job),
            ttl: self.service.ttl(),
            linger: self.service.stop_timeout(),
            for_service: true,
        }
    }

    async fn note(&self, spell: Option<Spell>) {
        let name = self.name().clone();
        self.post.shared.tell(move |node| node.handle_serving(name, spell.is_some()));
        self.post.write_memo(self.thing, &[self.stage], &(self.stage, spell)).await;
    }

    fn job(&self, ordinal: Ordinal, command: Vec<String>, spell: Spell) -> Job {
        let host = self.post.charter.borrow().mates.get(self.post.name()).map(|it| it.host.clone());
        let extra = [
            ("SERVICE", self.name().to_string()),
            ("FENCE", spell.fence.to_string()),
            ("HOLDER_ADDRESS", host.unwrap_or_default()),
        ];
        self.post.job(self.stage, ordinal, command, &extra)
    }

    /// Returns when nothing of the service is left on this node.
    async fn serve(&self, holding: &Holding<'_>, spell: Spell, running: bool) -> Reason {
        let (post, service) = (self.post, self.service);
        if running && !post.chores.of(spell.job.run).await.contains(&spell.job) {
            self.clean_up(&JobResult::bare(spell.job, Exit::Vanished), spell).await;
            return Reason::Lost;
        }
        self.note(Some(spell)).await;
        tracing::info!("holds the service `{}`, with the fence {}", self.name(), spell.fence);
        let mut reason = Reason::Lost;
        let watch = async {
            let (mut state, check) = (post.group.state(), self.job(CHECK, Vec::new(), spell));
            let moved = state.wait_for(|it| {
                let is_ours = it.leases.held.get(self.name()).is_some_and(|lease| lease.fence == spell.fence);
                is_ours && it.leases.successors.contains_key(self.name())
            });
            reason = tokio::select! {
                () = holding.stopping() => Reason::Lost,
                _ = async { moved.await.map(drop) } => Reason::Moved,
                () = post.closing() => Reason::Closing,
                next = post.next_stage(self.thing, Some(self.stage.version)) => Reason::Changed(next.map(Box::new)),
                why = post.until_unhealthy(service.check.as_ref(), check) => Reason::Failed(why),
            };
            if matches!(reason, Reason::Closing) && !self.has_heir() {
                // The next agent may be in time to go on with it.
                self.duty.set(None);
            } else {
                holding.stop();
            }
            pending().await
        };
        let recovered = async {
            sleep(CRASH_LOOP.1).await;
            post.note_trouble(self.thing, None);
            pending().await
        };
        let crashed = tokio::select! {
            crashed = self.run_again_and_again(holding, spell, running) => crashed,
            never = watch => never,
            never = recovered => never,
        };
        crashed.map_or(reason, Reason::Failed)
    }

    fn has_heir(&self) -> bool {
        let (charter, state) = (self.post.charter.borrow(), self.post.group.state());
        let nodes = charter.standing.get(self.thing).into_iter().flatten().flat_map(|it| &it.nodes);
        nodes.filter(|node| *node != self.post.name()).any(|node| state.borrow().is_present(node))
    }

    /// Until it is told to stop, or is in a crash loop. Then it says why.
    async fn run_again_and_again(
        &self,
        holding: &Holding<'_>,
        spell: Spell,
        mut running: bool,
    ) -> Option<String> {
        let (post, service, mut exits) = (self.post, self.service, VecDeque::new());
        let [start, stop] =
            [&service.start, &service.stop].map(|text| text.as_deref().map(shell).unwrap_or_default());
        let guard = Some(Box::new(Guard {
            start,
            start_timeout: service.start_timeout(),
            stop,
            stop_timeout: service.stop_timeout(),
            patience: service.ttl(),
            deadline: None,
        }));
        loop {
            let result = if std::mem::take(&mut running) {
                tokio::select! { result = post.chores.wait(spell.job) => result, never = holding.feed(spell.job) => never }
            } else {
                let jobs = post.shared.jobs.clone();
                let _ = post.on_disk(move || jobs.rotate_logs(spell.job)).await;
                let job = self.job(MAIN, service.job.words(), spell);
                holding.run(Job { id: spell.job, guard: guard.clone(), ..job }).await
            };
            self.clean_up(&result, spell).await;
            if holding.is_stopping() {
                return None;
            }
            let how = complaint(&result).unwrap_or_else(|| "exited".to_owned());
            tracing::warn!("the service `{}` {}", self.name(), how.escape_debug());
            exits.retain(|time: &Instant| time.elapsed() < CRASH_LOOP.1);
            exits.push_back(Instant::now());
            if exits.len() >= CRASH_LOOP.0 {
                return Some(format!("it ended {} times in a minute, and last {how}", exits.len()));
            }
        }
    }

    /// Runs `stop`, unless the guard lived to do so.
    async fn clean_up(&self, result: &JobResult, spell: Spell) {
        if let (Some(stop), Exit::Signal(_) | Exit::Vanished) = (&self.service.stop, &result.exit) {
            let job =
                Job { timeout: Some(self.service.stop_timeout()), ..self.job(STOP, shell(stop), spell) };
            if let Some(complaint) = complaint(&self.post.chores.run(job).await) {
                self.post.note_trouble(self.thing, Some(format!("its `stop` {complaint}")));
            }
        }
    }
}
