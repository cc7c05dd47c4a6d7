//! What goes wrong with links, machines, disks and clocks.

use outstation::engine::Node;
use outstation::engine::alarm::AlarmKind;
use outstation::model::time::{Period, WallTime};
use rand::RngExt;

use super::Trial;
use crate::fleet::{Fleet, Machine, START, Standing, wall};
use crate::tally::Seen;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    Restart,
    PowerCut,
    RunnerDeath,
    CutLink,
    Isolate,
    BreakConnection,
    Stall,
    Heal,
    Rebuild,
    Bundle,
    FullDisk,
    ClockStep,
    Restore,
    RollBack,
    Clone,
    Forge,
    Revoke,
    Replace,
}

impl Fault {
    /// One that is listed again comes more often.
    pub const ALL: [Self; 23] = {
        use Fault::*;
        [
            Crash,
            Restart,
            PowerCut,
            RunnerDeath,
            CutLink,
            Isolate,
            BreakConnection,
            Stall,
            Heal,
            Rebuild,
            Bundle,
            Bundle,
            FullDisk,
            ClockStep,
            ClockStep,
            Restore,
            Restore,
            Restore,
            RollBack,
            Clone,
            Forge,
            Revoke,
            Replace,
        ]
    };

    pub fn share_of_seeds(self) -> f64 {
        match self {
            Self::RollBack | Self::Clone | Self::Forge | Self::Revoke | Self::Replace | Self::Restore => 0.3,
            Self::ClockStep | Self::FullDisk | Self::Rebuild => 0.4,
            _ => 0.7,
        }
    }

    fn kind(self) -> Option<Seen> {
        Some(match self {
            Self::Crash | Self::Restart => Seen::Crash,
            Self::PowerCut => Seen::PowerCut,
            Self::RunnerDeath => Seen::RunnerDeath,
            Self::CutLink | Self::Isolate => Seen::Partition,
            Self::BreakConnection => Seen::BrokenConnection,
            Self::Stall => Seen::Stall,
            _ => return None,
        })
    }
}

impl Trial {
    pub fn inflict(&mut self, fault: Fault, index: usize) {
        let fleet = &mut self.fleet;
        let link = fleet.pick(&Vec::from_iter(fleet.network.links.iter().copied()));
        fault.kind().into_iter().for_each(|kind| fleet.tally.note(kind));
        match fault {
            Fault::Crash => fleet.crash(index),
            Fault::Restart => {
                fleet.crash(index);
                fleet.start(index);
            }
            Fault::PowerCut => fleet.power_off(index),
            Fault::RunnerDeath => fleet.kill_runner(index),
            Fault::CutLink => fleet.cut_links(|ends| *ends == link),
            Fault::Isolate => fleet.cut_links(|ends| ends.contains(&index)),
            Fault::BreakConnection => fleet.break_connections(|ends| *ends == link),
            Fault::Stall => fleet.stall(index, 2000),
            Fault::Heal => fleet.heal(),
            Fault::Rebuild => fleet.check_rebuild(index),
            Fault::Bundle => self.carry_bundles(index),
            Fault::FullDisk => fleet.fill_disk(index, !fleet.machines[index].full),
            Fault::ClockStep => fleet.step_clock(index),
            Fault::Restore => self.back_up_or_restore(index, true),
            Fault::RollBack => self.back_up_or_restore(index, false),
            Fault::Clone if fleet.would_outlast_keep(index) => {}
            Fault::Clone => fleet.clone_machine(index),
            Fault::Forge => self.forge(),
            Fault::Revoke => self.revoke(false),
            Fault::Replace => self.revoke(true),
        }
    }

    /// A bundle is imported late, twice or never.
    fn carry_bundles(&mut self, index: usize) {
        let fleet = &mut self.fleet;
        let recipient = fleet.pick(&fleet.standing());
        self.bundles.extend(fleet.export(index, recipient));
        let Some(last) = self.bundles.len().checked_sub(1) else { return };
        let earlier = fleet.random.random_range(0..=last);
        let bundle = &mut self.bundles[fleet.pick(&[earlier, last])];
        if fleet.is_up(bundle.recipient) {
            fleet.tally.note(if bundle.imported { Seen::DuplicateBundle } else { Seen::Bundle });
            bundle.imported = true;
            fleet.import(bundle.clone());
        }
    }

    pub fn back_up(&mut self, index: usize) {
        self.fleet.trace(index, || "is backed up".to_owned());
        let mut disk = self.fleet.machines[index].disk.clone();
        disk.lose_pieces();
        self.backups.insert(index, disk);
    }

    /// Such a backup has work that is finished by the time that it is restored.
    pub fn back_up_in_mid_run(&mut self) {
        let is_busy =
            |machine: &Machine| machine.runner.as_ref().is_some_and(|it| it.running().next().is_some());
        let restores = self.faults.contains(&Fault::Restore) || self.faults.contains(&Fault::RollBack);
        if let Some(index) = self.fleet.machines.iter().rposition(is_busy)
            && restores
            && !self.backups.contains_key(&index)
        {
            self.back_up(index);
        }
    }

    fn back_up_or_restore(&mut self, index: usize, noticed: bool) {
        if self.backups.is_empty() || self.fleet.random.random_bool(0.3) {
            return self.back_up(index);
        }
        let fleet = &mut self.fleet;
        let index = fleet.pick(&Vec::from_iter(self.backups.keys().copied()));
        if fleet.machines[index].standing == Standing::Gone || (!noticed && fleet.would_outlast_keep(index)) {
            return;
        }
        // A journal that is cut back for damage leaves the runner and its jobs.
        if noticed && fleet.random.random_bool(0.3) {
            fleet.crash(index);
        } else {
            fleet.power_off(index);
        }
        fleet.tally.note(if noticed { Seen::Restore } else { Seen::RollBack });
        fleet.put_back(index, self.backups[&index].clone(), noticed);
    }
}

impl Fleet {
    /// A hub that is an image or runs twice has only `keep` to get its plans back, and here that is a few seconds.
    fn would_outlast_keep(&self, index: usize) -> bool {
        self.machines[index].seat().is_hub() && self.settings.retention.is_some()
    }

    pub fn fill_disk(&mut self, index: usize, full: bool) {
        self.tally.note_if(full, Seen::FullDisk);
        if std::mem::replace(&mut self.machines[index].full, full) != full && self.is_up(index) {
            self.tell(index, |node| node.handle_disk_full(full));
        }
    }

    /// A clock that is wrong is mostly set right again, or else declared to be.
    fn step_clock(&mut self, index: usize) {
        let (right, reads) = (wall(START), self.machines[index].wall_at_start);
        let longest =
            self.pick(&[Period::seconds(50), Period::minutes(120), Period::days(20), Period::days(365)]);
        let by = self.random.random_range(0..=longest.0);
        let set = match self.random.random_range(0..4) {
            0 if self.has_alarm(index, AlarmKind::Clock) => {
                return self.tell(index, Node::handle_trust_clock);
            }
            0 | 1 if reads != right => right,
            0 | 2 => WallTime(right.0 + by),
            _ => WallTime(right.0 - by),
        };
        self.tally.note(if set > reads { Seen::ClockForward } else { Seen::ClockBack });
        self.trace(index, || {
            format!("has its clock set to {} ms off", set.0.cast_signed() - right.0.cast_signed())
        });
        self.machines[index].wall_at_start = set;
    }

    /// Of the folder, which the copy notices, or of the whole disk, which it does not.
    fn clone_machine(&mut self, original: usize) {
        if self.machines.iter().any(|it| it.standing == Standing::Copy) {
            return;
        }
        self.tally.note(Seen::Clone);
        let machine = &mut self.machines[original];
        machine.set_back.get_or_insert_default();
        let (identity, mut disk, noticed) =
            (machine.identity.clone(), machine.disk.clone(), self.random.random_bool(0.7));
        disk.lose_pieces();
        let copy = self.add(identity, disk.clone());
        self.machines[copy].standing = Standing::Copy;
        self.copy_links(original, copy);
        self.put_back(copy, disk, noticed);
    }

    pub fn copy_links(&mut self, from: usize, to: usize) {
        let links = self.network.links.iter().filter(|ends| ends.contains(&from));
        let links: Vec<_> = links.map(|ends| ends.map(|end| if end == from { to } else { end })).collect();
        self.network.links.extend(links);
    }

    pub fn trust_data(&mut self, index: usize) {
        self.trace(index, || "is told to trust its data".to_owned());
        self.note_no_witness(index, true);
        self.tell(index, Node::handle_trust_data);
    }

    pub fn remove(&mut self, index: usize) {
        self.power_off(index);
        self.machines[index].standing = Standing::Gone;
        self.network.links.retain(|ends| !ends.contains(&index));
    }
}
