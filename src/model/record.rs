//! Every kind of record, and its number in an envelope. proto/records.md describes them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::codec;
use super::edit::{Edit, SiteCopy};
use super::frame::Holding;
use super::grant::Credential;
use super::id::{Hash, Proof};
use super::recovery::{RollCall, Twins};
use super::revocation::Revocation;
use super::scaleset::RemoteOrder;
use super::secret::{Exposure, Secret, SecretKey};
use super::site::{Bulletin, Founding};
use super::stream::{Envelope, Position};
use super::time::WallTime;
use super::user::{Act, User};
use super::work::{Answer, Order, Progress, Relayed, Released, Request, Stance, Submitted};

/// Every kind is at this version. Appending a field keeps it; any other change raises it.
const VERSION: u8 = 1;

macro_rules! records {
    ($($number:literal $name:ident($body:ty) critical: $critical:literal,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $($name($body),)*
        }

        impl Record {
            pub fn seal(&self, at: WallTime) -> Envelope {
                let (kind, critical, body) = match self {
                    $(Self::$name(body) => ($number, $critical, codec::encode(body)),)*
                };
                Envelope { kind, version: VERSION, critical, at, body: body.into() }
            }

            /// `None` if this version cannot read it.
            pub fn open(envelope: &Envelope) -> Option<Self> {
                match (envelope.kind, envelope.version) {
                    $(($number, VERSION) => codec::decode(&envelope.body).ok().map(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

records! {
    1 Opening(Box<Opening>) critical: true,
    2 Granted(Box<Credential>) critical: true,
    3 Presence(Presence) critical: false,
    4 Receipt(Vec<Holding>) critical: false,
    5 Filler(()) critical: false,
    6 Revoked(Box<Revocation>) critical: true,
    7 Possession(Vec<Proof>) critical: false,
    10 Edit(Edit) critical: true,
    11 SiteCopy(SiteCopy) critical: true,
    20 Submitted(Submitted) critical: true,
    21 Order(Order) critical: true,
    22 Released(Released) critical: true,
    23 Request(Request) critical: true,
    24 Relayed(Relayed) critical: true,
    30 Stance(Stance) critical: true,
    31 Progress(Progress) critical: true,
    32 Answer(Answer) critical: false,
    40 Founding(Founding) critical: true,
    41 Bulletin(Bulletin) critical: false,
    45 SetOrder(Box<RemoteOrder>) critical: false,
    50 UserAdded(Box<User>) critical: false,
    51 Act(Box<Act>) critical: false,
    55 Secret(Box<Secret>) critical: true,
    56 SecretKey(Box<SecretKey>) critical: true,
    57 Exposed(Exposure) critical: false,
    65 RollCall(RollCall) critical: false,
    66 Twins(Twins) critical: false,
}

/// The first record of each incarnation. It carries the author's credential, so a stream can be admitted
/// without waiting for any other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    /// Every tip of the stream that the author held, with the chain's hash there.
    pub parents: Vec<(Position, Hash)>,
    pub credential: Credential,
}

/// Written when one of these facts changes, and never as a heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Presence {
    pub serial: u64,
    pub version: String,
    /// Where the other nodes of its site can dial it.
    pub addresses: Vec<String>,
    pub zone: Option<String>,
    /// The kinds of its alarms, as text so that a later version can add to them.
    pub alarms: std::collections::BTreeSet<String>,
}

/// Content that travels inside its record when it is small, and as a blob otherwise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Payload {
    Inline(Bytes),
    Blob(Hash),
}
