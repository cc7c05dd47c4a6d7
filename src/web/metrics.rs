//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::http::header;
use axum::response::IntoResponse;
use futures_util::TryFutureExt;

use super::access::Visitor;
use super::failure::Outcome;
use crate::admin::messages as m;
use crate::admin::views::{Node, RunState, Service, SetView, Uplink, word};
use crate::model::uplink::UplinkState;

/// Items, the names of their labels, and an item's values for those.
type Labelled<'a, T, const N: usize> = (&'a [T], [&'a str; N], fn(&T) -> [String; N]);

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// One whose name ends in `_total` is a counter.
    fn add<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], u64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = write!(self.0, "# HELP outstation_{name} {help}\n# TYPE outstation_{name} {kind}\n");
        for (values, number) in samples {
            let escape = |value: String| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let pairs =
                labels.iter().zip(values.map(escape)).map(|(label, value)| format!("{label}=\"{value}\""));
            let pairs =
                if N == 0 { String::new() } else { format!("{{{}}}", Vec::from_iter(pairs).join(",")) };
            let _ = writeln!(self.0, "outstation_{name}{pairs} {number}");
        }
    }

    fn one(&mut self, name: &str, help: &str, number: usize) {
        self.add(name, help, [], [([], number as u64)]);
    }

    /// A sample for each item that has a value.
    fn each<T, const N: usize>(
        &mut self,
        (items, labels, values): Labelled<'_, T, N>,
        name: &str,
        help: &str,
        number: fn(&T) -> Option<u64>,
    ) {
        self.add(name, help, labels, items.iter().filter_map(|item| Some((values(item), number(item)?))));
    }
}

fn tally<K: Ord>(keys: impl IntoIterator<Item = K>, mut counts: BTreeMap<K, u64>) -> BTreeMap<K, u64> {
    keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

pub async fn serve(Visitor { agent, .. }: Visitor) -> Outcome {
    // A node that cannot write its journal refuses these. Its status has the alarm for that.
    let lists = tokio::try_join!(
        agent.ask(m::Nodes {}),
        agent.ask(m::Runs { target: None }).map_ok(Some),
        agent.ask(m::Questions {}).map_ok(Some),
        agent.ask(m::Services { name: None }),
        agent.ask(m::ListSets {})
    );
    let (nodes, runs, approvals, services, sets) = lists.unwrap_or_default();
    let status = agent.ask(m::Status {}).await?;
    let mut text = Exposition::default();
    let own = [status.node.to_string(), status.site.to_string(), word(status.role), status.version];
    text.add("info", "This node.", ["node", "site", "role", "version"], [(own, 1)]);
    text.one("jobs", "Jobs that are running on this node.", status.jobs);
    text.add("approvals", "Questions that wait for a person.", [], approvals.map(|it| ([], it.open as u64)));
    text.one("voters", "Voters in this site's group.", status.voters.len());
    text.one(
        "has_leader",
        "Whether this node knows a leader of its site's group.",
        status.leader.iter().len(),
    );
    let alarms = tally(status.alarms.iter().map(|alarm| [word(alarm.kind)]), BTreeMap::new());
    text.add("alarms", "This node's alarms.", ["kind"], alarms);
    let states = runs
        .map(|runs| tally(runs.iter().map(|run| run.state), RunState::ALL.map(|state| (state, 0)).into()));
    text.add(
        "runs",
        "Runs that this node holds.",
        ["state"],
        states.into_iter().flatten().map(|(it, n)| ([word(it)], n)),
    );

    let by_node: Labelled<'_, Node, _> =
        (&nodes[..], ["node", "site"], |it| [it.name.to_string(), it.site.to_string()]);
    text.each(by_node, "node_connected", "Whether it is connected to this node.", |it| {
        Some(it.connected.into())
    });
    text.each(by_node, "node_last_contact_timestamp_seconds", "When it was last heard.", |it| {
        it.last_contact?.as_second().try_into().ok()
    });
    text.each(by_node, "node_backlog_records", "Records held here that it has not stored.", |it| it.backlog);
    text.each(by_node, "node_bytes_total", "IP bytes to and from it since this agent started.", |it| {
        it.bytes
    });
    text.each(by_node, "node_alarms", "Kinds of alarm that it last reported.", |it| {
        Some(it.alarms.len() as u64)
    });

    let by_uplink: Labelled<'_, Uplink, _> = (&status.uplinks[..], ["address"], |it| [it.address.clone()]);
    text.each(by_uplink, "uplink_connected", "Whether it is connected.", |it| {
        Some((it.state == UplinkState::Connected).into())
    });
    text.each(
        by_uplink,
        "uplink_used_bytes",
        "IP bytes in the budget's period, or since the agent started.",
        |it| Some(it.used_bytes),
    );
    text.each(by_uplink, "uplink_budget_bytes", "Its budget for a period.", |it| it.budget_bytes);

    let by_service: Labelled<'_, Service, _> =
        (&services[..], ["service", "site"], |it| [it.name.to_string(), it.site.to_string()]);
    text.each(by_service, "service_held", "Whether a node holds it.", |it| {
        Some(it.holders.holder.is_some().into())
    });
    text.each(by_service, "service_fence", "It rises with each grant.", |it| Some(it.holders.fence?.0));

    let by_set: Labelled<'_, SetView, _> =
        (&sets[..], ["scaleset", "site"], |it| [it.name.to_string(), it.site.to_string()]);
    text.each(by_set, "scaleset_capacity", "The instances that it should have.", |it| {
        Some(it.capacity.into())
    });
    let instances = sets.iter().flat_map(|set| {
        set.instances.iter().map(|it| [set.name.to_string(), set.site.to_string(), word(it.state)])
    });
    let labels = ["scaleset", "site", "state"];
    text.add("scaleset_instances", "The instances that it has.", labels, tally(instances, BTreeMap::new()));
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0).into_response())
}
