//! `artifact push`, `get` and `list`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::json;

use super::bars;
use super::cargo::{download, upload};
use super::destination::Destination;
use super::failure::{Failure, Outcome};
use super::output::{or_dash, say, table};
use super::session::{Deadline, Session};
use crate::admin::messages;
use crate::engine::Refusal;
use crate::model::artifact::Label;
use crate::model::limits::ARTIFACT_BYTES;
use crate::model::time::Period;

/// Without `--timeout`, `get` gives up once no peer has been sending for this long.
const PATIENCE: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Artifact {
    /// Store a file under a name and a version. A version never changes
    Push {
        /// Such as firmware:2.1
        #[arg(value_name = "NAME:VERSION")]
        label: Label,
        /// The file to store
        file: PathBuf,
    },
    /// Write one to a file, fetching it from a peer if need be. The version `latest` is the one pushed last
    Get {
        /// Such as firmware:2.1
        #[arg(value_name = "NAME:VERSION")]
        label: Label,
        /// The file to write
        file: PathBuf,
        /// Exit with 4 if it has not arrived by then. Without this, exit with 1 if no peer sends it for 20 s
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Period>,
    },
    /// List them, and say which this node holds
    List,
}

impl Artifact {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Push { label, file } => {
                session.ask(messages::CheckPush { label: label.clone() })?;
                upload(session, &file, ARTIFACT_BYTES)?;
                let pushed =
                    bars::during("Storing", || session.ask(messages::PushArtifact { label: label.clone() }))?;
                session.report(&pushed, |pushed| {
                    say(format!("artifact {label} pushed ({})", ByteSize(pushed.bytes)))
                });
            }
            Self::Get { label, file, timeout } => get(session, &label, &file, Deadline::after(timeout))?,
            Self::List => {
                let artifacts = session.ask(messages::Artifacts {})?;
                session.report(&artifacts, |artifacts| {
                    let rows = artifacts.iter().map(|it| {
                        let held = if it.held { "yes" } else { "no" }.to_owned();
                        [
                            it.name.clone(),
                            it.version.clone(),
                            ByteSize(it.bytes).to_string(),
                            held,
                            or_dash(it.site.as_ref()),
                        ]
                    });
                    table(["NAME", "VERSION", "SIZE", "HERE", "ONLY AT"], rows);
                });
            }
        }
        Ok(())
    }
}

fn get(session: &mut Session, label: &Label, file: &Path, deadline: Deadline) -> Outcome {
    let (destination, open) = (Destination::new(file)?, messages::OpenArtifact { label: label.clone() });
    let (bar, mut heard) = (bars::bytes("Fetching", 0), Instant::now());
    let bytes = loop {
        let fetch = session.wait(&open, Deadline::default(), "")?;
        match deadline.left() {
            _ if fetch.open => break fetch.bytes,
            Some(Duration::ZERO) => {
                return Err(Failure::TimedOut(deadline.passed(&format!("`{label}` did not arrive"))));
            }
            None if heard.elapsed() > PATIENCE => {
                let refusal =
                    Refusal::new(format!("this node has no copy of `{label}`, and no peer is sending one"));
                return Err(Failure::Refused(
                    refusal.hint("check the uplink with `outstation status`, or bring it in a bundle"),
                ));
            }
            _ if fetch.arriving => heard = Instant::now(),
            _ => {}
        }
        bar.set_length(fetch.bytes);
        bar.set_position(fetch.received);
        std::thread::sleep(GLANCE);
    };
    drop(bar);
    download(session, destination, bytes)?;
    session.report(&json!({"artifact": label, "file": file.to_string_lossy(), "bytes": bytes}), |_| {
        say(format!("artifact {label} written to {} ({})", file.display(), ByteSize(bytes)));
    });
    Ok(())
}
