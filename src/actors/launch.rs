//! Opens the store, and starts each actor on its arbiter.

use std::sync::Arc;

use actix::{Actor, Addr, Arbiter, Context};
use anyhow::Context as _;
use bytesize::ByteSize;

use super::admin::Admin;
use super::deeds::Doer;
use super::evaluator::{self, Evaluator};
use super::shared::Shared;
use super::site::{self, Competitor};
use super::supervisor::{self, Supervisor};
use super::switchboard::Switchboard;
use super::{Ending, Lifeline, Mode, StoreShelf, herald, janitor, notify, opening, peer};
use crate::admin::Handle;
use crate::engine::pruning::Retention;
use crate::engine::{Node, Settings, Start};
use crate::home::{Aside, Config, Home, Passes};
use crate::link::Endpoint;
use crate::model::grant::Identity;
use crate::model::id::Incarnation;
use crate::runner::{socket, system};
use crate::store::depot::Depot;
use crate::store::{Maker, Reader};
use crate::web;

/// With this set, an agent obeys `Provoke`.
const FAULTS_VARIABLE: &str = "OUTSTATION_TEST_FAULTS";
/// Folding a record that holds this text panics.
const POISON_VARIABLE: &str = "OUTSTATION_TEST_POISON";

/// Tells the builds of one version apart too, since only the build that saved a piece can read it.
fn program() -> String {
    let built = std::fs::metadata("/proc/self/exe").and_then(|exe| Ok((exe.len(), exe.modified()?)));
    format!("{} {:?}", crate::VERSION, built.ok())
}

pub struct Launch {
    pub home: Home,
    pub identity: Identity,
    pub config: Config,
    pub mode: Mode,
    pub lifeline: Lifeline,
}

type Actors = (Addr<Evaluator>, Addr<Admin>, Addr<Competitor>, Option<Addr<Switchboard>>, Reader);

impl Launch {
    pub async fn start_actors(self) -> anyhow::Result<Actors> {
        let Self { home, identity, config, mode, lifeline } = self;
        let outer = Arbiter::new();
        let endpoint = match mode {
            Mode::Fleet => Some(bind(&outer, &identity, &config).await?),
            Mode::Embedded | Mode::WindingUp => None,
        };
        let addresses =
            endpoint.as_ref().map(|endpoint| config.addresses(endpoint.local_addr())).unwrap_or_default();
        let server = config.http.map(|address| web::Server::bind(address, &home, &config)).transpose()?;
        let poison = std::env::var(POISON_VARIABLE).ok().map(String::into_bytes);
        let depot = Depot::new(home.path());
        let settings = Settings {
            slots: config.slots.get(),
            version: crate::VERSION.to_owned(),
            addresses,
            zone: config.zone.clone(),
            retention: (mode == Mode::Fleet).then(|| retention(&config, &identity)),
            artifact_folder: depot.folder().to_string_lossy().into_owned(),
            secrets: supervisor::lent_secrets(mode),
            poison,
        };
        let boot = system::boot_id()?;
        let (mut node, reader, writer) =
            opening::open_store(&home, &Maker { boot, program: program() }, mode, |reader| {
                Node::new(identity.clone(), settings.clone(), Box::new(StoreShelf(reader, lifeline.clone())))
            })?;
        let uptime = system::boot_clock();
        let steady = node.start(Start {
            incarnation: Incarnation(getrandom::u64()?),
            boot,
            uptime,
            wall: system::wall_clock(),
        });
        let imprint = home.imprint()?;
        if mode == Mode::Fleet {
            node.handle_imprint(imprint);
        }
        depot.tidy();
        depot.held().into_iter().for_each(|content| node.handle_artifact(content));
        if mode == Mode::WindingUp {
            node.handle_suspend();
        }

        let context = Context::<Evaluator>::new();
        let evaluator = actix::AsyncContext::address(&context);
        let (mailbox, inbox) = actix::dev::channel::channel(16);
        let competitor = Addr::new(mailbox);
        let (guests, arrivals) = tokio::sync::mpsc::channel(16);
        let revocations = tokio::sync::watch::Sender::new(Arc::clone(node.known().members.revocations()));
        let shared = Arc::new(Shared {
            guests,
            revocations: revocations.subscribe(),
            traffic: Default::default(),
            passes: Arc::new(Passes::load(&home)),
            console: server.as_ref().map(web::Server::console),
            identity: identity.clone(),
            reader: reader.clone(),
            depot,
            jobs: home.jobs(),
            evaluator: evaluator.clone(),
            competitor: competitor.clone(),
            deliveries: Arc::new(tokio::sync::Semaphore::new(peer::ALL_DELIVERIES)),
            lifeline: lifeline.clone(),
        });
        let supervisor = Supervisor::new(&shared, &config, mode);
        let start = crate::site::Start {
            key: identity.grant.key,
            name: identity.grant.seat.name.clone(),
            log: node.site().log().to_vec(),
            log_writes: node.site().log_writes(),
            imprint,
        };
        let (charter, memos) = (node.charter().unwrap_or_default(), node.site().memos().clone());
        let setup = site::Setup {
            start,
            charter,
            memos,
            boot,
            metadata: config.metadata,
            endpoint: endpoint.clone(),
        };
        let ((started, outcome), own) = (tokio::sync::oneshot::channel(), Arc::clone(&shared));
        outer.spawn_fn(move || {
            drop(
                started
                    .send(Competitor::new(setup, own).map(|it| drop(Context::with_receiver(inbox).run(it)))),
            );
        });
        outcome
            .await?
            .context("cannot read this node's copy of its site's log; a later version may have written it")?;
        let (mut doer, janitor) = (Doer::new(Arc::clone(&shared)), Arc::default());
        outer.spawn(janitor::work(Arc::clone(&shared), Arc::clone(&janitor)));
        let failed = lifeline.clone();
        let committer = writer
            .start(move |deeds| doer.carry_out(deeds), move |error| failed.end(Ending::Store(error)))?;
        let switchboard = endpoint.map(|endpoint| {
            let (uplinks, home, shared) = (config.uplinks.clone(), home.clone(), Arc::clone(&shared));
            Switchboard::start_in_arbiter(&outer.handle(), move |context| {
                Switchboard::new(endpoint, shared, uplinks, &home, boot, context)
            })
        });
        let provokable = std::env::var_os(FAULTS_VARIABLE).is_some();
        let (changes, changed) = tokio::sync::watch::channel(());
        let setup = evaluator::Setup {
            changes,
            fleet: identity.fleet,
            settings,
            started: (uptime, steady),
            provokable,
            revocations,
            reader: reader.clone(),
            disk: evaluator::DiskWatch::new(mode == Mode::Fleet, home.asides(Aside::Damaged)),
            janitor,
            competitor: competitor.clone(),
            switchboard: switchboard.clone(),
        };
        context.run(Evaluator::new(node, committer, setup, &lifeline));
        supervisor.start();

        let listener = socket::listen(&home.socket())
            .with_context(|| format!("cannot listen on {}", home.socket().display()))?;
        let ((questions, asked), front) = (tokio::sync::mpsc::channel(16), Arbiter::new());
        let owner = Handle::new(questions, changed);
        if let Some(server) = server {
            let context = server.context(owner.clone(), &identity, Arc::clone(&shared.passes))?;
            front.spawn(server.run(context));
        }
        if let Some(command) = config.notify {
            let notifier = notify::Notifier { command, node: identity.grant.seat.name.clone(), home };
            front.spawn(notifier.work(owner.clone()));
        }
        if mode == Mode::Fleet && !identity.grant.seat.is_hub() {
            front.spawn(herald::work(owner, Arc::clone(&shared)));
        }
        let admin = Admin::new((listener, arrivals, asked), shared, switchboard.clone());
        Ok((evaluator, Admin::start_in_arbiter(&front.handle(), |_| admin), competitor, switchboard, reader))
    }
}

fn retention(config: &Config, identity: &Identity) -> Retention {
    let quota = config.quota.unwrap_or(ByteSize::gib(if identity.grant.seat.is_hub() { 32 } else { 2 }));
    Retention {
        keep_for: config.keep,
        runs: config.keep_runs,
        assignments: config.keep_assignments,
        quota_bytes: quota.0,
    }
}

/// quinn runs on the runtime in which its endpoint is made.
async fn bind(arbiter: &Arbiter, identity: &Identity, config: &Config) -> anyhow::Result<Endpoint> {
    let (bound, endpoint) = tokio::sync::oneshot::channel();
    let (key, listen) = (identity.key.clone(), config.listen);
    arbiter.spawn_fn(move || drop(bound.send(Endpoint::bind(&key, listen))));
    endpoint.await?.with_context(|| match listen {
        Some(listen) => {
            format!("cannot listen on {listen}; change `listen` in node.toml, or stop what uses that port")
        }
        None => "cannot open a UDP socket".to_owned(),
    })
}
