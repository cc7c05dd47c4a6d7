//! The driver: it polls a node, commits each batch after a delay, and only then carries out its effects.

use std::collections::VecDeque;

use outstation::engine::effect::{Batch, Effect};
use outstation::engine::pruning::Sieve;
use outstation::engine::tasking::Unready;
use outstation::engine::{Node, Start};
use outstation::model::entry::Entry;
use outstation::model::id::{BootId, Incarnation, RunId};
use outstation::model::record::Record;
use outstation::model::time::{Now, Period, SteadyTime, WallTime};
use rand::RngExt;

use crate::disk::{Disk, MemoryShelf, Pieces, refold};
use crate::fleet::{Event, Fleet, Instant, Machine, wall};
use crate::promises::{Acknowledgement, Fingerprints};
use crate::tally::Seen;
use crate::view::View;

struct Uncommitted {
    due: Instant,
    batch: Batch,
    pieces: Option<Pieces>,
    sieve: Option<Sieve>,
    attachment: Option<u64>,
    acknowledgements: Vec<Acknowledgement>,
}

pub struct Agent {
    pub node: Node,
    pub shelf: MemoryShelf,
    /// Differs for each time that it has attached to a runner.
    pub attachment: Option<u64>,
    /// What the operator is told once the next batch is durable.
    pub acknowledgements: Vec<Acknowledgement>,
    pub fingerprints: Fingerprints,
    pub slots: usize,
    pub started: (Instant, SteadyTime),
    poll_at: Option<Instant>,
    uncommitted: VecDeque<Uncommitted>,
}

impl Fleet {
    pub fn wall(&self, machine: usize) -> WallTime {
        self.machines[machine].wall_at_start + Period(self.now)
    }

    pub fn agent(&mut self, machine: usize) -> &mut Agent {
        self.machines[machine].agent.as_mut().expect("the agent is up")
    }

    /// It is up, and all that it has entered is durable.
    pub fn is_idle(&self, machine: usize) -> bool {
        self.machines[machine].agent.as_ref().is_some_and(|agent| {
            agent.uncommitted.is_empty() && agent.poll_at.is_none_or(|at| at > self.now + 2)
        })
    }

    pub fn is_up(&self, machine: usize) -> bool {
        self.machines[machine].agent.is_some()
    }

    /// Puts an earlier state of its disk back, in a way that the node can tell.
    pub fn restore(&mut self, name: &str, backup: Disk) {
        let index = self.index(name);
        self.power_off(index);
        self.put_back(index, backup, true);
    }

    /// The agent is down. Only an image of the whole disk goes unnoticed.
    pub fn put_back(&mut self, index: usize, mut disk: Disk, noticed: bool) {
        self.trace(index, || format!("gets a disk of {} entries, noticed: {noticed}", disk.journal.len()));
        if noticed {
            disk.imprint =
                Some((self.now.cast_signed(), self.machines[index].disk.imprint.map_or(0, |it| it.1 + 1)));
        }
        // The runner's word that it left no job is in the folder too.
        (self.machines[index].disk, self.machines[index].exited_empty) = (disk, None);
        self.note_set_back(index, noticed);
        self.start(index);
    }

    pub fn start(&mut self, index: usize) {
        self.trace(index, || "starts".to_owned());
        let (incarnation, wall) = (Incarnation(self.random.random()), self.wall(index));
        let machine = &self.machines[index];
        let (mut node, shelf) = machine.disk.rebuild(&machine.identity, &machine.settings);
        self.check_restart(index, &node);
        let machine = &mut self.machines[index];
        let uptime = Period(self.now - machine.booted);
        let steady = node.start(Start { incarnation, boot: machine.boot, uptime, wall });
        machine.disk.imprint.into_iter().for_each(|imprint| node.handle_imprint(imprint));
        node.handle_disk_full(machine.full);
        let mut fingerprints = Fingerprints::default();
        fingerprints.add(&machine.disk.journal);
        machine.agent = Some(Agent {
            node,
            shelf,
            attachment: None,
            acknowledgements: Vec::new(),
            fingerprints,
            slots: machine.settings.slots,
            started: (self.now, steady),
            poll_at: None,
            uncommitted: VecDeque::new(),
        });
        self.poll(index);
        let delay = self.delay(500);
        self.schedule(self.now + delay, Event::Attach(index));
        self.dial_all();
    }

    /// Some of the batches on their way may have reached the disk. None of their effects happen.
    pub fn crash(&mut self, index: usize) {
        let Some(agent) = self.machines[index].agent.take() else { return };
        let kept = self.random.random_range(0..=agent.uncommitted.len());
        self.trace(index, || format!("crashes, and keeps {kept} of {} batches", agent.uncommitted.len()));
        self.tally.note_if(kept < agent.uncommitted.len(), Seen::LostBatch);
        for Uncommitted { batch, pieces, .. } in agent.uncommitted.into_iter().take(kept) {
            self.persist(index, batch.entries, pieces);
        }
        self.break_connections(|ends| ends.contains(&index));
        self.exit_if_idle(index);
    }

    pub fn power_off(&mut self, index: usize) {
        self.trace(index, || "loses power".to_owned());
        self.kill_runner(index);
        self.crash(index);
        let boot = BootId(self.new_uuid());
        let machine = &mut self.machines[index];
        (machine.boot, machine.booted) = (boot, self.now);
        machine.disk.lose_pieces();
    }

    pub fn restart(&mut self, node: &str) {
        self.crash(self.index(node));
        self.start(self.index(node));
    }

    pub fn reboot(&mut self, node: &str) {
        self.power_off(self.index(node));
        self.start(self.index(node));
    }

    /// Nothing tells the agent.
    pub fn set_clock(&mut self, node: &str, time: &str) {
        self.machine(node).wall_at_start = WallTime(wall(time).0 - self.now);
    }

    /// Lets the node handle something. The caller sees to it that a poll follows.
    pub fn handle<T>(&mut self, machine: usize, handle: impl FnOnce(&mut Node) -> T) -> T {
        let (now, wall) = (self.now, self.wall(machine));
        let Agent { node, started: (then, steady), .. } = self.agent(machine);
        node.set_time(Now { wall, steady: *steady + Period(now - *then) });
        handle(node)
    }

    /// An operator's command.
    pub fn at<T>(&mut self, node: &str, handle: impl FnOnce(&mut Node) -> T) -> T {
        let machine = self.index(node);
        let answer = self.handle(machine, handle);
        self.poll(machine);
        answer
    }

    /// News from a peer or the runner, which may share its poll with what comes next.
    pub fn tell(&mut self, machine: usize, handle: impl FnOnce(&mut Node)) {
        self.handle(machine, handle);
        if self.rough && self.random.random_bool(0.3) {
            self.poll_by(machine, self.now + 2);
        } else {
            self.poll(machine);
        }
    }

    fn poll_by(&mut self, machine: usize, time: Instant) {
        let agent = self.agent(machine);
        if agent.poll_at.is_none_or(|sooner| time < sooner) {
            agent.poll_at = Some(time);
            self.schedule(time, Event::Poll(machine));
        }
    }

    pub fn poll_if_due(&mut self, machine: usize) {
        let now = self.now;
        if self.is_up(machine) && self.agent(machine).poll_at.take_if(|time| *time <= now).is_some() {
            self.poll(machine);
        }
    }

    pub fn poll(&mut self, index: usize) {
        let (saves, delay) =
            (self.saves_often || (self.rough && self.random.random_bool(0.02)), self.delay(300));
        let batch = self.handle(index, Node::poll);
        self.trace_batch(index, &batch);
        self.check_batch(index, &batch);
        let agent = self.machines[index].agent.as_mut().unwrap();
        agent.shelf.put(&batch.entries, []);
        let pieces = (saves && agent.node.has_unsaved()).then(|| agent.node.pieces());
        let sieve = pieces.as_ref().and_then(|_| agent.node.sieve());
        agent.shelf.put(&[], pieces.iter().flatten().cloned());
        let ((then, steady), agent_needs_refolding) = (agent.started, agent.node.needs_refolding());
        let wake = agent.node.wake().map(|wake| then + wake.since(steady).0);
        if !(batch.entries.is_empty() && batch.effects.is_empty() && pieces.is_none()) {
            let due = self.now + if batch.entries.is_empty() { 0 } else { delay };
            let (attachment, acknowledgements) =
                (agent.attachment, std::mem::take(&mut agent.acknowledgements));
            agent.uncommitted.push_back(Uncommitted {
                due,
                batch,
                pieces,
                sieve,
                attachment,
                acknowledgements,
            });
            self.schedule(due, Event::Commit(index));
        }
        if agent_needs_refolding {
            self.refold(index);
        } else if let Some(wake) = wake {
            self.poll_by(index, wake);
        }
    }

    fn refold(&mut self, index: usize) {
        self.trace(index, || "folds its journal again".to_owned());
        self.tally.note(Seen::Refold);
        let Machine { agent: Some(agent), disk, .. } = &mut self.machines[index] else { return };
        let mut journal = disk.journal.clone();
        for Uncommitted { batch, sieve, .. } in &mut agent.uncommitted {
            journal.extend(batch.entries.clone());
            *sieve = None;
        }
        refold(&mut agent.node, &agent.shelf, &journal);
        self.poll(index);
        self.dial_all();
    }

    fn trace_batch(&self, index: usize, batch: &Batch) {
        for entry in batch.entries.iter().filter(|_| self.tracing) {
            match entry {
                Entry::Span(span) if span.signature.is_none() => {
                    for record in span.records.iter().filter_map(Record::open) {
                        let text = format!("{record:?}");
                        self.trace(index, || format!("writes to {:?}: {text:.330}", span.stream.audience));
                    }
                }
                Entry::Span(span) => self.trace(index, || {
                    format!("gets {:?} from {} to {:?}", span.stream, span.after.count, span.end())
                }),
                Entry::Floor(floor) => {
                    self.trace(index, || format!("has {:?} from {:?}", floor.stream, floor.through))
                }
                Entry::Note(note) => self.trace(index, || format!("notes {:.200}", format!("{note:?}"))),
                Entry::Clock(_) | Entry::Blob { .. } => {}
            }
        }
    }

    fn persist(&mut self, index: usize, entries: Vec<Entry>, pieces: Option<Pieces>) {
        self.check_durable(index, &entries);
        self.machines[index].disk.commit(entries, pieces);
    }

    /// All that it has handled is durable at once, as it is by the time that a command returns.
    pub fn flush(&mut self, index: usize) {
        self.poll(index);
        let now = self.now;
        self.agent(index).uncommitted.iter_mut().for_each(|batch| batch.due = now);
        self.commit(index);
    }

    pub fn commit(&mut self, index: usize) {
        let now = self.now;
        while let Some(agent) = &mut self.machines[index].agent
            && agent.uncommitted.front().is_some_and(|first| first.due <= now)
            && let Some(Uncommitted { batch, pieces, sieve, attachment, acknowledgements, .. }) =
                agent.uncommitted.pop_front()
        {
            let same_attachment = attachment == agent.attachment;
            self.persist(index, batch.entries, pieces);
            acknowledgements.into_iter().for_each(|it| self.check_acknowledged(index, it));
            if let Some(sieve) = sieve {
                self.tally.note(Seen::Compaction);
                self.machines[index].disk.compact(&sieve, || !self.rough || self.random.random_bool(0.7));
            }
            for effect in batch.effects {
                match effect {
                    Effect::Job(effect) if same_attachment => self.tell_runner(index, effect),
                    Effect::Job(_) => {}
                    Effect::Peer(peer, effect) => self.tell_peer(index, peer, effect),
                    // A restored node syncs on every connection under the ticket 0.
                    Effect::Synced { ticket, .. } => assert!(self.synced.insert(ticket) || ticket == 0),
                    Effect::DropArtifact(content) => _ = self.machines[index].disk.artifacts.remove(&content),
                    Effect::Tidy | Effect::Log(_) | Effect::Claim(..) => {}
                }
            }
        }
    }

    /// A node that is built from all that this one has entered shows the same, with and without the pieces.
    pub fn check_rebuild(&mut self, index: usize) {
        self.poll(index);
        let machine = &self.machines[index];
        let (agent, mut disk) = (machine.agent.as_ref().unwrap(), machine.disk.clone());
        for Uncommitted { batch, pieces, .. } in &agent.uncommitted {
            disk.commit(batch.entries.clone(), pieces.clone());
        }
        // A journal may have lost the reports of a run whose end is still on its way from its author.
        // That end never comes if the author's floor is void.
        let is_pruned =
            |run: &RunId| (self.rough || self.promises.may_be_void(run)) && self.promises.may_be_pruned(run);
        // It may also still have a definition that the node has let go of, and is fetching again.
        let is_fetching = |run: &RunId| {
            agent.node.runs().get(*run).is_some_and(|it| matches!(it.live, Err(Unready::Fetching(_))))
        };
        let view = |node: &Node| View::of(node).without(|run| is_pruned(run) || is_fetching(run));
        let shown = view(&agent.node);
        for from in ["pieces", "journal"] {
            let (mut rebuilt, _) = disk.rebuild(&machine.identity, &machine.settings);
            let loaded: Vec<_> = rebuilt.runs().loaded().map(|run| run.id).collect();
            for run in loaded {
                rebuilt.load_run(run);
            }
            shown.assert_same(&view(&rebuilt), &format!("{} from its {from}", machine.seat().name));
            disk.lose_pieces();
        }
    }
}
