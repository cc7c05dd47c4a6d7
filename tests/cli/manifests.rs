//! Manifests, CSV files and scripts: the values read from good ones, and the refusals of bad ones.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use insta::assert_snapshot;
use outstation::manifest::{self, Manifest, Refusal};
use outstation::model::definition::Definition;
use outstation::model::fault::{Fault, Spot};
use outstation::model::id::Hash;
use outstation::model::limits;
use serde_json::{Value, json};

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (path, text) in files {
            folder.write(path, text);
        }
        folder
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A file of zeros that takes no room on disk.
    fn sparse(&self, path: &str, bytes: usize) -> PathBuf {
        fs::File::create(self.path(path)).unwrap().set_len(bytes as u64).unwrap();
        self.path(path)
    }

    fn yaml(&self, content: impl AsRef<[u8]>) -> Result<Manifest, Refusal> {
        manifest::load(&[self.write("m.yaml", content)])
    }

    fn csv(&self, content: impl AsRef<[u8]>) -> Result<Manifest, Refusal> {
        manifest::import_targets(&self.write("t.csv", content))
    }

    fn refusal(&self, result: Result<Manifest, Refusal>) -> String {
        let refusal = result.map(|manifest| manifest.documents.len()).unwrap_err();
        refusal.render(false).replace(self.path("").to_str().unwrap(), "")
    }
}

fn definitions(result: Result<Manifest, Refusal>) -> Value {
    let manifest = result.unwrap_or_else(|refusal| panic!("{refusal}"));
    manifest.documents.iter().map(|document| json!([document.name, document.definition])).collect()
}

fn read(yaml: impl AsRef<[u8]>) -> Value {
    definitions(Folder::with(&[]).yaml(yaml))
}

fn refused(yaml: impl AsRef<[u8]>) -> String {
    let folder = Folder::with(&[]);
    folder.refusal(folder.yaml(yaml))
}

fn each_refused(cases: &[&str]) -> String {
    cases.iter().map(refused).collect::<Vec<_>>().join("\n")
}

fn workflow(steps: &str) -> String {
    format!("kind: workflow\nname: w\nsteps:\n{}", steps.trim_start_matches('\n'))
}

fn chain(steps: usize, first_needs: &str) -> String {
    let mut text = workflow(&format!("- {{name: s0, run: x, needs: [{first_needs}]}}\n"));
    (1..steps).for_each(|n| writeln!(text, "- {{name: s{n}, run: x, needs: s{}}}", n - 1).unwrap());
    text
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_field_reaches_its_definition() {
    let text = r#"
{kind: target, name: till, type: till, parent: shop, node: edge, properties: {timezone: Europe/Oslo}}
---
{kind: group, name: north, members: till, select: {type: [a, b], region: north}, description: Up there}
---
kind: task
name: backup
command: [tar, c]
env: {A: b}
dir: /srv
timeout: 10m
heartbeat: 30s
retry: {attempts: 2, backoff: 0s, not_reachable: [75, 255], give_up: 1h}
---
kind: workflow
name: patch
active: false
params: {required: , also: null, empty: "", version: 2.10}
window: {cron: "0 1 * * *", for: 4h}
start_within: 1h
overlap: refuse
rollout: {canary: north, waves: [1, 12.5%, 100%], advance_at: 90%, soak: 0s, abort_at: 3}
steps:
  - {name: a, task: backup, timeout: 1s, select: {type: till}, optional: true, active: false}
  - {name: b, approval: Go?, needs: a}
  - {name: c, approval: {message: Sure?, approve_label: Y, reject_label: N, by: approver, expires: 1h}}
  - {name: d, run: true, needs_all: [b, c], when: failed, on_failure: continue, parallel: 2, reboots: true}
---
{kind: schedule, name: nightly, cron: "0 2 29 2 *", workflow: patch, group: north, params: {also: 1}, missed: all}
"#;
    let manifest = Folder::with(&[]).yaml(text).unwrap();
    assert_eq!(json!(manifest.documents[3].active_steps), json!({"a": false}));
    assert_eq!([manifest.documents[2].active, manifest.documents[3].active], [None, Some(false)]);
    let expected = json!([
        ["till", {"target": {"type": "till", "parent": "shop", "node": "edge", "properties": {"timezone": "Europe/Oslo"}}}],
        ["north", {"group": {"members": ["till"], "select": {"type": ["a", "b"], "region": ["north"]}}}],
        ["backup", {"task": {
            "command": ["tar", "c"], "env": {"A": "b"}, "dir": "/srv", "timeout": "10m", "heartbeat": "30s",
            "retry": {"attempts": 2, "backoff": "0s", "not_reachable": [75, 255], "give_up": "1h"},
        }}],
        ["patch", {"workflow": {
            "params": {"required": null, "also": null, "empty": "", "version": "2.10"},
            "window": {"cron": "0 1 * * *", "for": "4h"}, "start_within": "1h", "overlap": "refuse",
            "rollout": {"canary": "north", "waves": ["1", "12.5%", "100%"], "advance_at": "90%", "soak": "0s", "abort_at": "3"},
            "steps": [
                {"name": "a", "task": "backup", "job": {"timeout": "1s"}, "flow": {"select": {"type": ["till"]}, "optional": true}},
                {"name": "b", "approval": {"message": "Go?"}, "flow": {"needs": ["a"]}},
                {"name": "c", "approval": {"message": "Sure?", "approve_label": "Y", "reject_label": "N", "by": ["approver"], "expires": "1h"}},
                {"name": "d", "job": {"run": "true"}, "flow": {"needs_all": ["b", "c"], "when": "failed", "on_failure": "continue", "parallel": 2, "reboots": true}},
            ],
        }}],
        ["nightly", {"schedule": {"cron": "0 2 29 2 *", "workflow": "patch", "group": "north", "params": {"also": "1"}, "missed": "all"}}],
    ]);
    assert_eq!(definitions(Ok(manifest)), expected);
}

#[test]
fn scalars_stay_as_typed() {
    for word in ["007", "NO", "2.10", "1e3", "true", "0x1F", "2024-01-02", "1_000"] {
        let text = "{kind: target, name: W, type: W, properties: {W: W}}\n---\n\
            {kind: workflow, name: W, params: {p: W}, \
            steps: [{name: W, command: [W, null], env: {E: W}, select: {s: W}}]}";
        let job = json!({"command": [word, "null"], "env": {"E": word}});
        let step = json!({"name": word, "job": job, "flow": {"select": {"s": [word]}}});
        let expected = json!([
            [word, {"target": {"type": word, "properties": {word: word}}}],
            [word, {"workflow": {"params": {"p": word}, "steps": [step]}}],
        ]);
        assert_eq!(read(text.replace('W', word)), expected);
    }
}

#[test]
fn every_spelling_of_a_manifest_reads_alike() {
    let plain = "kind: task\nname: blå\nrun: |\n  a\n  b\n";
    let object = json!({"kind": "task", "name": "blå", "run": "a\nb\n", "dir": null});
    let spellings = [
        plain.into(),
        format!("\u{feff}{plain}").into_bytes(),
        plain.replace('\n', "\r\n").into_bytes(),
        format!("---\n# nothing\n---\n{plain}---\n---\n").into_bytes(),
        utf16(&format!("\u{feff}{plain}")),
        object.to_string().into_bytes(),
        format!("{:#}", json!([object])).replace("  ", "\t").into_bytes(),
    ];
    for spelling in spellings {
        assert_eq!(read(spelling), json!([["blå", {"task": {"run": "a\nb\n"}}]]));
    }
}

#[test]
fn anchors_aliases_and_merge_keys_work() {
    let steps = "
- &a {name: a, run: x, env: &env {A: 01}}
- &b {name: b, run: y, timeout: 1s, env: *env}
- {<<: [*a, *b], name: c}";
    let job = json!({"run": "x", "env": {"A": "01"}, "timeout": "1s"});
    assert_eq!(read(workflow(steps))[0][1]["workflow"]["steps"][2], json!({"name": "c", "job": job}));
}

#[test]
fn a_folder_gives_its_manifests_in_order_and_not_its_data() {
    let folder = Folder::with(&[
        ("a-data.json", "[1, 2"),
        ("b.yml", "{kind: task, name: b, run: x, files: [a-data.json, data/]}"),
        ("c/d.json", r#"{"kind": "task", "name": "d", "run": "x"}"#),
        ("data/e.yaml", "{kind: task, name: e, run: x}"),
        (".hidden/f.yaml", "["),
        ("notes.txt", "["),
    ]);
    symlink("nowhere", folder.path(".#b.yml")).unwrap();
    symlink("nowhere", folder.path("latest")).unwrap();
    let manifest = manifest::load(&[folder.path(""), folder.path("c/../b.yml")]).unwrap();
    assert_eq!(manifest.documents.iter().map(|d| d.name.as_str()).collect::<Vec<_>>(), ["b", "d"]);
    assert_eq!(manifest.files.len(), 2);
}

#[test]
fn files_are_pinned_and_programs_made_executable() {
    let folder = Folder::with(&[("bin/a.sh", "a"), ("bin/deep/b.sh", "b"), ("bin/data", "c")]);
    symlink("bin/data", folder.path("link")).unwrap();
    let steps = "
- {name: a, run: ./bin/a.sh --now}
- {name: b, command: [./b.sh], dir: bin/deep, files: [link]}
- {name: c, run: ./elsewhere, dir: /opt}
- {name: d, run: $HOME/x}
- {name: e, run: A=b/c env}
files: bin/";
    let manifest = folder.yaml(workflow(steps)).unwrap();
    let files = manifest.documents[0].definition.files();
    let pinned: Vec<_> = files
        .iter()
        .map(|file| (file.path.as_str(), manifest.files[&file.content][0], file.executable))
        .collect();
    let expected = [
        ("bin/a.sh", b'a', true),
        ("bin/data", b'c', false),
        ("bin/deep/b.sh", b'b', true),
        ("link", b'c', false),
    ];
    assert_eq!(pinned, expected);
}

#[test]
fn a_script_becomes_a_task_that_runs_once() {
    let folder = Folder::with(&[]);
    for (text, command) in [("#!/bin/bash\n", json!(["./go.sh"])), ("ls\n", json!(["/bin/sh", "./go.sh"]))] {
        let file = json!({"path": "go.sh", "content": Hash::of(text.as_bytes()), "executable": true});
        let task =
            json!({"command": command, "files": [file], "retry": {"attempts": 1, "not_reachable": []}});
        let manifest = manifest::script(&folder.write("go.sh", text));
        assert_eq!(definitions(manifest), json!([["go.sh", {"task": task}]]));
    }
    let bad = [folder.write("a", "ls\r\n"), folder.write("b", "\u{feff}#!/bin/sh\n"), folder.path("c")];
    assert_snapshot!(bad.map(|path| folder.refusal(manifest::script(&path))).concat());
}

#[test]
fn bad_text() {
    let cases = each_refused(&[
        "# nothing\n",
        "kind: task\nenv:\n\tA: b\n",
        "kind: task\nrun: echo a: b\n",
        "kind: task\ncommand: [a, b\n",
        "kind: task\nname: a\nrun: ! test -f x\n",
        "kind: task\nname: a\nrun: x\nrun: y\n",
        "kind: task\nname: *a\n",
        "kind: task\nenv: &a {A: *a}\n",
        "just words",
        "```yaml\nkind: task\n```\n",
        "kind:\u{a0}task\nname: a\n",
        "// A task\n{\n  \"kind\": \"task\"\n}\n",
    ]);
    assert_snapshot!(cases + &refused(b"kind: task\nname: bl\xe5\n") + &refused(utf16("kind: task")));
}

#[test]
fn bad_documents() {
    assert_snapshot!(refused(
        "- {kind: workflw, name: a}
- {Kind: task}
- {kind: service, name: a}
- {kind: task, name: a, run: x, secrets: [a-b, a_b], timout: 1s}
- {kind: workflow, name: a, steps: []}
- {kind: task, name: a/b}
- {kind: target, name: t, properties: {a-b: 1, a_b: 2, timezone: Europe/Olso}}
- {kind: target, name: t, type: t}
- {kind: group, name: g}
- {kind: schedule, name: s, cron: 0 2 30 2 *, workflow: a, target: t, group: g}
- {kind: schedule, name: n, cron: nightly, workflow: a, capacity: 3}
"
    ));
}

#[test]
fn bad_scale_sets() {
    assert_snapshot!(refused(
        "- {kind: scaleset, name: a}
- {kind: scaleset, name: b, capacity: -1, zones: [1, 1], scale_in: olde, instance: {run: ./worker}}
- {kind: scaleset, name: c, capacity: 1, provider: {create: x, stop: y}, repair: {grace: 1m}, rolling: {batch: 1}}
- {kind: scaleset, name: d, instance: {run: x}, autoscale: {min: 3, max: 2, rules: [{metric: x, above: 1, below: 2}]}}
"
    ));
}

#[test]
fn bad_values() {
    assert_snapshot!(refused(workflow(
        r#"
- {name: a, run: x, timeout: 30, heartbeat: 0s}
- {name: b, run: x, retry: {attempts: 0, give_up: 10M, not_reachable: 256}}
- {name: c, run: "a\0b", env: {A-B: 1, OUTSTATION_RUN: 2}}
- {name: d, command: ls -l, reboots: maybe, on_failure: contine}
params: {a.b: 1, A_B: 2}
rollout: {waves: [50%, 10%], abort_at: 200%}
window: {cron: "0 1 * * *"}
"#
    )));
}

#[test]
fn bad_steps() {
    assert_snapshot!(refused(workflow(
        "
- {name: backup, run: x, needs: b}
- {name: b, run: x, needs_all: c}
- {name: c, run: x, needs: [bakup, backup]}
- {name: c, run: x, task: t}
- {name: d, when: failed}
- {name: e, approval: Go?, optional: true, timeout: 1h}
- {name: f, approval: {by: [viewer]}}
- {name: g, comand: [x]}
- name: h
  run: x
  select:
"
    )));
}

#[test]
fn bad_files() {
    let folder = Folder::with(&[("backup.sh", ""), ("dos.sh", "#!/bin/sh\r\nls\r\n")]);
    folder.sparse("big", limits::FILE_BYTES + 1);
    let _socket = std::os::unix::net::UnixListener::bind(folder.path("socket")).unwrap();
    let text = "- {kind: task, name: a, run: ./backup.sh, files: [bakup.sh]}
- {kind: task, name: b, run: x, files: [../up, big, socket]}
- {kind: task, name: c, run: ./backup.sh now}
- {kind: workflow, name: d, steps: [{name: a, command: [bin/go]}]}
- {kind: task, name: e, run: ../go}
- {kind: task, name: f, run: ./dos.sh, files: dos.sh}
";
    assert_snapshot!(folder.refusal(folder.yaml(text)));
}

#[test]
fn limits_are_named() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for n in 1..20 {
        writeln!(bomb, "a{n}: &a{n} [{}]", format!("*a{},", n - 1).repeat(9)).unwrap();
    }
    let long = |bytes: usize| "x".repeat(bytes + 1);
    let folder = Folder::with(&[]);
    let huge = manifest::load(&[folder.sparse("huge.yaml", limits::MANIFEST_BYTES + 1)]);
    let cases = each_refused(&[
        &bomb,
        &"[".repeat(100_000),
        &format!("{}x", "- ".repeat(40)),
        &format!("kind: task\nname: {}\nrun: {}", long(limits::NAME_BYTES), long(limits::VALUE_BYTES)),
        &format!(
            "{{kind: target, name: a, type: a, properties: {{a: {}}}}}",
            long(limits::PROPERTY_BYTES_PER_TARGET)
        ),
        &workflow(&format!("- {{name: a, approval: {}}}", long(limits::MESSAGE_BYTES))),
        &workflow(&"- x\n".repeat(limits::STEPS_PER_WORKFLOW + 1)),
    ]);
    assert_snapshot!(cases + &folder.refusal(huge));
}

#[test]
fn the_longest_workflow_is_read_and_a_cycle_through_it_is_shown() {
    let manifest = Folder::with(&[]).yaml(chain(limits::STEPS_PER_WORKFLOW, "")).unwrap();
    let Definition::Workflow(workflow) = &manifest.documents[0].definition else { panic!("not a workflow") };
    assert_eq!(workflow.steps.len(), limits::STEPS_PER_WORKFLOW);
    assert_snapshot!(refused(chain(limits::STEPS_PER_WORKFLOW, "s99999")));
}

#[test]
fn a_refusal_is_bounded_and_safe_to_print() {
    let many = refused("- {kind: nonsense}\n".repeat(1000));
    assert_eq!(many.matches("unknown kind").count(), 20);
    assert!(many.ends_with("Only the first 20 problems are shown.\n"));

    let padding = "é".repeat(100_000);
    let text = refused(format!(
        "{{kind: task, description: {padding}, name: \"\\e[2J\u{202e}\", run: x}} # {padding}"
    ));
    assert_snapshot!(text);
    let raw = refused("kind: task\nname: a\u{1b}[2J\u{9b}\n");
    assert!(!raw.contains(['\u{1b}', '\u{9b}']), "{raw:?}");
}

#[test]
fn an_agents_faults_get_their_places() {
    let folder = Folder::with(&[]);
    let text = "- {kind: target, name: t, type: t, parent: p, node: n}
- {kind: group, name: g, members: [t, u]}
- {kind: workflow, name: w, rollout: {canary: c}, steps: [{name: a, run: x}, {name: b, task: k}]}
- {kind: schedule, name: s, cron: 0 2 * * *, workflow: v, group: h, params: {a: b}}
";
    let fault = |(document, spot)| Fault { document, spot, message: format!("{spot:?}"), hint: None };
    let spots = [
        (0, Spot::Name),
        (0, Spot::Parent),
        (0, Spot::Node),
        (1, Spot::Member(1)),
        (2, Spot::Canary),
        (2, Spot::StepTask(1)),
        (3, Spot::Workflow),
        (3, Spot::Roots),
        (3, Spot::Params),
        (9, Spot::Name),
    ];
    let mut yaml = folder.yaml(text).unwrap();
    yaml.files.clear();
    yaml.documents.clear();
    let csv = folder.csv("name,type,parent\r\n\r\na,\"b \"\"c\"\"\",\r\nd,\"e,f\",g\r\n").unwrap();
    let refusals = [yaml.refuse(&spots.map(fault)), csv.refuse(&[fault((1, Spot::Parent))])];
    assert_snapshot!(refusals.map(|refusal| folder.refusal(Err(refusal))).concat());
}

#[test]
fn every_spelling_of_a_spreadsheet_reads_alike() {
    let plain = "name,type,parent,node,zip\n007,shop,,edge,0150\ntill,till,007,,\"NO; \"\"x\"\"\"\n";
    let spellings = [
        plain.to_owned(),
        plain.replace(',', ";"),
        plain.replace(',', "\t"),
        format!("sep=|\n{}", plain.replace(',', "|")),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        format!("Shops; \"north, 2024\n,,\n\n{}", plain.replace('\n', ",,\n,,,\n\n")),
        plain.replace("name,type,parent,node,zip", " Name ,\"TYPE\",Parent,node, ZIP"),
        plain.replace("till,till", "name,type,parent,node,zip\ntill,till"),
    ];
    let expected = json!([
        ["007", {"target": {"type": "shop", "node": "edge", "properties": {"zip": "0150"}}}],
        ["till", {"target": {"type": "till", "parent": "007", "properties": {"zip": "NO; \"x\""}}}],
    ]);
    for spelling in spellings.map(String::into_bytes).into_iter().chain([utf16(&format!("\u{feff}{plain}"))])
    {
        assert_eq!(definitions(Folder::with(&[]).csv(spelling)), expected);
    }
}

#[test]
fn bad_spreadsheets() {
    let folder = Folder::with(&[]);
    let cases = [
        "",
        "Shops\nname,kind\na,b\n",
        "name,type\n",
        "name,type,zip,ZIP\n",
        "name,type,ip address,ip_address\n",
        "name,type,timezone\na,t\na,t\nb,t,UTC,extra\n,t\nc\nd,t,Mars\n",
        "name,type,note\na,t,\"open\nb,t,x\n",
        "name,type,note\na,t,\"open\nb,t,\"x\"\n",
        "name, type, note\na, t, \"x\"\n",
    ];
    assert_snapshot!(cases.map(|text| folder.refusal(folder.csv(text))).join("\n"));
}
