//! The model runner. A job's shell text is a list of clauses, separated by `;`:
//!
//! - `sleep 5s`: it takes that long, and otherwise 10 ms.
//! - `exit 1 75 0`: the exit status of each of the assignment's jobs. The last one repeats.
//! - `fail-on a b`: it exits with 1 on these targets.
//! - `output key`: it sets `key` to its target's name.
//! - `ask`: it asks a question.
//! - `hold`: it runs until the test ends it.
//! - `gamble`: any length and any outcome.

use std::collections::BTreeMap;

use outstation::engine::effect::JobEffect;
use outstation::engine::supervision::Attached;
use outstation::model::id::RunnerId;
use outstation::model::job::{Exit, Job, JobId, JobResult, Question};
use rand::RngExt;

use crate::fleet::{Event, Fleet, Instant, period};
use crate::promises::Assignment;

pub struct Runner {
    id: RunnerId,
    /// Each with its result, once it has ended.
    jobs: BTreeMap<JobId, Option<JobResult>>,
}

impl Runner {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn has_job_of(&self, assignment: Assignment) -> bool {
        self.jobs.keys().any(|job| (job.run, job.ordinal) == assignment)
    }

    pub fn running(&self) -> impl Iterator<Item = JobId> {
        self.jobs.iter().filter(|(_, result)| result.is_none()).map(|(id, _)| *id)
    }
}

#[derive(Clone)]
pub struct Launch {
    pub job: Job,
    pub machine: usize,
    pub at: Instant,
}

impl Launch {
    /// Without its `OUTSTATION_`.
    pub fn variable(&self, name: &str) -> &str {
        let named = |(key, _): &&(String, String)| key.strip_prefix("OUTSTATION_") == Some(name);
        self.job.env.iter().rfind(named).map_or("", |(_, value)| value)
    }

    pub fn label(&self) -> String {
        format!("{}@{}", self.variable("STEP"), self.variable("TARGET"))
    }
}

impl Fleet {
    pub fn attach(&mut self, index: usize) {
        let (id, attachment) = (RunnerId(self.new_uuid()), self.random.random());
        let machine = &mut self.machines[index];
        let Some(agent) = machine.agent.as_mut().filter(|agent| agent.attachment.is_none()) else { return };
        agent.attachment = Some(attachment);
        let runner = machine.runner.get_or_insert_with(|| Runner { id, jobs: BTreeMap::new() });
        let attached = Attached {
            runner: runner.id,
            running: runner.running().collect(),
            ended: runner.jobs.values().flatten().cloned().collect(),
            previous_exited_empty: machine.exited_empty.is_some_and(|it| Some(it) == agent.node.runner()),
        };
        self.trace(index, || format!("{attached:?}"));
        self.tell(index, |node| node.handle_attached(attached));
    }

    pub fn exit_if_idle(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if let Some(runner) = machine.runner.take_if(|runner| runner.jobs.is_empty()) {
            machine.exited_empty = Some(runner.id);
        }
    }

    /// Its jobs die with it, as the driver sees to before it attaches again.
    pub fn kill_runner(&mut self, index: usize) {
        self.trace(index, || "loses its runner".to_owned());
        self.machines[index].runner = None;
        if self.is_up(index) {
            self.poll(index);
            self.agent(index).attachment = None;
            self.tell(index, |node| node.handle_detached());
            let delay = self.delay(500);
            self.schedule(self.now + delay, Event::Attach(index));
        }
    }

    pub fn tell_runner(&mut self, index: usize, effect: JobEffect) {
        let Some(runner) = &mut self.machines[index].runner else { return };
        let id = runner.id;
        match effect {
            JobEffect::Launch { job, .. } if runner.jobs.contains_key(&job.id) => {}
            JobEffect::Launch { job, files, artifacts } => {
                assert!(
                    artifacts.iter().all(|it| self.machines[index].disk.artifacts.contains(it)),
                    "a job has its artifacts"
                );
                for file in files.iter() {
                    assert!(self.agent(index).node.known().blobs.holds(&file.content), "a job has its files");
                }
                self.launch(id, Launch { job, machine: index, at: self.now });
            }
            JobEffect::Stop(job) => {
                let delay = self.delay(2000);
                self.schedule(
                    self.now + delay,
                    Event::JobEnds(index, id, JobResult::bare(job, Exit::Stopped)),
                );
            }
            JobEffect::Forget(job) => {
                assert_ne!(runner.jobs.remove(&job), Some(None), "a running job is never forgotten");
                self.check_forgotten(index, job);
            }
        }
    }

    fn launch(&mut self, runner: RunnerId, launch: Launch) {
        let (job, index) = (launch.job.id, launch.machine);
        self.trace(index, || format!("launches {job}, {}", launch.label()));
        self.check_launch(index, &launch.job);
        self.machines[index].runner.as_mut().unwrap().jobs.insert(job, None);
        if let Some((length, result)) = self.interpret(&launch) {
            self.schedule(self.now + length, Event::JobEnds(index, runner, result));
        }
        self.launches.push(launch);
    }

    fn interpret(&mut self, launch: &Launch) -> Option<(u64, JobResult)> {
        let (id, target) = (launch.job.id, launch.variable("TARGET"));
        let (mut length, mut result) = (10, JobResult::bare(id, Exit::Code(0)));
        let question = || Some(Question::new("Go on?".to_owned(), None, None));
        for clause in launch.job.command.last().unwrap().split(';') {
            match clause.split_whitespace().collect::<Vec<_>>()[..] {
                ["ok"] => {}
                ["hold"] => return None,
                ["ask"] => result.question = question(),
                ["sleep", time] => length = period(time).0,
                ["output", key] => result.outputs = Ok([(key.to_owned(), target.to_owned())].into()),
                ["fail-on", ref targets @ ..] => result.exit = Exit::Code(targets.contains(&target).into()),
                ["exit", ref codes @ ..] => {
                    result.exit = Exit::Code(codes[codes.len().min(id.number as usize) - 1].parse().unwrap());
                }
                ["gamble"] => {
                    length = self.random.random_range(1..1500);
                    match self.random.random_range(0..20) {
                        0..3 => result.exit = Exit::Code(1),
                        3 => result.exit = Exit::Code(75),
                        4 => result.exit = Exit::TimedOut,
                        5 => result.question = question(),
                        _ => {}
                    }
                }
                _ => panic!("the model runner does not know `{clause}`"),
            }
        }
        Some((length, result))
    }

    /// Ends a job that holds.
    pub fn end_job(&mut self, launch: &Launch, code: u8) {
        self.end_job_with(launch.machine, JobResult::bare(launch.job.id, Exit::Code(code)));
    }

    pub fn end_job_with(&mut self, machine: usize, result: JobResult) {
        let runner = self.machines[machine].runner.as_ref().unwrap().id;
        self.job_ends(machine, runner, result);
    }

    pub fn job_ends(&mut self, index: usize, runner: RunnerId, result: JobResult) {
        let machine = &mut self.machines[index];
        let runner = machine.runner.as_mut().filter(|it| it.id == runner);
        let Some(slot @ None) = runner.and_then(|runner| runner.jobs.get_mut(&result.id)) else { return };
        *slot = Some(result.clone());
        self.note_ended(index, &result);
        if self.machines[index].agent.as_ref().is_some_and(|agent| agent.attachment.is_some()) {
            self.tell(index, |node| node.handle_result(result));
        }
    }
}
