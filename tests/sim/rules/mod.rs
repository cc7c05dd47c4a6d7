//! One short script for each rule of the controller.

mod approvals;
mod calendar;
mod flow;
mod records;
mod rollouts;
mod supervision;

use crate::fleet::Fleet;

/// A hub, and the edges `a` and `b` at sites of their own, with this manifest applied.
fn fleet(yaml: &str) -> Fleet {
    let mut fleet = Fleet::with_edges(&["a", "b"]);
    fleet.apply("hub", yaml);
    fleet
}

/// The whole seconds from each launch to the next.
fn gaps(fleet: &Fleet) -> Vec<u64> {
    fleet.launches.windows(2).map(|pair| (pair[1].at - pair[0].at) / 1000).collect()
}
