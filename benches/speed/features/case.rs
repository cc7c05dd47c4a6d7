//! One thing that a user does, and the interfaces that offer it.

use std::fmt;

use super::stage::Stage;

/// How the work that was asked for changes with the scene's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// It names one thing, or shows one page.
    Same,
    /// It reads, writes, counts or searches them all.
    Grows,
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Cli,
    /// As an admin of the fleet.
    Remote,
    /// As a viewer of one site, from whom the hub conceals the rest.
    SiteUser,
    /// A command at the hub, and then until the edge has taken in what came of it.
    ToEdge,
    Http,
    /// From the request that starts a run until the stream has told of it.
    Events,
    Page,
    Form,
}

type Prepare = fn(&mut Stage);

pub struct Case {
    pub job: Job,
    pub ways: &'static [Way],
    /// A command, or a path with perhaps a method before it and a body after it. `Stage::fill` knows its `{words}`.
    pub line: &'static str,
    /// Before each round, and not timed. What the last of them prints is `{made}`.
    pub commands: &'static [&'static str],
    pub preparation: Option<(&'static str, Prepare)>,
}

impl Job {
    pub fn through(self, ways: &'static [Way], line: &'static str) -> Case {
        Case { job: self, ways, line, commands: &[], preparation: None }
    }

    pub fn local(self, line: &'static str) -> Case {
        self.through(&[Way::Cli], line)
    }

    pub fn command(self, line: &'static str) -> Case {
        self.through(&[Way::Cli, Way::Remote], line)
    }

    pub fn change(self, line: &'static str) -> Case {
        self.through(&[Way::Cli, Way::Remote, Way::ToEdge], line)
    }

    pub fn view(self, line: &'static str) -> Case {
        self.through(&[Way::Cli, Way::Remote, Way::SiteUser], line)
    }

    pub fn http(self, line: &'static str) -> Case {
        self.through(&[Way::Http], line)
    }

    pub fn page(self, line: &'static str) -> Case {
        self.through(&[Way::Page], line)
    }

    pub fn form(self, line: &'static str) -> Case {
        self.through(&[Way::Form], line)
    }
}

impl Case {
    pub fn after(self, commands: &'static [&'static str]) -> Self {
        Self { commands, ..self }
    }

    pub fn given(self, what: &'static str, prepare: Prepare) -> Self {
        Self { preparation: Some((what, prepare)), ..self }
    }

    pub fn cold(self) -> Self {
        self.given("a restart", Stage::restart)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.line)?;
        self.preparation.iter().try_for_each(|(what, _)| write!(f, ", given {what}"))
    }
}
