//! Every field of every kind of manifest.

use super::shape::Form::*;
use super::shape::{Field, Form, Shape, fields};
use crate::model::definition::{Kind, Missed, OnFailure, Overlap, When};
use crate::model::limits::INSTANCES_PER_SET;
use crate::model::scaleset::{Mode, ScaleIn, Upgrade};
use crate::model::user::UserRole;

pub const KINDS: [(Kind, &Shape); 8] = [
    (Kind::Target, &TARGET),
    (Kind::Group, &GROUP),
    (Kind::Task, &TASK),
    (Kind::Workflow, &WORKFLOW),
    (Kind::Schedule, &SCHEDULE),
    (Kind::Service, &SERVICE),
    (Kind::Client, &CLIENT),
    (Kind::Scaleset, &SCALESET),
];

pub const OVERLAP: &[(&str, Overlap)] =
    &[("queue", Overlap::Queue), ("refuse", Overlap::Refuse), ("allow", Overlap::Allow)];
pub const WHEN: &[(&str, When)] =
    &[("completed", When::Completed), ("failed", When::Failed), ("always", When::Always)];
pub const ON_FAILURE: &[(&str, OnFailure)] = &[("stop", OnFailure::Stop), ("continue", OnFailure::Continue)];
pub const ROLES: &[(&str, UserRole)] =
    &[("admin", UserRole::Admin), ("operator", UserRole::Operator), ("approver", UserRole::Approver)];
pub const MISSED: &[(&str, Missed)] = &[("skip", Missed::Skip), ("latest", Missed::Latest), ("all", Missed::All)];
pub const MODES: &[(&str, Mode)] = &[("uniform", Mode::Uniform), ("flexible", Mode::Flexible)];
pub const SCALE_IN: &[(&str, ScaleIn)] =
    &[("default", ScaleIn::Default), ("newest", ScaleIn::Newest), ("oldest", ScaleIn::Oldest)];
pub const UPGRADES: &[(&str, Upgrade)] =
    &[("manual", Upgrade::Manual), ("automatic", Upgrade::Automatic), ("rolling", Upgrade::Rolling)];

const COUNT: Form = Whole(1, u32::MAX);
const CAPACITY: Form = Whole(0, INSTANCES_PER_SET);

const COMMON: &[Field] = fields! {
    kind: Text, "What this document defines.";
    name: Name, "Any printable text without `/`. Tasks and workflows share their names.";
    description: Text, "A note for whoever reads the file. It is not stored.";
    active: Flag, "`false` holds all work that involves it, also in runs that have started.";
};

const PROGRAM: &[Field] = fields! {
    run: Text, "Text for `/bin/sh -c`.";
    command: Command, "A program and its arguments, with no shell.";
};
const SURROUNDINGS: &[Field] = fields! {
    files: List(&Text), "Files and folders beside the manifest. They are pinned at `apply`, and put in the working folder.";
    env: Environment, "More environment variables.";
    dir: Text, "Where it runs: absolute, or relative to the working folder.";
    user: Name, "The account that it runs as. Default: the agent's.";
    secrets: List(&Name), "The secrets that it needs. Each arrives in OUTSTATION_SECRET_<NAME>.";
};
const SUPERVISION: &[Field] = fields! {
    timeout: Duration, "A job is ended after this long. Default: none.";
    heartbeat: Duration, "A job is ended after this long with no output and no `outstation heartbeat`.";
    retry: Nested(&RETRY), "How a job that fails is tried again.";
};
const ARTIFACTS: &[Field] = fields! {
    artifacts: List(&Artifact), "Large files, each as NAME:VERSION or NAME:latest. The path arrives in OUTSTATION_ARTIFACT_<NAME>.";
};
const EXCLUSION: &[Field] = fields! {
    lease: Name, "Each job holds this lease, and so runs alone in its site.";
};
/// What all the commands of one definition share.
pub const SETTING: Shape = Shape::new("a setting", &[SURROUNDINGS, ARTIFACTS]);
/// What a task and a step have beside their program.
pub const JOB: Shape = Shape::new("a job", &[SURROUNDINGS, SUPERVISION, ARTIFACTS, EXCLUSION]);

pub const RETRY: Shape = Shape::new("`retry`", &[fields! {
    attempts: COUNT, "`1` means at most once. Default: 3.";
    backoff: Duration, "The pause before the next attempt. It doubles up to 10 minutes. Default: 1s.";
    not_reachable: List(&Whole(1, 255)), "Exit statuses that spend no attempt. Default: [75].";
    give_up: Duration, "For how long the target may stay not reachable. Default: 7d.";
}]);

const TARGET: Shape = Shape::new("a target", &[COMMON, fields! {
    type: Text, "Any word, such as `store` or `till`.";
    parent: Name, "The target above it, from which it inherits properties and its node.";
    node: Name, "The node that runs its jobs. Default: the parent's, or the node that takes the `apply`.";
    properties: Values, "Text values, which jobs get as OUTSTATION_PROP_<NAME>. `timezone` sets the zone of windows and schedules.";
}]).needs(&[&["type"]]);

const GROUP: Shape = Shape::new("a group", &[COMMON, fields! {
    members: List(&Name), "Targets by name.";
    select: Selector, "The targets that match each key: `type`, `name` or a property. A list means any of its values.";
}]).needs(&[&["members", "select"]]);

const TASK: Shape = Shape::new("a task", &[COMMON, PROGRAM, SURROUNDINGS, SUPERVISION, ARTIFACTS, EXCLUSION])
    .needs(&[&["run", "command"]]).rivals(&["run", "command"]);

const WORKFLOW: Shape = Shape::new("a workflow", &[COMMON, fields! {
    steps: Sequence(&STEP), "Each starts as soon as those that it needs have ended.";
    files: List(&Text), "Files and folders beside the manifest, for all steps.";
    params: Declarations, "Each parameter with its default. One without a value must be given with `--param`.";
    window: Nested(&WINDOW), "When jobs may start, in their target's time zone.";
    start_within: Duration, "A root on which nothing has started this long after its release is cancelled.";
    rollout: Nested(&ROLLOUT), "Releases the roots in waves.";
    overlap: Choice(&OVERLAP), "What a run does while an earlier one is unfinished on the same root. Default: queue.";
}]).needs(&[&["steps"]]);

const WORK: &[&str] = &["task", "run", "command", "approval"];
const STEP_HEAD: &[Field] = fields! {
    name: Name, "Its name within the workflow.";
    needs: List(&Name), "Steps to wait for, on this target, its ancestors and its descendants.";
    needs_all: List(&Name), "Steps to wait for, on every target under the root.";
    task: Name, "A task to run. The step's own fields override the task's.";
    approval: TextOr(&APPROVAL), "A question for a person. Text is short for its `message`.";
};
const FLOW: &[Field] = fields! {
    select: Selector, "It runs on each matching target in the root's tree. Default: on the root.";
    optional: Flag, "It may match nothing under a root, which otherwise refuses the run.";
    when: Choice(&WHEN), "How the steps that it needs must have ended.";
    on_failure: Choice(&ON_FAILURE), "`stop`, the default, skips its dependants and fails the run. `continue` does neither.";
    parallel: COUNT, "At most this many of its jobs at once on each node.";
    reboots: Flag, "It completes when the machine has booted again.";
    window: Nested(&WINDOW), "In place of the workflow's.";
    description: Text, "A note for whoever reads the file. It is not stored.";
    active: Flag, "`false` holds it, also in runs that have started.";
};
pub const STEP: Shape = Shape::new("a step", &[STEP_HEAD, PROGRAM, SURROUNDINGS, SUPERVISION, ARTIFACTS, EXCLUSION, FLOW])
    .needs(&[&["name"], WORK]).rivals(WORK);

pub const APPROVAL: Shape = Shape::new("an approval", &[fields! {
    message: Text, "What the person is asked.";
    approve_label: Text, "The word for yes. Default: Approve.";
    reject_label: Text, "The word for no. Default: Reject.";
    by: List(&Choice(&ROLES)), "The roles that may answer besides `admin`. Default: any but `viewer`.";
    second_person: Flag, "Only a user other than the one who started the run may approve.";
    expires: Duration, "It is cancelled if nobody has answered by then.";
}]).needs(&[&["message"]]);

pub const WINDOW: Shape = Shape::new("a window", &[fields! {
    cron: Cron, "When it opens: minute, hour, day, month and weekday.";
    for: Duration, "How long it stays open.";
}]).needs(&[&["cron"], &["for"]]);

pub const ROLLOUT: Shape = Shape::new("a rollout", &[fields! {
    canary: Name, "A group or target whose roots go first, alone.";
    waves: List(&Share), "Rising, cumulative shares of the roots, such as [10%, 50%, 100%].";
    advance_at: Share, "The share of a wave that must succeed before the next is released. Default: 100%.";
    soak: Duration, "The wait after that.";
    abort_at: Share, "The share of the released roots whose failure aborts the rollout. Default: the first failure.";
}]);

const SCHEDULE: Shape = Shape::new("a schedule", &[COMMON, fields! {
    cron: Cron, "When it fires, in the target's time zone: minute, hour, day, month and weekday. Seconds may go first.";
    workflow: Name, "The workflow or task to run.";
    target: Name, "The root to run it on. Default: the node that takes the `apply`.";
    group: Name, "It runs on each target of this group.";
    service: Name, "It runs on the node that holds this service.";
    params: Values, "Values for the workflow's parameters.";
    missed: Choice(&MISSED), "Which of the times at which the node was down are made up. Default: latest.";
    scaleset: Name, "In place of `workflow`: the scale set whose capacity it sets.";
    capacity: CAPACITY, "The capacity that it gives the scale set.";
}]).needs(&[&["cron"], &["workflow", "scaleset"]]).rivals(&["target", "group", "service"]);

const SITE: &[Field] = fields! {
    site: Name, "Where it runs. Default: the site of the node that takes the `apply`.";
};

const SERVICE: Shape = Shape::new("a service", &[COMMON, SITE, PROGRAM, fields! {
    start: Text, "Shell text that runs before the process, or in place of one.";
    start_timeout: Duration, "`start` is killed after this. Default: 1m.";
    stop: Text, "Shell text that undoes `start`. It must be harmless to repeat.";
    stop_timeout: Duration, "`stop` is killed after this, and a takeover waits this much longer. Default: 5s.";
    lease: Nested(&LEASE), "The lease under which it runs.";
    check: TextOr(&CHECK), "A probe whose failures hand the service on. Text is short for its `run`.";
    select: Selector, "The nodes that compete for it. Default: all but witnesses.";
    prefer: List(&Name), "Nodes in the order in which they get a free lease.";
}, SURROUNDINGS, ARTIFACTS]).needs(&[&["run", "command", "start"]]).rivals(&["run", "command"]);

pub const LEASE: Shape = Shape::new("a service's lease", &[fields! {
    ttl: Duration, "How long a silent holder keeps it. Default: 1200ms.";
}]);

pub const CHECK: Shape = Shape::new("a check", &[fields! {
    run: Text, "Shell text that exits with 0 if all is well.";
    every: Duration, "Default: 5s.";
    failures: COUNT, "It has failed after this many in a row. Default: 3.";
    timeout: Duration, "It is killed after this. Default: `every`, and at least 5s.";
}]).needs(&[&["run"]]);

const CLIENT: Shape = Shape::new("a client", &[COMMON, fields! {
    service: Name, "The service whose holder it follows.";
    attach: Text, "Shell text that connects to OUTSTATION_HOLDER_ADDRESS. It is tried until it succeeds.";
    detach: Text, "Shell text that undoes `attach`.";
    check: TextOr(&CHECK), "A probe whose failures detach and attach again. Text is short for its `run`.";
    forward: Nested(&FORWARD), "Passes a local TCP port on to the holder.";
    select: Selector, "The nodes that it runs on. Default: all of the service's site.";
    timeout: Duration, "`attach` and `detach` are killed after this. Default: 1m.";
}, SURROUNDINGS, ARTIFACTS]).needs(&[&["service"], &["attach", "forward"]]);

pub const FORWARD: Shape = Shape::new("`forward`", &[fields! {
    listen: Text, "A port on loopback, or an address such as 0.0.0.0:2121.";
    port: Whole(1, 65535), "The holder's port.";
}]).needs(&[&["listen"], &["port"]]);

const SCALESET: Shape = Shape::new("a scale set", &[COMMON, SITE, fields! {
    mode: Choice(&MODES), "`uniform`, the default, has one model. `flexible` also takes members of their own kind.";
    capacity: CAPACITY, "The number of instances. Applying the same number again does not undo `scale`.";
    zones: List(&Text), "The zones to spread over. Default: those of the nodes.";
    scale_in: Choice(&SCALE_IN), "Which instance of the fullest zones goes first.";
    terminate_notice: Duration, "How long an instance is warned before it is deleted. Default: none.";
    upgrade: Choice(&UPGRADES), "How instances come to a new model. Default: manual.";
    rolling: Nested(&ROLLING), "The pace of `upgrade: rolling`.";
    image: Artifact, "An artifact, as NAME:VERSION. Its path arrives in OUTSTATION_IMAGE.";
    params: Values, "Values that instances get as OUTSTATION_PARAM_<NAME>.";
    instance: Nested(&INSTANCE), "The process that each instance is.";
    provider: Nested(&PROVIDER), "In place of `instance`: commands that make and remove instances.";
    check: TextOr(&CHECK), "A probe of each instance's health. Text is short for its `run`.";
    repair: Nested(&REPAIR), "Replaces instances that stay unhealthy.";
    replace_after: Duration, "How long a node may be absent before its instances are replaced. Default: 1m.";
    autoscale: Nested(&AUTOSCALE), "Sets the capacity from metrics.";
}]).needs(&[&["instance", "provider"]]).rivals(&["instance", "provider"]);

const MAKERS: &[&str] = &["run", "command", "provider"];
pub const INSTANCE: Shape = Shape::new("`instance`", &[PROGRAM, fields! {
    provider: Nested(&PROVIDER), "In place of a process: commands that make and remove instances.";
}, SURROUNDINGS, ARTIFACTS]).needs(&[MAKERS]).rivals(MAKERS);

pub const PROVIDER: Shape = Shape::new("`provider`", &[fields! {
    create: Text, "Shell text that makes the instance OUTSTATION_INSTANCE.";
    delete: Text, "Shell text that removes it, also if there is only half of it, or nothing.";
    start: Text, "Shell text that starts a deallocated instance.";
    stop: Text, "Shell text that deallocates one.";
    check: Text, "Shell text that passes only for an instance that is whole and running.";
    timeout: Duration, "Each command is killed after this.";
}, SURROUNDINGS, ARTIFACTS]).needs(&[&["create"], &["delete"]]);

pub const ROLLING: Shape = Shape::new("`rolling`", &[fields! {
    batch: Share, "The instances that change at a time. Default: 20%.";
    max_unhealthy: Share, "The upgrade stops while more are unhealthy. Default: 20%.";
    pause: Duration, "The wait between batches. Default: 0s.";
}]);

pub const REPAIR: Shape = Shape::new("`repair`", &[fields! {
    grace: Duration, "How long an instance may stay unhealthy.";
}]).needs(&[&["grace"]]);

pub const AUTOSCALE: Shape = Shape::new("`autoscale`", &[fields! {
    min: CAPACITY, "The lowest capacity.";
    max: CAPACITY, "The highest capacity.";
    every: Duration, "How often the metrics run. Default: 1m.";
    cooldown: Duration, "The capacity stays for this long after any change. Default: 5m.";
    rules: List(&Nested(&RULE)), "Any of them scales out, and all must agree to scale in.";
}, SURROUNDINGS, fields! {
    timeout: Duration, "A metric is killed after this. Default: 30s.";
}]).needs(&[&["min"], &["max"]]);

pub const RULE: Shape = Shape::new("a rule", &[fields! {
    metric: Text, "Shell text whose last line is the load on an average instance.";
    above: Number, "The set grows while the load is above this.";
    below: Number, "The set shrinks while the load is below this.";
    by: COUNT, "Instances at a time. Default: 1.";
}]).needs(&[&["metric"], &["above", "below"]]);
