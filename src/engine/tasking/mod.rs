//! Runs: expanding them, folding what is ordered and reported, and deciding what starts next.

mod agenda;
mod answers;
mod dispatch;
mod expand;
mod facts;
mod graph;
mod hold;
mod judge;
mod live;
mod outputs;
mod owner;
mod queue;
mod recipe;
mod requests;
mod rollout;
mod run;
mod runs;
mod schedule;
mod slice;
mod starting;
mod state;
mod submit;
mod waits;

pub use self::facts::{Facts, Filed, Slot, Source};
pub use self::hold::{Hold, Holds};
pub use self::live::Live;
pub use self::recipe::{Recipe, StepRule, resolve_params};
pub use self::rollout::{Verdict, WaveTally};
pub use self::run::{Run, Unready};
pub use self::runs::{Runs, Summary};
pub use self::schedule::Schedules;
pub use self::state::{RunState, State};
pub use self::submit::{Planned, RunRequest, Work};
