//! Mutual TLS over QUIC: the only user of quinn and rustls.
