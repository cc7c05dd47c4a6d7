//! The console, the API, the metrics and `notify`, through curl. tests/browser has what needs a browser.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use outstation::model::limits::HTTP_STREAMS;
use serde_json::{Value, json};

use crate::harness::{Node, Running, Sandbox, assert_holds, becomes, eventually, noise};

const MANIFEST: &str = r#"
{kind: target, name: <script>, type: "<b>", node: edge, properties: {note: "<img src=x>"}}
---
kind: workflow
name: patch
params: {version: null}
steps:
  - {name: ask, approval: {message: "<i>Go?</i>", approve_label: Go, reject_label: Not today}}
  - {name: install, run: 'echo "<u>$OUTSTATION_PARAM_VERSION"', needs: [ask]}
---
{kind: task, name: fail, run: exit 3, retry: {attempts: 1}}
"#;

/// Someone at one node's console or API.
struct Visitor {
    base: String,
    arguments: Vec<String>,
}

impl Visitor {
    fn stranger(node: &Node) -> Self {
        Self { base: node.ok("console").split_once("/login").unwrap().0.to_owned(), arguments: Vec::new() }
    }

    fn with(&self, header: &str) -> Self {
        Self {
            base: self.base.clone(),
            arguments: [&self.arguments[..], &["-H".into(), header.into()]].concat(),
        }
    }

    fn with_token(node: &Node, line: &str) -> Self {
        Self::stranger(node).with(&format!("Authorization: Bearer {}", node.ok(&format!("token add {line}"))))
    }

    fn signed_in(node: &Node) -> Self {
        let (stranger, link) = (Self::stranger(node), node.ok("console"));
        let (status, head) = stranger.send(&link[stranger.base.len()..], &["-i"]);
        assert_eq!((status, stranger.get(&link[stranger.base.len()..]).0), (303, 403));
        let cookie = head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
        assert_holds(cookie, "HttpOnly; SameSite=Lax");
        stranger.with(&format!("Cookie: {}", cookie.split(';').next().unwrap()))
    }

    fn curl(&self, path: &str, more: &[&str]) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sSgN", "--noproxy", "*"])
            .args(&self.arguments)
            .args(more)
            .arg(format!("{}{path}", self.base));
        curl
    }

    fn send(&self, path: &str, more: &[&str]) -> (u16, String) {
        let mut body = Running::start(self.curl(path, &[more, &["-w", "%{http_code}"]].concat()))
            .finish()
            .exits(0)
            .out
            .clone();
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(path, &[])
    }

    #[track_caller]
    fn page(&self, path: &str) -> String {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    fn read(&self, path: &str) -> Value {
        serde_json::from_str(&self.page(&format!("/api/v1{path}"))).unwrap()
    }

    fn post(&self, path: &str, body: Value) -> (u16, Value) {
        let (status, body) = self.send(&format!("/api/v1{path}"), &["-d", &body.to_string()]);
        (status, serde_json::from_str(&body).unwrap())
    }

    fn submit(&self, path: &str, fields: &str) -> (u16, String) {
        let page = self.page("/");
        let key = &page.split_once(r#"name="form-key" value=""#).unwrap().1[..64];
        self.send(path, &["-i", "-d", &format!("form-key={key}&{fields}")])
    }
}

fn fleet() -> (Sandbox, Node, Node) {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_setting("http = '127.0.0.1:0'").with_clock().started();
    let edge = hub.edge("edge");
    hub.apply(MANIFEST);
    (sandbox, hub, edge)
}

#[test]
fn nothing_is_shown_or_done_without_a_login_or_from_another_site() {
    let (_sandbox, hub, edge) = fleet();
    edge.run("console").fails(1, "--http");
    let (stranger, owner) = (Visitor::stranger(&hub), Visitor::signed_in(&hub));
    for path in ["/", "/runs", "/start", "/approvals", "/targets", "/services", "/scalesets", "/audit"] {
        assert_eq!((stranger.get(path).0, owner.get(path).0), (303, 200), "{path}");
    }
    let link = hub.ok("console");
    let guessed = stranger.with(&format!("Authorization: Bearer {}", link.rsplit('/').next().unwrap()));
    for path in ["/api/v1/status", "/api/v1/events", "/api/v1/openapi.json", "/metrics", "/live"] {
        assert_eq!((stranger.get(path).0, guessed.get(path).0), (401, 401), "{path}");
    }
    assert_eq!(stranger.get("/healthz"), (200, "ok\n".to_owned()));
    assert_eq!(owner.with("Host: other.example").get("/").0, 421);

    let start = "workflow=fail";
    assert_eq!(owner.send("/start", &["-d", start]).0, 403);
    assert_eq!(owner.with("Origin: http://other.example").submit("/start", start).0, 403);
    assert_eq!(owner.post("/runs", json!({"workflow": "fail"})).0, 403);
    assert_eq!(hub.json("runs"), json!([]));
    assert_eq!(owner.submit("/start", start).0, 303);
    let retry = format!("control=retry&id={}&back=//other.example/", hub.column("runs", "id")[0]);
    hub.wait(&hub.column("runs", "id")[0]);
    let page = owner.page(&format!("/runs/{}", hub.column("runs", "id")[0]));
    assert_holds(&page[page.find(r#"id="failure""#).unwrap()..][..250], "exited with status 3");
    assert_holds(owner.submit("/steer", &retry).1, "location: /other.example/?done=retry");

    let other = Visitor::signed_in(&hub);
    assert_eq!((other.submit("/logout", "").0, other.get("/").0, owner.get("/").0), (303, 303, 200));
    hub.shift_clock(jiff::SignedDuration::from_hours(31 * 24));
    assert_eq!((owner.get("/").0, stranger.get(&link[stranger.base.len()..]).0), (303, 403));
    // It was the clock that was wrong, and signing in meanwhile has ended no session.
    Visitor::signed_in(&hub);
    hub.shift_clock(jiff::SignedDuration::ZERO);
    assert_eq!(owner.get("/").0, 200);
}

#[test]
fn the_api_runs_a_workflow_with_pages_events_and_clear_refusals() {
    let (sandbox, mut hub, _edge) = fleet();
    let (api, reader) = (Visitor::with_token(&hub, "deploy"), Visitor::with_token(&hub, "watch --read-only"));
    let mut events =
        Running::start(reader.curl("/api/v1/events", &["-o", sandbox.path("events").to_str().unwrap()]));
    eventually("the stream is open", || !sandbox.read("events").is_empty());

    let start = json!({"workflow": "patch", "targets": ["<script>"], "params": {"version": "2.1"}});
    assert_eq!(reader.post("/runs", start.clone()).0, 403);
    for (body, status, cause) in [
        (json!({"workflow": "pach"}), 404, "did you mean `patch`"),
        (json!({"workflow": "patch"}), 409, "version"),
        (json!({"workflow": "patch", "target": "edge"}), 400, "unknown field `target`"),
        (json!([]), 400, "not a JSON object"),
    ] {
        let refused = api.post("/runs", body);
        assert_eq!(refused.0, status, "{refused:?}");
        assert_holds(refused.1, cause);
    }
    let run = api.post("/runs", start).1["id"].as_str().unwrap().to_owned();
    eventually("the question is an event", || sandbox.read("events").contains(r#"{"event":"approval","#));
    let asked = reader.read("/approvals")["items"][0]["assignment"].as_str().unwrap().to_owned();

    let pages =
        ["/approvals", "/targets", &format!("/runs/{run}"), &format!("/assignments/{asked}"), "/audit"];
    for page in pages.map(|path| reader.page(path)) {
        assert_holds(&page, "&lt;script&gt;");
        assert!(!["<script>", "<b><", "<img src=x", "<i>"].iter().any(|tag| page.contains(tag)), "{page}");
    }
    assert_eq!(api.post(&format!("/assignments/{asked}/approve"), json!({})).0, 200);
    eventually("the end is an event", || sandbox.read("events").contains(r#""state":"completed""#));
    assert_eq!(reader.read(&format!("/runs/{run}"))["steps"][1]["counts"], json!({"completed": 1}));
    let [first, second] =
        [0, 1].map(|offset| reader.read(&format!("/runs/{run}/assignments?limit=1&offset={offset}")));
    assert_eq!([&first["total"], &first["next"], &second["next"]], [&json!(2), &json!(1), &Value::Null]);
    let log = format!("/api/v1/assignments/{}/log?offset=1", second["items"][0]["id"].as_str().unwrap());
    assert_eq!(reader.page(&log), "u>2.1\n");
    assert_eq!(reader.page(&log.replace("=1", &format!("={}", u64::MAX))), "");
    let end = reader.send(&log.replace("offset=1", "last=4"), &["-i"]).1;
    assert!(end.contains("outstation-offset: 3\r") && end.ends_with("\r\n\r\n2.1\n"), "{end}");
    let total = |query: &str| reader.read(&format!("/runs?{query}"))["total"].take();
    assert_eq!(["state=completed&workflow=patch", "state=failed", "workflow=fail"].map(total), [1, 0, 0]);
    for (path, status, cause) in [
        (format!("/assignments/{run}/log"), 404, "missing"),
        ("/nothing".to_owned(), 404, "missing"),
        ("/runs/%ff".to_owned(), 400, "state"),
        (format!("/runs/{run}/cancel"), 405, "state"),
    ] {
        let (got, body) = reader.get(&format!("/api/v1{path}"));
        assert_eq!(
            (got, &serde_json::from_str::<Value>(&body).unwrap()["cause"]),
            (status, &json!(cause)),
            "{path}"
        );
    }
    for path in [format!("/assignments/{run}/retry"), format!("/runs/{asked}/retry")] {
        assert_eq!(api.post(&path, json!({})).0, 404, "{path}");
    }
    let large = json!({"grant": "A".repeat(70_000)});
    assert_eq!(reader.with("Content-Type: application/json").post("/session", large).0, 413);
    let latest = reader.read("/audit?limit=1");
    let earlier = reader.read(&format!("/audit?limit=1&before={}", latest["next"].as_str().unwrap()));
    assert_eq!([&latest["acts"][0]["action"], &earlier["acts"][0]["action"]], ["approve", "run"]);

    let metrics = reader.page("/metrics");
    assert_holds(&metrics, "outstation_runs{state=\"completed\"} 1\n");
    assert_holds(&metrics, "outstation_node_connected{node=\"edge\",site=\"edge\"} 1\n");
    assert!(
        reader.read("/nodes")["items"].as_array().unwrap().iter().any(|it| it["bytes"].as_u64() > Some(2000))
    );
    let paths = reader.read("/openapi.json")["paths"].take();
    for (path, _) in
        paths.as_object().unwrap().iter().filter(|(path, _)| !path.contains('{') && *path != "/events")
    {
        reader.read(path);
    }

    hub.ok("token delete watch");
    events.finish().exits(0);
    hub.stop();
    hub.start();
    let base = Visitor::stranger(&hub).base;
    assert_eq!([api, reader].map(|it| Visitor { base: base.clone(), ..it }.get("/metrics").0), [200, 401]);
    assert!(!sandbox.read("hub/passes.json").contains("ost_"));
}

#[test]
fn a_user_sees_and_does_only_what_their_role_and_sites_allow() {
    let (_sandbox, hub, _edge) = fleet();
    let _other = hub.edge("elsewhere");
    let run = hub.submit("patch --target edge --target elsewhere --param version=1");
    let [own, foreign] =
        ["ask@edge", "ask@elsewhere"].map(|which| hub.await_state(&run, which, "awaiting_approval"));
    let (manager, viewer) =
        (hub.user("manager", "--role approver --site edge", &hub), hub.user("viewer", "--role viewer", &hub));
    let (browser, onlooker) = (Visitor::signed_in(&manager), Visitor::signed_in(&viewer));

    let api = [
        "/nodes",
        "/targets",
        "/definitions/target",
        &format!("/runs/{run}"),
        &format!("/runs/{run}/assignments"),
    ];
    let pages = [
        "/",
        "/runs",
        "/approvals",
        "/targets",
        "/targets?search=e",
        "/audit",
        "/metrics",
        &format!("/runs/{run}"),
    ];
    for path in api.map(|path| format!("/api/v1{path}")).iter().map(String::as_str).chain(pages) {
        assert!(!browser.page(path).contains("elsewhere"), "{path}");
    }
    assert_eq!(browser.read(&format!("/runs/{run}/assignments"))["total"], 2);
    assert_eq!(browser.get(&format!("/assignments/{foreign}")).0, 404);
    assert_holds(browser.page("/approvals"), ">Not today</button>");
    assert!(
        !onlooker.page("/approvals").contains("Not today") && !browser.page("/runs").contains("Start a run")
    );

    let approve =
        |visitor: &Visitor, id: &str| visitor.submit("/steer", &format!("control=approve&id={id}")).0;
    assert_eq!(
        [approve(&onlooker, &own), approve(&browser, &foreign), approve(&browser, &own)],
        [403, 404, 303]
    );
    hub.await_state(&run, "install@edge", "completed");
    assert_eq!(hub.column("audit --action approve", "user"), ["manager"]);

    hub.ok("token add own");
    let api = Visitor::with_token(&manager, "script");
    assert_eq!(manager.column("token list", "name"), ["script"]);
    manager.run("token delete own").fails(1, "no token");
    viewer.ok("token add script");
    hub.ok("token add script");
    hub.ok("token delete script");
    hub.run("token delete script").fails(1, "--user");
    hub.ok("token delete script --user viewer");
    assert_eq!((viewer.json("token list"), api.get("/api/v1/runs").0), (json!([]), 200));

    let (operator, local) = (
        hub.user("operator", "--role operator --site edge", &hub),
        hub.submit("patch --target edge --param version=2"),
    );
    let (operator, hidden) = (Visitor::signed_in(&operator), hub.submit("fail"));
    let offers_pause = |run: &String| operator.page(&format!("/runs/{run}")).contains(">Pause<");
    assert_eq!([&run, &local].map(offers_pause), [false, true]);
    assert!(operator.read("/runs")["total"] == 2 && !operator.page("/runs").contains(&hidden));
    hub.ok("revoke manager");
    assert_eq!([api.get("/api/v1/runs").0, browser.get("/approvals").0, api.get("/live").0], [403; 3]);
}

#[test]
fn a_few_digits_of_an_own_assignment_do_not_show_another_sites_run() {
    let (_sandbox, hub, _edge) = fleet();
    let steps = String::from_iter((0..200).map(|n| format!(", {{name: s{n}, run: 'true', needs: [ask]}}")));
    hub.apply(&format!("{{kind: workflow, name: wide, steps: [{{name: ask, approval: Go}}{steps}]}}"));
    let own = hub.submit("wide --target edge");
    let ids = |run: &str| {
        Vec::from_iter(hub.assignments(run).iter().map(|it| it["id"].as_str().unwrap().to_owned()))
    };
    let (mut runs, mut assignments) = (vec![own.clone()], ids(&own));
    let digits = loop {
        let foreign = hub.submit("fail");
        assignments.extend(ids(&foreign));
        runs.push(foreign.clone());
        let fitting = |all: &[String], digits: &str| all.iter().filter(|id| id.starts_with(digits)).count();
        let counts =
            |digits| [&runs[..], &assignments[..], &assignments[..201]].map(|all| fitting(all, digits));
        if let Some(digits) = (1..8).map(|length| &foreign[..length]).find(|digits| counts(digits) == [1; 3])
        {
            break digits.to_owned();
        }
    };
    let manager = hub.user("manager", "--role viewer --site edge", &hub);
    let api = Visitor::with_token(&manager, "script");
    let status = |path: &str| api.get(&format!("/api/v1/{}", path.replace('*', &digits))).0;
    assert_eq!(["assignments/*", "runs/*", "runs/*/assignments"].map(status), [200, 404, 404]);
    manager.run(&format!("show {digits}")).fails(1, "knows no run");
}

#[test]
fn streams_leave_connections_for_other_requests() {
    let (_sandbox, hub, _edge) = fleet();
    let api = Visitor::with_token(&hub, "watch");
    let open = || {
        let mut stream = TcpStream::connect(api.base.trim_start_matches("http://")).unwrap();
        write!(stream, "GET /live HTTP/1.1\r\nHost: localhost\r\n{}\r\n\r\n", api.arguments[1]).unwrap();
        let mut head = [0; 12];
        stream.read_exact(&mut head).unwrap();
        head.ends_with(b"200").then_some(stream)
    };
    let mut streams = Vec::from_iter(std::iter::from_fn(open).take(HTTP_STREAMS + 1));
    assert_eq!((streams.len(), api.get("/api/v1/events").0, api.get("/metrics").0), (HTTP_STREAMS, 503, 200));
    streams.pop();
    eventually("its place is free", || open().is_some());
}

#[test]
fn off_loopback_it_uses_tls_with_a_certificate_that_lasts() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_setting("http_names = ['localhost']");
    let fingerprints = [(); 2].map(|()| {
        hub.launch("agent --http 0.0.0.0:0");
        hub.await_agent();
        let mut visitor = Visitor::stranger(&hub);
        assert!(visitor.base.starts_with("https://localhost:"));
        visitor.arguments =
            vec!["-4".into(), "--cacert".into(), sandbox.path("hub/https.pem").display().to_string()];
        assert_holds(visitor.send(&hub.ok("console")[visitor.base.len()..], &["-i"]).1, "; Secure");
        let plain = Visitor { base: visitor.base.replace("https", "http"), arguments: vec!["-4".into()] };
        assert_holds(plain.send("/healthz", &["-i"]).1, &format!("location: {}/\r", visitor.base));
        let fingerprint = hub.json("console")["fingerprint"].take();
        hub.stop();
        fingerprint
    });
    assert!(fingerprints[0].is_string() && fingerprints[0] == fingerprints[1]);
    sandbox.write("hub/https.pem", "");
    hub.run("agent --http 0.0.0.0:0").fails(1, "holds no certificate");
}

fn has_told_all(sandbox: &Sandbox, seen: &str) -> bool {
    let ledger = sandbox.read("edge/notified.json");
    ledger.contains(seen) && ledger.contains(r#""waiting":[]"#)
}

#[test]
fn notify_hears_once_of_each_approval_failure_and_alarm_and_a_hub_sees_the_alarm() {
    let (sandbox, hub, mut edge) = fleet();
    edge.stop();
    let command = r#"mkdir $TMPDIR/tried && exit 1; cat > $TMPDIR/last; echo "$OUTSTATION_EVENT $OUTSTATION_MESSAGE" >> $TMPDIR/told"#;
    let mut edge = edge.with_setting(&format!("notify = '{command}'")).with_clock().started();
    let told = || {
        Vec::from_iter(sandbox.lines("told").iter().map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    let run = hub.submit("patch --target edge --param version=1");
    becomes(|| sandbox.lines("told"), ["approval patch on edge asks: <i>Go?</i>"]);
    assert_eq!(serde_json::from_str::<Value>(&sandbox.read("last")).unwrap()["approval"]["run"], run);
    eventually("that is saved", || has_told_all(&sandbox, r#""approvals":[["#));
    edge.stop();
    edge.start();
    edge.run("run fail").exits(1);
    becomes(told, ["approval", "failure"]);
    edge.shift_clock(jiff::SignedDuration::from_hours(-48));
    edge.ok(&format!("pause {run}"));
    becomes(told, ["approval", "failure", "alarm"]);
    becomes(
        || {
            hub.json("nodes").as_array().unwrap().iter().find(|it| it["name"] == "edge").unwrap()["alarms"]
                .clone()
        },
        json!(["clock"]),
    );
}

#[test]
fn notify_goes_on_past_a_command_that_fails_and_through_a_restart() {
    let (sandbox, hub, mut edge) = fleet();
    edge.stop();
    let command = "echo >> $TMPDIR/tried; [ $OUTSTATION_EVENT != approval -o -e $TMPDIR/mended ] && echo $OUTSTATION_EVENT >> $TMPDIR/told";
    let mut edge = edge.with_setting(&format!("notify = '{command}'")).started();
    let run = hub.submit("patch --target edge --param version=1");
    eventually("it has been tried", || !sandbox.read("tried").is_empty());
    edge.ok(&format!("approve {}", edge.await_state(&run, "ask@edge", "awaiting_approval")));
    let failed = edge.submit("fail");
    becomes(|| sandbox.lines("told"), ["failure"]);
    eventually("only the question waits", || {
        let ledger = sandbox.read("edge/notified.json");
        ledger.contains(&failed) && !ledger.contains(r#""word":"failure""#)
    });
    edge.stop();
    sandbox.write("mended", "");
    edge.start();
    becomes(|| sandbox.lines("told"), ["failure", "approval"]);
}

#[test]
fn a_journal_that_cannot_be_written_is_told_of_and_shows_in_the_metrics_and_the_console() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("hub").founded().with_disk().with_setting("http = '127.0.0.1:0'");
    let hub = hub.with_setting("notify = 'echo $OUTSTATION_MESSAGE >> $TMPDIR/told'").started();
    let api = Visitor::with_token(&hub, "prometheus");
    let viewer = hub.user("viewer", "--role viewer --site edge", &hub);
    sandbox.write("large", noise(1, 5_000_000));
    sandbox
        .write("large.yaml", "{kind: task, name: fail, run: exit 3, retry: {attempts: 1}, files: [large]}");
    hub.set_disk("quota");
    let mut waiting = hub.spawn("apply large.yaml");
    eventually("the alarm is told", || sandbox.read("told").contains("cannot be written"));
    assert_holds(api.page("/metrics"), r#"outstation_alarms{kind="disk"}"#);
    for browser in [&hub, &viewer].map(Visitor::signed_in) {
        for path in ["/", "/runs", "/approvals", "/targets", "/services", "/scalesets", "/audit"] {
            assert_holds(browser.page(path), "may not be on the disk");
        }
    }
    assert_eq!(api.get("/api/v1/runs").0, 409);
    hub.run("token add more").fails(1, "cannot be written");
    hub.set_disk("");
    waiting.finish().exits(0);
    hub.await_alarms(&[]);
    hub.run("run fail").exits(1);
    eventually("what follows is told too", || sandbox.read("told").contains("has failed"));
}

#[test]
fn a_failure_is_told_again_after_a_retry_and_not_for_a_request_that_comes_late() {
    let (sandbox, mut hub, mut edge) = fleet();
    hub.apply("{kind: workflow, name: doomed, steps: [{name: ask, approval: Go}, {name: end, task: fail, needs: [ask]}]}");
    edge.stop();
    let mut edge = edge.with_setting("notify = 'echo $OUTSTATION_EVENT >> $TMPDIR/told'").started();
    let run = hub.submit("doomed --target edge");
    let asked = hub.await_state(&run, "ask@edge", "awaiting_approval");
    becomes(|| sandbox.lines("told"), ["approval"]);
    hub.stop();
    edge.ok(&format!("approve {asked}"));
    becomes(|| sandbox.lines("told"), ["approval", "failure"]);
    eventually("that is saved", || has_told_all(&sandbox, r#"["failed","#));
    edge.stop();
    hub.start();
    hub.ok(&format!("pause {run}"));
    edge.start();
    edge.sync();
    hub.submit("patch --target edge --param version=1");
    becomes(|| sandbox.lines("told"), ["approval", "failure", "approval"]);
    edge.ok(&format!("retry {run}"));
    edge.run(&format!("resume {run}"));
    becomes(|| sandbox.lines("told"), ["approval", "failure", "approval", "failure"]);
}
