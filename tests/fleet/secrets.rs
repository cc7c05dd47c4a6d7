//! Secrets: who gets them, and where they never show. Jobs prove that they have one by noting it in upper case.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use memchr::memmem;
use serde_json::json;

use crate::harness::{HOLD, Node, Running, Sandbox, assert_holds, becomes, eventually};

const VALUE: &str = "correct-horse-battery-staple";
const PROVE: &str = "echo $OUTSTATION_SECRET_TILL_PW | tr a-z A-Z >> $TMPDIR/ran";

fn task() -> String {
    format!("{{kind: task, name: t, run: {PROVE}, secrets: [till-pw], retry: {{attempts: 1}}}}")
}

/// Its exit status, and all that it prints.
fn try_set(node: &Node, sites: &str, value: &[u8]) -> (i32, String) {
    feed(node, &format!("secret set till-pw --site {sites}"), value)
}

fn feed(node: &Node, line: &str, value: &[u8]) -> (i32, String) {
    let mut command = node.command(line);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(value);
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn set(node: &Node, sites: &str, value: &str) -> String {
    let (status, printed) = try_set(node, sites, format!("{value}\n").as_bytes());
    assert_eq!(status, 0, "{printed}");
    printed
}

/// The value that a new job on this node gets.
#[track_caller]
fn value_at(node: &Node, sandbox: &Sandbox) -> String {
    node.ok("run t");
    sandbox.ran().pop().unwrap().to_lowercase()
}

/// In any file, compressed or not, and in any command line.
#[track_caller]
fn assert_nowhere(sandbox: &Sandbox, value: &str) {
    let files =
        walkdir::WalkDir::new(sandbox.root()).into_iter().flatten().filter(|it| it.file_type().is_file());
    let lines = sandbox.processes().into_iter().map(|it| format!("/proc/{}/cmdline", it.id()).into());
    for path in files.map(walkdir::DirEntry::into_path).chain(lines) {
        let bytes = fs::read(&path).unwrap_or_default();
        let mut expanded = Vec::new();
        for start in memmem::find_iter(&bytes, b"\x28\xb5\x2f\xfd") {
            let _ = zstd::Decoder::with_buffer(&bytes[start..])
                .unwrap()
                .single_frame()
                .read_to_end(&mut expanded);
        }
        for half in [&value[..value.len() / 2], &value[value.len() / 2..]] {
            let holds = |bytes: &Vec<u8>| memmem::find(bytes, half.as_bytes()).is_some();
            assert!(!holds(&bytes) && !holds(&expanded), "{} holds {half}", path.display());
        }
    }
}

const CARELESS: &str = r#"
kind: workflow
name: careless
steps:
  - name: tell
    secrets: [till-pw]
    run: |
      PROVE; V=$OUTSTATION_SECRET_TILL_PW
      printf 'one %s' "${V%-staple}"
      HOLD
      printf -- '-staple two\n'
      echo "$V" > left; echo "pw=<$V>" > $OUTSTATION_OUTPUT
  - name: flood
    secrets: [till-pw]
    on_failure: continue
    retry: {attempts: 1}
    run: for i in $(seq 2000); do echo $OUTSTATION_SECRET_TILL_PW; done; exit 3
  - name: stumble
    needs: [tell]
    run: echo "got $OUTSTATION_OUTPUT_TELL_PW [$OUTSTATION_SECRET_TILL_PW] $(cat left)"; rm left; outstation context
  - name: ask
    secrets: [till-pw]
    needs: [stumble, flood]
    run: outstation ask "Is $OUTSTATION_SECRET_TILL_PW right?" --approve-label $OUTSTATION_SECRET_TILL_PW
"#;

#[test]
fn a_run_waits_for_its_secret_which_then_shows_in_no_file_log_or_reply() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_env("OUTSTATION_LOG", "trace").started();
    let mut edge =
        hub.enrol("edge").with_env("OUTSTATION_LOG", "trace").with_setting("output_bytes = 4099").started();
    hub.apply(&CARELESS.replace("PROVE", PROVE).replace("HOLD", HOLD));
    let run = hub.submit("careless --target edge");
    edge.sync();
    for node in [&hub, &edge] {
        assert_holds(node.ok(&format!("why {run}")), "`outstation secret set till-pw --site edge`");
        let shown = node.assignment(&run, "stumble");
        assert_eq!(shown["state"], "pending");
        assert_holds(&shown["reason"], "waits for the secret `till-pw`");
    }

    assert_holds(set(&hub, "edge", VALUE), "created at site edge, for edge");
    let tell = hub.await_state(&run, "tell", "running");
    let mut following = hub.spawn(&format!("logs {tell} --follow"));
    following.await_output("one ");
    assert_nowhere(&sandbox, VALUE);
    sandbox.release();
    assert_holds(following.finish().out, "one *** two");
    hub.await_state(&run, "ask", "awaiting_approval");
    assert_eq!(sandbox.ran(), [VALUE.to_uppercase()]);

    let logs = format!("logs {run}");
    let lines =
        [&logs, &format!("show {run} --json"), "approvals --json", "secret list --json", "status --json"];
    let replies = lines.map(|line| hub.ok(line)).concat();
    for part in ["got <***> [] ***", "bytes dropped", "Is *** right?"] {
        assert_holds(&replies, part);
    }
    sandbox.write("replies", replies);
    hub.ok("bundle export --for edge down --all");
    edge.ok(&format!("bundle export --for hub up --all --logs {run}"));
    hub.stop();
    edge.stop();
    assert_nowhere(&sandbox, VALUE);
}

#[test]
fn it_is_sealed_to_hubs_and_the_sites_edges_as_they_join_and_to_no_other() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&task());
    assert_holds(set(&hub, "shop", VALUE), "where no hub or edge has joined yet");
    let seats = [
        ("till", "--site shop"),
        ("van", "--site shop --role relay"),
        ("pi", "--site shop --role witness"),
        ("far", "--site elsewhere"),
        ("spare", "--site head-office --role hub"),
    ];
    let nodes = seats.map(|(name, seat)| hub.enrol_behind(name, seat, &hub));
    nodes.iter().for_each(Node::sync);
    let [till, van, _, far, spare] = &nodes;
    assert_eq!(hub.json("secret list")[0]["sealed_to"], json!(["hub", "spare", "till"]));
    assert_eq!(value_at(till, &sandbox), VALUE);
    assert_eq!(far.json("secret list"), json!([]));
    for (node, why) in
        [("pi", "a witness gets none"), ("far", "--site elsewhere"), ("hub", "--site head-office")]
    {
        assert_holds(hub.ok(&format!("why {}", hub.submit(&format!("t --target {node}")))), why);
    }
    for (node, why) in [(far, "no say in the secrets of the site `shop`"), (van, "commands nothing")] {
        assert_holds(try_set(node, "shop", b"mine").1, why);
    }

    // A hub that has never seen the value gives it to a node that the first has never heard of.
    drop(hub);
    let late = spare.enrol_behind("late", "--site shop", spare);
    late.sync();
    assert_eq!(value_at(&late, &sandbox), VALUE);
}

#[test]
fn it_comes_in_a_bundle_and_outlasts_pruning_and_a_reboot_with_no_peer() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting("keep = '400ms'").started();
    let edge = hub.enrol("edge").with_setting("keep = '400ms'");
    edge.link().cut();
    let mut edge = edge.started();
    hub.apply(&task());
    set(&hub, "edge", VALUE);
    // What replaces these comes after it, so it is under the floor, and has to be written again.
    for value in ["one", "two", "three"] {
        assert_eq!(feed(&hub, "secret set other --site edge", value.as_bytes()).0, 0);
    }
    let run = hub.submit("t");
    hub.ok(&format!("cancel {run}"));
    becomes(|| hub.column("runs", "id").len(), 0);
    hub.ok("bundle export --for edge stick");
    edge.ok("bundle import stick");
    assert_eq!(value_at(&edge, &sandbox), VALUE);
    drop(hub);

    edge.stop();
    edge.start();
    assert_eq!(value_at(&edge, &sandbox), VALUE);
    edge.kill();
    edge.set_env("OUTSTATION_TEST_BOOT_ID", uuid::Uuid::from_u128(1));
    edge.start();
    assert_eq!(value_at(&edge, &sandbox), VALUE);
    assert_nowhere(&sandbox, VALUE);
}

#[test]
fn an_edges_value_holds_for_edges_alone_and_a_deleted_one_holds_work() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let edge = hub.enrol_behind("edge", "--site head-office", &hub);
    hub.apply(&task());
    set(&hub, "head-office", "central");
    assert_holds(set(&hub, "head-office", "central"), "unchanged");
    edge.sync();
    set(&edge, "head-office", "local");
    edge.sync();
    assert_eq!([value_at(&hub, &sandbox), value_at(&edge, &sandbox)], ["central", "local"]);
    assert_eq!(hub.column("secret list", "only_for"), ["edge", "hub"]);
    edge.ok("secret delete till-pw");
    assert_eq!(edge.json("secret list"), json!([]));
    assert_holds(set(&hub, "head-office", "central"), "updated");
    edge.sync();
    assert_eq!(value_at(&edge, &sandbox), "central");

    let steps = format!("[{{name: a, run: {HOLD}}}, {{name: b, task: t, needs: [a]}}]");
    hub.apply(&format!("{{kind: workflow, name: w, steps: {steps}}}"));
    let run = hub.submit("w");
    hub.await_state(&run, "a", "running");
    hub.run("secret delete till-pv").fails(1, "did you mean `till-pw`?");
    hub.ok("secret delete till-pw");
    sandbox.release();
    hub.await_state(&run, "b", "ready");
    assert_holds(&hub.assignment(&run, "b")["reason"], "waits for the secret `till-pw`");
    assert_eq!(hub.json("secret list"), json!([]));
    let long = vec![b'x'; 70_000];
    for (value, why) in
        [(&b"\n"[..], "cannot be empty"), (b"a\0b", "base64"), (b"\xff", "base64"), (&long, "at most")]
    {
        let (status, printed) = try_set(&hub, "head-office", value);
        assert!(status == 2 && printed.contains(why), "{printed}");
    }
    set(&hub, "head-office", "again");
    assert_eq!((hub.wait(&run).as_str(), sandbox.ran().pop().unwrap().as_str()), ("completed", "AGAIN"));
}

#[test]
fn services_clients_and_scale_sets_wait_for_it_and_get_it() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let prove = |who: &str| {
        format!("echo $OUTSTATION_SECRET_TILL_PW; {}", PROVE.replace("echo", &format!("echo {who}")))
    };
    let [service, client, instance, create, metric] =
        ["service", "client", "instance", "create", "metric"].map(prove);
    hub.apply(&format!(
        "- {{kind: service, name: s, run: {service}; exec sleep 600, secrets: till-pw}}
- {{kind: client, name: c, service: s, attach: {client}; exit 1, secrets: till-pw}}
- {{kind: scaleset, name: p, capacity: 1, instance: {{run: {instance}; exec sleep 600, secrets: till-pw}}}}
- kind: scaleset
  name: v
  provider: {{create: {create}, delete: 'true', secrets: till-pw}}
  autoscale: {{min: 1, max: 1, every: 100ms, cooldown: 0s, rules: [{{metric: {metric}, above: 1}}], secrets: till-pw}}"
    ));
    let waiting = || hub.alarms().iter().filter(|it| it.contains("waits for the secret `till-pw`")).count();
    becomes(waiting, 4);
    assert!(sandbox.ran().is_empty());
    set(&hub, "head-office", VALUE);
    for who in ["SERVICE", "CLIENT", "INSTANCE", "CREATE", "METRIC"] {
        eventually(who, || sandbox.ran().contains(&format!("{who} {}", VALUE.to_uppercase())));
    }
    eventually("the client's failure shows", || hub.alarms().concat().contains("exited with status 1 (***)"));
    assert_nowhere(&sandbox, VALUE);
}

#[test]
fn a_file_takes_it_from_the_environment_and_keeps_no_copy() {
    let sandbox = Sandbox::new();
    let steps = "[{name: a, task: t}, {name: b, run: 'echo \"[$OUTSTATION_SECRET_TILL_PW]\" >> $TMPDIR/ran', needs: a}]";
    sandbox.write("w.yaml", format!("- {}\n- {{kind: workflow, name: w, steps: {steps}}}", task()));
    sandbox.run("run w.yaml").fails(2, "from OUTSTATION_SECRET_TILL_PW, which is not set");
    sandbox.run("run w.yaml --plan").exits(0);
    let mut command = sandbox.command("run w.yaml");
    command.env("OUTSTATION_SECRET_TILL_PW", VALUE);
    Running::start(command).finish().exits(0);
    assert_eq!(sandbox.ran(), [VALUE.to_uppercase(), "[]".to_owned()]);
    assert_nowhere(&sandbox, VALUE);
}

#[test]
fn only_an_admin_of_its_site_sets_it_and_the_audit_has_all_but_the_value() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let [operator, admin] =
        [("olga", "--role operator"), ("ada", "--role admin --site shop --site head-office")]
            .map(|(name, role)| hub.user(name, role, &hub));
    assert_holds(try_set(&operator, "shop", b"x").1, "this needs the role admin");
    set(&hub, "depot", "the depot's");
    for beyond in ["shop depot", "head-office"] {
        assert_eq!(try_set(&admin, beyond, b"x").0, 1);
    }
    admin.run("secret delete till-pw").exits(1);
    set(&admin, "shop", VALUE);
    assert_eq!(admin.column("secret list", "site"), ["shop"]);
    admin.ok("secret delete till-pw --site shop");
    assert_eq!(operator.column("secret list", "site"), ["depot"]);
    assert_eq!(hub.column("audit --user ada", "subject"), ["till-pw at shop"; 2]);
    assert_nowhere(&sandbox, VALUE);
}

#[test]
fn a_revoked_node_gets_no_new_value_and_those_that_it_had_are_named_until_they_are_changed() {
    let sandbox = Sandbox::new();
    let (mut hub, stolen) = sandbox.pair();
    hub.apply(&task());
    set(&hub, "edge depot", VALUE);
    set(&hub, "elsewhere", "another");
    stolen.sync();
    stolen.link().cut();
    assert_holds(hub.ok("revoke edge"), "outstation secret set till-pw --site depot edge");
    let exposed =
        |hub: &Node| hub.alarms().into_iter().filter(|it| it.starts_with("exposed")).collect::<String>();
    assert_holds(exposed(&hub), "known to the revoked edge");

    // The value at the depot is still the one that the thief has.
    set(&hub, "edge", "new");
    assert_eq!(hub.json("secret list")[1]["sealed_to"], json!(["hub"]));
    hub.stop();
    hub.start();
    assert_holds(exposed(&hub), "--site depot`");
    set(&hub, "depot", "new");
    assert_eq!(exposed(&hub), "");
}

#[test]
fn a_box_that_replaces_a_dead_one_gets_even_what_that_had_set() {
    let sandbox = Sandbox::new();
    let (hub, dead) = sandbox.pair();
    hub.apply(&task());
    set(&dead, "edge", VALUE);
    dead.sync();
    drop(dead);
    let heir = hub.enrol_behind("heir", "--site edge --replaces edge", &hub);
    heir.sync();
    assert_eq!(value_at(&heir, &sandbox), VALUE);
    assert_eq!(hub.json("secret list")[0]["sealed_to"], json!(["heir", "hub"]));
    assert!(!hub.alarms().concat().contains("exposed"));
    assert_eq!(hub.json("revoke edge")["secrets"], json!({"till-pw": ["edge"]}));
}

#[test]
fn two_edges_that_set_it_apart_agree_on_one_value_and_say_so() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.apply(&task());
    let edges = ["one", "two"].map(|name| {
        let node = sandbox.folder(name);
        node.ok(&format!("join {}", hub.ok(&format!("invite {name} --site shop"))));
        node.started()
    });
    edges.iter().for_each(Node::sync);
    hub.stop();
    edges.iter().for_each(|edge| drop(set(edge, "shop", &edge.name)));
    hub.start();
    for _ in 0..2 {
        edges.iter().for_each(Node::sync);
    }
    assert_eq!(value_at(&edges[0], &sandbox), value_at(&edges[1], &sandbox));
    assert_holds(hub.alarms().concat(), "two nodes changed the secret `till-pw` of site shop");
    set(&hub, "shop", VALUE);
    assert!(!hub.alarms().concat().contains("till-pw"));
}

#[test]
fn what_a_restored_node_sets_replaces_the_changes_that_it_has_forgotten() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    hub.apply(&task());
    let mut nodes = [hub, edge];
    for (setter, other, value) in [(0, 1, "first"), (1, 0, "latest")] {
        set(&nodes[setter], "edge", "first");
        nodes[setter].ok("backup old.bak");
        for forgotten in ["second", "third"] {
            set(&nodes[setter], "edge", forgotten);
        }
        nodes[1].sync();
        nodes.iter_mut().for_each(Node::stop);

        nodes[setter].ok("restore old.bak --replace");
        nodes[setter].start();
        set(&nodes[setter], "edge", value);
        nodes[other].start();
        nodes[1].sync();
        assert_eq!(value_at(&nodes[1], &sandbox), value);
    }
}
