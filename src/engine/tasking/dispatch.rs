//! What a hub does for a run that spans sites: order each site's part, forward requests, and copy in results.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Facts, Filed};
use super::live::Live;
use super::run::Run;
use super::slice::{remote_stretches, slice};
use crate::engine::{Node, payload};
use crate::model::codec;
use crate::model::grant::Scope;
use crate::model::id::RunId;
use crate::model::limits::RECORD_BYTES;
use crate::model::name::Name;
use crate::model::plan::{Owner, Wait};
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::time::SteadyTime;
use crate::model::work::{Action, Order, Relayed, Request, Signal, StatusRef, StepOutputs, Stretch};

/// What is left of a record for outputs.
const RELAYED_OUTPUTS_BYTES: usize = RECORD_BYTES - 1024;

/// The released assignments of each site that has an owner other than a hub. Hubs read the whole plan.
fn parts(live: &Live) -> BTreeMap<&Name, Vec<u32>> {
    let (mut parts, mut needed): (BTreeMap<&Name, Vec<u32>>, BTreeSet<&Name>) = Default::default();
    for (owner, site) in live.owners.iter().filter_map(|owner| Some((owner, owner.site.as_ref()?))) {
        let part = parts.entry(site).or_default();
        let before = part.len();
        part.extend(
            owner
                .assignments
                .iter()
                .filter(|index| live.plan.root_of(**index as usize).wave <= live.released),
        );
        needed.extend((part.len() > before && owner.scope != Some(Scope::Fleet)).then_some(site));
    }
    parts.retain(|site, _| needed.contains(site));
    parts.values_mut().for_each(|part| part.sort_unstable());
    parts
}

fn sites_concerned<'a>(filed: &Filed, live: &'a Live, facts: &'a Facts) -> BTreeSet<&'a Name> {
    let site = |status: &StatusRef| live.owner(live.plan.index_of(status.ordinal)?).site.as_ref();
    match &filed.action {
        Action::Retry(statuses) => statuses.iter().filter_map(site).collect(),
        Action::Decide { asked, .. } => site(asked).into_iter().collect(),
        Action::Cancel | Action::Pause | Action::Abort { .. } | Action::Lift(_) => {
            facts.ordered.keys().collect()
        }
    }
}

/// The outputs that go with a result, in as many records as they need: all its own, and of those further upstream
/// the nearest that fit the last record.
fn outputs_to_relay(live: &Live, facts: &Facts, site: &Name, stretch: Stretch) -> Vec<Vec<StepOutputs>> {
    let (mut records, mut last, mut room) = (Vec::new(), Vec::new(), RELAYED_OUTPUTS_BYTES);
    for outputs in live.outputs_upstream(facts, site, &[Wait::Need(stretch)]).into_iter().rev() {
        let bytes = codec::encode(&outputs).len();
        if bytes > room && stretch.ordinals().contains(&outputs.ordinal) {
            records.push(std::mem::take(&mut last));
            room = RELAYED_OUTPUTS_BYTES;
        }
        if bytes <= room {
            room -= bytes;
            last.push(outputs);
        }
    }
    records.push(last);
    records
}

impl Node {
    /// The duties of a run's author, and of any hub. Returns when they are next due.
    pub(super) fn command(&mut self, id: RunId) -> Option<SteadyTime> {
        let origin = self.live(id)?.1.origin.as_ref()?;
        let (is_author, spans_sites) = (origin.author == self.known.me.key, origin.home == Audience::Hubs);
        let wake = if is_author { self.roll_out(id) } else { None };
        if spans_sites {
            // The orders must include a wave that was released just now.
            self.runs.refresh(id, &self.known);
            let run = self.runs.loaded.get_mut(&id)?;
            let (forwards_all, due) = (is_author || run.has_lost_its_author(&self.known), &mut run.due);
            let [orders, forwarding] = [&mut due.orders, &mut due.forwarding].map(std::mem::take);
            if orders {
                self.order_parts(id, is_author);
            }
            if orders || forwarding {
                self.forward_requests(id, forwards_all);
            }
            self.relay_results(id);
        }
        wake
    }

    /// Also under a cancel, which follows the order at once: only an owner can say that nothing started.
    fn order_parts(&mut self, id: RunId, is_author: bool) -> Option<()> {
        let (live, facts) = self.live(id)?;
        let nonce = facts.origin.as_ref()?.nonce;
        let owners = live.plan.owners.iter().zip(&live.owners);
        let owners: Vec<Owner> = owners
            .map(|(planned, now)| Owner {
                name: planned.name.clone(),
                key: now.key.map(|it| planned.key.unwrap_or(it)),
            })
            .collect();
        let mut exports: BTreeMap<Stretch, Vec<Name>> = BTreeMap::new();
        let (mut orders, mut blobs) = (Vec::new(), Vec::new());
        for (site, kept) in parts(live) {
            let (mut part, assignments) = (slice(&live.plan, &kept, &owners), kept.len() as u32);
            for stretch in remote_stretches(&part) {
                exports.entry(stretch).or_default().push(site.clone());
            }
            if is_author && facts.ordered.get(site).is_none_or(|ordered| *ordered < assignments) {
                let plan = payload(part.encode(), &mut blobs);
                orders.push((site.clone(), Order { nonce, wave: live.released, assignments, plan }));
            }
        }
        let live = self.live_mut(id)?;
        for stretch in exports.keys() {
            live.graph.watch(*stretch, &live.plan);
        }
        self.runs.loaded.get_mut(&id)?.exports = exports;
        for bytes in blobs {
            self.store(bytes);
        }
        for (site, order) in orders {
            self.write(Audience::Orders(site), Record::Order(order));
        }
        Some(())
    }

    fn forward_requests(&mut self, id: RunId, of_others_too: bool) -> Option<()> {
        let (live, facts) = self.live(id)?;
        let mut requests: Vec<_> =
            facts.requests.iter().filter(|(_, filed)| filed.scope == Scope::Fleet).collect();
        requests.sort_by_key(|(_, filed)| filed.arrival);
        let mut copies = Vec::new();
        for (request, filed) in
            requests.into_iter().filter(|(_, filed)| of_others_too || filed.author == self.known.me.key)
        {
            let sites = sites_concerned(filed, live, facts)
                .into_iter()
                .filter(|site| facts.ordered.contains_key(*site));
            for audience in
                sites.map(|site| Audience::Orders(site.clone())).filter(|it| !filed.audiences.contains(it))
            {
                let (action, by) = (filed.action.clone(), filed.by.clone());
                copies.push((audience, Request { run: id, id: *request, action, by }));
            }
        }
        for (audience, request) in copies {
            self.write(audience, Record::Request(request));
        }
        Some(())
    }

    /// A site is told when what it waits for has ended, and again if a retry opens it.
    fn relay_results(&mut self, id: RunId) -> Option<()> {
        let Run { live: Ok(live), facts, exports, .. } = self.runs.loaded.get_mut(&id)? else { return None };
        let (knowledge, mut relays) = (LazyCell::new(|| facts.knowledge()), Vec::new());
        for stretch in std::mem::take(&mut live.graph.news) {
            let ended = Some(live.signal_of(stretch)).filter(|signal| !signal.contains(Signal::OPEN));
            let signal = ended.unwrap_or(Signal::AWAITED);
            for site in exports.get(&stretch).into_iter().flatten() {
                let told = facts.relayed.get(&(site.clone(), stretch));
                if told.map_or(Signal::AWAITED, |told| told.signal) == signal {
                    continue;
                }
                if facts.ordered.contains_key(site) && told.is_none_or(|told| told.knowledge < *knowledge) {
                    // The signal comes last, so that nothing starts on a part of the outputs.
                    let mut records = outputs_to_relay(live, facts, site, stretch).into_iter().peekable();
                    while let Some(outputs) = records.next() {
                        let signal = if records.peek().is_some() { Signal::AWAITED } else { signal };
                        relays.push((
                            site.clone(),
                            Relayed { run: id, stretch, knowledge: *knowledge, signal, outputs },
                        ));
                    }
                } else {
                    // This hub has yet to catch up with another.
                    live.graph.news.insert(stretch);
                }
            }
        }
        for (site, relayed) in relays {
            self.write(Audience::Orders(site), Record::Relayed(relayed));
        }
        Some(())
    }
}
