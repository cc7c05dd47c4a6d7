//! The commands of the tutorial and the README, as they stand in the page.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::harness::{Sandbox, eventually, own_address, repository};

/// Commands that change nothing. A reader repeats them until the fleet has got that far.
const LOOKS: [&str; 6] = ["approvals", "get", "logs", "nodes", "runs", "why"];

/// Each as its language and its text, with an address that no other test has.
fn blocks(page: &str) -> Vec<(String, String)> {
    let own = own_address();
    let page =
        page.replace("127.0.0.1:7400", &own.to_string()).replace("127.0.0.1:", &format!("{}:", own.ip()));
    let fenced = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

/// Without what differs from run to run: spacing, ids, and times.
fn steady(line: &str) -> String {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_id = |word: &str| word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
    let is_unit = |word: &str| matches!(word, "s" | "s:");
    let varies = |(at, word): &(usize, &&str)| {
        is_id(word)
            || is_unit(word)
            || matches!(**word, "now" | "ago")
            || words.get(at + 1).is_some_and(|it| is_unit(it))
    };
    words.iter().enumerate().filter(|it| !varies(it)).map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
}

/// Whether the lines that a page shows are among those printed, in order. One may end in `…`.
fn shows(printed: &str, shown: &str) -> bool {
    let mut printed = printed.lines().map(steady);
    shown.lines().all(|line| match line.strip_suffix('…') {
        Some(start) => printed.any(|it| it.starts_with(&steady(start))),
        None => printed.any(|it| it == steady(line)),
    })
}

/// One bash, into which blocks are pasted.
struct Shell {
    bash: Child,
    sandbox: Sandbox,
}

impl Shell {
    fn new(sandbox: &Sandbox) -> Self {
        let programs = Path::new(env!("CARGO_BIN_EXE_outstation")).parent().unwrap().display();
        let mut bash = Command::new("bash");
        bash.current_dir(sandbox.root())
            .env_clear()
            .env("HOME", sandbox.root())
            .env("TMPDIR", sandbox.root());
        bash.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        Self { bash: bash.stdin(Stdio::piped()).spawn().unwrap(), sandbox: sandbox.clone() }
    }

    /// What it prints. A command may fail only if its comment says so.
    fn paste(&mut self, block: &str) -> String {
        for file in ["shell.log", "failures", "pasted"] {
            let _ = std::fs::remove_file(self.sandbox.path(file));
        }
        let script = format!(
            "trap 'echo \"exits with $?\" >> ~/failures' ERR\n\
            {{\n{block}}} < /dev/null >> ~/shell.log 2>&1\n\
            touch ~/pasted\n"
        );
        self.bash.stdin.as_ref().unwrap().write_all(script.as_bytes()).unwrap();
        eventually(&format!("this has ended:\n{block}"), || self.sandbox.path("pasted").exists());
        let foretold = block.lines().filter_map(|line| line.split_once("  # ")).map(|(_, comment)| comment);
        let foretold: Vec<&str> = foretold.filter(|comment| comment.starts_with("exits with")).collect();
        assert_eq!(self.sandbox.lines("failures"), foretold, "{block}");
        self.sandbox.read("shell.log")
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.bash.kill().and_then(|()| self.bash.wait());
    }
}

#[test]
fn the_tutorial_runs_and_prints_what_it_shows() {
    let sandbox = Sandbox::new();
    let mut shell = Shell::new(&sandbox);
    let blocks = blocks(&std::fs::read_to_string(repository("docs/tutorial.md")).unwrap());
    for (at, (_, block)) in blocks.iter().enumerate().filter(|(_, (language, _))| language == "sh") {
        let shown =
            blocks.get(at + 1).filter(|(language, _)| language == "text").map_or("", |(_, text)| text);
        let only_looks =
            block.lines().all(|line| line.split(' ').nth(3).is_some_and(|it| LOOKS.contains(&it)));
        eventually(&format!("this prints what the page shows:\n{block}"), || {
            let printed = shell.paste(block);
            assert!(only_looks || shows(&printed, shown), "{block}printed:\n{printed}and not:\n{shown}");
            shows(&printed, shown)
        });
    }
    assert!(!sandbox.path("outstation-tutorial").exists());
    eventually("only the shell is left", || sandbox.processes().len() == 1);
}

#[test]
fn the_readme_starts_two_sites_and_runs_its_workflow() {
    let sandbox = Sandbox::new();
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let first = |page: &str, wanted: &str| blocks(page).into_iter().find(|(it, _)| it == wanted).unwrap().1;
    sandbox.write("nightly.yaml", first(&readme, "yaml"));
    let mut shell = Shell::new(&sandbox);
    let printed = shell.paste(&first(readme.split_once("## Two sites").unwrap().1, "sh"));
    assert_eq!(sandbox.folder("hub").column("runs --target shop-1", "state"), ["completed"], "{printed}");
}
