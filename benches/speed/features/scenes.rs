//! What is timed: each scene makes one thing large, and lists the features that meet it.

use std::time::Duration;

use super::case::Job::{Grows, Same};
use super::case::{Case, Way};
use super::inputs::{chatty, districts, documents, noise, tree};
use super::stage::Stage;
use crate::node::wait_until;

const GLANCE: Duration = Duration::from_millis(20);
const QUICK: &str = "{kind: task, name: quick, command: [/bin/true]}\n";

pub struct Scene {
    pub name: &'static str,
    /// What its sizes count.
    pub counted: &'static str,
    pub sizes: [usize; 3],
    pub set_up: fn(&mut Stage),
    pub cases: fn() -> Vec<Case>,
}

pub const SCENES: [Scene; 9] = [TARGETS, DEFINITIONS, GRAPH, HISTORY, APPROVALS, OUTPUT, FILES, PEOPLE, SITE];

const TARGETS: Scene = Scene {
    name: "targets",
    counted: "Targets",
    sizes: [100, 10_000, 100_000],
    set_up: |stage| {
        stage.hub.write("tree.csv", tree(stage.size, 0));
        stage.run("import targets tree.csv");
        stage.hub.apply(&format!("{QUICK}{}", districts(stage.size)));
        stage.hub.apply("{kind: group, name: tills, select: {type: till}}");
        stage.run_at_edge("sync");
        stage.set("run", stage.run("run quick --target till-1 --detach"));
    },
    cases: || {
        let one = |stage: &mut Stage| {
            let target = format!("{{kind: target, name: new-{}, type: till, parent: shop-1}}", stage.round);
            stage.hub.write("one.yaml", target);
        };
        vec![
            Same.view("status"),
            Grows.view("get targets"),
            Same.view("get target till-7"),
            Grows.view("get groups"),
            Same.view("get group district-0"),
            Grows.command("run quick --group tills --plan"),
            Same.command("run quick --target till-7"),
            Same.command("run quick --group district-0 --detach"),
            Same.view("why {run}"),
            Grows.view("runs --target shop-0"),
            Same.view("why till-7"),
            Same.http("GET /targets"),
            Same.http("GET /targets?parent=shop-0&offset=10"),
            Same.http("GET /definitions/target"),
            Same.http("GET /definitions/target/till-7"),
            Same.http("GET /metrics"),
            Same.page("/targets"),
            Grows.page("/targets").cold(),
            Grows.page("/targets?search=till-9"),
            Same.page("/start?kind=task&workflow=quick"),
            Same.change("disable target till-9"),
            Same.http("POST /definitions/target/till-9/enable"),
            Same.change("apply one.yaml").given("a new target", one),
            Same.change("delete target new-{n}").given("a new target", |stage| {
                stage.hub.apply(&format!("{{kind: target, name: new-{}, type: till}}", stage.round));
            }),
            Grows.change("import targets tree.csv").given("a change in each row", |stage| {
                stage.hub.write("tree.csv", tree(stage.size, stage.round));
            }),
        ]
    },
};

/// A task, a workflow and a schedule for each of `size`.
fn definitions(stage: &mut Stage) {
    let edition = stage.round;
    let each = [
        documents(stage.size, |n| format!("kind: task, name: task-{n}, run: echo {edition}")),
        documents(stage.size, |n| {
            format!("kind: workflow, name: flow-{n}, steps: [{{name: a, task: task-{n}}}]")
        }),
        documents(stage.size, |n| {
            let cron = format!("{} {} 29 2 *", n % 60, edition % 24);
            format!("kind: schedule, name: schedule-{n}, cron: '{cron}', workflow: flow-{n}, target: edge")
        }),
    ];
    stage.hub.write("all.yaml", each.concat());
}

const DEFINITIONS: Scene = Scene {
    name: "definitions",
    counted: "Tasks, workflows and schedules",
    sizes: [5, 200, 2000],
    set_up: |stage| {
        definitions(stage);
        stage.run("apply all.yaml");
    },
    cases: || {
        let schedule = |stage: &mut Stage| {
            let fields = "cron: '0 2 29 2 *', workflow: flow-1, target: edge";
            stage.hub.write("one.yaml", format!("{{kind: schedule, name: new-{}, {fields}}}", stage.round));
        };
        vec![
            Grows.view("get tasks"),
            Grows.view("get schedules"),
            Same.view("get workflow flow-1"),
            Same.command("run flow-1 --target edge"),
            Same.change("disable schedule schedule-1"),
            Same.change("apply one.yaml").given("a new schedule", schedule),
            // Each definition is searched for its name.
            Grows.http("DELETE /definitions/task/new-{n}").given("a new task", |stage| {
                stage.hub.apply(&format!("{{kind: task, name: new-{}, run: 'true'}}", stage.round));
            }),
            Same.http("GET /definitions/schedule"),
            Same.page("/start"),
            Same.form("/start workflow=flow-1&targets=edge"),
            Grows.command("apply all.yaml --dry-run"),
            Grows.change("apply all.yaml").given("a change in each", definitions),
        ]
    },
};

const GRAPH: Scene = Scene {
    name: "graph",
    counted: "Steps of an irregular graph",
    sizes: [20, 400, 4000],
    set_up: |stage| {
        let folder = stage.hub.write("graph.yaml", chatty(stage.size, "graph"));
        std::fs::write(
            folder.join("held.yaml"),
            chatty(stage.size, "held") + "active: false\noverlap: allow\n",
        )
        .unwrap();
        stage.run("apply graph.yaml held.yaml");
        stage.set("run", stage.run("run graph --target edge --detach"));
        stage.run("wait {run}");
        stage.set("held", stage.run("run held --target edge --detach"));
        stage.set("step", stage.pick("GET /runs/{run}/assignments?offset=9", "/items/0/id"));
    },
    cases: || {
        const HELD: &[&str] = &["run held --target edge --detach"];
        const PAUSED: &[&str] = &["pause {held}"];
        vec![
            Grows.change("apply graph.yaml"),
            Grows.view("get workflow graph"),
            Grows.command("run graph --plan"),
            Grows.command("run held --target edge --detach"),
            Grows.http(r#"POST /runs {"workflow":"held"}"#),
            Grows.local("run graph --target edge --verbose"),
            Grows.local("run ./graph.yaml"),
            Grows.view("show {run}"),
            Grows.local("show {run} --json").cold(),
            Same.view("wait {run}"),
            Grows.view("why {held}"),
            Grows.view("why edge"),
            Grows.command("logs {run}"),
            Same.view("logs {step}"),
            Grows.http("GET /runs/{run}"),
            Same.http("GET /runs/{run}/assignments"),
            Same.http("GET /assignments/{step}"),
            Grows.page("/runs/{run}"),
            Grows.page("/runs/{run}").cold(),
            Grows.page("/runs/{held}?state=waiting"),
            Same.page("/assignments/{step}"),
            Grows.page("/start?workflow=graph"),
            Same.change("disable step held/s7"),
            Same.command("pause {made}").after(HELD),
            Same.command("resume {held}").after(PAUSED),
            Same.http("POST /runs/{held}/resume").after(PAUSED),
            Same.form("/steer control=resume&id={held}").after(PAUSED),
            Grows.command("cancel {made}").after(HELD),
            Grows.command("retry {held}").after(&["cancel {held}"]),
        ]
    },
};

const HISTORY: Scene = Scene {
    name: "history",
    counted: "Finished runs and acts",
    sizes: [10, 900, 9000],
    set_up: |stage| {
        stage.hub.write("tree.csv", tree(50, 0));
        stage.run("import targets tree.csv");
        stage.hub.apply(&format!(
            "{QUICK}---\n{{kind: task, name: doomed, command: [/bin/false], retry: {{attempts: 1}}}}\n---\n\
             {{kind: workflow, name: sweep, steps: [{{name: a, task: quick, select: {{type: till}}}}]}}"
        ));
        for run in 0..stage.size {
            let (work, target) = match run % 20 {
                0 => ("sweep", "shop-0".to_owned()),
                1 => ("doomed", "edge".to_owned()),
                2 | 3 => ("quick", "hub".to_owned()),
                _ => ("quick", format!("till-{}", run % 50)),
            };
            let id =
                stage.pick(&format!(r#"POST /runs {{"workflow":"{work}","targets":["{target}"]}}"#), "/id");
            if run == 0 {
                stage.set("run", id);
            }
        }
        wait_until(GLANCE, || stage.hub.json(&["status"])["unfinished_runs"] == 0);
        stage.restart();
    },
    cases: || {
        const BACKUP: &[&str] = &["backup backup-{n}"];
        vec![
            Same.view("status"),
            Grows.view("runs"),
            Grows.view("runs --target till-5"),
            Same.view("show {run}"),
            Same.command("run quick --target edge"),
            Same.view("audit"),
            Grows.view("audit --run {run}"),
            Grows.local("audit --limit {size}"),
            Same.http("GET /runs"),
            Grows.http("GET /runs?state=failed&target=edge"),
            Same.http("GET /audit"),
            Same.http("GET /metrics"),
            Same.http("GET /healthz"),
            Same.through(&[Way::Events], r#"POST /runs {"workflow":"quick"}"#),
            Same.page("/"),
            Same.page("/runs"),
            Same.page("/runs").cold(),
            Same.page("/audit"),
            Grows.local("doctor"),
            Grows.local("backup backup-{n}"),
            Grows.local("restore backup-{n} --data restored-{n}").after(BACKUP),
            Grows.command("bundle export --for edge --all bundle"),
            Grows.command("bundle import bundle").given("all of the edge's", |stage| {
                stage.run_at_edge("bundle export --for hub --all bundle");
            }),
        ]
    },
};

const APPROVALS: Scene = Scene {
    name: "approvals",
    counted: "Open questions, half in runs of their own",
    sizes: [60, 600, 6000],
    set_up: |stage| {
        stage.hub.write("tree.csv", tree(stage.size / 2, 0));
        stage.run("import targets tree.csv");
        let steps = "steps: [{name: ask, approval: Go?}, {name: go, command: [/bin/true], needs: [ask]}]";
        stage.hub.apply(&format!(
            "{QUICK}---\n{{kind: group, name: tills, select: {{type: till}}}}\n---\n\
             {{kind: workflow, name: ask, overlap: allow, {steps}}}\n---\n\
             {{kind: workflow, name: waves, overlap: allow, rollout: {{waves: [1, 100%]}}, {steps}}}"
        ));
        stage.run("run ask --group tills --detach");
        for till in 0..stage.size / 2 {
            stage.pick(&format!(r#"POST /runs {{"workflow":"ask","targets":["till-{till}"]}}"#), "/id");
        }
        wait_until(GLANCE * 5, || stage.hub.json(&["approvals"]).as_array().unwrap().len() == stage.size);
    },
    cases: || {
        let asked =
            |stage: &mut Stage| stage.set("asked", stage.pick("GET /approvals", "/items/0/assignment"));
        vec![
            Same.view("status"),
            Grows.view("approvals"),
            Grows.view("why till-7"),
            Same.command("run quick --target edge"),
            Same.http("GET /approvals"),
            Same.http("GET /metrics"),
            Same.through(&[Way::Events], r#"POST /runs {"workflow":"quick"}"#),
            Same.page("/"),
            Same.page("/approvals"),
            Grows.page("/approvals?search=till-9"),
            Same.page("/runs?state=unfinished"),
            Same.command("approve {asked}").given("a question", asked),
            Same.command("reject {asked}").given("a question", asked),
            Same.http("POST /assignments/{asked}/approve").given("a question", asked),
            Same.form("/steer control=approve&id={asked}").given("a question", asked),
            Same.command("advance {made}").after(&["run waves --target till-1 --target till-2 --detach"]),
        ]
    },
};

const OUTPUT: Scene = Scene {
    name: "output",
    counted: "kB that a job prints",
    sizes: [15, 1500, 15_000],
    set_up: |stage| {
        let talk = format!("seq 100000000 | head -c {}000", stage.size);
        stage.hub.write("talk.sh", format!("#!/bin/sh\n{talk}\n"));
        stage.hub.apply(&format!(
            "{{kind: task, name: talk, run: '{talk}'}}\n---\n\
             {{kind: scaleset, name: talkers, capacity: 1, instance: {{run: '{talk}; exec sleep 600'}}}}"
        ));
        stage.set("run", stage.run("run talk --target edge --detach"));
        stage.run("wait {run}");
        stage.set("step", stage.pick("GET /runs/{run}/assignments", "/items/0/id"));
        wait_until(GLANCE, || stage.run("scaleset logs talkers 1").len() + 1 >= stage.size * 1000);
    },
    cases: || {
        vec![
            Grows.view("logs {run}"),
            Grows.local("logs {run} --json"),
            Grows.command("logs {made} --follow").given("a new run", |stage| {
                stage.set("made", stage.run("run talk --target edge --detach"));
            }),
            Grows.command("run --script talk.sh --target edge"),
            Grows.command("scaleset logs talkers 1"),
            Same.http("GET /assignments/{step}/log"),
            Same.http("GET /assignments/{step}/log?last=10000"),
            Same.page("/assignments/{step}"),
        ]
    },
};

const FILES: Scene = Scene {
    name: "files",
    counted: "kB of an artifact",
    sizes: [20, 2000, 20_000],
    set_up: |_| {},
    cases: || {
        fn new_file(stage: &mut Stage) {
            stage.hub.write("file", noise(stage.size * 1000, stage.round));
        }
        vec![
            Grows.command("artifact push image:{n} file").given("a new file", new_file),
            Grows.view("artifact get image:latest copy"),
            Grows.local("artifact get own:{n} copy").given("a push at the edge", |stage| {
                new_file(stage);
                stage.run_at_edge("artifact push own:{n} file");
                stage.run_at_edge("sync");
            }),
            Grows.command("bundle export --for edge --artifact image:latest bundle"),
            Grows.command("bundle import bundle").given("a push at the edge", |stage| {
                new_file(stage);
                stage.run_at_edge("artifact push own:{n} file");
                stage.run_at_edge("bundle export --for hub --artifact own:{n} bundle");
            }),
        ]
    },
};

const PEOPLE: Scene = Scene {
    name: "people",
    counted: "Nodes, users, secrets and artifacts",
    sizes: [3, 30, 300],
    set_up: |stage| {
        stage.hub.write("value", "a secret value");
        for n in 0..stage.size {
            let token = stage.run(&format!("invite node-{n} --site site-{n} --by-files"));
            stage.run(&format!("join {token} --request request --data node-{n}"));
            stage.run("admit request grant");
            stage.run(&format!("user add user-{n} --role operator --site site-{n}"));
            stage.run(&format!("secret set secret-{n} --site shop site-{n} < value"));
            stage.run(&format!("artifact push file-{n}:1 value"));
        }
    },
    cases: || {
        const INVITE: &str = "invite new-{n} --site new-{n}";
        const TOKEN: &[&str] = &["token add new-{n}"];
        vec![
            Grows.view("status"),
            Grows.view("nodes"),
            Grows.view("user list"),
            Grows.view("secret list"),
            Grows.view("artifact list"),
            Same.command("sync --peer edge"),
            Same.local("init --name other --data other-{n}"),
            Same.command(INVITE),
            Grows.command("invite --from nodes.csv").given("as many rows", |stage| {
                let rows = (0..stage.size).map(|n| format!("row-{}-{n},site-{n}\n", stage.round));
                stage.hub.write("nodes.csv", format!("name,site\n{}", String::from_iter(rows)));
            }),
            Same.local("join {made} --data new-{n}").after(&[INVITE]),
            Same.command("admit request grant").after(&[
                "invite new-{n} --site new-{n} --by-files",
                "join {made} --request request --data new-{n}",
            ]),
            Same.change("revoke new-{n}").after(&[INVITE, "join {made} --data new-{n}"]),
            Same.change("user add new-{n} --role viewer"),
            Same.change("user revoke new-{n}").after(&["user add new-{n} --role viewer"]),
            Same.change("secret set new-{n} --site shop < value"),
            Same.command("secret delete new-{n}").after(&["secret set new-{n} --site shop < value"]),
            Same.change("artifact push new:{n} value"),
            Same.view("console"),
            Same.view("token add new-{n}"),
            Same.view("token list"),
            Same.command("token delete new-{n}").after(TOKEN),
            Same.command("trust-clock"),
            Same.http("GET /nodes"),
            Same.http("GET /users"),
            Same.http("GET /artifacts"),
            Grows.http("GET /status"),
            Grows.http("GET /metrics"),
            Same.page("/"),
        ]
    },
};

const SITE: Scene = Scene {
    name: "site",
    counted: "Leases and instances, and a service for each ten",
    sizes: [10, 50, 500],
    set_up: |stage| {
        stage.others.push(stage.hub.mate_at("mate", "hub"));
        let (services, sleep) = (stage.size / 10, "run: exec sleep 600");
        stage.hub.apply(&documents(services, |n| format!("kind: service, name: service-{n}, {sleep}")));
        stage.hub.apply(&documents(2, |n| {
            format!("kind: scaleset, name: set-{n}, capacity: 0, instance: {{{sleep}}}")
        }));
        stage.run("scaleset scale set-0 {size}");
        for n in 0..stage.size {
            stage.run(&format!("lease acquire lease-{n} --ttl 1h"));
        }
        let count = |line, word| stage.run(line).matches(word).count();
        wait_until(GLANCE, || count("scaleset show set-0 --json", r#""running""#) == stage.size);
        wait_until(GLANCE, || count("service list --json", r#""holder": ""#) == services);
        stage.set("id", "6f1c2a9e-4b7d-4e0a-9c35-d2f8a1b7c640");
    },
    cases: || {
        const LEASED: &[&str] = &["lease acquire new-{n} --id {id}"];
        vec![
            Grows.command("lease list"),
            Same.command("lease acquire new-{n}"),
            Same.command("lease renew new-{n} --id {id}").after(LEASED),
            Same.command("lease release new-{n} --id {id}").after(LEASED),
            Same.command("lease break new-{n}").after(LEASED),
            Same.local("lease exec new-{n} -- /bin/true"),
            Grows.command("service list"),
            Same.command("service show service-0"),
            Same.command("service move service-0"),
            Same.http("POST /services/service-0/move"),
            Same.form("/services name=service-0"),
            Same.http("GET /leases"),
            Same.http("GET /services"),
            Same.page("/services"),
            Grows.command("scaleset list"),
            Grows.command("scaleset show set-0"),
            Grows.command("scaleset scale set-0 1 --plan"),
            Same.command("scaleset protect set-0 1 none"),
            Same.command("scaleset reimage set-0 --instance 2"),
            Same.command("scaleset scale set-1 1").after(&["scaleset scale set-1 0"]),
            Same.http(r#"POST /scalesets/set-1/scale {"capacity":1}"#).after(&["scaleset scale set-1 0"]),
            Same.form("/scalesets name=set-1&capacity=0").after(&["scaleset scale set-1 1"]),
            Grows.http("GET /scalesets/set-0"),
            Grows.http("GET /metrics"),
            Same.page("/scalesets?name=set-0"),
            Grows.command("scaleset deallocate set-0").after(&["scaleset start set-0"]),
        ]
    },
};
