//! Peers that misbehave towards this test's own agents.

mod strangers;
mod thief;

use std::time::Duration;

use crate::harness::{Node, Process};

const MIB: u64 = 1 << 20;

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(40), future).await.expect("it happens in time")
}

/// An agent as it was before the assault.
struct Before(Process, u64);

impl Before {
    fn of(node: &Node) -> Self {
        Self(node.agent(), node.agent().peak_memory_bytes())
    }

    #[track_caller]
    fn assert_unharmed(&self, node: &Node, growth_bytes: u64) {
        let log = node.log();
        assert!(self.0.is_alive() && !log.contains("panicked") && !log.contains("restarting"), "{log}");
        let grown = self.0.peak_memory_bytes() - self.1;
        println!("{} grew by {} MiB", node.name, grown / MIB);
        assert!(grown < growth_bytes, "{} grew by {} MiB", node.name, grown / MIB);
    }
}
