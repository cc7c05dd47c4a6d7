//! One job's output, kept within its cap.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::model::limits::TAIL_BYTES;
use crate::runner::folder::create_private;
use crate::runner::protocol::AFTER_CUT_BYTES;

pub struct Log {
    path: PathBuf,
    file: Option<File>,
    cap_bytes: u64,
    printed_bytes: u64,
    /// How much of the start is in the file. Once it falls behind, by the cap or a failed write, it stays behind.
    written_bytes: u64,
    latest: VecDeque<u8>,
}

impl Log {
    pub fn new(path: PathBuf, cap_bytes: u64) -> Self {
        Self { path, file: None, cap_bytes, printed_bytes: 0, written_bytes: 0, latest: VecDeque::new() }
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
