//! One service on three nodes, with the hub off. Its own record must show no overlap, whatever happens.

use rustix::process::Signal;

use crate::harness::{Site, assert_holds, becomes, eventually};

/// It forks out of its session, and no part of it heeds TERM.
const SERVICE: &str = r#"
kind: service
name: share
site: shop
run: |
  trap '' TERM
  setsid sh -c 'while :; do echo $OUTSTATION_FENCE $OUTSTATION_NODE >> $TMPDIR/active; sleep 0.02; done' &
  wait
"#;

struct Trial(Site);

impl Trial {
    fn new() -> Self {
        let mut site = Site::of_three();
        site.deploy(SERVICE);
        Self(site)
    }

    /// Each spell of activity as its fence and its node. Two that overlap would take turns in it.
    fn spells(&self) -> Vec<(u64, usize)> {
        let spell = |line: &String| {
            line.split_once(' ').map(|(fence, node)| (fence.parse().unwrap(), Site::index(node)))
        };
        let mut spells: Vec<_> = self.0.sandbox.lines("active").iter().filter_map(spell).collect();
        spells.dedup();
        assert!(
            spells.is_sorted_by(|a, b| a.0 < b.0),
            "an overlap, or a fence that did not rise: {spells:?}"
        );
        spells
    }

    /// Waits until the service is seen to be active.
    fn holder(&self) -> usize {
        let before = self.0.sandbox.lines("active").len();
        eventually("the service is active", || self.0.sandbox.lines("active").len() > before + 2);
        self.spells().last().unwrap().1
    }

    fn await_takeover(&self, from: usize) {
        eventually("another node takes over", || self.spells().last().unwrap().1 != from);
        self.holder();
    }

    /// Moves the service onto the leader, or off it.
    fn place(&self, on_leader: bool) -> usize {
        let node = (self.0.leader(self.holder()) + usize::from(!on_leader)) % 3;
        self.move_to(node, node);
        node
    }

    /// On a starved machine the new holder may lose the lease at once, as it should.
    fn move_to(&self, node: usize, asked: usize) {
        let line = format!("service move share --to n{node}");
        eventually("it has moved", || {
            self.0.nodes[asked].run(&line).status == Some(0) && self.holder() == node
        });
    }

    fn await_whole(&self) {
        for node in &self.0.nodes {
            becomes(|| node.json("status")["resilience"].take(), "The site survives 1 failure.");
        }
    }
}

#[test]
fn power_loss_of_a_follower_of_the_leader_and_of_all() {
    let mut trial = Trial::new();
    for on_leader in [false, true] {
        let node = trial.place(on_leader);
        trial.0.cut_power(node);
        trial.await_takeover(node);
        trial.0.nodes[node].start();
        trial.await_whole();
    }
    trial.holder();
    (0..3).for_each(|node| trial.0.cut_power(node));
    let spells = trial.spells().len();
    trial.0.nodes.iter_mut().for_each(|node| node.launch("agent"));
    trial.holder();
    assert!(trial.spells().len() > spells);
}

#[test]
fn killing_or_freezing_the_agent_or_the_runner() {
    let mut trial = Trial::new();
    for kills_runner in [false, true] {
        let node = trial.holder();
        let runner = trial.0.nodes[node].runner();
        trial.0.nodes[node].kill();
        if kills_runner {
            runner.signal(Signal::KILL);
        }
        trial.await_takeover(node);
        trial.0.nodes[node].start();
        trial.await_whole();
    }

    let node = trial.holder();
    let old =
        [trial.0.nodes[node].runner()].into_iter().flat_map(|runner| runner.children()).collect::<Vec<_>>();
    trial.0.nodes[node].runner().signal(Signal::KILL);
    eventually("its guard has ended", || old.iter().all(|guard| !guard.is_alive()));

    let node = trial.holder();
    trial.0.nodes[node].agent().freeze();
    trial.await_takeover(node);
    trial.0.nodes[node].agent().thaw();
    trial.await_whole();
    trial.holder();
}

#[test]
fn partitions_both_ways_and_one_way_under_stepped_clocks() {
    let trial = Trial::new();
    let cuts: [fn(&Site, usize); 3] =
        [|it, node| it.silence(node, true), |it, node| it.silence(node, false), Site::deafen];
    for (round, cut) in cuts.into_iter().enumerate() {
        let node = trial.place(round != 1);
        for (index, other) in trial.0.nodes.iter().enumerate() {
            other.shift_clock(jiff::SignedDuration::from_hours(if index == node {
                -100
            } else {
                100 * round as i64
            }));
        }
        cut(&trial.0, node);
        trial.await_takeover(node);
        trial.0.heal();
        trial.await_whole();
    }
    trial.holder();
}

#[test]
fn a_voter_that_is_restored_from_an_old_copy_has_no_vote_until_it_has_caught_up() {
    let mut trial = Trial::new();
    trial.holder();
    trial.0.cut_power(0);
    trial.0.sandbox.copy("n0", "old");
    trial.0.nodes[0].start();
    trial.await_whole();

    // Only n0 and n1 see these grants.
    trial.0.cut_power(2);
    [0, 1, 0, 1].into_iter().for_each(|node| trial.move_to(node, 1));
    [0, 1].into_iter().for_each(|node| trial.0.cut_power(node));
    let spells = trial.spells();
    trial.0.sandbox.copy("old", "n0");
    [0, 2].into_iter().for_each(|node| trial.0.nodes[node].start());
    trial.0.nodes[2].run("lease acquire other").fails(1, "majority");
    assert_eq!(trial.spells(), spells);

    trial.0.nodes[1].start();
    trial.holder();
    trial.await_whole();
    assert_holds(trial.0.nodes[0].log(), "again as a learner");
    trial.0.cut_power(1);
    eventually("n0 votes again", || trial.0.nodes[2].run("lease acquire other").status == Some(0));
    trial.holder();
}

#[test]
fn a_site_is_recovered_from_a_lost_majority_and_takes_its_nodes_back() {
    let mut trial = Trial::new();
    trial.holder();
    let recover = "site recover --without n0 n1 --confirm-powered-off";
    trial.0.nodes[2].run(recover).fails(1, "nothing to recover");
    [0, 1].into_iter().for_each(|node| trial.0.cut_power(node));
    eventually("it has an alarm", || trial.0.nodes[2].alarms().iter().any(|it| it.starts_with("quorum")));
    trial.0.nodes[2].run("site recover --without n0 n1").fails(2, "--confirm-powered-off");
    eventually("the others are missed", || trial.0.nodes[2].run(recover).status == Some(0));
    assert_eq!((trial.holder(), trial.spells().last().unwrap().0 >> 40), (2, 1));
    assert_holds(trial.0.nodes[2].ok("status"), "n2 recovered the site without n0, n1");
    trial.0.nodes[0].start();
    trial.0.nodes[1].start();
    trial.await_whole();
    trial.holder();
}
