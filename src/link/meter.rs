//! Counts the IP bytes that one route costs, in both directions.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

const UDP_HEADER_BYTES: u64 = 8;
/// With the timestamps that Linux adds by default.
const TCP_HEADER_BYTES: u64 = 32;

#[derive(Debug, Default)]
pub struct Meter {
    bytes: AtomicU64,
    alarm_bytes: AtomicU64,
    alarm: Notify,
}

impl Meter {
    pub fn add(&self, ip_bytes: u64) {
        if self.bytes.fetch_add(ip_bytes, SeqCst) + ip_bytes >= self.alarm_bytes.load(SeqCst) {
            self.alarm.notify_waiters();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    /// Waits until the count is at least this. For one waiter at a time.
    pub async fn reaches(&self, bytes: u64) {
        self.alarm_bytes.store(bytes, SeqCst);
        loop {
            let alarm = self.alarm.notified();
            if self.bytes() >= bytes {
                return;
            }
            alarm.await;
        }
    }
}

fn ip_header_bytes(remote: SocketAddr) -> u64 {
    if remote.ip().to_canonical().is_ipv4() { 20 } else { 40 }
}

pub fn udp_header_bytes(remote: SocketAddr) -> u64 {
    ip_header_bytes(remote) + UDP_HEADER_BYTES
}

pub fn tcp_header_bytes(remote: SocketAddr) -> u64 {
    ip_header_bytes(remote) + TCP_HEADER_BYTES
}
