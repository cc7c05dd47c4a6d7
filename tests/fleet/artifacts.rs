//! Large files: verified, resumed, and sent only as far as they are news.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes, eventually, noise};
use crate::relay::Shape;

const MB: usize = 1_000_000;
const FLASH: &str = "{kind: task, name: flash, run: cp $OUTSTATION_ARTIFACT_FIRMWARE $TMPDIR/got, artifacts: [firmware:latest]}";

fn push(sandbox: &Sandbox, node: &Node, label: &str, bytes: &[u8]) {
    sandbox.write("pushed", bytes);
    node.ok(&format!("artifact push {label} pushed"));
}

#[test]
fn a_job_gets_its_artifact_and_a_new_version_sends_only_what_changed() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    let mut bytes = noise(1, 6 * MB);
    push(&sandbox, &hub, "firmware:1", &bytes);
    hub.apply(FLASH);
    edge.sync();
    assert_eq!(edge.json("artifact list")[0]["held"], false, "nothing at the site names it yet");
    hub.ok("run flash --target edge");
    sandbox.assert_same("got", "pushed");

    bytes.splice(MB..MB, noise(2, 1000));
    bytes[4 * MB] ^= 1;
    push(&sandbox, &hub, "firmware:2", &bytes);
    fs::remove_file(sandbox.path("got")).unwrap();
    edge.link().reset_count();
    hub.ok("run flash --target edge");
    sandbox.assert_same("got", "pushed");
    assert!(edge.link().bytes() < 400_000, "{} bytes", edge.link().bytes());
}

#[test]
fn a_transfer_resumes_after_cuts_and_restarts_and_a_cancel_overtakes_it() {
    let sandbox = Sandbox::new();
    let (mut hub, mut edge) = sandbox.pair();
    push(&sandbox, &hub, "firmware:1", &noise(1, 6 * MB));
    hub.apply(&format!("{FLASH}\n---\n{{kind: task, name: slow, run: {NOTE}; {HOLD}}}"));
    let slow = hub.submit("slow --target edge");
    becomes(|| sandbox.ran(), ["slow"]);
    edge.link().set(Shape { bits_per_second: Some(16_000_000), ..Shape::default() });
    edge.link().reset_count();
    let flash = hub.submit("flash --target edge");
    let pass = |edge: &Node, bytes: usize| eventually("it goes on", || edge.link().bytes() > bytes as u64);

    pass(&edge, MB);
    hub.ok(&format!("cancel {slow}"));
    assert_eq!(hub.wait(&slow), "cancelled");
    assert_holds(edge.ok(&format!("why {flash}")), "waits for the artifact `firmware:latest`");
    pass(&edge, 3 * MB);
    edge.kill();
    edge.start();
    pass(&edge, 4 * MB);
    hub.kill();
    hub.start();
    assert_eq!(hub.wait(&flash), "completed");
    sandbox.assert_same("got", "pushed");
    assert!(edge.link().bytes() < 8 * MB as u64, "{} bytes", edge.link().bytes());
}

#[test]
fn a_copy_that_has_been_changed_is_mended_before_a_job_sees_it() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    push(&sandbox, &hub, "firmware:1", &noise(1, MB));
    hub.apply(&FLASH.replace("]}", "], retry: {backoff: 0s}}"));
    edge.sync();
    edge.ok("artifact get firmware:1 fetched");
    sandbox.assert_same("fetched", "pushed");
    let copy = edge.data.join("artifacts").join(edge.column("artifact list", "content").remove(0));
    fs::set_permissions(&copy, Permissions::from_mode(0o600))
        .and_then(|()| fs::write(&copy, "spoiled"))
        .unwrap();
    edge.ok("run flash");
    sandbox.assert_same("got", "pushed");
}

#[test]
fn a_version_never_changes_and_what_a_site_pushes_reaches_the_hub_on_request() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    push(&sandbox, &edge, "dump:1", b"");
    push(&sandbox, &edge, "dump:2", b"sales");
    edge.ok("artifact push dump:2 pushed");
    edge.run("artifact push dump:1 pushed").fails(1, "never changes");
    edge.run("artifact push dump:latest pushed").fails(1, "name a version");
    edge.run("artifact push dump pushed").fails(2, "NAME:VERSION");
    edge.run("artifact push dump:3 missing").fails(2, "cannot read");
    edge.run("artifact get dump:3 got").fails(1, "no artifact named");
    edge.sync();
    for (version, content) in [(1, ""), (2, "sales")] {
        hub.ok(&format!("artifact get dump:{version} got"));
        assert_eq!(sandbox.read("got"), content);
    }

    push(&sandbox, &hub, "firmware:1", b"new");
    edge.sync();
    edge.link().cut();
    edge.run("artifact get firmware:1 none --timeout 100ms").fails(4, "did not arrive");
    assert!(!sandbox.path("none").exists());
    hub.ok("delete artifact firmware:1");
    assert_eq!(json!(hub.column("artifact list", "name")), json!(["dump", "dump"]));
    becomes(|| fs::read_dir(hub.data.join("artifacts")).unwrap().count(), 4);
}

#[test]
fn an_uplink_that_never_carries_artifacts_leaves_them_to_a_bundle() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge");
    sandbox.write(
        "edge/node.toml",
        format!("uplink = [{{address = '{}', artifacts = 'never'}}]", edge.link().addr()),
    );
    edge.start();
    push(&sandbox, &hub, "firmware:1", &noise(1, MB));
    hub.apply(FLASH);
    let run = hub.submit("flash --target edge");
    edge.sync();
    assert!(edge.link().bytes() < 100_000 && !sandbox.path("got").exists());
    hub.ok("bundle export --for edge stick");
    edge.ok("bundle import stick");
    assert_eq!(hub.wait(&run), "completed");
    sandbox.assert_same("got", "pushed");
}

#[test]
fn get_writes_through_a_link_and_leaves_the_link() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    push(&sandbox, &hub, "firmware:1", b"new");
    sandbox.write("old", "old");
    for (link, file) in [("to-old", "old"), ("to-none", "none")] {
        std::os::unix::fs::symlink(file, sandbox.path(link)).unwrap();
        hub.ok(&format!("artifact get firmware:1 {link}"));
        assert!(sandbox.path(link).is_symlink() && sandbox.read(file) == "new", "{link}");
    }
}
