//! One short script for each rule of the controller.

mod approvals;
mod authority;
mod bounds;
mod calendar;
mod expansion;
mod flow;
mod inventory;
mod needs;
mod overruling;
mod pruning;
mod records;
mod references;
mod replacing;
mod revoking;
mod rollouts;
mod supervision;
mod topologies;

use crate::fleet::Fleet;

/// A hub, and the edges `a` and `b` at sites of their own, with this manifest applied.
fn fleet(yaml: &str) -> Fleet {
    let mut fleet = Fleet::with_edges(&["a", "b"]);
    fleet.apply("hub", yaml);
    fleet
}

/// A shop at each of two sites, under one target of the hub's.
const SHOPS: &str = "
    {kind: target, name: chain, type: chain}
    {kind: target, name: north, type: shop, parent: chain, node: a, properties: {region: north}}
    {kind: target, name: n1, type: till, parent: north}
    {kind: target, name: n2, type: till, parent: north}
    {kind: target, name: scale, type: scale, parent: north, properties: {region: none}}
    {kind: target, name: south, type: shop, parent: chain, node: b}
    {kind: target, name: s1, type: till, parent: south}";

fn shops(yaml: &str) -> Fleet {
    fleet(&format!("{SHOPS}\n{yaml}"))
}

/// The whole seconds from each launch to the next.
fn gaps(fleet: &Fleet) -> Vec<u64> {
    fleet.launches.windows(2).map(|pair| (pair[1].at - pair[0].at) / 1000).collect()
}
