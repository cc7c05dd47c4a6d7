//! `--help`, completions, and output that nobody reads.

use std::process::{Command, Stdio};

use outstation::cli;

/// Each command that users see and that does something, with the words that lead to it.
pub fn commands() -> Vec<(String, clap::Command)> {
    let (mut found, mut left) = (Vec::new(), vec![(String::new(), cli::command())]);
    while let Some((path, command)) = left.pop() {
        for child in command.get_subcommands().filter(|child| !child.is_hide_set()) {
            left.push((format!("{path} {}", child.get_name()).trim().to_owned(), child.clone()));
        }
        if !command.is_subcommand_required_set() {
            found.push((path, command));
        }
    }
    found
}

fn outstation(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outstation"));
    command.args(line.split_whitespace()).env_clear();
    command
}

fn printed(line: &str) -> String {
    let output = outstation(line).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_example_parses() {
    for (line, _) in cli::examples() {
        let line = line.replace("$(uuidgen)", &uuid::Uuid::nil().to_string());
        let words = shell_words::split(&format!("outstation {line}")).unwrap();
        let words = words.into_iter().take_while(|word| !matches!(word.as_str(), "<" | ">" | "|"));
        cli::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

#[test]
fn every_command_that_takes_arguments_explains_each_and_shows_an_example() {
    let mut lacking = Vec::new();
    for (path, command) in commands().iter().filter(|(_, command)| command.get_arguments().next().is_some()) {
        let unexplained = command.get_arguments().filter(|it| it.get_help().is_none() && !it.is_hide_set());
        lacking.extend(unexplained.map(|it| format!("a comment on `{}` of `{path}`", it.get_id())));
        let help = printed(&format!("{path} --help"));
        if !help.split_once("Examples:").is_some_and(|(_, all)| all.contains(&format!("  outstation {path}")))
        {
            lacking.push(format!("an example of `{path}` in src/cli/examples.rs"));
        }
    }
    assert!(lacking.is_empty(), "{lacking:#?}");
}

#[test]
fn the_main_help_lists_every_command_without_colour_in_a_pipe() {
    let help = printed("--help");
    for command in cli::command().get_subcommands() {
        let listed = help.contains(&format!("\n  {} ", command.get_name()));
        assert_eq!(listed, !command.is_hide_set(), "{} in:\n{help}", command.get_name());
    }
    assert!(!help.contains('\x1b'), "{help}");
}

#[test]
fn bash_completes_commands_options_and_choices() {
    let script = printed("completions bash");
    let offered = |line: &str| {
        let ask = format!(
            "COMP_WORDS=(outstation {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
            _outstation outstation \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{script}\n{ask}")).unwrap();
        String::from_utf8(Command::new("bash").arg(file.path()).output().unwrap().stdout).unwrap()
    };
    assert_eq!(offered("run"), "run runs\n");
    assert_eq!(offered("scaleset scale --pl"), "--plan\n");
    assert_eq!(offered("agent --log-format j"), "json\n");
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    let shells = ["bash", "elvish", "fish", "powershell", "zsh"].map(|shell| format!("completions {shell}"));
    for line in shells.iter().map(String::as_str).chain(["--help", "help run", "--version", "schema"]) {
        let (_, closed) = std::io::pipe().unwrap();
        let output = outstation(line).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(outstation("nonsense").stdout(Stdio::null()).stderr(closed).status().unwrap().code(), Some(2));

    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = outstation("schema").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"), "{output:?}");
}
