//! A user's connection to a node. At each end it leads into a local socket, so that the client and the admin actor
//! treat it like the one in the data folder.

use std::os::unix::net::UnixStream as BlockingStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, bail};
use ed25519_dalek::SigningKey;
use futures_util::future::select_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{Notify, oneshot};

use super::evaluator::Welcome;
use super::greeting::{hear, say};
use super::pieces::unpack;
use super::shared::Shared;
use crate::engine::Refusal;
use crate::link::{Connection, Endpoint, FrameReader, FrameWriter, Route};
use crate::model::frame::{Greeting, PIECE_BYTES};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::user::{User, UserCredential};

/// Of the socket's bytes, in one frame. Packing them holds up a thread that also renews leases.
const PART_BYTES: usize = 64 * 1024;
const LEVEL: i32 = 1;
/// After a connection that came to nothing.
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
/// For the goodbye to leave. Each command would wait out the rest of a close.
const GOODBYE_TIME: Duration = Duration::from_millis(10);

/// Until either the link or the socket ends.
async fn carry(
    mut writer: FrameWriter,
    mut reader: FrameReader,
    stream: BlockingStream,
) -> anyhow::Result<()> {
    stream.set_nonblocking(true)?;
    let (mut from_socket, mut to_socket) = UnixStream::from_std(stream)?.into_split();
    let outward = async {
        let mut part = vec![0; PART_BYTES];
        while let Ok(length @ 1..) = from_socket.read(&mut part).await {
            writer.send(&[zstd::bulk::compress(&part[..length], LEVEL)?]).await?;
        }
        Ok(writer.finish().await?)
    };
    let inward = async {
        while to_socket.write_all(&unpack(&reader.recv(PIECE_BYTES).await?)?).await.is_ok() {}
        // The socket's last words are still to go out.
        std::future::pending().await
    };
    tokio::select! { outcome = outward => outcome, outcome = inward => outcome }
}

/// A user whom the node has let in.
pub struct Guest {
    pub user: Arc<User>,
    pub stream: BlockingStream,
    /// Says why, when the node no longer wants the connection.
    pub dismissal: oneshot::Receiver<Refusal>,
}

/// The node's end, once the dialer has greeted as a user.
pub(super) async fn receive(
    credential: &UserCredential,
    connection: Connection,
    (mut writer, reader): (FrameWriter, FrameReader),
    shared: &Shared,
) -> anyhow::Result<()> {
    let user = credential.verify(&shared.identity.fleet).filter(|user| user.person.key == connection.peer());
    let welcome = match user.map(Arc::new) {
        Some(user) => shared.evaluator.send(Welcome(Arc::clone(&user))).await?.map(|it| (user, it)),
        None => Err(Refusal::new("the credential is not one of this node's fleet")),
    };
    let (user, dismissal) = match welcome {
        Ok(welcome) => welcome,
        Err(refusal) => {
            say(&mut writer, &Greeting::Refused(refusal.message.clone())).await?;
            writer.finish().await?;
            return Err(refusal.into());
        }
    };
    tracing::debug!("{} has connected from {}", user.person.name, connection.remote());
    connection.trust();
    say(&mut writer, &Greeting::Hello(Box::new(shared.identity.credential.clone()))).await?;
    let (near, stream) = BlockingStream::pair()?;
    shared.guests.send(Guest { user, stream, dismissal }).await.ok().context("the agent is stopping")?;
    actix::spawn(carry(writer, reader, near));
    Ok(())
}

/// What a client needs to connect.
#[derive(Clone)]
pub struct Visit {
    pub fleet: PublicKey,
    pub key: SigningKey,
    pub credential: UserCredential,
    /// Each address, with the name of the node that must be there.
    pub addresses: Vec<(Option<Name>, String)>,
}

pub enum Unvisited {
    Refused(Refusal),
    /// With the last thing that went wrong.
    Silence(Option<String>),
}

/// The client's end. Dropping it hangs up.
pub struct Tunnel {
    open: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if let Some((hang_up, thread)) = self.open.take() {
            drop(hang_up);
            let _ = thread.join();
        }
    }
}

type Lanes = (FrameWriter, FrameReader);

impl Visit {
    /// The outer error is the link's, and another try may go better.
    async fn greet(&self, connection: &Connection, which: usize) -> anyhow::Result<Result<Lanes, Refusal>> {
        let ((mut writer, mut reader), (name, address)) =
            (connection.frames().await?, &self.addresses[which]);
        say(&mut writer, &Greeting::User(Box::new(self.credential.clone()))).await?;
        let node = match hear(&mut reader).await? {
            Greeting::Hello(credential) => {
                credential.verify(&self.fleet).filter(|it| it.key == connection.peer())
            }
            Greeting::Refused(reason) => {
                return Ok(Err(Refusal::new(format!("the node at {address} says: {reason}"))));
            }
            _ => bail!("it gave no credential"),
        };
        Ok(match (node.map(|grant| grant.seat.name), name) {
            (None, _) => Err(Refusal::new(format!("the node at {address} is not of the credential's fleet"))),
            (Some(found), Some(name)) if found != *name => {
                Err(Refusal::new(format!("the node at {address} is `{found}`, and not `{name}`")))
            }
            _ => {
                connection.trust();
                Ok((writer, reader))
            }
        })
    }

    async fn reach(&self, endpoint: &Endpoint, patience: Duration) -> Result<Lanes, Unvisited> {
        let routes: Vec<_> = self.addresses.iter().map(|(_, address)| Route::new(address, None)).collect();
        let (hurry, mut problem) = (Notify::new(), None);
        let tries = async {
            loop {
                let dials = routes.iter().map(|route| Box::pin(endpoint.dial_route(route, &hurry)));
                let (connection, which, _) = select_all(dials).await;
                match self.greet(&connection, which).await {
                    Ok(outcome) => return outcome.map_err(Unvisited::Refused),
                    Err(error) => problem = Some(error.to_string()),
                }
                routes[which].note_failure(&connection);
                tokio::time::sleep(REDIAL_PAUSE).await;
            }
        };
        let outcome = tokio::time::timeout(patience, tries).await;
        outcome
            .unwrap_or_else(|_| Err(Unvisited::Silence(problem.or(routes.iter().find_map(Route::problem)))))
    }

    /// The socket leads to the node's admin actor for as long as the tunnel is kept.
    pub fn open(self, patience: Duration) -> anyhow::Result<Result<(BlockingStream, Tunnel), Unvisited>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let endpoint =
            runtime.block_on(async { Endpoint::bind(&self.key, None) }).context("cannot open a socket")?;
        let ((near, far), (tell, told), (hang_up, hung_up)) =
            (BlockingStream::pair()?, mpsc::channel(), oneshot::channel());
        let work = async move {
            match self.reach(&endpoint, patience).await {
                Ok((writer, reader)) => {
                    let _ = tell.send(Ok(()));
                    tokio::select! { _ = carry(writer, reader, far) => {}, _ = hung_up => {} }
                }
                Err(unvisited) => drop(tell.send(Err(unvisited))),
            }
            let _ = tokio::time::timeout(GOODBYE_TIME, endpoint.close()).await;
        };
        let thread = std::thread::Builder::new().name("tunnel".to_owned()).spawn(move || {
            runtime.block_on(work);
            // A lookup of the address may still be under way.
            runtime.shutdown_background();
        })?;
        let tunnel = Tunnel { open: Some((hang_up, thread)) };
        Ok(told.recv()?.map(|()| (near, tunnel)))
    }
}
