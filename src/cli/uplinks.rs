//! The table of uplinks in `status`.

use bytesize::ByteSize;
use jiff::Timestamp;

use super::output::{list, one_line, or_dash, say, table, word};
use crate::admin::views::Uplink;
use crate::model::allowance::Allowance;
use crate::model::time::WallTime;
use crate::runner::system::wall_clock;

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

fn until(time: Timestamp) -> String {
    WallTime::from(time).since(wall_clock()).roughly()
}

fn row(uplink: &Uplink) -> [String; 6] {
    let notes = [
        match uplink.allowance {
            Allowance::Everything => None,
            Allowance::NoArtifacts => Some("no artifacts".to_owned()),
            Allowance::NoBlobs => Some("records only".to_owned()),
        },
        uplink.next_contact.map(|time| format!("next contact in {}", until(time))),
        uplink.budget_renews.map(|time| format!("budget renews in {}", until(time))),
        uplink.problem.as_deref().map(one_line),
    ];
    [
        uplink.address.clone(),
        word(uplink.state).replace('_', " "),
        or_dash(uplink.transport),
        size(uplink.used_bytes),
        or_dash(uplink.budget_bytes.map(size)),
        list(notes.into_iter().flatten()),
    ]
}

pub fn show(uplinks: &[Uplink]) {
    if !uplinks.is_empty() {
        say("");
        table(["UPLINK", "STATE", "OVER", "USED", "BUDGET", "NOTES"], uplinks.iter().map(row));
    }
}
