//! The story. Each state, name and figure in it has just been read from a node, or measured.

use std::time::Instant;

use anyhow::{Context, anyhow};
use rustix::process::Pid;

use super::fleet::{BERGEN, Fleet, HUB, OSLO, SHOPS, TROMSO};
use super::wire::Wire;
use crate::admin::messages::{Approvals, Console, Nodes, Services, Show, ShowSet, Status};
use crate::admin::views::{Approval, Run, RunState, State};
use crate::cli::failure::Outcome;
use crate::cli::output::{list, word};
use crate::engine::scaleset::view::{InstanceState, InstanceView, SetView};
use crate::model::name::Name;

pub fn play(fleet: &mut Fleet) -> Outcome {
    let wire = introduce(fleet)?;
    let patch = roll_out(fleet)?;
    let stocktake = work_offline(fleet, &wire, &patch)?;
    reconcile(fleet, &wire, [&patch, &stocktake])?;
    fail_over(fleet)?;
    scale_in(fleet)?;
    take_leave(fleet)
}

fn seconds(since: Instant) -> String {
    format!("{:.1} s", since.elapsed().as_secs_f32())
}

fn show(run: &str) -> Show {
    Show { run: run.to_owned() }
}

fn introduce(fleet: &mut Fleet) -> Outcome<Wire> {
    let narrator = fleet.narrator;
    narrator.scene("A head office and three shops")?;
    narrator.say("The head office has a hub, and each shop has one or more nodes. All are real processes on this machine, each with its own keys, journal and port.")?;
    let wire = fleet.start()?;
    let expected = OSLO.len() + [BERGEN, TROMSO].len();
    let edges = fleet.until(HUB, "all nodes to connect", Nodes {}, |mut nodes| {
        nodes.retain(|node| node.connected && node.name.as_str() != HUB);
        (nodes.len() == expected).then_some(nodes)
    })?;
    narrator.say(format!("Connected to the hub: {}.", list(edges.iter().map(|node| &node.name))))?;
    show_console(fleet, "To follow along in the hub's console, open this link, which works once:")?;
    Ok(wire)
}

fn show_console(fleet: &Fleet, words: &str) -> Outcome {
    fleet.narrator.say(words)?;
    fleet.narrator.show(fleet.ask(HUB, Console {})?.url)
}

/// A shop's part of the run, as the state of its first step that has not completed.
fn progress(run: &Run, shop: &str) -> String {
    let mut steps = run.assignments.iter().filter(|it| it.target.as_str().starts_with(shop));
    let state = steps.find(|it| it.state != State::Completed).map_or(State::Completed, |it| it.state);
    format!("{shop} is {}", word(state).replace('_', " "))
}

fn show_shops(fleet: &Fleet, run: &str) -> Outcome {
    let run = fleet.ask(HUB, show(run))?;
    fleet.narrator.say(format!("At the hub: {}.", list(SHOPS.map(|shop| progress(&run, shop)))))
}

fn question(fleet: &Fleet, node: &str, shop: &str) -> Outcome<Approval> {
    fleet.until(node, &format!("{shop} to ask for approval"), Approvals {}, |approvals| {
        approvals.into_iter().find(|it| it.target.as_str() == shop)
    })
}

/// Returns when that node sees the shop done.
fn approve(fleet: &Fleet, node: &str, shop: &str, run: &str) -> Outcome<Run> {
    fleet.type_in(node, &format!("approve {:.8}", question(fleet, node, shop)?.assignment))?;
    fleet.until(node, &format!("the patch of {shop}"), show(run), |run| {
        progress(&run, shop).ends_with(&word(State::Completed)).then_some(run)
    })
}

/// Returns the run, which waits for Tromso alone.
fn roll_out(fleet: &Fleet) -> Outcome<String> {
    let narrator = fleet.narrator;
    narrator.scene("A rollout")?;
    narrator.say(
        "A patch backs up each till, waits for a person to approve, and installs. The other shops wait until Oslo has succeeded.",
    )?;
    let run = fleet.type_in(HUB, "run patch --group shops --detach")?;
    question(fleet, HUB, "oslo")?;
    show_shops(fleet, &run)?;
    approve(fleet, HUB, "oslo", &run)?;
    question(fleet, HUB, "tromso")?;
    question(fleet, HUB, "bergen")?;
    show_shops(fleet, &run)?;
    approve(fleet, HUB, "bergen", &run)?;
    Ok(run)
}

/// Returns the run that the shop has started by itself.
fn work_offline(fleet: &Fleet, wire: &Wire, patch: &str) -> Outcome<String> {
    let narrator = fleet.narrator;
    narrator.scene("Tromso loses its link, and carries on")?;
    fleet.run(TROMSO, "sync")?;
    wire.cut();
    let asked = question(fleet, TROMSO, "tromso")?.message;
    narrator.say(format!("The link now drops every packet. The shop's own node still asks: \"{asked}\""))?;
    let run = approve(fleet, TROMSO, "tromso", patch)?;
    let installs = run.assignments.iter().filter(|it| it.step.as_str() == "install");
    let tills = installs
        .map(|it| format!("{} has {}", it.target, fleet.read(&format!("{}.version", it.target)).trim()));
    narrator.say(format!("Patched offline: {}.", list(tills)))?;
    let stocktake = fleet.type_in(TROMSO, "run stocktake --target tromso --detach")?;
    let counted = completed(fleet, TROMSO, &stocktake)?;
    narrator.say(format!(
        "The shop has started that run itself, and finished its {counted} steps, one for each shelf."
    ))?;
    show_shops(fleet, patch)?;
    Ok(stocktake)
}

/// Returns how many steps it has.
fn completed(fleet: &Fleet, node: &str, run: &str) -> Outcome<u32> {
    fleet.until(node, "a run to complete", show(run), |Run { head, .. }| {
        (head.summary.state == RunState::Completed).then_some(head.summary.completed)
    })
}

fn reconcile(fleet: &Fleet, wire: &Wire, runs: [&str; 2]) -> Outcome {
    let narrator = fleet.narrator;
    narrator.scene("The link comes back")?;
    let known: u32 =
        runs.iter().filter_map(|run| Some(fleet.ask(HUB, show(run)).ok()?.head.summary.completed)).sum();
    let (before, healed) = (wire.bytes(), Instant::now());
    wire.heal();
    let learned = completed(fleet, HUB, runs[0])? + completed(fleet, HUB, runs[1])? - known;
    let (bytes, time) = (wire.bytes() - before, seconds(healed));
    narrator.say(format!(
        "Nobody types anything. In {time} the hub has learned of {learned} finished steps. That took {bytes} bytes \
         on the link, counting both directions, the new run's plan, signatures, encryption and IP headers."
    ))?;
    show_shops(fleet, runs[0])?;
    let shown = [fleet.ask(HUB, show(runs[0]))?, fleet.ask(HUB, show(runs[1]))?];
    let repeated = shown.iter().flat_map(|run| &run.assignments).filter(|it| it.attempts > 1).count();
    narrator.say(format!("Steps that ran more than once: {repeated}."))
}

/// The holder and its fence, as that node sees them, once the service's own process has written down the same.
fn holder(fleet: &Fleet, node: &str, not: &str) -> Outcome<(Name, String)> {
    fleet.until(node, "the ledger to run", Services { name: Some(Name::fixed("ledger")) }, |services| {
        let holders = services.into_iter().next()?.holders;
        let (holder, fence) = (holders.holder.filter(|it| it.as_str() != not)?, holders.fence?.to_string());
        (fleet.read("ledger").lines().last() == Some(&format!("{holder} {fence}"))).then_some((holder, fence))
    })
}

fn fail_over(fleet: &Fleet) -> Outcome {
    let narrator = fleet.narrator;
    narrator.scene("A machine dies in Oslo")?;
    for node in OSLO {
        fleet.until(node, "three voters", Status {}, |status| {
            (status.voters.len() == OSLO.len()).then_some(())
        })?;
    }
    let (first, _) = holder(fleet, OSLO[0], "")?;
    narrator.say(format!(
        "The shop's nodes vote on who runs its ledger, a service that must never run twice. Now {first} does."
    ))?;
    let (first, old_fence) = holder(fleet, OSLO[0], "")?;
    let agent = fleet.ask(first.as_str(), Status {})?.pid;
    let agent = Pid::from_raw(agent.cast_signed()).ok_or(anyhow!("{first} has no process"))?;
    let died = Instant::now();
    let killed = crate::runner::kill_tree(agent).with_context(|| format!("cannot kill {first}"))?;
    let survivor = OSLO[usize::from(first.as_str() == OSLO[0])];
    let (next, fence) = holder(fleet, survivor, first.as_str())?;
    narrator.say(format!(
        "The demo kills all {killed} of {first}'s processes. {} later the ledger runs on {next}. Its fence, the number \
         with which a database can shut the old holder out, has gone from {old_fence} to {fence}.",
        seconds(died)
    ))
}

fn names(set: &SetView, which: impl Fn(&InstanceView) -> bool) -> String {
    list(set.instances.iter().filter(|it| which(it)).map(|it| &it.name))
}

fn scale_in(fleet: &Fleet) -> Outcome {
    let narrator = fleet.narrator;
    narrator.scene("Bergen needs fewer workers")?;
    let workers = ShowSet { set: Name::fixed("workers") };
    let is_busy = |it: &InstanceView| !it.held_by.is_empty();
    let settled = |set: &SetView| {
        set.instances.len() == set.capacity as usize
            && set.instances.iter().all(|it| it.state == InstanceState::Running)
    };
    let before = fleet.until(BERGEN, "the workers to start", workers.clone(), |set| {
        (settled(&set) && set.instances.iter().any(is_busy)).then_some(set)
    })?;
    narrator.say(format!(
        "A scale set runs {}. Its policy is that the {} go first, but {} is in the middle of a job.",
        names(&before, |_| true),
        word(before.scale_in),
        names(&before, is_busy)
    ))?;
    fleet.type_in(HUB, "scaleset scale workers 2")?;
    let ordered = Instant::now();
    let after = fleet.until(BERGEN, "the scale-in", workers, |set| {
        (set.capacity < before.capacity && settled(&set)).then_some(set)
    })?;
    let gone = names(&before, |it| after.instances.iter().all(|left| left.id != it.id));
    narrator.say(format!(
        "After {}, these are gone: {gone}. These are left: {}. And {} is still at its job.",
        seconds(ordered),
        names(&after, |_| true),
        names(&after, is_busy)
    ))
}

fn take_leave(fleet: &Fleet) -> Outcome {
    let narrator = fleet.narrator;
    narrator.scene("Your turn")?;
    if !narrator.will_linger() {
        return narrator.say("On a terminal, the fleet stays up for you to look around.");
    }
    show_console(fleet, "The fleet is still up. Here is a new link to the console:")?;
    narrator.say("Or, in another terminal:")?;
    narrator
        .show(format!("export OUTSTATION_DATA={}", shell_words::quote(&fleet.path(HUB).to_string_lossy())))?;
    narrator.show("outstation nodes; outstation runs; outstation service show ledger")?;
    narrator.await_enter()
}
