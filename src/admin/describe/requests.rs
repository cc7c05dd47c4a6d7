//! What has been asked of a run, and who has answered.

use std::collections::{BTreeMap, BTreeSet};

use super::RunSight;
use crate::admin::views;
use crate::engine::Refusal;
use crate::engine::tasking::Filed;
use crate::model::id::{Ordinal, PublicKey, RequestId};
use crate::model::name::Name;
use crate::model::work::{Action, StatusRef};

impl RunSight<'_> {
    /// The owners that are to answer the request, each with its answer if that has come.
    fn answers(
        &self,
        id: RequestId,
        filed: &Filed,
    ) -> impl Iterator<Item = (&Name, PublicKey, Option<Option<&String>>)> {
        let (live, plan) = (self.live, &self.live.plan);
        let owner_of =
            |status: &StatusRef| Some(plan.target_of(plan.index_of(status.ordinal)?).owner as usize);
        let is_ordered = |owner: &usize| {
            live.owners[*owner].assignments.iter().any(|it| plan.root_of(*it as usize).wave <= live.released)
        };
        let owners: BTreeSet<usize> = match &filed.action {
            Action::Retry(statuses) => statuses.iter().filter_map(owner_of).collect(),
            Action::Decide { asked, .. } => owner_of(asked).into_iter().collect(),
            _ => (0..live.owners.len()).filter(is_ordered).collect(),
        };
        let obeys =
            |owner: &usize| live.owners[*owner].scope.as_ref().is_some_and(|scope| filed.scope.covers(scope));
        owners.into_iter().filter(obeys).collect::<Vec<_>>().into_iter().filter_map(move |owner| {
            let key = live.owners[owner].key?;
            let answer = live.owners[owner].reports(self.facts).find_map(|report| report.answers.get(&id));
            Some((&plan.owners[owner].name, key, answer.map(|(refusal, _)| refusal.as_ref())))
        })
    }

    pub(super) fn waiting_for(&self, id: RequestId, filed: &Filed) -> Vec<Name> {
        self.answers(id, filed)
            .filter(|(.., answer)| answer.is_none())
            .map(|(name, ..)| name.clone())
            .collect()
    }

    pub(super) fn requests(&self) -> Vec<views::Request> {
        let mut requests: Vec<_> = self.facts.requests.iter().collect();
        requests.sort_by_key(|(id, filed)| (filed.at, **id));
        let view = |(id, filed): (&RequestId, &Filed)| {
            let action = match &filed.action {
                Action::Cancel => "cancel",
                Action::Pause => "pause",
                Action::Abort { .. } => "abort",
                Action::Lift(_) => "resume",
                Action::Retry(_) => "retry",
                Action::Decide { approve: true, .. } => "approve",
                Action::Decide { approve: false, .. } => "reject",
            };
            let refusals: BTreeMap<_, _> = self
                .answers(*id, filed)
                .filter_map(|(name, _, answer)| Some((name.clone(), answer??.clone())))
                .collect();
            let (by, at) = (self.sight.name_of(&filed.author), filed.at.timestamp());
            views::Request {
                action: action.to_owned(),
                by,
                user: filed.by.as_ref().map(|person| person.name.clone()),
                at,
                waiting_for: self.waiting_for(*id, filed),
                refusals,
            }
        };
        requests.into_iter().map(view).collect()
    }

    /// The questions with an answer that has not been refused, by ordinal and serial.
    pub(super) fn decided(&self) -> BTreeSet<(Ordinal, u32)> {
        let asked = |filed: &Filed| {
            if let Action::Decide { asked, .. } = filed.action {
                Some((asked.ordinal, asked.serial))
            } else {
                None
            }
        };
        let is_refused = |id, filed| self.answers(id, filed).any(|(.., answer)| answer.flatten().is_some());
        let standing = self
            .facts
            .requests
            .iter()
            .filter(|(id, filed)| asked(filed).is_some() && !is_refused(**id, filed));
        standing.filter_map(|(_, filed)| asked(filed)).collect()
    }

    /// How a request has fared, and whether an owner that is connected has still to answer.
    pub fn steered(&self, request: Option<RequestId>) -> (Result<views::Steered, Refusal>, bool) {
        let mut steered =
            views::Steered { run: self.run.id, state: self.live.state(), waiting_for: Vec::new() };
        let Some((id, filed)) = request.and_then(|id| Some((id, self.facts.requests.get(&id)?))) else {
            return (Ok(steered), false);
        };
        let mut expected = false;
        for (name, key, answer) in self.answers(id, filed) {
            match (answer, &filed.action) {
                (Some(Some(refusal)), Action::Decide { .. }) => {
                    return (Err(Refusal::new(format!("{name} did not take the answer: {refusal}"))), false);
                }
                (Some(_), _) => {}
                (None, _) => {
                    expected |= self.sight.is_connected(&key);
                    steered.waiting_for.push(name.clone());
                }
            }
        }
        (Ok(steered), expected)
    }
}
