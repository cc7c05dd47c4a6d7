//! Reads what this node's jobs have printed, a piece at a time.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use crate::model::job::JobId;
use crate::runner::Folder;

const PIECE_BYTES: u64 = 256 * 1024;

#[derive(Clone)]
pub struct Logs {
    folder: Folder,
}

impl Logs {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    /// Empty at the end, and for a job that has printed nothing.
    pub async fn read(&self, job: JobId, offset: u64) -> io::Result<Vec<u8>> {
        let path = self.folder.log(job);
        let read = move || {
            let mut bytes = Vec::new();
            let mut file = match std::fs::File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(bytes),
                opened => opened?,
            };
            file.seek(SeekFrom::Start(offset))?;
            file.take(PIECE_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        tokio::task::spawn_blocking(read).await?
    }
}
