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

    /// A node's key is never a user's, or revoking the user would strike the node.
    pub fn bars_person(&self, person: &Person) -> bool {
        self.members.is_revoked(&person.key) || self.members.get(&person.key).is_some()
    }

    pub fn bars_user(&self, user: &User) -> bool {
        self.bars_person(&user.person) || self.members.revocations().bars_user(user)
    }

    /// More than one if two hubs gave the name at the same time.
    pub fn users_named<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a User> {
        self.users
            .iter()
            .map(|(user, _)| user)
            .filter(|user| user.person.name == *name && !self.bars_user(user))
    }

    /// Whether `revoke` means a user by it. A node goes first, so that a thief cannot shield one with a namesake.
    pub fn is_name_of_a_user(&self, name: &Name) -> bool {
        let was_a_user = || self.users.iter().any(|(user, _)| user.person.name == *name);
        match self.members.last_named(name.as_str()) {
            Some(node) => node.revoked && self.users_named(name).next().is_some(),
            None => was_a_user(),
        }
    }

    /// Whether this node knows of more than the user's sites.
    pub fn confines(&self, user: &User) -> bool {
        !user.sites.is_empty() && !self.me.seat.reads_only_its_site()
    }

    /// Whether the user whose command is being carried out may be told of what this node owns.
    pub fn shows(&self, node: &Name) -> bool {
        let confined = self.acting.as_ref().filter(|user| self.confines(user));
        confined.is_none_or(|user| self.shows_to(user, node))
    }

    /// For a user whom this node confines. One that has yet to join is at nobody's site.
    pub fn shows_to(&self, user: &User, node: &Name) -> bool {
        self.scope_of(node).is_some_and(|scope| user.reaches(&scope))
    }

    /// Whether this node takes commands from the holder of a credential that has been verified.
    pub fn check_user(&self, user: &User) -> Result<(), Refusal> {
        let (name, seat) = (&user.person.name, &self.me.seat);
        if self.bars_user(user) {
            let whose = if self.bars_person(&user.person) { "" } else { "the hub that made " };
            return Err(Refusal::new(format!("{whose}the credential of {name} has been revoked"))
                .hint("ask an admin for a new one"));
        }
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
        if known.bars_person(&person) || known.users.0.contains_key(&person.key) {
            return Err(Refusal::new("this key is in use").hint("make a new one"));
        }
        if known.users_named(name).next().is_some() {
            return Err(Refusal::new(format!("there is a user named `{name}`")).hint(format!(
                "to replace the credential, run `outstation revoke {}` first",
                name.quoted()
            )));
        }
        let user = User { person, sites, issuer: known.me.key };
        self.write_user(&user);
        Ok(UserCredential::new(&user, &self.identity))
    }

    /// A restored hub learns again of a user that it has added and forgotten, or it could never revoke them.
    pub fn handle_user_seen(&mut self, user: &User) {
        if user.issuer == self.known.me.key && !self.known.users.0.contains_key(&user.person.key) {
            self.write_user(user);
        }
    }

    fn write_user(&mut self, user: &User) {
        let orders = user.sites.iter().cloned().map(Audience::Orders);
        for audience in orders.chain(user.sites.is_empty().then_some(Audience::Fleet)) {
            self.write(audience, Record::UserAdded(Box::new(user.clone())));
        }
    }

    pub fn handle_revoke_user(&mut self, name: &Name) -> Result<(), Refusal> {
        if !self.known.me.seat.is_hub() {
            return Err(Refusal::new("only a hub can revoke a user").hint("run `revoke` there"));
        }
        let names = || self.known.users.iter().map(|(user, _)| user.person.name.as_str());
        if !names().any(|known| known == name.as_str()) {
            return Err(Refusal::unknown(
                "user",
                name.as_str(),
                names(),
                "`outstation user list` lists them",
            ));
        }
        for key in self.known.users_named(name).map(|user| user.person.key).collect::<Vec<_>>() {
            self.revoke(key, false);
        }
        Ok(())
    }
}
