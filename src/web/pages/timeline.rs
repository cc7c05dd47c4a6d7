//! When each step of a run began and ended, by the clocks of the nodes that ran it.

use maud::{Markup, html};

use super::graph::foremost;
use super::parts::{empty, length};
use crate::admin::views::{RunSummary, Step, word};
use crate::model::time::WallTime;
use crate::runner::system::wall_clock;

/// So that a short step in a long run still shows.
const LEAST_PERCENT: f64 = 0.5;

pub fn draw(run: &RunSummary, steps: &[&Step]) -> Markup {
    let until = run.ended.map_or_else(wall_clock, WallTime::from);
    let span = |step: &Step| Some((WallTime::from(step.started?), step.ended.map_or(until, WallTime::from)));
    let spans = || steps.iter().filter_map(|step| span(step));
    let first = spans().map(|(from, _)| from).min().unwrap_or(until);
    let whole = spans().map(|(_, to)| to).max().unwrap_or(until).since(first);
    let percent =
        |time: WallTime| time.since(first).0 as f64 * (100.0 - LEAST_PERCENT) / whole.0.max(1) as f64;
    if spans().next().is_none() {
        return empty("None of these steps has started.");
    }
    html! {
        .timeline {
            @for (step, (from, to)) in steps.iter().filter_map(|step| Some((step, span(step)?))) {
                span.name title=(step.name) { (step.name) }
                svg aria-hidden="true" {
                    rect.(word(foremost(&step.counts))) x=(format!("{:.2}%", percent(from))) height="100%" rx="3"
                        width=(format!("{:.2}%", (percent(to) - percent(from)).max(LEAST_PERCENT))) {}
                }
                span.number.muted { (length(to.since(from))) }
            }
            span {}
            span.axis.muted { span { "0" } span { (length(whole)) } }
        }
    }
}
