//! Definitions and targets.

use crate::model::definition::{Kind, Values};
use crate::model::name::Name;

views! {
    Definition {
        kind: Kind,
        name: Name,
        active: bool,
        /// Present if an edge defined it, so that it holds only there.
        #[serde(skip_serializing_if = "Option::is_none")]
        site: Option<Name>,
        /// As in a manifest, with what follows from it, such as a group's targets.
        #[serde(flatten)]
        fields: serde_json::Map<String, serde_json::Value>,
    }

    Names {
        kind: Kind,
        names: Vec<Name>,
    }

    Target {
        name: Name,
        #[serde(rename = "type")]
        kind: String,
        node: Name,
        properties: Values,
    }

    Listed {
        #[serde(flatten)]
        target: Target,
        parent: Option<Name>,
        children: usize,
        active: bool,
    }
}
