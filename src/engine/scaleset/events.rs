//! Azure's Scheduled Events documents, for one instance.

use serde_json::{Value, json};

use super::{Cause, Goal, Set};
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, instance_name};
use crate::model::time::Period;

pub const API_VERSIONS: [&str; 7] =
    ["2017-03-01", "2017-08-01", "2017-11-01", "2019-01-01", "2019-04-01", "2019-08-01", "2020-07-01"];
/// Unless it is renewed.
pub const HOLD_LAPSES_AFTER: Period = Period::seconds(5);
const FIRST_WITH_TERMINATE: &str = "2019-01-01";

/// An instance has one event in its life, so the incarnation follows from how far that has come.
pub fn scheduled(name: &Name, set: &Set, id: InstanceId, api_version: &str) -> Value {
    let document =
        |incarnation: u8, events: &[Value]| json!({"DocumentIncarnation": incarnation, "Events": events});
    let Some(instance) = set.instances.get(&id) else { return document(4, &[]) };
    let Some(notice) = instance.notice.filter(|_| api_version >= FIRST_WITH_TERMINATE) else {
        return document(1, &[]);
    };
    let (incarnation, status, not_before) = match instance.goal {
        Goal::Gone => (3, "Started", String::new()),
        Goal::Run | Goal::Stop => {
            (2, "Scheduled", notice.not_before.timestamp().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string())
        }
    };
    let (source, description) = match notice.cause {
        Cause::ScaleIn => ("User", "The scale set is being scaled in."),
        Cause::Removed => ("User", "The instance is being removed from its scale set."),
        Cause::SetDeleted => ("User", "The scale set is being deleted."),
        Cause::Repair => ("Platform", "The instance is unhealthy, and is being replaced."),
    };
    let event = json!({
        "EventId": set.event_id(id),
        "EventType": "Terminate",
        "ResourceType": "VirtualMachine",
        "Resources": [instance_name(name, id)],
        "EventStatus": status,
        "NotBefore": not_before,
        "Description": description,
        "EventSource": source,
        "DurationInSeconds": -1,
    });
    document(incarnation, &[event])
}

/// The part of Azure's instance document that handlers read.
pub fn compute(name: &Name, set: &Set, id: InstanceId) -> Value {
    let zone = set.instances.get(&id).and_then(|it| it.place.zone.as_deref()).unwrap_or_default();
    json!({"compute": {"name": instance_name(name, id), "vmScaleSetName": name, "zone": zone}})
}
