//! Takes out of an answer all that is not of the caller's sites.

use std::collections::BTreeSet;

use serde_json::Value;

use super::messages::{Answer, Reply};
use super::rights::Caller;
use super::sites::{scopes_of_run, sees, sees_run};
use super::views::{self, State};
use crate::engine::{Known, Node, Refusal};
use crate::model::definition::Kind;
use crate::model::id::RunId;
use crate::model::name::Name;
use crate::model::stream::Audience;
use crate::model::user::User;

pub(super) struct Veil<'a> {
    node: &'a Node,
    user: &'a User,
    /// The sites at which a hub stands.
    with_hubs: BTreeSet<&'a Name>,
}

pub fn conceal(node: &Node, caller: &Caller, answer: Answer) -> Answer {
    let Some(veil) = Veil::new(node, caller) else { return answer };
    let mut reply = answer.map_err(Refusal::discreet)?;
    match &mut reply {
        Reply::Status(status) => veil.status(status),
        Reply::Nodes(nodes) => nodes.retain(|it| veil.shows_node(&it.name)),
        Reply::Sync(synced) => synced.peers.retain(|peer| veil.shows_node(peer)),
        Reply::Users(users) => users.retain_mut(|it| veil.user(it)),
        Reply::Get(definitions) => definitions.retain_mut(|it| veil.definition(it)),
        Reply::Names(found) => found.names.retain(|name| sees(node, veil.user, found.kind, name)),
        Reply::Artifacts(artifacts) => {
            artifacts.retain(|it| it.site.iter().all(|site| veil.shows_site(site)))
        }
        Reply::Secrets(secrets) => secrets.retain_mut(|it| {
            it.sealed_to.retain(|node| veil.shows_node(node));
            it.exposed_to.retain(|node| veil.shows_node(node));
            it.set_by.take_if(|node| !veil.shows_node(node));
            veil.shows_site(&it.site)
        }),
        Reply::Services(services) => services.retain(|it| veil.shows_site(&it.site)),
        Reply::ListSets(sets) => sets.retain(|it| veil.shows_site(&it.site)),
        Reply::Runs(runs) => runs.retain(|run| veil.shows_run(run.id)),
        Reply::Show(run) => veil.run(&mut run.head, &mut run.assignments),
        Reply::Outline(outline) => veil.run(&mut outline.head, &mut Vec::new()),
        Reply::Assignments(found) | Reply::Assignment(found) => {
            veil.part(found.run.id, &mut None, &mut found.page.items);
        }
        Reply::Watch(progress) => {
            veil.part(progress.summary.id, &mut progress.reason, &mut progress.changed);
        }
        Reply::Why(whys) => whys.retain_mut(|why| {
            veil.part(why.run, &mut why.reason, &mut why.assignments);
            veil.shows_run(why.run)
        }),
        Reply::Jobs(jobs) => jobs.jobs.retain(|job| veil.shows_node(&job.node)),
        // Where a page ends would tell of what was taken out of it, so these are made for the caller.
        Reply::Audit(_) | Reply::Targets(_) | Reply::RunPage(_) | Reply::Grid(_) => {}
        Reply::Approvals(_) | Reply::ApprovalPage(_) | Reply::Questions(_) => {}
        // These are about what `admit` has found to be the caller's. There is no arm for the rest, so a new reply
        // does not compile until it has been thought of here.
        Reply::Ping(_)
        | Reply::Turn(_)
        | Reply::Start(_)
        | Reply::Plan(_)
        | Reply::Steer(_)
        | Reply::Switch(_) => {}
        Reply::Console(_) | Reply::AddToken(_) | Reply::Tokens(_) | Reply::DeleteToken(_) => {}
        Reply::ReadLogs(_) | Reply::LogLength(_) | Reply::OpenArtifact(_) | Reply::Download(_) => {}
        Reply::ShowSet(_) | Reply::OrderSet(_) | Reply::InstanceJob(_) => {}
        Reply::SetSecret(_) | Reply::DeleteSecret(_) => {}
        // And `admit` lets no such caller ask for these.
        Reply::Invite(_) | Reply::Admit(_) | Reply::Revoke(_) | Reply::AddUser(_) => {}
        Reply::Apply(_) | Reply::Delete(_) | Reply::TrustClock(_) | Reply::TrustData(_) => {}
        Reply::Upload(_) | Reply::CheckPush(_) | Reply::PushArtifact(_) => {}
        Reply::ExportBundle(_) | Reply::ImportBundle(_) | Reply::Lease(_) | Reply::Leases(_) => {}
        Reply::MoveService(_) | Reply::RecoverSite(_) | Reply::RemoveMember(_) => {}
        Reply::Part(_) | Reply::Restart(_) | Reply::Provoke(_) => {}
    }
    Ok(reply)
}

pub(super) fn shows_act(known: &Known, caller: &Caller, act: &views::Act) -> bool {
    let is_within = |user: &User| !act.sites.is_empty() && act.sites.iter().all(|it| user.sites.contains(it));
    caller.confined(known).is_none_or(is_within)
}

impl<'a> Veil<'a> {
    /// `None` for a caller who may see all that the node knows.
    pub(super) fn new(node: &'a Node, caller: &'a Caller) -> Option<Self> {
        let user = caller.confined(node.known())?;
        let hubs = node.known().members.iter().map(|it| &it.grant.seat).filter(|seat| seat.is_hub());
        Some(Self { node, user, with_hubs: hubs.map(|seat| &seat.site).collect() })
    }

    fn shows_site(&self, site: &Name) -> bool {
        self.user.sites.contains(site)
    }

    fn shows_node(&self, node: &Name) -> bool {
        self.node.known().shows_to(self.user, node)
    }

    /// It reads the plan only where the run's home does not tell.
    pub(super) fn shows_run(&self, run: RunId) -> bool {
        match self.node.run_summary(run).map(|summary| summary.home) {
            Some(Audience::Orders(site)) if !self.shows_site(&site) => false,
            Some(Audience::Orders(site)) if !self.with_hubs.contains(&site) => true,
            _ => sees_run(self.node, self.user, run),
        }
    }

    fn status(&self, status: &mut views::Status) {
        status.peers.retain(|peer| self.shows_node(&peer.name));
        (status.voters, status.learners, status.leader, status.resilience) = Default::default();
        (status.recoveries, status.uplinks, status.alarms, status.jobs) = Default::default();
        let open =
            self.node.runs().loaded().filter(|run| run.live.as_ref().is_ok_and(|it| it.tally.open > 0));
        status.unfinished_runs = open.filter(|run| self.shows_run(run.id)).count();
    }

    fn user(&self, user: &mut views::User) -> bool {
        let everywhere = user.sites.is_empty();
        user.sites.retain(|site| self.shows_site(site));
        everywhere || !user.sites.is_empty()
    }

    fn definition(&self, definition: &mut views::Definition) -> bool {
        let mut keep = |field: &str, shows: &dyn Fn(&Name) -> bool| {
            if let Some(Value::Array(names)) = definition.fields.get_mut(field) {
                names
                    .retain(|name| name.as_str().and_then(|it| it.parse().ok()).is_some_and(|it| shows(&it)));
            }
        };
        keep("edited_at", &|site| self.shows_site(site));
        for field in ["targets", "members"] {
            keep(field, &|target| sees(self.node, self.user, Kind::Target, target));
        }
        if definition.kind == Kind::Group {
            // It may list the names of other sites' targets.
            definition.fields.remove("select");
        }
        definition.site.iter().all(|site| self.shows_site(site))
            && sees(self.node, self.user, definition.kind, &definition.name)
    }

    /// Whether the run has a part elsewhere, which its reasons may name.
    fn part(
        &self,
        run: RunId,
        reason: &mut Option<String>,
        assignments: &mut Vec<views::Assignment>,
    ) -> bool {
        if scopes_of_run(self.node, (run, None)).iter().all(|scope| self.user.reaches(scope)) {
            return false;
        }
        *reason = None;
        assignments.retain(|it| self.shows_node(&it.node));
        for assignment in assignments {
            match assignment.state {
                State::Waiting => assignment.reason = Some("waits for other steps".to_owned()),
                State::Skipped => assignment.reason = None,
                _ => {}
            }
        }
        true
    }

    fn run(&self, run: &mut views::RunHead, assignments: &mut Vec<views::Assignment>) {
        if self.part(run.summary.id, &mut run.reason, assignments) {
            (run.partial, run.shared, run.waves, run.requests) = (true, true, Vec::new(), Vec::new());
        }
    }
}
