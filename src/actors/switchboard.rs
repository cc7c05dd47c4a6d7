//! The actor that makes and takes connections, and starts a peer actor for each.
//!
//! It keeps one connection for each key in each direction. Two nodes of a site that dial each other so have
//! two, which costs a little on their LAN and needs no agreement on who gives way.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, SpawnHandle, WrapFuture};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::dialer::{Dialer, Office, Reach};
use super::evaluator::Dialing;
use super::greeting::{self, Greeted};
use super::peer::Peer;
use super::remotes::Remotes;
use super::shared::Shared;
use super::site::News;
use super::uplink::{Summons, Uplink};
use super::watchdog::Guard;
use crate::admin::views;
use crate::engine::effect::PeerId;
use crate::home::{self, Home};
use crate::link::{Connection, Endpoint, Route};
use crate::model::id::{BootId, PublicKey};
use crate::model::name::Name;
use crate::model::uplink::Transport;

/// Connections that have shaken hands and not yet shown a credential.
const STRANGERS: usize = 1024;
pub const DISPLACED: &str = "the same node connected again";
/// For those who missed the first.
const SECOND_KNOCK_AFTER: Duration = Duration::from_secs(5);

pub struct Switchboard {
    office: Office,
    uplinks: Vec<Rc<Uplink>>,
    mates: BTreeMap<String, (Rc<Dialer>, SpawnHandle)>,
    /// Held by the dialer that is connected to the key, so a second address of the same node stands by.
    turns: BTreeMap<PublicKey, Arc<Mutex<()>>>,
    /// By key, and whether we dialled.
    connections: BTreeMap<(PublicKey, bool), (PeerId, Connection)>,
    last_id: u64,
    remotes: Rc<Remotes>,
    knocking: Option<SpawnHandle>,
    _guard: Guard,
}

impl Switchboard {
    pub fn new(
        endpoint: Endpoint,
        shared: Arc<Shared>,
        uplinks: Vec<home::Uplink>,
        home: &Home,
        boot: BootId,
        context: &Context<Self>,
    ) -> Self {
        let office = Office { endpoint, shared, switchboard: context.address() };
        Self {
            uplinks: uplinks
                .into_iter()
                .map(|it| Uplink::new(office.clone(), it, home, boot).into())
                .collect(),
            mates: BTreeMap::new(),
            turns: BTreeMap::new(),
            connections: BTreeMap::new(),
            last_id: 0,
            remotes: Remotes::load(home.remotes()).into(),
            knocking: None,
            _guard: office.shared.lifeline.guard("switchboard"),
            office,
        }
    }

    fn dialers(&self) -> impl Iterator<Item = &Dialer> {
        self.uplinks
            .iter()
            .map(|uplink| &uplink.dialer)
            .chain(self.mates.values().map(|(dialer, _)| &**dialer))
    }

    fn report_dialing(&self) {
        let unreached = self.dialers().filter(|dialer| !dialer.reach.borrow().is_reached());
        self.office.shared.evaluator.do_send(Dialing(unreached.count()));
    }

    fn knock(&mut self, context: &mut Context<Self>) {
        let absent = self.remotes.except(|key| self.connections.contains_key(&(key, false)));
        let endpoint = self.office.endpoint.clone();
        let knocking = context.spawn(async move { endpoint.knock(&absent).await }.into_actor(self));
        if let Some(earlier) = self.knocking.replace(knocking) {
            context.cancel_future(earlier);
        }
    }
}

impl Actor for Switchboard {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(accept(self.office.clone()).into_actor(self));
        for uplink in self.uplinks.clone() {
            context.spawn(async move { uplink.run().await }.into_actor(self));
        }
        let remotes = Rc::clone(&self.remotes);
        context.spawn(async move { remotes.keep_written().await }.into_actor(self));
        self.report_dialing();
        self.knock(context);
        context.run_later(SECOND_KNOCK_AFTER, Self::knock);
    }
}

async fn accept(office: Office) {
    let mut strangers: VecDeque<JoinHandle<()>> = VecDeque::new();
    while let Some(connection) = office.endpoint.accept().await {
        strangers.retain(|greeting| !greeting.is_finished());
        // The oldest gives way, so that silent connections cannot keep members out.
        if strangers.len() >= STRANGERS {
            strangers.pop_front().iter().for_each(JoinHandle::abort);
        }
        let Office { shared, switchboard, .. } = office.clone();
        strangers.push_back(actix::spawn(async move {
            let remote = connection.remote();
            match greeting::as_listener(connection, &shared).await {
                Ok(Some(greeted)) if greeted.for_group => {
                    shared.competitor.do_send(News::Mate(Box::new(greeted)))
                }
                Ok(greeted) => greeted.into_iter().for_each(|greeted| switchboard.do_send(Arrived(greeted))),
                Err(error) => tracing::debug!("turned {remote} away: {}", error.to_string().escape_debug()),
            }
        }));
    }
}

/// The advertised addresses of the other nodes of this site.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Mates(pub Vec<String>);

impl Mates {
    pub const ADDRESSES_EACH: usize = 4;
}

/// `sync` was typed, for this peer or for all: dial now, and check the connections that seem to be up.
#[derive(Message)]
#[rtype(result = "Vec<Summons>")]
pub struct Summon(pub Option<Name>);

/// Adds what the receiver knows: the uplinks, or the site's group.
#[derive(Message)]
#[rtype(result = "views::Status")]
pub struct CompleteStatus(pub views::Status);

#[derive(Message)]
#[rtype(result = "()")]
pub struct HangUp(pub mpsc::Sender<()>);

#[derive(Message)]
#[rtype(result = "()")]
pub struct Arrived(pub Greeted);

#[derive(Message)]
#[rtype(result = "()")]
struct Left((PublicKey, bool), PeerId);

/// A dialer's reach has changed.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Redialed;

#[derive(Message)]
#[rtype(result = "Arc<Mutex<()>>")]
pub struct TurnFor(pub PublicKey);

impl Handler<Mates> for Switchboard {
    type Result = ();

    fn handle(&mut self, Mates(addresses): Mates, context: &mut Context<Self>) {
        for (_, (_, dialing)) in self.mates.extract_if(.., |address, _| !addresses.contains(address)) {
            context.cancel_future(dialing);
        }
        for address in addresses {
            if self.dialers().all(|dialer| dialer.route.address() != address) {
                let dialer = Rc::new(Dialer::new(self.office.clone(), Route::new(&address, None)));
                let own = Rc::clone(&dialer);
                let dialing = context.spawn(async move { own.keep_connected().await }.into_actor(self));
                self.mates.insert(address, (dialer, dialing));
            }
        }
        self.report_dialing();
    }
}

impl Handler<Summon> for Switchboard {
    type Result = MessageResult<Summon>;

    fn handle(&mut self, Summon(peer): Summon, context: &mut Context<Self>) -> Self::Result {
        for dialer in self.dialers().filter(|dialer| matches!(*dialer.reach.borrow(), Reach::Dialing)) {
            dialer.hurry.notify_one();
        }
        self.connections.values().for_each(|(_, connection)| connection.probe());
        self.knock(context);
        MessageResult(self.uplinks.iter().filter_map(|uplink| uplink.summon(peer.as_ref())).collect())
    }
}

impl Handler<CompleteStatus> for Switchboard {
    type Result = MessageResult<CompleteStatus>;

    fn handle(&mut self, CompleteStatus(mut status): CompleteStatus, _: &mut Context<Self>) -> Self::Result {
        status.uplinks = self.uplinks.iter().map(|uplink| uplink.view()).collect();
        status.alarms.extend(self.uplinks.iter().filter_map(|uplink| uplink.alarm()));
        MessageResult(status)
    }
}

impl Handler<HangUp> for Switchboard {
    type Result = ();

    fn handle(&mut self, HangUp(done): HangUp, context: &mut Context<Self>) {
        let (endpoint, uplinks) = (self.office.endpoint.clone(), self.uplinks.clone());
        let close = async move {
            endpoint.close().await;
            for uplink in uplinks {
                uplink.save().await;
            }
            drop(done);
        };
        context.spawn(close.into_actor(self));
    }
}

impl Handler<Arrived> for Switchboard {
    type Result = ();

    fn handle(&mut self, Arrived(greeted): Arrived, context: &mut Context<Self>) {
        self.last_id += 1;
        let (id, key, dialed) = (PeerId(self.last_id), greeted.grant.key, greeted.dialed);
        let connection = greeted.connection.clone();
        if let Some((_, earlier)) = self.connections.insert((key, dialed), (id, connection.clone())) {
            earlier.close(DISPLACED);
        }
        Peer::spawn(id, greeted, Arc::clone(&self.office.shared));
        let (switchboard, remotes) = (context.address(), Rc::clone(&self.remotes));
        actix::spawn(async move {
            if !dialed && connection.transport() == Transport::Quic {
                let mut remote = connection.remotes();
                remote.mark_changed();
                while remote.changed().await.is_ok() {
                    remotes.remember(key, *remote.borrow());
                }
            }
            connection.closed().await;
            switchboard.do_send(Left((key, dialed), id));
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

impl Handler<Redialed> for Switchboard {
    type Result = ();

    fn handle(&mut self, _: Redialed, _: &mut Context<Self>) {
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
