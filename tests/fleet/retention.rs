//! Pruning, with real journals.

use std::fs;

use crate::harness::{HOLD, NOTE, Node, Sandbox, becomes, eventually, noise};

fn journal_bytes(node: &Node) -> u64 {
    let segments = fs::read_dir(node.data.join("journal")).unwrap().flatten();
    segments.filter_map(|segment| Some(segment.metadata().ok()?.len())).sum()
}

#[test]
fn old_runs_and_definitions_leave_the_disk_while_one_under_way_goes_on() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_setting("keep = '1s'").started();
    let mut edge = hub.enrol("edge").with_setting("keep = '1s'").started();
    hub.apply(&format!("{{kind: task, name: long, run: {NOTE}; {HOLD}}}"));
    let long = hub.submit("long --target edge");
    for version in 0..6 {
        sandbox.write("large", noise(version, 3_000_000));
        hub.apply(&format!("{{kind: task, name: t, run: {NOTE}; echo done, files: [large]}}"));
        hub.ok("run t --target edge --detach");
        edge.sync();
        edge.ok("run t --detach");
    }
    for node in [&hub, &edge] {
        becomes(|| node.column("runs", "id"), [long.as_str()]);
        eventually("the journal has shrunk", || journal_bytes(node) < 11_000_000);
    }
    for (folder, left) in [("work", 1), ("logs", 0)] {
        becomes(|| fs::read_dir(edge.data.join(folder)).unwrap().count(), left);
    }

    for node in [&mut hub, &mut edge] {
        node.kill();
        outstation::store::discard_tables(&node.data).unwrap();
        node.start();
    }
    sandbox.release();
    assert_eq!(hub.wait(&long), "completed");
    let mate = hub.enrol_behind("mate", "--site edge", &hub);
    mate.sync();
    mate.ok("run t");
    assert_eq!(sandbox.ran().len(), 14);
}
