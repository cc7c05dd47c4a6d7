//! Turns an admin message into a call on the engine, or into a view of it.

use bytes::Bytes;

use super::describe::{self, Contacts, RunSight, Sight};
use super::lookup::{Wanted, find, missing_subject};
use super::messages::{self as m, Answer, Content, Control, Message, Reply, Request};
use super::rights::Caller;
use super::views;
use crate::engine::tasking::{RunRequest, Work};
use crate::engine::{Node, Refusal};
use crate::model::definition::Definition;
use crate::model::id::{Ordinal, RequestId, RunId};
use crate::model::limits::ITEMS_PER_PAGE;
use crate::model::time::{Period, SteadyTime};
use crate::model::token::Admission;

/// A watcher hears of changes no more often than this, and of the end at once.
const WATCH_PACE: Period = Period(80);
/// How long a request waits for the answer of an owner that is connected.
const ANSWER_WAIT: Period = Period::seconds(2);

pub enum Response {
    Now(Reply),
    Later(Awaited),
    /// It needs the driver: its links, its disk or its randomness.
    Driver(Request),
}

/// A reply that is not ready yet.
pub enum Awaited {
    Progress { run: RunId, since: Option<u64>, not_before: SteadyTime },
    Answers { run: RunId, request: Option<RequestId>, until: SteadyTime },
}

impl Awaited {
    pub fn run(&self) -> RunId {
        let (Self::Progress { run, .. } | Self::Answers { run, .. }) = self;
        *run
    }

    /// When the passing of time alone may make it ready.
    pub fn wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        let (Self::Progress { not_before: time, .. } | Self::Answers { until: time, .. }) = self;
        Some(*time).filter(|time| *time > now)
    }

    /// The run must be in memory.
    pub fn poll(&self, sight: &Sight<'_>) -> Option<Answer> {
        let (now, run) = match sight.with_run(self.run(), Some) {
            Ok(run) => (sight.now().steady, run),
            Err(_) => return Some(Err(Refusal::new(format!("run {} has been pruned", self.run())))),
        };
        match *self {
            Self::Progress { since, not_before, .. } => {
                let changed =
                    since.is_some_and(|since| since == 0 || (since != run.revision() && not_before <= now));
                (changed || run.has_ended()).then(|| Some(Ok(m::Watch::reply(run.progress(since)?))))?
            }
            Self::Answers { request, until, .. } => {
                let (steered, expected) = run.steered(request);
                (!expected || until <= now).then(|| steered.map(m::Steer::reply))
            }
        }
    }
}

fn bytes(files: Vec<Content>) -> Vec<Bytes> {
    files.into_iter().map(|Content(bytes)| bytes.into()).collect()
}

fn run_request(m::Start { work, targets, group, params }: m::Start) -> Answer<RunRequest> {
    let work = match work {
        m::Work::Named(name) => Work::Named(name),
        m::Work::Script(document, files) => match document.definition {
            Definition::Task(task) => Work::Script(document.name, Box::new(task), bytes(files)),
            _ => return Err(Refusal::new("a script must be sent as a task")),
        },
    };
    Ok(RunRequest { work, targets, group, params })
}

fn steer(node: &mut Node, m::Steer { id, control }: m::Steer) -> Answer<Awaited> {
    let (run, ordinal) = find(node, &id, control.into())?;
    let request = match control {
        Control::Cancel => node.handle_cancel(run)?,
        Control::Pause => node.handle_pause(run)?,
        Control::Resume => match node.handle_free(run) {
            true => node.handle_resume(run).ok(),
            false => Some(node.handle_resume(run)?),
        },
        Control::Advance => node.handle_advance(run).map(|()| None)?,
        Control::Retry => node.handle_retry(run, ordinal).map(|_| None)?,
        Control::Approve | Control::Reject => {
            Some(node.handle_decide(run, ordinal.unwrap_or_default(), control == Control::Approve)?)
        }
    };
    Ok(Awaited::Answers { run, request, until: node.known().now.steady + ANSWER_WAIT })
}

/// One of a series of looks at a run.
fn browse<T>(
    node: &mut Node,
    contacts: &Contacts,
    id: &str,
    wanted: Wanted,
    view: impl FnOnce(RunSight<'_>, Option<Ordinal>) -> Option<T>,
) -> Answer<T> {
    let (run, ordinal) = find(node, id, wanted)?;
    node.keep_run_at_hand(run);
    Sight::new(node, contacts).with_run(run, |run| view(run, ordinal))
}

fn why(node: &mut Node, contacts: &Contacts, subject: &str) -> Answer<Vec<views::Why>> {
    if let Some(target) = node.known().inventory().named(subject) {
        return Ok(Sight::new(node, contacts).why_target(&target.name));
    }
    match find(node, subject, Wanted::Run) {
        Ok((run, _)) => Ok(vec![Sight::new(node, contacts).with_run(run, |run| run.why(|_| true))?]),
        Err(refusal) if subject.chars().all(|c| c.is_ascii_hexdigit() || c == '-') => Err(refusal),
        Err(_) => Err(missing_subject(subject, node.known().inventory().names())),
    }
}

/// Of a run or an assignment.
pub fn jobs_of(node: &mut Node, id: &str) -> Answer<views::Jobs> {
    let (run, ordinal) = find(node, id, Wanted::Either)?;
    Sight::new(node, &Contacts::new()).with_run(run, |run| Some(run.jobs(ordinal)))
}

/// For a message that `admit` has let in. The reply must not be sent before the node's next batch is durable.
pub fn respond(node: &mut Node, contacts: &Contacts, caller: &Caller, request: Request) -> Answer<Response> {
    node.act_for(caller.user().cloned(), |node| carry_out(node, contacts, caller, request))
}

fn carry_out(node: &mut Node, contacts: &Contacts, caller: &Caller, request: Request) -> Answer<Response> {
    let reply = match request {
        Request::Users(_) => m::Users::reply(Sight::new(node, contacts).users()),
        Request::Audit(query) => m::Audit::reply(describe::audit(node.known(), caller, &query)),
        Request::Status(_) => m::Status::reply(Sight::new(node, contacts).status()),
        Request::Nodes(_) => m::Nodes::reply(Sight::new(node, contacts).nodes()),
        Request::Admit(m::Admit { application }) => {
            m::Admit::reply(Admission(node.handle_application(&application)?))
        }
        Request::Revoke(m::Revoke { name, only_a_user })
            if only_a_user || node.known().is_name_of_a_user(&name) =>
        {
            node.handle_revoke_user(&name).map(|()| m::Revoke::reply(None))?
        }
        Request::Revoke(m::Revoke { name, .. }) => m::Revoke::reply(Some(node.handle_revoke(&name)?.seat)),
        Request::TrustClock(_) => {
            node.handle_trust_clock();
            m::TrustClock::reply(())
        }
        Request::TrustData(_) => {
            node.handle_trust_data();
            m::TrustData::reply(())
        }
        Request::Part(_) => {
            node.handle_parting();
            m::Part::reply(())
        }
        Request::Apply(m::Apply { documents, files, dry_run }) => {
            m::Apply::reply(node.handle_apply(documents, bytes(files), dry_run)?)
        }
        Request::Get(m::Get { kind, name }) => {
            m::Get::reply(Sight::new(node, contacts).definitions(kind, name.as_ref())?)
        }
        Request::Delete(m::Delete { kind, name }) => node.handle_delete(kind, &name).map(m::Delete::reply)?,
        Request::Switch(m::Switch { kind, name, step, on }) => {
            node.handle_switch(kind, &name, step, on).map(m::Switch::reply)?
        }
        Request::Start(start) => m::Start::reply(node.handle_run(run_request(start)?)?),
        Request::Plan(m::Plan { start }) => {
            m::Plan::reply(describe::plan(&node.plan_run(run_request(start)?)?))
        }
        Request::Runs(m::Runs { target }) => m::Runs::reply(Sight::new(node, contacts).runs(target)?),
        Request::RunPage(wanted) => m::RunPage::reply(Sight::new(node, contacts).run_page(caller, &wanted)?),
        Request::ApprovalPage(m::ApprovalPage { search, window }) => {
            m::ApprovalPage::reply(Sight::new(node, contacts).approval_page(search.as_deref(), window))
        }
        Request::Questions(_) => m::Questions::reply(Sight::new(node, contacts).questions()),
        Request::Approvals(_) => m::Approvals::reply(Sight::new(node, contacts).approvals()),
        Request::Show(m::Show { run }) => {
            // An assignment's id shows its run.
            let (run, _) = find(node, &run, Wanted::RunFirst)?;
            m::Show::reply(Sight::new(node, contacts).with_run(run, |run| run.whole())?)
        }
        Request::Turn(_) => m::Turn::reply(()),
        Request::Names(m::Names { kind }) => m::Names::reply(Sight::new(node, contacts).names(kind)),
        Request::Targets(wanted) => m::Targets::reply(Sight::new(node, contacts).targets(&wanted)?),
        Request::Outline(m::Outline { run }) => {
            m::Outline::reply(browse(node, contacts, &run, Wanted::Run, |run, _| run.outline())?)
        }
        Request::Grid(m::Grid { run, steps, filter, window }) => {
            let steps = &steps[..steps.len().min(ITEMS_PER_PAGE)];
            m::Grid::reply(browse(node, contacts, &run, Wanted::Run, |run, _| {
                Some(run.grid(steps, &filter, window))
            })?)
        }
        Request::Assignments(m::Assignments { id, filter, window }) => {
            m::Assignments::reply(browse(node, contacts, &id, Wanted::Run, |run, _| {
                run.page(&filter, window)
            })?)
        }
        Request::Assignment(m::Assignment { id }) => {
            m::Assignment::reply(browse(node, contacts, &id, Wanted::Assignment, |run, only| run.one(only?))?)
        }
        Request::Jobs(m::Jobs { id }) => m::Jobs::reply(jobs_of(node, &id)?),
        Request::Artifacts(_) => m::Artifacts::reply(Sight::new(node, contacts).artifacts()),
        Request::CheckPush(m::CheckPush { label }) => {
            node.check_push(&label, None).map(|_| m::CheckPush::reply(()))?
        }
        Request::Secrets(_) => m::Secrets::reply(node.known().list_secrets()),
        Request::SetSecret(m::SetSecret { name, sites, value }) => {
            m::SetSecret::reply(node.handle_set_secret(&name, &sites, &value)?)
        }
        Request::DeleteSecret(m::DeleteSecret { name, sites }) => {
            m::DeleteSecret::reply(node.handle_delete_secret(&name, &sites)?)
        }
        Request::Why(m::Why { subject }) => m::Why::reply(why(node, contacts, &subject)?),
        Request::Watch(m::Watch { run, since }) => {
            let (run, _) = find(node, &run, Wanted::Run)?;
            return Ok(Response::Later(Awaited::Progress {
                run,
                since,
                not_before: node.known().now.steady + WATCH_PACE,
            }));
        }
        Request::Steer(message) => return steer(node, message).map(Response::Later),
        Request::Ping(_)
        | Request::Restart(_)
        | Request::Console(_)
        | Request::AddToken(_)
        | Request::Tokens(_)
        | Request::DeleteToken(_)
        | Request::Invite(_)
        | Request::AddUser(_)
        | Request::Sync(_)
        | Request::ReadLogs(_)
        | Request::LogLength(_)
        | Request::Upload(_)
        | Request::Download(_)
        | Request::PushArtifact(_)
        | Request::OpenArtifact(_)
        | Request::ExportBundle(_)
        | Request::ImportBundle(_)
        | Request::Lease(_)
        | Request::Leases(_)
        | Request::Services(_)
        | Request::MoveService(_)
        | Request::ListSets(_)
        | Request::ShowSet(_)
        | Request::OrderSet(_)
        | Request::InstanceJob(_)
        | Request::RecoverSite(_)
        | Request::RemoveMember(_)
        | Request::Provoke(_) => {
            return Ok(Response::Driver(request));
        }
    };
    Ok(Response::Now(reply))
}
