//! Users who no longer count.

use super::{asking, fleet};
use crate::harness::{Sandbox, assert_holds, eventually};

#[test]
fn a_revoked_user_is_cut_off_as_the_news_spreads_and_an_answer_on_its_way_is_not_taken() {
    let sandbox = Sandbox::new();
    let (mut hub, edge) = fleet(&sandbox);
    hub.apply(&asking(""));
    let (at_hub, at_edge) = (hub.user("ana", "--role operator", &hub), sandbox.user("ana", &edge));
    let mut following = at_hub.spawn("run w --target edge");
    following.await_output("awaiting_approval");
    let mut following_there = at_edge.spawn("run w");
    following_there.await_output("queued behind");
    let [run, question] = ["run", "assignment"].map(|field| hub.column("approvals", field).remove(0));

    edge.link().cut();
    at_hub.ok(&format!("approve {question}"));
    edge.run("revoke ana").exits(1);
    hub.ok("revoke ana");
    following.finish().fails(1, "the credential of ana has been revoked");
    at_hub.run("status").fails(1, "has been revoked");
    at_edge.ok("status");
    // On a new connection the revocation goes first. The old one may still hold the answer.
    hub.kill();
    hub.start();
    edge.link().heal();
    following_there.finish().fails(1, "has been revoked");
    at_edge.run("status").fails(1, "has been revoked");
    eventually("the answer is refused", || {
        hub.ok(&format!("show {run}")).contains("refused by edge: the credential of ana has been revoked")
    });
    assert_eq!(hub.json("approvals")[0]["answered"], false);

    hub.ok("user revoke ana");
    hub.run("user revoke edge").fails(1, "there is no user");
    hub.ok("user add ana --role approver --out second.json");
    hub.run("invite ana --site new").fails(1, "the name of a user");
    sandbox.user("second", &hub).ok(&format!("approve {question}"));
    assert_eq!(hub.wait(&run), "completed");
    at_hub.run("status").fails(1, "has been revoked");
    assert_holds(hub.ok("user list"), "ana   revoked");
    assert_eq!(hub.column("audit --action revoke", "subject")[0], "user ana");
}

#[test]
fn a_revoked_hubs_users_count_only_if_it_had_told_of_them() {
    let sandbox = Sandbox::new();
    let (hub, edge) = fleet(&sandbox);
    let second = hub.enrol_behind("second", "--site annex --role hub", &hub);
    let early = second.user("early", "--role viewer --site edge", &edge);
    second.sync();
    second.link().cut();
    let late = second.user("late", "--role admin", &edge);
    late.ok("status");

    hub.ok("revoke second");
    edge.sync();
    for late in [late, sandbox.user("late", &hub)] {
        late.run("status").fails(1, "the hub that made the credential of late has been revoked");
    }
    early.ok("status");
    sandbox.user("early", &hub).ok("status");
}

#[test]
fn a_restored_hub_can_revoke_a_user_that_it_had_forgotten_once_they_show_up() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.hub();
    hub.ok("backup hub.bak");
    let ana = hub.user("ana", "--role admin", &hub);
    hub.stop();
    hub.ok("restore hub.bak --replace");
    hub.start();
    ana.ok("status");
    assert_eq!(hub.column("user list", "name"), ["ana"]);
    hub.ok("revoke ana");
    ana.run("status").fails(1, "has been revoked");
}
