//! A user's credential file, and the node that it is used with.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use super::failure::{Failure, Outcome};
use super::output::list;
use super::session::Deadline;
use crate::actors::remote::{Tunnel, Unvisited, Visit};
use crate::admin::client::Client;
use crate::admin::views::Issued;
use crate::engine::Refusal;
use crate::home::Address;
use crate::model::codec::{self, base64};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::user::UserCredential;

const FORMAT: u32 = 1;
/// Without `--timeout`. It is enough for a handshake on a bad link.
const CONNECT_TIME: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct CredentialFile {
    format: u32,
    /// For whoever looks at the file. It is the grant that counts.
    user: Name,
    #[serde(flatten)]
    issued: Issued,
    #[serde(with = "base64")]
    key: Vec<u8>,
}

impl CredentialFile {
    pub fn new(user: Name, issued: Issued, key: &SigningKey) -> Self {
        Self { format: FORMAT, user, issued, key: key.to_bytes().into() }
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let file = std::io::BufReader::new(std::fs::File::open(path)?);
        // The parser's complaint could repeat the key.
        let file: Self = serde_json::from_reader(file).ok().context("it is not what `user add` gave")?;
        anyhow::ensure!(file.format <= FORMAT, "a later version made it");
        Ok(file)
    }

    fn visit(self) -> Option<Visit> {
        let (fleet, key) = (self.issued.fleet, SigningKey::from_bytes(&self.key.try_into().ok()?));
        let credential: UserCredential = codec::decode(&self.issued.grant).ok()?;
        credential.verify(&fleet).filter(|user| user.person.key == PublicKey::of(&key))?;
        let remotes = self.issued.remotes.iter().map(|text| text.parse().ok().map(Place::parts));
        Some(Visit { fleet, key, credential, addresses: remotes.collect::<Option<_>>()? })
    }
}

/// `HOST:PORT`, or `NODE@HOST:PORT` for that node alone.
#[derive(Clone)]
pub struct Place {
    node: Option<Name>,
    address: Address,
}

impl Place {
    fn parts(self) -> (Option<Name>, String) {
        (self.node, self.address.to_string())
    }
}

impl FromStr for Place {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (node, address) =
            text.rsplit_once('@').map_or((None, text), |(node, address)| (Some(node), address));
        Ok(Self { node: node.map(str::parse).transpose()?, address: address.parse()? })
    }
}

/// A node that is reached as a user.
#[derive(Clone)]
pub struct Remote {
    visit: Visit,
    /// The options that lead here, for a command that we suggest.
    pub options: String,
}

impl Remote {
    pub fn new(file: PathBuf, place: Option<Place>) -> Outcome<Self> {
        let visit = CredentialFile::read(&file).and_then(|it| it.visit().context("it is damaged"));
        let mut visit = visit.map_err(|error| {
            let refusal = Refusal::new(format!("cannot use the credential {}: {error}", file.display()));
            Failure::Usage(refusal.hint("name the file that `outstation user add` gave"))
        })?;
        let mut options = format!("--credential {} ", shell_words::quote(&file.to_string_lossy()));
        if let Some((node, address)) = place.map(Place::parts) {
            let place = node.as_ref().map_or(address.clone(), |node| format!("{node}@{address}"));
            options += &format!("--remote {} ", shell_words::quote(&place));
            visit.addresses = vec![(node, address)];
        }
        if visit.addresses.is_empty() {
            let refusal = Refusal::new("the credential names no node");
            return Err(Failure::Usage(refusal.hint("give one that listens, with --remote HOST:PORT")));
        }
        Ok(Self { visit, options })
    }

    pub fn connect(&self, deadline: Deadline) -> Outcome<(Client, Tunnel)> {
        match self.visit.clone().open(deadline.left().unwrap_or(CONNECT_TIME))? {
            Ok((stream, tunnel)) => Ok((Client::over(stream), tunnel)),
            Err(Unvisited::Refused(refusal)) => Err(Failure::Refused(refusal)),
            Err(Unvisited::Silence(problem)) => {
                let silence =
                    format!("no node answered at {}", list(self.visit.addresses.iter().map(|it| &it.1)));
                let hint = format!(
                    "{}check that its agent runs and listens, or name another with --remote",
                    problem.map(|problem| format!("{problem}; ")).unwrap_or_default()
                );
                Err(match deadline.left() {
                    Some(_) => Failure::TimedOut(deadline.passed(&silence).hint(hint)),
                    None => Failure::NoAgent(Refusal::new(silence).hint(hint)),
                })
            }
        }
    }
}
