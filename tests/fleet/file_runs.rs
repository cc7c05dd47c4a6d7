//! `run FILE`, with no set-up.

use rustix::process::Signal;

use crate::harness::{HOLD, NOTE, Running, Sandbox, assert_holds, becomes};

/// Three steps, of which the second waits to be released.
fn chain() -> Sandbox {
    let sandbox = Sandbox::new();
    let manifest = format!(
        "
        kind: workflow
        name: chain
        params: {{colour: red}}
        steps:
          - {{name: first, run: {NOTE}}}
          - {{name: second, run: echo $$ >> $TMPDIR/pids; {NOTE}; {HOLD}, needs: [first]}}
          - {{name: third, run: {NOTE}, needs: [second]}}"
    );
    sandbox.write("chain.yaml", manifest);
    sandbox
}

fn start_and_reach_the_second_step(sandbox: &Sandbox) -> Running {
    let running = sandbox.spawn("run chain.yaml");
    becomes(|| sandbox.ran(), ["first", "second"]);
    running
}

#[test]
fn a_pipe_gets_plain_lines_as_steps_end_and_no_process_stays() {
    let sandbox = chain();
    let mut running = sandbox.spawn("run chain.yaml");
    running.await_output("completed   first");
    sandbox.run("run chain.yaml").fails(1, &format!("process {}", running.process().id()));
    sandbox.release();
    let output = running.finish().exits(0);
    assert!(!output.out.contains(['\x1b', '\r']) && output.err.is_empty(), "{output:?}");
    assert_holds(output.out, "3 completed");
    becomes(|| sandbox.processes(), []);

    assert_eq!(sandbox.run("run chain.yaml --json").exits(0).json()["state"], "completed");
    assert_eq!(sandbox.ran().len(), 6, "a finished run is not resumed");
}

#[test]
fn a_terminal_gets_live_progress() {
    let sandbox = chain();
    let mut running = Running::on_terminal(sandbox.command("run chain.yaml"));
    for part in ["━", "1/3", "second", "\x1b[2K"] {
        running.await_output(part);
    }
    sandbox.release();
    running.finish().exits(0);
    running.await_output("3 completed");
}

#[test]
fn a_failed_steps_last_output_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "fails.yaml",
        r"
        kind: workflow
        name: w
        steps:
          - {name: bad, run: seq 1000; printf 'out of \033paper' >&2; exit 3, retry: {attempts: 1}}
          - {name: next, run: 'true', needs: [bad]}",
    );
    let out = sandbox.run("run fails.yaml").exits(1).out;
    for part in ["status 3", "| 1000\n", r"| out of \u{1b}paper", "1 failed, 1 skipped"] {
        assert_holds(&out, part);
    }
    assert!(!out.contains("| 900\n"), "{out}");
}

#[test]
fn a_killed_run_resumes_and_repeats_nothing() {
    let sandbox = chain();
    drop(start_and_reach_the_second_step(&sandbox));
    sandbox.release();
    sandbox.run("run chain.yaml").fails(0, "Resuming");
    assert_eq!(sandbox.ran(), ["first", "second", "third"]);
}

#[test]
fn ctrl_c_ends_the_jobs_and_the_run_resumes() {
    let sandbox = chain();
    let mut running = start_and_reach_the_second_step(&sandbox);
    running.process().signal(Signal::INT);
    running.finish().fails(130, "again to resume");
    assert!(!sandbox.pids("pids", 1)[0].is_alive());
    sandbox.release();
    sandbox.run("run chain.yaml").exits(0);
    assert_eq!(sandbox.ran(), ["first", "second", "second", "third"]);
}

#[test]
fn ctrl_c_in_a_step_that_runs_at_most_once_does_not_start_the_run_again() {
    let sandbox = chain();
    sandbox.write(
        "chain.yaml",
        sandbox.read("chain.yaml").replace("needs: [first]", "needs: [first], retry: {attempts: 1}"),
    );
    let mut running = start_and_reach_the_second_step(&sandbox);
    running.process().signal(Signal::INT);
    running.finish().exits(130);
    sandbox.release();
    assert_holds(sandbox.run("run chain.yaml").exits(1).out, "1 completed, 1 interrupted, 1 skipped");
    assert_eq!(sandbox.ran(), ["first", "second"]);
}

#[test]
fn fresh_or_other_content_starts_again_once_the_old_jobs_are_dead() {
    for (option, edit) in [("--fresh", "red"), ("", "blue")] {
        let sandbox = chain();
        drop(start_and_reach_the_second_step(&sandbox));
        sandbox.write("chain.yaml", sandbox.read("chain.yaml").replace("red", edit));
        let mut again = sandbox.spawn(&format!("run chain.yaml {option}"));
        assert!(!sandbox.pids("pids", 2)[0].is_alive());
        sandbox.release();
        again.finish().exits(0);
        assert_eq!(sandbox.ran(), ["first", "second", "first", "second", "third"]);
    }
}

#[test]
fn other_parameters_make_another_run() {
    let sandbox = chain();
    drop(start_and_reach_the_second_step(&sandbox));
    sandbox.release();
    sandbox.run("run chain.yaml --param colour=blue").exits(0);
    assert_eq!(sandbox.ran(), ["first", "second", "first", "second", "third"]);
}

#[test]
fn a_file_that_names_another_node_is_refused() {
    let sandbox = chain();
    let manifest =
        format!("{{kind: target, name: till, type: till, node: edge-12}}\n---{}", sandbox.read("chain.yaml"));
    sandbox.write("chain.yaml", manifest);
    sandbox.run("run chain.yaml").fails(2, "`edge-12`");
    assert!(sandbox.ran().is_empty());
}

#[test]
fn an_approval_is_answered_with_the_command_that_is_printed() {
    let sandbox = Sandbox::new();
    let steps =
        format!("[{{name: ask, approval: {{message: Go?}}}}, {{name: go, run: {NOTE}, needs: [ask]}}]");
    sandbox.write("asks.yaml", format!("{{kind: workflow, name: w, steps: {steps}}}"));
    let mut running = sandbox.spawn("run asks.yaml");
    running.await_output("`reject`");
    let out = running.out();
    sandbox.run(out.split('`').find_map(|part| part.strip_prefix("outstation ")).unwrap()).exits(0);
    running.finish().exits(0);
    assert_eq!(sandbox.ran(), ["go"]);
}
