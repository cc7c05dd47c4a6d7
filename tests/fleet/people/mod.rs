//! Users, their roles and sites, and the record of what they did.

mod audit;
mod remote;
mod revoking;
mod rights;
mod text;

use crate::harness::{Node, Sandbox};

/// A hub, and an edge that listens, in sync.
fn fleet(sandbox: &Sandbox) -> (Node, Node) {
    let hub = sandbox.hub();
    let edge = shop(&hub, "edge");
    (hub, edge)
}

fn shop(hub: &Node, name: &str) -> Node {
    let edge = hub.enrol_behind(name, &format!("--site {name}"), hub);
    edge.sync();
    edge
}

/// A workflow `w` that asks, with these further fields.
fn asking(fields: &str) -> String {
    format!("{{kind: workflow, name: w, steps: [{{name: confirm, approval: {{message: Go?, {fields}}}}}]}}")
}
