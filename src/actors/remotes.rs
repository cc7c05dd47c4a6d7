//! Where each peer that dialled in was last seen. After a restart they are knocked at, and so dial at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::Notify;

use crate::model::id::PublicKey;

/// The least time between writes.
const WRITE_PAUSE: Duration = Duration::from_millis(250);

pub struct Remotes {
    path: PathBuf,
    by_key: RefCell<BTreeMap<PublicKey, SocketAddr>>,
    unwritten: Notify,
}

impl Remotes {
    pub fn load(path: PathBuf) -> Self {
        let saved = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, by_key: RefCell::new(saved.unwrap_or_default()), unwritten: Notify::new() }
    }

    pub fn remember(&self, key: PublicKey, remote: SocketAddr) {
        if self.by_key.borrow_mut().insert(key, remote) != Some(remote) {
            self.unwritten.notify_one();
        }
    }

    pub fn except(&self, connected: impl Fn(PublicKey) -> bool) -> Vec<SocketAddr> {
        self.by_key.borrow().iter().filter(|(key, _)| !connected(**key)).map(|(_, remote)| *remote).collect()
    }

    /// Losing the file only makes peers take longer to notice a restart, so it is not synced.
    pub async fn keep_written(&self) {
        loop {
            self.unwritten.notified().await;
            let bytes = serde_json::to_vec(&*self.by_key.borrow()).unwrap_or_default();
            let draft = self.path.with_extension("new");
            if tokio::fs::write(&draft, bytes).await.is_ok() {
                let _ = tokio::fs::rename(&draft, &self.path).await;
            }
            tokio::time::sleep(WRITE_PAUSE).await;
        }
    }
}
