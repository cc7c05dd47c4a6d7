//! TLS 1.3 with raw Ed25519 keys (RFC 7250) in both directions: no names, no expiry, no clock.

use std::io;
use std::sync::Arc;

use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::network::Pipe;
use crate::model::id::PublicKey;

const ALPN: &[u8] = b"outstation/1";

/// rustls wants a name to dial. It is neither sent nor checked.
pub const SERVER_NAME: &str = "outstation";

pub fn client(key: &SigningKey) -> io::Result<Arc<rustls::ClientConfig>> {
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyKey))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity(key)?)));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.enable_sni = false;
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

pub fn server(key: &SigningKey) -> io::Result<Arc<rustls::ServerConfig>> {
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity(key)?)));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

/// The key that the other side of a finished handshake proved it holds.
pub fn quic_peer(connection: &quinn::Connection) -> Option<PublicKey> {
    let presented = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    parse(presented.first()?).ok()
}

/// QUIC insists on the ALPN by itself. TLS alone lets a peer leave it out.
pub fn tcp_peer(stream: &tokio_rustls::TlsStream<Box<dyn Pipe>>) -> Option<PublicKey> {
    let (_, session) = stream.get_ref();
    session.alpn_protocol().filter(|protocol| *protocol == ALPN)?;
    parse(session.peer_certificates()?.first()?).ok()
}

#[allow(deprecated, reason = "it has no post-quantum key exchange, which would add 2 kB to a handshake")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn identity(key: &SigningKey) -> io::Result<Arc<CertifiedKey>> {
    let secret = key.to_pkcs8_der().map_err(io::Error::other)?;
    let public = key.verifying_key().to_public_key_der().map_err(io::Error::other)?;
    let signer =
        ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(secret.as_bytes())).map_err(io::Error::other)?;
    Ok(Arc::new(CertifiedKey::new(vec![public.into_vec().into()], signer)))
}

fn parse(presented: &CertificateDer) -> Result<PublicKey, Error> {
    let key = ed25519_dalek::VerifyingKey::from_public_key_der(presented);
    Ok(PublicKey(key.map_err(|_| CertificateError::BadEncoding)?.to_bytes()))
}

/// Uses the same strict check as records do, which refuses the weak keys that anyone can sign for.
fn verify(
    message: &[u8],
    presented: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = parse(presented)?;
    let valid = signed.scheme == SignatureScheme::ED25519
        && signed.signature().try_into().is_ok_and(|signature| key.signed(message, &signature));
    valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

/// Accepts whoever proves that it holds an Ed25519 key.
#[derive(Debug)]
struct AnyKey;

/// The methods that rustls's two verifier traits have in common.
macro_rules! proof_of_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            presented: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify(message, presented, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        parse(presented).map(|_| ServerCertVerified::assertion())
    }

    proof_of_possession!();
}

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        parse(presented).map(|_| ClientCertVerified::assertion())
    }

    proof_of_possession!();
}
