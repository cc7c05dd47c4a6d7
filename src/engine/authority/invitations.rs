//! One-use tokens, which are redeemed only at the hub that made them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::{Node, Refusal};
use crate::model::codec;
use crate::model::entry::Note;
use crate::model::grant::{Credential, Grant, Role, Seat};
use crate::model::id::{Hash, PublicKey};
use crate::model::limits::CARRIED_SITES_BYTES;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::time::{Now, Period, WallTime};
use crate::model::token::Application;

/// A seat as an operator asks for it. What is left out is as the replaced node had it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vacancy {
    pub name: Name,
    /// Its own, and then those that a relay carries.
    pub sites: Vec<Name>,
    pub role: Option<Role>,
    pub replaces: Option<Name>,
}

#[derive(Serialize, Deserialize)]
struct Invitation {
    seat: Seat,
    expires: Now,
    redeemed_by: Option<PublicKey>,
}

/// By the hash of each token's secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Invitations(BTreeMap<Hash, Invitation>);

impl Invitations {
    pub(in crate::engine) fn note_invited(&mut self, secret: Hash, seat: Seat, expires: Now) {
        self.0.insert(secret, Invitation { seat, expires, redeemed_by: None });
    }

    pub(in crate::engine) fn expire_all(&mut self) {
        self.0.values_mut().for_each(|invitation| invitation.expires = Now::default());
    }

    pub(in crate::engine) fn note_redeemed(&mut self, secret: &Hash, key: PublicKey) {
        if let Some(invitation) = self.0.get_mut(secret) {
            invitation.redeemed_by = Some(key);
        }
    }
}

fn not_issued() -> Refusal {
    Refusal::new("this hub did not issue the token")
}

impl Node {
    pub(super) fn check_governs(&self, role: Role, verb: &str) -> Result<(), Refusal> {
        if self.identity.governs(role) {
            return Ok(());
        }
        let who = if role == Role::Hub { "the hub that founded the fleet" } else { "a hub" };
        Err(Refusal::new(format!("only {who} can {verb} this node")).hint(format!("run `{verb}` there")))
    }

    /// A node that takes a revoked one's name replaces it, so that it knows what has been done under that name.
    pub fn seat_for(&self, Vacancy { name, sites, role, replaces }: Vacancy) -> Result<Seat, Refusal> {
        let members = &self.known.members;
        let former = match &replaces {
            Some(old) => {
                let found = members.last_named(old.as_str()).ok_or_else(|| self.unknown_node(old))?;
                let heir = &found.grant.seat.name;
                if heir != old {
                    return Err(Refusal::new(format!("`{old}` has already been replaced by `{heir}`")));
                }
                Some(found)
            }
            None => members.last_named(name.as_str()).filter(|member| member.revoked),
        };
        let former = former.map(|member| &member.grant);
        let (site, carries) = match (sites.split_first(), former) {
            (Some((site, carries)), _) => (site.clone(), carries.to_vec()),
            (None, Some(Grant { seat, .. })) => (seat.site.clone(), seat.carries.clone()),
            (None, None) => return Err(Refusal::new(format!("`{name}` needs a site"))),
        };
        let role = role.or(former.map(|grant| grant.seat.role)).unwrap_or(Role::Edge);
        let seat = Seat { name, site, role, carries, replaces: former.map(|grant| grant.key) };
        self.check_seat(&seat).map(|()| seat)
    }

    fn check_seat(&self, seat: &Seat) -> Result<(), Refusal> {
        self.check_governs(seat.role, "invite")?;
        let (members, name) = (&self.known.members, &seat.name);
        if seat.replaces.is_none() && self.known.users_named(name).next().is_some() {
            return Err(Refusal::new(format!("`{name}` is the name of a user")).hint("choose another name"));
        }
        if !seat.carries.is_empty() && seat.role != Role::Relay {
            return Err(Refusal::new("only a relay can have more than one site"));
        }
        if codec::encode(&seat.carries).len() > CARRIED_SITES_BYTES {
            let message =
                format!("the names of a relay's sites can take at most {CARRIED_SITES_BYTES} bytes");
            return Err(Refusal::new(message).hint("share the sites among several relays"));
        }
        if let Some(former) = seat.replaces.and_then(|key| members.get(&key)).map(|member| &member.grant) {
            let Seat { name: old, site, role, .. } = &former.seat;
            self.check_may_revoke(former)?;
            if members.successor(former.key) != former.key {
                return Err(Refusal::new(format!("`{old}` has already been replaced")));
            } else if (site, *role) != (&seat.site, seat.role) {
                let message =
                    format!("`{old}` was a {role} at site {site}, and so must be the node in its place");
                return Err(
                    Refusal::new(message).hint("for another site or role, invite a node under a new name")
                );
            }
        }
        match members.last_named(name.as_str()).filter(|it| Some(it.grant.key) != seat.replaces) {
            Some(holder) if holder.revoked || holder.grant.seat.name != *name => {
                Err(Refusal::new(format!("`{name}` is the name of a revoked node"))
                    .hint("choose another name"))
            }
            Some(_) => Err(Refusal::new(format!("a node named `{name}` has already joined")).hint(format!(
                "choose another name; or, if that box is dead, add `--replaces {}`",
                name.quoted()
            ))),
            None => Ok(()),
        }
    }

    /// The node that it replaces is revoked at once.
    pub fn handle_invite(&mut self, secret: &[u8; 16], seat: Seat, valid_for: Period) -> Result<(), Refusal> {
        self.check_seat(&seat)?;
        if let Some(former) = seat.replaces.and_then(|key| self.known.members.get(&key)) {
            self.retire(&former.grant.clone(), true);
        }
        // The steady clock misses a long time without power, and the wall clock may be wrong.
        let now = self.known.now;
        let wall = if self.known.clock.is_wrong(now) { WallTime(u64::MAX) } else { now.wall + valid_for };
        let expires = Now { wall, steady: now.steady + valid_for };
        self.note(Note::Invited { secret: Hash::of(secret), seat, expires });
        Ok(())
    }

    pub fn handle_join(
        &mut self,
        key: PublicKey,
        secret: &[u8; 16],
        seal_key: [u8; 32],
    ) -> Result<Credential, Refusal> {
        self.redeem(Hash::of(secret), key, seal_key)
    }

    /// For a node that cannot connect.
    pub fn handle_application(&mut self, application: &Application) -> Result<Credential, Refusal> {
        let secret = self.invitations.0.keys().find(|secret| application.is_for(secret)).copied();
        let unknown = || not_issued().hint("run `admit` at the hub where `invite` was run");
        self.redeem(secret.ok_or_else(unknown)?, application.key, application.seal_key)
    }

    /// The same key may redeem a token again, since the first answer may have been lost.
    fn redeem(&mut self, secret: Hash, key: PublicKey, seal_key: [u8; 32]) -> Result<Credential, Refusal> {
        let Invitation { seat, expires, redeemed_by } =
            self.invitations.0.get(&secret).ok_or_else(not_issued)?;
        let (grant, credential) = self.identity.issue(key, seal_key, seat.clone()).ok_or_else(not_issued)?;
        let now = self.known.now;
        match self.known.members.get(&key) {
            _ if self.known.members.is_revoked(&key) => return Err(Refusal::new(super::REVOKED)),
            Some(member) if *redeemed_by == Some(key) && member.grant == grant => return Ok(credential),
            Some(member) => {
                return Err(Refusal::new(format!("this key has joined as `{}`", member.grant.seat.name)));
            }
            None if redeemed_by.is_some() => return Err(Refusal::new("the token has already been used")),
            None if expires.steady < now.steady || expires.wall < now.wall => {
                return Err(Refusal::new("the token has expired"));
            }
            None => self.check_seat(&grant.seat)?,
        }
        let site = grant.seat.site.clone();
        let audience = if grant.seat.is_hub() { Audience::Fleet } else { Audience::Orders(site) };
        self.note(Note::Redeemed { secret, key });
        self.write(audience, Record::Granted(Box::new(credential.clone())));
        self.refound_with(&grant);
        Ok(credential)
    }
}
