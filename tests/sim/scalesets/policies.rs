//! Properties of scale-in, and of a set under any history.

use std::collections::{BTreeMap, BTreeSet};

use outstation::engine::scaleset::{Instance, Place, scale_in};
use outstation::model::scaleset::{Action, Mode, Own, Protection, ScaleIn, Upgrade};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn policies() -> impl Strategy<Value = ScaleIn> {
    select(vec![ScaleIn::Default, ScaleIn::Newest, ScaleIn::Oldest])
}

fn protections() -> impl Strategy<Value = Protection> {
    select([&[Protection::None; 4][..], &[Protection::ScaleIn, Protection::SetActions]].concat())
}

fn sets() -> impl Strategy<Value = Set> {
    let zone = prop::option::weighted(0.9, select(vec!["1", "2", "3"]));
    let instance = (zone, select(vec!["a", "b", "c"]), protections()).prop_map(|(zone, node, protection)| {
        let place = Place { zone: zone.map(str::to_owned), node: Some(Name::fixed(node)) };
        Instance { place, protection, ..Instance::default() }
    });
    (policies(), prop::collection::btree_map(1..200u64, instance, 0..40)).prop_map(|(scale_in, instances)| {
        Set { spec: spec(Policy { scale_in, ..Policy::default() }), instances, ..Set::default() }
    })
}

/// The rule as the manual states it, counting everything again for each instance.
fn next_by_the_book(set: &Set) -> Option<InstanceId> {
    let count = |like: &dyn Fn(&Place) -> bool| set.instances.values().filter(|it| like(&it.place)).count();
    let mut pool: Vec<_> = set.instances.iter().filter(|(_, it)| it.protection == Protection::None).collect();
    let mut keep_most = |measure: &dyn Fn(&Place) -> usize| {
        let most = pool.iter().map(|(_, it)| measure(&it.place)).max();
        pool.retain(|(_, it)| Some(measure(&it.place)) == most);
    };
    keep_most(&|place| usize::from(place.zone.is_none()));
    keep_most(&|place| count(&|other| other.zone == place.zone));
    if set.spec.policy.scale_in == ScaleIn::Default {
        keep_most(&|place| count(&|other| other == place));
    }
    let ids = pool.into_iter().map(|(id, _)| *id);
    if set.spec.policy.scale_in == ScaleIn::Oldest { ids.min() } else { ids.max() }
}

#[derive(Clone, Debug)]
enum Event {
    Order(SetOrder),
    NewModel,
    Flip(usize),
    Sicken(InstanceId),
    Pass(u64),
    Takeover,
    /// The controller plans, and something else is applied before its plan is.
    Race(SetOrder),
    Control,
    Work,
}

fn events() -> impl Strategy<Value = Event> {
    let actions = select(vec![Action::Upgrade, Action::Reimage, Action::Deallocate, Action::Start]);
    let order = prop_oneof![
        (0..12u32).prop_map(SetOrder::Scale),
        Just(SetOrder::Add { zone: Some("2".to_owned()), own: Own::default() }),
        (1..20u64).prop_map(SetOrder::Remove),
        (1..20u64, protections()).prop_map(|(id, level)| SetOrder::Protect(id, level)),
        (1..20u64).prop_map(|id| SetOrder::Protect(id, Protection::ScaleIn)),
        actions.prop_map(|action| SetOrder::Act(action, Vec::new())),
    ];
    prop_oneof![
        3 => order.clone().prop_map(Event::Order),
        3 => order.prop_map(Event::Race),
        1 => Just(Event::NewModel),
        2 => (0..3usize).prop_map(Event::Flip),
        1 => (1..20u64).prop_map(Event::Sicken),
        3 => (1..90u64).prop_map(Event::Pass),
        1 => Just(Event::Takeover),
        4 => Just(Event::Control),
        3 => Just(Event::Work),
    ]
}

impl Site {
    fn undergo(&mut self, event: Event) {
        match event {
            Event::Order(order) => drop(self.send(Command::Order(order), false)),
            Event::NewModel => self.change_model(),
            Event::Flip(host) => self.hosts[host].present ^= true,
            Event::Sicken(id) => drop(self.sick.insert(id)),
            Event::Pass(seconds) => self.now.steady = self.now.steady + Period::seconds(seconds),
            Event::Takeover => self.planner = Planner::default(),
            Event::Race(order) => {
                let moves = self.planner.plan(&self.set().clone(), &self.hosts, self.now).moves;
                let _ = self.send(Command::Order(order), false);
                let before = self.set().clone();
                self.send(Command::Moves(moves), true).unwrap();
                for (id, old) in before.counted().filter(|(_, it)| it.protection != Protection::None) {
                    let new = &self.set().instances[&id];
                    assert_eq!(new.notice, None, "instance {id} was protected");
                    assert!(old.protection == Protection::ScaleIn || new.generation == old.generation);
                }
            }
            Event::Control => drop(self.control()),
            Event::Work => drop(self.work()),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn scale_in_takes_no_protected_instance_and_follows_the_rule(mut set in sets(), capacity in 0..40u32) {
        for choice in scale_in::choose(&set, capacity) {
            prop_assert_eq!(Some(choice.id), next_by_the_book(&set));
            prop_assert_eq!(set.instances.remove(&choice.id).unwrap().protection, Protection::None);
            prop_assert!(set.instances.len() >= capacity as usize);
        }
        prop_assert!(set.instances.len() <= capacity as usize || next_by_the_book(&set).is_none());
    }

    /// No swap of one that went for one that could have gone would bring two zones closer.
    #[test]
    fn balance_is_never_worse_than_protection_forces(mut set in sets(), capacity in 0..40u32) {
        let chosen = scale_in::choose(&set, capacity);
        let shrunk: Vec<_> = chosen.iter().filter_map(|it| set.instances.remove(&it.id)?.place.zone).collect();
        let size = |zone: &str| set.instances.values().filter(|it| it.place.zone.as_deref() == Some(zone)).count();
        for spared in set.instances.values().filter(|it| it.protection == Protection::None) {
            for zone in &shrunk {
                prop_assert!(spared.place.zone.as_deref().is_some_and(|other| size(other) <= size(zone) + 1));
            }
        }
    }

    #[test]
    fn any_history_settles_at_the_capacity_and_reads_the_same_on_every_node(
        scale_in in policies(),
        history in prop::collection::vec(events(), 0..60),
        snapshot in any::<prop::sample::Index>(),
    ) {
        let mut site = Site::new(Policy {
            mode: Mode::Flexible,
            zones: ["1", "2", "3"].map(str::to_owned).into(),
            scale_in,
            terminate_notice: Some(Period::seconds(30)),
            upgrade: Upgrade::Rolling,
            repair_after: Some(Period::seconds(20)),
            ..of(6)
        });
        let (mut gone, mut greatest) = (BTreeSet::new(), 6);
        for event in history {
            let before = site.ids();
            site.undergo(event);
            let set = site.set();
            gone.extend(before.into_iter().filter(|id| !set.instances.contains_key(id)));
            prop_assert!(set.instances.keys().all(|id| !gone.contains(id)), "an id came back");
            greatest = greatest.max(set.capacity as usize);
            prop_assert!(set.instances.values().filter(|it| it.lost && it.notice.is_none()).count() <= greatest);
        }
        site.hosts.iter_mut().for_each(|host| host.present = true);
        site.sick.clear();
        site.settle();
        site.pass(Period::minutes(1));
        let set = site.set();
        prop_assert_eq!(set.instances.len(), set.protected().max(set.capacity as usize));
        prop_assert!(set.instances.values().all(|it| it.is_settled() && it.counts()));

        // Another node, which gets the log as JSON and a snapshot part of the way.
        let (mut other, snapshot) = (Sets::default(), snapshot.index(site.log.len()));
        for (index, (command, controls, at)) in site.log.iter().enumerate() {
            let command = serde_json::from_value(serde_json::to_value(command).unwrap()).unwrap();
            let _ = other.apply(&name(), command, *controls, *at);
            if index == snapshot {
                other = serde_json::from_str(&serde_json::to_string(&other).unwrap()).unwrap();
            }
        }
        prop_assert_eq!(&other, &site.sets);
        prop_assert_eq!(scale_in::choose(other.get(&name()).unwrap(), 1), scale_in::choose(set, 1));
    }

    #[test]
    fn scaling_keeps_zones_and_nodes_level(capacities in prop::collection::vec(0..30u32, 1..6)) {
        let mut site = Site::new(Policy { zones: ["1", "2"].map(str::to_owned).into(), ..of(0) });
        for capacity in capacities {
            site.order(SetOrder::Scale(capacity));
            let mut sizes = BTreeMap::from([(Some("1"), 0u32), (Some("2"), 0)]);
            site.set().counted().for_each(|(_, it)| *sizes.get_mut(&it.place.zone.as_deref()).unwrap() += 1);
            prop_assert!(sizes[&Some("1")].abs_diff(sizes[&Some("2")]) <= 1);
            let on = |host: &Host| site.set().counted().filter(|(_, it)| it.place.node.as_ref() == Some(&host.name)).count();
            let loads: Vec<usize> = site.hosts.iter().map(on).collect();
            // Each zone is level over the nodes, and there are two zones.
            prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 2, "{loads:?}");
        }
    }
}
