//! How an agent finds its runner, or starts one.

use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::unix::pipe;

use super::framing::Decoder;
use super::protocol::{MESSAGE_BYTES, Settings, ToAgent, ToRunner, VERSION};
use super::{Folder, Sender, socket};
use crate::model::id::RunnerId;
use crate::model::job::{JobId, JobResult};

const ATTACH_WAIT: Duration = Duration::from_secs(20);
/// A start fails for a moment while a runner that was just killed still holds the lock.
const START_TRIES: u32 = 8;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(4);
const COMPLAINT_BYTES: u64 = 4096;

/// A connection to the runner, and what it had in hand. It closes when the receiver and every sender are dropped.
pub struct Attachment {
    pub runner: RunnerId,
    pub running: Vec<JobId>,
    pub ended: Vec<JobResult>,
    pub sender: Sender,
    pub receiver: Receiver,
}

pub struct Receiver {
    socket: AsyncFd<Arc<UnixStream>>,
    decoder: Decoder,
}

impl Receiver {
    /// None means that the connection is over: the runner is gone, or has another agent. Cancel-safe.
    pub async fn recv(&mut self) -> Option<ToAgent> {
        // Readiness is cleared only when a read finds nothing, so messages already buffered are not missed.
        let message = self.socket.async_io(Interest::READABLE, |socket| self.decoder.read(socket)).await;
        message.inspect_err(|error| tracing::debug!(%error, "lost the runner")).ok()?
    }
}

/// Connects to the folder's runner, starting one if there is none.
pub async fn attach(folder: &Folder, settings: Settings) -> anyhow::Result<Attachment> {
    // Unlike the path that this program was started by, this one survives an upgrade.
    attach_with(Path::new("/proc/self/exe"), folder, settings).await
}

/// As `attach`, with the binary to start.
pub async fn attach_with(program: &Path, folder: &Folder, settings: Settings) -> anyhow::Result<Attachment> {
    let attaching = async {
        let mut complaint = String::new();
        for tried in 0..START_TRIES {
            if let Some(attachment) = connect(folder, &settings).await? {
                return Ok(attachment);
            }
            if tried > 0 {
                tokio::time::sleep(FIRST_RETRY_PAUSE * (1 << tried)).await;
            }
            complaint = start(program, folder).await.context("cannot start the runner")?;
        }
        connect(folder, &settings)
            .await?
            .with_context(|| format!("the runner did not start: {}", complaint.trim()))
    };
    tokio::time::timeout(ATTACH_WAIT, attaching).await.with_context(|| {
        format!(
            "the runner of {} did not answer in {} s; resume or kill the process named in {}",
            folder.data().display(),
            ATTACH_WAIT.as_secs(),
            folder.home().join("lock").display()
        )
    })?
}

/// None if no runner listens, or it exited before it answered.
async fn connect(folder: &Folder, settings: &Settings) -> anyhow::Result<Option<Attachment>> {
    let Ok(socket) = socket::connect(&folder.socket()) else { return Ok(None) };
    socket.set_nonblocking(true)?;
    let socket = Arc::new(socket);
    let sender = Sender::new(socket.clone());
    // Not a tokio stream: watching for room to write would wake the agent each time the runner reads.
    // SAFETY: the `Arc` keeps this one descriptor open for as long as the `AsyncFd` holds it.
    let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
    let mut receiver = Receiver { socket, decoder: Decoder::new(MESSAGE_BYTES) };
    sender.send(&[ToRunner::Attach { version: VERSION, settings: settings.clone() }]);
    match receiver.recv().await {
        None => Ok(None),
        Some(ToAgent::Attached { version, runner, running, ended }) => {
            ensure!(
                version == VERSION,
                "the runner speaks protocol {version} and this agent {VERSION}; let the version that started \
                 it finish its jobs first"
            );
            Ok(Some(Attachment { runner, running, ended, sender, receiver }))
        }
        Some(other) => bail!("the runner opened with {other:?}"),
    }
}

/// Returns what the runner printed, once it listens or has given up: either closes its standard error.
async fn start(program: &Path, folder: &Folder) -> anyhow::Result<String> {
    let (reader, writer) = std::io::pipe()?;
    let mut child = Command::new(std::path::absolute(program)?)
        .arg0(program.canonicalize().as_deref().unwrap_or(program))
        .arg("--data")
        .arg(folder.data())
        .arg("runner")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(writer)
        .spawn()?;
    std::thread::Builder::new().name("runner-reaper".into()).spawn(move || child.wait())?;
    let mut complaint = Vec::new();
    pipe::Receiver::from_owned_fd(reader.into())?.take(COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
    Ok(String::from_utf8_lossy(&complaint).into_owned())
}
