//! A small fleet in mid-work, from which each input starts, and the episodes that give the seeds.

use std::sync::{Arc, LazyLock};

use ed25519_dalek::SigningKey;
use outstation::admin::messages::{self as m, Content, Request};
use outstation::engine::replication::Direction;
use outstation::manifest::{self, Manifest};
use outstation::model::frame::Frame;
use outstation::model::grant::{Identity, Role, Seat, seal_key};
use outstation::model::id::PublicKey;
use outstation::model::name::Name;
use outstation::model::time::Period;
use outstation::model::token::Token;
use outstation::model::user::{Person, User, UserCredential, UserRole};
use serde_json::{Value, json};

use super::machine::{Image, Machine, PEER, Said};

pub const HUB: usize = 0;
/// Ann and Bob are edges at one site, and Cal is one at another.
pub const ANN: usize = 1;
pub const BOB: usize = 2;
const CAL: usize = 3;
/// Who speaks, and who is told.
pub const PAIRS: [(usize, usize); 3] = [(HUB, ANN), (ANN, HUB), (BOB, ANN)];

pub struct World {
    pub images: Vec<Image>,
    /// An admin of Ann's site alone.
    pub user: (Arc<User>, UserCredential),
    /// It has yet to be used.
    pub token: Token,
}

pub static WORLD: LazyLock<World> = LazyLock::new(|| {
    let key = |byte| SigningKey::from_bytes(&[byte; 32]);
    let founder = Identity::found(key(8), key(2), [2; 32], Name::fixed("hub"), Name::fixed("centre"));
    let (fleet, issuer) = (founder.fleet, founder.grant.key);
    let mut machines = vec![Image::new(founder).boot()];
    for (byte, name, site) in
        [(3, "ann", "shop"), (4, "bob", "shop"), (5, "cal", "depot"), (6, "dee", "shop")]
    {
        let (hub, seat) =
            (&mut machines[HUB].node, Seat::new(Name::fixed(name), Name::fixed(site), Role::Edge));
        hub.handle_invite(&[byte; 16], seat, Period::days(1)).unwrap();
        if name != "dee" {
            let (key, unseal) = (key(byte), [byte; 32]);
            let credential = hub.handle_join(PublicKey::of(&key), &[byte; 16], seal_key(unseal)).unwrap();
            let grant = credential.claims().unwrap();
            machines.push(Image::new(Identity { fleet, key, unseal, grant, credential, root: None }).boot());
        }
    }
    let person = Person { key: PublicKey::of(&key(7)), name: Name::fixed("eve"), role: UserRole::Admin };
    let credential = machines[HUB].node.handle_add_user(person, vec![Name::fixed("shop")]).unwrap();
    sync(&mut machines);
    let secret =
        json!({"SetSecret": {"name": "password", "sites": ["shop", "depot"], "value": "open sesame"}});
    for request in [secret, apply(&load(include_str!("shops.yaml"))), start("patch", &["shop", "depot"])] {
        assert!(machines[HUB].command(request).unwrap().get("Err").is_none());
    }
    sync(&mut machines);
    for _ in 0..2 {
        machines.iter_mut().for_each(|machine| machine.pass(Period::seconds(1), 0));
        sync(&mut machines);
    }
    machines[HUB].command(start("count", &["shop", "depot"])).unwrap();
    machines[ANN].command(start("hello", &["till-1", "till-2"])).unwrap();
    sync(&mut machines);
    let images: Vec<Image> = machines.iter_mut().map(Machine::save).collect();
    assert!([ANN, BOB].iter().all(|edge| !images[*edge].jobs.is_empty()), "the edges are at work");
    World {
        images,
        user: (Arc::new(credential.verify(&fleet).unwrap()), credential),
        token: Token { fleet, issuer, secret: [6; 16], addresses: vec!["hub.example.com:7400".to_owned()] },
    }
});

pub fn load(yaml: &str) -> Manifest {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes.txt"), "notes").unwrap();
    std::fs::write(folder.path().join("manifest.yaml"), yaml).unwrap();
    manifest::load(&[folder.path().join("manifest.yaml")]).unwrap_or_else(|it| panic!("{}", it.render(false)))
}

pub fn apply(Manifest { documents, files, .. }: &Manifest) -> Value {
    let files = files.values().cloned().map(Content).collect();
    json!(Request::from(m::Apply { documents: documents.clone(), files, dry_run: false }))
}

pub fn start(work: &str, targets: &[&str]) -> Value {
    json!({"Start": {"work": {"Named": work}, "targets": targets, "params": {}}})
}

pub fn connect(machine: &mut Machine, peer: &Identity) {
    let dials = machine.identity.grant.seat.name > peer.grant.seat.name || peer.grant.seat.is_hub();
    let dials = dials && !machine.identity.grant.seat.is_hub();
    let direction = if dials { Direction::Dialed } else { Direction::Accepted };
    machine.node.handle_connected(PEER, peer.grant.clone(), direction);
    machine.turn();
}

/// Until both are silent. Returns the first one's frames.
pub fn converse(speaker: &mut Machine, listener: &mut Machine) -> Vec<Frame> {
    connect(speaker, &listener.identity);
    connect(listener, &speaker.identity);
    let mut frames = Vec::new();
    while !(speaker.said.is_empty() && listener.said.is_empty()) {
        for said in std::mem::take(&mut speaker.said) {
            if let Said::Frame(frame) = &said {
                frames.push(frame.clone());
            }
            listener.hear(said);
        }
        std::mem::take(&mut listener.said).into_iter().for_each(|said| speaker.hear(said));
    }
    [speaker, listener].into_iter().for_each(|machine| machine.node.handle_disconnected(PEER));
    frames
}

fn sync(machines: &mut [Machine]) {
    for edge in [ANN, BOB, CAL, ANN, BOB] {
        let [hub, edge] = machines.get_disjoint_mut([HUB, edge]).unwrap();
        converse(hub, edge);
    }
}

/// Commands that a node may be given next.
pub fn commands(node: usize) -> Vec<Value> {
    let mut machine = WORLD.images[node].boot();
    let steer = |id: &Value, control: &str| json!({"Steer": {"id": id, "control": control}});
    let mut commands = vec![
        apply(&load(include_str!("later.yaml"))),
        start("count", &["shop", "depot"]),
        start("patch", &["shop"]),
        json!({"Switch": {"kind": "workflow", "name": "patch", "step": "install", "on": false}}),
        json!({"Delete": {"kind": "group", "name": "shops"}}),
        json!({"SetSecret": {"name": "password", "sites": ["shop"], "value": "another one"}}),
        json!({"Revoke": {"name": "bob", "only_a_user": false}}),
    ];
    let run = json!(machine.runs()[0]);
    commands.extend(["Cancel", "Pause", "Retry"].map(|control| steer(&run, control)));
    let approvals = machine.command(json!({"Approvals": {}})).unwrap();
    commands.extend(approvals.as_array().unwrap().iter().map(|it| steer(&it["assignment"], "Approve")));
    commands
}

/// The node after each of its commands, and after its jobs have ended in each way and time has passed.
pub fn episodes(node: usize) -> Vec<Machine> {
    let obeyed = commands(node).into_iter().filter_map(|command| {
        let mut machine = WORLD.images[node].boot();
        machine.command(command).ok()?;
        machine.turn();
        Some(machine)
    });
    let waited = [0, 1, 75].map(|status| {
        let mut machine = WORLD.images[node].boot();
        [1, 120].into_iter().for_each(|minutes| machine.pass(Period::minutes(minutes), status));
        machine
    });
    let mut reporter = WORLD.images[node].boot();
    super::messages::report_a_set(&mut reporter);
    obeyed.chain(waited).chain([reporter]).collect()
}
