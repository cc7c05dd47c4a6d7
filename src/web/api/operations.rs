//! Each operation of the API, as the admin message that it stands for.

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operations;
use crate::admin::Handle;
use crate::admin::messages::{self as m, Answer, Control, Filter, Work};
use crate::admin::paging::Window;
use crate::admin::views::{self, RunState, State};
use crate::engine::Refusal;
use crate::engine::people::Cursor;
use crate::model::definition::{Kind, Values};
use crate::model::id::RunId;
use crate::model::limits::ITEMS_PER_PAGE;
use crate::model::name::Name;
use crate::model::scaleset::SetOrder;

const USUAL_PAGE: usize = 100;

/// Declares what operations take. One that is marked `paged` also takes `offset` and `limit`.
macro_rules! inputs {
    (@one paged $name:ident { $($fields:tt)* }) => {
        inputs!(@one plain $name {
            /// How many items to pass over.
            offset: Option<usize>,
            /// The default is 100.
            #[schemars(range(max = ITEMS_PER_PAGE))]
            limit: Option<usize>,
            $($fields)*
        });

        impl $name {
            fn window(&self) -> Window {
                Window { offset: self.offset.unwrap_or(0), limit: self.limit.unwrap_or(USUAL_PAGE).max(1) }
            }
        }
    };
    (@one plain $name:ident { $($fields:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($fields)* }
    };
    ($($form:ident $name:ident { $($fields:tt)* })*) => { $(inputs!(@one $form $name { $($fields)* });)* };
}

inputs! {
    plain Nothing {}
    paged All {}
    paged Runs {
        /// Only runs with work on it, or under it.
        target: Option<Name>,
        workflow: Option<Name>,
        state: Option<RunState>,
    }
    plain Start {
        /// Or a task.
        workflow: Name,
        /// With neither these nor a group, this node.
        #[serde(default)]
        targets: Vec<Name>,
        group: Option<Name>,
        #[serde(default)]
        params: Values,
    }
    plain OfRun {
        /// Its id, or the first digits.
        run: String,
    }
    plain OfAssignment {
        /// Its id, or the first digits.
        assignment: String,
    }
    paged Assignments {
        run: String,
        step: Option<Name>,
        state: Option<State>,
        /// A part of the target's name.
        search: Option<String>,
    }
    paged Targets {
        /// Only its children.
        parent: Option<Name>,
        /// A part of the name or the type.
        search: Option<String>,
    }
    paged OfKind { kind: Kind }
    plain Defined { kind: Kind, name: Name }
    plain Named { name: Name }
    plain Move {
        name: Name,
        /// The default is any other node.
        to: Option<Name>,
    }
    plain Scale { name: Name, capacity: u32 }
    plain Audit {
        user: Option<Name>,
        node: Option<Name>,
        site: Option<Name>,
        action: Option<String>,
        run: Option<String>,
        /// The `next` of the page before.
        before: Option<Cursor>,
        limit: Option<usize>,
    }
}

#[derive(Serialize, JsonSchema)]
struct Started {
    id: RunId,
}

#[derive(Serialize, JsonSchema)]
struct Done {}

fn only<T>(found: Vec<T>) -> Answer<T> {
    found.into_iter().next().ok_or_else(|| Refusal::new("there is no such thing").missing())
}

/// Some messages take a run's id too, and would then stand for the whole run.
pub(super) async fn assignment(agent: &Handle, id: String) -> Answer<views::Assignment> {
    only(agent.ask(m::Assignment { id }).await?.page.items)
}

pub(super) fn list(api: &mut impl Operations) {
    fleet(api);
    runs(api);
    definitions(api);
    site(api);
}

fn fleet(api: &mut impl Operations) {
    api.add(
        Method::GET,
        "/status",
        "This node, its peers and its alarms",
        |agent: Handle, _: Nothing| async move { agent.ask(m::Status {}).await },
    );
    api.add(Method::GET, "/nodes", "The nodes that this one knows", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::Nodes {}).await?))
    });
    api.add(Method::GET, "/users", "People, and their roles", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::Users {}).await?))
    });
    api.add(Method::GET, "/audit", "Who did what, the latest first", |agent: Handle, it: Audit| async move {
        let Audit { user, node, site, action, run, before, limit } = it;
        let limit = limit.unwrap_or(USUAL_PAGE).clamp(1, ITEMS_PER_PAGE);
        agent.ask(m::Audit { user, node, site, action, run, since: None, before, limit }).await
    });
}

fn runs(api: &mut impl Operations) {
    api.add(Method::GET, "/runs", "Runs, the latest first", |agent: Handle, it: Runs| async move {
        let (window, states) = (it.window(), Vec::from_iter(it.state));
        let filter = m::RunFilter { target: it.target, workflow: it.workflow, search: None, states };
        agent.ask(m::RunPage { filter, window }).await
    });
    api.add(
        Method::POST,
        "/runs",
        "Start a run. It is durable when this answers",
        |agent: Handle, it: Start| async move {
            let Start { workflow, targets, group, params } = it;
            Ok(Started {
                id: agent.ask(m::Start { work: Work::Named(workflow), targets, group, params }).await?,
            })
        },
    );
    api.add(Method::GET, "/runs/{run}", "A run and its steps", |agent: Handle, OfRun { run }| async move {
        agent.ask(m::Outline { run }).await
    });
    api.add(
        Method::GET,
        "/runs/{run}/assignments",
        "A run's assignments",
        |agent: Handle, it: Assignments| async move {
            let (window, filter) =
                (it.window(), Filter { step: it.step, state: it.state, search: it.search });
            Ok(agent.ask(m::Assignments { id: it.run, filter, window }).await?.page)
        },
    );
    for (control, summary) in [
        (Control::Cancel, "End a run's jobs, and start no more"),
        (Control::Pause, "Start nothing more of a run"),
        (Control::Resume, "Let a paused run, or an aborted rollout, go on"),
        (Control::Retry, "Repeat what failed, and what that held up"),
        (Control::Advance, "Release a rollout's next wave now"),
    ] {
        let steer = move |agent: Handle, OfRun { run }| async move {
            let id = agent.ask(m::Outline { run }).await?.head.summary.id.to_string();
            agent.ask(m::Steer { id, control }).await
        };
        api.add(Method::POST, &format!("/runs/{{run}}/{}", control.word()), summary, steer);
    }
    api.add(
        Method::GET,
        "/assignments/{assignment}",
        "One assignment",
        |agent: Handle, it: OfAssignment| async move { assignment(&agent, it.assignment).await },
    );
    for (control, summary) in [
        (Control::Approve, "Complete an assignment that awaits approval"),
        (Control::Reject, "Cancel an assignment that awaits approval"),
        (Control::Retry, "Repeat an assignment that failed"),
    ] {
        let steer = move |agent: Handle, it: OfAssignment| async move {
            let id = assignment(&agent, it.assignment).await?.id.to_string();
            agent.ask(m::Steer { id, control }).await
        };
        api.add(Method::POST, &format!("/assignments/{{assignment}}/{}", control.word()), summary, steer);
    }
    api.add(
        Method::GET,
        "/approvals",
        "The questions that wait for a person",
        |agent: Handle, it: All| async move {
            agent.ask(m::ApprovalPage { search: None, window: it.window() }).await
        },
    );
}

fn definitions(api: &mut impl Operations) {
    api.add(
        Method::GET,
        "/targets",
        "Targets, each before its children",
        |agent: Handle, it: Targets| async move {
            let (window, among) = (it.window(), it.parent.map_or(m::Among::All, m::Among::Children));
            agent.ask(m::Targets { among, search: it.search, window }).await
        },
    );
    api.add(
        Method::GET,
        "/definitions/{kind}",
        "The names of a kind",
        |agent: Handle, it: OfKind| async move {
            Ok(it.window().of(agent.ask(m::Names { kind: it.kind }).await?.names))
        },
    );
    let path = "/definitions/{kind}/{name}";
    api.add(Method::GET, path, "One definition", |agent: Handle, Defined { kind, name }| async move {
        agent.ask(m::Get { kind, name: Some(name) }).await.and_then(only)
    });
    api.add(
        Method::DELETE,
        path,
        "Remove a definition",
        |agent: Handle, Defined { kind, name }| async move {
            agent.ask(m::Delete { kind, name }).await.map(|()| Done {})
        },
    );
    for (on, verb, summary) in
        [(true, "enable", "Let held work go on"), (false, "disable", "Hold all work that involves it")]
    {
        api.add(
            Method::POST,
            &format!("{path}/{verb}"),
            summary,
            move |agent: Handle, Defined { kind, name }| async move {
                agent.ask(m::Switch { kind, name, step: None, on }).await.map(|()| Done {})
            },
        );
    }
    api.add(Method::GET, "/artifacts", "Artifacts", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::Artifacts {}).await?))
    });
}

fn site(api: &mut impl Operations) {
    api.add(Method::GET, "/services", "Services, and their holders", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::Services { name: None }).await?))
    });
    api.add(
        Method::POST,
        "/services/{name}/move",
        "Hand a service on",
        |agent: Handle, Move { name, to }| async move { agent.ask(m::MoveService { name, to }).await },
    );
    api.add(Method::GET, "/leases", "This site's leases", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::Leases {}).await?))
    });
    api.add(Method::GET, "/scalesets", "Scale sets", |agent: Handle, it: All| async move {
        Ok(it.window().of(agent.ask(m::ListSets {}).await?))
    });
    api.add(Method::GET, "/scalesets/{name}", "One scale set", |agent: Handle, Named { name }| async move {
        agent.ask(m::ShowSet { set: name }).await
    });
    api.add(
        Method::POST,
        "/scalesets/{name}/scale",
        "Set its capacity",
        |agent: Handle, it: Scale| async move {
            agent.ask(m::OrderSet { set: it.name, order: SetOrder::Scale(it.capacity) }).await
        },
    );
}
