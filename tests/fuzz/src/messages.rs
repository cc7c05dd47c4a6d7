//! The frames that are JSON: from a user or a runner through their framing, and from a site's log.

use std::io::Write;
use std::os::unix::net::UnixStream;

use outstation::admin::Caller;
use outstation::admin::messages::{Request, USER_MESSAGE_BYTES};
use outstation::engine::lease::{Bid, Change};
use outstation::engine::scaleset::view::SetView;
use outstation::engine::scaleset::{self, Host, Planner, Spec, events};
use outstation::engine::site::{Command, SiteState};
use outstation::engine::supervision::Attached;
use outstation::model::definition::Definition;
use outstation::model::id::Hash;
use outstation::model::job::{Exit, JobResult, Question};
use outstation::model::name::Name;
use outstation::model::scaleset::lease_name;
use outstation::model::site::Fence;
use outstation::model::time::{Now, Period, SteadyTime, WallTime};
use outstation::runner::framing::Decoder;
use outstation::runner::protocol::ToAgent;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::machine::{Machine, RUNNER};
use super::world::{self, ANN, HUB, WORLD};
use super::{Seed, parts};

const OWNER: u8 = 0;
const USER: u8 = 1;
const FROM_RUNNER: u8 = 2;
const SITE: u8 = 3;
pub const MODES: u8 = 4;

/// A part with this tag gets its length. Any other goes into the socket as it is.
const MESSAGE: u8 = 0;
const SET: &str = "workers";

pub fn run(mode: u8, input: &[u8]) {
    if mode == SITE {
        return follow_log(input);
    }
    let mut machine = WORLD.images[if mode == USER { HUB } else { ANN }].boot();
    if mode == FROM_RUNNER {
        for message in receive(input) {
            match message {
                ToAgent::Attached { runner, running, ended, .. } => machine.node.handle_attached(Attached {
                    runner,
                    running,
                    ended,
                    previous_exited_empty: false,
                }),
                ToAgent::Ended(result) => machine.node.handle_result(result),
                _ => {}
            }
            machine.turn();
        }
    } else {
        let caller = if mode == USER { Caller::User(WORLD.user.0.clone()) } else { Caller::Owner };
        for request in receive::<Request>(input) {
            let _ = machine.ask(&caller, request);
            machine.turn();
        }
        assert!(mode == OWNER || machine.launches == 0, "a user of one site has made the hub run a job");
    }
    machine.pass(Period::minutes(3), 0);
    machine.examine();
}

/// The messages before the first that is malformed.
fn receive<T: DeserializeOwned>(input: &[u8]) -> Vec<T> {
    let (mut near, far) = UnixStream::pair().unwrap();
    let framed = parts::split(input, 2).into_iter().flat_map(|(tag, part)| {
        (part.len() as u32)
            .to_be_bytes()
            .into_iter()
            .filter(move |_| tag == MESSAGE)
            .chain(part.iter().copied())
    });
    near.write_all(&framed.collect::<Vec<u8>>()).unwrap();
    drop(near);
    let mut decoder = Decoder::new(USER_MESSAGE_BYTES);
    std::iter::from_fn(|| decoder.read(&far).ok()?).collect()
}

fn hosts() -> [Host; 2] {
    ["ann", "bob"].map(|name| Host { name: Name::fixed(name), zone: None, present: true })
}

/// Any member can put a command for a scale set into the log, which every member then applies.
fn follow_log(input: &[u8]) {
    let (mut state, mut planner) = (SiteState::default(), Planner::default());
    let mut now = Now { wall: WallTime::EARLIEST, steady: SteadyTime(0) };
    for (minutes, part) in parts::split(input, 4) {
        let Some(command) = serde_json::from_slice(part).ok().filter(Command::is_open) else { continue };
        let _ = state.apply(command, 1);
        let time = Period::minutes(minutes.into());
        now = Now { wall: now.wall + time, steady: now.steady + time };
        for (name, set) in state.sets().cloned().unwrap_or_default().iter() {
            SetView::new(name, &Name::fixed("shop"), set, &hosts(), None).forecast(1);
            set.instances.keys().for_each(|id| drop(events::scheduled(name, set, *id, "2020-07-01")));
            let moves = Box::new(scaleset::Command::Moves(planner.plan(set, &hosts(), now).moves));
            let _ = state.apply(
                Command::Set { set: name.clone(), fence: Some(Fence(0)), at: now.wall, command: moves },
                1,
            );
        }
        if state.leases.held.is_empty() {
            let _ = state.apply(grant(), 1);
        }
    }
    assert_eq!(serde_json::from_value::<SiteState>(json!(state)).unwrap(), state, "a snapshot differs");
}

/// Of the controller's lease, with the fence 0.
fn grant() -> Command {
    let bid = Bid { id: uuid::Uuid::nil(), ttl: Period::seconds(1), linger: Period(0), for_service: false };
    let change = Change::Grant { bid, node: Name::fixed("ann"), at: WallTime::EARLIEST };
    Command::Lease { name: lease_name(&Name::fixed(SET)).unwrap(), change, term: 1 }
}

fn define() -> scaleset::Command {
    let Some(Definition::Scaleset(set)) =
        world::load(include_str!("later.yaml")).documents.pop().map(|it| it.definition)
    else {
        panic!("the last definition is a scale set")
    };
    scaleset::Command::Define { generation: 1, spec: Box::new(Spec::from(&*set)), salt: Hash::default() }
}

/// As the leader of a site does.
pub fn report_a_set(machine: &mut Machine) {
    let (mut sets, name, now) = (scaleset::Sets::default(), Name::fixed(SET), machine.node.known().now);
    sets.apply(&name, define(), true, now.wall).unwrap();
    let moves = Planner::default().plan(sets.get(&name).unwrap(), &hosts(), now).moves;
    sets.apply(&name, scaleset::Command::Moves(moves), true, now.wall).unwrap();
    let view = SetView::new(&name, &Name::fixed("shop"), sets.get(&name).unwrap(), &hosts(), None);
    machine.node.handle_sets_report(Fence(5), vec![view], sets.watermarks());
    machine.turn();
}

pub fn seeds() -> Vec<Seed> {
    let join =
        |messages: &[Value]| parts::join(messages.iter().map(|it| (MESSAGE, it.to_string().into_bytes())));
    let (window, run) = (json!({"offset": 0, "limit": 10}), WORLD.images[ANN].boot().runs()[0]);
    let looks = [
        json!({"Grid": {"run": run, "steps": ["backup", "each"], "filter": {"search": "till"}, "window": window}}),
        json!({"Assignments": {"id": run, "filter": {"state": "running"}, "window": window}}),
        json!({"Targets": {"among": {"Children": "shop"}, "window": window}}),
        json!({"Audit": {"limit": 5, "action": "run", "run": run, "since": 1}}),
        json!({"Why": {"subject": "till-1"}}),
        json!({"Watch": {"run": run, "since": 0}}),
    ];
    let commands = world::commands(ANN).into_iter().map(|command| join(&[command])).chain([join(&looks)]);
    let mut seeds: Vec<Seed> = commands.flat_map(|seed| [(OWNER, seed.clone()), (USER, seed)]).collect();

    let running: Vec<_> = WORLD.images[ANN].jobs.iter().copied().collect();
    let question = Some(Question::new("Go on?".to_owned(), None, None));
    let outputs = Ok([("key".to_owned(), "value".to_owned())].into());
    let asking = JobResult { question, outputs, ..JobResult::bare(running[0], Exit::Code(0)) };
    let ended = vec![JobResult::bare(running[0], Exit::Signal(9))];
    for message in [ToAgent::Ended(asking), ToAgent::Attached { version: 1, runner: RUNNER, running, ended }]
    {
        seeds.push((FROM_RUNNER, join(&[json!(message)])));
    }

    let made = json!({"version": 1, "generation": 1, "turn": 0, "running": true});
    let later = [
        json!({"Order": {"Scale": 1}}),
        json!({"Order": {"Protect": [2, "scale-in"]}}),
        json!({"Order": {"Act": ["reimage", [1]]}}),
        json!({"Reports": [[1, {"Status": {"of": [1, 0], "made": made, "health": "unhealthy"}}], [3, "Gone"]]}),
        json!({"Moves": [{"Autoscale": {"from": 3, "to": 5}}, {"Upgrade": 1}, {"ScaleIn": 2}]}),
        json!({"Delete": {"generation": 2}}),
    ];
    for command in later {
        let log = [json!(define()), json!({"Order": "Resume"}), command, json!({"Approve": 3})];
        let log =
            log.map(|it| json!({"Set": {"set": SET, "fence": 0, "at": WallTime::EARLIEST, "command": it}}));
        seeds.push((SITE, join(&log)));
    }
    seeds
}
