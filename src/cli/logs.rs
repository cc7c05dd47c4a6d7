//! `logs`. A job's output stays on its node, and is fetched from there through whatever peers lead to it.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{self, list, plain};
use super::session::{Deadline, Session};
use crate::admin::messages::{self, Content, LOG_PIECES, LogPlace};
use crate::admin::views::{Job, Jobs};
use crate::engine::Refusal;
use crate::model::frame::PIECE_BYTES;
use crate::model::id::AssignmentId;
use crate::model::job::JobId;
use crate::runner::protocol::REWRITTEN_BYTES;

/// Output is not in the journal, so no event announces it.
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
/// Of one long output, in one message.
const PIECES_AHEAD: usize = 8;

#[derive(Args)]
pub struct Logs {
    /// A run's or an assignment's id, or its first digits
    #[arg(value_name = "RUN|ASSIGNMENT")]
    id: String,
    /// Go on printing until it has ended
    #[arg(long, short)]
    follow: bool,
}

fn pieces(session: &mut Session, places: impl Iterator<Item = LogPlace>) -> Outcome<Vec<Option<Content>>> {
    session.wait(&messages::ReadLogs { places: places.collect() }, Deadline::default(), "")
}

/// All from the place on, of which the first piece may be in hand. `None` if the job's node cannot be asked.
pub fn read(session: &mut Session, place: LogPlace, first: Option<Content>) -> Outcome<Option<Vec<u8>>> {
    let (mut bytes, mut latest, mut was_alone) = (Vec::new(), vec![first], false);
    loop {
        let mut count = PIECES_AHEAD;
        for piece in latest {
            match piece {
                Some(Content(piece)) if piece.len() < PIECE_BYTES => {
                    return Ok(Some([bytes, piece].concat()));
                }
                Some(Content(piece)) => bytes.extend(piece),
                None if was_alone => return Ok(None),
                // A node that is asked for many at once may be too busy for some.
                None => {
                    count = 1;
                    break;
                }
            }
        }
        let ahead =
            |nth| LogPlace { offset: place.offset + (bytes.len() + nth * PIECE_BYTES) as u64, ..place };
        (latest, was_alone) = (pieces(session, (0..count).map(ahead))?, count == 1);
    }
}

/// That of each assignment's last job, where it can be had.
pub fn whole_outputs(
    session: &mut Session,
    assignments: &[AssignmentId],
) -> Outcome<HashMap<AssignmentId, String>> {
    let (mut jobs, mut outputs) = (Vec::new(), HashMap::new());
    for assignment in assignments {
        jobs.extend(session.ask(messages::Jobs { id: assignment.to_string() })?.jobs.pop());
    }
    for jobs in jobs.chunks(LOG_PIECES) {
        for (job, first) in jobs.iter().zip(pieces(session, jobs.iter().map(LogPlace::from))?) {
            let bytes = read(session, job.into(), first)?;
            outputs.extend(bytes.map(|bytes| (job.assignment, String::from_utf8_lossy(&bytes).into_owned())));
        }
    }
    Ok(outputs)
}

/// How far a job's output has been printed.
#[derive(Default)]
struct Printed {
    bytes: usize,
    /// The end of that, which the runner overwrites with the cut mark and the tail if the job outgrows its cap.
    end: Vec<u8>,
    done: bool,
}

impl Printed {
    fn bytes_to_check(&self, job: &Job) -> usize {
        if job.running { 0 } else { self.end.len() }
    }

    fn place(&self, job: &Job) -> LogPlace {
        LogPlace { offset: (self.bytes - self.bytes_to_check(job)) as u64, ..job.into() }
    }

    /// What has not been printed yet.
    fn fetch(
        &mut self,
        session: &mut Session,
        job: &Job,
        first: Option<Content>,
    ) -> Outcome<Option<Vec<u8>>> {
        let again = self.bytes_to_check(job);
        let Some(mut new) = read(session, self.place(job), first)? else { return Ok(None) };
        new.drain(..new.iter().zip(&self.end[..again]).take_while(|(new, old)| new == old).count());
        self.bytes += new.len();
        self.end.extend(&new);
        self.end.drain(
            ..if job.running { self.end.len().saturating_sub(REWRITTEN_BYTES) } else { self.end.len() },
        );
        self.end.shrink_to_fit();
        self.done = !job.running;
        Ok(Some(new))
    }
}

#[derive(Default)]
struct Printer {
    last: Option<JobId>,
    mid_line: bool,
}

impl Printer {
    fn print(&mut self, job: &Job, bytes: &[u8], titled: bool) -> std::io::Result<()> {
        let Some(last_byte) = bytes.last() else { return Ok(()) };
        if titled && self.last.replace(job.id) != Some(job.id) {
            let number = if job.id.number > 1 { format!(", job {}", job.id.number) } else { String::new() };
            let title = console::style(format!("== {} on {}{number} ==", job.step, job.target)).bold();
            writeln!(std::io::stdout(), "{}{title}", if self.mid_line { "\n" } else { "" })?;
        }
        self.mid_line = *last_byte != b'\n';
        write(bytes)
    }
}

/// A pipe gets the bytes as they are, and a terminal gets text.
pub fn write(bytes: &[u8]) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    if out.is_terminal() {
        out.write_all(plain(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        out.write_all(bytes)
    }?;
    out.flush()
}

impl Logs {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let (mut printed, mut printer) = (HashMap::<JobId, Printed>::new(), Printer::default());
        let (mut values, mut out_of_reach) = (Vec::new(), std::collections::BTreeSet::new());
        loop {
            let Jobs { ended, jobs } =
                session.wait(&messages::Jobs { id: self.id.clone() }, Deadline::default(), "")?;
            let last_look = ended || !self.follow;
            let is_due =
                |job: &&Job| (last_look || !session.json) && !printed.get(&job.id).is_some_and(|it| it.done);
            let (due, mut firsts) = (Vec::from_iter(jobs.iter().filter(is_due)), Vec::new().into_iter());
            for (index, job) in due.iter().copied().enumerate() {
                if firsts.as_slice().is_empty() {
                    let next = due[index..].iter().take(LOG_PIECES);
                    firsts = pieces(session, next.map(|job| printed.entry(job.id).or_default().place(job)))?
                        .into_iter();
                }
                let fetched =
                    printed.entry(job.id).or_default().fetch(session, job, firsts.next().flatten())?;
                let whole = fetched.is_some();
                if !whole && last_look {
                    out_of_reach.insert(job.node.clone());
                }
                let bytes = fetched
                    .unwrap_or_else(|| if last_look { job.tail.clone().into_bytes() } else { Vec::new() });
                if session.json {
                    let Job { assignment, step, target, node, id, .. } = job;
                    let output = String::from_utf8_lossy(&bytes);
                    values.push(json!({"assignment": assignment, "step": step, "target": target, "node": node, "job": id.number, "output": output, "whole": whole}));
                } else if let Err(error) = printer.print(job, &bytes, jobs.len() > 1) {
                    output::note_unwritten(error);
                    return Ok(());
                }
            }
            if last_look {
                break;
            }
            std::thread::sleep(FOLLOW_PAUSE);
        }
        if session.json {
            output::json(&values);
        }
        if out_of_reach.is_empty() {
            return Ok(());
        }
        let refusal = Refusal::new(format!(
            "the output of the jobs on {} cannot be fetched yet, apart from the end of a failure's",
            list(out_of_reach)
        ));
        Err(Failure::Refused(
            refusal
                .hint("try again when that node is in reach; or there, run `logs` or `bundle export --logs`"),
        ))
    }
}
