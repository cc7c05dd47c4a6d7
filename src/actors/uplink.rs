//! When an uplink is dialled and what it may carry: its budget, its metered contacts, and `sync`.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::budget::{Balance, Budget};
use super::dialer::{Dialer, Office, Reach};
use super::evaluator::FromAdmin;
use crate::admin::{Caller, Question, messages, views};
use crate::engine::alarm::{Alarm, AlarmKind};
use crate::home::{self, Artifacts, Home, Metered};
use crate::link::Route;
use crate::model::allowance::Allowance;
use crate::model::id::BootId;
use crate::model::name::Name;
use crate::model::time::Period;
use crate::model::uplink::UplinkState;
use crate::runner::system;

/// A metered contact is given up when it has had no connection for this long.
const CONTACT_PATIENCE: Duration = Duration::from_secs(180);
/// It is then tried again after its interval, or after this if that is sooner.
const CONTACT_RETRY: Period = Period::minutes(60);
/// The evaluator refuses to sync with a peer of which it has not heard yet.
const ASK_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default)]
struct Demand {
    spent: bool,
    /// How many `sync` commands are waiting.
    summonses: usize,
}

/// Keeps an uplink connected for as long as it is held.
pub struct Summons(watch::Sender<Demand>);

impl Drop for Summons {
    fn drop(&mut self) {
        self.0.send_modify(|demand| demand.summonses -= 1);
    }
}

enum Ending {
    InSync,
    Unreached,
    Spent,
}

pub struct Uplink {
    pub dialer: Dialer,
    settings: home::Uplink,
    budget: Option<Budget>,
    demand: watch::Sender<Demand>,
    /// When the last contact ended, and how long after that the next is due.
    rest: Cell<Option<(Instant, Period)>>,
}

impl Uplink {
    pub fn new(office: Office, settings: home::Uplink, home: &Home, boot: BootId) -> Self {
        let route = Route::new(&settings.address.to_string(), settings.bytes_per_second.map(|rate| rate.0));
        let load = |limit: ByteSize| {
            Budget::load(home, boot, &settings.address, limit.0, settings.period(), route.meter())
        };
        let budget = settings.budget.map(load);
        let rest = (settings.metered != Some(Metered::OnSync)).then(|| (Instant::now(), Period(0))).into();
        let portion_bytes = budget.as_ref().map(Budget::portion_bytes);
        let dialer = Dialer { portion_bytes, ..Dialer::new(office, route) };
        let this = Self { dialer, settings, budget, demand: Default::default(), rest };
        this.restrict(this.budget.as_ref().map(Budget::balance));
        this
    }

    fn restrict(&self, balance: Option<Balance>) {
        let most = match self.settings.artifacts {
            Some(Artifacts::Never) => Allowance::NoArtifacts,
            Some(Artifacts::Always) | None => Allowance::Everything,
        };
        let allowance = balance.map_or(most, |balance| balance.allowance().min(most));
        self.dialer.allowance.send_if_modified(|shown| std::mem::replace(shown, allowance) != allowance);
        self.demand.send_modify(|demand| demand.spent = balance.is_some_and(Balance::is_spent));
    }

    /// For a `sync` with this peer, or with all. `None` if the uplink is known to lead elsewhere.
    pub fn summon(&self, wanted: Option<&Name>) -> Option<Summons> {
        wanted.zip(self.dialer.peer.borrow().as_ref()).is_none_or(|(wanted, peer)| wanted == peer).then(
            || {
                self.demand.send_modify(|demand| demand.summonses += 1);
                Summons(self.demand.clone())
            },
        )
    }

    pub async fn run(&self) {
        let Some(budget) = &self.budget else { return self.make_contacts().await };
        // Or an agent that crashes again and again would never be charged for its handshakes.
        let save_handshakes = async {
            let mut reach = self.dialer.reach.subscribe();
            while reach.changed().await.is_ok() {
                budget.save_soon();
            }
        };
        tokio::join!(
            budget.follow(|balance| self.restrict(Some(balance))),
            save_handshakes,
            self.make_contacts()
        );
    }

    pub async fn save(&self) {
        if let Some(budget) = &self.budget {
            budget.save().await;
        }
    }

    async fn until(&self, wanted: impl FnMut(&Demand) -> bool) {
        let _ = self.demand.subscribe().wait_for(wanted).await;
    }

    async fn until_reach(&self, wanted: impl FnMut(&Reach) -> bool) {
        let _ = self.dialer.reach.subscribe().wait_for(wanted).await;
    }

    fn next_contact_in(&self) -> Option<Duration> {
        self.rest.get().map(|(since, pause)| Duration::from(pause).saturating_sub(since.elapsed()))
    }

    async fn make_contacts(&self) {
        loop {
            let due = async {
                sleep(self.next_contact_in().unwrap_or(Duration::MAX)).await;
                self.until(|demand| !demand.spent).await;
            };
            tokio::select! {
                () = due => {}
                () = self.until(|demand| demand.summonses > 0) => {}
            }
            let ending = tokio::select! {
                () = self.dialer.keep_connected() => return,
                () = self.until(|demand| demand.spent && demand.summonses == 0) => Ending::Spent,
                ending = self.metered_contact() => ending,
            };
            self.dialer.hang_up(match ending {
                Ending::InSync | Ending::Unreached => "the metered contact is over",
                Ending::Spent => "the uplink's budget is spent",
            });
            let pause = match (self.settings.metered, ending) {
                (Some(Metered::OnSync), _) => None,
                (None, _) | (_, Ending::Spent) => Some(Period(0)),
                (Some(Metered::Every(interval)), Ending::InSync) => Some(interval),
                (Some(Metered::Every(interval)), Ending::Unreached) => Some(interval.min(CONTACT_RETRY)),
            };
            self.rest.set(pause.map(|pause| (Instant::now(), pause)));
        }
    }

    /// Returns when it is time to hang up, which on an uplink that is not metered is never.
    async fn metered_contact(&self) -> Ending {
        if self.settings.metered.is_none() {
            return pending().await;
        }
        let unreached = async {
            while timeout(CONTACT_PATIENCE, self.until_reach(Reach::is_reached)).await.is_ok() {
                self.until_reach(|reach| !reach.is_reached()).await;
            }
        };
        let ending = tokio::select! {
            () = self.sync() => Ending::InSync,
            () = self.until_reach(|reach| matches!(reach, Reach::StandingBy)) => Ending::InSync,
            () = unreached => Ending::Unreached,
        };
        self.until(|demand| demand.summonses == 0).await;
        ending
    }

    /// If the connection is lost, the evaluator goes on with the next.
    async fn sync(&self) {
        loop {
            self.until_reach(|reach| matches!(reach, Reach::Connected(_))).await;
            let (to, answer) = oneshot::channel();
            let sync = messages::Sync { peer: self.dialer.peer.borrow().clone(), patience: None };
            let question = Question { caller: Caller::Owner, request: sync.into(), provisional: false, to };
            self.dialer.office.shared.evaluator.do_send(FromAdmin(question));
            if let Ok(Ok(_)) = answer.await {
                return;
            }
            sleep(ASK_PAUSE).await;
        }
    }

    pub fn view(&self) -> views::Uplink {
        let (dialer, balance) = (&self.dialer, self.budget.as_ref().map(Budget::balance));
        let (state, transport) = match &*dialer.reach.borrow() {
            Reach::Connected(connection) => (UplinkState::Connected, Some(connection.transport())),
            Reach::Dialing => (UplinkState::Dialing, None),
            Reach::StandingBy => (UplinkState::StandingBy, None),
            Reach::Idle if self.demand.borrow().spent => (UplinkState::Spent, None),
            Reach::Idle => (UplinkState::Resting, None),
        };
        let after = |period: Period| (system::wall_clock() + period).timestamp();
        let problem = dialer.route.problem().or_else(|| dialer.complaint.borrow().clone());
        views::Uplink {
            address: self.settings.address.to_string(),
            peer: dialer.peer.borrow().clone(),
            state,
            transport,
            problem: problem.filter(|_| transport.is_none()),
            next_contact: self
                .next_contact_in()
                .filter(|_| state == UplinkState::Resting)
                .map(|wait| after(wait.into())),
            allowance: *dialer.allowance.borrow(),
            used_bytes: balance.map_or_else(|| dialer.route.meter().bytes(), |balance| balance.used_bytes),
            budget_bytes: self.budget.as_ref().map(|budget| budget.limit_bytes),
            budget_renews: balance.map(|balance| after(balance.renews_in)),
        }
    }

    pub fn alarm(&self) -> Option<Alarm> {
        let budget = self.budget.as_ref()?;
        let balance = Some(budget.balance()).filter(|balance| balance.is_spent())?;
        let message = format!(
            "the uplink to {} has spent its budget of {}, and is not dialled for {}; `outstation sync` still \
             exchanges records, or raise `budget` in node.toml and restart the agent",
            self.settings.address,
            ByteSize(budget.limit_bytes).display().si(),
            balance.renews_in.roughly()
        );
        Some(Alarm { kind: AlarmKind::Budget, message })
    }
}
