//! The admin messages about scale sets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Post;
use super::crew::Role;
use crate::admin::messages::Answer;
use crate::admin::views::Ordered;
use crate::engine::Refusal;
use crate::engine::scaleset::view::SetView;
use crate::engine::scaleset::{Command, Set, Sets};
use crate::model::id::PublicKey;
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, SetOrder, instance_folder};

/// For a view, which has this node's own copy to show without a leader.
const GLANCE_TIME: Duration = Duration::from_secs(1);
/// How long an order's reply waits for the controller to act on it.
const PLAN_TIME: Duration = Duration::from_secs(3);

enum Home {
    /// With the generation of its definition, if it has one.
    Here(Option<u64>),
    At(Name),
}

impl Post {
    fn own_set(&self, name: &Name) -> Option<Arc<Set>> {
        self.group.state().borrow().sets()?.get(name).cloned()
    }

    async fn home(&self, name: &Name) -> Answer<Home> {
        let asked = name.clone();
        let (site, generation) =
            self.shared.look(move |node| (node.home_of_set(&asked), node.generation_of_set(&asked))).await?;
        let takes_part = !self.charter.borrow().mates.is_empty();
        match site {
            Ok(site) if site != self.shared.identity.grant.seat.site || !takes_part => Ok(Home::At(site)),
            Err(refusal) if self.own_set(name).is_none() => Err(refusal),
            _ => Ok(Home::Here(generation)),
        }
    }

    /// Returns when the shared state has what was applied here, or has yet to finish deleting an earlier set.
    async fn await_definition(&self, name: &Name, generation: Option<u64>) {
        self.group.catch_up().await;
        let is_there =
            |generation| self.own_set(name).is_some_and(|set| set.generation >= generation || set.deleting);
        self.until(|| generation.is_none_or(is_there)).await;
    }

    pub async fn show_set(&self, name: Name) -> Answer<SetView> {
        let (site, generation) = match self.home(&name).await? {
            Home::At(site) => (site, None),
            Home::Here(generation) => {
                let _ = timeout(GLANCE_TIME, self.await_definition(&name, generation)).await;
                if let Some(set) = self.own_set(&name) {
                    return Ok(self.view(&name, &set));
                }
                (self.shared.identity.grant.seat.site.clone(), Some(generation))
            }
        };
        let asked = name.clone();
        let view = self
            .shared
            .look(move |node| node.reported_set(&site, &asked).or_else(|| node.unreported_set(&asked)))
            .await?;
        view.filter(|_| generation != Some(None))
            .ok_or_else(|| Refusal::new(format!("the scale set `{name}` has been deleted")))
    }

    pub async fn list_sets(&self) -> Answer<Vec<SetView>> {
        let own = |sets: &Sets| sets.iter().map(|(name, _)| name.clone()).collect();
        let mut names: BTreeSet<Name> = self.group.state().borrow().sets().map(own).unwrap_or_default();
        names.extend(self.shared.look(|node| node.set_names()).await?);
        let views = futures_util::future::join_all(names.into_iter().map(|name| self.show_set(name))).await;
        Ok(views.into_iter().flatten().collect())
    }

    pub async fn instance_job(&self, name: Name, id: InstanceId) -> Answer<(PublicKey, JobId)> {
        let view = self.show_set(name.clone()).await?;
        let instance = view.instances.into_iter().find(|it| it.id == id);
        let instance = instance.ok_or_else(|| Refusal::new(format!("the set has no instance {id}")))?;
        let key = self
            .shared
            .call(move |node| Some(node.known().members.named(instance.node?.as_str())?.grant.key))
            .await?;
        let key = key.ok_or_else(|| Refusal::new(format!("instance {id} is not a process on any node")))?;
        Ok((key, Role::Process.job(instance_folder(&name, id, instance.generation), id)))
    }

    pub async fn order_set(&self, name: Name, order: SetOrder) -> Answer<Ordered> {
        let (home, asked) = (self.home(&name).await?, name.clone());
        let order = self.shared.call(move |node| node.prepare_set_order(&asked, order)).await??;
        let generation = match home {
            Home::Here(generation) => generation,
            Home::At(site) => {
                let ordered = Ordered {
                    site: site.clone(),
                    capacity: None,
                    surplus: 0,
                    instances: Vec::new(),
                    protected: Vec::new(),
                };
                self.shared.call(move |node| node.handle_set_order(site, name, order)).await?;
                return Ok(ordered);
            }
        };
        self.in_time(self.await_definition(&name, generation)).await?;
        let done = self.in_time(self.command(&name, None, Command::Order(order))).await??;
        let _ = timeout(PLAN_TIME, self.until(|| self.own_set(&name).is_none_or(|set| set.is_at_capacity())))
            .await;
        let set = self.own_set(&name).unwrap_or_default();
        Ok(Ordered {
            site: self.shared.identity.grant.seat.site.clone(),
            capacity: Some(set.capacity),
            surplus: set.surplus(),
            instances: done.affected,
            protected: done.protected,
        })
    }
}
