//! A node in one file: its keys, settings, journal and artifacts. proto/storage.md gives the format.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::identity::{FORMAT, GRANT_FILE, KEYS_FILE};
use super::{Home, config};
use crate::store::depot::Depot;
use crate::store::{self, StoreError, Surveyor};

const MAGIC: &[u8; 8] = b"OUTSBAK\n";
/// An artifact's mode. All other files are private.
const EXECUTABLE: u32 = 0o555;
const LABEL_BYTES: u32 = 4096;

/// Before each file's bytes.
#[derive(Serialize, Deserialize)]
struct Label {
    path: PathBuf,
    bytes: u64,
    executable: bool,
    /// An artifact's shows that it has been verified.
    modified: SystemTime,
}

/// Hashes all that passes through.
struct Hashed<T>(T, blake3::Hasher);

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| _ = self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<T: Read> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| _ = self.1.update(&buffer[..*read]))
    }
}

fn copy_exactly(from: impl Read, bytes: u64, to: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut from.take(bytes), to)? == bytes { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

struct Packer {
    to: Hashed<BufWriter<NamedTempFile>>,
    path: PathBuf,
}

impl Packer {
    fn new(path: &Path) -> io::Result<Self> {
        let draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut to = Hashed(BufWriter::new(draft), blake3::Hasher::new());
        to.write_all(&[MAGIC, &FORMAT.to_le_bytes()[..]].concat())?;
        Ok(Self { to, path: path.to_owned() })
    }

    fn add(&mut self, label: &Label, content: impl Read) -> io::Result<()> {
        let json = serde_json::to_vec(label)?;
        self.to.write_all(&[&(json.len() as u32).to_le_bytes(), &json[..]].concat())?;
        copy_exactly(content, label.bytes, &mut self.to)
    }

    fn add_file(&mut self, name: &Path, file: File) -> io::Result<()> {
        let found = file.metadata()?;
        let (executable, modified) = (found.permissions().mode() & 0o777 == EXECUTABLE, found.modified()?);
        let modified = modified.max(SystemTime::UNIX_EPOCH);
        self.add(&Label { path: name.to_owned(), bytes: found.len(), executable, modified }, file)
    }

    /// Returns the backup's size.
    fn finish(mut self) -> io::Result<u64> {
        self.to.write_all(&[0; 4])?;
        let Hashed(mut to, hasher) = self.to;
        to.write_all(hasher.finalize().as_bytes())?;
        let draft = to.into_inner()?;
        draft.as_file().sync_data()?;
        let file = draft.persist(&self.path)?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
        Ok(file.metadata()?.len())
    }
}

impl Surveyor for Packer {
    fn segment(&mut self, name: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        let (path, modified) = (name.to_owned(), SystemTime::UNIX_EPOCH);
        let added = self.add(&Label { path, bytes: bytes.len() as u64, executable: false, modified }, bytes);
        added.map_err(|cause| StoreError::Io { path: self.path.clone(), cause })
    }
}

/// Hands `take` each file, which it must read to its end. Only if this returns `Ok` were they sound.
fn unpack(path: &Path, mut take: impl FnMut(&Label, &mut dyn Read) -> io::Result<()>) -> anyhow::Result<()> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut from, path) = (Hashed(BufReader::new(file), blake3::Hasher::new()), path.display());
    ensure!(array(&mut from).is_ok_and(|magic| magic == *MAGIC), "{path} is not a backup");
    let format = array(&mut from).map_or(0, u32::from_le_bytes);
    ensure!(
        format <= FORMAT,
        "{path} has format {format}, and this version reads up to {FORMAT}; install a later version"
    );
    let mut read = || loop {
        let length = u32::from_le_bytes(array(&mut from)?);
        if length == 0 {
            let hash = from.1.finalize();
            return io::Result::Ok(hash == array::<32>(&mut from)? && from.read(&mut [0])? == 0);
        }
        let mut json = Vec::new();
        copy_exactly(&mut from, length.min(LABEL_BYTES).into(), &mut json)?;
        let stays_inside =
            |label: &Label| label.path.components().all(|it| matches!(it, Component::Normal(_)));
        let Some(label) = serde_json::from_slice(&json).ok().filter(stays_inside) else { return Ok(false) };
        take(&label, &mut from)?;
    };
    match read() {
        Ok(true) => Ok(()),
        Ok(false) => bail!("{path} has been altered or damaged"),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("{path} is cut short or damaged"),
        Err(error) => Err(error).with_context(|| format!("cannot unpack {path}")),
    }
}

pub fn verify_backup(path: &Path) -> anyhow::Result<()> {
    unpack(path, |label, content| copy_exactly(content, label.bytes, &mut io::sink()))
}

impl Home {
    /// It needs no agent, and disturbs none. The file is private, and whole or not there. Returns its size.
    pub fn back_up(&self, path: &Path) -> anyhow::Result<u64> {
        let path = std::path::absolute(path)?;
        let is_backup =
            || File::open(&path).and_then(|mut file| array(&mut file)).is_ok_and(|it| it == *MAGIC);
        let may_go =
            path.metadata().map_or(true, |found| found.is_file() && (found.len() == 0 || is_backup()));
        ensure!(may_go, "{} exists, and is not a backup; name another file", path.display());
        let begin = || Packer::new(&path).map_err(|cause| StoreError::Io { path: path.clone(), cause });
        let mut packer = store::survey(&self.0, begin)?;
        let add_the_rest = move || {
            for name in [GRANT_FILE, KEYS_FILE, config::FILE] {
                let file = File::open(self.0.join(name)).with_context(|| format!("cannot read {name}"))?;
                packer.add_file(Path::new(name), file)?;
            }
            for artifact in Depot::new(&self.0).files() {
                match File::open(&artifact) {
                    // The agent has just let go of it.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    file => packer.add_file(artifact.strip_prefix(&self.0)?, file?)?,
                }
            }
            anyhow::Ok(packer.finish()?)
        };
        add_the_rest().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Fills this folder, which is empty, from a backup.
    pub fn unpack(&self, backup: &Path) -> anyhow::Result<()> {
        unpack(backup, |label, content| {
            let path = self.0.join(&label.path);
            let folder = path.parent().unwrap_or(&self.0);
            fs::create_dir_all(folder)?;
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            copy_exactly(content, label.bytes, &mut file)?;
            if label.executable {
                file.set_permissions(Permissions::from_mode(EXECUTABLE))?;
            }
            file.set_modified(label.modified)?;
            file.sync_all()?;
            File::open(folder)?.sync_all()
        })
    }
}
