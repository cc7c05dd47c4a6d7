//! Runs a seeded test: `OUTSTATION_SEED=n` replays one seed, and `OUTSTATION_SEEDS=n` runs the first n.

use std::panic::{RefUnwindSafe, catch_unwind};

const FAILURES_REPORTED: usize = 8;

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

pub fn for_each_seed(default_count: u64, test: impl Fn(u64) + RefUnwindSafe) {
    let seeds = match number("OUTSTATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("OUTSTATION_SEEDS").unwrap_or(default_count),
    };
    let replay = |seed: &u64| {
        let failed = catch_unwind(|| test(*seed)).is_err();
        if failed {
            eprintln!("replay it with: OUTSTATION_SEED={seed} cargo test --test sim");
        }
        failed
    };
    let failed: Vec<u64> = seeds.filter(replay).take(FAILURES_REPORTED).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// A seed that is replayed alone tells its story.
pub fn is_replay() -> bool {
    number("OUTSTATION_SEED").is_some()
}
