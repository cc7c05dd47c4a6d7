//! Which commands leave an act, what it says, and the pages of `audit`.

use super::conceal::shows_act;
use super::messages::{self as m, Reply, Request, Work};
use super::rights::Caller;
use super::sites::{About, Scopes, scopes_of_run};
use super::views::{self, Change, word};
use crate::engine::authority::Vacancy;
use crate::engine::lease::Op;
use crate::engine::people::Cursor;
use crate::engine::{Known, Node, Refusal};
use crate::model::grant::Role;
use crate::model::limits::{ACT_TEXT_BYTES, SITES_PER_USER};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::scaleset::SetOrder;
use crate::model::user::Act;

/// For one page, so that a search through all of them does not hold up the engine.
const ACTS_READ: usize = 1000;

/// An act whose command has yet to be carried out.
pub struct Draft(Act);

/// No more of them than an act has room for.
fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().take(ACT_TEXT_BYTES).map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn start(m::Start { work, targets, group, params }: &m::Start) -> String {
    let mut text = match work {
        Work::Named(name) => name.to_string(),
        Work::Script(document, _) => format!("the script {}", document.name),
    };
    let roots = list(
        group.iter().map(|group| format!("the group {group}")).chain(targets.iter().map(Name::to_string)),
    );
    let params = list(params.iter().map(|(key, value)| format!("{key}={value}")));
    for (word, part) in [("on", roots), ("with", params)].into_iter().filter(|(_, part)| !part.is_empty()) {
        text += &format!(" {word} {part}");
    }
    text
}

fn set_order(m::OrderSet { set, order }: &m::OrderSet) -> (String, String) {
    let (verb, detail) = match order {
        SetOrder::Scale(capacity) => ("scale".to_owned(), format!("to {capacity}")),
        SetOrder::Add { own, .. } => ("add".to_owned(), list(&own.image)),
        SetOrder::Remove(id) => ("remove".to_owned(), id.to_string()),
        SetOrder::Protect(id, level) => ("protect".to_owned(), format!("{id} {}", word(level))),
        SetOrder::Act(action, ids) => (word(action), list(ids)),
        SetOrder::Resume => ("resume".to_owned(), String::new()),
    };
    (format!("scaleset {verb}"), format!("{set} {detail}").trim_end().to_owned())
}

/// The command and its subject, if it is one that changes something.
fn describe(request: &Request) -> Option<(String, String)> {
    use Request as R;
    let (action, subject) = match request {
        R::Apply(m::Apply { dry_run: false, .. }) => ("apply", String::new()),
        R::Delete(m::Delete { kind, name }) => ("delete", format!("{kind} {name}")),
        R::Switch(m::Switch { kind, name, step, on }) => (
            if *on { "enable" } else { "disable" },
            step.as_ref().map_or_else(|| format!("{kind} {name}"), |step| format!("step {name}/{step}")),
        ),
        R::Start(it) => ("run", start(it)),
        R::Steer(m::Steer { control, .. }) => return Some((control.word().to_owned(), String::new())),
        R::Invite(m::Invite { vacancies, .. }) => match &vacancies[..] {
            [Vacancy { name, replaces: Some(old), .. }] => ("invite", format!("{name} to replace {old}")),
            [Vacancy { name, sites, role, .. }] => {
                ("invite", format!("{name} as {} at {}", role.unwrap_or(Role::Edge), list(sites)))
            }
            all => ("invite", list(all.iter().map(|it| &it.name))),
        },
        R::Admit(m::Admit { application }) => ("admit", format!("the key {:.12}", application.key)),
        R::Revoke(m::Revoke { name, .. }) => ("revoke", name.to_string()),
        R::AddUser(m::AddUser { person, sites }) => {
            let place = if sites.is_empty() { "the fleet".to_owned() } else { list(sites) };
            ("user add", format!("{} as {} for {place}", person.name, person.role))
        }
        R::SetSecret(m::SetSecret { name, sites, .. }) => {
            ("secret set", format!("{name} at {}", list(sites)))
        }
        R::DeleteSecret(m::DeleteSecret { name, .. }) => ("secret delete", name.to_string()),
        R::AddToken(m::AddToken { name, .. }) => ("token add", name.to_string()),
        R::DeleteToken(m::DeleteToken { name }) => ("token delete", name.to_string()),
        R::Console(_) => ("console", String::new()),
        R::TrustClock(_) => ("trust-clock", String::new()),
        R::TrustData(_) => ("trust-data", String::new()),
        R::Part(_) => ("rejoin", String::new()),
        R::PushArtifact(m::PushArtifact { label }) => ("artifact push", label.to_string()),
        R::ExportBundle(m::ExportBundle { recipient, .. }) => ("bundle export", format!("for {recipient}")),
        R::ImportBundle(_) => ("bundle import", String::new()),
        R::Lease(m::Lease { name, op: Op::Break(_) }) => ("lease break", name.to_string()),
        R::MoveService(m::MoveService { name, .. }) | R::Lease(m::Lease { name, op: Op::HandOver(_) }) => {
            ("service move", name.to_string())
        }
        R::RecoverSite(m::RecoverSite { without }) => ("site recover", format!("without {}", list(without))),
        R::RemoveMember(m::RemoveMember { node }) => ("site remove", node.to_string()),
        R::OrderSet(order) => return Some(set_order(order)),

        R::Ping(_) | R::Status(_) | R::Nodes(_) | R::Sync(_) | R::Users(_) | R::Audit(_) | R::Get(_) => {
            return None;
        }
        R::Apply(_) | R::Plan(_) | R::Runs(_) | R::Show(_) | R::Watch(_) | R::Approvals(_) => return None,
        R::Why(_) | R::Jobs(_) | R::ReadLog(_) | R::Upload(_) | R::Download(_) | R::Artifacts(_) => {
            return None;
        }
        R::Restart(_) => return None,
        R::CheckPush(_) | R::OpenArtifact(_) | R::Lease(_) | R::Leases(_) | R::Services(_) => return None,
        R::Turn(_) | R::Names(_) | R::Targets(_) | R::Tokens(_) => return None,
        R::Outline(_) | R::Grid(_) | R::Assignments(_) | R::Assignment(_) => return None,
        R::Secrets(_) | R::ListSets(_) | R::ShowSet(_) | R::InstanceJob(_) | R::Provoke(_) => return None,
    };
    Some((action.to_owned(), subject))
}

/// None for what touches a hub, or more sites than any user is limited to.
fn sites(scopes: &Scopes) -> Vec<Name> {
    let sites: Option<Vec<Name>> = scopes.iter().map(|scope| scope.site().cloned()).collect();
    sites.filter(|sites| sites.len() <= SITES_PER_USER).unwrap_or_default()
}

impl Draft {
    pub fn of(request: &Request) -> Option<Self> {
        let (action, subject) = describe(request)?;
        Some(Self(Act { serial: 0, by: None, action, subject, run: None, sites: Vec::new(), failure: None }))
    }

    pub fn place(self, node: &mut Node, caller: &Caller, about: &About<'_>) -> Self {
        let (found, scopes) = about.touches(node);
        let name = |plan: &Plan| match found?.1.and_then(|ordinal| plan.index_of(ordinal)) {
            None => Some(plan.header.name.to_string()),
            Some(index) => {
                let live = node.runs().get(found?.0)?.live.as_ref().ok()?;
                Some(format!(
                    "{}/{} on {}",
                    plan.header.name,
                    live.rule(index).name,
                    plan.target_of(index).name
                ))
            }
        };
        let run = found.map(|(run, _)| run);
        Self(Act {
            by: caller.user().map(|user| user.person.clone()),
            subject: run.and_then(|run| node.look_at_plan(run, name)?).unwrap_or(self.0.subject),
            sites: sites(&scopes),
            run,
            ..self.0
        })
    }

    pub fn record(self, node: &mut Node, outcome: Result<Option<&Reply>, &Refusal>) {
        let Self(mut act) = self;
        match outcome {
            Ok(Some(Reply::Apply(outcome))) => {
                let changed = outcome.iter().flatten().filter(|it| it.change != Change::Unchanged);
                match changed.clone().count() {
                    0 => return,
                    1 => {}
                    count => act.subject = format!("{count} definitions: "),
                }
                act.subject += &list(changed.map(|it| format!("{} {}", it.kind, it.name)));
            }
            Ok(Some(Reply::Start(run))) => {
                (act.run, act.sites) = (Some(*run), sites(&scopes_of_run(node, (*run, None))));
            }
            Ok(Some(Reply::DeleteSecret(sites))) => act.subject += &format!(" at {}", list(sites)),
            Ok(Some(Reply::Lease(Err(_)))) => return,
            Ok(Some(Reply::Revoke(seat))) => {
                act.subject.insert_str(0, if seat.is_some() { "node " } else { "user " });
            }
            Ok(Some(Reply::ImportBundle(bundle))) => act.subject = format!("from {}", bundle.from),
            Ok(Some(Reply::MoveService(service))) => {
                act.subject += &format!(" to {}", list(&service.holders.holder));
            }
            Ok(_) => {}
            Err(refusal) => act.failure = Some(refusal.message.clone()),
        }
        node.handle_act(act);
    }
}

pub fn page(known: &Known, caller: &Caller, query: &m::Audit) -> views::AuditPage {
    let seat = |cursor: &Cursor| known.members.seat(&cursor.author);
    let found = known.audit.latest(ACTS_READ, |cursor| {
        query.before.is_none_or(|before| *cursor < before)
            && query.since.is_none_or(|since| cursor.at >= since)
            && query.node.as_ref().is_none_or(|node| seat(cursor).is_some_and(|seat| seat.name == *node))
    });
    let (mut acts, mut next) = (Vec::new(), found.get(ACTS_READ - 1).map(|last| last.cursor));
    for found in found {
        let (Some(act), Some(seat)) = (found.read(known), seat(&found.cursor)) else { continue };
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
