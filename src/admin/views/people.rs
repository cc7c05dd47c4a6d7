//! Users, their ways in, and their acts.

use jiff::Timestamp;

use crate::engine::people::Cursor;
use crate::model::id::{PublicKey, RunId};
use crate::model::name::Name;
use crate::model::time::DateTime;
use crate::model::user::UserRole;

views! {
    User {
        name: Name,
        role: UserRole,
        /// Empty: the whole fleet.
        sites: Vec<Name>,
        #[schemars(with = "DateTime")]
        added: Timestamp,
        /// The hub that made the grant.
        added_at: Option<Name>,
        revoked: bool,
    }

    /// All of a user's credential but the key.
    Issued {
        fleet: PublicKey,
        #[serde(with = "crate::model::codec::base64")]
        #[schemars(with = "String")]
        grant: Vec<u8>,
        /// Where the client connects if it is told of no node, each as `NODE@HOST:PORT`.
        remotes: Vec<String>,
    }

    Console {
        url: String,
        /// The SHA-256 of the node's certificate, if it uses TLS.
        fingerprint: Option<String>,
    }

    Token {
        name: Name,
        /// Absent: it acts as the owner of the node's folder.
        user: Option<Name>,
        read_only: bool,
        #[schemars(with = "DateTime")]
        made: Timestamp,
        #[schemars(with = "Option<DateTime>")]
        expires: Option<Timestamp>,
    }

    Act {
        /// By the clock of the node that took the command.
        #[schemars(with = "DateTime")]
        at: Timestamp,
        /// Absent: the owner of that node's folder.
        user: Option<Name>,
        role: Option<UserRole>,
        node: Name,
        /// Those that it concerns. Empty: a hub, or the fleet at large.
        sites: Vec<Name>,
        action: String,
        subject: String,
        run: Option<RunId>,
        failure: Option<String>,
    }

    AuditPage {
        /// The latest first.
        acts: Vec<Act>,
        /// What to ask for next, if there may be earlier ones.
        next: Option<Cursor>,
    }
}
