//! What each role may do, and where.

use super::{asking, fleet, shop};
use crate::harness::{Sandbox, assert_holds};

#[test]
fn each_role_may_do_what_the_ones_below_it_may_and_no_more() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&asking(""));
    sandbox.write("script.sh", "true");
    let roles = ["viewer", "approver", "operator", "admin"];
    let users = roles.map(|role| hub.user(role, &format!("--role {role}"), &hub));
    let run = hub.submit("w");
    let approve = format!("approve {}", hub.await_state(&run, "confirm", "awaiting_approval"));
    let commands = [
        (0, "get workflow w"),
        (0, "audit"),
        (1, &approve),
        (2, "run w --detach"),
        (2, "disable workflow w"),
        (2, "lease acquire l"),
        (2, "sync"),
        (3, "run --script script.sh"),
        (3, "apply applied.yaml"),
        (3, "artifact push a:1 script.sh"),
        (3, "delete workflow w"),
        (3, "invite new --site new"),
        (3, "user add bo --role viewer"),
    ];
    for (least, line) in commands {
        if least > 0 {
            users[least - 1].run(line).fails(1, "this needs");
        }
        users[least].ok(line);
    }
}

#[test]
fn a_user_of_one_site_neither_sees_nor_commands_another_at_a_hub() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let (north, south) = (shop(&hub, "north"), shop(&hub, "south"));
    hub.apply(&format!(
        "{}
---
{{kind: task, name: say, run: echo $OUTSTATION_TARGET}}
---
{{kind: target, name: north-till, type: till, node: north}}
---
{{kind: target, name: south-till, type: till, node: south}}
---
{{kind: group, name: tills, members: [north-till, south-till]}}
---
{{kind: schedule, name: southern, cron: 0 0 1 1 *, workflow: say, target: south-till}}
---
{{kind: scaleset, name: north-pool, site: north, mode: flexible, capacity: 0, instance: {{run: sleep 600}}}}
---
{{kind: service, name: south-share, site: south, run: sleep 600}}
---
{{kind: scaleset, name: south-pool, site: south, capacity: 0, instance: {{run: sleep 600}}}}",
        asking("")
    ));
    south.apply("{kind: task, name: south-only, run: 'true'}");
    south.ok("artifact push south-image:1 applied.yaml");
    hub.ok("artifact push image:1 applied.yaml");
    south.sync();
    hub.user("south-manager", "--role viewer --site south", &hub);
    let ana = hub.user("ana", "--role admin --site north --site head-office", &hub);
    let [theirs, at_hub, said] =
        ["say --target south-till", "say", "say --group tills"].map(|it| hub.submit(it));
    let shared = hub.submit("w --group tills");
    let [own_question, their_question] = ["north", "south"]
        .map(|site| hub.await_state(&shared, &format!("confirm@{site}-till"), "awaiting_approval"));
    assert_eq!([&theirs, &at_hub, &said].map(|run| hub.wait(run)), ["completed"; 3]);

    let kinds =
        ["target", "group", "task", "schedule", "service", "scaleset"].map(|kind| format!("get {kind}"));
    let of_runs = [format!("show {shared}"), format!("why {shared}"), format!("logs {said}")];
    let lists = [
        "status",
        "nodes",
        "approvals",
        "audit",
        "user list",
        "service list",
        "scaleset list",
        "artifact list",
        "sync",
    ];
    for line in kinds.iter().chain(&of_runs).map(String::as_str).chain(lists) {
        assert_holds(hub.json(line), "south");
        let seen = ana.json(line).to_string();
        assert!(!seen.contains("south"), "`{line}` shows {seen}");
    }
    assert_eq!(ana.column("runs", "id"), [&*said, &*shared]);
    assert_eq!(ana.ok(&format!("logs {said}")), "north-till");
    assert!(!ana.run("get target south-til").exits(1).err.contains("did you mean"));

    let unknown = [
        "get target south-till",
        "why south",
        "run say --target south-till",
        "run south-only --target north",
    ];
    for line in unknown.into_iter().chain([
        "disable service south-share",
        "scaleset scale south-pool 1",
        "artifact get south-image:1 f",
        "scaleset add north-pool --image south-image:1",
    ]) {
        ana.run(line).fails(1, "there is no");
    }
    for line in [format!("logs {theirs}"), format!("show {at_hub}"), format!("approve {their_question}")] {
        ana.run(&line).fails(1, "this node knows no");
    }
    // The hub stands at one of her sites, and is not hers for that.
    let wider = ["run say", "apply applied.yaml", "disable task say", "disable group tills", "lease list"];
    for line in wider.into_iter().chain([&*format!("cancel {shared}"), "bundle export --for south b"]) {
        ana.run(line).fails(1, "more than the sites of ana");
    }
    ana.run("user add bo --role viewer --site north").fails(1, "an admin of the whole fleet");
    sandbox.user("ana", &south).run("status").fails(1, "ana has no rights at the site south");

    ana.ok(&format!("approve {own_question}"));
    let own = ana.submit("say --group tills");
    assert_eq!(hub.assignments(&own).len(), 1);
    assert_eq!(ana.wait(&own), "completed");
    ana.ok("artifact get image:latest f");
    ana.ok("disable target north-till");
    assert_eq!(ana.column("audit", "action"), ["approve", "run", "disable"]);
    sandbox.user("ana", &north).apply("{kind: task, name: local, run: 'true'}");
}

#[test]
fn an_approval_takes_only_its_roles_and_can_need_a_second_person() {
    let sandbox = Sandbox::new();
    let (hub, edge) = fleet(&sandbox);
    hub.apply(&asking("by: [operator], second_person: true"));
    let [ana, bo] = ["ana", "bo"].map(|name| hub.user(name, "--role operator", &hub));
    let run = ana.submit("w --target edge");
    let approve = format!("approve {}", hub.await_state(&run, "confirm", "awaiting_approval"));

    hub.user("cy", "--role approver", &hub).run(&approve).fails(1, "cy has the role approver, which may not");
    for starter in [ana, sandbox.user("ana", &edge)] {
        starter.run(&approve).fails(1, "ana started the run");
    }
    edge.run(&approve).fails(1, "a second person must approve");
    hub.run("run ./applied.yaml").fails(2, "a file runs with no users");
    bo.ok(&approve);
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(hub.assignment(&run, "confirm")["reason"], "approved by bo at hub");
}
