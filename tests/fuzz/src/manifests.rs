//! YAML and CSV: refused with a message that is safe to print, or applied, shown, and read back the same.

use std::path::Path;

use outstation::manifest::{self, Manifest, Refusal};
use outstation::model::definition::{Document, Kind};
use outstation::model::fault::Fault;
use outstation::model::text::plain;
use outstation::model::time::Period;
use serde_json::{Value, json};

use super::machine::Machine;
use super::world::{self, HUB, WORLD};
use super::{Seed, repository};

const YAML: u8 = 0;
const TARGETS: u8 = 1;
const ROSTER: u8 = 2;
const REFUSAL_BYTES: usize = 64 * 1024;
/// What the seeds list under `files`.
const FILES: [&str; 5] = ["notes.txt", "backup.sh", "probe.sh", "worker.sh", "scripts/install.sh"];

pub fn run(mode: u8, input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("scripts")).unwrap();
    FILES.iter().for_each(|file| std::fs::write(folder.path().join(file), file).unwrap());
    let path = folder.path().join("input");
    std::fs::write(&path, input).unwrap();
    let read = match mode % 3 {
        YAML => manifest::load(std::slice::from_ref(&path)).map(Some),
        TARGETS => manifest::import_targets(&path).map(Some),
        _ => manifest::roster(&path).map(|_| None),
    };
    match read {
        Ok(manifest) => manifest.into_iter().for_each(|manifest| apply(manifest, &path)),
        Err(refusal) => print(&refusal),
    }
}

fn print(refusal: &Refusal) {
    let text = refusal.render(false);
    assert!((1..=REFUSAL_BYTES).contains(&text.len()), "a refusal has {} bytes", text.len());
    assert_eq!(plain(&text), text, "a refusal holds a control character");
}

fn apply(manifest: Manifest, path: &Path) {
    let documents = &manifest.documents;
    assert_eq!(&serde_json::from_value::<Vec<Document>>(json!(documents)).unwrap(), documents);
    let mut hub = WORLD.images[HUB].boot();
    let Ok(outcome) = hub.command(world::apply(&manifest)) else { return };
    if let Some(faults) = outcome.get("Err") {
        return print(&manifest.refuse(&serde_json::from_value::<Vec<Fault>>(faults.clone()).unwrap()));
    }
    hub.turn();
    for document in documents {
        let kind = document.definition.kind();
        read_back(&mut hub, kind, document.name.as_str(), path);
        if matches!(kind, Kind::Task | Kind::Workflow) {
            let _ = hub.command(world::start(document.name.as_str(), &["hub"]));
            let _ = hub.command(world::start(document.name.as_str(), &["shop", "depot"]));
        }
    }
    hub.turn();
    hub.pass(Period::days(1), 0);
    hub.examine();
}

/// What `get` prints can be applied, and changes nothing.
fn read_back(hub: &mut Machine, kind: Kind, name: &str, path: &Path) {
    let mut found = hub.command(json!({"Get": {"kind": kind, "name": name}})).unwrap();
    let Value::Object(fields) = found[0].take() else { panic!("{kind} {name} is not shown") };
    let text = plain(&manifest::print(kind, fields.clone())).into_owned();
    std::fs::write(path, &text).unwrap();
    let again =
        manifest::load(&[path.to_owned()]).unwrap_or_else(|it| panic!("{text}\n{}", it.render(false)));
    let outcome = hub.command(world::apply(&again)).unwrap();
    let shown = hub.command(json!({"Get": {"kind": kind, "name": name}})).unwrap();
    assert_eq!((outcome.get("Err"), &shown[0]), (None, &Value::Object(fields)), "{text}");
}

pub fn seeds() -> Vec<Seed> {
    let read = |path: &str| std::fs::read_to_string(repository(path)).unwrap();
    let mut texts = vec![include_str!("shops.yaml").to_owned(), include_str!("later.yaml").to_owned()];
    for page in ["manifests", "services", "scalesets"].map(|page| read(&format!("docs/{page}.md"))) {
        texts.extend(
            page.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned())),
        );
    }
    let examples =
        ["archive", "ledger", "shop-patch/patch", "scalesets/workers/workers", "scalesets/folders/folders"];
    texts.extend(examples.map(|example| read(&format!("config/examples/{example}.yaml"))));
    texts.push(
        "kind: task\nname: &a anchored\nrun: |\n  echo\nenv: {<<: {A: *a}, B: !!str 1, C: \"\\u00e9\"}"
            .to_owned(),
    );
    let documents = texts.iter().flat_map(|text| text.split("---\n").chain([text.as_str()]));
    let sheets = [
        (TARGETS, read("config/examples/shop-patch/shops.csv")),
        (TARGETS, "\u{feff}Tills\n\nName;Type;Parent;Lane\r\n\"till \"\"9\"\"\";till;shop;9\r\n".to_owned()),
        (ROSTER, "name\tsite\trole\nedge-1\tnorth\tedge\nrelay-1\tnorth\trelay\n".to_owned()),
    ];
    documents.map(|text| (YAML, text.into())).chain(sheets.map(|(mode, text)| (mode, text.into()))).collect()
}
