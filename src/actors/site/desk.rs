//! The admin messages that concern this node's site.

use std::time::Duration;

use tokio::time::timeout;

use super::Post;
use crate::admin::messages::{self as m, Answer, Message, Request};
use crate::admin::{self, views};
use crate::engine::Refusal;
use crate::engine::alarm::{Alarm, AlarmKind};
use crate::engine::lease::Op;
use crate::engine::site::voters::resilience;
use crate::model::definition::Definition;
use crate::model::edit::Namespace;
use crate::model::id::RunId;
use crate::model::name::Name;
use crate::model::site::Fence;

/// Longer than an election.
const LEADER_TIME: Duration = Duration::from_secs(3);
/// For a view, which has something else to show without a leader.
const GLANCE_TIME: Duration = Duration::from_secs(1);
const MOVE_TIME: Duration = Duration::from_secs(120);

pub fn takes(request: &Request) -> bool {
    use Request::*;
    matches!(request, Lease(_) | Leases(_) | Services(_) | MoveService(_) | RecoverSite(_) | RemoveMember(_))
        || matches!(request, ListSets(_) | ShowSet(_) | OrderSet(_) | InstanceJob(_))
}

impl Post {
    /// For what needs the leader.
    pub async fn in_time<T>(&self, asking: impl Future<Output = T>) -> Answer<T> {
        let charter = self.charter.borrow().clone();
        let silence = || match (charter.mates.is_empty(), charter.group) {
            (true, _) => Refusal::new("a relay takes no part in its site's group")
                .hint("do this at an edge of the site"),
            (_, None) => Refusal::new("this site's group has not been founded")
                .hint("sync once with the fleet's first hub"),
            _ => Refusal::new("a majority of the site's voters does not answer")
                .hint("bring them back; if they are lost for good, see `outstation site recover --help`"),
        };
        timeout(LEADER_TIME, asking).await.map_err(|_| silence())
    }

    pub async fn answer(&self, request: Request) -> Answer {
        Ok(match request {
            Request::Lease(m::Lease { name, op }) => {
                self.shared
                    .identity
                    .grant
                    .seat
                    .commands()
                    .ok_or_else(|| Refusal::new("this node commands nothing"))?;
                m::Lease::reply(self.in_time(self.group.lease(&name, op)).await?.0)
            }
            Request::Leases(_) => m::Leases::reply(self.in_time(self.group.leases()).await?),
            Request::Services(m::Services { name }) => m::Services::reply(self.services(name).await?),
            Request::MoveService(m::MoveService { name, to }) => {
                m::MoveService::reply(self.move_service(name, to).await?)
            }
            Request::RecoverSite(m::RecoverSite { without }) => {
                m::RecoverSite::reply(self.recover(without).await?)
            }
            Request::RemoveMember(m::RemoveMember { node }) => {
                self.in_time(self.group.remove(node)).await?.map(|_| m::RemoveMember::reply(()))?
            }
            Request::ListSets(_) => m::ListSets::reply(self.list_sets().await?),
            Request::ShowSet(m::ShowSet { set }) => m::ShowSet::reply(self.show_set(set).await?),
            Request::OrderSet(m::OrderSet { set, order }) => {
                m::OrderSet::reply(self.order_set(set, order).await?)
            }
            Request::InstanceJob(m::InstanceJob { set, id }) => {
                m::InstanceJob::reply(self.instance_job(set, id).await?)
            }
            _ => return Err(Refusal::new("this message is not about the site")),
        })
    }

    /// From reports; and for this site, from its leader.
    async fn services(&self, name: Option<Name>) -> Answer<Vec<views::Service>> {
        let mut services = self.shared.look(move |node| admin::services(node, name.as_ref())).await??;
        let site = &self.shared.identity.grant.seat.site;
        if services.iter().any(|it| it.site == *site) && !self.charter.borrow().mates.is_empty() {
            let current = async { tokio::join!(self.group.leases(), self.group.catch_up()).0 };
            let (leases, state) = (timeout(GLANCE_TIME, current).await.ok(), self.group.state());
            for service in services.iter_mut().filter(|it| it.site == *site) {
                let lease = leases.iter().flatten().find(|lease| lease.name == service.name);
                let grants = state.borrow().leases.grants.get(&service.name).cloned().unwrap_or_default();
                let thing = (Namespace::Service, service.name.clone());
                service.holders = views::Holders::new(lease, &grants);
                let version =
                    self.charter.borrow().standing.get(&thing).and_then(|it| Some(it.as_ref()?.version));
                let ran_here = grants.iter().any(|grant| grant.node == *self.name());
                let logs = version
                    .filter(|_| ran_here)
                    .map(|it| self.shared.jobs.logs(RunId::standing(&thing, &it)));
                service.logs = logs.map(|path| path.to_string_lossy().into_owned());
                service.as_of = Some(crate::runner::system::now().wall.timestamp());
                service.trouble = match leases {
                    Some(_) => self.troubles.borrow().get(&thing).cloned(),
                    None => Some("this node reaches no majority of its site's voters".to_owned()),
                };
            }
        }
        Ok(services)
    }

    async fn move_service(&self, name: Name, to: Option<Name>) -> Answer<views::Service> {
        let view = async || Ok::<_, Refusal>(self.services(Some(name.clone())).await?.remove(0));
        let standing =
            self.charter.borrow().standing.get(&(Namespace::Service, name.clone())).cloned().flatten();
        let Some(standing) = standing else {
            let views::Service { site, active, .. } = view().await?;
            return Err(match active {
                true => Refusal::new(format!("`{name}` is not kept by this node"))
                    .hint(format!("move it at an edge of the site {site}")),
                false => Refusal::new(format!("`{name}` is disabled, so no node holds it"))
                    .hint(format!("run `outstation enable service {}`", name.quoted())),
            });
        };
        self.in_time(self.group.catch_up()).await?;
        let (mut state, idle) = (self.group.state(), || Refusal::new(format!("no node holds `{name}`")));
        let lease = state.borrow().leases.held.get(&name).cloned().ok_or_else(idle)?;
        let Definition::Service(service) = &standing.definition else {
            return Err(idle());
        };
        let can = |node: &&Name| standing.nodes.contains(node) && state.borrow().is_present(node);
        let heir = match &to {
            Some(to) if *to == lease.node => return view().await,
            Some(to) => Some(to)
                .filter(can)
                .ok_or_else(|| format!("`{to}` is not a node that answers and may run `{name}`")),
            None => (service.prefer.iter().chain(&standing.nodes).filter(can).find(|it| **it != lease.node))
                .ok_or_else(|| format!("no other node answers and may run `{name}`")),
        };
        let heir = heir.map_err(|message| {
            Refusal::new(message).hint("see `outstation status`, and the service's `select`")
        })?;
        self.in_time(self.change_lease(&name, Op::HandOver(heir.clone()))).await?.map_err(|_| idle())?;
        let moved = state.wait_for(|it| it.leases.held.get(&name).is_some_and(|it| it.fence > lease.fence));
        let moved =
            timeout(MOVE_TIME, async { moved.await.map(|it| it.leases.held[&name].node.clone()) }).await;
        match moved {
            Ok(Ok(holder)) if holder == *heir => view().await,
            Ok(Ok(holder)) => {
                Err(Refusal::new(format!("`{heir}` did not take `{name}` in time, so `{holder}` did")))
            }
            _ => Err(Refusal::new(format!("`{name}` has not moved yet"))
                .hint("`outstation service show` follows it")),
        }
    }

    async fn recover(&self, without: Vec<Name>) -> Answer<u16> {
        if timeout(GLANCE_TIME * 2, self.group.leases()).await.is_ok() {
            let refusal = Refusal::new("the site has a majority, so there is nothing to recover");
            return Err(refusal.hint("`outstation site remove` takes a dead node out of the group"));
        }
        let reached = self.shared.call(|node| node.peers().answering().collect::<Vec<_>>()).await?;
        let charter = self.charter.borrow().clone();
        for (name, mate) in charter.mates.iter().filter(|(name, _)| *name != self.name()) {
            match (reached.contains(&mate.key), without.contains(name)) {
                (true, true) => {
                    return Err(Refusal::new(format!("`{name}` still answers, so it is not powered off")));
                }
                (false, false) if self.group.state().borrow().voters.contains(name) => {
                    let refusal = Refusal::new(format!(
                        "the voter `{name}` does not answer, and may be part of a majority elsewhere"
                    ));
                    return Err(refusal.hint("power it off too, and add it to --without"));
                }
                _ => {}
            }
        }
        let group = self.shared.call(move |node| node.handle_recover(without)).await??;
        let fence = Fence::new(group.epoch, 0);
        self.in_time(async { self.group.state().wait_for(|it| it.position > fence).await.map(drop).ok() })
            .await?;
        Ok(group.epoch)
    }

    pub fn complete(&self, mut status: views::Status) -> views::Status {
        let (charter, state, leader) = (self.charter.borrow(), self.group.state(), self.group.leader());
        let (state, alone) = (state.borrow(), charter.mates.len() <= 1);
        status.voters = match alone && state.voters.is_empty() {
            true => charter.mates.keys().cloned().collect(),
            false => state.voters.iter().cloned().collect(),
        };
        status.learners = state.members.difference(&state.voters).cloned().collect();
        let is_led = self.group.is_led();
        status.leader = leader.borrow().as_ref().filter(|_| is_led).map(|(seat, _)| seat.name.clone());
        let present = state.voters.difference(&state.absent).count();
        let nodes = state.members.len().max(charter.mates.len());
        status.resilience =
            ((is_led || alone) && nodes > 0).then(|| resilience(nodes, status.voters.len(), present));
        if !is_led && !alone && !state.members.is_empty() {
            let message = "this node reaches no majority of its site's voters, so it holds no lease and runs no service";
            status.alarms.push(Alarm { kind: AlarmKind::Quorum, message: message.to_owned() });
        }
        for ((namespace, name), trouble) in self.troubles.borrow().iter() {
            let message = format!("the {} `{name}`: {trouble}", namespace.noun());
            status.alarms.push(Alarm { kind: AlarmKind::Service, message });
        }
        status
    }
}
