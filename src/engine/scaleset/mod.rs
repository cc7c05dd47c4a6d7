//! Scale sets: the state that a site's nodes share, and the decisions of each set's controller.

pub mod autoscale;
mod command;
pub mod events;
mod orders;
mod placement;
mod planner;
pub mod records;
pub mod scale_in;
mod state;
mod upgrade;
pub mod view;

pub use self::command::{Command, Done, Move, Report, Sets};
pub use self::placement::{Host, Place};
pub use self::planner::{Plan, Planner};
pub use self::state::{Cause, Goal, Health, HoldReason, Instance, Made, Notice, Operation, Set, Spec};
