//! Who may send which admin message. Every way into a node asks `admit`, and nothing else grants anything.

use std::sync::Arc;

use super::audit::Draft;
use super::lookup::Wanted;
use super::messages::{self as m, Answer, Control, Reply, Request, Work};
use super::sites::About;
use crate::engine::{Known, Node, Refusal};
use crate::model::definition::Kind;
use crate::model::user::{User, UserRole};

#[derive(Clone, Debug)]
pub enum Caller {
    /// Whoever can open the socket in the node's folder.
    Owner,
    /// One who has proved to hold the key of a credential that chains to the root key.
    User(Arc<User>),
}

impl Caller {
    pub fn user(&self) -> Option<&Arc<User>> {
        if let Self::User(user) = self { Some(user) } else { None }
    }

    pub(super) fn confined(&self, known: &Known) -> Option<&User> {
        self.user().map(|user| &**user).filter(|user| known.confines(user))
    }

    /// The part of `admit` that needs no node.
    pub fn has_role_for(&self, request: &Request) -> bool {
        self.user().is_none_or(|user| check_role(user, &rule(request).0).is_ok())
    }
}

enum Needs {
    /// It touches the node's own disk or processes.
    Owner,
    /// An admin who is not limited to sites.
    FleetAdmin,
    Role(UserRole),
}

/// Who may send it, and what a user of some sites must reach for that. There is no arm for the rest, so a new
/// message does not compile until it has its rule.
fn rule(request: &Request) -> (Needs, About<'_>) {
    use Request as R;
    let [admin, operator, approver, viewer] = UserRole::ALL.map(Needs::Role);
    match request {
        R::Ping(_) | R::Download(_) => (viewer, About::Nothing),
        R::Status(_) | R::Nodes(_) | R::Users(_) | R::Audit(_) | R::Approvals(_) | R::Artifacts(_) => {
            (viewer, About::Nothing)
        }
        R::Secrets(_) | R::Turn(_) | R::Names(_) | R::ApprovalPage(_) | R::Questions(_) => {
            (viewer, About::Nothing)
        }
        // These act as whoever asks.
        R::Console(_) | R::AddToken(_) | R::Tokens(_) | R::DeleteToken(_) => (viewer, About::Nothing),
        R::Targets(m::Targets { among, .. }) => match among {
            m::Among::Children(parent) => (viewer, About::Seeing(Kind::Target, parent)),
            m::Among::All | m::Among::Roots => (viewer, About::Nothing),
        },
        R::Outline(m::Outline { run: id })
        | R::Grid(m::Grid { run: id, .. })
        | R::Assignments(m::Assignments { id, .. })
        | R::Watch(m::Watch { run: id, .. }) => (viewer, About::SeeingRun(id, Wanted::Run)),
        R::Assignment(m::Assignment { id }) => (viewer, About::SeeingRun(id, Wanted::Assignment)),
        R::ListSets(_) | R::Services(m::Services { name: None }) | R::Get(m::Get { name: None, .. }) => {
            (viewer, About::Nothing)
        }
        R::Runs(m::Runs { target }) | R::RunPage(m::RunPage { filter: m::RunFilter { target, .. }, .. }) => {
            (viewer, target.as_ref().map_or(About::Nothing, |target| About::Seeing(Kind::Target, target)))
        }
        R::Get(m::Get { kind, name: Some(name) }) => (viewer, About::Seeing(*kind, name)),
        R::Services(m::Services { name: Some(name) }) => (viewer, About::Seeing(Kind::Service, name)),
        R::ShowSet(m::ShowSet { set }) | R::InstanceJob(m::InstanceJob { set, .. }) => {
            (viewer, About::Seeing(Kind::Scaleset, set))
        }
        R::OpenArtifact(m::OpenArtifact { label }) => (viewer, About::Artifact(label)),
        R::Show(m::Show { run }) => (viewer, About::SeeingRun(run, Wanted::RunFirst)),
        R::Jobs(m::Jobs { id }) => (viewer, About::SeeingRun(id, Wanted::Either)),
        R::Why(m::Why { subject }) => (viewer, About::TargetOrRun(subject)),
        R::ReadLogs(m::ReadLogs { places }) => {
            (viewer, About::OutputOf(places.iter().map(|it| it.owner).collect()))
        }
        R::LogLength(m::LogLength { owner, .. }) => (viewer, About::OutputOf([*owner].into())),
        R::Leases(_) => (viewer, About::ThisNode),

        R::Steer(steer) => match steer.control {
            Control::Approve | Control::Reject => (approver, About::Steering(steer)),
            Control::Cancel | Control::Pause | Control::Resume | Control::Retry | Control::Advance => {
                (operator, About::Steering(steer))
            }
        },
        R::Start(start) | R::Plan(m::Plan { start }) => match start.work {
            Work::Named(_) => (operator, About::Starting(start)),
            // Whoever chooses the command can do all that the agent can.
            Work::Script(..) => (admin, About::Starting(start)),
        },
        R::Switch(m::Switch { kind, name, .. }) => (operator, About::Changing(*kind, name)),
        R::OrderSet(order) => (operator, About::Ordering(order)),
        R::Sync(m::Sync { peer, .. }) => (operator, peer.as_ref().map_or(About::Nothing, About::Peer)),
        R::Lease(_) | R::MoveService(_) => (operator, About::ThisNode),
        R::Upload(_) | R::ExportBundle(_) | R::ImportBundle(_) => (operator, About::ThisNode),

        // What a hub defines holds for the whole fleet.
        R::Apply(_) | R::Delete(_) | R::CheckPush(_) | R::PushArtifact(_) => (admin, About::ThisNode),
        R::TrustClock(_) | R::TrustData(_) | R::RecoverSite(_) | R::RemoveMember(_) => {
            (admin, About::ThisNode)
        }
        R::SetSecret(m::SetSecret { sites, .. }) | R::DeleteSecret(m::DeleteSecret { sites, .. }) => {
            (admin, About::Sites(sites))
        }
        R::Invite(_) | R::Admit(_) | R::Revoke(_) | R::AddUser(_) => (Needs::FleetAdmin, About::ThisNode),

        R::Part(_) | R::Restart(_) | R::Provoke(_) => (Needs::Owner, About::ThisNode),
    }
}

fn check_role(user: &User, needs: &Needs) -> Result<(), Refusal> {
    let (name, role) = (&user.person.name, user.person.role);
    match *needs {
        Needs::Owner => Err(Refusal::new("only the owner of the node's folder may do this")
            .hint("run the command on that machine, without --credential")),
        Needs::FleetAdmin if !user.is_fleet_admin() => {
            Err(Refusal::new(format!("this needs an admin of the whole fleet, and {name} is not one")))
        }
        Needs::Role(least) if !role.includes(least) => {
            Err(Refusal::new(format!("this needs the role {least}, and {name} has the role {role}")))
        }
        Needs::FleetAdmin | Needs::Role(_) => Ok(()),
    }
}

/// Leave to carry out one message.
#[must_use]
pub struct Permit(Option<Draft>);

impl Permit {
    /// The owner's, for a message that leaves no act. It needs no turn of the engine, so it waits for no disk.
    pub fn at_once(caller: &Caller, request: &Request) -> Option<Self> {
        (caller.user().is_none() && Draft::of(request).is_none()).then_some(Self(None))
    }

    pub fn leaves_an_act(&self) -> bool {
        self.0.is_some()
    }

    /// Writes the message's act, if it has one. Without a reply, that has yet to come.
    pub fn record(self, node: &mut Node, outcome: Result<Option<&Reply>, &Refusal>) {
        self.0.into_iter().for_each(|draft| draft.record(node, outcome));
    }
}

/// The answer must then go through `conceal`.
pub fn admit(node: &mut Node, caller: &Caller, request: &Request) -> Answer<Permit> {
    let (needs, about) = rule(request);
    if let Caller::User(user) = caller {
        node.known().check_user(user).and_then(|()| check_role(user, &needs)).map_err(Refusal::forbidden)?;
        node.handle_user_seen(user);
    }
    if let Some(user) = caller.confined(node.known()) {
        about.check(node, user)?;
    }
    Ok(Permit(Draft::of(request).map(|draft| draft.place(node, caller, &about))))
}
