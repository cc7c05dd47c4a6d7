//! The agent's log, on standard error: an event to a line, as text or JSON.

use std::io::Write;
use std::sync::OnceLock;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::output::{one_line, plain_json};
use crate::actors::run_log;

const LEVEL_VARIABLE: &str = "OUTSTATION_LOG";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Logging {
    /// The least that is logged. `debug` adds each job's start and end
    #[arg(long, env = LEVEL_VARIABLE, default_value = "info", value_name = "LEVEL", ignore_case = true, hide_env_values = true,
        value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug", "trace"]).try_map(|word| word.parse::<Level>()))]
    log_level: Level,
    /// How each line of the log is written
    #[arg(
        long,
        env = "OUTSTATION_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        hide_env_values = true
    )]
    log_format: Format,
}

impl Logging {
    pub fn is_usual(&self) -> bool {
        self.log_level == Level::INFO && matches!(self.log_format, Format::Text)
    }

    pub fn start(&self) {
        start(self.log_format, self.log_level, self.log_level.into());
    }
}

/// For a node inside a command, which itself shows what becomes of the run.
pub fn start_quietly() {
    let asked = std::env::var(LEVEL_VARIABLE).ok().and_then(|level| level.parse().ok());
    start(Format::Text, asked.unwrap_or(Level::WARN), asked.into());
}

/// Whether all on standard error must go through the log, the last complaint too.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

fn start(format: Format, level: Level, runs: LevelFilter) {
    if FORMAT.set(format).is_err() {
        return;
    }
    // openraft takes a mate that is away for an error, ten times a second.
    let raft = if level == Level::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
    let libraries = if level == Level::DEBUG { Level::INFO } else { level };
    let targets = Targets::new()
        .with_default(libraries)
        .with_target("openraft", raft)
        .with_target(env!("CARGO_CRATE_NAME"), level)
        .with_target(run_log::TARGET, runs);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || format)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
}

/// `tracing` writes an event at a time. Each stays one line, whatever it quotes.
impl Write for Format {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let line = match self {
            Self::Text => one_line(text.trim_end()),
            Self::Json => plain_json(text.trim_end()),
        };
        std::io::stderr().write_all((line + "\n").as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
