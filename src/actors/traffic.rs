//! The IP bytes that each peer's connections have carried since the agent started.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::engine::effect::PeerId;
use crate::link::Connection;
use crate::model::name::Name;

#[derive(Default)]
struct Account {
    closed_bytes: u64,
    open: BTreeMap<PeerId, Connection>,
}

#[derive(Default)]
pub struct Traffic(Mutex<BTreeMap<Name, Account>>);

impl Traffic {
    fn accounts(&self) -> MutexGuard<'_, BTreeMap<Name, Account>> {
        self.0.lock().expect("no thread panics while it counts")
    }

    pub fn open(&self, peer: &Name, id: PeerId, connection: &Connection) {
        self.accounts().entry(peer.clone()).or_default().open.insert(id, connection.clone());
    }

    pub fn close(&self, peer: &Name, id: PeerId) {
        if let Some(account) = self.accounts().get_mut(peer) {
            account.closed_bytes += account.open.remove(&id).map_or(0, |connection| connection.ip_bytes());
        }
    }

    pub fn bytes(&self, peer: &Name) -> Option<u64> {
        let accounts = self.accounts();
        let Account { closed_bytes, open } = accounts.get(peer)?;
        Some(closed_bytes + open.values().map(Connection::ip_bytes).sum::<u64>())
    }
}
