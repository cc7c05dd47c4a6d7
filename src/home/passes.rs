//! What lets someone in over HTTP: one-time links, browsers' sessions and API tokens. Only their hashes are kept.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, ensure};
use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};

use super::Home;
use crate::model::id::Hash;
use crate::model::limits::{LINK_TIME, PASSES_PER_PERSON, SESSION_TIME};
use crate::model::name::Name;
use crate::model::time::{Period, WallTime};
use crate::model::user::User;
use crate::runner::system::wall_clock;

pub(super) const FILE: &str = "passes.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Link,
    Session,
    Token { name: Name, read_only: bool, valid_for: Option<Period> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pass {
    digest: Hash,
    /// Absent: the folder's owner.
    pub user: Option<User>,
    pub made: WallTime,
    pub purpose: Purpose,
}

impl Pass {
    pub fn token_name(&self) -> Option<&Name> {
        if let Purpose::Token { name, .. } = &self.purpose { Some(name) } else { None }
    }

    /// A clock that is set back lengthens none.
    fn holds_at(&self, now: WallTime) -> bool {
        let life = match self.purpose {
            Purpose::Link => Some(LINK_TIME),
            Purpose::Session => Some(SESSION_TIME),
            Purpose::Token { valid_for, .. } => valid_for,
        };
        life.is_none_or(|life| now.0.abs_diff(self.made.0) < life.0)
    }
}

pub struct Passes {
    home: Home,
    /// The oldest first.
    list: Mutex<Vec<Pass>>,
    /// Held while the file is written, which must not hold up `find`.
    writing: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it holds the passes")
}

impl Passes {
    /// A file that cannot be read lets nobody in.
    pub fn load(home: &Home) -> Self {
        let path = home.path().join(FILE);
        let list = std::fs::read(&path).map_or(Ok(Vec::new()), |bytes| serde_json::from_slice(&bytes));
        let list = list.inspect_err(|error| {
            tracing::warn!("{} is damaged, and its tokens are lost: {error}", path.display())
        });
        Self { home: home.clone(), list: list.unwrap_or_default().into(), writing: Mutex::default() }
    }

    pub fn find(&self, secret: &str) -> Option<Pass> {
        let (digest, now) = (Hash::of(secret.as_bytes()), wall_clock());
        lock(&self.list).iter().find(|pass| pass.digest == digest && pass.holds_at(now)).cloned()
    }

    pub fn tokens(&self) -> Vec<Pass> {
        let now = wall_clock();
        lock(&self.list).iter().filter(|it| it.token_name().is_some() && it.holds_at(now)).cloned().collect()
    }

    /// Returns its secret. It waits for the disk, as do the next two.
    pub fn add(&self, user: Option<User>, purpose: Purpose) -> anyhow::Result<String> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)?;
        let secret = format!("ost_{}", BASE64URL_NOPAD.encode(&bytes));
        let new = Pass { digest: Hash::of(secret.as_bytes()), user, made: wall_clock(), purpose };
        let is_token = new.token_name().is_some();
        let digest = new.digest;
        {
            let mut list = lock(&self.list);
            // The clock may be wrong, so one that seems to be over goes only to make room for a token.
            list.retain(|pass| pass.holds_at(new.made) || !is_token || pass.user != new.user);
            if let Some(name) = new.token_name() {
                let taken = list.iter().any(|pass| pass.user == new.user && pass.token_name() == Some(name));
                ensure!(!taken, "you have a token named `{name}`; delete it first, or choose another name");
            }
            let alike =
                |at: &usize| list[*at].user == new.user && list[*at].token_name().is_some() == is_token;
            let own: Vec<usize> = (0..list.len()).filter(alike).collect();
            if own.len() >= PASSES_PER_PERSON {
                ensure!(
                    !is_token,
                    "one person can have {PASSES_PER_PERSON} tokens at a node; delete one first"
                );
                list.remove(own[0]);
            }
            list.push(new);
        }
        match self.save() {
            Err(error) if is_token => {
                lock(&self.list).retain(|pass| pass.digest != digest);
                Err(error)
            }
            // On a full disk, signing in is how one finds out.
            _ => Ok(secret),
        }
    }

    /// Of two callers with one secret, only one gets it.
    pub fn take(&self, secret: &str, purpose: &Purpose) -> Option<Pass> {
        let digest = Hash::of(secret.as_bytes());
        let taken =
            lock(&self.list).extract_if(.., |it| it.digest == digest && it.purpose == *purpose).next()?;
        let _ = self.save().inspect_err(|error| tracing::warn!("{error:#}"));
        taken.holds_at(wall_clock()).then_some(taken)
    }

    /// Whether there was one.
    pub fn remove(&self, unwanted: impl Fn(&Pass) -> bool) -> anyhow::Result<bool> {
        let removed = lock(&self.list).extract_if(.., |pass| unwanted(pass)).count();
        self.save().context("it would work again after a restart")?;
        Ok(removed > 0)
    }

    /// Links are left out, so a restart never brings back one that was used.
    fn save(&self) -> anyhow::Result<()> {
        let _writing = lock(&self.writing);
        let kept: Vec<_> =
            lock(&self.list).iter().filter(|it| it.purpose != Purpose::Link).cloned().collect();
        self.home.write(FILE, &serde_json::to_vec(&kept)?)
    }
}
