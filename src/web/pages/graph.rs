//! A run's steps in layers from left to right, each coloured by its assignments' states.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::parts::{label, number, pager, shares};
use super::place::Place;
use super::run::total;
use crate::admin::paging::Window;
use crate::admin::views::{State, Step, word};
use crate::model::name::Name;
use crate::web::failure::Outcome;

const LAYERS: usize = 12;
/// The last of so many stands for all the rest of its layer.
const BOXES_PER_LAYER: usize = 6;
const WIDTH: usize = 164;
const HEIGHT: usize = 62;
const GAP: (usize, usize) = (44, 14);
const MARGIN: usize = 4;
/// Of a graph that has several pages, so many layers are shown before the one where the run stands.
const LAYERS_BEFORE: usize = 2;

/// What most needs an operator's eye comes first.
const URGENCY: [State; State::ALL.len()] = {
    use State::*;
    [
        Failed,
        Interrupted,
        AwaitingApproval,
        Retrying,
        Running,
        Ready,
        Waiting,
        Pending,
        Cancelled,
        Completed,
        Skipped,
    ]
};

pub fn foremost(counts: &BTreeMap<State, u32>) -> State {
    URGENCY.into_iter().find(|state| counts.contains_key(state)).unwrap_or(State::Skipped)
}

pub fn needs_an_eye(step: &Step) -> bool {
    step.counts.keys().any(|state| !state.is_final() || state.is_failure())
}

fn boxes<'a>(layer: &[&'a Step]) -> Vec<Vec<&'a Step>> {
    let mut steps = layer.to_vec();
    let rest = (steps.len() > BOXES_PER_LAYER).then(|| {
        steps.sort_by_cached_key(|step| URGENCY.iter().position(|state| *state == foremost(&step.counts)));
        steps.split_off(BOXES_PER_LAYER - 1)
    });
    steps.into_iter().map(|step| vec![step]).chain(rest).collect()
}

fn draw_box(here: &Place, steps: &[&Step], (x, y): (usize, usize)) -> Markup {
    let (counts, unfiltered) = (total(steps), here.without(&["step", "steps", "offset", "rows"]));
    let (name, link) = match steps {
        [step] => (step.name.to_string(), unfiltered.with("step", &step.name)),
        _ => (format!("{} more steps", number(steps.len())), unfiltered),
    };
    let (state, all) = (foremost(&counts), counts.values().sum::<u32>());
    let caption = match counts.get(&state) {
        Some(count) if *count < all => format!("{} of {} {}", number(count), number(all), label(state)),
        _ if all > 1 => format!("{} {}", number(all), label(state)),
        _ => label(state),
    };
    html! {
        a.step.(word(state)) href={ (link) "#assignments" } transform={ "translate(" (x) " " (y) ")" } {
            title { (name) ": " (caption) }
            rect.box width=(WIDTH) height=(HEIGHT) rx="8" {}
            foreignObject x="12" y="7" width=(WIDTH - 24) height="20" { .name { (name) } }
            text.caption x="12" y="39" { (caption) }
            g transform="translate(12 47)" { (shares(&counts, (WIDTH - 24) as f64)) }
        }
    }
}

/// The steps are in the order of their layers.
pub fn draw(here: &Place, steps: &[&Step]) -> Outcome<Markup> {
    let layers: Vec<_> = steps.chunk_by(|a, b| a.layer == b.layer).collect();
    let front = layers.iter().position(|layer| layer.iter().any(|step| needs_an_eye(step))).unwrap_or(0);
    let first = if layers.len() > LAYERS { front.saturating_sub(LAYERS_BEFORE) } else { 0 };
    let window = Window { offset: here.get("layers")?.unwrap_or(first), limit: LAYERS };
    let page = window.of(layers).map(boxes);

    let rows = page.items.iter().map(Vec::len).max().unwrap_or(1);
    let placed: Vec<(&Vec<&Step>, (usize, usize))> = (page.items.iter().enumerate())
        .flat_map(|(column, layer)| {
            let top = MARGIN + (rows - layer.len()) * (HEIGHT + GAP.1) / 2;
            (0..).zip(layer).map(move |(row, steps)| {
                (steps, (MARGIN + column * (WIDTH + GAP.0), top + row * (HEIGHT + GAP.1)))
            })
        })
        .collect();
    let corners: BTreeMap<&Name, (usize, usize)> =
        placed.iter().flat_map(|(steps, corner)| steps.iter().map(|step| (&step.name, *corner))).collect();
    let edges: BTreeSet<_> = (placed.iter())
        .flat_map(|(steps, to)| {
            steps.iter().flat_map(|step| &step.needs).filter_map(|need| Some((*corners.get(need)?, *to)))
        })
        .collect();
    let curve = |((x1, y1), (x2, y2)): ((usize, usize), (usize, usize))| {
        let (x1, y1, y2, bend) = (x1 + WIDTH, y1 + HEIGHT / 2, y2 + HEIGHT / 2, x2 - GAP.0 / 2);
        format!("M{x1} {y1}H{}C{bend} {y1} {bend} {y2} {x2} {y2}", x2 - GAP.0)
    };
    let width = 2 * MARGIN + (page.items.len() * (WIDTH + GAP.0)).saturating_sub(GAP.0);
    Ok(html! {
        .scroll.padded {
            svg.graph width=(width) height=(2 * MARGIN + rows * (HEIGHT + GAP.1) - GAP.1) {
                g { @for edge in edges { path d=(curve(edge)) {} } }
                @for (steps, corner) in &placed { (draw_box(here, steps, *corner)) }
            }
        }
        (pager(here, "layers", window, &page, "layers"))
    })
}
