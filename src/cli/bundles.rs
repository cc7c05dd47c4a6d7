//! `bundle export` and `import`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Subcommand;

use super::bars;
use super::cargo::{download, upload};
use super::destination::Destination;
use super::failure::Outcome;
use super::output::{aside, count, list, say};
use super::session::Session;
use crate::admin::{messages, views};
use crate::model::artifact::Label;
use crate::model::name::Name;

#[derive(Subcommand)]
pub enum Bundle {
    /// Write all that a node is not known to hold, with what its runs need, to a file that only it can read
    Export {
        /// The node that is to import it
        #[arg(long = "for", value_name = "NODE")]
        recipient: Name,
        /// The file to write
        file: PathBuf,
        /// Add this artifact, although no run needs it
        #[arg(long, value_name = "NAME:VERSION")]
        artifact: Vec<Label>,
        /// Add the output of this run's jobs
        #[arg(long, value_name = "RUN")]
        logs: Vec<String>,
        /// Leave nothing out, as for a node that has lost its data
        #[arg(long)]
        all: bool,
    },
    /// Take in a bundle. Importing one twice, or out of order, does no harm
    Import {
        /// What `bundle export` wrote
        file: PathBuf,
    },
}

fn contents(bundle: &views::Bundle) -> String {
    let counts = [
        (bundle.records, "record"),
        (bundle.blobs, "blob"),
        (bundle.artifacts, "artifact"),
        (bundle.logs, "job log"),
    ];
    let found = list(
        counts
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number as usize, noun)),
    );
    if found.is_empty() { "nothing new".to_owned() } else { found }
}

impl Bundle {
    pub fn execute(self, session: &mut Session) -> Outcome {
        match self {
            Self::Export { recipient, file, artifact, logs, all } => {
                let destination = Destination::new(&file)?;
                let export = messages::ExportBundle { recipient, artifacts: artifact, logs, all };
                let bundle = bars::during("Packing", || session.ask(export))?;
                download(session, destination, bundle.bytes)?;
                session.report(&bundle, |it| {
                    say(format!(
                        "Wrote {} ({}) for {}: {}.",
                        file.display(),
                        ByteSize(it.bytes),
                        it.to,
                        contents(it)
                    ));
                });
                if !bundle.lacking.is_empty() {
                    aside(format!(
                        "Its runs also need {}, which this node does not hold. `outstation artifact get` fetches one.",
                        list(&bundle.lacking)
                    ));
                }
            }
            Self::Import { file } => {
                upload(session, &file, u64::MAX)?;
                let bundle = bars::during("Unpacking", || session.ask(messages::ImportBundle {}))?;
                session.report(&bundle, |it| {
                    say(format!("The bundle from {} brought {}.", it.from, contents(it)))
                });
            }
        }
        Ok(())
    }
}
