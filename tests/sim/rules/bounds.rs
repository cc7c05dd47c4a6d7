//! What must not grow with history, or without end.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use outstation::engine::tasking::RunState;
use outstation::model::codec;
use outstation::model::frame::{GREETING_BYTES, Greeting};
use outstation::model::grant::{Role, Seat};
use outstation::model::limits::{CARRIED_SITES_BYTES, NAME_BYTES};

use super::{fleet, shops};
use crate::fleet::{Fleet, name, period};

thread_local! {
    /// The bytes that this thread has given back.
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe { System.realloc(pointer, layout, bytes) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get().wrapping_add(layout.size()));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that the engines of the hub and of an edge hold after so many rounds of five runs have been pruned.
fn memory_after(rounds: usize) -> [usize; 2] {
    let mut fleet = shops(
        "{kind: workflow, name: wide, steps: [{name: a, run: ok, select: {type: till}}, {name: b, run: ok, needs: [a]}]}
        {kind: workflow, name: asks, steps: [{name: a, approval: Go}]}",
    );
    fleet.keep_for("1h");
    for round in 0..rounds {
        // The promises keep the recipe of every version that has run, so only one that does not is new each time.
        for (node, task, version) in
            [("hub", "t", round % 2), ("a", "own", round % 2), ("hub", "idle", round), ("a", "spare", round)]
        {
            let fields = format!("run: exit 1 0, files: [payload.txt], env: {{VERSION: {version}}}");
            fleet.apply(node, &format!("{{kind: task, name: {task}, {fields}}}"));
        }
        fleet.run("hub", "wide", &["chain"]);
        fleet.run("hub", "t", &["north"]);
        fleet.run("a", "own", &[]);
        let [cancelled, approved] = ["north", "south"].map(|root| fleet.run("hub", "asks", &[root]));
        fleet.order("hub", |hub| hub.handle_cancel(cancelled));
        fleet.decide("hub", approved, "a@south", true);
        fleet.saves_often = true;
        fleet.pass("5h");
        fleet.saves_often = false;
    }
    ["hub", "a"].map(|node| {
        assert_eq!(fleet.node(node).runs().ids().count(), 0);
        let agent = fleet.machine(node).agent.take().unwrap();
        let before = FREED.get();
        drop(agent.node);
        FREED.get().wrapping_sub(before)
    })
}

#[test]
fn the_engines_memory_does_not_grow_with_the_runs_that_it_has_pruned() {
    let (early, late) = (memory_after(4), memory_after(44));
    // Less than 4 bytes for each of the 200 further runs.
    assert!((0..2).all(|at| early[at] > 0 && late[at] < early[at] + 800), "{early:?} {late:?}");
}

#[test]
fn a_cancelled_run_for_a_node_that_never_joins_is_pruned() {
    let mut fleet = fleet("{kind: task, name: t, run: ok}\n{kind: target, name: van, type: van, node: late}");
    fleet.keep_for("1h");
    let run = fleet.run("hub", "t", &["van", "a"]);
    fleet.order("hub", |hub| hub.handle_cancel(run));
    assert_eq!(fleet.run_state("hub", run), Some(RunState::Cancelled));
    fleet.pass("5h");
    assert_eq!(fleet.run_state("hub", run), None);
    fleet.join_edge("late", "a");
    fleet.pass("1h");
    assert_eq!(fleet.launched(), ["t@a"]);
}

#[test]
fn tries_at_a_target_that_is_not_reachable_slow_down_even_without_a_backoff() {
    let mut fleet = fleet("{kind: task, name: t, run: exit 75, retry: {backoff: 0s}}");
    fleet.run("hub", "t", &["a"]);
    fleet.pass("10s");
    assert_eq!(fleet.launches.len(), 14);
}

#[test]
fn a_relay_carries_no_more_sites_than_fit_its_greeting() {
    let mut fleet = Fleet::new(0);
    let relay = |sites: usize| Seat {
        carries: (0..sites).map(|site| name(&format!("{site:0NAME_BYTES$}"))).collect(),
        ..Seat::new(name(&"r".repeat(NAME_BYTES)), name(&"s".repeat(NAME_BYTES)), Role::Relay)
    };
    let most = CARRIED_SITES_BYTES / (NAME_BYTES + 1);
    let refused = fleet.at("hub", |hub| hub.handle_invite(&[1; 16], relay(most + 1), period("1h")));
    assert!(refused.unwrap_err().message.contains("at most 12288 bytes"));
    fleet.join_at("hub", relay(most));
    let hello = Greeting::Hello(Box::new(fleet.machines[1].identity.credential.clone()));
    assert!(codec::encode(&hello).len() < GREETING_BYTES);
}
