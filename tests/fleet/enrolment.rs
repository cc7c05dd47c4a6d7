//! Who gets in: tokens, strangers, and the admin socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ed25519_dalek::SigningKey;
use outstation::home::Home;
use outstation::link::Endpoint;
use outstation::model::codec;
use outstation::model::frame::{GREETING_BYTES, Greeting};
use serde_json::json;

use crate::harness::{NOTE, Sandbox, eventually};

#[test]
fn a_token_works_once_and_survives_a_restart_of_its_hub() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let token = hub.ok("invite edge --site shop");
    assert_eq!(token.split_whitespace().count(), 1, "the token is printed alone");
    hub.kill();
    hub.start();
    let (first, second) = (sandbox.folder("first"), sandbox.folder("second"));
    second.run(&format!("join {}", &token[..token.len() - 1])).fails(2, "not a whole token");
    assert_eq!(first.json(&format!("join {token}"))["node"], "edge");
    hub.kill();
    hub.start();
    second.run(&format!("join {token}")).fails(1, "already been used");
    second.run("agent").fails(1, "there is no node");
    first.run(&format!("join {token}")).fails(1, "already holds a node");
    assert_eq!(hub.column("nodes", "name"), ["edge", "hub"]);
}

#[test]
fn a_token_expires_and_is_worthless_at_another_hub() {
    let sandbox = Sandbox::new();
    let (hub, edge) = (sandbox.folder("hub").founded().with_clock().started(), sandbox.folder("edge"));
    let other = hub.enrol_behind("other", "--site annex --role hub", &hub);
    let token = hub.ok("invite edge --site shop --expires 1h");
    other.sync();
    edge.run(&format!("join {token} --peer {}", other.address.unwrap())).fails(1, "not the hub that issued");
    edge.ok(&format!("join {token} --request request"));
    other.run("admit request grant").fails(1, "did not issue");
    hub.shift_clock(jiff::SignedDuration::from_hours(2));
    edge.run(&format!("join {token}")).fails(1, "has expired");
    hub.run("admit request grant").fails(1, "has expired");
}

#[test]
fn a_spreadsheet_invites_all_of_its_nodes_or_none() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let rows =
        "Stores\r\n\r\nName;Site;Role;Carries;Town\r\nn1;north;;;Oslo\r\nvan;road;Relay;north, south;\r\n";
    for (more, status, complaint) in [
        ("n1;south", 2, "already listed"),
        ("n2;south;egde", 2, "did you mean `edge`"),
        ("hub;south", 1, "already joined"),
    ] {
        sandbox.write("nodes.csv", format!("{rows}{more}"));
        hub.run("invite --from nodes.csv").fails(status, complaint);
    }
    sandbox.write("nodes.csv", rows);
    let printed = hub.ok("invite --from nodes.csv");
    let lines: Vec<_> = printed.lines().map(|line| line.rsplit_once(',').unwrap()).collect();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|it| it.0)),
        ["name,site,role", "n1,north,edge", "van,road,relay"]
    );
    for (folder, (_, token)) in ["n1", "van"].into_iter().zip(&lines[1..]) {
        assert_eq!(sandbox.folder(folder).json(&format!("join {token}"))["node"], folder);
    }
    let van = Home::new(sandbox.path("van")).identity().unwrap().unwrap();
    assert_eq!(json!(van.grant.seat.carries), json!(["north", "south"]));
}

#[test]
fn a_site_that_never_connects_enrols_and_works_by_files() {
    let sandbox = Sandbox::new();
    let [hub, edge, finder] = ["hub", "edge", "finder"].map(|name| sandbox.folder(name));
    hub.ok("init --name hub");
    let hub = hub.started();
    hub.run("invite edge --site island").fails(1, "--by-files");
    let token = hub.ok("invite edge --site island --by-files");
    edge.run(&format!("join {token}")).fails(2, "--request");
    edge.ok(&format!("join {token} --request request"));
    let keys = sandbox.read("edge/keys.json");
    sandbox.write("cut", &sandbox.read("request")[..100]);
    hub.run("admit cut grant").fails(2, "not a whole request");
    hub.ok("admit request lost");
    hub.ok("admit request grant");
    finder.ok(&format!("join {token} --request second"));
    hub.run("admit second other").fails(1, "already been used");
    finder.run(&format!("join {token} --grant grant")).fails(1, "keys are not in this folder");
    edge.ok(&format!("join {token} --grant grant"));
    assert_eq!(sandbox.read("edge/keys.json"), keys);

    let edge = edge.started();
    hub.apply(&format!("{{kind: task, name: t, run: {NOTE}}}"));
    let run = hub.submit("t --target edge");
    hub.ok("bundle export --for edge out");
    edge.ok("bundle import out");
    assert_eq!(edge.wait(&run), "completed");
    edge.ok("bundle export --for hub back");
    hub.ok("bundle import back");
    assert_eq!(hub.wait(&run), "completed");
}

#[test]
fn a_node_of_another_fleet_gets_nothing() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_env("OUTSTATION_LOG", "debug").started();
    hub.apply("{kind: task, name: private, run: 'true'}");
    let uplink = format!("uplink = [{{address = '{}'}}]", hub.address.unwrap());
    let stranger = sandbox.folder("stranger").founded().with_setting(&uplink).started();
    stranger.apply("{kind: task, name: foreign, run: 'true'}");
    eventually("the hub has turned it away", || hub.log().contains("not in this fleet"));

    for (node, task) in [(&hub, "private"), (&stranger, "foreign")] {
        assert_eq!(node.column("get tasks", "name"), [task]);
        assert_eq!(node.json("status")["peers"], json!([]));
    }
}

#[test]
fn a_members_credential_is_worthless_without_its_key() {
    let hub = Sandbox::new().hub();
    let member = Home::new(hub.enrol("edge").data).identity().unwrap().unwrap();
    let is_answered = async |key: &SigningKey| {
        let endpoint = Endpoint::bind(key, None).unwrap();
        let connection = endpoint.dial(&hub.address.unwrap().to_string(), &Default::default()).await;
        let (mut writer, mut reader) = connection.frames().await.unwrap();
        let _ = writer.send(&[codec::encode(&Greeting::Hello(Box::new(member.credential.clone())))]).await;
        reader.recv(GREETING_BYTES).await.is_ok()
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        assert!(!is_answered(&SigningKey::from_bytes(&[7; 32])).await);
        assert!(is_answered(&member.key).await);
    });
}

#[test]
fn an_edge_that_has_never_connected_lists_its_hub_and_works() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let mut edge = hub.enrol("edge");
    edge.link().cut();
    edge.start();
    assert_eq!(
        edge.json("status")["peers"],
        json!([{"name": "hub", "connected": false, "last_contact": null}])
    );
    edge.run("sync --timeout 100ms").fails(4, "did not finish");
    edge.apply(&format!("{{kind: task, name: local, run: {NOTE}}}"));
    edge.ok("run local");
    assert_eq!(sandbox.ran(), ["local"]);

    edge.link().heal();
    edge.sync();
    assert_eq!(edge.json("status")["peers"].as_array().unwrap().len(), 1);
    assert_eq!(hub.column("runs", "state"), ["completed"]);
}

#[test]
fn only_the_owner_can_open_the_folder_and_its_sockets() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub");
    fs::create_dir(&hub.data)
        .and_then(|()| fs::set_permissions(&hub.data, Permissions::from_mode(0o777)))
        .unwrap();
    let hub = hub.founded().started();
    hub.apply("{kind: task, name: t, run: 'true'}");
    hub.ok("run t");
    let mode = |name: &str| fs::metadata(hub.data.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "agent.sock", "runner/socket", "keys.json"].map(mode), [0o700, 0o600, 0o600, 0o600]);
}

#[test]
fn a_folder_that_all_users_share_is_not_taken_from_them() {
    let shared = Sandbox::new().folder("shared");
    fs::create_dir(&shared.data).unwrap();
    fs::set_permissions(&shared.data, Permissions::from_mode(0o1777)).unwrap();
    shared.run("init --name hub").fails(1, "is shared");
    assert_eq!(fs::metadata(&shared.data).unwrap().permissions().mode() & 0o7777, 0o1777);
}

#[test]
fn the_data_folders_path_may_be_very_long_and_odd() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub");
    hub.data = sandbox.path(&format!("{}/it's a: földer", vec!["d".repeat(200); 10].join("/")));
    let hub = hub.founded().started();
    hub.apply("{kind: task, name: t, run: outstation heartbeat && outstation context > $TMPDIR/context}");
    let run = hub.submit("t");
    assert_eq!(hub.wait(&run), "completed");
    assert!(sandbox.read("context").contains(&run));
}

#[test]
fn an_init_that_was_cut_short_can_be_repeated_but_a_node_that_lost_its_grant_keeps_its_keys() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded();
    let (grant, keys) = (hub.data.join("grant.json"), hub.data.join("keys.json"));
    fs::remove_file(&grant).unwrap();
    let mut hub = hub.founded().started();
    hub.ok("invite edge --site shop");
    hub.kill();
    let before = fs::read(&keys).unwrap();
    fs::remove_file(&grant).unwrap();
    hub.run("init --name hub").fails(1, "has lost its grant.json");
    assert_eq!(fs::read(&keys).unwrap(), before);
}
