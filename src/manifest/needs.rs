//! Checks that a workflow's steps have distinct names, need only one another, and can all start.

use std::collections::HashMap;

use super::fields::Fields;
use super::problem::{Problem, Problems, did_you_mean, quote};
use super::source::Span;
use super::tree::Node;

/// How far above and below a misspelt name its likely meaning is sought, to keep refusing quick.
const SUGGESTION_REACH_STEPS: usize = 1_000;
const CYCLE_STEPS_SHOWN: usize = 12;

/// One step's name and needs, as they were written.
pub struct Links<'a> {
    name: &'a str,
    span: Span,
    needs: [&'a [Node<'a>]; 2],
}

impl<'a> Links<'a> {
    pub fn of(step: &Fields<'a>) -> Option<Self> {
        let name = step.node("name")?;
        let needs = ["needs", "needs_all"].map(|key| step.node(key).map_or(&[][..], Node::items));
        Some(Self { name: name.text().ok()?, span: name.span, needs })
    }
}

pub fn check(steps: &[Links], problems: &Problems) {
    let mut by_name = HashMap::with_capacity(steps.len());
    for (index, step) in steps.iter().enumerate() {
        let first = *by_name.entry(step.name).or_insert(index);
        if first != index {
            let message = format!("step {} is already defined", quote(step.name));
            problems
                .add(Problem::new(step.span, message).earlier(steps[first].span).hint("rename one of them"));
        }
    }

    let mut edges = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for need in step.needs.into_iter().flatten() {
            let Ok(name) = need.text() else { continue };
            match by_name.get(name) {
                Some(needed) => edges[index].push((*needed, need.span)),
                None if problems.is_full() => return,
                None => problems.add(unknown(name, need.span, index, steps)),
            }
        }
    }

    if let Some((cycle, span)) = find_cycle(&edges) {
        let mut names: Vec<String> = cycle.iter().map(|index| steps[*index].name.to_owned()).collect();
        if names.len() > CYCLE_STEPS_SHOWN {
            let hidden = CYCLE_STEPS_SHOWN / 2..names.len() - CYCLE_STEPS_SHOWN / 2;
            names.splice(hidden.clone(), [format!("({} more)", hidden.len())]);
        }
        let message = format!("steps need one another in a cycle: {} -> {}", names.join(" -> "), names[0]);
        problems
            .add(Problem::new(span, message).hint("none of them could start, so remove one of these needs"));
    }
}

fn unknown(name: &str, span: Span, needed_by: usize, steps: &[Links]) -> Problem {
    let near =
        needed_by.saturating_sub(SUGGESTION_REACH_STEPS)..steps.len().min(needed_by + SUGGESTION_REACH_STEPS);
    let others = near.filter(|index| *index != needed_by).map(|index| steps[index].name);
    Problem::new(span, format!("unknown step {}", quote(name)))
        .hint("name steps of this workflow, like `needs: [backup, confirm]`")
        .maybe_hint(did_you_mean(name, others))
}

/// The steps of some cycle, and the need that closes it. The path is on the heap, as it may be very long.
fn find_cycle(edges: &[Vec<(usize, Span)>]) -> Option<(Vec<usize>, Span)> {
    #[derive(Clone, Copy)]
    enum Visit {
        NotYet,
        OnPathAt(usize),
        Done,
    }
    let mut visits = vec![Visit::NotYet; edges.len()];
    let mut path = Vec::new();
    for start in 0..edges.len() {
        if let Visit::NotYet = visits[start] {
            visits[start] = Visit::OnPathAt(0);
            path.push((start, edges[start].iter()));
        }
        while let Some((step, needs)) = path.last_mut() {
            let Some(&(needed, span)) = needs.next() else {
                visits[*step] = Visit::Done;
                path.pop();
                continue;
            };
            match visits[needed] {
                Visit::NotYet => {
                    visits[needed] = Visit::OnPathAt(path.len());
                    path.push((needed, edges[needed].iter()));
                }
                Visit::OnPathAt(at) => {
                    return Some((path[at..].iter().map(|(step, _)| *step).collect(), span));
                }
                Visit::Done => {}
            }
        }
    }
    None
}
