//! The leader's ledger and the holders' tenures, in virtual time with drifting clocks, over a model of consensus.

use outstation::engine::lease::{Bid, Decision, Denial, LeaseState, Leases, Ledger, Op, Tenure, Verdict};
use outstation::model::name::Name;
use outstation::model::site::Fence;
use outstation::model::time::{Now, Period, SteadyTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

const A: Uuid = Uuid::from_u128(1);
const B: Uuid = Uuid::from_u128(2);
const C: Uuid = Uuid::from_u128(3);
const TTL: Period = Period(1200);

struct Leader {
    ledger: Ledger,
    leases: Leases,
    index: u64,
}

fn bid(id: Uuid) -> Bid {
    Bid { id, ttl: TTL, linger: Period(0), for_service: false }
}

impl Leader {
    fn new() -> Self {
        Self { ledger: Ledger::new(SteadyTime(0), false), leases: Leases::default(), index: 0 }
    }

    fn ask(&mut self, op: &Op, at: u64) -> Verdict {
        let (name, now) = (Name::fixed("disk"), Now { steady: SteadyTime(at), ..Now::default() });
        match self.ledger.decide(&name, op, &Name::fixed("node"), &self.leases, now) {
            Decision::Answer(verdict) => verdict,
            Decision::Commit(name, change) => {
                self.index += 1;
                self.leases.apply(name.clone(), change.clone(), Fence(self.index));
                self.ledger.settle(&name, &change, &self.leases, now.steady)
            }
        }
    }

    fn cell(&self, at: u64) -> String {
        let state = self.ledger.view(&Name::fixed("disk"), &self.leases, SteadyTime(at)).state;
        let id = self.leases.held.values().next().filter(|_| state == LeaseState::Leased);
        id.map_or(format!("{state:?}").to_lowercase(), |it| {
            ["A", "B", "C"][it.bid.id.as_u128() as usize - 1].to_owned()
        })
    }
}

#[test]
fn every_cell_of_the_lease_table() {
    let (release, period) =
        (|id| Op::Release { id, fence: None, successor: None }, |it| Op::Break(Some(Period(it))));
    let acquire = Op::Acquire(bid(A));
    let columns = [
        (vec![], 10),
        (vec![acquire.clone()], 10),
        (vec![acquire.clone(), period(500)], 10),
        (vec![acquire.clone(), period(0)], 2000),
        (vec![acquire.clone()], 2000),
    ];
    let rows = [
        (Some(acquire), "A A - A A"),
        (Some(Op::Acquire(bid(B))), "B - - B B"),
        (Some(Op::Renew(A)), "- A - - A"),
        (Some(Op::Change { from: A, to: B }), "- B - - -"),
        (Some(Op::Change { from: B, to: A }), "- A - - -"),
        (Some(release(A)), "- available available available available"),
        (Some(Op::Renew(B)), "- - - - -"),
        (Some(release(B)), "- - - - -"),
        (Some(Op::Change { from: B, to: C }), "- - - - -"),
        (Some(period(0)), "- broken broken broken broken"),
        (Some(period(900)), "- breaking breaking broken broken"),
        (None, "available expired broken broken expired"),
    ];
    for (op, wanted) in rows {
        let cell = |(before, at): &(Vec<Op>, u64)| {
            let mut leader = Leader::new();
            before.iter().for_each(|op| drop(leader.ask(op, 0).unwrap()));
            match &op {
                Some(op) => leader.ask(op, *at).map_or("-".to_owned(), |_| leader.cell(*at)),
                None => leader.cell(5000),
            }
        };
        assert_eq!(columns.iter().map(cell).collect::<Vec<_>>().join(" "), wanted, "{op:?}");
    }
}

#[test]
fn a_break_only_shortens_and_frees_nothing_before_the_last_renewal_and_its_linger_have_run_out() {
    let mut leader = Leader::new();
    let first = leader.ask(&Op::Acquire(Bid { linger: Period(300), ..bid(A) }), 0).unwrap().fence;
    leader.ask(&Op::Break(Some(Period(100))), 0).unwrap();
    leader.ask(&Op::Break(Some(Period(900))), 50).unwrap();
    assert_eq!(leader.cell(100), "broken");
    assert_eq!(leader.ask(&Op::Acquire(bid(B)), 100), Err(Denial::Wait(Period(1400))));
    assert!(leader.ask(&Op::Acquire(bid(B)), 1500).unwrap().fence > first);
}

#[derive(Default)]
struct Contender {
    /// Thousandths of true time.
    rate: u64,
    attempt: u128,
    tenure: Option<(Tenure, Fence)>,
    /// When it was sent by the own clock, when it next moves in true time, and the verdict once it has one.
    request: Option<(SteadyTime, u64, Option<Verdict>)>,
    next: SteadyTime,
    cut_until: u64,
}

/// Runs until so many failovers have happened, or until two hold the lease at once.
fn campaign(seed: u64, failovers: u32, new_leader_waits: bool) -> Result<(), String> {
    const TICK: u64 = 10;
    let mut random = StdRng::seed_from_u64(seed);
    let mut nodes: [Contender; 3] =
        std::array::from_fn(|_| Contender { rate: random.random_range(960..=1040), ..Default::default() });
    let (mut leader, mut leads, mut elected) = (Leader::new(), 0, None);
    let (mut last, mut count) = (Fence(0), 0);
    for time in (0..).step_by(TICK as usize) {
        let clocks = nodes.each_ref().map(|node| time * node.rate / 1000);
        if random.random_ratio(1, 100) {
            let node = random.random_range(0..3);
            nodes[node].cut_until = time + random.random_range(100..3000);
            elected = elected.or((node == leads).then(|| time + random.random_range(0..600)));
        }
        if elected.take_if(|at| *at <= time).is_some() {
            leads = random.random_range(0..3);
            leader.ledger = Ledger::new(SteadyTime(if new_leader_waits { clocks[leads] } else { 0 }), false);
        }
        for (index, node) in nodes.iter_mut().enumerate() {
            let (now, id) = (SteadyTime(clocks[index]), Uuid::from_u128(node.attempt * 3 + index as u128));
            if node.tenure.take_if(|(tenure, _)| tenure.deadline() <= now).is_some() {
                (node.attempt, node.request) = (node.attempt + 1, None);
            }
            let longest = if random.random_ratio(1, 20) { 1500 } else { 30 };
            let arrives = time + random.random_range(0..longest);
            match node.request.take_if(|(_, at, _)| *at <= time) {
                Some(_) if time < node.cut_until || elected.is_some() => {}
                Some((sent, _, None)) => {
                    let op = if node.tenure.is_some() { Op::Renew(id) } else { Op::Acquire(bid(id)) };
                    node.request = Some((sent, arrives, Some(leader.ask(&op, clocks[leads]))));
                }
                Some((sent, _, Some(Ok(view)))) => {
                    let tenure = Tenure::confirmed(TTL, sent);
                    (node.tenure, node.next) = (Some((tenure, view.fence.unwrap())), tenure.renewal());
                }
                None if node.request.is_none() && node.next <= now => {
                    node.request = Some((now, arrives, None))
                }
                Some(_) | None => {}
            }
        }
        let acting = nodes
            .iter()
            .zip(clocks)
            .filter_map(|(node, now)| node.tenure.filter(|it| SteadyTime(now) < it.0.deadline()));
        match acting.map(|(_, fence)| fence).collect::<Vec<_>>()[..] {
            [] => {}
            [fence] if fence >= last => (count, last) = (count + u32::from(fence > last), fence),
            ref fences => return Err(format!("{fences:?} act at {time}, after {last}")),
        }
        if count > failovers {
            break;
        }
    }
    Ok(())
}

#[test]
fn ten_thousand_failovers_never_overlap() {
    crate::seeds::for_each_seed(20, |seed| campaign(seed, 500, true).unwrap());
}

#[test]
fn they_do_if_a_new_leader_does_not_wait() {
    assert!((0..20).all(|seed| campaign(seed, 500, false).is_err()));
}
