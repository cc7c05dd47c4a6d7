//! The actor that makes and takes connections, and starts a peer actor for each.
//!
//! It keeps one connection for each key in each direction. Two nodes of a site that dial each other so have
//! two, which costs a little on their LAN and needs no agreement on who gives way.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::evaluator::Dialing;
use super::greeting::{self, Greeted};
use super::peer::{Peer, Shared};
use super::watchdog::Guard;
use crate::engine::effect::PeerId;
use crate::home::Config;
use crate::link::{Connection, Endpoint};
use crate::model::id::PublicKey;

/// Connections that have shaken hands and not yet shown a credential.
const STRANGERS: usize = 1024;
/// Between connections that end as soon as they begin, doubling from the first to the second.
const REDIAL_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));
/// A connection that lasts this long was no refusal.
const SETTLED: Duration = Duration::from_secs(1);
/// How long changes to the list of remotes gather before it is written.
const REMOTES_PAUSE: Duration = Duration::from_millis(50);

struct Dialer {
    task: JoinHandle<()>,
    hurry: Arc<Notify>,
    connected: bool,
}

pub struct Switchboard {
    endpoint: Endpoint,
    shared: Arc<Shared>,
    uplinks: BTreeSet<String>,
    dialers: BTreeMap<String, Dialer>,
    /// Held by the dialer that is connected to the key, so a second address of the same node stands by.
    turns: BTreeMap<PublicKey, Arc<Mutex<()>>>,
    /// By key, and whether we dialled.
    connections: BTreeMap<(PublicKey, bool), (PeerId, Connection)>,
    last_id: u64,
    /// Where each peer that dialled in was last seen. After a restart they are knocked at, and so dial at once.
    remotes: BTreeMap<PublicKey, SocketAddr>,
    remotes_file: PathBuf,
    remotes_unwritten: bool,
    _guard: Guard,
}

impl Switchboard {
    pub fn new(endpoint: Endpoint, shared: Shared, config: &Config, remotes_file: PathBuf) -> Self {
        let remotes = std::fs::read(&remotes_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self {
            endpoint,
            _guard: shared.lifeline.guard("switchboard"),
            shared: Arc::new(shared),
            uplinks: config.uplinks.iter().map(|uplink| uplink.address.to_string()).collect(),
            dialers: BTreeMap::new(),
            turns: BTreeMap::new(),
            connections: BTreeMap::new(),
            last_id: 0,
            remotes: remotes.unwrap_or_default(),
            remotes_file,
            remotes_unwritten: false,
        }
    }

    fn dial(&mut self, mates: Vec<String>, context: &mut Context<Self>) {
        let wanted: BTreeSet<String> = self.uplinks.iter().cloned().chain(mates).collect();
        for (_, dialer) in self.dialers.extract_if(.., |address, _| !wanted.contains(address)) {
            dialer.task.abort();
        }
        for address in wanted {
            self.dialers.entry(address).or_insert_with_key(|address| {
                let hurry = Arc::new(Notify::new());
                let (endpoint, shared) = (self.endpoint.clone(), Arc::clone(&self.shared));
                let task = actix::spawn(keep_dialing(
                    address.clone(),
                    Arc::clone(&hurry),
                    endpoint,
                    shared,
                    context.address(),
                ));
                Dialer { task, hurry, connected: false }
            });
        }
        self.report_dialing();
    }

    fn report_dialing(&self) {
        self.shared
            .evaluator
            .do_send(Dialing(self.dialers.values().filter(|dialer| !dialer.connected).count()));
    }

    fn knock(&self) {
        for (_, remote) in
            self.remotes.iter().filter(|(key, _)| !self.connections.contains_key(&(**key, false)))
        {
            self.endpoint.knock(*remote);
        }
    }

    /// Losing the file only makes peers take longer to notice a restart, so it is not synced.
    fn remember(&mut self, key: PublicKey, remote: SocketAddr, context: &mut Context<Self>) {
        if self.remotes.insert(key, remote) != Some(remote)
            && !std::mem::replace(&mut self.remotes_unwritten, true)
        {
            context.run_later(REMOTES_PAUSE, |this, _| {
                this.remotes_unwritten = false;
                let (path, bytes) =
                    (this.remotes_file.clone(), serde_json::to_vec(&this.remotes).unwrap_or_default());
                tokio::task::spawn_blocking(move || std::fs::write(path, bytes));
            });
        }
    }
}

impl Actor for Switchboard {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(
            accept(self.endpoint.clone(), Arc::clone(&self.shared), context.address()).into_actor(self),
        );
        self.dial(Vec::new(), context);
        self.knock();
    }
}

async fn accept(endpoint: Endpoint, shared: Arc<Shared>, switchboard: Addr<Switchboard>) {
    let strangers = Arc::new(Semaphore::new(STRANGERS));
    while let Some(connection) = endpoint.accept().await {
        let Ok(permit) = Arc::clone(&strangers).try_acquire_owned() else { continue };
        let (shared, switchboard) = (Arc::clone(&shared), switchboard.clone());
        actix::spawn(async move {
            let remote = connection.remote();
            match greeting::as_listener(connection, &shared).await {
                Ok(greeted) => greeted
                    .into_iter()
                    .for_each(|greeted| switchboard.do_send(Arrived { greeted, dialed: false })),
                Err(error) => tracing::debug!("turned {remote} away: {}", error.to_string().escape_debug()),
            }
            drop(permit);
        });
    }
}

async fn keep_dialing(
    address: String,
    hurry: Arc<Notify>,
    endpoint: Endpoint,
    shared: Arc<Shared>,
    switchboard: Addr<Switchboard>,
) {
    let (mut pause, mut complaint) = (REDIAL_PAUSES.0, String::new());
    loop {
        let connection = endpoint.dial(&address, &hurry).await;
        let began = Instant::now();
        let Ok(turn) = switchboard.send(TurnFor(connection.peer())).await else { return };
        let Ok(held) = turn.try_lock() else {
            drop(connection);
            switchboard.do_send(Dialed(address.clone(), true));
            drop(turn.lock().await);
            switchboard.do_send(Dialed(address.clone(), false));
            continue;
        };
        match greeting::as_dialer(connection.clone(), &shared.identity).await {
            Ok(greeted) => {
                switchboard.do_send(Arrived { greeted, dialed: true });
                switchboard.do_send(Dialed(address.clone(), true));
                connection.closed().await;
                switchboard.do_send(Dialed(address.clone(), false));
            }
            // Only a new complaint is logged, so a week of the same one is one line.
            Err(error) if error.to_string() != complaint => {
                complaint = error.to_string();
                tracing::warn!("cannot use {}: {}", address.escape_debug(), complaint.escape_debug());
            }
            Err(_) => {}
        }
        drop((held, connection));
        pause = if began.elapsed() >= SETTLED { REDIAL_PAUSES.0 } else { (pause * 2).min(REDIAL_PAUSES.1) };
        let _ = tokio::time::timeout(pause, hurry.notified()).await;
    }
}

/// The advertised addresses of the other nodes of this site.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Mates(pub Vec<String>);

impl Mates {
    pub const ADDRESSES_EACH: usize = 4;
}

/// Dial now, and check the connections that seem to be up.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Hurry;

#[derive(Message)]
#[rtype(result = "()")]
pub struct HangUp(pub mpsc::Sender<()>);

#[derive(Message)]
#[rtype(result = "()")]
struct Arrived {
    greeted: Greeted,
    dialed: bool,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Left((PublicKey, bool), PeerId);

/// Whether the address now has a connection.
#[derive(Message)]
#[rtype(result = "()")]
struct Dialed(String, bool);

#[derive(Message)]
#[rtype(result = "Arc<Mutex<()>>")]
struct TurnFor(PublicKey);

impl Handler<Mates> for Switchboard {
    type Result = ();

    fn handle(&mut self, Mates(addresses): Mates, context: &mut Context<Self>) {
        self.dial(addresses, context);
    }
}

impl Handler<Hurry> for Switchboard {
    type Result = ();

    fn handle(&mut self, _: Hurry, _: &mut Context<Self>) {
        self.dialers.values().filter(|dialer| !dialer.connected).for_each(|dialer| dialer.hurry.notify_one());
        self.connections.values().for_each(|(_, connection)| connection.probe());
        self.knock();
    }
}

impl Handler<HangUp> for Switchboard {
    type Result = ();

    fn handle(&mut self, HangUp(done): HangUp, context: &mut Context<Self>) {
        let endpoint = self.endpoint.clone();
        let close = async move {
            endpoint.close().await;
            drop(done);
        };
        context.spawn(close.into_actor(self));
    }
}

impl Handler<Arrived> for Switchboard {
    type Result = ();

    fn handle(&mut self, Arrived { greeted, dialed }: Arrived, context: &mut Context<Self>) {
        self.last_id += 1;
        let (id, slot, connection) =
            (PeerId(self.last_id), (greeted.grant.key, dialed), greeted.connection.clone());
        if let Some((_, earlier)) = self.connections.insert(slot, (id, connection.clone())) {
            earlier.close("the same node connected again");
        }
        if !dialed {
            self.remember(slot.0, connection.remote(), context);
        }
        Peer::spawn(id, greeted, Arc::clone(&self.shared));
        let switchboard = context.address();
        actix::spawn(async move {
            connection.closed().await;
            switchboard.do_send(Left(slot, id));
        });
    }
}

impl Handler<Left> for Switchboard {
    type Result = ();

    fn handle(&mut self, Left(slot, id): Left, _: &mut Context<Self>) {
        if self.connections.get(&slot).is_some_and(|(current, _)| *current == id) {
            self.connections.remove(&slot);
        }
    }
}

impl Handler<Dialed> for Switchboard {
    type Result = ();

    fn handle(&mut self, Dialed(address, connected): Dialed, _: &mut Context<Self>) {
        if let Some(dialer) = self.dialers.get_mut(&address) {
            dialer.connected = connected;
        }
        self.report_dialing();
    }
}

impl Handler<TurnFor> for Switchboard {
    type Result = Arc<Mutex<()>>;

    fn handle(&mut self, TurnFor(key): TurnFor, _: &mut Context<Self>) -> Arc<Mutex<()>> {
        self.turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        Arc::clone(self.turns.entry(key).or_default())
    }
}
