//! How a command fails: what it prints, and its exit status.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use console::style;

use super::output::plain;
use crate::engine::Refusal;
use crate::manifest;

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    /// The run failed or was cancelled, and that has been printed.
    Run,
    Refused(Refusal),
    Usage(Refusal),
    Manifest(manifest::Refusal),
    NoAgent(Refusal),
    TimedOut(Refusal),
    Interrupted,
    /// That of a command which this one ran.
    Status(u8),
}

impl Failure {
    pub fn bad_file(verb: &str, path: &Path, error: &std::io::Error) -> Self {
        let refusal = Refusal::new(format!("cannot {verb} {}: {error}", path.display()));
        Self::Usage(refusal.hint("check the path and its permissions"))
    }

    pub fn report(self) -> ExitCode {
        // Indented, so that no line of a message can pass for a hint.
        let plain = |text: &str| plain(text).replace('\n', "\n  ");
        let lines = |refusal: Refusal| {
            if super::logging::is_json() {
                tracing::error!(hint = refusal.hint, "{}", refusal.message);
                return String::new();
            }
            let hint =
                refusal.hint.map(|hint| format!("{} {}\n", style("hint:").cyan().for_stderr(), plain(&hint)));
            format!(
                "{} {}\n{}",
                style("error:").red().bold().for_stderr(),
                plain(&refusal.message),
                hint.unwrap_or_default()
            )
        };
        let (status, text) = match self {
            Self::Run => (1, String::new()),
            Self::Refused(refusal) => (1, lines(refusal)),
            Self::Usage(refusal) => (2, lines(refusal)),
            Self::Manifest(refusal) => (2, refusal.render(console::colors_enabled_stderr())),
            Self::NoAgent(refusal) => (3, lines(refusal)),
            Self::TimedOut(refusal) => (4, lines(refusal)),
            Self::Status(status) => (status, String::new()),
            Self::Interrupted => (INTERRUPTED, String::new()),
        };
        let _ = std::io::stderr().write_all(text.as_bytes());
        ExitCode::from(status)
    }
}

/// As shells report a command that SIGINT ended.
pub const INTERRUPTED: u8 = 130;

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(error.into())
    }
}

impl From<manifest::Refusal> for Failure {
    fn from(refusal: manifest::Refusal) -> Self {
        Self::Manifest(refusal)
    }
}
