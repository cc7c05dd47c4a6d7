//! This node, and the others.

use std::collections::BTreeMap;

use super::Sight;
use crate::admin::views;
use crate::model::time::WallTime;
use crate::model::user::User;

/// No version has more, but a node says what it likes.
const ALARM_KINDS: usize = 32;

impl Sight<'_> {
    pub fn status(&self) -> views::Status {
        let (me, members) = (&self.known.me, self.known.members.iter());
        let contacts = self.contacts.iter().map(|(key, (name, _))| (name, key));
        let others: BTreeMap<_, _> =
            members.map(|member| (&member.grant.seat.name, &member.grant.key)).chain(contacts).collect();
        let peers = others.into_iter().filter(|(_, key)| **key != me.key).map(|(name, key)| views::Peer {
            name: name.clone(),
            connected: self.is_connected(key),
            last_contact: self.last_contact(key),
        });
        views::Status {
            node: me.seat.name.clone(),
            site: me.seat.site.clone(),
            role: me.seat.role,
            version: crate::VERSION.to_owned(),
            pid: std::process::id(),
            voters: Vec::new(),
            learners: Vec::new(),
            leader: None,
            resilience: None,
            recoveries: self.recoveries(),
            peers: peers.collect(),
            uplinks: Vec::new(),
            alarms: self.node.alarms(),
            jobs: self.node.jobs(),
            unfinished_runs: self.unfinished().count(),
        }
    }

    pub fn users(&self) -> Vec<views::User> {
        let view = |(user, at): &(User, WallTime)| views::User {
            name: user.person.name.clone(),
            role: user.person.role,
            sites: user.sites.clone(),
            added: at.timestamp(),
            added_at: self.name_of(&user.issuer),
            revoked: self.known.bars_user(user),
        };
        let mut users: Vec<_> = self.known.users.iter().map(view).collect();
        users.sort_by(|a, b| (&a.name, a.added).cmp(&(&b.name, b.added)));
        users
    }

    pub fn nodes(&self) -> Vec<views::Node> {
        let (backlogs, awaited) = (self.node.backlogs(), self.node.awaited_records());
        let nodes = self.known.members.iter().map(|member| {
            let (key, seat) = (&member.grant.key, &member.grant.seat);
            views::Node {
                name: seat.name.clone(),
                site: seat.site.clone(),
                role: seat.role,
                version: Some(member.presence.version.clone()).filter(|version| !version.is_empty()),
                connected: self.is_connected(key),
                last_contact: self.last_contact(key),
                backlog: if *key == self.known.me.key { Some(0) } else { backlogs.get(key).copied() },
                awaited: awaited.get(key).copied(),
                bytes: None,
                alarms: member
                    .presence
                    .alarms
                    .iter()
                    .take(ALARM_KINDS)
                    .map(|kind| format!("{kind:.32}"))
                    .collect(),
            }
        });
        nodes.collect()
    }
}
