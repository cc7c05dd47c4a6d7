//! What earlier versions wrote must still be read. tests/compat/README.md says how a set is frozen.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use outstation::engine::effect::Gap;
use outstation::engine::replication::checkpoint::{Packer, Verified};
use outstation::home::Home;
use outstation::model::codec::{decode, encode};
use outstation::model::entry::Entry;
use outstation::model::frame::{Frame, Greeting};
use outstation::model::record::Record;
use outstation::model::stream::Span;
use outstation::store::{self, Surveyor};
use serde_json::Value;

use crate::harness::{Node, Sandbox, assert_holds, becomes, repository};

const MANIFEST: &str = r#"
{kind: target, name: shop, type: shop, node: edge, properties: {timezone: Europe/Oslo}}
---
{kind: target, name: till, type: till, parent: shop}
---
{kind: group, name: shops, select: {type: shop}}
---
{kind: task, name: fails, run: exit 3, retry: {attempts: 1}}
---
{kind: schedule, name: leap-day, cron: 0 2 29 2 *, workflow: fails, group: shops, missed: skip}
---
kind: workflow
name: patch
files: [notes.txt]
steps:
  - {name: first, run: echo from=first > "$OUTSTATION_OUTPUT", select: {type: till}}
  - {name: confirm, approval: {message: Go on}, needs: [first]}
  - name: last
    run: cat notes.txt "$OUTSTATION_ARTIFACT_IMAGE" >> "$TMPDIR/ran"
    artifacts: ["image:1"]
    needs: [confirm]
"#;

/// The answers that must not change, by their commands.
fn state(node: &Node) -> Value {
    let mut lines = ["runs", "get targets", "get groups", "get tasks", "get workflows", "get schedules"]
        .map(String::from)
        .to_vec();
    lines.extend(node.column("runs", "id").iter().map(|run| format!("show {run}")));
    let mut state = lines.into_iter().map(|line| (line.clone(), node.json(&line))).collect();
    strip(&mut state, &["as_of", "reason"]);
    state
}

fn strip(value: &mut Value, fields: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| strip(item, fields)),
        Value::Object(object) => {
            object.retain(|field, _| !fields.contains(&field.as_str()));
            object.values_mut().for_each(|item| strip(item, fields));
        }
        _ => {}
    }
}

/// Later versions may add fields.
#[track_caller]
fn assert_includes(found: &Value, frozen: &Value) {
    match (found, frozen) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, it)| assert_includes(&found[name], it))
        }
        (Value::Array(found), Value::Array(frozen)) if found.len() == frozen.len() => {
            found.iter().zip(frozen).for_each(|(found, frozen)| assert_includes(found, frozen));
        }
        _ => assert_eq!(found, frozen),
    }
}

#[derive(Default)]
struct Spans(Vec<Span>);

impl Surveyor for Spans {
    fn entry(&mut self, entry: Entry) {
        if let Entry::Span(span) = entry {
            self.0.push(span);
        }
    }
}

fn spans(folder: &Path) -> Vec<Span> {
    store::survey(folder, || Ok(Spans::default())).unwrap().0
}

/// The node's greeting, and then every record that it holds, as it would send them.
fn frames(folder: &Path) -> String {
    let identity = Home::new(folder.to_owned()).identity().unwrap().unwrap();
    let records = spans(folder).into_iter().flat_map(|span| {
        let gap = Gap { stream: span.stream.clone(), after: span.after, through: span.end().count };
        let mut packer = Packer::new(&identity.fleet, &identity.key, &gap);
        packer.take(span);
        packer.finish().0
    });
    let hello = encode(&Greeting::Hello(Box::new(identity.credential.clone())));
    let frames = records.map(|span| encode(&Frame::Records(Box::new(span))));
    [hello].into_iter().chain(frames).map(|bytes| HEXLOWER.encode(&bytes) + "\n").collect()
}

#[test]
#[ignore = "it writes tests/compat"]
fn freeze() {
    let sandbox = Sandbox::new();
    let (mut hub, mut edge) = sandbox.pair();
    sandbox.write("notes.txt", "a file\n");
    sandbox.write("image", "an artifact\n");
    hub.ok("artifact push image:1 image");
    hub.apply(MANIFEST);
    hub.run("run fails --target till").exits(1);
    edge.ok("lease exec disk -- true");
    let run = hub.submit("patch --group shops");
    let approval = hub.await_state(&run, "confirm", "awaiting_approval");
    edge.sync();
    let (at_edge, at_hub) = (state(&edge), state(&hub));
    edge.stop();
    hub.ok("backup hub.backup");
    hub.ok(&format!("approve {approval}"));
    hub.ok("bundle export --for edge approval.bundle");
    hub.stop();

    let grant: Value = serde_json::from_str(&sandbox.read("edge/grant.json")).unwrap();
    let set = repository(&format!("tests/compat/format-{}", grant["format"]));
    let _ = fs::remove_dir_all(&set);
    let put = |name: &str, bytes: &[u8]| {
        fs::create_dir_all(set.join(name).parent().unwrap()).unwrap();
        fs::write(set.join(name), bytes).unwrap();
    };
    for name in ["hub.backup", "approval.bundle", "edge/keys.json", "edge/grant.json"] {
        put(name, &fs::read(sandbox.path(name)).unwrap());
    }
    // Without all but a few of the zeros that are written ahead.
    let journal = fs::read(edge.data.join("journal/00000000.log")).unwrap();
    put("edge/journal/00000000.log", &journal[..journal.iter().rposition(|byte| *byte != 0).unwrap() + 512]);
    put("edge/node.toml", b"slots = 4\n");
    put("frames.txt", frames(&edge.data).as_bytes());
    put("state.json", format!("{:#}\n", serde_json::json!({"edge": at_edge, "hub": at_hub})).as_bytes());
}

fn sets() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository("tests/compat")).unwrap().map(|entry| entry.unwrap().path());
    let sets: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!sets.is_empty());
    sets
}

#[test]
fn a_frozen_folder_bundle_and_backup_show_the_same_and_go_on() {
    for set in sets() {
        let sandbox = Sandbox::new();
        let frozen: Value = serde_json::from_slice(&fs::read(set.join("state.json")).unwrap()).unwrap();
        sandbox.copy(&set, "set");
        let mut hub = sandbox.folder("hub");
        hub.ok("restore set/hub.backup");
        sandbox.write("hub/node.toml", "");
        hub.start();
        assert_includes(&state(&hub), &frozen["hub"]);
        hub.ok("artifact get image:1 image");
        assert_eq!(sandbox.read("image"), "an artifact\n");

        sandbox.copy("set/edge", "edge");
        let edge = sandbox.folder("edge").started();
        assert_includes(&state(&edge), &frozen["edge"]);
        edge.ok("trust-data");
        edge.ok("bundle import set/approval.bundle");
        becomes(|| edge.column("runs", "state"), ["failed", "completed"]);
        assert_eq!(sandbox.ran(), ["a file", "an artifact"]);
        assert!(!edge.alarms().concat().contains("unreadable"));
    }
}

#[test]
fn frozen_frames_verify_and_every_frozen_record_is_read() {
    for set in sets() {
        let fleet = Home::new(set.join("edge")).identity().unwrap().unwrap().fleet;
        let text = fs::read_to_string(set.join("frames.txt")).unwrap();
        let mut frames = text.lines().map(|line| HEXLOWER.decode(line.as_bytes()).unwrap());
        let Greeting::Hello(credential) = decode(&frames.next().unwrap()).unwrap() else {
            panic!("no greeting")
        };
        assert_eq!(credential.verify(&fleet).unwrap().seat.name.as_str(), "edge");

        let (spans, mut kinds) = (spans(&set.join("edge")), BTreeSet::new());
        assert_eq!(frames.clone().count(), spans.len());
        for (bytes, span) in frames.zip(spans) {
            let Frame::Records(packed) = decode(&bytes).unwrap() else { panic!("no records") };
            assert_eq!((&packed.stream, packed.after), (&span.stream, span.after));
            Verified::new(*packed, &fleet).unwrap();
            assert!(span.records.iter().all(|envelope| Record::open(envelope).is_some()));
            kinds.extend(span.records.iter().map(|envelope| envelope.kind));
        }
        assert!(kinds.len() >= 9, "{kinds:?}");
    }
}

#[test]
fn a_folder_of_a_later_format_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded();
    hub.ok("backup good");
    sandbox.write("t.yaml", "{kind: task, name: t, run: 'true'}");
    sandbox.write("hub/grant.json", r#"{"format": 999}"#);
    fs::remove_file(hub.data.join("agent.lock")).unwrap();
    let before = sandbox.contents("hub");
    for line in ["agent", "doctor", "backup other", "restore good --replace", "rejoin token", "run t.yaml"] {
        assert_holds(hub.run(line).exits(1).err, "has format 999, and this version reads up to");
    }
    assert!(sandbox.contents("hub") == before);
}
