//! Ids, definitions and records: plain data that every other part shares.

pub mod allowance;
pub mod artifact;
pub mod bundle;
pub mod calendar;
pub mod codec;
pub mod definition;
pub mod edit;
pub mod entry;
pub mod fault;
pub mod floor;
pub mod frame;
pub mod grant;
pub mod id;
pub mod job;
pub mod limits;
pub mod marks;
pub mod name;
pub mod plan;
pub mod record;
pub mod service;
pub mod site;
pub mod stream;
pub mod time;
pub mod token;
pub mod uplink;
pub mod work;
