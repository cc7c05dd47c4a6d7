//! The node's private keys and its grant. The folder is a node's once the grant is there.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, bail, ensure};
use ed25519_dalek::SigningKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::incoming::unless_missing;
use super::{Config, Home};
use crate::model::codec::{self, base64};
use crate::model::entry::{Entry, Note};
use crate::model::grant::{Credential, Identity, seal_key};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::recovery::{Imprint, Provenance};
use crate::store;

/// The version of the whole data folder.
pub(super) const FORMAT: u32 = 1;
pub(super) const KEYS_FILE: &str = "keys.json";
pub(super) const GRANT_FILE: &str = "grant.json";

#[derive(Serialize, Deserialize)]
struct Secret(#[serde(with = "base64")] Vec<u8>);

impl Secret {
    fn random() -> anyhow::Result<Self> {
        let mut bytes = vec![0; 32];
        getrandom::fill(&mut bytes)?;
        Ok(Self(bytes))
    }

    fn bytes(&self) -> anyhow::Result<[u8; 32]> {
        self.0.as_slice().try_into().with_context(|| format!("a key in {KEYS_FILE} is damaged"))
    }

    fn signing(&self) -> anyhow::Result<SigningKey> {
        Ok(SigningKey::from_bytes(&self.bytes()?))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Keys {
    sign: Secret,
    seal: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<Secret>,
}

impl Keys {
    fn random(root: Option<Secret>) -> anyhow::Result<Self> {
        Ok(Self { sign: Secret::random()?, seal: Secret::random()?, root })
    }

    pub fn signing(&self) -> anyhow::Result<SigningKey> {
        self.sign.signing()
    }

    /// The public half.
    pub fn seal_key(&self) -> anyhow::Result<[u8; 32]> {
        Ok(seal_key(self.seal.bytes()?))
    }
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct GrantFile {
    format: u32,
    fleet: PublicKey,
    #[serde(with = "base64")]
    credential: Vec<u8>,
}

impl Home {
    pub fn is_node(&self) -> bool {
        self.0.join(GRANT_FILE).exists()
    }

    /// It changes when the folder is copied or put back from a copy, though not with an image of the whole disk.
    pub fn imprint(&self) -> std::io::Result<Imprint> {
        fs::metadata(self.keys_file()).map(|keys| (keys.ctime(), keys.ctime_nsec()))
    }

    pub fn keys_file(&self) -> std::path::PathBuf {
        self.0.join(KEYS_FILE)
    }

    /// Changes the imprint for good, so that all who compare it take the folder for an old copy. It needs no space.
    pub fn mark_set_back(&self) -> anyhow::Result<()> {
        let mark = |keys: fs::File| {
            keys.set_permissions(keys.metadata()?.permissions()).and_then(|()| keys.sync_all())
        };
        fs::File::open(self.keys_file()).and_then(mark).with_context(|| format!("cannot touch {KEYS_FILE}"))
    }

    /// For a folder without a grant. It removes what an `init` or `join` that was cut short has left, and refuses the
    /// remains of a node that has run, whose keys would be overwritten.
    pub fn clear_unfinished(&self) -> anyhow::Result<()> {
        let (journal, folder) = (self.0.join(store::JOURNAL_FOLDER), self.0.display());
        ensure!(
            store::is_unused(&self.0),
            "{folder} holds a node's journal, and has lost its {GRANT_FILE}; put that back, `restore` a backup, \
             or name another folder with --data"
        );
        unless_missing(fs::remove_dir_all(journal)).with_context(|| format!("cannot write in {folder}"))
    }

    pub(super) fn begin_journal(&self) -> anyhow::Result<()> {
        let first = Entry::Note(Note::Provenance(Provenance::Original(self.imprint()?)));
        Ok(store::create(&self.0, &[first])?)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.0.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&bytes).map(Some).with_context(|| format!("{} is damaged", path.display()))
    }

    /// Makes the folder the first hub of a new fleet.
    pub fn found(&self, name: Name, site: Name, config: &Config) -> anyhow::Result<Identity> {
        let root = Secret::random()?;
        let root_key = root.signing()?;
        let keys = Keys::random(Some(root))?;
        self.write(KEYS_FILE, &serde_json::to_vec_pretty(&keys)?)?;
        let identity = Identity::found(root_key, keys.signing()?, keys.seal.bytes()?, name, site);
        self.settle(identity.fleet, &identity.credential, config)?;
        Ok(identity)
    }

    /// Kept from an earlier try, since the hub may have granted them and its answer got lost.
    pub fn keys_for_joining(&self) -> anyhow::Result<Keys> {
        if let Some(keys) = self.read::<Keys>(KEYS_FILE)?.filter(|keys| keys.root.is_none()) {
            return Ok(keys);
        }
        let keys = Keys::random(None)?;
        self.write(KEYS_FILE, &serde_json::to_vec_pretty(&keys)?)?;
        Ok(keys)
    }

    /// Writes all else that a node needs, and the grant last.
    pub fn settle(&self, fleet: PublicKey, credential: &Credential, config: &Config) -> anyhow::Result<()> {
        self.write_config(config)?;
        self.begin_journal()?;
        let grant = GrantFile { format: FORMAT, fleet, credential: codec::encode(credential) };
        self.write(GRANT_FILE, &serde_json::to_vec_pretty(&grant)?)
    }

    /// To be called before anything is written in the folder.
    pub fn check_format(&self) -> anyhow::Result<()> {
        if let Ok(Some(Versioned { format })) = self.read(GRANT_FILE)
            && format > FORMAT
        {
            bail!(
                "{} has format {format}, and this version reads up to {FORMAT}; install a later version",
                self.0.display()
            );
        }
        Ok(())
    }

    /// `None` if the folder is not a node's.
    pub fn identity(&self) -> anyhow::Result<Option<Identity>> {
        self.check_format()?;
        let Some(GrantFile { fleet, credential, .. }) = self.read(GRANT_FILE)? else { return Ok(None) };
        let keys: Keys = self
            .read(KEYS_FILE)?
            .with_context(|| format!("{} has lost its {KEYS_FILE}", self.0.display()))?;
        let (key, credential): (_, Credential) = (keys.signing()?, codec::decode(&credential)?);
        let grant = credential.verify(&fleet).filter(|grant| grant.key == PublicKey::of(&key));
        let grant = grant.with_context(|| {
            format!("{GRANT_FILE} and {KEYS_FILE} in {} do not belong together", self.0.display())
        })?;
        Ok(Some(Identity {
            fleet,
            key,
            unseal: keys.seal.bytes()?,
            grant,
            credential,
            root: keys.root.as_ref().map(Secret::signing).transpose()?,
        }))
    }
}
