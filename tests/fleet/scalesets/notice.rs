//! The metadata endpoint, as a plain HTTP client meets it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::harness::{HOLD, Site, eventually, own_address};

const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const PROTECTION: &str = "/metadata/protection?api-version=2020-07-01";

fn url(sandbox: &Sandbox, id: u64) -> String {
    process(sandbox, id);
    sandbox.read(&format!("workers-{id}.url")).trim().to_owned()
}

fn http_with(header: &str, method: &str, url: &str, body: &str) -> (u16, Value) {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    assert!(address.starts_with("127."), "{url}");
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let request = format!(
        "{method} /{path} HTTP/1.1\r\nHost: x\r\n{header}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap())
}

fn http(method: &str, url: &str, body: &str) -> (u16, Value) {
    http_with("Metadata: true\r\n", method, url, body)
}

#[test]
fn a_client_that_approves_goes_early_and_a_silent_one_lives_to_its_deadline_through_a_restart() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    let handler = r#"
        events="$OUTSTATION_METADATA_URL/metadata/scheduledevents?api-version=2019-01-01"
        until id=$(curl -s -H Metadata:true "$events" | grep -o '"EventId":"[^"]*"'); do sleep 0.02; done
        echo drained > $TMPDIR/ran
        curl -s -H Metadata:true -d "{\"StartRequests\": [{$id}]}" "$events""#;
    sandbox.write("handler.sh", handler);
    let run = format!("test $OUTSTATION_INSTANCE_ID = 2 && sh $TMPDIR/handler.sh & {IDLE}");
    let set =
        |notice| manifest(&format!("capacity: 2, terminate_notice: {notice}, instance: {{run: '{run}'}}"));
    hub.apply(&set("1h"));
    becomes(|| alive(&sandbox), [1, 2]);
    hub.ok("scaleset scale workers 1");
    await_running(&hub, [1]);
    assert_eq!((sandbox.ran(), alive(&sandbox)), (vec!["drained".to_owned()], vec![1]));

    hub.apply(&set("4s"));
    let events = url(&sandbox, 1) + EVENTS;
    hub.ok("scaleset scale workers 0");
    let deadline: Timestamp = show(&hub)["instances"][0]["not_before"].as_str().unwrap().parse().unwrap();
    let before = http("GET", &events, "");
    hub.kill();
    hub.start();
    becomes(|| listed(&hub, "state"), ["1 terminating"]);
    assert_eq!(http("GET", &events, ""), before);
    eventually("the silent one is gone", || alive(&sandbox).is_empty());
    assert!(Timestamp::now() >= deadline);
    await_running(&hub, []);
    assert_eq!(sandbox.lines("starts").len(), 2);
}

#[test]
fn the_endpoint_speaks_as_azures_does_and_only_of_its_own_instance() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&idlers("capacity: 2, zones: [a], terminate_notice: 1h"));
    let [stays, goes] = [1, 2].map(|id| url(&sandbox, id));
    let events = format!("{goes}{EVENTS}");
    let quiet = http("GET", &events, "");
    assert_eq!(quiet, (200, json!({"DocumentIncarnation": 1, "Events": []})));
    let compute =
        http("GET", &format!("{goes}/metadata/instance?api-version=2021-02-01"), "").1["compute"].take();
    assert_eq!([&compute["name"], &compute["zone"]], ["workers-2", "a"]);

    assert_eq!(http("PUT", &format!("{stays}{PROTECTION}"), r#"{"protection": "scale-in"}"#).0, 200);
    hub.ok("scaleset scale workers 0");
    assert_eq!(listed(&hub, "state")[1], "2 terminating");
    assert_eq!(http("PUT", &format!("{goes}{PROTECTION}"), r#"{"protection": "scale-in"}"#).0, 409);
    hub.run("scaleset protect workers 2 scale-in").fails(1, "terminating");

    let document = http("GET", &events, "").1;
    let (id, not_before) = (&document["Events"][0]["EventId"], &document["Events"][0]["NotBefore"]);
    let expected = json!({"DocumentIncarnation": 2, "Events": [{
        "EventId": id, "EventType": "Terminate", "ResourceType": "VirtualMachine", "Resources": ["workers-2"],
        "EventStatus": "Scheduled", "NotBefore": not_before, "Description": "The scale set is being scaled in.",
        "EventSource": "User", "DurationInSeconds": -1,
    }]});
    assert_eq!(document, expected);
    assert!(jiff::fmt::rfc2822::parse(not_before.as_str().unwrap()).unwrap().timestamp() > Timestamp::now());
    assert_eq!(http("GET", &format!("{stays}{EVENTS}"), ""), quiet);
    assert_eq!(http("GET", &events.replace("2020-07-01", "2017-11-01"), ""), quiet);

    let approval = json!({"DocumentIncarnation": 2, "StartRequests": [{"EventId": id}]}).to_string();
    let refusals = [
        (400, http_with("", "GET", &events, "")),
        (400, http("GET", &format!("{goes}/metadata/scheduledevents"), "")),
        (400, http("GET", &events.replace("2020-07-01", "latest"), "")),
        (400, http("POST", &events, "{")),
        (400, http("POST", &format!("{stays}{EVENTS}"), &approval)),
        (404, http("GET", &events.replace("/2-", "/1-"), "")),
    ];
    for (expected, (status, answer)) in refusals {
        assert!(status == expected && answer["error"].is_string(), "{status} {answer}");
    }
    assert_eq!(alive(&sandbox), [1, 2]);
    assert_eq!(http("POST", &events, &approval).0, 200);
    await_running(&hub, [1]);
    assert_eq!(http("POST", &events, &approval).0, 200);
}

#[test]
fn a_hold_lasts_as_long_as_its_command_and_lapses_if_it_is_killed() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    hub.apply(&idlers("capacity: 2, terminate_notice: 1h"));
    let inside = |id| sandbox.folder("guest").with_env("OUTSTATION_METADATA_URL", url(&sandbox, id));
    let mut finishes = inside(1).spawn(&format!("scaleset hold -- sh -c '{HOLD}; exit 7'"));
    let killed = inside(2).spawn("scaleset hold -- sleep 600");
    becomes(|| listed(&hub, "protection"), ["1 scale-in", "2 scale-in"]);
    inside(1).run("scaleset ack").fails(1, "no termination notice");
    hub.ok("scaleset scale workers 0");
    drop(killed);
    becomes(|| listed(&hub, "state"), ["1 running", "2 terminating"]);
    inside(2).run("scaleset hold -- true").fails(1, "terminating");
    inside(2).ok("scaleset ack");
    sandbox.release();
    finishes.finish().exits(7);
    becomes(|| listed(&hub, "state"), ["1 terminating"]);
    hub.run("scaleset ack").fails(2, "only inside an instance");
}

#[test]
fn instances_go_to_the_nodes_of_their_zones_and_reach_the_endpoint_that_node_toml_names() {
    let mut site = Site::new(&["edge"; 2]);
    let (sandbox, addresses) = (site.sandbox.clone(), [own_address(), own_address()]);
    let squatter = TcpListener::bind(addresses[1]).unwrap();
    for (zone, address) in ["b", "a"].into_iter().zip(addresses) {
        let mut node = site.nodes.remove(0);
        node.stop();
        site.nodes.push(node.with_setting(&format!("zone = '{zone}'\nmetadata = '{address}'")).started());
    }
    becomes(|| site.nodes[0].json("status")["learners"].take(), json!(["n1"]));
    site.nodes.iter().for_each(Node::sync);
    site.deploy(&idlers("site: shop, mode: flexible, zones: [a, b, c], capacity: 4"));
    eventually("a port that is taken is an alarm", || {
        site.nodes[1].alarms().concat().contains("cannot listen")
    });
    drop(squatter);
    await_running(&site.nodes[0], 1..=4);
    assert_eq!(listed(&site.nodes[0], "zone"), ["1 a", "2 b", "3 a", "4 b"]);
    assert_eq!(listed(&site.nodes[0], "node"), ["1 n1", "2 n0", "3 n1", "4 n0"]);

    let token = url(&sandbox, 1).strip_prefix(&format!("http://{}/", addresses[1])).unwrap().to_owned();
    for address in addresses {
        let (_, shown) =
            http("GET", &format!("http://{address}/{token}/metadata/instance?api-version=1"), "");
        assert_eq!([&shown["compute"]["name"], &shown["compute"]["zone"]], ["workers-1", "a"]);
    }
    site.nodes[0].ok("scaleset add workers --zone c");
    assert_eq!(listed(&site.nodes[0], "state")[4], "5 pending");
}
