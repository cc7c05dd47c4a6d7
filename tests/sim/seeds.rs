//! Runs a seeded test on all cores. `OUTSTATION_SEED=n` replays one seed, and `OUTSTATION_SEEDS` runs the first `n`
//! or the range `a..b`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

const FAILURES_REPORTED: usize = 500;
const PREAMBLE: &str = "assertion `left == right` failed: ";

/// The seeds that the environment asks for.
pub fn chosen() -> Option<Range<u64>> {
    let number = |text: &str| text.parse::<u64>().expect("a seed is a whole number");
    if let Ok(seed) = std::env::var("OUTSTATION_SEED") {
        return Some(number(&seed)..number(&seed) + 1);
    }
    let text = std::env::var("OUTSTATION_SEEDS").ok()?;
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    Some(number(first)..number(end))
}

pub fn for_each_seed(default_count: u64, test: impl Fn(u64) + Sync) {
    for_each_of(chosen().unwrap_or(0..default_count), test);
}

pub fn for_each_of(seeds: impl Iterator<Item = u64> + Send, test: impl Fn(u64) + Sync) {
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next = || seeds.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < FAILURES_REPORTED);
    let work = || {
        while let Some(seed) = next() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| test(seed))) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                let line = format!(
                    "seed {seed}: {:.200}\n",
                    text.lines().next().unwrap_or_default().trim_start_matches(PREAMBLE)
                );
                eprint!("{line}");
                failures.lock().unwrap().insert(seed, line);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failures: String = failures.into_inner().unwrap().into_values().collect();
    assert!(failures.is_empty(), "replay each of these with OUTSTATION_SEED:\n{failures}");
}

/// A seed that is replayed alone tells its story.
pub fn is_replay() -> bool {
    std::env::var_os("OUTSTATION_SEED").is_some()
}
