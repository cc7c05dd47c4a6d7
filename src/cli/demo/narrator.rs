//! How the demo talks, at a reader's pace on a terminal, and how it hears that it should stop.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use console::{Term, style};
use serde::Serialize;

use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{check_written, json, note_unwritten, one_line};
use crate::cli::signals::{STOP_SIGNALS, on_signals};

const LETTER_TIME: Duration = Duration::from_millis(17);
const WIDEST_COLUMNS: usize = 100;
const INDENT: &str = "   ";

#[derive(Clone, Copy, PartialEq)]
enum Cue {
    Signal,
    Enter,
}

#[derive(Serialize)]
struct Scene {
    title: String,
    lines: Vec<String>,
}

pub struct Narrator {
    json: bool,
    scenes: RefCell<Vec<Scene>>,
    cues: (Sender<Cue>, Receiver<Cue>),
    interrupted: Cell<bool>,
}

fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < columns) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

impl Narrator {
    pub fn new(json: bool) -> anyhow::Result<Self> {
        let cues = mpsc::channel();
        let signalled = cues.0.clone();
        on_signals(&STOP_SIGNALS, move || signalled.send(Cue::Signal).unwrap_or(()))?;
        Ok(Self { json, scenes: RefCell::default(), cues, interrupted: Cell::new(false) })
    }

    fn has_reader(&self) -> bool {
        !self.json && io::stdout().is_terminal()
    }

    /// Whether the fleet stays up after the story.
    pub fn will_linger(&self) -> bool {
        self.has_reader() && io::stdin().is_terminal()
    }

    /// Fails from the first signal on.
    pub fn pause(&self, time: Duration) -> Outcome {
        if self.interrupted.get() || self.cues.1.recv_timeout(time) == Ok(Cue::Signal) {
            self.interrupted.set(true);
            return Err(Failure::Interrupted);
        }
        Ok(())
    }

    /// With nobody left to tell, the story ends, and that is no failure.
    fn print(&self, text: String) -> Outcome {
        if self.json {
            return Ok(());
        }
        io::stdout().write_all((text + "\n").as_bytes()).or_else(|error| {
            note_unwritten(error);
            check_written().and(Err(Failure::Status(0)))
        })
    }

    fn tell(&self, text: String, shown: String) -> Outcome {
        self.print(shown)?;
        let letters = if self.has_reader() { text.len().min(2 * WIDEST_COLUMNS) as u32 } else { 0 };
        self.scenes.borrow_mut().last_mut().into_iter().for_each(|scene| scene.lines.push(text.clone()));
        self.pause(LETTER_TIME * letters)
    }

    pub fn scene(&self, title: &str) -> Outcome {
        let mut scenes = self.scenes.borrow_mut();
        scenes.push(Scene { title: title.to_owned(), lines: Vec::new() });
        self.print(format!("\n{}", style(format!("{}. {title}", scenes.len())).bold()))
    }

    pub fn say(&self, text: impl AsRef<str>) -> Outcome {
        let text = one_line(text.as_ref());
        let columns = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
        let lines = wrap(&text, columns.min(WIDEST_COLUMNS).saturating_sub(INDENT.len()));
        self.tell(text, lines.iter().map(|line| format!("{INDENT}{line}")).collect::<Vec<_>>().join("\n"))
    }

    /// A line that is not wrapped: a row, a link, or a command to copy.
    pub fn show(&self, text: impl AsRef<str>) -> Outcome {
        let text = one_line(text.as_ref());
        let shown = format!("{INDENT}  {}", style(&text).cyan());
        self.tell(text, shown)
    }

    pub fn await_enter(&self) -> Outcome {
        // SAFETY: it takes two numbers. Keys that were pressed during the story must not end it now.
        unsafe { libc::tcflush(libc::STDIN_FILENO, libc::TCIFLUSH) };
        self.print(format!("\n{}", style("Press Enter to stop the nodes and clean up.").bold()))?;
        let entered = self.cues.0.clone();
        std::thread::spawn(move || {
            let _ = io::stdin().read_line(&mut String::new());
            entered.send(Cue::Enter)
        });
        self.pause(Duration::MAX)
    }

    pub fn finish(&self, last_words: &str) -> Outcome {
        if self.json {
            json(&serde_json::json!({"scenes": *self.scenes.borrow()}));
        }
        self.print(format!("\n{last_words}"))
    }
}
