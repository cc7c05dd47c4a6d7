//! The first frame in each direction: a credential, or a token to redeem. A stranger gets nothing else.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::select_all;
use tokio::sync::{Notify, oneshot, watch};

use super::evaluator::Join;
use super::shared::Shared;
use crate::engine::Refusal;
use crate::home::Keys;
use crate::link::network::{Kernel, Network};
use crate::link::{Connection, Endpoint, FrameReader, FrameWriter, Route};
use crate::model::allowance::Allowance;
use crate::model::codec;
use crate::model::frame::{GREETING_BYTES, Greeting};
use crate::model::grant::{Credential, Grant, Identity, Role};
use crate::model::id::PublicKey;
use crate::model::token::Token;

/// Long enough for a few tries on the worst link.
const GREETING_TIME: Duration = Duration::from_secs(60);
const JOIN_PAUSE: Duration = Duration::from_secs(1);

/// A connection to a member of the fleet.
pub struct Greeted {
    pub connection: Connection,
    pub writer: FrameWriter,
    pub reader: FrameReader,
    pub grant: Grant,
    /// What the uplink may carry. It is always `Everything` for a listener and between site mates.
    pub allowance: watch::Receiver<Allowance>,
    /// Under a budget: the most of its artifacts to ask for at a time, and the most to have on the way to it.
    pub portion_bytes: Option<u64>,
    pub dialed: bool,
    /// It is for the site's group, and carries no records.
    pub for_group: bool,
}

/// Its sender is never dropped, so waiting for a change waits for ever and does not fail.
fn unlimited() -> watch::Receiver<Allowance> {
    static EVERYTHING: LazyLock<watch::Sender<Allowance>> =
        LazyLock::new(|| watch::Sender::new(Allowance::Everything));
    EVERYTHING.subscribe()
}

pub(super) async fn hear(reader: &mut FrameReader) -> anyhow::Result<Greeting> {
    Ok(codec::decode(&reader.recv(GREETING_BYTES).await?)?)
}

pub(super) async fn say(writer: &mut FrameWriter, greeting: &Greeting) -> anyhow::Result<()> {
    Ok(writer.send(&[codec::encode(greeting)]).await?)
}

fn check(
    credential: &Credential,
    connection: &Connection,
    identity: &Identity,
    for_group: bool,
) -> anyhow::Result<Grant> {
    let grant = credential.verify(&identity.fleet).filter(|grant| grant.key == connection.peer());
    let grant = grant.context("the key is not in this fleet")?;
    ensure!(
        grant.key != identity.grant.key,
        "both ends have the same key: this is the node itself, or a copy of its folder"
    );
    let is_mate = grant.seat.site == identity.grant.seat.site && grant.seat.role != Role::Relay;
    ensure!(is_mate || !for_group, "it has no part in this site's group");
    Ok(grant)
}

async fn in_time<T>(
    connection: &Connection,
    greeting: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(GREETING_TIME, greeting).await.context("no greeting came").flatten();
    outcome.inspect_err(|error| connection.close(&error.to_string()))
}

fn hello(identity: &Identity, for_group: bool) -> Greeting {
    let credential = Box::new(identity.credential.clone());
    if for_group { Greeting::Mate(credential) } else { Greeting::Hello(credential) }
}

/// The dialer speaks first.
pub async fn as_dialer(connection: Connection, identity: &Identity) -> anyhow::Result<Greeted> {
    open(connection, identity, false).await
}

impl Greeted {
    fn new(
        connection: Connection,
        (writer, reader): (FrameWriter, FrameReader),
        grant: Grant,
        for_group: bool,
    ) -> Self {
        let (allowance, portion_bytes) = (unlimited(), None);
        Self { connection, writer, reader, grant, allowance, portion_bytes, dialed: false, for_group }
    }

    /// For a dialer, which learns only from the answer whom it has reached.
    pub(super) fn unless_revoked(self, shared: &Shared) -> anyhow::Result<Self> {
        shared.check_standing(&self.grant).inspect_err(|error| self.connection.close(&error.to_string()))?;
        Ok(self)
    }
}

pub async fn as_mate(connection: Connection, identity: &Identity) -> anyhow::Result<Greeted> {
    open(connection, identity, true).await
}

async fn open(connection: Connection, identity: &Identity, for_group: bool) -> anyhow::Result<Greeted> {
    in_time(&connection.clone(), async {
        let (mut writer, mut reader) = connection.frames().await?;
        say(&mut writer, &hello(identity, for_group)).await?;
        let Greeting::Hello(credential) = hear(&mut reader).await? else { bail!("it gave no credential") };
        let grant = check(&credential, &connection, identity, for_group)?;
        Ok(Greeted { dialed: true, ..Greeted::new(connection, (writer, reader), grant, for_group) })
    })
    .await
}

/// `None` if the caller is a user, or came to redeem a token and dials again as a member.
pub(super) async fn as_listener(connection: Connection, shared: &Shared) -> anyhow::Result<Option<Greeted>> {
    in_time(&connection.clone(), async {
        let (mut writer, mut reader) = connection.frames().await?;
        let greeting = hear(&mut reader).await?;
        let for_group = matches!(greeting, Greeting::Mate(_));
        match greeting {
            Greeting::Hello(credential) | Greeting::Mate(credential) => {
                let grant = check(&credential, &connection, &shared.identity, for_group)?;
                shared.check_standing(&grant)?;
                say(&mut writer, &hello(&shared.identity, false)).await?;
                Ok(Some(Greeted::new(connection, (writer, reader), grant, for_group)))
            }
            Greeting::Join { secret, seal_key } => {
                let (reply, outcome) = oneshot::channel();
                shared.evaluator.send(Join { key: connection.peer(), secret, seal_key, reply }).await?;
                let outcome = outcome.await?;
                let answer = outcome.map_or_else(
                    |refusal| Greeting::Refused(refusal.message),
                    |it| Greeting::Granted(Box::new(it)),
                );
                say(&mut writer, &answer).await?;
                writer.finish().await?;
                Ok(None)
            }
            Greeting::User(credential) => {
                super::remote::receive(&credential, connection, (writer, reader), shared).await.map(|()| None)
            }
            Greeting::Granted(_) | Greeting::Refused(_) => bail!("it gave no credential"),
        }
    })
    .await
}

/// Redeems a token at its issuer, trying until one of the addresses leads there.
pub async fn redeem(token: &Token, keys: &Keys, addresses: &[String]) -> anyhow::Result<Credential> {
    redeem_on(Arc::new(Kernel), token, keys, addresses).await
}

pub async fn redeem_on(
    network: Arc<dyn Network>,
    token: &Token,
    keys: &Keys,
    addresses: &[String],
) -> anyhow::Result<Credential> {
    let (key, hurry) = (keys.signing()?, Notify::new());
    let endpoint = Endpoint::bind_on(network, &key, None)?;
    let request = Greeting::Join { secret: token.secret, seal_key: keys.seal_key()? };
    let mut routes: Vec<_> = addresses.iter().map(|address| Route::new(address, None)).collect();
    let answer = loop {
        let (connection, which, _) =
            select_all(routes.iter().map(|route| Box::pin(endpoint.dial_route(route, &hurry)))).await;
        if connection.peer() != token.issuer {
            let address = routes.remove(which).address().to_owned();
            if routes.is_empty() {
                let refusal =
                    Refusal::new(format!("the node at {address} is not the hub that issued the token"));
                return Err(refusal
                    .hint("a token is redeemed at its issuer, so add a --peer that leads there")
                    .into());
            }
            continue;
        }
        let exchange = async {
            let (mut writer, mut reader) = connection.frames().await?;
            say(&mut writer, &request).await?;
            hear(&mut reader).await
        };
        match in_time(&connection, exchange).await {
            Ok(answer) => break answer,
            Err(_) => routes[which].note_failure(&connection),
        }
        tokio::time::sleep(JOIN_PAUSE).await;
    };
    endpoint.close().await;
    match answer {
        Greeting::Granted(credential)
            if credential.verify(&token.fleet).is_some_and(|it| it.key == PublicKey::of(&key)) =>
        {
            Ok(*credential)
        }
        Greeting::Refused(reason) => {
            Err(Refusal::new(reason).hint("run `outstation invite` at the hub for a new token").into())
        }
        _ => bail!("the hub's answer is not a grant for this node"),
    }
}
