//! One job's output, kept within its cap.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::model::job::Job;
use crate::model::limits::TAIL_BYTES;
use crate::runner::folder::{Folder, create_private};
use crate::runner::protocol::AFTER_CUT_BYTES;

const ROLL_LINE: &str = "[outstation: earlier output is in previous.log]\n";

pub struct Log {
    path: PathBuf,
    /// For a job that has no end to wait for: where a full file goes.
    previous: Option<PathBuf>,
    file: Option<File>,
    cap_bytes: u64,
    printed_bytes: u64,
    /// How much of the start is in the file. Once it falls behind, by the cap or a failed write, it stays behind
    /// until the log rolls.
    written_bytes: u64,
    latest: VecDeque<u8>,
}

impl Log {
    pub fn of(job: &Job, folder: &Folder, cap_bytes: u64) -> Self {
        let is_endless = job.id.run.is_standing() && job.timeout.is_none();
        let previous = is_endless.then(|| folder.previous_log(job.id.run));
        Self { previous, ..Self::new(folder.log(job.id), cap_bytes) }
    }

    fn new(path: PathBuf, cap_bytes: u64) -> Self {
        let (previous, file, printed_bytes, written_bytes, latest) = Default::default();
        Self { path, previous, file, cap_bytes, printed_bytes, written_bytes, latest }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        if self.written_bytes == self.printed_bytes && !bytes.is_empty() {
            let offset = self.written_bytes;
            let fitting = (self.cap_bytes - offset).min(bytes.len() as u64);
            if self.file().and_then(|file| file.write_all_at(&bytes[..fitting as usize], offset)).is_ok() {
                self.written_bytes += fitting;
            }
        }
        self.printed_bytes += bytes.len() as u64;

        let room = TAIL_BYTES.max(self.after_cut_bytes() as usize);
        let kept = last(bytes, room);
        self.latest.drain(..(self.latest.len() + kept.len()).saturating_sub(room));
        self.latest.extend(kept);
        if self.written_bytes < self.printed_bytes
            && let Some(previous) = self.previous.clone()
        {
            let draft = self.path.with_extension("new");
            let _ = self.roll(&draft, &previous).inspect_err(|_| drop(fs::remove_file(&draft)));
        }
    }

    /// Goes on in a new file, which begins with the latest output. On a full disk both old files stay as they are.
    fn roll(&mut self, draft: &Path, previous: &Path) -> io::Result<()> {
        let (file, kept_bytes) = (create_private(draft)?, self.after_cut_bytes() as usize);
        let start = [ROLL_LINE.as_bytes(), last(self.latest.make_contiguous(), kept_bytes)].concat();
        let start = last(&start, self.cap_bytes as usize);
        file.write_all_at(start, 0)?;
        // Someone may have removed it.
        let _ = fs::rename(&self.path, previous);
        fs::rename(draft, &self.path)?;
        (self.file, self.printed_bytes, self.written_bytes) =
            (Some(file), start.len() as u64, start.len() as u64);
        Ok(())
    }

    /// Completes the file, and returns the end of the output as text.
    pub fn finish(mut self) -> String {
        let latest = Vec::from(std::mem::take(&mut self.latest));
        if self.written_bytes < self.printed_bytes {
            // A full disk costs the log, and never the result.
            let _ = self.write_ending(&latest);
        }
        // Replacement characters are longer than the bytes they replace, so the text is measured again.
        let text = String::from_utf8_lossy(last(&latest, TAIL_BYTES + 3));
        let start = (text.len().saturating_sub(TAIL_BYTES)..).find(|index| text.is_char_boundary(*index));
        text[start.unwrap_or(0)..].to_owned()
    }

    fn write_ending(&mut self, latest: &[u8]) -> io::Result<()> {
        let room = self.cap_bytes.saturating_sub(cut_line(self.printed_bytes).len() as u64);
        let tail = self.after_cut_bytes().min(room);
        let head = self.written_bytes.min(room - tail);
        let tail = tail.min(self.printed_bytes - head);
        let dropped = self.printed_bytes - head - tail;
        let cut = if dropped > 0 { cut_line(dropped) } else { String::new() };
        let ending = [cut.as_bytes(), last(latest, tail as usize)].concat();
        let file = self.file()?;
        file.write_all_at(&ending, head)?;
        file.set_len(head + ending.len() as u64)
    }

    fn after_cut_bytes(&self) -> u64 {
        AFTER_CUT_BYTES.min(self.cap_bytes / 2)
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => create_private(&self.path)?,
        };
        Ok(self.file.insert(file))
    }
}

fn cut_line(dropped_bytes: u64) -> String {
    format!("\n[outstation: {dropped_bytes} bytes dropped]\n")
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_byte_is_kept_or_counted(cap in 64..6000_usize, printed in "[a-zé]{1,6000}", piece in 1..5000_usize) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("run/job.log");
            let mut log = Log::new(path.clone(), cap as u64);
            printed.as_bytes().chunks(piece).for_each(|bytes| log.append(bytes));
            let tail = log.finish();
            prop_assert!(tail.len() <= TAIL_BYTES && printed.ends_with(tail.trim_start_matches(char::REPLACEMENT_CHARACTER)));
            prop_assert!(tail.len() + 3 >= TAIL_BYTES.min(printed.len()));

            let (kept, printed) = (std::fs::read(path).unwrap(), printed.as_bytes());
            prop_assert!(kept.len() <= cap);
            if printed.len() <= cap {
                prop_assert_eq!(kept, printed);
            } else {
                let parts: Vec<_> = kept.split(|byte| *byte == b'\n').collect();
                let dropped = printed.len() - parts[0].len() - parts[2].len();
                prop_assert!(printed.starts_with(parts[0]) && printed.ends_with(parts[2]));
                let cut = cut_line(dropped as u64);
                prop_assert_eq!(parts[1], cut.trim().as_bytes());
            }
        }
    }
}
