//! A fleet under random commands and random faults, which must keep its promises and then converge.

mod commands;
mod ending;
mod mishaps;
mod theft;

use std::collections::BTreeMap;
use std::sync::Mutex;

use outstation::model::grant::Role;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::commands::{INVENTORY, WORKFLOWS};
use self::mishaps::Fault;
use crate::bundles::Bundle;
use crate::disk::Disk;
use crate::fleet::{Fleet, Standing, retention};
use crate::seeds::{chosen, for_each_of};
use crate::tally::Tally;

const QUICK_SEEDS: u64 = 100;
/// Each has failed once. A change to the generator moves them, so each fault of the product also has a script in `rules`.
const PAST_FAILURES: &[u64] = &[
    83, 85, 88, 110, 137, 152, 277, 300, 362, 451, 529, 556, 1007, 1491, 1686, 1829, 2284, 4149, 4915, 7187,
    12191, 13460, 13543, 14484, 16424,
];
const STEPS: [usize; 3] = [20, 30, 50];

const SCHEDULE: &str = "
    {kind: task, name: tick, run: gamble, retry: {attempts: 2, backoff: 200ms}}
    {kind: schedule, name: ticks, cron: '*/15 * * * * *', workflow: tick, target: till-b, missed: MISSED}";

/// One seed. Each leaves some features and faults out, so that the others come often enough to meet.
struct Trial {
    fleet: Fleet,
    faults: Vec<Fault>,
    secrets: bool,
    switches: bool,
    schedule: bool,
    /// The machine that may be stolen, revoked or replaced.
    victim: usize,
    backups: BTreeMap<usize, Disk>,
    bundles: Vec<Bundle>,
}

impl Fleet {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    fn standing(&self) -> Vec<usize> {
        (0..self.machines.len()).filter(|index| self.machines[*index].standing != Standing::Gone).collect()
    }

    /// Two hubs, a relay, and the sites `a`, `b` and `c`.
    fn under_test(seed: u64) -> Self {
        let keep_for = ["400ms", "2s", "8s"].get(StdRng::seed_from_u64(!seed).random_range(0..6));
        let mut fleet = Self::with_settings(seed, 2, keep_for.copied().map(retention));
        fleet.join("hub2", "annex", Role::Hub, &[]);
        fleet.join("relay", "road", Role::Relay, &["b", "c"]);
        for (edge, site) in [("a1", "a"), ("a2", "a"), ("b", "b"), ("c", "c")] {
            fleet.settings.slots = fleet.pick(&[1, 2, 16]);
            fleet.join(edge, site, Role::Edge, &[]);
        }
        let mut links = vec![
            ("hub2", "hub"),
            ("relay", "hub"),
            ("a1", "hub"),
            ("a1", "a2"),
            ("b", "hub2"),
            ("c", "relay"),
        ];
        let others = [("a2", "hub2"), ("a2", "hub"), ("b", "relay"), ("b", "hub"), ("c", "hub2"), ("b", "c")];
        links.extend(others.into_iter().filter(|_| fleet.random.random_bool(0.3)));
        if fleet.random.random_bool(0.25) {
            fleet.join("a3", "a", Role::Witness, &[]);
            links.extend([("a3", "a1"), ("a3", "a2")]);
            fleet.found_group(["a1", "a2", "a3"]);
        }
        links.into_iter().for_each(|(from, to)| fleet.link(from, to));
        fleet.saves_often = keep_for.is_some() && fleet.random.random_bool(0.15);
        fleet.network.duplicates = fleet.pick(&[0.0, 0.0, 0.05]);
        fleet
    }
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut fleet = Fleet::under_test(seed);
        let faults = Fault::ALL.into_iter().filter(|fault| fleet.random.random_bool(fault.share_of_seeds()));
        let faults = faults.chain([Fault::Heal; 3]).collect();
        let [secrets, switches, schedule] = [0.15, 0.3, 0.3].map(|share| fleet.random.random_bool(share));
        let (victim, (backups, bundles)) = (fleet.pick(&[1, 2, 3, 3, 4, 5, 5, 6]), Default::default());
        let mut trial = Self { fleet, faults, secrets, switches, schedule, victim, backups, bundles };
        trial.fleet.push("hub", "image:1");
        for site in ["a", "b", "c", "centre", "annex"].into_iter().filter(|_| secrets) {
            trial.set_secret(0, site);
        }
        let workflows = WORKFLOWS.map(|workflow| trial.random_workflow(workflow)).join("\n");
        let missed = trial.fleet.pick(&["skip", "latest"]);
        let schedule = if schedule { SCHEDULE.replace("MISSED", missed) } else { String::new() };
        trial.fleet.apply("hub", &format!("{INVENTORY}\n{workflows}{schedule}"));
        if trial.faults.contains(&Fault::Forge) {
            let other = if victim == trial.fleet.index("c") { "b" } else { "c" };
            trial
                .fleet
                .try_apply(other, "{kind: task, name: private, run: ok, files: [payload.txt]}")
                .unwrap();
        }
        trial.fleet.rough = true;
        trial
    }

    fn step(&mut self, fault_rate: f64) {
        let fleet = &mut self.fleet;
        let standing = fleet.standing();
        let index = if fleet.random.random_bool(0.2) { 0 } else { fleet.pick(&standing) };
        if !fleet.is_up(index) {
            fleet.start(index);
        } else if fleet.random.random_bool(fault_rate) {
            let fault = fleet.pick(&self.faults);
            fleet.trace(index, || format!("meets with {fault:?}"));
            self.inflict(fault, index);
        } else if fleet.random.random_bool(0.15) {
            self.random_edit(index);
        } else {
            fleet.random_request(index);
        }
        let pause = self.fleet.pick(&[0, 5, 30, 200, 1000, 3000]);
        self.fleet.pass_millis(pause);
        self.back_up_in_mid_run();
        standing.into_iter().for_each(|index| self.fleet.check_progress(index));
    }

    fn run(mut self, seed: u64) -> Tally {
        let fault_rate = self.fleet.pick(&[0.2, 0.4, 0.6]);
        (0..STEPS[seed as usize % STEPS.len()]).for_each(|_| self.step(fault_rate));
        self.stop_faults();
        self.fleet.finish_runs();
        self.fleet.check_converged();
        self.fleet.check_sync();
        self.fleet.tally
    }
}

#[test]
fn a_fleet_keeps_its_promises_through_faults_and_converges() {
    let (tally, is_quick) = (Mutex::new(Tally::default()), chosen().is_none());
    let past = PAST_FAILURES.iter().copied().filter(|seed| is_quick && *seed >= QUICK_SEEDS);
    for_each_of(chosen().unwrap_or(0..QUICK_SEEDS).chain(past), |seed| {
        let seen = Trial::new(seed).run(seed);
        tally.lock().unwrap().add(&seen);
    });
    let tally = tally.into_inner().unwrap();
    println!("{tally}");
    assert!(!is_quick || tally.missing().is_empty(), "the quick seeds never reach {:?}", tally.missing());
}
