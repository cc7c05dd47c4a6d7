//! A site that is reached only by carrying files.

use std::fs;
use std::path::PathBuf;

use crate::harness::{NOTE, Node, Output, Sandbox, assert_holds, eventually, noise};
use crate::relay::Shape;

fn apart(sandbox: &Sandbox) -> (Node, Node) {
    let hub = sandbox.hub();
    let edge = hub.enrol("edge");
    edge.link().cut();
    (hub, edge.started())
}

fn carry(from: &Node, to: &Node, options: &str) -> Output {
    from.ok(&format!("bundle export --for {} stick {options}", to.name));
    to.run("bundle import stick")
}

fn artifact_files(node: &Node) -> Vec<PathBuf> {
    fs::read_dir(node.data.join("artifacts")).into_iter().flatten().map(|it| it.unwrap().path()).collect()
}

#[test]
fn orders_and_results_travel_both_ways_in_any_order() {
    let sandbox = Sandbox::new();
    let (hub, edge) = apart(&sandbox);
    let mut firmware = noise(1, 2_000_000);
    sandbox.write("firmware", &firmware);
    sandbox.write(
        "flash.sh",
        format!("#!/bin/sh\n{NOTE}; echo a private word; cp $OUTSTATION_ARTIFACT_FW $TMPDIR/got"),
    );
    hub.ok("artifact push fw:1 firmware");
    hub.apply("{kind: task, name: flash, run: ./flash.sh, files: [flash.sh], artifacts: [fw:latest]}");
    let first = hub.submit("flash --target edge");
    hub.ok("bundle export --for edge one");
    let regretted = hub.submit("flash --target edge");
    hub.ok(&format!("cancel {regretted}"));
    hub.ok("bundle export --for edge two");
    assert!(!sandbox.read("two").contains("flash"));

    assert_eq!(edge.json("bundle import two")["artifacts"], 1);
    for again in ["one", "two"] {
        assert_holds(edge.ok(&format!("bundle import {again}")), "nothing new");
    }
    assert_eq!([edge.wait(&first), edge.wait(&regretted)], ["completed", "cancelled"]);
    assert_eq!(sandbox.ran(), ["flash"]);
    sandbox.assert_same("got", "firmware");

    hub.run(&format!("logs {first}")).exits(0);
    edge.ok(&format!("bundle export --for hub back --logs {first}"));
    hub.ok("bundle import back");
    assert_eq!(hub.column("runs", "state"), ["completed", "cancelled"]);
    assert_eq!(hub.ok(&format!("logs {first}")), "a private word");

    // The hub now knows what the site holds, and sends only the chunk that changed.
    firmware[1_000_000] ^= 1;
    sandbox.write("firmware", &firmware);
    fs::remove_file(sandbox.path("got")).unwrap();
    hub.ok("artifact push fw:2 firmware");
    let second = hub.submit("flash --target edge");
    assert!(hub.json("bundle export --for edge three")["bytes"].as_u64() < Some(200_000));
    edge.ok("bundle import three");
    assert_eq!(edge.wait(&second), "completed");
    sandbox.assert_same("got", "firmware");
}

#[test]
fn a_bundle_that_is_cut_altered_or_for_another_is_refused_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let (hub, edge) = apart(&sandbox);
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    hub.submit("t --target edge");
    hub.ok("bundle export --for edge good");
    let good = fs::read(sandbox.path("good")).unwrap();
    let refuse = |bytes: &[u8], cause| {
        sandbox.write("bad", bytes);
        edge.run("bundle import bad").fails(1, cause);
    };
    for end in [50, 116, good.len() / 2, good.len() - 1] {
        refuse(&good[..end], "cut short");
    }
    for at in (8..good.len()).step_by(good.len() / 25).chain([good.len() - 1]) {
        let mut bytes = good.clone();
        bytes[at] ^= 1;
        refuse(&bytes, "altered");
    }
    refuse(&[&good[..], b"\n"].concat(), "altered");
    refuse(b"", "not a bundle");
    refuse(b"kind: task", "not a bundle");
    hub.run("bundle import good").fails(1, "is for edge");
    sandbox.folder("other").founded().started().run("bundle import good").fails(1, "another fleet");
    hub.run("bundle export --for edgy x").fails(1, "did you mean `edge`");
    assert!(edge.column("get tasks", "name").is_empty() && !sandbox.path("x").exists());
}

#[test]
fn a_site_that_has_lost_its_data_is_told_how_to_get_it_back() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = apart(&sandbox);
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    let first = hub.submit("t --target edge");
    carry(&hub, &edge, "").exits(0);
    edge.wait(&first);
    carry(&edge, &hub, "").exits(0);

    edge.stop();
    fs::remove_dir_all(edge.data.join("journal")).unwrap();
    outstation::store::create(&edge.data, &[]).unwrap();
    edge.start();
    carry(&hub, &edge, "").fails(1, "--all");
    let second = hub.submit("t --target edge");
    carry(&hub, &edge, "").fails(1, "--all");
    carry(&hub, &edge, "--all").exits(0);
    edge.ok("trust-data");
    assert_eq!([edge.wait(&first), edge.wait(&second)], ["completed"; 2]);
    assert_eq!(sandbox.ran(), ["t"; 2]);
}

#[test]
fn a_bundle_overtakes_a_slow_download_of_its_artifact() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let edge = hub.enrol("edge");
    edge.link().set(Shape { bits_per_second: Some(200_000), ..Shape::default() });
    let edge = edge.started();
    sandbox.write("firmware", noise(1, 4_000_000));
    hub.ok("artifact push fw:1 firmware");
    hub.apply("{kind: task, name: flash, run: cp $OUTSTATION_ARTIFACT_FW $TMPDIR/got, artifacts: [fw:1]}");
    let run = hub.submit("flash --target edge");
    let downloading = || artifact_files(&edge).iter().any(|path| path.extension() == Some("part".as_ref()));
    eventually("the download begins", downloading);
    hub.ok("bundle export --for edge stick");
    assert_eq!(edge.json("bundle import stick")["artifacts"], 1);
    assert_eq!(edge.wait(&run), "completed");
    sandbox.assert_same("got", "firmware");
    assert!(!downloading());
}

#[test]
fn an_artifact_whose_earlier_version_is_gone_is_not_passed_over_in_silence() {
    let sandbox = Sandbox::new();
    let (hub, edge) = apart(&sandbox);
    let mut firmware = noise(1, 1_000_000);
    sandbox.write("firmware", &firmware);
    hub.ok("artifact push fw:1 firmware");
    carry(&hub, &edge, "--artifact fw:1").exits(0);
    carry(&edge, &hub, "").exits(0);
    artifact_files(&edge).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    firmware[0] ^= 1;
    sandbox.write("firmware", &firmware);
    hub.ok("artifact push fw:2 firmware");
    carry(&hub, &edge, "--artifact fw:2").fails(1, "--all");
    carry(&hub, &edge, "--artifact fw:2 --all").exits(0);
    edge.ok("artifact get fw:2 got");
    sandbox.assert_same("got", "firmware");
}
