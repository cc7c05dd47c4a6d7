//! A new group for a site whose revoked nodes take the last one's majority with them.
//!
//! A hub's news of the voters may be old. So it does this only where one node is left, which no other can rival.

use std::collections::BTreeSet;

use crate::engine::Node;
use crate::model::grant::{Grant, Role, Seat};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::site::{Fence, Founding, GroupId, Topic};
use crate::model::stream::Audience;

impl Node {
    fn only_mate(&self, of: &Seat) -> Option<&Grant> {
        let mut mates = self.known.site_mates(&of.site).map(|member| &member.grant);
        mates.next().filter(|_| of.role != Role::Relay && mates.next().is_none())
    }

    /// This node has just been revoked.
    pub(in crate::engine) fn refound_without(&mut self, seat: &Seat) {
        let Some((left, group)) = self.only_mate(seat).zip(self.site.group(&seat.site)) else { return };
        let voters = self.site.bulletin::<BTreeSet<Name>>(&seat.site, Topic::Voters);
        let votes_alone = voters.map_or(group.founder == left.key, |it| it.iter().eq([&left.seat.name]));
        if !votes_alone {
            self.refound(&seat.site, left.key, vec![seat.name.clone()]);
        }
    }

    /// This node has just joined.
    pub(in crate::engine) fn refound_with(&mut self, grant: &Grant) {
        let founder = self.site.group(&grant.seat.site).map(|group| group.founder);
        if founder.is_some_and(|key| self.known.members.is_revoked(&key))
            && self.only_mate(&grant.seat).is_some()
        {
            let former = grant.seat.replaces.and_then(|key| self.known.members.seat(&key));
            self.refound(&grant.seat.site, grant.key, former.map(|it| it.name.clone()).into_iter().collect());
        }
    }

    fn refound(&mut self, site: &Name, founder: PublicKey, without: Vec<Name>) {
        if let Some(last) = self.site.group(site).filter(|group| group.epoch < Fence::LAST_EPOCH) {
            let group = GroupId { epoch: last.epoch + 1, at: self.known.now.wall, founder };
            self.write(Audience::Orders(site.clone()), Record::Founding(Founding { group, without }));
        }
    }
}
