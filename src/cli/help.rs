//! `--help` with its sections and examples, and `completions`.

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{ArgMatches, Args, Command, CommandFactory};
use clap_complete::Shell;

use super::Arguments;
use super::examples::examples;
use super::failure::Outcome;
use super::output::say;

/// In columns, however wide the terminal is.
pub(super) const WIDTH: usize = 110;

/// Each starts at that command, in the order in which they are declared.
const SECTIONS: [(&str, &str); 7] = [
    ("run", "Runs"),
    ("apply", "Definitions and files"),
    ("service", "Within a site"),
    ("user", "People"),
    ("demo", "Nodes"),
    ("context", "For jobs"),
    ("completions", "For shells and editors"),
];

/// Help is put together only when it is shown, since jobs and scripts start this program very often.
pub(super) fn matches() -> ArgMatches {
    Arguments::command().try_get_matches().unwrap_or_else(|_| command().get_matches())
}

/// The whole command line, with all its help.
pub fn command() -> Command {
    let root = Arguments::command().mut_subcommands(|command| with_examples(command, ""));
    let mut groups: Vec<Command> = Vec::new();
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()) {
        let heading = SECTIONS.iter().find(|(first, _)| *first == command.get_name());
        groups.extend(heading.map(|(_, heading)| Command::new(heading).max_term_width(WIDTH)));
        let last = groups.pop().map(|group| group.subcommand(command.clone()));
        groups.extend(last);
    }
    let (header, mut template) = (*root.get_styles().get_header(), StyledStr::new());
    template.push_str("{about-with-newline}\n{usage-heading} {usage}\n");
    for group in groups {
        let _ = write!(template, "\n{header}{}:{header:#}\n", group.get_name());
        let listing = group.disable_help_subcommand(true).help_template("{subcommands}").render_help();
        let _ = write!(template, "{}", listing.ansi());
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    root.help_template(template)
}

/// `parents` ends in a space. A command with subcommands shows all of theirs.
fn with_examples(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let (styles, mut text) = (command.get_styles(), String::new());
    let (header, literal) = (styles.get_header(), styles.get_literal());
    for (line, purpose) in examples().filter(|(line, _)| format!("{line} ").starts_with(&path)) {
        let _ = write!(text, "\n  # {purpose}\n  {literal}outstation {line}{literal:#}");
    }
    let help = (!text.is_empty()).then(|| format!("{header}Examples:{header:#}{text}"));
    let command = command.mut_subcommands(|command| with_examples(command, &path));
    help.into_iter().fold(command, Command::after_help)
}

#[derive(Args)]
pub struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Outcome {
        // The generator would panic at a closed pipe, and would offer the hidden commands.
        let (all, mut script) = (Arguments::command(), Vec::new());
        let mut offered = Command::new(env!("CARGO_PKG_NAME"))
            .version(crate::VERSION)
            .args(all.get_arguments().cloned())
            .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        clap_complete::generate(self.shell, &mut offered, all.get_name(), &mut script);
        say(String::from_utf8_lossy(&script).trim_end());
        Ok(())
    }
}
