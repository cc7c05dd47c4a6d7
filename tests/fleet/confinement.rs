//! What a job can reach: as the agent's user, and as another.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::{HOLD, Node, Running, Sandbox, assert_holds, becomes, eventually};

pub fn can_change_user() -> bool {
    let may_unshare = || Command::new("unshare").args(["-m", "true"]).status().is_ok_and(|it| it.success());
    rustix::process::geteuid().is_root() && may_unshare()
}

/// Whether this test may run jobs as `nobody`. If not, it checks the refusal.
fn can_be_nobody(hub: &Node) -> bool {
    if can_change_user() {
        return true;
    }
    let why = if rustix::process::geteuid().is_root() {
        "CAP_SYS_ADMIN"
    } else {
        "only an agent that runs as root"
    };
    assert_holds(failure_as(hub, "daemon", "true"), why);
    false
}

fn failure_as(hub: &Node, user: &str, program: &str) -> String {
    hub.apply(&format!(
        "{{kind: task, name: t, command: ['{program}'], user: {user}, retry: {{attempts: 1}}}}"
    ));
    let run = hub.submit("t");
    assert_eq!(hub.wait(&run), "failed");
    hub.assignment(&run, "t")["reason"].to_string()
}

fn printed(hub: &Node, run: &str, step: &str) -> String {
    hub.ok(&format!("logs {}", hub.assignment(run, step)["id"].as_str().unwrap()))
}

/// The command as a shell starts it after `prelude`.
fn after(prelude: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .arg("-c")
        .arg(format!("{prelude}; exec \"$0\" \"$@\""))
        .arg(command.get_program())
        .args(command.get_args());
    shell.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

#[test]
fn the_folder_is_private_and_jobs_get_nothing_stray_whatever_the_agent_was_given() {
    let sandbox = Sandbox::new();
    let hub = sandbox.folder("above/hub").with_env("CLOUD_KEY", "stray");
    Running::start(after("umask 0", &hub.command("init --name hub"))).finish().exits(0);
    let _agent = Running::start(after("umask 0; exec 7</dev/null", &hub.command("agent")));
    eventually("the agent answers", || hub.run("status").status == Some(0));
    sandbox.write("image", "x");
    hub.ok("artifact push image:1 image");
    hub.apply("{kind: task, name: t, run: 'umask; echo $(ls /proc/self/fd); env', files: [image], artifacts: [image:1]}");
    let run = hub.submit("t");
    assert_eq!(hub.wait(&run), "completed");
    let log = printed(&hub, &run, "t");
    assert_holds(&log, "0000\n0 1 2 3\n");
    assert!(!log.contains("stray") && !log.contains("OUTSTATION_DATA"), "{log}");

    for entry in walkdir::WalkDir::new(sandbox.path("above")).into_iter().flatten() {
        let is_for_jobs = entry.depth() > 2
            && ["work", "artifacts"].iter().any(|it| entry.path().starts_with(hub.data.join(it)));
        let open =
            entry.path().metadata().map_or(0, |it| it.mode()) & if is_for_jobs { 0o022 } else { 0o077 };
        assert!(open == 0 || entry.path_is_symlink(), "{} is open to others", entry.path().display());
    }
}

const MIXED: &str = r#"
kind: workflow
name: mixed
files: [tools/, top.sh]
steps:
  - {name: before, run: echo from root > handed}
  - name: work
    user: nobody
    needs: [before]
    artifacts: ["image:1"]
    env: {SHELL: /bin/own}
    retry: {attempts: 1}
    run: |
      set -e
      echo "$(id -u) $(id -G) $USER $LOGNAME $HOME $SHELL" > /dev/stderr
      sh "$(realpath tools/hello.sh)"; cat "$PWD/handed" "$OUTSTATION_ARTIFACT_IMAGE"
      echo made > made; echo answer=42 >> "$OUTSTATION_OUTPUT"
      outstation heartbeat; outstation context | grep '"step"'; outstation ask Fine?
      env | grep -e WITHHELD -e BECOME || true
      for try in 'ls DATA' 'cat DATA/keys.json' 'cat ../../keys.json' 'ls DATA/journal' 'test -e DATA/agent.sock' \
        'test -e DATA/runner/socket' 'outstation --data DATA status' 'cat /proc/$PPID/root/DATA/keys.json' \
        'ls DATA/artifacts' 'rm -f top.sh' 'mv tools mine' 'echo >> top.sh' 'echo >> $OUTSTATION_ARTIFACT_IMAGE' \
        'ln -sf DATA/node.toml $OUTSTATION_OUTPUT'
      do if (eval "$try") > /dev/null 2>&1; then echo "could $try"; fi; done
  - {name: after, needs: [work], run: 'echo $OUTSTATION_OUTPUT_WORK_ANSWER $(stat -c %U made) $(cat made)'}
"#;

#[test]
fn another_users_job_gets_all_that_is_its_own_and_nothing_of_the_nodes() {
    let sandbox = Sandbox::new();
    // The way to the folder is closed to that user, leads through a link, and has a colon.
    fs::set_permissions(sandbox.root(), Permissions::from_mode(0o700)).unwrap();
    sandbox.write("re:al/file", "");
    std::os::unix::fs::symlink("re:al", sandbox.path("link")).unwrap();
    let mut hub = sandbox.folder("hub");
    hub.data = sandbox.path("link/hub");
    let hub = hub.founded().started();
    assert_holds(
        failure_as(&hub, "no-such-one", "true"),
        "could not start: this machine has no user `no-such-one`",
    );
    if !can_be_nobody(&hub) {
        return;
    }
    assert_holds(failure_as(&hub, "65534", "absent"), "could not start: cannot find the program `absent`");

    for (name, content) in [("image", "an image\n"), ("tools/hello.sh", "echo hello"), ("top.sh", "")] {
        sandbox.write(name, content);
    }
    hub.ok("artifact push image:1 image");
    hub.apply(&MIXED.replace("DATA", hub.data.canonicalize().unwrap().to_str().unwrap()));
    let run = hub.submit("mixed");
    eventually("the job has ended", || hub.assignment(&run, "work")["exit_code"].is_number());
    let account = r#"echo $(id -u nobody) $(id -G nobody) nobody nobody ~nobody"#;
    let account =
        String::from_utf8(Command::new("sh").args(["-c", account]).output().unwrap().stdout).unwrap();
    let expected = format!("{} /bin/own\nhello\nfrom root\nan image\n  \"step\": \"work\",", account.trim());
    let log = printed(&hub, &run, "work");
    assert!(log.ends_with(&expected), "{log}");
    hub.ok(&format!("approve {}", hub.await_state(&run, "work", "awaiting_approval")));
    assert_eq!(hub.wait(&run), "completed");
    assert_holds(printed(&hub, &run, "after"), "42 nobody made");
}

#[test]
fn what_another_user_leaves_leads_neither_a_delivery_nor_the_clean_up_elsewhere() {
    let sandbox = Sandbox::new();
    let mut hub = sandbox.folder("hub").founded().with_setting("keep = '1s'").started();
    if !can_be_nobody(&hub) {
        return;
    }
    sandbox.write("tools/tool", "");
    sandbox.write("precious/kept", "");
    hub.apply(&format!(
        "kind: workflow\nname: w\nfiles: [tools/]\nsteps:
  - {{name: clear, run: rm -r tools}}
  - {{name: plant, needs: clear, user: nobody, run: ln -s $TMPDIR/precious tools && mkdir -p $(seq -s / 500)}}
  - {{name: hold, needs: plant, run: {HOLD}}}
  - {{name: last, needs: hold, run: 'true'}}"
    ));
    let run = hub.submit("w");
    hub.await_state(&run, "hold", "running");
    // The next agent looks at the files again.
    hub.kill();
    hub.start();
    sandbox.release();
    eventually("the working folder is gone", || !hub.data.join("work").join(&run).exists());
    let left = fs::read_dir(sandbox.path("precious")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(left.collect::<Vec<_>>(), ["kept"]);
}

#[test]
fn services_clients_and_instances_run_as_their_user_below_roots_guard() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    if !can_be_nobody(&hub) {
        return;
    }
    sandbox.write("ran", "");
    sandbox.write("file", "delivered");
    for (path, mode) in [("", 0o755), ("ran", 0o666)] {
        fs::set_permissions(sandbox.path(path), Permissions::from_mode(mode)).unwrap();
    }
    let note = |who| format!("echo {who} $(id -un) $(stat -c %U /proc/$PPID) $(cat file) >> $TMPDIR/ran");
    let [start, run, stop, attach, instance] = ["start", "run", "stop", "attach", "instance"].map(note);
    let shared = "user: nobody, files: [file]";
    hub.apply(&format!(
        "- {{kind: service, name: s, start: {start}, run: {run}; exec sleep 600, stop: {stop}, {shared}}}
- {{kind: client, name: c, service: s, attach: {attach}, {shared}}}
- {{kind: scaleset, name: p, capacity: 1, instance: {{run: {instance}; exec sleep 600, {shared}}}}}"
    ));
    becomes(|| sandbox.ran().len(), 4);
    hub.ok("disable service s");
    becomes(|| sandbox.ran().len(), 5);
    let mut ran = sandbox.ran();
    ran.sort();
    assert_eq!(
        ran,
        ["attach", "instance", "run", "start", "stop"].map(|who| format!("{who} nobody root delivered"))
    );
}

#[test]
fn an_agent_that_is_not_root_runs_only_its_own_users_jobs() {
    let sandbox = Sandbox::new();
    let is_root = rustix::process::geteuid().is_root();
    let user = if is_root { 65534 } else { rustix::process::geteuid().as_raw() };
    std::os::unix::fs::chown(sandbox.root(), Some(user), None).unwrap();
    // By a descriptor, since that user may have no way to the program's folder.
    let program = fs::File::open(env!("CARGO_BIN_EXE_outstation")).unwrap();
    let run = |account: &str| {
        sandbox.write(
            "t.yaml",
            format!("{{kind: task, name: t, run: 'true', user: {account}, retry: {{attempts: 1}}}}"),
        );
        let mut command = Command::new("/proc/self/fd/0");
        command
            .args(["run", "t.yaml"])
            .current_dir(sandbox.root())
            .stdin(program.try_clone().unwrap())
            .uid(user);
        command.env_clear().env("HOME", sandbox.root()).env("TMPDIR", sandbox.root()).output().unwrap()
    };
    let refused = run("root");
    let text = String::from_utf8([refused.stdout, refused.stderr].concat()).unwrap();
    assert_holds(text, "only an agent that runs as root can run a job as `root`");
    assert!(run(&user.to_string()).status.success());
}
