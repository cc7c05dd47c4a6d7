//! A site that is reached only by carrying files.

use std::fs;

use crate::harness::{NOTE, Node, Sandbox, assert_holds, noise};

fn apart(sandbox: &Sandbox) -> (Node, Node) {
    let hub = sandbox.hub();
    let edge = hub.enrol("edge");
    edge.link().cut();
    (hub, edge.started())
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
    let carry = |from: &Node, to: &Node, options| {
        from.ok(&format!("bundle export --for {} stick {options}", to.name));
        to.run("bundle import stick")
    };
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    let first = hub.submit("t --target edge");
    carry(&hub, &edge, "").exits(0);
    edge.wait(&first);
    carry(&edge, &hub, "").exits(0);

    edge.stop();
    fs::remove_dir_all(edge.data.join("journal")).unwrap();
    outstation::store::create(&edge.data).unwrap();
    edge.start();
    let second = hub.submit("t --target edge");
    carry(&hub, &edge, "").fails(1, "--all");
    carry(&hub, &edge, "--all").exits(0);
    assert_eq!([edge.wait(&first), edge.wait(&second)], ["completed"; 2]);
    assert_eq!(sandbox.ran(), ["t"; 2]);
}
