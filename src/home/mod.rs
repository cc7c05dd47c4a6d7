//! A node's data folder: its keys, its grant, its settings and its lock. proto/storage.md lists what is in it.

mod aside;
mod backup;
mod config;
mod identity;
mod incoming;
mod lock;
mod passes;
mod usage;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

pub use self::aside::Aside;
pub use self::backup::verify_backup;
pub use self::config::{Address, Artifacts, Config, Metered, Uplink};
pub use self::identity::Keys;
pub use self::incoming::Draft;
pub use self::lock::{Lock, Locked};
pub use self::passes::{Pass, Passes, Purpose};
pub use self::usage::{Clocks, Usage};

const CERTIFICATE: &str = "https.pem";
/// The mode bit of folders such as /tmp.
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn new(path: PathBuf) -> Self {
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// Where the peers that dialled in were last seen.
    pub fn remotes(&self) -> PathBuf {
        self.0.join("remotes")
    }

    pub fn jobs(&self) -> crate::runner::Folder {
        crate::runner::Folder::new(self.0.clone())
    }

    /// Creates the folder, or takes an existing one, for its owner alone.
    pub fn create(&self) -> anyhow::Result<()> {
        let shared = self.0.metadata().is_ok_and(|folder| folder.permissions().mode() & STICKY != 0);
        anyhow::ensure!(!shared, "{} is shared with other users; name a new folder in it", self.0.display());
        let private = || {
            fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            File::open(self.0.parent().unwrap_or(&self.0))?.sync_all()
        };
        private().with_context(|| format!("cannot create the data folder {}", self.0.display()))
    }

    /// The console's certificates and their key, and where they are. `make` is called if there are none.
    pub fn certificate(
        &self,
        make: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<(PathBuf, Vec<u8>)> {
        let path = self.0.join(CERTIFICATE);
        if !path.is_symlink() && !path.exists() {
            self.write(CERTIFICATE, make()?.as_bytes())?;
        }
        let pem = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok((path, pem))
    }

    /// Private, whole or not there at all, and durable.
    pub fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            draft.write_all(bytes)?;
            draft.as_file().sync_data()?;
            draft.persist(self.0.join(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.0.join(name).display()))
    }
}
