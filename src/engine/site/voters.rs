//! Which of a site's nodes vote, and what that survives.

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub struct Candidate<Id> {
    pub id: Id,
    pub votes: bool,
    pub leads: bool,
    /// It answers, and has caught up.
    pub fit: bool,
    /// Others can dial it.
    pub listens: bool,
}

/// An even number survives no more than one fewer does.
pub fn voters_among(nodes: usize) -> usize {
    match nodes {
        0..=2 => 1,
        3 | 4 => 3,
        _ => 5,
    }
}

/// Voters keep their votes, even while they are away. Of nodes that cannot reach each other, only one votes.
pub fn choose_voters<Id: Ord>(mut candidates: Vec<Candidate<Id>>) -> BTreeSet<Id> {
    candidates.retain(|it| it.votes || it.fit);
    candidates.sort_by_key(|it| Reverse((it.leads, it.votes, it.fit, it.listens)));
    let mut deaf = false;
    candidates.retain(|it| it.listens || !std::mem::replace(&mut deaf, true) || it.votes);
    let wanted = voters_among(candidates.len());
    candidates.into_iter().take(wanted).map(|it| it.id).collect()
}

/// For people. `present` of the voters answer.
pub fn resilience(nodes: usize, voters: usize, present: usize) -> String {
    let spare = present.saturating_sub(voters / 2 + 1);
    match (nodes, spare) {
        (0 | 1, _) => "The site has one node, so its services survive no failure.".to_owned(),
        (2, _) => {
            "Two nodes need a witness: without a third vote, services stop if the one voter fails.".to_owned()
        }
        (_, 0) if voters < 3 => {
            "The site survives no failure until three nodes vote. Each needs `listen` in its node.toml."
                .to_owned()
        }
        (_, 0) => format!("The site survives no further failure: {present} of its {voters} voters answer."),
        (_, 1) => "The site survives 1 failure.".to_owned(),
        _ => format!("The site survives {spare} failures."),
    }
}
