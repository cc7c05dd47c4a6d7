//! A bundle's file: parcels that are encrypted to the recipient, and signed by the sender. proto/bundle.md describes it.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, anyhow};
use ed25519_dalek::Signer;
use hpke::aead::{AeadCtxR, AeadCtxS, ChaCha20Poly1305};
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};

use crate::engine::Refusal;
use crate::model::bundle::Parcel;
use crate::model::codec;
use crate::model::frame::FRAME_BYTES;
use crate::model::grant::{Grant, Identity};
use crate::model::id::PublicKey;

const MAGIC: &[u8; 8] = b"OUTSBDL1";
/// The magic, the fleet's key, the recipient's key, and the encapsulated key.
const ADDRESS_BYTES: usize = 8 + 32 + 32 + 32;
/// That, the length of the whole file, and a checksum of both.
const HEADER_BYTES: usize = ADDRESS_BYTES + 8 + 4;
const PARCEL_BYTES: usize = 2 * FRAME_BYTES;

fn header(address: &[u8], length: u64) -> Vec<u8> {
    let mut header = [address, &length.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

fn message(transcript: &blake3::Hasher) -> Vec<u8> {
    codec::encode(&("outstation bundle", transcript.finalize().as_bytes()))
}

pub struct Sealer<'a> {
    file: BufWriter<&'a File>,
    address: Vec<u8>,
    cipher: AeadCtxS<ChaCha20Poly1305, HkdfSha256, X25519>,
    transcript: blake3::Hasher,
}

impl<'a> Sealer<'a> {
    pub fn new(file: &'a File, fleet: &PublicKey, recipient: &Grant) -> anyhow::Result<Self> {
        let key = <X25519 as Kem>::PublicKey::from_bytes(&recipient.seal_key)?;
        let (encapsulated, cipher) = hpke::setup_sender::<_, _, X25519>(&OpModeS::Base, &key, MAGIC)?;
        let address = [&MAGIC[..], &fleet.0, &recipient.key.0, &encapsulated.to_bytes()].concat();
        let mut sealer =
            Self { file: BufWriter::new(file), cipher, transcript: blake3::Hasher::new(), address };
        sealer.transcript.update(&sealer.address);
        sealer.file.write_all(&header(&sealer.address, 0))?;
        Ok(sealer)
    }

    pub fn put(&mut self, parcel: &Parcel) -> anyhow::Result<()> {
        let sealed = self.cipher.seal(&codec::encode(parcel), &[])?;
        anyhow::ensure!(sealed.len() <= PARCEL_BYTES, "a part of it is too large");
        self.transcript.update(&sealed);
        self.file.write_all(&(sealed.len() as u32).to_le_bytes())?;
        Ok(self.file.write_all(&sealed)?)
    }

    /// Returns the file's length.
    pub fn finish(mut self, sender: &Identity) -> anyhow::Result<u64> {
        self.put(&Parcel::Seal(sender.key.sign(&message(&self.transcript))))?;
        let length = self.file.stream_position()?;
        self.file.get_ref().write_all_at(&header(&self.address, length), 0)?;
        Ok(length)
    }
}

pub enum Misdelivered {
    /// For this other node of the fleet.
    To(PublicKey),
    Refused(Refusal),
}

fn altered(how: impl std::fmt::Display) -> Refusal {
    Refusal::new(format!("the bundle has been altered: {how}"))
        .hint("copy it again as a binary file, or export a new one")
}

/// Yields the parcels before the seal. Nothing in them is the sender's word until it has ended without an error.
pub struct Unsealer<'a> {
    file: BufReader<&'a File>,
    fleet: PublicKey,
    cipher: AeadCtxR<ChaCha20Poly1305, HkdfSha256, X25519>,
    transcript: blake3::Hasher,
    offset: u64,
    length: u64,
    pub sender: Option<Grant>,
}

impl<'a> Unsealer<'a> {
    pub fn new(mut file: &'a File, me: &Identity) -> anyhow::Result<Result<Self, Misdelivered>> {
        let (found, mut head) = (file.metadata()?.len(), Vec::new());
        file.rewind()?;
        file.take(HEADER_BYTES as u64).read_to_end(&mut head)?;
        let refuse = |refusal| Ok(Err(Misdelivered::Refused(refusal)));
        let cut =
            |what: String| Refusal::new(format!("the bundle is cut short: {what}")).hint("copy it again");
        if head.is_empty() || !head.iter().zip(&MAGIC[..7]).all(|(found, wanted)| found == wanted) {
            return refuse(
                Refusal::new("this file is not a bundle").hint("`outstation bundle export` makes one"),
            );
        }
        let Some((address, length)) =
            head.split_at_checked(ADDRESS_BYTES).filter(|_| head.len() == HEADER_BYTES)
        else {
            return refuse(cut(format!("it has only {found} bytes")));
        };
        let length = u64::from_le_bytes(length[..8].try_into()?);
        let [fleet, recipient] =
            [8, 40].map(|at| PublicKey(std::array::from_fn(|index| address[at + index])));
        if head != header(address, length) {
            return refuse(altered("its header is damaged"));
        } else if !address.starts_with(MAGIC) {
            return refuse(Refusal::new("the bundle is from a later version").hint("upgrade this node"));
        } else if fleet != me.fleet {
            return refuse(Refusal::new("the bundle is from another fleet"));
        } else if recipient != me.grant.key {
            return Ok(Err(Misdelivered::To(recipient)));
        } else if found < length {
            return refuse(cut(format!("it has {found} of its {length} bytes")));
        } else if found > length {
            return refuse(altered(format!("it has {found} bytes, and should have {length}")));
        }
        let key = <X25519 as Kem>::PrivateKey::from_bytes(&me.unseal)?;
        let encapsulated = <X25519 as Kem>::EncappedKey::from_bytes(&address[72..])?;
        let cipher = hpke::setup_receiver(&OpModeR::Base, &key, &encapsulated, MAGIC)?;
        let mut transcript = blake3::Hasher::new();
        transcript.update(address);
        let (file, offset) = (BufReader::new(file), HEADER_BYTES as u64);
        Ok(Ok(Self { file, fleet, cipher, transcript, offset, length, sender: None }))
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Parcel>> {
        let at = self.offset;
        let damaged = || anyhow!(altered(format!("the part at byte {at} is not as it was written")));
        let mut length = [0; 4];
        self.file.read_exact(&mut length).map_err(|_| damaged())?;
        let length =
            Some(u32::from_le_bytes(length) as usize).filter(|it| *it <= PARCEL_BYTES).ok_or_else(damaged)?;
        let mut sealed = vec![0; length];
        self.file.read_exact(&mut sealed).map_err(|_| damaged())?;
        self.offset += 4 + length as u64;
        let plain = self.cipher.open(&sealed, &[]).map_err(|_| damaged())?;
        let parcel =
            codec::decode(&plain).context("the bundle is from a later version; upgrade this node")?;
        match (&parcel, &self.sender) {
            (Parcel::From(credential, _), None) => {
                self.sender =
                    Some(credential.verify(&self.fleet).context("its sender is not in this fleet")?);
            }
            (Parcel::Seal(signature), Some(sender))
                if self.offset == self.length && sender.key.signed(&message(&self.transcript), signature) =>
            {
                return Ok(None);
            }
            (Parcel::From(..) | Parcel::Seal(_), _) | (_, None) => {
                return Err(altered("its sender did not sign it").into());
            }
            _ => {}
        }
        self.transcript.update(&sealed);
        Ok(Some(parcel))
    }
}
