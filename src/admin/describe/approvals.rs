//! The questions that wait for a person.

use super::{RunSight, Sight};
use crate::admin::paging::{Page, Window, fits};
use crate::admin::views::{self, State};
use crate::engine::tasking::Slot;
use crate::model::job::Question;

/// A question that the caller may see.
struct Asked<'a> {
    run: RunSight<'a>,
    index: usize,
    slot: &'a Slot,
    question: &'a Question,
    answered: bool,
}

impl<'a> Sight<'a> {
    fn asking(&self) -> impl Iterator<Item = RunSight<'a>> {
        self.unfinished().filter(|run| run.live.counts[State::AwaitingApproval as usize] > 0)
    }

    /// Those of the oldest run first.
    fn asked(&self) -> impl Iterator<Item = Asked<'a>> {
        Self::oldest_first(self.asking()).into_iter().flat_map(RunSight::asked)
    }

    pub fn approvals(&self) -> Vec<views::Approval> {
        self.asked().map(Asked::view).collect()
    }

    pub fn approval_page(&self, search: Option<&str>, window: Window) -> Page<views::Approval> {
        let is_found = |it: &Asked<'_>| fits(it.run.live.plan.target_of(it.index).name.as_str(), search);
        let mut found: Vec<_> = self.asked().filter(is_found).collect();
        // A new one comes last, and so moves no button.
        found.sort_by_key(|it| it.slot.at);
        window.of(found).map(Asked::view)
    }

    pub fn questions(&self) -> views::Questions {
        let mut count = views::Questions { open: 0, unanswered: 0 };
        for asked in self.asking().flat_map(RunSight::asked) {
            count.open += 1;
            count.unanswered += usize::from(!asked.answered);
        }
        count
    }
}

impl<'a> RunSight<'a> {
    fn asked(self) -> impl Iterator<Item = Asked<'a>> {
        let (live, decided) = (self.live, self.decided());
        let waiting =
            (0..live.states.len()).filter(move |index| live.states[*index] == State::AwaitingApproval);
        waiting.filter(move |index| self.sight.known.shows(self.node_of(*index))).filter_map(move |index| {
            let slot = live.slot(self.facts, index)?;
            let answered = decided.contains(&(live.plan.assignments[index].ordinal, slot.status.serial));
            Some(Asked {
                run: self,
                index,
                slot,
                question: slot.status.detail.as_ref()?.question.as_ref()?,
                answered,
            })
        })
    }
}

impl Asked<'_> {
    fn view(self) -> views::Approval {
        let Self { run, index, slot, question, answered } = self;
        let (plan, rule, question) = (&run.live.plan, run.live.rule(index), question.clone());
        let approval = rule.approval.as_ref();
        views::Approval {
            assignment: run.run.id.assignment(plan.assignments[index].ordinal),
            run: run.run.id,
            workflow: plan.header.name.clone(),
            step: rule.name.clone(),
            target: plan.target_of(index).name.clone(),
            node: run.node_of(index).clone(),
            message: question.message,
            approve_label: question.approve_label,
            reject_label: question.reject_label,
            by: approval.map(|approval| approval.by.clone()).unwrap_or_default(),
            second_person: approval.is_some_and(|approval| approval.second_person),
            asked: slot.at.timestamp(),
            expires: approval
                .and_then(|approval| approval.expires)
                .map(|after| (slot.at + after).timestamp()),
            as_of: run.as_of(index),
            answered,
        }
    }
}
