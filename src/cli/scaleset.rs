//! `scaleset`, for operators.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{count, list, note_unwritten, one_line, or_dash, say, table, word};
use super::session::Session;
use super::{instance, logs};
use crate::admin::messages::{self, LogPlace};
use crate::admin::views::Ordered;
use crate::engine::Refusal;
use crate::engine::scaleset::view::{Forecast, InstanceState, InstanceView, SetView};
use crate::model::artifact::Label;
use crate::model::limits::INSTANCES_PER_SET;
use crate::model::name::Name;
use crate::model::scaleset::{Action, InstanceId, Own, Protection, SetOrder};

#[derive(Subcommand)]
pub enum ScaleSet {
    /// List the scale sets
    List,
    /// Show a set and its instances
    Show {
        /// The scale set
        set: Name,
    },
    /// Set the capacity
    Scale {
        /// The scale set
        set: Name,
        /// The number of instances
        #[arg(value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(INSTANCES_PER_SET)))]
        capacity: u32,
        /// Show which instances would go and why, and change nothing
        #[arg(long)]
        plan: bool,
    },
    /// Add a member to a flexible set, and raise the capacity
    Add {
        /// The scale set
        set: Name,
        /// Where it stands [default: in no zone]
        #[arg(long)]
        zone: Option<Name>,
        /// In place of the set's
        #[arg(long, value_name = "NAME:VERSION")]
        image: Option<Label>,
        /// A parameter of its own
        #[arg(long = "param", value_name = "K=V", value_parser = super::run::parameter)]
        params: Vec<(String, String)>,
    },
    /// Delete an instance, protected or not, and lower the capacity
    Remove {
        /// The scale set
        set: Name,
        /// The number that ends the instance's name
        id: InstanceId,
    },
    /// Protect an instance, or release it
    Protect {
        /// The scale set
        set: Name,
        /// The number that ends the instance's name
        id: InstanceId,
        /// What it is protected from
        level: Level,
    },
    /// Bring instances to the latest model
    Upgrade(Chosen),
    /// Make instances anew from the model that they have
    Reimage(Chosen),
    /// Stop instances, and keep them in the set
    Deallocate(Chosen),
    /// Start deallocated instances
    Start(Chosen),
    /// Let a halted upgrade and suspended repairs go on
    Resume {
        /// The scale set
        set: Name,
    },
    /// Print what an instance's process has written since it was last started
    Logs {
        /// The scale set
        set: Name,
        /// The number that ends the instance's name
        id: InstanceId,
    },
    /// Inside an instance: protect it from scale-in while a command runs
    Hold {
        /// A program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Inside an instance: let it be deleted before its deadline
    Ack,
}

#[derive(Args)]
pub struct Chosen {
    /// The scale set
    set: Name,
    /// Only this one, protected or not [default: all that are not protected from set actions]
    #[arg(long = "instance", value_name = "ID")]
    instances: Vec<InstanceId>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    /// From scale-in and automatic repair
    ScaleIn,
    /// Also from actions on the whole set
    SetActions,
    None,
}

impl ScaleSet {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let act = |action, Chosen { set, instances }| (set, SetOrder::Act(action, instances));
        let (set, order) = match self {
            Self::List => return list_sets(session),
            Self::Show { set } => {
                let view = session.ask(messages::ShowSet { set })?;
                session.report(&view, show);
                return Ok(());
            }
            Self::Scale { set, capacity, plan: true } => {
                let forecast = session.ask(messages::ShowSet { set })?.forecast(capacity);
                session.report(&forecast, show_forecast);
                return Ok(());
            }
            Self::Logs { set, id } => return show_log(session, set, id),
            Self::Hold { command } => return instance::hold(&command),
            Self::Ack => return instance::ack(),
            Self::Scale { set, capacity, plan: false } => (set, SetOrder::Scale(capacity)),
            Self::Add { set, zone, image, params } => {
                let own = Own { image, params: params.into_iter().collect() };
                (set, SetOrder::Add { zone: zone.map(|zone| zone.to_string()), own })
            }
            Self::Remove { set, id } => (set, SetOrder::Remove(id)),
            Self::Protect { set, id, level } => {
                let protection = match level {
                    Level::ScaleIn => Protection::ScaleIn,
                    Level::SetActions => Protection::SetActions,
                    Level::None => Protection::None,
                };
                (set, SetOrder::Protect(id, protection))
            }
            Self::Upgrade(chosen) => act(Action::Upgrade, chosen),
            Self::Reimage(chosen) => act(Action::Reimage, chosen),
            Self::Deallocate(chosen) => act(Action::Deallocate, chosen),
            Self::Start(chosen) => act(Action::Start, chosen),
            Self::Resume { set } => (set, SetOrder::Resume),
        };
        let ordered = session.ask(messages::OrderSet { set, order: order.clone() })?;
        session.report(&ordered, |ordered| show_ordered(&order, ordered));
        Ok(())
    }
}

fn list_sets(session: &mut Session) -> Outcome {
    let sets = session.ask(messages::ListSets {})?;
    session.report(&sets, |sets| {
        let row = |set: &SetView| {
            let running = set.instances.iter().filter(|it| it.state == InstanceState::Running).count();
            let (name, site, controller) =
                (set.name.to_string(), set.site.to_string(), set.controller.as_ref());
            [name, site, word(set.mode), set.capacity.to_string(), running.to_string(), or_dash(controller)]
        };
        table(["NAME", "SITE", "MODE", "CAPACITY", "RUNNING", "CONTROLLER"], sets.iter().map(row));
    });
    Ok(())
}

fn show_log(session: &mut Session, set: Name, id: InstanceId) -> Outcome {
    let (owner, job) = session.ask(messages::InstanceJob { set, id })?;
    let out_of_reach =
        || Failure::Refused(Refusal::new(format!("the node of instance {id} is out of reach")));
    let bytes = logs::read(session, LogPlace { owner, job, offset: 0 }, None)?.ok_or_else(out_of_reach)?;
    session.report(&json!({"output": String::from_utf8_lossy(&bytes)}), |_| {
        logs::write(&bytes).unwrap_or_else(note_unwritten)
    });
    Ok(())
}

fn say_surplus(surplus: usize) {
    if surplus > 0 {
        say(format!(
            "Protection keeps {} above the capacity until it is released.",
            count(surplus, "instance")
        ));
    }
}

fn show(set: &SetView) {
    let SetView { name, site, capacity, .. } = set;
    let (mode, controller) = (word(set.mode), or_dash(set.controller.as_ref()));
    say(format!("{name} at {site}: {mode}, capacity {capacity}, controller {controller}"));
    let resume = format!("`outstation scaleset resume {}` tries again", name.quoted());
    let remarks = [
        set.reported.then(|| "This is what its site last reported.".to_owned()),
        set.deleting.then(|| "It is being deleted.".to_owned()),
        set.upgrade_halted
            .as_ref()
            .map(|why| format!("The upgrade has halted: {}; {resume}.", one_line(why))),
        set.repairs_suspended
            .then(|| format!("Repairs are suspended, as replacements keep failing; {resume}.")),
        set.refused.as_ref().map(|why| format!("The last order from a hub was refused: {}.", one_line(why))),
    ];
    remarks.into_iter().flatten().for_each(say);
    say_surplus(set.surplus);
    let row = |it: &InstanceView| {
        let notes = [
            it.not_before.map(|time| format!("goes by {time:.0}")),
            it.replaced.then(|| "replaced".to_owned()),
            (!it.latest_model).then(|| "older model".to_owned()),
            (!it.held_by.is_empty()).then(|| format!("held by {}", list(it.held_by.iter().map(word)))),
            (it.state == InstanceState::Pending).then(|| "no node that is present hosts its zone".to_owned()),
            it.error.as_deref().map(one_line),
        ];
        [
            it.id.to_string(),
            or_dash(it.zone.as_deref().map(one_line)),
            or_dash(it.node.as_ref()),
            word(it.state),
            word(it.health),
            word(it.protection),
            or_dash(it.image.as_ref()),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    };
    table(
        ["ID", "ZONE", "NODE", "STATE", "HEALTH", "PROTECTION", "IMAGE", "NOTES"],
        set.instances.iter().map(row),
    );
}

fn show_forecast(forecast: &Forecast) {
    let (create, remove) = (count(forecast.create, "instance"), forecast.remove.len());
    say(format!("A capacity of {} would create {create} and remove {remove}.", forecast.capacity));
    say_surplus(forecast.surplus);
    if remove > 0 {
        let rows =
            forecast.remove.iter().map(|it| [it.id.to_string(), one_line(&it.name), one_line(&it.reason)]);
        table(["ID", "NAME", "WHY"], rows);
    }
}

fn show_ordered(order: &SetOrder, ordered: &Ordered) {
    let Some(capacity) = ordered.capacity else {
        return say(format!("The order is recorded, and is applied when it reaches {}.", ordered.site));
    };
    let affected = list(&ordered.instances);
    say(match order {
        SetOrder::Scale(_) => format!("The capacity is {capacity}."),
        SetOrder::Add { .. } => format!("Added instance {affected}. The capacity is {capacity}."),
        SetOrder::Remove(_) => format!("Instance {affected} is terminating. The capacity is {capacity}."),
        SetOrder::Protect(_, level) => format!("The protection of instance {affected} is {}.", word(level)),
        SetOrder::Act(..) if affected.is_empty() => "No instance changes at once.".to_owned(),
        SetOrder::Act(action, _) => format!("Ordered to {}: {affected}.", word(action)),
        SetOrder::Resume => "Upgrades and repairs go on.".to_owned(),
    });
    if !ordered.protected.is_empty() {
        say(format!("Passed over, being protected from set actions: {}.", list(&ordered.protected)));
    }
    say_surplus(ordered.surplus);
}
