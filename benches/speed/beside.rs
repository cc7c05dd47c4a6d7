//! A step's time, syncs and written bytes, beside make, Restate and DBOS.

use std::thread::sleep;
use std::time::Duration;

use tempfile::{TempDir, tempdir_in};

use crate::card::Card;
use crate::contenders::{Contender, Work};
use crate::footprint::SETTLING;
use crate::node::folder;
use crate::steps::{ROUNDS, take_turns};
use crate::syncs::Syncs;

const NAMES: [&str; 4] = ["`make -j2`", "Outstation", "Restate", "DBOS"];
const STARTS: [fn(TempDir) -> Contender; 4] =
    [Contender::make, Contender::outstation, Contender::restate, Contender::dbos];
const COUNTED_ROUNDS: usize = 3;
const SD_CARD_DELAY: Duration = Duration::from_millis(10);

/// A figure for each of `NAMES`.
type Figures = [f64; 4];

fn head() {
    println!("| | {} | Best peer / Outstation |\n|---|---|---|---|---|---|", NAMES.join(" | "));
}

fn row(what: &str, figures: Figures, cell: impl Fn(f64) -> String) {
    let [_, ours, restate, dbos] = figures;
    println!("| {what} | {} | {:.2} |", figures.map(cell).join(" | "), restate.min(dbos) / ours);
}

fn time_row(work: Work, times: Figures) {
    row(&format!("ms a step, {}", work.name()), times, |it| format!("{it:.3} ({:.2})", it / times[0]));
}

fn warm_up(contenders: [&Contender; 4]) {
    for work in Work::BOTH {
        contenders.iter().for_each(|it| it.run(work));
    }
    sleep(SETTLING);
}

/// On the machine's own disk, with nothing watching.
pub fn times() {
    let contenders = STARTS.map(|start| start(folder()));
    warm_up(contenders.each_ref());
    let idle = ["Pss", "Rss"].map(|field| (field, contenders.each_ref().map(|it| it.memory(field))));
    head();
    for work in Work::BOTH {
        time_row(work, take_turns(ROUNDS, work.steps(), |index| contenders[index].run(work)));
    }
    for (field, figures) in idle {
        row(&format!("Idle {}, MiB", field.to_uppercase()), figures, |it| format!("{it:.1}"));
    }
}

pub fn writes() {
    on_cards(Duration::ZERO);
}

pub fn slow() {
    on_cards(SD_CARD_DELAY);
}

fn on_cards(delay: Duration) {
    let cards = NAMES.map(|_| Card::new());
    let watched: [_; 4] =
        std::array::from_fn(|index| Syncs::watch(|| STARTS[index](tempdir_in(cards[index].path()).unwrap())));
    let (contenders, syncs) = (watched.each_ref().map(|it| &it.0), watched.each_ref().map(|it| &it.1));
    warm_up(contenders);
    syncs.iter().for_each(|it| it.delay_each(delay));
    let counts = || [syncs.map(Syncs::count), cards.each_ref().map(Card::written_bytes)];
    head();
    for work in Work::BOTH {
        let before = counts();
        let times = take_turns(COUNTED_ROUNDS, work.steps(), |index| contenders[index].run(work));
        // For what is written later, such as our save to sled.
        sleep(SETTLING);
        let (after, steps) = (counts(), (COUNTED_ROUNDS * work.steps()) as f64);
        let [synced, written] = [0, 1].map(|count| {
            std::array::from_fn(|index| (after[count][index] - before[count][index]) as f64 / steps)
        });
        if matches!(work, Work::Chain) {
            // One that used O_DSYNC, or did not wait for its disk, would be faster.
            let is_delayed = |time: &f64| *time >= crate::millis(delay);
            assert!(times[1..].iter().all(is_delayed), "a contender escapes the delay: {times:?} ms a step");
        }
        if !delay.is_zero() {
            time_row(work, times);
        }
        row(&format!("Syncs a step, {}", work.name()), synced, |it| format!("{it:.2}"));
        row(&format!("Bytes written a step, {}", work.name()), written, |it| format!("{it:.0}"));
    }
}
