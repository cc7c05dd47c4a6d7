//! A site's voting group as the records see it: its founding, its bulletins, and this node's copy of its log.

mod charter;
mod claims;
mod refounding;
mod state;
pub mod voters;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::charter::{Charter, Mate, Standing};
use self::claims::Claims;
pub use self::claims::{ClaimEffect, STEP_TTL};
pub use self::state::{Command, Outcome, SiteState};
use super::authority::Member;
use super::{Known, Node, Refusal};
use crate::model::definition::Definition;
use crate::model::edit::Namespace;
use crate::model::entry::Note;
use crate::model::grant::Role;
use crate::model::id::{Hash, PublicKey};
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::site::{Bulletin, Fence, Founding, GroupId, LogWrite, Memo, Topic};
use crate::model::stream::{Audience, Location};
use crate::model::time::WallTime;

#[derive(Clone, Serialize, Deserialize)]
pub struct Founded {
    pub founding: Founding,
    pub by: PublicKey,
    pub at: WallTime,
    location: Location,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Site {
    /// For each site, every group that it has had.
    foundings: BTreeMap<Name, BTreeMap<GroupId, Founded>>,
    bulletins: BTreeMap<(Name, Topic), Bulletin>,
    /// Since the last whole one, which comes first.
    log: Vec<LogWrite>,
    log_writes: u64,
    memos: BTreeMap<String, Memo>,
    #[serde(skip)]
    pub(super) claims: Claims,
    /// The services that run here.
    #[serde(skip)]
    pub(super) serving: BTreeSet<Name>,
    #[serde(skip)]
    pub(super) charter_due: bool,
    #[serde(skip)]
    pub(super) founding_due: bool,
}

impl Site {
    pub fn group(&self, site: &Name) -> Option<GroupId> {
        self.foundings.get(site)?.keys().next_back().copied()
    }

    /// Oldest first.
    pub fn foundings(&self, site: &Name) -> impl Iterator<Item = &Founded> {
        self.foundings.get(site).into_iter().flat_map(BTreeMap::values)
    }

    pub fn bulletin<T: DeserializeOwned>(&self, site: &Name, topic: Topic) -> Option<T> {
        serde_json::from_slice(&self.bulletins.get(&(site.clone(), topic))?.json).ok()
    }

    pub fn log(&self) -> &[LogWrite] {
        &self.log
    }

    /// How many writes this node has ever made to its log.
    pub fn log_writes(&self) -> u64 {
        self.log_writes
    }

    pub fn memos(&self) -> &BTreeMap<String, Memo> {
        &self.memos
    }

    pub(super) fn artifacts(&self) -> impl Iterator<Item = Hash> {
        self.memos.values().flat_map(|memo| memo.artifacts.iter().copied())
    }

    pub(super) fn holds_bulletin(&self, site: &Name, bulletin: &Bulletin) -> bool {
        self.bulletins.get(&(site.clone(), bulletin.topic.clone())) == Some(bulletin)
    }

    /// Whether it is news.
    pub(super) fn fold_bulletin(&mut self, site: &Name, bulletin: Bulletin) -> bool {
        let key = (site.clone(), bulletin.topic.clone());
        let is_news = self.bulletins.get(&key).is_none_or(|held| *held < bulletin);
        if is_news {
            self.bulletins.insert(key, bulletin);
        }
        is_news
    }

    pub(super) fn fold_founding(
        &mut self,
        site: &Name,
        founding: Founding,
        location: &Location,
        at: WallTime,
    ) {
        let founded = Founded { founding, by: location.stream.author, at, location: location.clone() };
        if founded.founding.group.epoch <= Fence::LAST_EPOCH {
            self.foundings.entry(site.clone()).or_default().insert(founded.founding.group, founded);
            self.charter_due = true;
        }
    }

    pub(super) fn fold_log(&mut self, number: u64, write: LogWrite) {
        if write.whole {
            self.log.clear();
        }
        self.log.push(write);
        self.log_writes = number;
    }

    pub(super) fn fold_memo(&mut self, key: String, memo: Option<Memo>) {
        match memo {
            Some(memo) => self.memos.insert(key, memo),
            None => self.memos.remove(&key),
        };
    }
}

impl Known {
    /// The members of a site that take part in its group.
    pub fn site_mates(&self, site: &Name) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |it| it.grant.seat.site == *site && it.grant.seat.role != Role::Relay)
    }

    /// Once all its nodes are in its group.
    pub fn resilience(&self, site: &Name) -> String {
        let nodes = self.site_mates(site).count();
        let listening = self.site_mates(site).filter(|it| !it.presence.addresses.is_empty()).count();
        let voters = voters::voters_among(nodes.min(listening + 1));
        match nodes {
            0 => format!("No node has joined the site `{site}` yet."),
            _ => voters::resilience(nodes, voters, voters),
        }
    }

    /// Where a service or the like runs.
    pub fn site_of(&self, definition: &Definition) -> Option<Name> {
        match definition {
            Definition::Service(service) => service.site.clone(),
            Definition::Scaleset(set) => set.site.clone(),
            Definition::Client(client) => self.site_of_service(client.service.as_ref()?),
            _ => None,
        }
    }

    pub fn site_of_service(&self, name: &Name) -> Option<Name> {
        self.site_of(&self.defined(Namespace::Service, name)?)
    }
}

impl Node {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// One node decides this for the whole fleet, so no site gets two groups.
    pub(super) fn found_groups(&mut self) {
        if !std::mem::take(&mut self.site.founding_due) || self.identity.root.is_none() {
            return;
        }
        let grants =
            self.known.members.iter().map(|member| &member.grant).filter(|it| it.seat.role != Role::Relay);
        let founders: BTreeMap<Name, PublicKey> = grants
            .filter(|it| self.site.group(&it.seat.site).is_none())
            // A restored hub may yet get back the founding that it wrote.
            .filter(|it| self.known.streams.all_cleared(Audience::Orders(it.seat.site.clone())))
            .map(|it| (it.seat.site.clone(), it.key))
            .collect();
        for (site, founder) in founders {
            let founding = Founding {
                group: GroupId { epoch: 0, at: self.known.now.wall, founder },
                without: Vec::new(),
            };
            self.write(Audience::Orders(site), Record::Founding(founding));
        }
    }

    /// A founder that has lost its data learns from its own reports, or its mates', that the group has begun.
    fn may_found(&self) -> bool {
        let (known, site) = (&self.known, &self.known.me.seat.site);
        let Some(Founded { founding: Founding { group, .. }, location, .. }) =
            self.site.foundings(site).last()
        else {
            return false;
        };
        let is_alone = self.may_have_begun() && known.site_mates(site).count() == 1;
        group.founder == known.me.key
            && known.streams.is_cleared(location)
            && known.streams.is_sound(&known.own_reports())
            && !known.recovery.is_unsure()
            && (is_alone || !self.has_begun(group))
    }

    fn has_begun(&self, group: &GroupId) -> bool {
        let voters = self.site.bulletins.get(&(self.known.me.seat.site.clone(), Topic::Voters));
        voters.is_some_and(|bulletin| bulletin.version.0 >= Fence::new(group.epoch, 0))
    }

    /// Whether a clearance of these records may be what its founding waits for. Its log need not be empty by then.
    pub(super) fn is_yet_to_found(&self, cleared: &Audience) -> bool {
        let me = &self.known.me;
        matches!(cleared, Audience::Orders(site) | Audience::Reports(site) if *site == me.seat.site)
            && self.site.group(&me.seat.site).is_some_and(|it| it.founder == me.key && !self.has_begun(&it))
    }

    /// If it has, and its only member has lost its log, then that founds it again with fences above all earlier ones.
    fn may_have_begun(&self) -> bool {
        self.known.recovery.set_back_at().is_some()
    }

    /// Makes this node the founder of the site's next group. The caller has seen that the last has no majority.
    pub fn handle_recover(&mut self, without: Vec<Name>) -> Result<GroupId, Refusal> {
        self.known.commands()?;
        let (me, site) = (&self.known.me, self.known.me.seat.site.clone());
        let others = || {
            self.known
                .site_mates(&site)
                .map(|it| it.grant.seat.name.as_str())
                .filter(|it| *it != me.seat.name.as_str())
        };
        if let Some(stranger) = without.iter().find(|name| !others().any(|other| other == name.as_str())) {
            return Err(Refusal::unknown(
                "other node of this site",
                stranger.as_str(),
                others(),
                "`outstation nodes` lists them",
            ));
        }
        let epoch = self.site.group(&site).map_or(1, |group| group.epoch + 1);
        if epoch > Fence::LAST_EPOCH {
            return Err(Refusal::new("this site has been recovered as often as its fences allow"));
        }
        let group = GroupId { epoch, at: self.known.now.wall, founder: me.key };
        self.write(Audience::Orders(site), Record::Founding(Founding { group, without }));
        Ok(group)
    }

    /// Returns its number.
    pub fn handle_log_write(&mut self, write: LogWrite) -> u64 {
        self.pruning.uncompacted |= write.whole;
        self.note(Note::GroupLog(self.site.log_writes + 1, write));
        self.site.log_writes
    }

    pub fn handle_memo(&mut self, key: String, memo: Option<Memo>) {
        if self.site.memos.get(&key) != memo.as_ref() {
            self.known.artifacts.review = true;
            self.note(Note::Memo(key, memo));
        }
    }

    /// From the group's leader, as of this position in its log. Only news is written.
    pub fn handle_bulletin(&mut self, topic: Topic, position: Fence, json: Vec<u8>) {
        let site = self.known.me.seat.site.clone();
        let held = self.site.bulletins.get(&(site.clone(), topic.clone()));
        let epoch = self.site.group(&site).map_or(0, |group| group.epoch);
        let version = match held {
            Some(held) if held.json == json && held.version.0 >= Fence::new(epoch, 0) => return,
            Some(held) if held.version.0 > position => return,
            Some(held) if held.version.0 == position => (position, held.version.1.saturating_add(1)),
            _ => (position, 0),
        };
        self.write(Audience::Reports(site), Record::Bulletin(Bulletin { topic, version, json: json.into() }));
    }

    pub fn handle_serving(&mut self, service: Name, serves: bool) {
        if serves {
            self.site.serving.insert(service)
        } else {
            self.site.serving.remove(&service)
        };
    }
}
