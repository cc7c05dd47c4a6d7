//! Which sites a message is about. A user of some sites is told of all else that it does not exist.

use std::collections::BTreeSet;

use super::lookup::{Found, Wanted, find, missing, missing_subject};
use super::messages::{self as m, Answer, Work};
use crate::engine::{Known, Node, Refusal};
use crate::model::artifact::Label;
use crate::model::definition::{Definition, Kind};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::Scope;
use crate::model::id::{PublicKey, RunId};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::scaleset::SetOrder;
use crate::model::user::User;

pub enum About<'a> {
    /// Nothing in particular. Of a list, the caller gets their own part.
    Nothing,
    /// This node, and all that it commands.
    ThisNode,
    /// All nodes of these sites; or, with none, of every site.
    Sites(&'a BTreeSet<Name>),
    Seeing(Kind, &'a Name),
    Changing(Kind, &'a Name),
    Artifact(&'a Label),
    /// As the answer will look it up, or a few digits could mean one run here and another there.
    SeeingRun(&'a str, Wanted),
    TargetOrRun(&'a str),
    OutputOf(BTreeSet<PublicKey>),
    Peer(&'a Name),
    Starting(&'a m::Start),
    Steering(&'a m::Steer),
    Ordering(&'a m::OrderSet),
}

pub type Scopes = BTreeSet<Scope>;

/// Only a hub commands a node that has yet to join.
pub fn scope_of(known: &Known, node: &Name) -> Scope {
    known.scope_of(node).unwrap_or(Scope::Fleet)
}

/// Those of the run's owners, or of one assignment's.
pub fn scopes_of_run(node: &Node, (run, ordinal): Found) -> Scopes {
    let look = |plan: &Plan| match ordinal.and_then(|ordinal| plan.index_of(ordinal)) {
        Some(index) => {
            [scope_of(node.known(), &plan.owners[plan.target_of(index).owner as usize].name)].into()
        }
        None => plan.working_owners().map(|owner| scope_of(node.known(), owner)).collect(),
    };
    node.look_at_plan(run, look).unwrap_or_else(|| [Scope::Fleet].into())
}

pub fn sees_run(node: &Node, user: &User, run: RunId) -> bool {
    scopes_of_run(node, (run, None)).iter().any(|scope| user.reaches(scope))
}

/// Where the name has effect. `None` for what holds everywhere alike, and every site is told of.
fn scopes_of_name(node: &Node, kind: Kind, name: &Name) -> Option<Scopes> {
    let (known, inventory) = (node.known(), node.known().inventory());
    let owner = |target: u32| scope_of(known, &inventory.get(target).owner);
    let subject = Subject::definition(kind.into(), name);
    let sites = || known.catalog.sites_overriding(&subject).into_iter().cloned().map(Scope::Site).collect();
    Some(match (kind, known.defined(kind.into(), name)) {
        (Kind::Target, _) => inventory.find(name.as_str()).map(owner).into_iter().collect(),
        (Kind::Scaleset, _) => node.home_of_set(name).map(Scope::Site).into_iter().collect(),
        (_, None) => sites(),
        (_, Some(_)) if Namespace::from(kind).is_fleet_wide() => return None,
        (_, Some(Definition::Group(group))) => inventory.members(&group).into_iter().map(owner).collect(),
        (_, Some(Definition::Schedule(it))) => {
            let roots = [(Kind::Target, it.target), (Kind::Group, it.group), (Kind::Service, it.service)];
            let found = roots.into_iter().filter_map(|(kind, root)| scopes_of_name(node, kind, &root?));
            found.flatten().collect()
        }
        (_, Some(standing)) => known.site_of(&standing).map(Scope::Site).into_iter().collect(),
    })
}

pub fn sees(node: &Node, user: &User, kind: Kind, name: &Name) -> bool {
    scopes_of_name(node, kind, name).is_none_or(|scopes| scopes.iter().any(|scope| user.reaches(scope)))
}

/// All that a change of it touches.
fn scopes_of_change(node: &Node, kind: Kind, name: &Name) -> Scopes {
    let (known, inventory) = (node.known(), node.known().inventory());
    let mut scopes = match kind {
        Kind::Target => {
            let tree = inventory.find(name.as_str()).into_iter().flat_map(|root| inventory.tree(root));
            tree.map(|target| scope_of(known, &inventory.get(target).owner)).collect()
        }
        Kind::Service | Kind::Client | Kind::Scaleset => scopes_of_name(node, kind, name).unwrap_or_default(),
        // Another site may come to use these, or have its own of that name.
        _ => return [Scope::Fleet].into(),
    };
    let subject = Subject::definition(kind.into(), name);
    scopes.extend(known.catalog.sites_overriding(&subject).into_iter().cloned().map(Scope::Site));
    let has_a_hub = |site| known.site_mates(site).any(|mate| mate.grant.seat.is_hub());
    if kind != Kind::Target && scopes.iter().filter_map(Scope::site).any(has_a_hub) {
        scopes.insert(Scope::Fleet);
    }
    scopes
}

fn check_sees(node: &Node, user: &User, kind: Kind, name: &Name) -> Answer<()> {
    if sees(node, user, kind, name) { Ok(()) } else { Err(node.known().unknown(kind, name)) }
}

fn scopes_of_sites(known: &Known, sites: &BTreeSet<Name>) -> Scopes {
    let seats = known.members.iter().map(|member| &member.grant.seat);
    let there = seats.filter(|seat| sites.contains(&seat.site)).map(|seat| seat.scope());
    sites
        .iter()
        .cloned()
        .map(Scope::Site)
        .chain(there)
        .chain(sites.is_empty().then_some(Scope::Fleet))
        .collect()
}

fn check_sees_artifact(known: &Known, user: &User, label: &Label) -> Answer<()> {
    let own = known.me.seat.scope();
    let is_seen = |scope: &Scope| *scope == Scope::Fleet || user.reaches(scope);
    // At a hub, `latest` stands only for what a hub has pushed.
    let fits = |other: &Label| {
        other == label || (label.is_latest() && own == Scope::Fleet && other.name() == label.name())
    };
    match known.labelled(&own).any(|(other, _, scope)| fits(&other) && is_seen(scope)) {
        true => Ok(()),
        false => Err(Refusal::unknown(
            "artifact",
            label.whole().as_str(),
            [],
            "`outstation artifact list` shows them",
        )),
    }
}

fn find_seen(node: &mut Node, user: &User, id: &str, wanted: Wanted) -> Answer<Found> {
    let found = find(node, id, wanted)?;
    let seen = scopes_of_run(node, found).iter().any(|scope| user.reaches(scope));
    if seen { Ok(found) } else { Err(missing(id, wanted)) }
}

impl About<'_> {
    /// For a user of some sites, at a node that knows of more.
    pub fn check(&self, node: &mut Node, user: &User) -> Answer<()> {
        let all_within = |scopes: Scopes| match scopes.iter().all(|scope| user.reaches(scope)) {
            true => Ok(()),
            false => Err(Refusal::beyond_sites(user)),
        };
        match *self {
            Self::Nothing => Ok(()),
            Self::ThisNode => Err(Refusal::beyond_sites(user)),
            Self::Sites(sites) => all_within(scopes_of_sites(node.known(), sites)),
            Self::Seeing(kind, name) => check_sees(node, user, kind, name),
            Self::Changing(kind, name) => {
                check_sees(node, user, kind, name)?;
                all_within(scopes_of_change(node, kind, name))
            }
            Self::Artifact(label) => check_sees_artifact(node.known(), user, label),
            Self::Ordering(m::OrderSet { set, order }) => {
                Self::Changing(Kind::Scaleset, set).check(node, user)?;
                let SetOrder::Add { own, .. } = order else { return Ok(()) };
                own.image.iter().try_for_each(|label| check_sees_artifact(node.known(), user, label))
            }
            Self::SeeingRun(id, wanted) => find_seen(node, user, id, wanted).map(drop),
            Self::TargetOrRun(subject) => {
                let seen = match node.known().inventory().named(subject) {
                    Some(target) => sees(node, user, Kind::Target, &target.name),
                    None => find_seen(node, user, subject, Wanted::Run).is_ok(),
                };
                if seen { Ok(()) } else { Err(missing_subject(subject, [])) }
            }
            Self::OutputOf(ref owners) => {
                let scope =
                    |owner| node.known().members.seat(owner).map_or(Scope::Fleet, |seat| seat.scope());
                all_within(owners.iter().map(scope).collect())
            }
            Self::Peer(peer) => all_within([scope_of(node.known(), peer)].into()),
            // `Node::act_for` keeps the run's owners to the user's sites.
            Self::Starting(m::Start { work, targets, group, .. }) => {
                targets.iter().try_for_each(|target| check_sees(node, user, Kind::Target, target))?;
                group.iter().try_for_each(|group| check_sees(node, user, Kind::Group, group))?;
                match work {
                    Work::Named(name) => check_sees(node, user, Kind::Workflow, name),
                    Work::Script(document, _) => {
                        let Definition::Task(task) = &document.definition else { return Ok(()) };
                        task.artifacts
                            .iter()
                            .try_for_each(|label| check_sees_artifact(node.known(), user, label))
                    }
                }
            }
            Self::Steering(steer) => {
                let found = find_seen(node, user, &steer.id, steer.control.into())?;
                all_within(scopes_of_run(node, found))
            }
        }
    }

    /// The run, and the scopes that a command touches, as far as that shows before it is carried out.
    pub fn touches(&self, node: &mut Node) -> (Option<Found>, Scopes) {
        match *self {
            Self::Changing(kind, name) => (None, scopes_of_change(node, kind, name)),
            Self::Ordering(order) => (None, scopes_of_change(node, Kind::Scaleset, &order.set)),
            Self::Sites(sites) => (None, scopes_of_sites(node.known(), sites)),
            Self::Steering(steer) => match find(node, &steer.id, steer.control.into()) {
                Ok(found) => (Some(found), scopes_of_run(node, found)),
                Err(_) => Default::default(),
            },
            _ => Default::default(),
        }
    }
}
