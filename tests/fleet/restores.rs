//! Backups, folders that are copied back by hand, and clones.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::disks::chain;
use crate::harness::{NOTE, Node, Sandbox, assert_holds, becomes, eventually, noise};

/// Its disk dies, and a new one gets the backup.
fn restore(node: &mut Node, file: &str) {
    node.kill();
    fs::remove_dir_all(&node.data).unwrap();
    node.ok(&format!("restore {file}"));
}

#[test]
fn an_edge_that_is_set_back_in_any_way_holds_its_work_until_it_has_synced_and_repeats_none() {
    let ways: [fn(&Sandbox, &mut Node); 3] = [
        |_, edge| restore(edge, "edge.bak"),
        |sandbox, _| sandbox.copy("old", "edge"),
        // As rsync would, which leaves the unchanged keys alone.
        |sandbox, edge| {
            outstation::store::discard_tables(&edge.data).unwrap();
            sandbox.copy("old/journal", "edge/journal");
        },
    ];
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&format!("{}\n---\n{{kind: task, name: new, run: 'true'}}", chain()));
    for (round, set_back) in ways.into_iter().enumerate() {
        let _ = fs::remove_file(sandbox.path("released"));
        let run = hub.submit("w --target edge");
        becomes(|| sandbox.ran().len(), 2 * round + 1);
        edge.ok("backup edge.bak");
        edge.agent().freeze();
        sandbox.copy("edge", "old");
        edge.agent().thaw();
        sandbox.release();
        assert_eq!(hub.wait(&run), "completed");

        edge.link().cut();
        edge.stop();
        set_back(&sandbox, &mut edge);
        edge.start();
        edge.await_alarms(&["restored"]);
        edge.ok("run new");
        assert_holds(edge.ok(&format!("why {run}")), "was restored");

        edge.link().heal();
        edge.sync();
        edge.await_alarms(&[]);
        assert_eq!(edge.wait(&run), "completed");
        assert_eq!(sandbox.ran(), ["first", "second"].repeat(round + 1));
    }
    hub.await_alarms(&[]);
}

#[test]
fn a_restored_hub_has_its_root_key_and_artifacts_refills_from_edges_and_honours_no_old_token() {
    let sandbox = Sandbox::new();
    let (mut hub, _edge) = sandbox.pair();
    sandbox.write("image", noise(1, 300_000));
    hub.ok("artifact push image:1 image");
    let token = hub.ok("invite late --site late");
    assert_eq!(hub.json("backup hub.bak")["root_key"], true);
    assert_eq!(fs::metadata(sandbox.path("hub.bak")).unwrap().permissions().mode() & 0o777, 0o600);

    let mut late = sandbox.folder("late");
    late.ok(&format!("join {token}"));
    late.start();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    let run = hub.submit("t --target late");
    assert_eq!(hub.wait(&run), "completed");
    late.ok("lease acquire once --ttl 1h");
    late.stop();

    restore(&mut hub, "hub.bak");
    hub.start();
    sandbox.folder("thief").run(&format!("join {token}")).fails(1, "expired");
    late.start();
    late.sync();
    hub.await_alarms(&[]);
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["t"]);
    // The site's group was not founded a second time.
    late.run("lease acquire once").exits(1);
    hub.ok("artifact get image:1 again");
    sandbox.assert_same("image", "again");
    sandbox.folder("second").ok(&format!("join {}", hub.ok("invite second --site second --role hub")));
}

#[test]
fn a_restored_nodes_services_clients_and_instances_get_their_files_again() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    sandbox.write("note.sh", "echo $1 >> $TMPDIR/ran");
    hub.apply(
        "{kind: service, name: s, files: [note.sh], run: sh note.sh service && exec sleep 1000}
---
{kind: client, name: c, service: s, files: [note.sh], attach: sh note.sh client}
---
{kind: scaleset, name: w, capacity: 1, instance: {files: [note.sh], run: sh note.sh instance && exec sleep 1000}}",
    );
    let noted = || sandbox.ran().into_iter().collect::<std::collections::BTreeSet<_>>().len();
    becomes(noted, 3);
    hub.ok("backup hub.bak");
    let runner = hub.runner();
    hub.kill();
    runner.signal(rustix::process::Signal::TERM);
    eventually("its jobs have ended", || !runner.is_alive());
    fs::remove_file(sandbox.path("ran")).unwrap();
    restore(&mut hub, "hub.bak");
    hub.set_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u128(7));
    hub.start();
    becomes(noted, 3);
}

#[test]
fn sites_finish_a_run_whose_plan_the_only_hub_has_lost_and_take_its_definitions_again() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let edges = ["a", "b"].map(|name| hub.edge(name));
    let define = |hub: &Node, shelf: &str| {
        hub.apply(&format!(
            "{{kind: target, name: till, type: till, node: a, properties: {{shelf: {shelf}}}}}"
        ));
    };
    hub.apply(&chain());
    define(&hub, "first");
    hub.ok("backup hub.bak");
    ["second", "third"].into_iter().for_each(|shelf| define(&hub, shelf));
    let run = hub.submit("w --target a --target b");
    becomes(|| sandbox.ran(), ["first"; 2]);

    restore(&mut hub, "hub.bak");
    hub.start();
    edges.iter().for_each(Node::sync);
    hub.await_alarms(&["conflict"]);
    define(&hub, "first");
    hub.await_alarms(&[]);
    edges[0].sync();
    assert_holds(edges[0].json("get target till"), "first");

    sandbox.release();
    edges.iter().for_each(|edge| assert_eq!(edge.wait(&run), "completed"));
}

#[test]
fn a_node_with_no_peers_goes_on_at_once_unless_it_has_unfinished_work() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_clock().started();
    hub.apply(&chain());
    hub.apply(&format!(
        "{{kind: task, name: yearly, run: {NOTE}}}\n---\n{{kind: schedule, name: s, cron: 0 0 1 1 *, workflow: yearly, target: hub}}"
    ));
    hub.stop();
    hub.ok("backup idle.bak");
    hub.start();
    let [resumed, cancelled] = [(); 2].map(|()| hub.submit("w"));
    becomes(|| sandbox.ran(), ["first"]);
    hub.ok("backup busy.bak");
    sandbox.release();
    hub.wait(&cancelled);
    fs::remove_file(sandbox.path("ran")).unwrap();

    // The schedule's time has passed since, and it may have fired.
    hub.shift_clock(jiff::SignedDuration::from_hours(400 * 24));
    restore(&mut hub, "idle.bak");
    hub.start();
    assert_eq!((hub.alarms(), hub.column("runs", "id")), (vec![], vec![]));

    restore(&mut hub, "busy.bak");
    for _ in 0..2 {
        hub.kill();
        hub.start();
        assert_holds(hub.alarms().concat(), "No other node knows");
    }
    hub.ok(&format!("cancel {cancelled}"));
    assert_eq!(hub.wait(&cancelled), "cancelled");
    assert!(sandbox.ran().is_empty());
    hub.ok(&format!("resume {resumed}"));
    assert_eq!(hub.wait(&resumed), "completed");
    hub.await_alarms(&[]);
    assert_eq!(sandbox.ran(), ["first", "second"]);
}

#[test]
fn two_restored_mates_do_not_vouch_for_each_other() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let mut mates = ["a", "b"].map(|name| hub.enrol_behind(name, "--site shop", &hub));
    [0, 1, 0].into_iter().for_each(|mate| mates[mate].sync());
    hub.stop();
    for mate in &mut mates {
        mate.ok("backup mate.bak");
        mate.stop();
        mate.ok("restore mate.bak --replace");
    }
    mates.iter_mut().for_each(Node::start);
    mates[0].ok("sync --peer b");
    assert!(mates.iter().all(|mate| mate.alarms().concat().contains("restored: ")));
    mates[0].ok("trust-data");
    eventually("the other believes it", || !mates[1].alarms().concat().contains("restored: "));
}

#[test]
fn a_bad_backup_changes_nothing_and_no_node_is_overwritten_unasked() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.ok("backup good");
    hub.apply("{kind: task, name: later, run: 'true'}");
    hub.run("restore good").fails(1, "already holds the node `hub`");
    hub.run("restore good --replace").fails(1, "is running");
    hub.run("backup hub/keys.json").fails(1, "is not a backup");
    hub.stop();
    eventually("the runner has left", || sandbox.processes().is_empty());

    let (good, before) = (fs::read(sandbox.path("good")).unwrap(), sandbox.contents("hub"));
    let places = || (0..8).map(|eighth| eighth * good.len() / 8).chain([9, 13, good.len() - 1]);
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let bad = places().flat_map(|at| [good[..at].to_vec(), flipped(at)]);
    for bytes in bad.chain([[&good[..], b"more"].concat()]) {
        sandbox.write("bad", bytes);
        hub.run("restore bad --replace").fails(2, "nothing was changed");
    }
    sandbox.folder("new").run("restore bad").exits(2);
    assert!(sandbox.contents("hub") == before && !sandbox.path("new").exists());

    let replaced = hub.json("restore good --replace")["replaced"].as_str().unwrap().to_owned();
    hub.start();
    assert!(hub.column("get tasks", "name").is_empty());
    hub.stop();
    assert_eq!(sandbox.folder(&replaced).started().column("get tasks", "name"), ["later"]);
}

#[test]
fn backups_of_a_busy_node_hold_all_that_was_acknowledged_before_them() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let steps = (0..300).map(|n| format!("{{name: s{n}, run: 'true'}}")).collect::<Vec<_>>().join(", ");
    hub.apply(&format!("{{kind: workflow, name: w, overlap: allow, steps: [{steps}]}}"));
    let runs = [0, 1, 2].map(|n| (hub.submit("w"), hub.ok(&format!("backup {n}.bak"))).0);
    for n in 0..3 {
        let copy = sandbox.folder(&format!("copy{n}"));
        copy.ok(&format!("restore {n}.bak"));
        sandbox.write(&format!("copy{n}/node.toml"), "");
        assert_eq!(copy.started().column("runs", "id"), runs[..=n]);
    }
}

#[test]
fn a_clone_is_reported_everywhere_starts_nothing_and_one_command_makes_it_a_node() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    edge.agent().freeze();
    sandbox.copy("edge", "copy");
    edge.agent().thaw();
    let copy = sandbox.folder("copy").started();
    [&hub, &edge, &copy].into_iter().for_each(|node| node.await_alarms(&["clone"]));
    assert_holds(edge.alarms().concat(), "this is the original");

    let run = hub.submit("t --target edge");
    assert_eq!(hub.wait(&run), "completed");
    copy.await_state(&run, "t", "completed");
    copy.run("rejoin nonsense").exits(2);
    assert_eq!(copy.json("status")["node"], "edge");

    copy.ok(&format!("rejoin {}", hub.ok("invite other --site other")));
    assert_eq!(copy.json("status")["node"], "other");
    [&hub, &edge, &copy].into_iter().for_each(|node| node.await_alarms(&[]));
    hub.ok("run t --target other");
    assert_eq!(sandbox.ran(), ["t"; 2]);
}

#[test]
fn two_boots_of_one_disk_image_are_reported_although_neither_can_tell_that_it_is_a_copy() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    edge.stop();
    // The copy shares the original's keys.json, and so its imprint, as on an image of the whole disk.
    sandbox.copy("edge", "copy");
    fs::remove_file(sandbox.path("copy/keys.json")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("edge/keys.json"), sandbox.path("copy/keys.json")).unwrap();
    let journal = sandbox.path("copy/journal/00000000.log");
    fs::write(&journal, fs::read(&journal).unwrap()).unwrap();
    edge.start();
    let mut copy = sandbox.folder("copy").started();
    [&hub, &edge, &copy].into_iter().for_each(|node| node.await_alarms(&["clone"]));
    assert_holds(hub.alarms().concat(), "neither starts work");

    copy.stop();
    copy.ok(&format!("rejoin {}", hub.ok("invite other --site other")));
    edge.ok("trust-data");
    [&hub, &edge, &copy.started()].into_iter().for_each(|node| node.await_alarms(&[]));
}

#[test]
fn a_revoked_node_rejoins_under_its_name_as_doctor_says_and_keeps_no_token() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let edge = hub.enrol("edge").with_setting("http = '127.0.0.1:0'").started();
    edge.sync();
    edge.ok("token add deploy");
    let token = hub.ok("invite edge --replaces edge");
    eventually("doctor names the remedy", || edge.run("doctor").out.contains("rejoin TOKEN"));

    assert_holds(edge.ok(&format!("rejoin {token}")), "replaced-1");
    assert!(edge.column("token list", "name").is_empty());
    edge.sync();
}
