//! Moves a large file to or from the agent, with a bar on a terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::bars;
use super::destination::Destination;
use super::failure::{Failure, Outcome};
use super::session::Session;
use crate::admin::messages::{self, CARGO_BYTES, Content};
use crate::engine::Refusal;

pub fn upload(session: &mut Session, path: &Path, limit_bytes: u64) -> Outcome {
    let unreadable = |error| Failure::bad_file("read", path, &error);
    let file = File::open(path).map_err(unreadable)?;
    let (stated, mut sent) = (file.metadata().map_err(unreadable)?.len(), 0);
    let bar = bars::bytes("Reading", stated);
    while stated.max(sent) <= limit_bytes {
        let mut bytes = Vec::new();
        sent += (&file).take(CARGO_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)? as u64;
        if bytes.is_empty() {
            return Ok(());
        }
        session.ask(messages::Upload { bytes: Content(bytes) })?;
        bar.set_position(sent);
    }
    let limit = bytesize::ByteSize(limit_bytes);
    Err(Failure::Usage(Refusal::new(format!("{} is larger than {limit}", path.display()))))
}

/// Of what the agent has opened.
pub fn download(session: &mut Session, mut destination: Destination, bytes: u64) -> Outcome {
    let bar = bars::bytes("Writing", bytes);
    loop {
        let Content(bytes) = session.ask(messages::Download {})?;
        if bytes.is_empty() {
            return Ok(destination.keep()?);
        }
        destination.write(&bytes)?;
        bar.inc(bytes.len() as u64);
    }
}
