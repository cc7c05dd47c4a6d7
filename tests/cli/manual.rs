//! The manual is complete: commands, options, fields, settings, links and examples.

use std::fs;
use std::path::PathBuf;

use crate::help::commands;
use crate::repository;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(repository(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn text(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

#[track_caller]
fn assert_none(lacking: impl IntoIterator<Item = String>, from: &str) {
    let lacking: Vec<String> = lacking.into_iter().collect();
    assert!(lacking.is_empty(), "{from} lacks {lacking:#?}");
}

fn has_word(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).any(|found| found == word)
}

#[test]
fn the_command_reference_has_every_command_with_its_options() {
    let page = text(&[repository("docs/cli.md")]);
    let mut lacking = Vec::new();
    for (path, command) in commands() {
        let named = |line: &&str| [' ', '`'].iter().any(|end| line.contains(&format!("`{path}{end}")));
        let rows: String = page.lines().filter(|line| line.starts_with('|')).filter(named).collect();
        lacking.extend(rows.is_empty().then(|| format!("a row for `{path}`")));
        let options = command.get_arguments().filter(|it| !it.is_hide_set()).filter_map(|it| it.get_long());
        let absent = options.filter(|option| !has_word(&rows, &format!("--{option}")));
        lacking.extend(absent.map(|option| format!("--{option} in a row for `{path}`")));
    }
    assert_none(lacking, "docs/cli.md");
}

#[test]
fn every_field_of_a_manifest_is_explained() {
    let pages =
        text(&["manifests", "services", "scalesets"].map(|page| repository(&format!("docs/{page}.md"))));
    let code: String = pages.replace("```", "`").split('`').skip(1).step_by(2).collect::<Vec<_>>().join(" ");
    let schema = outstation::manifest::schema();
    let shapes = schema["definitions"].as_object().unwrap().values();
    let fields = shapes.filter_map(|shape| shape["properties"].as_object()).flat_map(|fields| fields.keys());
    assert_none(fields.filter(|field| !has_word(&code, field)).cloned(), "the manifest reference");
}

#[test]
fn the_annotated_node_toml_has_every_setting() {
    let annotated = text(&[repository("config/node.toml")]);
    for table in ["", "[[uplink]]\n"] {
        // The complaint lists the keys that there are.
        let complaint = toml::from_str::<outstation::home::Config>(&format!("{table}none = 0")).unwrap_err();
        let (_, keys) = complaint.message().split_once("expected").unwrap();
        let is_shown = |key: &&str| [" =", "]"].iter().any(|end| annotated.contains(&format!("{key}{end}")));
        assert_none(keys.split('`').skip(1).step_by(2).filter(|key| !is_shown(key)).map(str::to_owned), "it");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in [files("docs", "md"), files("proto", "md"), vec![repository("README.md")]].concat() {
        let content = fs::read_to_string(&page).unwrap();
        let links = content.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            if !path.exists() || !(heading.is_empty() || fs::read_to_string(&path).is_ok_and(has_heading)) {
                broken.push(format!("{link}, which {} links to", page.display()));
            }
        }
    }
    assert_none(broken, "the repository");
}

/// A test that names a manifest, or the folder that it is in, counts as running it, unless it says `--dry-run`.
#[test]
fn every_example_is_run_by_a_test() {
    let tests = text(&files("tests/fleet", "rs"));
    let uses: Vec<&str> =
        tests.lines().filter(|it| it.contains("example") && !it.contains("--dry-run")).collect();
    let root = repository("config/examples");
    let is_run = |manifest: &PathBuf| {
        let names = manifest.strip_prefix(&root).unwrap().ancestors().take(2).filter_map(|it| it.to_str());
        let mut names = names.filter(|name| !name.is_empty());
        names.any(|name| uses.iter().any(|line| line.contains(&format!("{name}\""))))
    };
    let unrun = files("config/examples", "yaml").into_iter().filter(|manifest| !is_run(manifest));
    assert_none(unrun.map(|path| format!("a test of {}", path.display())), "tests/fleet");
}
