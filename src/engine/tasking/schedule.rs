//! Schedules. Each node fires them for the roots that it owns, so they need no link.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::hold::zone;
use super::submit::Work;
use crate::engine::clock::{ON_TIME, WALL_CLOCK_GLANCE, wake_for};
use crate::engine::{Known, Node, Refusal};
use crate::model::calendar::TIMEZONE_PROPERTY;
use crate::model::definition::{Definition, Missed, Schedule};
use crate::model::edit::{Namespace, Subject};
use crate::model::entry::{Note, Timetable};
use crate::model::grant::Seat;
use crate::model::id::{Hash, RunId};
use crate::model::name::Name;
use crate::model::plan::Source;
use crate::model::time::{Now, Period, SteadyTime, WallTime};

/// `missed: all` makes up no more runs than this, and lets no more wait on one root.
const RUNS_MADE_UP: usize = 100;
/// Listing the duties reads the whole inventory and each duty's workflow, so while edits or blobs stream in, each
/// listing is followed by a pause of one millisecond for this many targets, and for this many duties.
const TARGETS_PER_MILLISECOND: u64 = 100;
const DUTIES_PER_MILLISECOND: u64 = 4;

/// One schedule, for those of this node's roots that share a time zone.
#[derive(Clone)]
pub(super) struct Duty {
    timetable: Timetable,
    pub schedule: Schedule,
    zone: TimeZone,
    roots: Vec<u32>,
    next: Option<WallTime>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Schedules {
    /// The last time that each has dealt with, and when it did.
    fired: BTreeMap<Timetable, (WallTime, SteadyTime)>,
    failures: BTreeMap<Name, String>,
    /// Fetched ahead, so that the duties can fire offline.
    artifacts: BTreeSet<Hash>,
    #[serde(skip)]
    duties: Option<Vec<Duty>>,
    /// They are not listed again before this.
    #[serde(skip)]
    next_listing: SteadyTime,
    #[serde(skip)]
    wake: Option<SteadyTime>,
    /// When this agent first looked. Times before that were missed.
    #[serde(skip)]
    watching_since: Option<SteadyTime>,
}

impl Schedules {
    pub(in crate::engine) fn forget_timetables(&mut self) {
        self.duties = None;
    }

    pub(in crate::engine) fn note_fired(
        &mut self,
        timetable: Timetable,
        through: Option<WallTime>,
        now: SteadyTime,
    ) {
        match through {
            Some(through) => self.fired.insert(timetable, (through, now)),
            None => self.fired.remove(&timetable),
        };
    }

    pub(in crate::engine) fn wake(&self) -> Option<SteadyTime> {
        self.wake
    }

    pub(in crate::engine) fn artifacts(&self) -> impl Iterator<Item = Hash> {
        self.artifacts.iter().copied()
    }

    pub(in crate::engine) fn fired(&self) -> BTreeMap<Timetable, WallTime> {
        self.fired.iter().map(|(timetable, (through, _))| (timetable.clone(), *through)).collect()
    }

    pub(in crate::engine) fn failures(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.failures.iter()
    }
}

pub(super) fn duties(known: &Known, seat: &Seat) -> Vec<Duty> {
    let (me, scope, mut duties) = (&seat.name, seat.scope(), Vec::new());
    for (name, _) in known.catalog.list(Namespace::Schedule, &scope) {
        let Some(Definition::Schedule(schedule)) = known.defined(Namespace::Schedule, name) else { continue };
        let inventory = known.inventory();
        let targets: BTreeSet<u32> =
            match schedule.group.as_ref().and_then(|group| known.defined(Namespace::Group, group)) {
                Some(Definition::Group(group)) => inventory.members(&group),
                _ => {
                    let may_hold =
                        schedule.service.as_ref().and_then(|it| known.site_of_service(it)).as_ref()
                            == Some(&seat.site);
                    let targets = schedule.target.iter().chain(may_hold.then_some(me));
                    targets.filter_map(|target| inventory.find(target.as_str())).collect()
                }
            };
        let mut by_zone: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for root in inventory.outermost(&targets).into_iter().filter(|root| inventory.get(*root).owner == *me)
        {
            let zone = inventory
                .property(root, TIMEZONE_PROPERTY)
                .or_else(|| known.node_property(me, TIMEZONE_PROPERTY));
            by_zone.entry(zone.unwrap_or_default()).or_default().push(root);
        }
        duties.extend(by_zone.into_iter().filter_map(|(zone_name, roots)| {
            let timetable = Timetable {
                schedule: name.clone(),
                cron: schedule.cron.to_string(),
                zone: zone_name.to_owned(),
            };
            Some(Duty { timetable, schedule: schedule.clone(), zone: zone(zone_name)?, roots, next: None })
        }));
    }
    duties
}

impl Duty {
    /// The latest time that has fallen due, and the times to fire for, oldest first. Only time that has really
    /// passed is made up, so a clock that steps forward causes no burst.
    fn due(
        &self,
        (through, dealt): (WallTime, SteadyTime),
        watched: Period,
        now: Now,
    ) -> Option<(WallTime, Vec<WallTime>)> {
        let (cron, zone) = (&self.schedule.cron, &self.zone);
        let first = self.next.filter(|next| *next <= now.wall)?;
        let only_one = cron.after(first, zone).is_none_or(|second| second > now.wall);
        let latest = if only_one { first } else { cron.latest(now.wall, zone)? };
        let times = match self.schedule.missed {
            Missed::Skip if now.wall.since(latest) > watched.min(ON_TIME) => Vec::new(),
            Missed::Skip | Missed::Latest => vec![latest],
            Missed::All => {
                let oldest = through.max(WallTime(now.wall.0.saturating_sub(now.steady.since(dealt).0 + 1)));
                let earlier = |time: &WallTime| {
                    cron.latest(WallTime(time.0.saturating_sub(1)), zone).filter(|it| *it > oldest)
                };
                let mut times: Vec<_> =
                    std::iter::successors(Some(latest), earlier).take(RUNS_MADE_UP).collect();
                times.reverse();
                times
            }
        };
        Some((latest, times))
    }
}

impl Node {
    pub(in crate::engine) fn poll_schedules(&mut self) {
        let now = self.known.now;
        if self.schedules.duties.is_none() {
            let again = self.schedules.next_listing;
            self.schedules.wake = self.schedules.wake.into_iter().chain([again]).min();
        }
        if self.schedules.wake.is_none_or(|wake| wake > now.steady) {
            return;
        }
        let watched = now.steady.since(*self.schedules.watching_since.get_or_insert(now.steady));
        let mut duties = self.schedules.duties.take().unwrap_or_else(|| self.list_duties());
        let held = self.known.clock.is_wrong(now) || self.known.hindrance(None).is_some();
        for duty in duties.iter_mut().filter(|_| !held) {
            self.attend_duty(duty, watched);
        }
        let wakes = duties.iter().filter_map(|duty| {
            if held { Some(now.steady + WALL_CLOCK_GLANCE) } else { Some(wake_for(duty.next?, now)) }
        });
        self.schedules.wake = wakes.min();
        self.schedules.duties = Some(duties);
    }

    fn list_duties(&mut self) -> Vec<Duty> {
        let duties = duties(&self.known, &self.known.me.seat);
        let scope = self.known.me.seat.scope();
        let work: BTreeSet<&Name> = duties.iter().map(|duty| &duty.schedule.workflow).collect();
        let needed = work.into_iter().flat_map(|name| self.artifacts_of(name, &scope));
        let artifacts: BTreeSet<Hash> = needed.map(|(content, _)| content).collect();
        self.known.artifacts.review |= artifacts != self.schedules.artifacts;
        self.schedules.artifacts = artifacts;
        let targets = self.known.inventory.at_hand().map_or(0, |inventory| inventory.items().len() as u64);
        let pause = Period(targets / TARGETS_PER_MILLISECOND + duties.len() as u64 / DUTIES_PER_MILLISECOND);
        self.schedules.next_listing = self.known.now.steady + pause;
        // A schedule that comes back later must not make up the time in which it did not exist.
        let current: BTreeSet<&Timetable> = duties.iter().map(|duty| &duty.timetable).collect();
        let gone = self.schedules.fired.keys().filter(|timetable| !current.contains(timetable));
        for timetable in gone.cloned().collect::<Vec<_>>() {
            self.schedules.failures.remove(&timetable.schedule);
            self.note(Note::Fired { timetable, through: None });
        }
        duties
    }

    fn attend_duty(&mut self, duty: &mut Duty, watched: Period) {
        let (now, timetable) = (self.known.now, duty.timetable.clone());
        let fired = self
            .schedules
            .fired
            .get(&timetable)
            .copied()
            .filter(|(through, _)| *through <= now.wall + ON_TIME);
        let Some(fired) = fired else {
            duty.next = duty.schedule.cron.after(now.wall, &duty.zone);
            return self.note(Note::Fired { timetable, through: Some(now.wall) });
        };
        duty.next = duty.next.or_else(|| duty.schedule.cron.after(fired.0, &duty.zone));
        let Some((latest, times)) = duty.due(fired, watched, now) else { return };
        duty.next = duty.schedule.cron.after(latest, &duty.zone);
        let name = timetable.schedule.clone();
        self.note(Note::Fired { timetable, through: Some(latest) });
        let is_mine =
            duty.schedule.service.as_ref().is_none_or(|service| self.site.serving.contains(service));
        if is_mine
            && self
                .known
                .catalog
                .is_active(|| Subject::active(Namespace::Schedule, &name), &self.known.me.seat.scope())
        {
            match times.into_iter().try_for_each(|time| self.fire(duty, time)) {
                Ok(()) => self.schedules.failures.remove(&name),
                Err(refusal) => self.schedules.failures.insert(name, refusal.message),
            };
        }
    }

    /// The run's id follows from the time, so a clock that is set back cannot fire it twice.
    fn fire(&mut self, duty: &Duty, time: WallTime) -> Result<(), Refusal> {
        let nonce = Hash::for_purpose("outstation schedule", &(&duty.timetable, time)).prefix();
        let (schedule, source) = (&duty.schedule, Source::Schedule(duty.timetable.schedule.clone()));
        // A root that is held, or slower than its schedule, must not gather runs without end.
        let mut waiting: BTreeMap<&Name, usize> = BTreeMap::new();
        for live in self
            .runs
            .loaded()
            .filter_map(|run| run.live.as_ref().ok())
            .filter(|live| live.plan.header.source == source)
        {
            for (root, _) in
                live.plan.roots.iter().zip(&live.roots).filter(|(_, it)| it.tally.open > 0 && !it.begun)
            {
                *waiting.entry(&live.plan.targets[root.target as usize].name).or_default() += 1;
            }
        }
        let room = if schedule.missed == Missed::All { RUNS_MADE_UP } else { 1 };
        let has_room = |root: &u32| {
            waiting.get(&self.known.inventory().get(*root).name).is_none_or(|count| *count < room)
        };
        let roots: Vec<u32> = duty.roots.iter().copied().filter(has_room).collect();
        if roots.is_empty() || self.runs.contains(RunId::derive(&self.known.me.key, &nonce)) {
            return Ok(());
        }
        let planned = self.plan(
            Work::Named(schedule.workflow.clone()),
            &roots,
            schedule.group.clone(),
            schedule.params.clone(),
            source,
        )?;
        self.submit(planned, nonce)?;
        Ok(())
    }
}
