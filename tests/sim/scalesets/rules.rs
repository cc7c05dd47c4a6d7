//! A script for each rule of a set's life.

use outstation::engine::scaleset::{HoldReason, Move};
use outstation::model::id::PublicKey;
use outstation::model::scaleset::{Action, Mode, Own, Protection, RemoteOrder, Rolling, Upgrade};

use super::*;

const MINUTE: Period = Period::minutes(1);

/// Instance 1 has no protection, 2 has `scale-in` and 3 has `set-actions`.
fn protected(policy: Policy) -> Site {
    let mut site = Site::new(Policy { capacity: 3, ..policy });
    site.order(SetOrder::Protect(2, Protection::ScaleIn));
    site.order(SetOrder::Protect(3, Protection::SetActions));
    site
}

#[test]
fn both_levels_block_scale_in_until_they_are_released() {
    let mut site = protected(of(3));
    site.order(SetOrder::Scale(0));
    assert_eq!(site.ids(), [2, 3]);
    site.order(SetOrder::Protect(3, Protection::None));
    assert_eq!(site.ids(), [2]);
}

#[test]
fn both_levels_block_repair() {
    let mut site = protected(Policy { repair_after: Some(MINUTE), ..of(3) });
    site.sick.extend([1, 2, 3]);
    site.settle();
    site.pass(Period::seconds(59));
    assert_eq!(site.ids(), [1, 2, 3]);
    site.pass(Period::days(1));
    assert_eq!(site.ids(), [2, 3, 4]);
}

#[test]
fn only_set_actions_blocks_what_is_set_wide_and_nothing_blocks_an_action_by_name() {
    let mut site = protected(of(3));
    site.change_model();
    for action in [Action::Upgrade, Action::Reimage, Action::Deallocate, Action::Start] {
        let before = site.set().instances[&3].clone();
        let done = site.order(SetOrder::Act(action, Vec::new()));
        assert_eq!((done.affected, done.protected), (vec![1, 2], vec![3]), "{action:?}");
        assert_eq!(site.set().instances[&3], before);
        assert_eq!(site.order(SetOrder::Act(action, vec![3])).affected, [3]);
        assert_eq!(site.set().instances[&3].wanted(), site.set().instances[&1].wanted());
    }
    for upgrade in [Upgrade::Automatic, Upgrade::Rolling] {
        let mut site = protected(Policy { upgrade, ..of(3) });
        site.change_model();
        site.settle();
        assert_eq!(site.upgraded(), [1, 2]);
    }
}

#[test]
fn nothing_blocks_removal_by_name_or_deleting_the_set_and_ids_outlive_it() {
    let mut site = protected(of(3));
    site.order(SetOrder::Remove(2));
    site.order(SetOrder::Remove(3));
    assert_eq!((site.ids(), site.set().capacity), (vec![1], 1));

    let mut site = protected(of(3));
    site.generation += 1;
    site.send(Command::Delete { generation: site.generation }, false).unwrap();
    site.settle();
    assert!(site.sets.get(&name()).is_none());
    // A node that has yet to hear of the deletion cannot bring it back.
    let stale = Command::Define { generation: 1, spec: spec(of(3)).into(), salt: Hash::default() };
    assert!(site.send(stale, true).is_err());
    site.define(spec(of(1)));
    site.settle();
    assert_eq!(site.ids(), [4]);
    site.sets.skip_ids();
    site.order(SetOrder::Scale(2));
    assert_eq!(site.ids(), [4, 100_005]);
}

#[test]
fn only_a_changed_capacity_undoes_scale() {
    let mut site = Site::new(of(2));
    site.order(SetOrder::Scale(5));
    site.define(spec(Policy { terminate_notice: Some(MINUTE), ..of(2) }));
    assert_eq!(site.set().capacity, 5);
    site.define(spec(of(3)));
    assert_eq!(site.set().capacity, 3);
}

#[test]
fn a_deadline_is_kept_through_a_takeover_a_new_notice_period_and_a_wrong_clock() {
    let noticed = || {
        let mut site = Site::new(Policy { terminate_notice: Some(Period::minutes(5)), ..of(1) });
        site.order(SetOrder::Scale(0));
        site.pass(Period::minutes(3));
        site
    };
    let goes_after = |mut site: Site, wait: Period| {
        site.settle();
        site.pass(Period(wait.0 - 1));
        assert_eq!(site.ids(), [1]);
        site.pass(Period(1));
        assert!(site.ids().is_empty());
    };
    let mut site = noticed();
    site.planner = Planner::default();
    site.define(spec(Policy { terminate_notice: Some(Period::days(1)), ..of(1) }));
    assert!(site.send(Command::Order(SetOrder::Protect(1, Protection::ScaleIn)), false).is_err());
    goes_after(site, Period::minutes(2));

    let mut site = noticed();
    site.now.wall = site.now.wall + Period::days(1);
    goes_after(site, Period::minutes(2));

    let mut site = noticed();
    (site.planner, site.now.wall) = (Planner::default(), WallTime(0));
    goes_after(site, Period::minutes(5));
}

#[test]
fn a_rolling_upgrade_takes_a_fifth_at_a_time_zone_by_zone_and_waits_for_health() {
    let rolling = Rolling { pause: Some(MINUTE), ..Rolling::default() };
    let zones = ["1", "2"].map(str::to_owned).into();
    let mut site = Site::new(Policy { upgrade: Upgrade::Rolling, rolling, zones, ..of(10) });
    site.change_model();
    assert!(site.control());
    site.now.steady = site.now.steady + Period::days(1);
    assert!(!site.control());
    site.settle();
    assert_eq!(site.upgraded(), [1, 3]);
    for expected in [&[1, 3, 5, 7][..], &[1, 3, 5, 7, 9], &[1, 2, 3, 4, 5, 7, 9]] {
        site.pass(MINUTE);
        assert_eq!(site.upgraded(), expected);
    }
}

#[test]
fn a_bad_model_halts_after_one_batch_and_a_good_one_mends_it() {
    let mut site = Site::new(Policy { upgrade: Upgrade::Rolling, ..of(4) });
    site.bad_model = Some(2);
    site.change_model();
    site.pass(Period::days(1));
    assert!(site.set().halted.is_some() && site.upgraded() == [1]);
    site.change_model();
    site.settle();
    assert!(site.set().halted.is_none() && site.upgraded() == [1, 2, 3, 4]);
}

#[test]
fn an_upgrade_waits_while_too_much_of_the_set_is_unhealthy() {
    let mut site = protected(Policy { upgrade: Upgrade::Rolling, ..of(3) });
    site.sick.insert(3);
    site.settle();
    site.change_model();
    site.settle();
    assert!(site.upgraded().is_empty());
    site.sick.clear();
    site.settle();
    assert_eq!(site.upgraded(), [1, 2]);
}

#[test]
fn repair_takes_a_twentieth_at_once_honours_the_notice_and_gives_up_on_failing_replacements() {
    for (capacity, at_once) in [(19, 1), (60, 3)] {
        let mut site =
            Site::new(Policy { repair_after: Some(MINUTE), terminate_notice: Some(MINUTE), ..of(capacity) });
        site.sick.extend(1..=10);
        site.settle();
        site.pass(MINUTE);
        assert_eq!(site.ids().len(), capacity as usize + at_once);
    }
    let mut site = Site::new(Policy { repair_after: Some(MINUTE), ..of(2) });
    site.bad_model = Some(1);
    (0..20).for_each(|_| site.pass(MINUTE));
    assert!(site.set().repairs_are_suspended());
    assert_eq!(site.ids(), [2, 6]);
    site.order(SetOrder::Resume);
    site.pass(MINUTE);
    assert_ne!(site.ids(), [2, 6]);
}

#[test]
fn an_absent_nodes_instances_are_replaced_within_bounds_and_count_again_when_it_returns() {
    let mut site = Site::new(of(6));
    site.hosts[0].present = false;
    site.settle();
    site.pass(Period::seconds(59));
    assert_eq!(site.ids().len(), 6);
    site.pass(Period::seconds(1));
    assert_eq!(site.ids().len(), 8);
    site.hosts.push(Host { name: Name::fixed("d"), zone: None, present: true });
    for host in [1, 2] {
        site.hosts[host].present = false;
        site.settle();
        site.pass(Period::days(1));
    }
    assert_eq!(site.ids().len(), 12);
    site.hosts.iter_mut().for_each(|host| host.present = true);
    site.settle();
    assert_eq!(site.ids().len(), 6);

    let left = site.hosts.remove(0).name;
    site.settle();
    assert!(
        site.ids().len() == 6 && site.set().counted().all(|(_, it)| it.place.node.as_ref() != Some(&left))
    );
}

#[test]
fn a_node_with_a_zone_hosts_only_that_zone_and_a_replacement_keeps_what_was_its_own() {
    let mut site = Site::new(Policy { mode: Mode::Flexible, repair_after: Some(MINUTE), ..of(0) });
    for (host, zone) in site.hosts.iter_mut().zip(["1", "2", "2"]) {
        host.zone = Some(zone.to_owned());
    }
    let own =
        Own { image: "worker:2".parse().ok(), params: [("size".to_owned(), "large".to_owned())].into() };
    site.order(SetOrder::Add { zone: Some("1".to_owned()), own: own.clone() });
    site.order(SetOrder::Add { zone: Some("9".to_owned()), own: Own::default() });
    site.order(SetOrder::Scale(3));
    site.sick.insert(1);
    site.settle();
    site.pass(MINUTE);
    let nodes: Vec<_> =
        site.set().counted().map(|(id, it)| (id, it.place.node.as_ref().map(Name::as_str))).collect();
    assert_eq!(nodes, [(2, None), (3, Some("b")), (4, Some("a"))]);
    assert_eq!(site.set().instances[&4].own, own);
}

#[test]
fn a_hubs_order_is_applied_once_and_an_old_controllers_moves_never() {
    let mut site = Site::new(Policy { mode: Mode::Flexible, ..of(0) });
    let relay = |serial, order| {
        Command::Relay(PublicKey([1; 32]), RemoteOrder { serial, set: name(), generation: 1, order })
    };
    for serial in [1, 1, 2, 1, 2] {
        site.send(relay(serial, SetOrder::Add { zone: None, own: Own::default() }), false).unwrap();
    }
    site.define(spec(Policy { mode: Mode::Flexible, ..of(2) }));
    site.send(relay(3, SetOrder::Scale(9)), false).unwrap();
    site.settle();
    assert!(site.send(Command::Moves(vec![Move::Forget(1)]), false).is_err());
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn a_hold_protects_until_its_node_lets_go_or_stays_away() {
    let mut site = Site::new(of(2));
    for (id, node) in [(1, "a"), (2, "c")] {
        let hold = Command::Hold { id, node: Name::fixed(node), reason: HoldReason::Assignment, on: true };
        site.send(hold, false).unwrap();
    }
    site.hosts[2].present = false;
    site.order(SetOrder::Scale(0));
    assert_eq!(site.ids(), [1, 2]);
    site.pass(MINUTE);
    assert_eq!(site.ids(), [1]);
    site.send(
        Command::Hold { id: 1, node: Name::fixed("a"), reason: HoldReason::Assignment, on: false },
        false,
    )
    .unwrap();
    site.settle();
    assert!(site.ids().is_empty());
}
