//! Gives a stopped node the journal that it would have after some runs, without spawning their jobs.

use outstation::actors::{Lifeline, StoreShelf};
use outstation::engine::effect::{Effect, JobEffect};
use outstation::engine::supervision::Attached;
use outstation::engine::tasking::{RunRequest, Work};
use outstation::engine::{Node, Settings, Start};
use outstation::home::Home;
use outstation::model::id::{Incarnation, RunnerId};
use outstation::model::job::{Exit, JobResult};
use outstation::model::time::{Now, Period};
use outstation::runner::system;
use outstation::store::{self, Maker};

pub fn pretend(home: &Home, workflow: &str, runs: usize) {
    let (identity, boot) = (home.identity().unwrap().unwrap(), system::boot_id().unwrap());
    let settings = Settings { slots: 16, version: outstation::VERSION.to_owned(), ..Settings::default() };
    let new = |reader| {
        Node::new(identity.clone(), settings.clone(), Box::new(StoreShelf(reader, Lifeline::new().0)))
    };
    let (mut node, _, writer) =
        store::open(home.path(), &Maker { boot, program: String::new() }, new).unwrap();
    let committer = writer.start(|_: Vec<()>| {}, |error| panic!("{error}")).unwrap();
    let (incarnation, wall) = (Incarnation(getrandom::u64().unwrap()), system::wall_clock());
    let mut now =
        Now { wall, steady: node.start(Start { incarnation, boot, uptime: system::boot_clock(), wall }) };
    let runner = RunnerId(uuid::Uuid::nil());
    node.handle_attached(Attached {
        runner,
        running: Vec::new(),
        ended: Vec::new(),
        previous_exited_empty: true,
    });
    for _ in 0..runs {
        let (targets, group, params) = Default::default();
        node.handle_run(RunRequest { work: Work::Named(workflow.parse().unwrap()), targets, group, params })
            .unwrap();
        loop {
            let batch = node.poll();
            committer.commit(batch.entries, ());
            let launch = |effect| {
                if let Effect::Job(JobEffect::Launch { job, .. }) = effect { Some(job.id) } else { None }
            };
            let Some(job) = batch.effects.into_iter().find_map(launch) else { break };
            now = Now { wall: now.wall + Period(1), steady: now.steady + Period(1) };
            node.set_time(now);
            node.handle_result(JobResult::bare(job, Exit::Code(0)));
        }
    }
    committer.finish();
}
