//! Every feature through each interface that offers it, at a small size, the usual size and ten times that.
//! `cargo bench -- features history` runs only that scene.

mod case;
mod inputs;
mod scenes;
mod stage;

use std::time::Duration;

use self::case::{Case, Job, Way};
use self::scenes::{SCENES, Scene};
use self::stage::Stage;
use crate::{median, millis};

const ROUNDS: usize = 3;
/// A case that has taken this long gets no further round.
const ENOUGH: Duration = Duration::from_millis(400);
/// A rise of less than this is lost among the times of starting a process and of syncing a disk.
const NOISE: Duration = Duration::from_millis(20);

fn time(stage: &mut Stage, case: &Case, way: Way) -> Duration {
    let mut times = Vec::new();
    while times.len() < ROUNDS && times.iter().sum::<Duration>() < ENOUGH {
        times.push(stage.time(case, way));
    }
    median(times)
}

/// For ten times the input, with room for a sort and for caches that no longer hold it.
fn is_too_steep(job: Job, usual: Duration, large: Duration) -> bool {
    large > usual * if job == Job::Grows { 15 } else { 2 } + NOISE
}

/// Prints its table, and returns its row of the summary.
fn play(scene: &Scene) -> String {
    let cases = (scene.cases)();
    let rows: Vec<(&Case, Way)> =
        cases.iter().flat_map(|case| case.ways.iter().map(move |way| (case, *way))).collect();
    let times = scene.sizes.map(|size| {
        let mut stage = Stage::new(size);
        (scene.set_up)(&mut stage);
        Vec::from_iter(rows.iter().map(|(case, way)| time(&mut stage, case, *way)))
    });
    let [small, usual, large] = scene.sizes;
    println!("\n| {}, ms | Through | Job | {small} | {usual} | {large} | Growth |", scene.counted);
    println!("|---|---|---|---|---|---|---|");
    let (mut steep, mut slowest) = (0, [Duration::ZERO; 2]);
    for (row, (case, way)) in rows.iter().enumerate() {
        let [small, usual, large] = times.each_ref().map(|times| times[row]);
        let is_steep = is_too_steep(case.job, usual, large);
        steep += usize::from(is_steep);
        slowest[case.job as usize] = slowest[case.job as usize].max(large);
        let [small, usual, large] = [small, usual, large].map(millis);
        println!(
            "| {case} | {way:?} | {:?} | {small:.1} | {usual:.1} | {large:.1} | {:.1}{} |",
            case.job,
            large / usual,
            if is_steep { " STEEP" } else { "" }
        );
    }
    let [same, grows] = slowest.map(millis);
    format!(
        "| {} | {small}, {usual}, {large} | {} | {same:.0} | {grows:.0} | {steep} |",
        scene.counted,
        rows.len()
    )
}

pub fn measure() {
    let is_named = |scene: &&Scene| std::env::args().any(|word| word == scene.name);
    let all = !SCENES.iter().any(|scene| is_named(&scene));
    let summary: Vec<String> = SCENES.iter().filter(|scene| all || is_named(scene)).map(play).collect();
    println!(
        "\n| Scene | Sizes | Rows | Slowest whose job is the same, ms | Slowest whose job grows, ms | Steep |"
    );
    println!("|---|---|---|---|---|---|\n{}", summary.join("\n"));
}
