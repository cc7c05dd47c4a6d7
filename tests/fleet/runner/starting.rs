//! What a job starts with, and why one does not start.

use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use super::*;

fn script(node: &Node, name: &str, text: &str) -> fs::File {
    fs::create_dir_all(node.folder.work(RUN)).unwrap();
    let mut file = fs::File::options().create(true).append(true).mode(0o755).open(node.file(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

#[tokio::test]
async fn a_quiet_job_reports_its_status_and_leaves_no_log() {
    let mut node = Node::new().await;
    assert_eq!(node.run(command(0, &["true"])).await, JobResult::bare(id(0), Exit::Code(0)));
    assert_eq!(node.run(shell(1, "exit 7")).await.exit, Exit::Code(7));
    assert_eq!(node.run(shell(2, "kill -USR1 $$")).await.exit, Exit::Signal(Signal::USR1.as_raw()));
    assert!(!node.folder.logs(RUN).exists());
}

#[tokio::test]
async fn a_job_inherits_no_signal_state_descriptor_or_group() {
    let mut node = Node::new().await;
    let signals = node.printed(command(0, &["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).await;
    assert_eq!(signals, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    // The fourth is the listing's own.
    assert_eq!(node.printed(command(1, &["ls", "/proc/self/fd"])).await, "0\n1\n2\n3\n");
    let script = "readlink /proc/self/fd/0; [ $(cut -d' ' -f5 /proc/$$/stat) = $$ ]";
    assert_eq!(node.printed(shell(2, script)).await, "/dev/null\n");
}

#[tokio::test]
async fn the_environment_is_laid_down_in_order() {
    let mut settings = settings();
    settings.env.extend([("A".into(), "shared".into()), ("B".into(), "shared".into())]);
    let mut node = Node::with(Path::new(PROGRAM), "data", settings).await;
    let env = [("B", "first"), ("B", "job"), ("OUTSTATION_OUTPUT", "forged"), ("PATH", "/bin:/usr/bin")];
    let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    let printed = node.printed(Job { env, ..command(0, &["env"]) }).await;
    let values = |name| printed.lines().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>();
    assert_eq!((values("A="), values("B=")), (vec!["shared"], vec!["job"]));
    assert_eq!(values("PATH="), [format!("{}/runner/bin:/bin:/usr/bin", node.data.display())]);
    assert!(values("OUTSTATION_OUTPUT=")[0].starts_with('/'));
    assert!(values("CARGO").is_empty());
}

#[tokio::test]
async fn the_working_folder_is_made_again_after_removal() {
    let mut node = Node::new().await;
    node.printed(command(0, &["touch", "file"])).await;
    fs::remove_dir_all(node.folder.work(RUN)).unwrap();
    node.printed(command(1, &["mkdir", "sub"])).await;
    assert!(node.printed(Job { dir: Some("sub".into()), ..command(2, &["pwd"]) }).await.ends_with("/sub\n"));
    assert_eq!(node.printed(Job { dir: Some("/".into()), ..command(3, &["pwd"]) }).await, "/\n");
}

#[tokio::test]
async fn a_failure_to_start_names_its_cause() {
    let mut node = Node::new().await;
    script(&node, "windows", "#!/bin/sh\r\n");
    script(&node, "bare", "echo hello\n");
    script(&node, "locked", "#!/bin/sh\n").set_permissions(fs::Permissions::from_mode(0o644)).unwrap();
    for (job, cause) in [
        (command(0, &["no-such-program"]), "cannot find the program `no-such-program`"),
        (command(1, &["./absent"]), "no such file"),
        (Job { dir: Some("nowhere".into()), ..command(2, &["true"]) }, "cannot enter the folder"),
        (command(3, &["true", &"x".repeat(3 << 20)]), "too long"),
        (command(4, &["./windows"]), "carriage return"),
        (command(5, &["./bare"]), "needs a #! line"),
        (command(6, &["./locked"]), "permission denied"),
        (command(7, &["true", "a\0b"]), "NUL"),
        (command(8, &[]), "empty"),
    ] {
        let exit = node.run(job).await.exit;
        assert!(matches!(&exit, Exit::NotStarted(reason) if reason.contains(cause)), "{cause}: {exit:?}");
    }
}

#[tokio::test]
async fn a_program_that_is_busy_for_a_moment_still_starts() {
    let mut node = Node::new().await;
    let still_open = script(&node, "fresh", "#!/bin/sh\n");
    node.spawn(command(0, &["./fresh"]));
    // Holds it long enough for the first tries to fail, and far less than the runner keeps trying.
    std::thread::sleep(Duration::from_millis(10));
    drop(still_open);
    assert_eq!(node.result().await.exit, Exit::Code(0));
}

#[tokio::test]
async fn outstation_is_on_the_path_whatever_happens_to_the_binary() {
    let installed = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let renamed = installed.path().join("renamed");
    // Copied by another process, since a file that this one writes stays busy while other tests fork.
    assert!(std::process::Command::new("cp").arg(PROGRAM).arg(&renamed).status().unwrap().success());
    let awkward = format!("a:b c/{}", "long".repeat(50));
    let mut node = Node::with(&renamed, &awkward, settings()).await;
    fs::remove_file(&renamed).unwrap();
    fs::write(&renamed, "another version").unwrap();
    node.printed(command(0, &["outstation", "heartbeat"])).await;
    node.printed(shell(1, "outstation heartbeat")).await;
    let mut job = shell(2, "outstation heartbeat");
    job.equip(crate::confinement::can_change_user().then(|| "nobody".parse().unwrap()).as_ref(), Vec::new());
    node.printed(job).await;
}
