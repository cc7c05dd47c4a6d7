//! Questions for people, answered at the site or from a hub.

use serde_json::json;

use crate::harness::{HOLD, NOTE, Node, Sandbox, assert_holds, becomes};

/// A run at the edge, and the id of its question, which both nodes know.
fn ask(hub: &Node) -> (String, String) {
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - {{name: confirm, approval: {{message: Tills go down., approve_label: Go, reject_label: Not today}}}}
          - {{name: install, run: {NOTE}, needs: [confirm]}}"
    ));
    let run = hub.submit("w --target edge");
    let question = hub.await_state(&run, "confirm", "awaiting_approval");
    (run, question)
}

#[test]
fn a_site_answers_while_it_is_offline() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    let (run, question) = ask(&hub);
    edge.link().cut();
    edge.kill();
    edge.start();
    let listed = &edge.json("approvals")[0];
    let fields = ["assignment", "message", "approve_label", "reject_label"].map(|field| &listed[field]);
    assert_eq!(fields, [&question, "Tills go down.", "Go", "Not today"]);
    edge.ok(&format!("approve {}", &question[..8]));
    assert_eq!(edge.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["install"]);

    edge.link().heal();
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(hub.json("approvals"), json!([]));
}

#[test]
fn a_hub_rejects_and_nothing_that_depends_on_it_runs() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    let (run, question) = ask(&hub);
    hub.ok(&format!("reject {question}"));
    assert_eq!([hub.wait(&run), edge.wait(&run)], ["cancelled"; 2]);
    edge.run(&format!("approve {question}")).fails(1, "not awaiting approval");
    assert!(sandbox.ran().is_empty());
}

#[test]
fn the_author_of_the_losing_answer_is_told() {
    let sandbox = Sandbox::new();
    let (hub, edge) = sandbox.pair();
    let (run, question) = ask(&hub);
    edge.link().cut();
    assert_holds(hub.ok(&format!("reject {question}")), "has yet to reach edge");
    edge.ok(&format!("approve {question}"));
    edge.link().heal();

    assert_eq!(hub.wait(&run), "completed");
    becomes(|| hub.alarms().len(), 1);
    assert_holds(&hub.alarms()[0], &format!("overruled: your answer to approval {question} was not taken"));
    assert_holds(hub.ok(&format!("show {run}")), "from hub was refused by edge");
    assert!(edge.alarms().is_empty());
    assert_eq!(sandbox.ran(), ["install"]);
}

#[test]
fn a_jobs_question_is_put_once_the_job_has_exited_even_if_the_agent_was_down() {
    let sandbox = Sandbox::new();
    let (hub, mut edge) = sandbox.pair();
    hub.apply(&format!(
        "
        kind: workflow
        name: w
        steps:
          - name: check
            run: {NOTE}; {HOLD}; outstation ask 'Wipe 3 files?' --approve-label Wipe && echo asked >> $TMPDIR/ran
          - {{name: wipe, run: {NOTE}, needs: [check]}}"
    ));
    let run = hub.submit("w --target edge");
    becomes(|| sandbox.ran(), ["check"]);
    edge.kill();
    sandbox.release();
    becomes(|| sandbox.ran(), ["check", "asked"]);
    edge.start();

    let question = hub.await_state(&run, "check", "awaiting_approval");
    assert_eq!(hub.column("approvals", "approve_label"), ["Wipe"]);
    assert_holds(hub.ok("why edge"), "waits for a person to answer: Wipe 3 files?");
    hub.ok(&format!("approve {question}"));
    assert_eq!(hub.wait(&run), "completed");
    assert_eq!(sandbox.ran(), ["check", "asked", "wipe"]);
}
