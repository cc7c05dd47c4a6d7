//! An owner applies each request if it still can, and answers either way.

use super::facts::{Facts, Filed};
use super::live::Live;
use super::run::Arrival;
use crate::engine::supervision::policy;
use crate::engine::{Known, Node, Refusal};
use crate::model::id::{RequestId, RunId};
use crate::model::plan::Source;
use crate::model::record::Record;
use crate::model::user::{Person, UserRole};
use crate::model::work::{Action, Answer, Phase, StatusRef};

/// The requests that are this node's to answer, and that it has not.
pub(super) fn unanswered<'a>(
    live: &'a Live,
    facts: &'a Facts,
    known: &'a Known,
) -> impl Iterator<Item = (RequestId, &'a Filed)> {
    let own = live.agenda.owner.map(|index| &live.owners[index]);
    let is_answered =
        move |id| own.iter().flat_map(|it| it.reports(facts)).any(|it| it.answers.contains_key(id));
    let is_own = |status: &StatusRef| own_index(live, known, status).is_some();
    let concerns = move |filed: &Filed| match &filed.action {
        Action::Retry(statuses) => statuses.iter().any(is_own),
        Action::Decide { asked, .. } => is_own(asked),
        Action::Cancel | Action::Pause | Action::Abort { .. } | Action::Lift(_) => true,
    };
    let open = facts.requests.iter().filter(move |(id, _)| !is_answered(*id));
    open.filter(move |(_, filed)| filed.scope.covers(&known.me.seat.scope()) && concerns(filed))
        .map(|(id, filed)| (*id, filed))
}

fn own_index(live: &Live, known: &Known, status: &StatusRef) -> Option<usize> {
    live.plan.index_of(status.ordinal).filter(|index| live.owner(*index).key == Some(known.me.key))
}

impl Live {
    /// Both the node that takes an answer and the assignment's owner ask this. Without a person, it is the owner of
    /// a node's folder: an admin, but one who cannot be told from the run's starter.
    pub(super) fn check_answerer(
        &self,
        index: usize,
        by: Option<&Person>,
        approve: bool,
    ) -> Result<(), Refusal> {
        let (rule, header) = (self.rule(index).approval.as_ref(), &self.plan.header);
        let roles = rule.map_or(&[][..], |rule| &rule.by);
        let may_answer = |role: UserRole| match role {
            UserRole::Admin => true,
            UserRole::Operator | UserRole::Approver => roles.is_empty() || roles.contains(&role),
            UserRole::Viewer => false,
        };
        if let Some(Person { name, role, .. }) = by.filter(|person| !may_answer(person.role)) {
            let others: Vec<_> =
                UserRole::ALL.into_iter().filter(|it| may_answer(*it)).map(UserRole::as_str).collect();
            return Err(Refusal::new(format!(
                "{name} has the role {role}, which may not answer this question"
            ))
            .hint(format!("ask a user with the role {}", others.join(" or "))));
        }
        let needs_another = approve && rule.is_some_and(|rule| rule.second_person);
        // By name, which a user keeps when the credential is replaced.
        match (by, &header.by) {
            _ if !needs_another || matches!(header.source, Source::Schedule(_)) => Ok(()),
            (None, _) => {
                Err(Refusal::new("a second person must approve this, and the folder's owner could be anyone")
                    .hint("approve it as a user who did not start the run, with --credential"))
            }
            (Some(person), Some(starter)) if person.name == starter.name => Err(Refusal::new(format!(
                "{} started the run, and a second person must approve it",
                person.name
            ))
            .hint("ask another user")),
            _ => Ok(()),
        }
    }
}

impl Node {
    /// In the order in which they reached this node. One that is not yet cleared waits alone, since its link may be down.
    pub(super) fn answer_requests(&mut self, id: RunId) {
        let Some((live, facts)) = self.live(id) else { return };
        let mut open: Vec<_> =
            unanswered(live, facts, &self.known).map(|(request, filed)| (filed.arrival, request)).collect();
        open.sort_unstable();
        for (_, request) in open {
            let Some(run) = self.runs.loaded.get_mut(&id) else { return };
            let Some(filed) = run.facts.requests.get(&request) else { continue };
            if !self.known.streams.is_cleared(&filed.location) {
                run.expects.push(Arrival::Clearance);
                continue;
            }
            let (action, author, by) = (filed.action.clone(), filed.author, filed.by.clone());
            let at = self
                .known
                .members
                .seat(&author)
                .map_or_else(|| author.to_string(), |seat| seat.name.to_string());
            let refusal = self.apply_request(id, &action, by.as_ref(), &at).err();
            self.write_report(id, Record::Answer(Answer { run: id, request, refusal }));
        }
    }

    fn apply_request(
        &mut self,
        id: RunId,
        action: &Action,
        by: Option<&Person>,
        at: &str,
    ) -> Result<(), String> {
        let Some((live, _)) = self.live(id) else { return Ok(()) };
        match action {
            Action::Cancel
                if live.agenda.open == 0 && !self.stance(id).is_some_and(|stance| stance.cancelled) =>
            {
                Err("it had already ended".to_owned())
            }
            Action::Cancel | Action::Pause | Action::Abort { .. } | Action::Lift(_) => Ok(()),
            Action::Retry(statuses) => {
                let own = |status| Some((own_index(live, &self.known, status)?, status.serial));
                let own: Vec<_> = statuses.iter().filter_map(own).collect();
                let mut outcome = Err("it had been retried already".to_owned());
                for (index, serial) in own {
                    let status = self.status(id, index);
                    if status.serial == serial && status.phase.is_setback() {
                        self.report(id, index, policy::reopened(&status));
                        outcome = Ok(());
                    }
                }
                outcome
            }
            Action::Decide { asked, approve } => {
                let Some(index) = own_index(live, &self.known, asked) else { return Ok(()) };
                if let Some(person) = by.filter(|person| self.known.bars_person(person)) {
                    return Err(format!("the credential of {} has been revoked", person.name));
                }
                live.check_answerer(index, by, *approve).map_err(|refusal| refusal.message)?;
                let status = self.status(id, index);
                let (phase, word) =
                    if *approve { (Phase::Completed, "approved") } else { (Phase::Cancelled, "rejected") };
                let is_open = status.phase == Phase::Asking && status.serial == asked.serial;
                if is_open && !live.agenda.controls.cancelled {
                    let by = by.map(|person| format!(" by {}", person.name)).unwrap_or_default();
                    self.report(id, index, policy::with_reason(status, phase, format!("{word}{by} at {at}")));
                    return Ok(());
                }
                let follows = status.serial == asked.serial.saturating_add(1);
                match status.detail.filter(|_| follows).map(|detail| detail.reason) {
                    Some(reason) if status.phase == phase && reason.starts_with(word) => Ok(()),
                    Some(reason) => Err(format!("too late: {reason}")),
                    None => Err("too late: that question is no longer open".to_owned()),
                }
            }
        }
    }
}
