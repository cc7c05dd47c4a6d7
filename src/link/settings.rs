//! What quinn is told. proto/link.md gives the reason for each value.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use quinn::crypto::{CryptoError, HmacKey};
use quinn::{
    AckFrequencyConfig, ConnectionId, ConnectionIdGenerator, EndpointConfig, Side, TransportConfig, VarInt,
};

use super::carrier::{LANE_WINDOW_BYTES, STRANGER_WINDOW_BYTES};
use super::congestion::Window;

/// QUIC's least datagram, which fits a 1,280-byte tunnel over IPv6 too.
pub const PACKET_BYTES: u16 = 1200;
const INITIAL_ROUND_TRIP: Duration = Duration::from_secs(2);
const CONNECTION_ID_BYTES: usize = 4;
const MIN_RESET_INTERVAL: Duration = Duration::from_millis(1);
const PACKETS_PER_ACK: u32 = 4;
const PROBE_BUFFER_BYTES: usize = 256;

/// What unread bulk leaves to frames. It is over an eighth of the whole, which is when quinn renews a window.
const FRAMES_WINDOW_BYTES: u32 = 2 << 20;
pub const TRUSTED_WINDOW_BYTES: u32 = LANE_WINDOW_BYTES + FRAMES_WINDOW_BYTES;

pub fn endpoint(key: &SigningKey, side: Side) -> EndpointConfig {
    // With one key for both, either socket would give away the resets of the other's connections.
    let purpose = match side {
        Side::Client => "outstation link stateless reset, dialer",
        Side::Server => "outstation link stateless reset, listener",
    };
    let reset_key = blake3::derive_key(purpose, key.as_bytes());
    let mut config = EndpointConfig::new(Arc::new(ResetKey(reset_key)));
    config.cid_generator(|| Box::new(RandomIds)).min_reset_interval(MIN_RESET_INTERVAL);
    config
}

/// How many two-way streams the peer may open.
pub fn frame_streams(side: Side) -> VarInt {
    u32::from(side.is_server()).into()
}

/// The settings of one connection, and the record that it will keep of its packets in flight.
pub fn transport(side: Side, remote: SocketAddr) -> (Arc<TransportConfig>, Arc<Window>) {
    let window = Arc::new(Window::new(remote));
    let mut acks = AckFrequencyConfig::default();
    // The delay stays at 25 ms: quinn renegotiates a longer one whenever the round trip drifts.
    acks.ack_eliciting_threshold((PACKETS_PER_ACK - 1).into());
    let mut config = TransportConfig::default();
    config
        .initial_rtt(INITIAL_ROUND_TRIP)
        .initial_mtu(PACKET_BYTES)
        .mtu_discovery_config(None)
        // The liveness task decides when a connection is dead.
        .max_idle_timeout(None)
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(window.clone())
        .max_concurrent_bidi_streams(frame_streams(side))
        .max_concurrent_uni_streams(0u32.into())
        .receive_window(STRANGER_WINDOW_BYTES.into())
        .stream_receive_window(LANE_WINDOW_BYTES.into())
        // Without this, quinn stays with the stream that it has begun, whatever the priorities.
        .send_fairness(true)
        .datagram_receive_buffer_size(Some(PROBE_BUFFER_BYTES))
        .datagram_send_buffer_size(PROBE_BUFFER_BYTES);
    (Arc::new(config), window)
}

/// The same after a restart, so that a node can reset the connections that it has forgotten.
struct ResetKey([u8; 32]);

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(blake3::keyed_hash(&self.0, data).as_bytes());
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (blake3::keyed_hash(&self.0, data) == *signature).then_some(()).ok_or(CryptoError)
    }
}

/// Unlike quinn's default, these need no key to be recognised after a restart: every id is valid.
struct RandomIds;

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&random().to_le_bytes()[..CONNECTION_ID_BYTES])
    }

    fn cid_len(&self) -> usize {
        CONNECTION_ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

pub fn random() -> u64 {
    getrandom::u64().expect("the kernel provides random numbers")
}
