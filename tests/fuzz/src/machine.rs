//! One real engine, on a disk and a runner that are only memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use outstation::admin::messages::{Answer, Request};
use outstation::admin::{self, Caller, Contacts, Response, Sight};
use outstation::engine::effect::{Effect, JobEffect, PeerEffect, PeerId};
use outstation::engine::pruning::Retention;
use outstation::engine::replication::checkpoint::{Packer, Verified};
use outstation::engine::supervision::Attached;
use outstation::engine::{Node, Settings, Shelf, Start};
use outstation::model::definition::Kind;
use outstation::model::entry::Entry;
use outstation::model::frame::{Ask, Frame, Item, Part};
use outstation::model::grant::Identity;
use outstation::model::id::{BootId, Hash, Incarnation, RunId, RunnerId};
use outstation::model::job::{Exit, JobId, JobResult};
use outstation::model::stream::{Position, Span, StreamId};
use outstation::model::time::{Now, Period, WallTime};
use serde_json::{Value, json};
use uuid::Uuid;

pub const PEER: PeerId = PeerId(1);
pub const RUNNER: RunnerId = RunnerId(Uuid::from_u128(1));
/// An engine that needs more turns than this after one input is in a loop.
const TURNS: usize = 1000;

/// All that outlasts an agent.
#[derive(Clone)]
pub struct Image {
    pub identity: Identity,
    pub journal: Vec<Entry>,
    pub jobs: BTreeSet<JobId>,
    pub artifacts: BTreeSet<Hash>,
    pieces: BTreeMap<Vec<u8>, Bytes>,
    /// How many entries the pieces reflect.
    pub saved: usize,
    uptime: Period,
    starts: u64,
}

#[derive(Clone)]
struct Disk(Arc<Mutex<Image>>);

impl Disk {
    fn find<T>(&self, found: impl FnMut(&Entry) -> Option<T>) -> Vec<T> {
        self.0.lock().unwrap().journal.iter().filter_map(found).collect()
    }
}

impl Shelf for Disk {
    fn blob(&self, wanted: &Hash) -> Option<Bytes> {
        let mut found = self.find(|entry| match entry {
            Entry::Blob { hash, bytes } if hash == wanted => Some(bytes.clone()),
            _ => None,
        });
        found.pop()
    }

    fn piece(&self, key: &[u8]) -> Option<Bytes> {
        self.0.lock().unwrap().pieces.get(key).cloned()
    }

    fn spans(&self, stream: &StreamId, after: Position, take: &mut dyn FnMut(Span) -> bool) {
        let is_past = |span: &Span| span.after.incarnation == after.incarnation && span.end() > after;
        let found = self.find(|entry| match entry {
            Entry::Span(span) if span.stream == *stream && is_past(span) => Some(span.clone()),
            _ => None,
        });
        found.into_iter().all(take);
    }
}

impl Image {
    pub fn new(identity: Identity) -> Self {
        let (journal, jobs, artifacts, pieces, saved, uptime, starts) = Default::default();
        Self { identity, journal, jobs, artifacts, pieces, saved, uptime, starts }
    }

    fn fold(&self) -> (Node, Disk) {
        let retention =
            Retention { keep_for: Period::minutes(1), runs: 100, assignments: 1000, quota_bytes: 1 << 30 };
        let settings = Settings { slots: 4, retention: Some(retention), ..Settings::default() };
        let disk = Disk(Arc::new(Mutex::new(self.clone())));
        let mut node = Node::new(self.identity.clone(), settings, Box::new(disk.clone()));
        for (key, value) in &self.pieces {
            node.restore(key, value).expect("a node reads its own pieces");
        }
        self.journal[self.saved..].iter().for_each(|entry| node.replay(entry));
        refold(&mut node, &disk);
        (node, disk)
    }

    pub fn boot(&self) -> Machine {
        let (mut node, disk) = self.fold();
        let (uptime, wall) = (self.uptime, WallTime::EARLIEST + Period::days(400) + self.uptime);
        let incarnation = Incarnation(u64::from(self.identity.grant.key.0[0]) << 8 | self.starts);
        node.start(Start { incarnation, boot: BootId(Uuid::nil()), uptime, wall });
        self.artifacts.iter().for_each(|content| node.handle_artifact(*content));
        let running = self.jobs.iter().copied().collect();
        node.handle_attached(Attached {
            runner: RUNNER,
            running,
            ended: Vec::new(),
            previous_exited_empty: false,
        });
        Machine { node, disk, identity: self.identity.clone(), said: Vec::new(), launches: 0 }
    }
}

fn refold(node: &mut Node, disk: &Disk) {
    while node.needs_refolding() {
        let journal = disk.find(|entry| Some(entry.clone()));
        node.refold(Box::new(disk.clone()), |node| journal.iter().for_each(|entry| node.replay(entry)));
    }
}

pub enum Said {
    Frame(Frame),
    Blob(Bytes),
    Artifact(Hash),
}

pub struct Machine {
    pub node: Node,
    pub identity: Identity,
    /// To its one peer.
    pub said: Vec<Said>,
    pub launches: usize,
    disk: Disk,
}

impl Machine {
    pub fn image(&self) -> std::sync::MutexGuard<'_, Image> {
        self.disk.0.lock().unwrap()
    }

    /// Polls until the engine has nothing more to do.
    pub fn turn(&mut self) {
        for _ in 0..TURNS {
            let batch = self.node.poll();
            self.node.charter();
            if batch.entries.is_empty() && batch.effects.is_empty() && !self.node.needs_refolding() {
                return;
            }
            self.image().journal.extend(batch.entries);
            refold(&mut self.node, &self.disk);
            for effect in batch.effects {
                match effect {
                    Effect::Job(JobEffect::Launch { job, .. }) => {
                        self.launches += 1;
                        self.image().jobs.insert(job.id);
                    }
                    Effect::Job(JobEffect::Stop(job)) => self.end(job, Exit::Stopped),
                    Effect::Peer(_, effect) => self.tell_peer(effect),
                    _ => {}
                }
            }
        }
        panic!("the engine does not come to rest");
    }

    fn tell_peer(&mut self, effect: PeerEffect) {
        match effect {
            PeerEffect::Send(frame) => self.said.push(Said::Frame(frame)),
            PeerEffect::SendRecords(gap) => {
                let mut packer = Packer::new(&self.identity.fleet, &self.identity.key, &gap);
                self.disk.spans(&gap.stream, gap.after, &mut |span| packer.take(span));
                let (spans, reached) = packer.finish();
                let flush = (!spans.is_empty()).then_some(Frame::Flush);
                let frames = spans.into_iter().map(|span| Frame::Records(Box::new(span)));
                self.said.extend(frames.chain(flush).map(Said::Frame));
                self.node.handle_sent(PEER, &gap, reached);
            }
            PeerEffect::Fetch(items) => {
                let asks = items.into_iter().map(|item| Ask { item, part: Part::Hashed, ranges: Vec::new() });
                self.said.push(Said::Frame(Frame::Want(asks.collect())));
            }
            PeerEffect::Serve(Ask { item: Item::Blob(hash), .. }) => {
                self.said.push(Said::Blob(self.disk.blob(&hash).expect("a blob that is served is held")));
            }
            PeerEffect::Serve(Ask { item, .. }) => self.said.push(Said::Artifact(item.hash())),
            PeerEffect::StopServing(_) | PeerEffect::Close(_) => {}
        }
    }

    pub fn hear(&mut self, said: Said) {
        match said {
            Said::Frame(Frame::Records(span)) => {
                if let Ok(span) = Verified::new(*span, &self.identity.fleet) {
                    self.node.handle_span(PEER, span);
                }
            }
            Said::Frame(frame) => self.node.handle_frame(PEER, frame),
            Said::Blob(bytes) => self.node.handle_blob(Hash::of(&bytes), bytes),
            Said::Artifact(content) => {
                self.image().artifacts.insert(content);
                self.node.handle_artifact(content);
            }
        }
        self.turn();
    }

    fn end(&mut self, job: JobId, exit: Exit) {
        self.image().jobs.remove(&job);
        self.node.handle_result(JobResult::bare(job, exit));
    }

    /// The running jobs exit with this status.
    pub fn pass(&mut self, time: Period, status: u8) {
        let Now { wall, steady } = self.node.known().now;
        self.image().uptime.0 += time.0;
        self.node.set_time(Now { wall: wall + time, steady: steady + time });
        let jobs = self.image().jobs.clone();
        jobs.into_iter().for_each(|job| self.end(job, Exit::Code(status)));
        self.turn();
    }

    /// As the evaluator and the admin actor do. The answer is null if it is not the engine's.
    pub fn ask(&mut self, caller: &Caller, request: Request) -> Answer<Value> {
        let (node, contacts) = (&mut self.node, Contacts::new());
        let permit = admin::admit(node, caller, &request)?;
        let reply = match admin::respond(node, &contacts, caller, request)? {
            Response::Now(reply) => Some(reply),
            Response::Later(awaited) => awaited.poll(&Sight::new(node, &contacts)).transpose()?,
            Response::Driver(_) => None,
        };
        permit.record(node, Ok(reply.as_ref()));
        let reply = reply.map(|reply| admin::conceal(node, caller, Ok(reply))).transpose()?;
        Ok(serde_json::to_value(reply).expect("an answer can be sent"))
    }

    /// A message of the folder's owner, as JSON.
    pub fn command(&mut self, request: Value) -> Answer<Value> {
        self.ask(&Caller::Owner, serde_json::from_value(request).unwrap())
    }

    pub fn runs(&self) -> Vec<RunId> {
        self.node.runs().summaries(self.node.known()).map(|(id, _)| id).collect()
    }

    /// The next agent starts from here.
    pub fn save(&mut self) -> Image {
        self.turn();
        let pieces = self.node.pieces();
        let mut image = self.image();
        image.pieces.extend(pieces);
        image.pieces.retain(|_, value| !value.is_empty());
        (image.saved, image.starts) = (image.journal.len(), image.starts + 1);
        image.clone()
    }

    /// Whatever it has been told, every view can be drawn, and a restart shows the same by the journal as by the pieces.
    pub fn examine(mut self) {
        self.turn();
        let plain = ["Status", "Nodes", "Users", "Approvals", "Artifacts", "Secrets", "Runs"];
        let mut questions = Vec::from(plain.map(|name| json!({name: {}})));
        questions.push(json!({"Audit": {"limit": 100}}));
        questions.extend(Kind::ALL.map(|kind| json!({"Get": {"kind": kind}})));
        for run in self.runs() {
            let views = [("Show", "run"), ("Outline", "run"), ("Why", "subject"), ("Jobs", "id")];
            questions.extend(views.map(|(name, field)| json!({name: {field: run}})));
        }
        questions.into_iter().for_each(|question| drop(self.command(question)));
        let _ = (admin::services(&self.node, None), self.node.backlogs(), self.node.awaited_records());
        for set in self.node.set_names() {
            let site = self.node.home_of_set(&set).ok();
            site.and_then(|site| self.node.reported_set(&site, &set));
        }
        self.turn();
        let (live, replayed) = (shown(&mut self.node), shown(&mut self.image().clone().fold().0));
        assert_eq!(live, replayed, "its journal shows another state");
        assert_eq!(live, shown(&mut self.save().fold().0), "its pieces show another state");
        self.node.sieve();
    }
}

fn shown(node: &mut Node) -> String {
    let loaded: Vec<RunId> = node.runs().loaded().map(|run| run.id).collect();
    loaded.into_iter().for_each(|run| node.load_run(run));
    let runs = node.runs().summaries(node.known()).map(|(id, summary)| (id, summary.state));
    format!("{:?} {:?}", BTreeSet::from_iter(node.known().streams.heads()), BTreeMap::from_iter(runs))
}
