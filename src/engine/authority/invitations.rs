//! One-use tokens, which are redeemed only at the hub that made them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::{Node, Refusal};
use crate::model::entry::Note;
use crate::model::grant::{Credential, Grant, Seat};
use crate::model::id::{Hash, PublicKey};
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::time::{Period, SteadyTime};

#[derive(Serialize, Deserialize)]
struct Invitation {
    seat: Seat,
    expires: SteadyTime,
    redeemed_by: Option<PublicKey>,
}

/// By the hash of each token's secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Invitations(BTreeMap<Hash, Invitation>);

impl Invitations {
    pub(in crate::engine) fn note_invited(&mut self, secret: Hash, seat: Seat, expires: SteadyTime) {
        self.0.insert(secret, Invitation { seat, expires, redeemed_by: None });
    }

    pub(in crate::engine) fn note_redeemed(&mut self, secret: &Hash, key: PublicKey) {
        if let Some(invitation) = self.0.get_mut(secret) {
            invitation.redeemed_by = Some(key);
        }
    }
}

impl Node {
    pub fn handle_invite(&mut self, secret: &[u8; 16], seat: Seat, valid_for: Period) -> Result<(), Refusal> {
        if self
            .identity
            .issue(&Grant { key: PublicKey::default(), seal_key: [0; 32], seat: seat.clone() })
            .is_none()
        {
            let who = if seat.is_hub() { "the hub that founded the fleet" } else { "a hub" };
            return Err(Refusal::new(format!("only {who} can invite this node")).hint("run `invite` there"));
        }
        self.check_name_is_free(&seat)?;
        self.note(Note::Invited {
            secret: Hash::of(secret),
            seat,
            expires: self.known.now.steady + valid_for,
        });
        Ok(())
    }

    /// The same key may redeem a token again, since the first answer may have been lost.
    pub fn handle_join(
        &mut self,
        key: PublicKey,
        secret: &[u8; 16],
        seal_key: [u8; 32],
    ) -> Result<Credential, Refusal> {
        let secret = Hash::of(secret);
        let unknown = || Refusal::new("this hub did not issue the token");
        let invitation = self.invitations.0.get(&secret).ok_or_else(unknown)?;
        let grant = Grant { key, seal_key, seat: invitation.seat.clone() };
        let credential = self.identity.issue(&grant).ok_or_else(unknown)?;
        match self.known.members.get(&key) {
            Some(member) if invitation.redeemed_by == Some(key) && member.grant == grant => {
                return Ok(credential);
            }
            Some(member) => {
                return Err(Refusal::new(format!("this key has joined as `{}`", member.grant.seat.name)));
            }
            None if invitation.redeemed_by.is_some() => {
                return Err(Refusal::new("the token has already been used"));
            }
            None if invitation.expires < self.known.now.steady => {
                return Err(Refusal::new("the token has expired"));
            }
            None => self.check_name_is_free(&grant.seat)?,
        }
        let audience = if grant.seat.is_hub() { Audience::Fleet } else { Audience::Orders(grant.seat.site) };
        self.note(Note::Redeemed { secret, key });
        self.write(audience, Record::Granted(Box::new(credential.clone())));
        Ok(credential)
    }

    fn check_name_is_free(&self, seat: &Seat) -> Result<(), Refusal> {
        match self.known.members.named(seat.name.as_str()) {
            Some(_) => Err(Refusal::new(format!("a node named `{}` has already joined", seat.name))
                .hint("choose another name")),
            None => Ok(()),
        }
    }
}
