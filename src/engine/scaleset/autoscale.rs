//! Changing a set's capacity by its metrics, and by its schedules.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::tz::TimeZone;

use super::{Move, Plan, Set};
use crate::engine::clock::{ON_TIME, wake_for};
use crate::model::definition::Missed;
use crate::model::name::Name;
use crate::model::scaleset::{Autoscale, Resizing, Rule};
use crate::model::time::{Now, Period, SteadyTime, WallTime};

const COOLDOWN: Period = Period::minutes(5);

/// The capacity that these readings ask for. There is one for each rule, and `None` for a metric that failed.
pub fn wanted(autoscale: &Autoscale, capacity: u32, readings: &[Option<f64>]) -> u32 {
    let step = |rule: &Rule| rule.by.map_or(1, NonZeroU32::get);
    let rules = || autoscale.rules.iter().zip(readings.iter().copied());
    let exceeds = |rule: &Rule, value: f64| rule.above.is_some_and(|above| value > above);

    let high = rules().filter(|(rule, value)| value.is_some_and(|value| exceeds(rule, value)));
    if let Some(by) = high.map(|(rule, _)| step(rule)).max() {
        return capacity.saturating_add(by).min(autoscale.max).max(capacity);
    }
    let all_low =
        rules().all(|(rule, value)| value.is_some_and(|it| rule.below.is_none_or(|below| it < below)));
    let by = rules().filter(|(rule, _)| rule.below.is_some()).map(|(rule, _)| step(rule)).min();
    let Some(by) = by.filter(|_| all_low) else { return capacity };
    // The same load on fewer instances must not ask for them back.
    let would_flap = |fewer: u32| {
        let factor = f64::from(capacity) / f64::from(fewer.max(1));
        rules().any(|(rule, value)| value.is_some_and(|value| exceeds(rule, value * factor)))
    };
    (capacity.saturating_sub(by).max(autoscale.min)..capacity).find(|it| !would_flap(*it)).unwrap_or(capacity)
}

/// Turns the wall time of the last resize into a steady one, once.
#[derive(Default)]
pub struct Cooldown(Option<(WallTime, SteadyTime, Period)>);

impl Cooldown {
    pub fn is_over(&mut self, autoscale: &Autoscale, set: &Set, now: Now) -> bool {
        let Some(resized) = set.resized_at else { return true };
        self.0.take_if(|(noted, ..)| *noted != resized);
        let (_, seen, age) = *self.0.get_or_insert((resized, now.steady, now.wall.since(resized)));
        now.steady.since(seen).0.saturating_add(age.0) >= autoscale.cooldown.unwrap_or(COOLDOWN).0
    }
}

/// A schedule that names the set.
#[derive(Clone, Debug, PartialEq)]
pub struct Timetable {
    pub resizing: Resizing,
    pub zone: TimeZone,
    pub active: bool,
}

/// Adds the schedules that have fallen due, oldest first, so the latest has the last word.
/// Nothing fires while the clock is before `right_from`, and so known to be wrong.
pub fn fire(
    set: &Set,
    timetables: &BTreeMap<Name, Timetable>,
    now: Now,
    right_from: WallTime,
    plan: &mut Plan,
) {
    if now.wall < right_from {
        plan.has_come(wake_for(right_from, now), now);
        return;
    }
    let mut due = Vec::new();
    for (name, Timetable { resizing, zone, active }) in timetables {
        let through = set.fired.get(name).filter(|through| **through <= now.wall + ON_TIME);
        let Some(through) = through else {
            due.push((now.wall, name, None));
            continue;
        };
        match resizing.cron.after(*through, zone) {
            Some(next) if next > now.wall => _ = plan.has_come(wake_for(next, now), now),
            Some(next) => {
                let time = resizing.cron.latest(now.wall, zone).unwrap_or(next).max(next);
                let skipped = resizing.missed == Missed::Skip && now.wall.since(time) > ON_TIME;
                due.push((time, name, Some(resizing.capacity).filter(|_| *active && !skipped)));
            }
            None => {}
        }
    }
    due.sort();
    let fire = |(time, name, capacity): (_, &Name, _)| Move::Fire { schedule: name.clone(), time, capacity };
    plan.moves.extend(due.into_iter().map(fire));
    let gone = set.fired.keys().filter(|name| !timetables.contains_key(*name));
    plan.moves.extend(gone.cloned().map(Move::Unschedule));
}
