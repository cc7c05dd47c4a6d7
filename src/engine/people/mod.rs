//! Users, and for whom the node is acting.

mod audit;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::audit::{Audit, Cursor, Found};
use super::{Known, Node, Refusal};
use crate::model::id::PublicKey;
use crate::model::limits::SITES_PER_USER;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::time::WallTime;
use crate::model::user::{Person, User, UserCredential};

/// Those whose grants have arrived, each with its time. A credential needs no entry here to count.
#[derive(Default, Serialize, Deserialize)]
pub struct Users(BTreeMap<PublicKey, (User, WallTime)>);

impl Users {
    pub fn iter(&self) -> impl Iterator<Item = &(User, WallTime)> {
        self.0.values()
    }

    pub(super) fn fold(&mut self, user: User, at: WallTime) {
        let (key, new) = (user.person.key, (user, at));
        if self.0.get(&key).is_none_or(|held| new < *held) {
            self.0.insert(key, new);
        }
    }
}

impl Known {
    /// The user whose command is being carried out.
    pub fn person(&self) -> Option<Person> {
        self.acting.as_ref().map(|user| user.person.clone())
    }

    /// Whether this node takes commands from the holder of a credential that has been verified.
    pub fn check_user(&self, user: &User) -> Result<(), Refusal> {
        let (name, seat) = (&user.person.name, &self.me.seat);
        if user.sites.is_empty() || user.sites.iter().any(|site| seat.reads(&Audience::Reports(site.clone())))
        {
            return Ok(());
        }
        Err(Refusal::new(format!("{name} has no rights at the site {}", seat.site))
            .hint("connect to a node of one of your sites, or to a hub"))
    }
}

impl Node {
    /// The records that `command` writes name the user, and it commands only the nodes that the user reaches.
    pub fn act_for<T>(&mut self, user: Option<Arc<User>>, command: impl FnOnce(&mut Self) -> T) -> T {
        self.known.acting = user;
        let outcome = command(self);
        self.known.acting = None;
        outcome
    }

    pub fn handle_add_user(
        &mut self,
        person: Person,
        mut sites: Vec<Name>,
    ) -> Result<UserCredential, Refusal> {
        let (known, name) = (&self.known, &person.name);
        if !known.me.seat.is_hub() {
            return Err(Refusal::new("only a hub can add a user").hint("run `user add` there"));
        }
        sites.sort();
        sites.dedup();
        if sites.len() > SITES_PER_USER {
            return Err(Refusal::new(format!("a user can have at most {SITES_PER_USER} sites"))
                .hint("without --site, the role holds for the whole fleet"));
        }
        if known.members.named(name.as_str()).is_some() {
            return Err(Refusal::new(format!("`{name}` is the name of a node")).hint("choose another name"));
        }
        if known.members.get(&person.key).is_some() || known.users.0.contains_key(&person.key) {
            return Err(Refusal::new("this key is in use").hint("make a new one"));
        }
        if known.users.iter().any(|(user, _)| user.person.name == *name) {
            return Err(Refusal::new(format!("there is a user named `{name}`")).hint(format!(
                "to replace the credential, run `outstation revoke {}` first",
                name.quoted()
            )));
        }
        let user = User { person, sites, issuer: known.me.key };
        let orders = user.sites.iter().cloned().map(Audience::Orders);
        for audience in orders.chain(user.sites.is_empty().then_some(Audience::Fleet)) {
            self.write(audience, Record::UserAdded(Box::new(user.clone())));
        }
        Ok(UserCredential::new(&user, &self.identity))
    }
}
