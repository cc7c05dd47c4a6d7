//! TLS for browsers, which need an X.509 certificate and take none with an Ed25519 key.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Https {
    acceptor: TlsAcceptor,
    /// The certificate's SHA-256, as browsers show it.
    pub fingerprint: String,
}

impl Https {
    /// A new key and a certificate that it signs, as one PEM text.
    pub fn self_signed(names: Vec<String>) -> anyhow::Result<String> {
        let (key, mut certificate) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new(names)?);
        certificate.distinguished_name.push(rcgen::DnType::CommonName, "Outstation");
        Ok(certificate.self_signed(&key)?.pem() + &key.serialize_pem())
    }

    /// From a chain of certificates and their key.
    pub fn new(pem: &[u8]) -> anyhow::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
        let digest = Sha256::digest(chain.first().context("it holds no certificate")?);
        let key = PrivateKeyDer::from_pem_slice(pem).context("it holds no private key")?;
        let config = rustls::ServerConfig::builder_with_provider(super::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self { acceptor: Arc::new(config).into(), fingerprint: data_encoding::HEXLOWER.encode(&digest) })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        self.acceptor.accept(stream).await
    }
}
