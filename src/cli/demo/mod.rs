//! `demo`: a small fleet of real nodes on loopback, and the story of what is seen to happen to it.

mod fleet;
mod narrator;
mod sandbox;
mod scenes;
mod wire;

use clap::Args;

use self::fleet::Fleet;
use self::narrator::Narrator;
use self::sandbox::Sandbox;
use super::failure::Outcome;
use super::session::Session;

#[derive(Args)]
pub struct Demo {
    /// Be the process that starts the demo's agents, and cleans up after them
    #[arg(long, hide = true)]
    janitor: bool,
}

impl Demo {
    pub fn execute(self, session: &Session) -> Outcome {
        if self.janitor {
            return Ok(sandbox::janitor()?);
        }
        let narrator = Narrator::new(session.json)?;
        let mut sandbox = Sandbox::open()?;
        let played = Fleet::new(&mut sandbox, &narrator).and_then(|mut fleet| scenes::play(&mut fleet));
        let closed = sandbox.close();
        // Ctrl-C also ends the command in hand, and that is no fault to report.
        narrator.pause(std::time::Duration::ZERO)?;
        played?;
        closed?;
        narrator.finish("All of the demo's processes have ended, and its folder is deleted.")
    }
}
