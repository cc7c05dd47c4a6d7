//! Stolen and dead boxes.

use serde_json::json;

use crate::harness::{HOLD, NOTE, Node, Sandbox, Site, assert_holds, becomes, eventually, own_address};

fn tasks(node: &Node) -> Vec<String> {
    node.column("get tasks", "name")
}

#[test]
fn a_revoked_edge_is_cut_off_at_once_and_gets_nothing_more() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    edge.run("revoke hub").fails(1, "only the hub that founded the fleet");
    hub.run("revoke hub").fails(1, "cannot revoke itself");
    hub.run("revoke egde").fails(1, "did you mean `edge`");
    assert_eq!(hub.json("revoke edge")["revoked"], "edge");
    hub.ok("revoke edge");

    becomes(|| edge.json("status")["peers"][0]["connected"].take(), false);
    hub.apply("{kind: task, name: later, run: 'true'}");
    edge.apply("{kind: task, name: loot, run: 'true'}");
    eventually("the edge is told why", || edge.ok("status").contains("has been revoked"));
    hub.run("bundle export --for edge late.bundle").fails(1, "no other node named");
    edge.ok("bundle export --for hub loot.bundle");
    hub.run("bundle import loot.bundle").fails(1, "has been revoked");
    assert_eq!((tasks(&hub), tasks(&edge)), (vec!["later".to_owned()], vec!["loot".to_owned()]));
    assert_eq!(hub.column("nodes", "name"), ["hub"]);
}

#[test]
fn a_bundle_undoes_what_a_stolen_mate_did_and_puts_it_out_of_the_group() {
    let mut site = Site::of_three();
    let (thief, sandbox) = (site.leader(0), site.sandbox.clone());
    let (first, second) = ((thief + 1) % 3, (thief + 2) % 3);
    site.nodes[thief].apply("{kind: task, name: honest, run: 'true'}");
    site.nodes[thief].sync();
    // From now on the site hears only by bundle.
    site.hub.stop();
    sandbox.write("hub/node.toml", "");
    site.hub.start();
    site.nodes[thief].apply("{kind: task, name: loot, run: echo $$ > $TMPDIR/pid; exec sleep 600}");
    site.nodes[thief].submit(&format!("loot --target n{first}"));
    let (job, agent) = (sandbox.pids("pid", 1)[0], site.nodes[first].agent());

    site.hub.ok(&format!("revoke n{thief}"));
    site.hub.ok(&format!("bundle export --for n{first} out.bundle"));
    site.nodes[first].ok("bundle import out.bundle");
    eventually("the thief's job has ended", || !job.is_alive());
    for node in [first, second].map(|index| &site.nodes[index]) {
        becomes(|| tasks(node), ["honest"]);
        let group = || ["voters", "learners"].map(|field| node.json("status")[field].to_string()).concat();
        eventually("the thief has left the group", || !group().contains(&format!("n{thief}")));
        assert_eq!((node.json("runs"), node.alarms()), (json!([]), vec![]));
    }
    assert!(agent.is_alive());
    site.nodes[second].ok("lease exec door -- true");

    site.cut_power(first);
    site.nodes[first].start();
    assert_eq!(
        (tasks(&site.nodes[first]), site.nodes[first].json("runs")),
        (vec!["honest".to_owned()], json!([]))
    );
    site.nodes[first].stop();
    site.nodes[first].start();
    site.nodes[first].ok("run honest");
}

#[test]
fn a_new_box_takes_over_the_targets_work_and_services_of_a_dead_one() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&format!(
        "{{kind: target, name: till, type: till, node: edge}}\n---
{{kind: service, name: share, site: edge, run: exec sleep 600, lease: {{ttl: 1s}}}}\n---
{{kind: workflow, name: w, steps: [{{name: one, run: {NOTE}}}, {{name: two, run: {NOTE}; {HOLD}, needs: [one]}},
  {{name: three, run: {NOTE}, needs: [two]}}]}}"
    ));
    let run = hub.submit("w --target till");
    hub.await_state(&run, "two", "running");
    becomes(|| sandbox.ran(), ["one", "two"]);
    becomes(|| hub.json("service show share")["holder"].take(), "edge");
    let fence = hub.json("service show share")["fence"].as_u64();
    edge.kill();

    hub.run("invite new --site elsewhere --replaces edge").fails(1, "so must be the node in its place");
    let (token, new) = (hub.ok("invite new --site edge --replaces edge"), sandbox.folder("new"));
    assert_eq!(hub.wait(&run), "failed");
    assert_holds(&hub.assignment(&run, "two")["reason"], "revoked or replaced");
    new.ok(&format!("join {token}"));
    let new = new.started();
    new.await_state(&run, "two", "interrupted");
    sandbox.release();
    hub.ok(&format!("retry {run}"));
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["one", "two", "two", "three"]);
    assert_eq!(["one", "two"].map(|step| hub.assignment(&run, step)["node"].take()), ["edge", "new"]);
    assert_eq!(hub.json("run w --target till --plan")["assignments"][0]["node"], "new");
    becomes(|| new.json("service show share")["holder"].take(), "new");
    assert!(new.json("service show share")["fence"].as_u64() > fence);
    assert_eq!(hub.column("nodes", "name"), ["hub", "new"]);
}

#[test]
fn a_new_box_of_the_same_name_gets_the_dead_ones_vote() {
    let mut site = Site::of_three();
    site.cut_power(0);
    std::fs::remove_dir_all(&site.nodes[0].data).unwrap();
    let (token, new) = (site.hub.ok("invite n0 --replaces n0"), site.sandbox.folder("n0"));
    becomes(|| site.nodes[1].json("status")["voters"].as_array().unwrap().len(), 1);
    new.ok(&format!("join {token} --listen {}", own_address()));
    site.nodes[0] = new.started();
    site.await_voters(3);
    site.cut_power(1);
    site.nodes[0].ok("lease exec door -- true");
}
