//! A new ext4 filesystem on a loop device, which counts all that is written to it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{major, minor, syncfs};
use tempfile::TempDir;

use crate::node::folder;
use crate::peer::administer;

/// The image is sparse. Restate sets aside far more than it writes.
const SIZE: &str = "4G";
const SECTOR_BYTES: u64 = 512;

pub struct Card(TempDir);

impl Card {
    pub fn new() -> Self {
        let card = Self(folder());
        let [image, path] = [card.0.path().join("image"), card.path()].map(|it| it.display().to_string());
        // Or the kernel would finish the formatting while we count.
        administer("mkfs.ext4", &["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", &image, SIZE]);
        administer("mount", &["--mkdir", "-o", "loop", &image, &path]);
        card
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("card")
    }

    /// With the filesystem's own journal and metadata, and what was still waiting in the page cache.
    pub fn written_bytes(&self) -> u64 {
        let root = File::open(self.path()).unwrap();
        syncfs(&root).unwrap();
        let device = root.metadata().unwrap().dev();
        let counts = fs::read_to_string(format!("/sys/dev/block/{}:{}/stat", major(device), minor(device)));
        counts.unwrap().split_whitespace().nth(6).unwrap().parse::<u64>().unwrap() * SECTOR_BYTES
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        administer("umount", &["--lazy", self.path().to_str().unwrap()]);
    }
}
