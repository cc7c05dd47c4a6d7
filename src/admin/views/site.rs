//! Services and scale sets.

use jiff::Timestamp;

use crate::engine::lease::{Granted, LeaseView};
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::DateTime;

views! {
    Service {
        name: Name,
        site: Name,
        active: bool,
        #[serde(flatten)]
        holders: Holders,
        /// When this was last known to hold. Absent if the site has never reported.
        #[schemars(with = "Option<DateTime>")]
        as_of: Option<Timestamp>,
        trouble: Option<String>,
        /// The folder on this node that has its output, if it has run here.
        logs: Option<String>,
    }

    #[derive(Default)]
    Holders {
        holder: Option<Name>,
        /// Of the latest grant.
        fence: Option<Fence>,
        /// The latest last.
        history: Vec<Tenancy>,
    }

    Tenancy {
        node: Name,
        fence: Fence,
        #[schemars(with = "DateTime")]
        since: Timestamp,
    }

    /// What came of an order for a scale set.
    Ordered {
        site: Name,
        /// Absent: the set is at another site, which the order has yet to reach.
        capacity: Option<u32>,
        /// How many protected instances stay above it.
        surplus: usize,
        /// Those that it changed.
        instances: Vec<u64>,
        /// Those that it passed over.
        protected: Vec<u64>,
    }
}

impl Holders {
    pub fn new(lease: Option<&LeaseView>, grants: &[Granted]) -> Self {
        let tenancy =
            |it: &Granted| Tenancy { node: it.node.clone(), fence: it.fence, since: it.at.timestamp() };
        Self {
            holder: lease.and_then(|lease| lease.holder.clone()),
            fence: grants.last().map(|grant| grant.fence),
            history: grants.iter().map(tenancy).collect(),
        }
    }
}
