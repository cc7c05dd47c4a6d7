//! Finds the run or assignment whose id starts with what the user typed.

use uuid::Uuid;

use super::messages::Control;
use crate::engine::{Node, Refusal};
use crate::model::id::{Ordinal, RunId};

/// The digits from which an assignment's ordinal follows.
const HEAD_DIGITS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Run,
    Assignment,
    Either,
    /// An assignment only if no run fits.
    RunFirst,
}

impl Wanted {
    fn noun(self) -> &'static str {
        match self {
            Self::Run | Self::RunFirst => "run",
            Self::Assignment => "assignment",
            Self::Either => "run or assignment",
        }
    }
}

impl From<Control> for Wanted {
    fn from(control: Control) -> Self {
        match control {
            Control::Retry => Self::Either,
            Control::Approve | Control::Reject => Self::Assignment,
            Control::Cancel | Control::Pause | Control::Resume | Control::Advance => Self::Run,
        }
    }
}

pub fn missing(text: &str, wanted: Wanted) -> Refusal {
    let listing = match wanted {
        Wanted::Assignment => "`outstation approvals` lists its questions",
        Wanted::Run | Wanted::Either | Wanted::RunFirst => "`outstation runs` lists its runs",
    };
    Refusal::new(format!("this node knows no {} `{text}`", wanted.noun()))
        .hint(format!("{listing}, and `outstation sync` fetches those of its peers"))
        .missing()
}

/// For `why`, which takes either.
pub fn missing_subject<'a>(text: &str, targets: impl IntoIterator<Item = &'a str>) -> Refusal {
    Refusal::unknown("target or run", text, targets, "`outstation runs` lists the runs")
}

/// A run, and maybe one of its assignments.
pub type Found = (RunId, Option<Ordinal>);

fn starts_with(id: Uuid, prefix: &str) -> bool {
    id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).starts_with(prefix)
}

/// The run is in memory afterwards.
pub fn find(node: &mut Node, text: &str, wanted: Wanted) -> Result<Found, Refusal> {
    if wanted == Wanted::RunFirst {
        return find(node, text, Wanted::Run)
            .or_else(|refusal| find(node, text, Wanted::Assignment).or(Err(refusal)));
    }
    let prefix = text.trim().to_lowercase();
    let digits = prefix.len().min(HEAD_DIGITS);
    let head = prefix.get(..digits).and_then(|head| u32::from_str_radix(head, 16).ok());
    let candidates = |(run, ordinals): (RunId, Ordinal)| {
        let head = head.unwrap_or_default();
        let exact = run.ordinal_with_head(head);
        let range = match wanted {
            Wanted::Run => 0..0,
            _ if digits == HEAD_DIGITS => exact..exact.saturating_add(1).min(ordinals),
            _ => 0..ordinals,
        };
        let assignments = range.map(move |ordinal| (run.assignment(ordinal).0, (run, Some(ordinal))));
        let all =
            (wanted != Wanted::Assignment).then_some((run.0, (run, None))).into_iter().chain(assignments);
        all.filter(move |(id, _)| id.as_fields().0 >> (4 * (HEAD_DIGITS - digits)) == head)
    };
    let ids = node.runs().ids().filter(|_| head.is_some()).flat_map(candidates);
    let matches: Vec<(Uuid, Found)> = ids.filter(|(id, _)| starts_with(*id, &prefix)).take(2).collect();
    match matches[..] {
        [] => Err(missing(text, wanted)),
        [(_, found @ (run, ordinal))] => {
            node.load_run(run);
            let plan = node.runs().get(run).and_then(|run| run.live.as_ref().ok()).map(|live| &live.plan);
            plan.filter(|plan| ordinal.is_none_or(|it| plan.index_of(it).is_some()))
                .map(|_| found)
                .ok_or_else(|| missing(text, wanted))
        }
        // It names none of them, since they may be of sites that are not the caller's.
        _ => {
            Err(Refusal::new(format!("`{text}` fits more than one {}", wanted.noun()))
                .hint("give more digits"))
        }
    }
}
