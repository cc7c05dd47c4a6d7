//! What a service and its clients do in ordinary life.

use serde_json::json;

use crate::harness::{HOLD, Sandbox, Site, assert_holds, becomes, eventually};

/// Notes its start, and its end after a pause that is longer than the ttl.
const SLOW_TO_STOP: &str = r#"
kind: service
name: share
site: shop
prefer: [n1, n2]
start: echo start $OUTSTATION_NODE $VERSION >> $TMPDIR/ran
stop: sleep 2.2; echo stop $OUTSTATION_NODE >> $TMPDIR/ran
lease: {ttl: 2s}
env: {VERSION: one}
"#;

#[test]
fn a_move_an_update_and_a_shutdown_hand_over_in_good_order_and_the_hub_sees_it() {
    let mut site = Site::of_three();
    site.hub.apply(&SLOW_TO_STOP.replace("prefer: [n1, n2]", "select: {name: n1}"));
    becomes(|| site.sandbox.ran(), ["start n1 one"]);
    site.nodes[0].run("service move share").fails(1, "no other node");
    site.sandbox.write("next.yaml", SLOW_TO_STOP.replace("one", "two"));
    assert_holds(site.hub.ok("apply next.yaml"), "The site survives 1 failure.");
    becomes(|| site.sandbox.ran()[1..].to_vec(), ["stop n1", "start n1 two"]);
    assert_eq!(site.nodes[0].json("service move share")["holder"], "n2");
    becomes(|| site.sandbox.ran()[3..].to_vec(), ["stop n1", "start n2 two"]);
    site.nodes[2].stop();
    assert_eq!(site.sandbox.ran()[5], "stop n2");
    becomes(|| site.sandbox.ran().len(), 7);

    let shown = site.nodes[0].json("service show share");
    becomes(|| site.hub.json("service show share")["fence"].take(), shown["fence"].clone());
    assert_eq!(site.hub.json("service show share")["history"].as_array().unwrap().len(), 4);
    site.hub.ok("delete service share");
    becomes(|| site.sandbox.ran().len(), 8);
}

#[test]
fn a_takeover_waits_for_stop_which_also_runs_at_boot_after_a_crash() {
    let mut site = Site::of_three();
    site.deploy(
        &SLOW_TO_STOP.replace("sleep 2.2", "sleep 0.5").replace("{ttl: 2s}", "{ttl: 2s}\nstop_timeout: 2s"),
    );
    becomes(|| site.sandbox.ran().len(), 1);
    let holder = |line: &str| Site::index(line.split(' ').nth(1).unwrap());
    let first = holder(&site.sandbox.ran()[0]);
    site.nodes[first].kill();
    becomes(|| site.sandbox.ran().len(), 3);
    assert_eq!(site.sandbox.ran()[1], format!("stop n{first}"));

    let second = holder(&site.sandbox.ran()[2]);
    site.cut_power(second);
    site.nodes[second].start();
    becomes(|| site.sandbox.ran().get(3).cloned(), Some(format!("stop n{second}")));
    becomes(|| site.sandbox.ran().len(), 5);
}

#[test]
fn a_failing_check_and_a_crash_loop_hand_the_lease_on() {
    let mut site = Site::of_three();
    site.deploy(
        "{kind: service, name: checked, site: shop, prefer: [n0], run: exec sleep 1000,
          check: {run: 'test ! -e $TMPDIR/sick-$OUTSTATION_NODE', every: 50ms, failures: 2}}
---
{kind: service, name: crashing, site: shop, prefer: [n0, n1], run: 'test $OUTSTATION_NODE = n2 && exec sleep 1000'}",
    );
    let holder = |service| site.nodes[0].json(&format!("service show {service}"))["holder"].take();
    eventually("it is held", || holder("checked").is_string());
    let sick = holder("checked").as_str().unwrap().to_owned();
    site.sandbox.write(&format!("sick-{sick}"), "");
    eventually("another holds it", || holder("checked").as_str().is_some_and(|it| it != sick));
    assert_holds(site.nodes[Site::index(&sick)].alarms().join("\n"), "its check exited with status 1");
    becomes(|| holder("crashing"), "n2");
}

#[test]
fn a_start_that_hangs_does_not_keep_the_lease() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply("{kind: service, name: share, start: sleep 1000, start_timeout: 50ms, stop: 'true'}");
    eventually("it is handed on", || hub.alarms().concat().contains("`start` did not end within 50ms"));
}

#[test]
fn one_node_needs_no_set_up_and_keeps_its_service_through_a_quick_restart() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    assert_eq!(hub.json("status")["voters"], json!(["hub"]));
    hub.apply(
        "{kind: service, name: share, lease: {ttl: 6s}, run: 'echo $$ >> $TMPDIR/pids; exec sleep 1000'}
---
{kind: task, name: note, run: 'echo $OUTSTATION_NODE >> $TMPDIR/ran'}
---
{kind: schedule, name: often, cron: '* * * * * *', workflow: note, service: share}",
    );
    let (first, shown) = (sandbox.pids("pids", 1)[0], hub.json("service show share"));
    hub.kill();
    hub.start();
    hub.stop();
    hub.start();
    let fired = sandbox.ran().len();
    eventually("more than a ttl has passed", || sandbox.ran().len() > fired + 6);
    assert!(first.is_alive());
    first.signal(rustix::process::Signal::KILL);
    let second = sandbox.pids("pids", 2)[1];
    assert_eq!(hub.json("service show share")["fence"], shown["fence"]);
    hub.run("delete service share").fails(1, "still names");
    hub.ok("disable service share");
    eventually("it has stopped", || !second.is_alive());
    hub.run("service move share").fails(1, "enable service share");
}

#[test]
fn the_last_of_two_quick_updates_has_all_its_files() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    (0..20).for_each(|file| sandbox.write(&format!("parts/{file}"), "x"));
    let service = |version: u32| {
        format!(
            "{{kind: service, name: s, files: [parts/], stop: 'touch $TMPDIR/stopping; {HOLD}', stop_timeout: 1m,
               start: 'echo {version} $(cat parts/* | wc -c) >> $TMPDIR/ran'}}"
        )
    };
    hub.apply(&service(1));
    becomes(|| sandbox.ran(), ["1 20"]);
    hub.apply(&service(2));
    eventually("the first is stopping", || sandbox.path("stopping").exists());
    hub.apply(&service(3));
    sandbox.release();
    becomes(|| sandbox.ran().pop(), Some("3 20".to_owned()));
}

#[test]
fn a_running_services_log_has_its_latest_output_within_the_cap() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting("output_bytes = 200000").started();
    hub.apply("{kind: service, name: s, run: 'seq 200000; exec sleep 1000'}");
    let logs = || {
        let files = walkdir::WalkDir::new(hub.data.join("logs")).sort_by_file_name().into_iter().flatten();
        files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect::<Vec<_>>()
    };
    eventually("its last line is there", || logs().first().is_some_and(|log| log.ends_with("\n200000\n")));
    let [current, previous] = logs().try_into().unwrap();
    assert!(current.starts_with("[outstation: earlier output is in previous.log]\n"));
    assert!(current.len() <= 200_000 && previous.len() == 200_000);
    // Nothing fell between the two.
    assert_holds(previous, current.lines().nth(2).unwrap());
}

#[test]
fn two_nodes_need_a_witness_and_a_dead_voter_can_be_removed() {
    let site = Site::new(&["edge", "edge"]);
    becomes(|| site.nodes[1].json("status")["learners"].take(), json!(["n1"]));
    assert_holds(site.nodes[1].ok("status"), "Two nodes need a witness");
    assert_holds(site.nodes[1].run("doctor").out, "Two nodes need a witness");

    drop(site);
    let mut site = Site::new(&["edge", "witness", "edge", "edge"]);
    site.await_voters(3);
    let voters = site.nodes[0].json("status")["voters"].take();
    let gone = voters
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap())
        .find(|it| *it != "n0" && *it != "n1")
        .unwrap();
    site.nodes[0].run(&format!("site remove {gone}")).fails(1, "still answers");
    site.cut_power(Site::index(gone));
    eventually("it is removed", || site.nodes[0].run(&format!("site remove {gone}")).status == Some(0));
    becomes(|| site.nodes[0].json("status")["resilience"].take(), "The site survives 1 failure.");
    site.nodes[0].apply("{kind: service, name: share, prefer: [n1], run: exec sleep 1000}");
    eventually("an edge holds it", || {
        site.nodes[0].json("service show share")["holder"].as_str().is_some_and(|it| it != "n1")
    });
}

#[test]
fn a_client_follows_the_holder_and_attaches_again_when_its_check_fails() {
    let mut site = Site::of_three();
    site.deploy(
        r#"
{kind: service, name: share, site: shop, select: {name: [n0, n1]}, lease: {ttl: 10s}, run: exec sleep 1000}
---
kind: client
name: mount
service: share
select: {name: n2}
attach: echo attach $OUTSTATION_HOLDER $OUTSTATION_HOLDER_ADDRESS >> $TMPDIR/ran; touch $TMPDIR/mounted
detach: echo detach $OUTSTATION_HOLDER >> $TMPDIR/ran
check: {run: test -e $TMPDIR/mounted, every: 50ms, failures: 3}
"#,
    );
    let words = |site: &Site, count: usize| {
        becomes(|| site.sandbox.ran().len(), count);
        site.sandbox.ran()[count - 1].split(' ').map(str::to_owned).collect::<Vec<_>>()
    };
    let first = words(&site, 1);
    eventually("it has attached", || std::fs::remove_file(site.sandbox.path("mounted")).is_ok());
    assert_eq!((words(&site, 3), &site.sandbox.ran()[1]), (first.clone(), &format!("detach {}", first[1])));
    site.nodes[2].ok("service move share");
    let second = words(&site, 5);
    assert!(second[1] != first[1] && second[2] != first[2] && second[2].starts_with("127."), "{second:?}");
    site.nodes[2].ok("delete client mount");
    assert_eq!(words(&site, 6), ["detach", &second[1]]);
}
