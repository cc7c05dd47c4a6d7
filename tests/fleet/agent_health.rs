//! The agent's own health: its watchdog, systemd's, and cron's.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use outstation::admin::messages::{Mishap, Provoke};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes, eventually};

/// Checks that a job which runs throughout the upset ends well, and runs once.
fn with_a_job(sandbox: &Sandbox, mut node: Node, upset: impl FnOnce(&mut Node)) {
    node.apply(&format!("{{kind: task, name: job, run: {NOTE}; {HOLD}}}"));
    let run = node.submit("job");
    becomes(|| sandbox.ran(), ["job"]);
    upset(&mut node);
    sandbox.release();
    assert_eq!(node.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["job"]);
}

#[test]
fn an_actor_that_panics_or_hangs_restarts_the_agent_and_touches_no_job() {
    let sandbox = Sandbox::new();
    let hub =
        sandbox.folder("hub").founded().with_env("OUTSTATION_TEST_FAULTS", 1).with_setting("watchdog = '2s'");
    with_a_job(&sandbox, hub.started(), |hub| {
        for (mishap, cause) in [(Mishap::Panic, "panicked"), (Mishap::Hang, "hung")] {
            let starts = hub.log().matches("is ready").count();
            hub.client().unwrap().ask(Provoke { mishap }, Some(Duration::from_secs(30))).unwrap_err();
            eventually("the agent has restarted", || hub.log().matches("is ready").count() > starts);
            assert_holds(hub.log(), &format!("{cause}; jobs go on"));
            assert_eq!(hub.json("status")["pid"], hub.agent().id());
        }
    });
}

#[test]
fn an_ordinary_agent_cannot_be_provoked() {
    let hub = Sandbox::new().hub();
    let refusal = hub.client().unwrap().ask(Provoke { mishap: Mishap::Panic }, None).unwrap_err();
    assert_holds(refusal, "does not do that");
}

#[test]
fn systemd_hears_of_readiness_life_and_stopping() {
    let sandbox = Sandbox::new();
    let systemd = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let hear = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let hub = sandbox.folder("hub").founded().with_env("NOTIFY_SOCKET", sandbox.path("notify").display());
    let mut hub = hub.with_env("WATCHDOG_USEC", 600_000);
    hub.launch("agent");
    assert_eq!(hear(), "READY=1");
    assert!(hub.client().is_ok());
    let began = std::time::Instant::now();
    assert_eq!([hear(), hear()], ["WATCHDOG=1"; 2]);
    assert!(began.elapsed() < Duration::from_secs(5), "it keeps systemd's pace, and not its own");

    hub.stop();
    assert_eq!(std::iter::repeat_with(hear).find(|it| it != "WATCHDOG=1").unwrap(), "STOPPING=1");
}

#[test]
fn replace_stuck_spares_a_healthy_agent_and_replaces_a_missing_or_frozen_one() {
    let sandbox = Sandbox::new();
    with_a_job(&sandbox, sandbox.hub(), |hub| {
        let beside = hub.run("agent --replace-stuck").exits(0);
        assert_eq!(beside.out + &beside.err, "", "cron mails whatever is printed");
        assert_eq!(hub.json("status")["pid"], hub.agent().id());

        hub.kill();
        hub.launch("agent --replace-stuck");
        hub.await_agent();

        hub.agent().freeze();
        hub.run("sync --timeout 10ms").fails(4, "did not answer");
        let mut asking = hub.spawn("status");
        let mut successor = sandbox.folder("hub");
        successor.launch("agent --replace-stuck");
        eventually("the frozen agent is gone", || !hub.agent().is_alive());
        successor.await_agent();
        assert_eq!(successor.json("status")["pid"], successor.agent().id());
        assert!(matches!(asking.finish().status, Some(0 | 3)), "a command does not hang on a frozen agent");
        *hub = successor;
    });
}

#[test]
fn replace_stuck_spares_an_agent_that_is_starting_unless_that_is_frozen() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded();
    // The agent takes its lock and then waits to read this, beside an old socket that never answers.
    let settings = hub.data.join("node.toml");
    fs::remove_file(&settings).unwrap();
    mknodat(CWD, &settings, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    let _stale = outstation::runner::socket::listen(&hub.data.join("agent.sock")).unwrap();
    hub.launch("agent");
    let _writer = fs::File::options().write(true).open(&settings).unwrap();
    sandbox.write("hub/node.toml", "");

    hub.ok("agent --replace-stuck");
    assert!(hub.agent().is_alive());
    hub.agent().freeze();
    let mut successor = sandbox.folder("hub");
    successor.launch("agent --replace-stuck");
    successor.await_agent();
    assert!(!hub.agent().is_alive());
}

#[test]
fn a_record_that_crashes_the_fold_is_no_crash_loop() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let edge = hub.enrol("edge").with_env("OUTSTATION_TEST_POISON", "hemlock").started();
    edge.sync();
    with_a_job(&sandbox, edge, |edge| {
        hub.apply("{kind: task, name: hemlock, run: 'true'}");
        becomes(|| edge.alarms().len(), 1);
        edge.kill();
        outstation::store::discard_tables(&edge.data).unwrap();
        edge.start();
        assert_holds(edge.alarms().concat(), "unreadable: ");
        edge.apply("{kind: task, name: local, run: 'true'}");
        edge.ok("run local");
        assert!(!edge.log().contains("restarting"));
    });
}
