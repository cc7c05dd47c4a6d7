//! Continues the steady clock across reboots, and judges whether the wall clock can be believed.

use serde::{Deserialize, Serialize};

use crate::model::entry::{Entry, Note};
use crate::model::id::BootId;
use crate::model::time::{Now, Period, SteadyTime, WallTime};

/// Time services step a clock back by this much in the ordinary way.
const SLACK: Period = Period::minutes(1);
/// A larger step forward may be a mistake that someone will undo.
const JUMP: Period = Period::minutes(60);
/// The time between two boots is known only from the wall clock. More than this is taken for a clock step.
const DOWNTIME: Period = Period::days(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    /// The latest start of an agent: its boot, the kernel's boot clock, and our steady clock.
    started: Option<(BootId, Period, SteadyTime)>,
    last: Now,
    highest: WallTime,
    before_jump: Option<Now>,
}

fn expected(anchor: Now, now: Now) -> WallTime {
    anchor.wall + now.steady.since(anchor.steady)
}

impl Clock {
    /// What the steady clock reads as an agent starts.
    pub fn steady_at_start(&self, boot: BootId, uptime: Period, wall: WallTime) -> SteadyTime {
        match self.started {
            Some((then_boot, then_uptime, then)) if then_boot == boot => {
                self.last.steady.max(then + Period(uptime.0.saturating_sub(then_uptime.0)))
            }
            _ => {
                self.last.steady
                    + Some(wall.since(self.last.wall)).filter(|gap| *gap <= DOWNTIME).unwrap_or_default()
            }
        }
    }

    pub(super) fn note_start(&mut self, boot: BootId, uptime: Period) {
        self.started = Some((boot, uptime, self.last.steady));
    }

    pub(super) fn started(&self) -> Option<(BootId, Period)> {
        self.started.map(|(boot, uptime, _)| (boot, uptime))
    }

    /// Takes in the time of a commit.
    pub(super) fn observe(&mut self, now: Now) {
        if self.jump_was_undone(now) {
            (self.highest, self.before_jump) = (now.wall, None);
        } else if now.wall > expected(self.last, now) + JUMP && !self.is_wrong(self.last) {
            self.before_jump = Some(self.last);
        }
        self.highest = self.highest.max(now.wall);
        self.last = now;
    }

    pub(super) fn trust(&mut self) {
        (self.highest, self.before_jump) = (self.last.wall, None);
    }

    /// For a reader of the journal that folds nothing else.
    pub fn replay(&mut self, entry: &Entry) {
        match entry {
            Entry::Clock(now) => self.observe(*now),
            Entry::Note(Note::Started { boot, uptime }) => self.note_start(*boot, *uptime),
            Entry::Note(Note::ClockTrusted) => self.trust(),
            _ => {}
        }
    }

    fn jump_was_undone(&self, now: Now) -> bool {
        self.before_jump.is_some_and(|anchor| expected(anchor, now).0.abs_diff(now.wall.0) < JUMP.0 / 2)
    }

    /// Whether the wall clock reads earlier than a time that this node has already recorded.
    pub fn is_wrong(&self, now: Now) -> bool {
        now.wall < WallTime::EARLIEST || (now.wall + SLACK < self.highest && !self.jump_was_undone(now))
    }

    /// When a clock that is wrong, and that nobody sets, has caught up.
    pub fn right_from(&self) -> WallTime {
        WallTime(self.highest.0.saturating_sub(SLACK.0)).max(WallTime::EARLIEST)
    }

    /// The time before which the wall clock is wrong.
    pub fn floor(&self) -> WallTime {
        self.highest.max(WallTime::EARLIEST)
    }
}

/// Whether the wall clock was set between two readings.
pub fn stepped(earlier: Now, later: Now) -> bool {
    expected(earlier, later).0.abs_diff(later.wall.0) > Period::seconds(1).0
}

/// Nothing announces that the wall clock was set, so a wait for a time of day looks again this often.
pub const WALL_CLOCK_GLANCE: Period = Period::seconds(30);

/// Any later than this, and a schedule's time counts as missed.
pub const ON_TIME: Period = Period::minutes(1);

/// When to wake for a time of day.
pub fn wake_for(time: WallTime, now: Now) -> SteadyTime {
    now.steady + time.since(now.wall).clamp(Period(1), WALL_CLOCK_GLANCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: u64 = WallTime::EARLIEST.0 + Period::days(400).0;
    const YEAR: u64 = Period::days(365).0;

    fn at(wall: u64, steady: u64) -> Now {
        Now { wall: WallTime(wall), steady: SteadyTime(steady) }
    }

    #[test]
    fn a_clock_set_back_stays_wrong_however_much_is_recorded_under_it() {
        let mut clock = Clock::default();
        clock.observe(at(TODAY, 0));
        clock.observe(at(TODAY - YEAR, 10));
        assert!(clock.is_wrong(at(TODAY - YEAR + 10, 20)));
        assert!(!clock.is_wrong(at(TODAY + 20, 20)));
    }

    #[test]
    fn undoing_a_step_forward_is_not_wrong() {
        let mut clock = Clock::default();
        clock.observe(at(TODAY, 0));
        clock.observe(at(TODAY + YEAR, 10));
        assert!(clock.is_wrong(at(TODAY + YEAR / 2, 20)));
        assert!(!clock.is_wrong(at(TODAY + 20, 20)));
    }

    #[test]
    fn downtime_counts_unless_the_clock_stepped() {
        let mut clock = Clock::default();
        clock.observe(at(TODAY, 500));
        clock.note_start(BootId::default(), Period(9000));
        let other = BootId(uuid::Uuid::from_u128(1));
        assert_eq!(clock.steady_at_start(BootId::default(), Period(9100), WallTime(0)), SteadyTime(600));
        assert_eq!(clock.steady_at_start(other, Period(5), WallTime(TODAY + 7000)), SteadyTime(7500));
        assert_eq!(clock.steady_at_start(other, Period(5), WallTime(TODAY + YEAR)), SteadyTime(500));
    }
}
