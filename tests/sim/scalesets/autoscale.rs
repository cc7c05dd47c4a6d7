//! Metrics, the cooldown, and schedules.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use outstation::engine::scaleset::Plan;
use outstation::engine::scaleset::autoscale::{Cooldown, Timetable, fire, wanted};
use outstation::model::definition::Missed;
use outstation::model::scaleset::{Autoscale, Resizing, Rule};

use super::*;

fn two_rules() -> Autoscale {
    let rule =
        |by: u32| Rule { above: Some(70.0), below: Some(50.0), by: by.try_into().ok(), ..Rule::default() };
    Autoscale { min: 1, max: 10, rules: vec![rule(1), rule(3)], ..Autoscale::default() }
}

#[test]
fn any_rule_scales_out_and_all_must_agree_to_scale_in() {
    let cases = [
        (5, [Some(80.0), Some(0.0)], 6),
        (5, [Some(80.0), Some(80.0)], 8),
        (9, [None, Some(80.0)], 10),
        (5, [Some(10.0), Some(10.0)], 4),
        (5, [Some(10.0), Some(60.0)], 5),
        (5, [Some(10.0), None], 5),
        (1, [Some(0.0), Some(0.0)], 1),
        // One instance would carry 80, and ask for the other back.
        (2, [Some(40.0), Some(0.0)], 2),
    ];
    for (capacity, readings, expected) in cases {
        assert_eq!(wanted(&two_rules(), capacity, &readings), expected, "{capacity} with {readings:?}");
    }
}

#[test]
fn a_cooldown_survives_a_takeover_and_ignores_a_clock_that_steps() {
    let (mut site, mut cooldown) = (Site::new(of(1)), Cooldown::default());
    assert!(cooldown.is_over(&two_rules(), site.set(), site.now));
    site.order(SetOrder::Scale(2));
    site.pass(Period::minutes(4));
    assert!(!cooldown.is_over(&two_rules(), site.set(), site.now));
    site.now.wall = site.now.wall + Period::days(1);
    assert!(!cooldown.is_over(&two_rules(), site.set(), site.now));
    site.pass(Period::minutes(1));
    assert!(cooldown.is_over(&two_rules(), site.set(), site.now));
}

#[test]
fn a_schedule_fires_once_and_the_latest_that_was_missed_wins() {
    let timetable = |name, cron: &str, capacity| {
        let resizing = Resizing {
            cron: cron.parse().unwrap(),
            scaleset: super::name(),
            capacity,
            missed: Missed::Latest,
        };
        (Name::fixed(name), Timetable { resizing, zone: TimeZone::UTC, active: true })
    };
    let timetables = BTreeMap::from([timetable("open", "0 9 * * *", 5), timetable("close", "0 18 * * *", 2)]);
    // It is eight in the morning.
    let mut site = Site::new(of(1));
    let after = |site: &mut Site, hours: u64| {
        site.pass(Period::minutes(hours * 60));
        let mut plan = Plan::default();
        fire(site.set(), &timetables, site.now, WallTime(0), &mut plan);
        site.send(Command::Moves(plan.moves), true).unwrap();
        site.set().capacity
    };
    assert_eq!([0, 1].map(|hours| after(&mut site, hours)), [1, 5]);
    site.order(SetOrder::Scale(7));
    assert_eq!([1, 24, 33].map(|hours| after(&mut site, hours)), [7, 5, 2]);
}
