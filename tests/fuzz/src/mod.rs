//! The fuzz targets, as plain functions. scripts/fuzz.sh runs them under libFuzzer, and tests/cli on their seeds.

mod author;
mod bounds;
mod bundles;
mod events;
mod frames;
mod journal;
mod machine;
mod manifests;
mod messages;
mod parts;
mod tokens;
mod world;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use data_encoding::HEXLOWER;

/// Names the folder into which a target writes its seeds as it starts.
const CORPUS_VARIABLE: &str = "OUTSTATION_CORPUS";

/// The first byte of an input picks one of the target's modes, and the rest is for that.
struct Target {
    run: fn(u8, &[u8]),
    seeds: fn() -> Vec<Seed>,
}

type Seed = (u8, Vec<u8>);

fn target(name: &str) -> Target {
    match name {
        "frames" => Target { run: frames::run, seeds: frames::seeds },
        "journal" => Target { run: journal::run, seeds: journal::seeds },
        "bundles" => Target { run: bundles::run, seeds: bundles::seeds },
        "tokens" => Target { run: tokens::run, seeds: tokens::seeds },
        "manifests" => Target { run: manifests::run, seeds: manifests::seeds },
        "events" => Target { run: events::run, seeds: events::seeds },
        _ => panic!("there is no target `{name}`"),
    }
}

/// Panics on a finding.
pub fn check(name: &str, input: &[u8]) {
    LazyLock::force(&world::WORLD);
    if let Some((mode, rest)) = input.split_first() {
        bounds::within(|| (target(name).run)(*mode, rest));
    }
}

/// Returns the seeds, having written them to the corpus if there is one.
pub fn sow(name: &str) -> Vec<Vec<u8>> {
    let seeds = (target(name).seeds)().into_iter().map(|(mode, rest)| [vec![mode], rest].concat());
    let seeds = Vec::from_iter(seeds.collect::<std::collections::BTreeSet<_>>());
    if let Some(corpus) = std::env::var_os(CORPUS_VARIABLE).map(PathBuf::from) {
        for (number, seed) in seeds.iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
    seeds
}

fn repository(path: &str) -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|folder| folder.join("proto").is_dir()).unwrap().join(path)
}

/// The golden bytes of each variant of a type.
fn golden(of: &str) -> Vec<Vec<u8>> {
    let text = std::fs::read_to_string(repository("proto/golden.txt")).unwrap();
    let found = text.lines().filter_map(|line| line.strip_prefix(of)?.strip_prefix("::")?.split_once(' '));
    found.map(|(_, hex)| HEXLOWER.decode(hex.as_bytes()).unwrap()).collect()
}
