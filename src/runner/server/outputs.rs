//! The `key=value` lines that a job leaves for later steps.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::mask::Mask;
use crate::model::definition::Values;
use crate::model::limits::OUTPUTS_BYTES;
use crate::runner::remove_tree;

/// Reads the file, if the job made one, and removes it.
pub fn collect(path: &Path, mask: &Mask) -> Result<Values, String> {
    // Whatever the job put there, opening it must not block or lead elsewhere.
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(Values::new());
    }
    remove(path);
    let Some(file) = opened.ok().filter(|file| file.metadata().is_ok_and(|file| file.is_file())) else {
        return Err("OUTSTATION_OUTPUT is not a plain, readable file; write key=value lines to it".into());
    };
    let mut bytes = Vec::new();
    file.take(OUTPUTS_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| format!("cannot read OUTSTATION_OUTPUT: {error}"))?;
    // Masking must not shorten what was cut off into something that passes.
    parse(&if bytes.len() > OUTPUTS_BYTES { bytes } else { mask.bytes(&bytes) })
}

pub fn remove(path: &Path) {
    // What stays is tried again when the next runner starts.
    let _ = fs::remove_file(path).or_else(|_| remove_tree(path));
}

fn parse(bytes: &[u8]) -> Result<Values, String> {
    if bytes.len() > OUTPUTS_BYTES {
        return Err(format!(
            "OUTSTATION_OUTPUT holds more than {OUTPUTS_BYTES} bytes; put large values in a file"
        ));
    }
    let text = str::from_utf8(bytes).map_err(|_| "OUTSTATION_OUTPUT is not UTF-8 text")?;
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines
        .filter(|(line, _)| !line.trim().is_empty())
        .map(|(line, number)| match line.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() && !line.contains('\0') => {
                Ok((key.trim().to_owned(), value.to_owned()))
            }
            _ => Err(format!("line {number} of OUTSTATION_OUTPUT is not key=value")),
        })
        .collect()
}
