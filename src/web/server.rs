//! The listening socket, with bounds on its connections, and TLS wherever another machine can reach it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{FutureExt, StreamExt};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Context;
use crate::admin::Handle;
use crate::admin::views::Console;
use crate::home::{Config, Home, Passes};
use crate::link::{Https, accepted};
use crate::model::grant::Identity;
use crate::model::limits::{HTTP_CONNECTIONS, HTTP_STREAMS};
use crate::runner::system;

/// For a handshake, and for the head of each request.
const HEAD_TIME: Duration = Duration::from_secs(15);
const HEAD_BYTES: usize = 64 * 1024;
/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 22;
/// A client that takes nothing for this long is dropped.
const STALL_TIME: Duration = Duration::from_secs(60);

pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    https: Option<Https>,
    /// The first is for links.
    names: Vec<String>,
}

impl Server {
    pub fn bind(address: SocketAddr, home: &Home, config: &Config) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind(address).with_context(|| {
            format!(
                "cannot serve the console on {address}; give another address, or stop what uses that port"
            )
        })?;
        listener.set_nonblocking(true)?;
        let own_ip = Some(address.ip()).filter(|ip| !ip.is_unspecified());
        let advertised = config.advertise.iter().map(|address| address.host().to_owned());
        let names: Vec<String> = (config.http_names.iter().cloned())
            .chain(own_ip.map(|ip| ip.to_string()))
            .chain(advertised)
            .chain([system::hostname(), "localhost".to_owned()])
            .collect();
        let certify = || {
            let (path, pem) = home.certificate(|| Https::self_signed(names.clone()))?;
            Https::new(&pem).with_context(|| {
                format!("cannot use {}; delete it, and the agent makes a new one", path.display())
            })
        };
        let https = (!address.ip().to_canonical().is_loopback()).then(certify).transpose()?;
        Ok(Self { address: listener.local_addr()?, listener, https, names })
    }

    fn is_secure(&self) -> bool {
        self.https.is_some()
    }

    /// Its first page, which asks for a login.
    pub fn console(&self) -> Console {
        // A name that a proxy answers to says nothing of the proxy's port.
        let host = if self.is_secure() { self.names[0].clone() } else { self.address.ip().to_string() };
        let port = self.address.port();
        let place = host.parse().map_or(format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string());
        Console {
            url: format!("http{}://{place}/", if self.is_secure() { "s" } else { "" }),
            fingerprint: self.https.as_ref().map(|https| https.fingerprint.clone()),
        }
    }

    pub fn context(
        &self,
        owner: Handle,
        identity: &Identity,
        passes: Arc<Passes>,
    ) -> anyhow::Result<Context> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        let (node, key, fleet) = (identity.grant.seat.name.clone(), identity.grant.key, identity.fleet);
        Ok(Context {
            owner,
            passes,
            node,
            key,
            fleet,
            secret,
            names: self.names.clone(),
            is_secure: self.is_secure(),
            streams: Arc::new(Semaphore::new(HTTP_STREAMS)),
        })
    }

    pub async fn run(self, context: Context) {
        tracing::info!(
            "the console is at {}; `outstation console` prints a link that signs in",
            self.console().url
        );
        let listener = TcpListener::from_std(self.listener).expect("a new socket can be polled");
        // Made for the first visitor, so that a console nobody opens takes no memory.
        let router = std::sync::LazyLock::new(move || super::router(Arc::new(context)));
        let serve =
            |(stream, _)| tokio::spawn(converse(stream, self.https.clone(), router.clone())).map(drop);
        accepted(|context| listener.poll_accept(context)).for_each_concurrent(HTTP_CONNECTIONS, serve).await;
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A browser that is given a bare address and port speaks plain HTTP to it.
async fn lead_to_tls(headers: HeaderMap) -> impl IntoResponse {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let place = host.map(|host| [(header::LOCATION, format!("https://{host}/"))]);
    (StatusCode::SEE_OTHER, place, "This port needs https://\n")
}

async fn converse(stream: TcpStream, https: Option<Https>, router: Router) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIME))?;
    let mut first = [0];
    timeout(HEAD_TIME, stream.peek(&mut first)).await??;
    let (stream, router): (Box<dyn Stream>, _) = match https {
        Some(_) if first != [HANDSHAKE] => (Box::new(stream), Router::new().fallback(lead_to_tls)),
        Some(https) => (Box::new(timeout(HEAD_TIME, https.accept(stream)).await??), router),
        None => (Box::new(stream), router),
    };
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
    Ok(settings.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?)
}
