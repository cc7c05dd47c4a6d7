//! The pages of `audit`.

use crate::admin::conceal::shows_act;
use crate::admin::{Caller, messages as m, views};
use crate::engine::Known;
use crate::engine::people::{Cursor, Found};
use crate::model::user::Act;

/// For one page, so that a search through all of them does not hold up the engine.
const ACTS_READ: usize = 1000;
/// In one trip to the journal.
const ACTS_AT_ONCE: usize = 125;

pub fn audit(known: &Known, caller: &Caller, query: &m::Audit) -> views::AuditPage {
    let seat = |cursor: &Cursor| known.members.seat(&cursor.author);
    let found = known.audit.latest(ACTS_READ, |cursor| {
        query.before.is_none_or(|before| *cursor < before)
            && query.since.is_none_or(|since| cursor.at >= since)
            && query.node.as_ref().is_none_or(|node| seat(cursor).is_some_and(|seat| seat.name == *node))
    });
    let (mut acts, mut next) = (Vec::new(), found.get(ACTS_READ - 1).map(|last| last.cursor));
    for (found, act) in found.chunks(ACTS_AT_ONCE).flat_map(|some| some.iter().zip(Found::read(some, known)))
    {
        let (Some(act), Some(seat)) = (act, seat(&found.cursor)) else { continue };
        let Act { by, action, subject, run, sites, failure, .. } = *act;
        let act = views::Act {
            at: found.cursor.at.timestamp(),
            role: by.as_ref().map(|person| person.role),
            user: by.map(|person| person.name),
            node: seat.name.clone(),
            // Whatever an edge says, it commands its own site.
            sites: seat.scope().site().map_or(sites, |site| vec![site.clone()]),
            action,
            subject,
            run,
            failure,
        };
        let wanted = shows_act(known, caller, &act)
            && query.user.as_ref().is_none_or(|user| act.user.as_ref() == Some(user))
            && query.site.as_ref().is_none_or(|site| act.sites.contains(site) || seat.site == *site)
            && query
                .action
                .as_ref()
                .is_none_or(|action| format!("{} ", act.action).starts_with(&format!("{action} ")))
            && query.run.as_ref().is_none_or(|id| act.run.is_some_and(|run| run.to_string().starts_with(id)));
        acts.extend(wanted.then_some(act));
        if acts.len() >= query.limit {
            next = Some(found.cursor);
            break;
        }
    }
    views::AuditPage { acts, next }
}
