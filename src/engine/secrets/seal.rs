//! HPKE, with the suite that bundles use. The engine has no randomness, so each ephemeral key is derived from the
//! sealer's private key and from all that is sealed.

use std::convert::Infallible;

use hpke::aead::ChaCha20Poly1305 as Aead;
use hpke::kdf::HkdfSha256 as Kdf;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::rand_core::{TryCryptoRng, TryRng, utils};
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use serde::Serialize;

use crate::model::codec;
use crate::model::name::Name;
use crate::model::secret::{Edition, Sealed};

/// Bytes that nobody can foresee without `own`, a private key.
pub struct Derived(blake3::OutputReader);

impl Derived {
    pub fn new(own: &[u8; 32], purpose: &str, from: &impl Serialize) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("outstation secret");
        Self(hasher.update(&codec::encode(&(own, purpose, from))).finalize_xof())
    }

    pub fn bytes<const N: usize>(mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill(&mut bytes);
        bytes
    }
}

impl TryRng for Derived {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Derived {}

/// What is sealed for one edition opens for no other, so an edge cannot have a hub open a copy for it.
pub struct Binding(Vec<u8>);

impl Binding {
    pub fn new(site: &Name, name: &Name, edition: &Edition) -> Self {
        Self(codec::encode(&("outstation secret", site, name, edition)))
    }

    /// `None` if `to` is no usable key.
    pub fn seal(&self, plain: &[u8], to: &[u8; 32], own: &[u8; 32]) -> Option<Sealed> {
        let key = <X25519 as Kem>::PublicKey::from_bytes(to).ok()?;
        let mut random = Derived::new(own, "seal", &(&self.0, plain, to));
        let (encapsulated, bytes) = hpke::single_shot_seal_with_rng::<Aead, Kdf, X25519>(
            &OpModeS::Base,
            &key,
            &self.0,
            plain,
            &[],
            &mut random,
        )
        .ok()?;
        Some(Sealed { encapsulated: encapsulated.to_bytes().into(), bytes: bytes.into() })
    }

    pub fn open(&self, sealed: &Sealed, with: &[u8; 32]) -> Option<Vec<u8>> {
        let key = <X25519 as Kem>::PrivateKey::from_bytes(with).ok()?;
        let from = <X25519 as Kem>::EncappedKey::from_bytes(&sealed.encapsulated).ok()?;
        hpke::single_shot_open::<Aead, Kdf, X25519>(&OpModeR::Base, &key, &from, &self.0, &sealed.bytes, &[])
            .ok()
    }
}
