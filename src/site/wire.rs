//! What the members of a group say to each other, and how each notices that one has forgotten its promises.

use std::rc::{Rc, Weak};
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::{Deserialize, Serialize};

use super::leader::{Ask, Reply};
use super::{Group, Seat, Types};
use crate::engine::site::SiteState;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::site::GroupId;

const CALL_TIME: Duration = Duration::from_secs(5);

/// How far a member has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    id: u64,
    /// Random for each start of its agent.
    life: u32,
    writes: u64,
}

#[derive(Serialize, Deserialize)]
struct Letter<T> {
    group: GroupId,
    from: Stamp,
    /// The furthest that the sender has seen the receiver get.
    echo: Option<Stamp>,
    body: Option<T>,
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// For the member with this id alone.
    Raft(u64, Box<Rpc>),
    Ask(Ask),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub enum Rpc {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, SiteState),
    Transfer(TransferLeaderRequest<Types>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Appended(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
    Voted(VoteResponse<Types>),
    Installed(VoteOf<Types>),
    Transferred(TransferLeaderResponse<Types>),
    /// Absent: it does not lead, and did nothing.
    Reply(Option<Reply>),
    Pong {
        leads: bool,
    },
}

impl Group {
    fn seal<T: Serialize>(&self, to: &PublicKey, body: Option<T>) -> Option<Vec<u8>> {
        let image = self.disk.image.borrow();
        let from = Stamp { id: image.id, life: self.life, writes: self.disk.writes.get() };
        serde_json::to_vec(&Letter {
            group: image.group?,
            from,
            echo: image.aside.seen.get(to).copied(),
            body,
        })
        .ok()
    }

    /// `None` if it is from another group, or if either end has been set back.
    fn open<T: for<'de> Deserialize<'de>>(&self, key: &PublicKey, bytes: &[u8]) -> Option<(u64, T)> {
        let (Letter { group, from, echo, body }, mut image) =
            (serde_json::from_slice(bytes).ok()?, self.disk.image.borrow_mut());
        if image.group != Some(group) {
            return None;
        }
        if echo
            .is_some_and(|it| it.id == image.id && it.life != self.life && it.writes > self.writes_at_start)
        {
            self.set_back.send_replace(true);
        }
        let seen = image.aside.seen.entry(*key).or_insert(from);
        if seen.id != from.id || seen.writes <= from.writes {
            *seen = from;
        }
        body.filter(|_| seen.life == from.life && !*self.set_back.borrow()).map(|body| (from.id, body))
    }

    pub(super) async fn call(&self, to: PublicKey, call: Call) -> Option<Answer> {
        let answer =
            tokio::time::timeout(CALL_TIME, self.disk.host.call(to, self.seal(&to, Some(call))?)).await;
        self.open(&to, &answer.ok()??).map(|(_, answer)| answer)
    }

    /// Takes a call from a node that has proven its key, and that it stands at this site.
    pub async fn answer(self: &Rc<Self>, key: PublicKey, name: Name, bytes: &[u8]) -> Vec<u8> {
        let answer = match self.open(&key, bytes) {
            Some((_, Call::Raft(to, rpc))) if to == self.disk.image.borrow().id => {
                self.answer_rpc(*rpc).await
            }
            Some((id, Call::Ask(ask))) => self.lead(id, key, name, ask).await.ok().map(Answer::Reply),
            Some((_, Call::Ping)) => Some(Answer::Pong { leads: self.has_quorum().await }),
            Some((_, Call::Raft(..))) | None => None,
        };
        self.seal(&key, answer).unwrap_or_default()
    }

    async fn answer_rpc(&self, rpc: Rpc) -> Option<Answer> {
        let raft = self.raft()?;
        Some(match rpc {
            Rpc::Append(request) => match raft.append_entries(request).await.ok()? {
                Ok(matched) => {
                    self.led_at.set(Some(tokio::time::Instant::now()));
                    Answer::Appended(matched)
                }
                Err(AppendError::Conflict { log_id, .. }) => Answer::Conflict(log_id),
                Err(AppendError::HigherVote(vote)) => Answer::HigherVote(vote),
            },
            Rpc::Vote(request) => Answer::Voted(raft.vote(request).await.ok()?),
            Rpc::PreVote(request) => Answer::Voted(raft.pre_vote(request).await.ok()?),
            Rpc::Snapshot(vote, meta, snapshot) => Answer::Installed(
                raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.ok()?.vote,
            ),
            Rpc::Transfer(request) => Answer::Transferred(raft.handle_transfer_leader(request).await.ok()?),
        })
    }
}

pub struct Network(pub Weak<Group>);

pub struct Line {
    group: Weak<Group>,
    id: u64,
    key: PublicKey,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, id: u64, seat: &Seat) -> Line {
        Line { group: self.0.clone(), id, key: seat.key }
    }
}

fn unreachable() -> Unreachable<Types> {
    Unreachable::new(&AnyError::error("it gave no answer"))
}

impl Line {
    async fn call(&self, rpc: Rpc) -> Option<Answer> {
        self.group.upgrade()?.call(self.key, Call::Raft(self.id, Box::new(rpc))).await
    }

    async fn poll(&self, rpc: Rpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Some(Answer::Voted(response)) = self.call(rpc).await else { return Err(unreachable().into()) };
        Ok(response)
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = SiteState;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        match self.call(Rpc::Append(request)).await {
            Some(Answer::Appended(matched)) => Ok(Ok(matched)),
            Some(Answer::Conflict(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            Some(Answer::HigherVote(vote)) => Ok(Err(AppendError::HigherVote(vote))),
            _ => Err(unreachable().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Rpc::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Rpc::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, SiteState>,
        _: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Some(Answer::Installed(vote)) = self.call(Rpc::Snapshot(vote, meta, snapshot)).await else {
            return Err(unreachable().into());
        };
        Ok(SnapshotResponse::new(vote))
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let Some(Answer::Transferred(response)) = self.call(Rpc::Transfer(request)).await else {
            return Err(unreachable().into());
        };
        Ok(response)
    }
}
