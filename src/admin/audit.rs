//! Which commands leave an act, and what it says.

use super::messages::{self as m, Reply, Request, Work};
use super::rights::Caller;
use super::sites::{About, Scopes, scopes_of_run};
use super::views::{Change, word};
use crate::engine::authority::Vacancy;
use crate::engine::lease::Op;
use crate::engine::{Node, Refusal};
use crate::model::grant::Role;
use crate::model::limits::{ACT_TEXT_BYTES, SITES_PER_USER};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::scaleset::SetOrder;
use crate::model::user::Act;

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
        R::DeleteToken(m::DeleteToken { name, .. }) => ("token delete", name.to_string()),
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

        R::Ping(_) | R::Turn(_) | R::Status(_) | R::Nodes(_) | R::Sync(_) | R::Restart(_) => return None,
        R::Users(_) | R::Audit(_) | R::Tokens(_) | R::Secrets(_) | R::Provoke(_) => return None,
        R::Apply(_) | R::Get(_) | R::Names(_) | R::Targets(_) | R::Plan(_) => return None,
        R::Runs(_) | R::RunPage(_) | R::Show(_) | R::Watch(_) | R::Why(_) => return None,
        R::Outline(_) | R::Grid(_) | R::Assignments(_) | R::Assignment(_) => return None,
        R::Approvals(_) | R::ApprovalPage(_) | R::Questions(_) => return None,
        R::Jobs(_) | R::ReadLogs(_) | R::LogLength(_) | R::InstanceJob(_) => return None,
        R::Upload(_) | R::Download(_) | R::Artifacts(_) | R::CheckPush(_) | R::OpenArtifact(_) => {
            return None;
        }
        R::Lease(_) | R::Leases(_) | R::Services(_) | R::ListSets(_) | R::ShowSet(_) => return None,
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
