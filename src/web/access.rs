//! Who a request is from, and what keeps another site's page from making one in their name.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::failure::{Failure, Outcome, reword};
use super::{Context, Shared, api, pages};
use crate::admin::{Caller, Handle};
use crate::home::Purpose;
use crate::model::id::Hash;
use crate::model::limits::SESSION_TIME;

/// Until the head of the answer. A stream goes on after that.
const ANSWER_TIME: Duration = Duration::from_secs(60);

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub type Cookie = [(HeaderName, String); 1];

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Context {
    /// Another site can point a name of its own at this address, but it cannot claim the address itself.
    fn check_host(&self, headers: &HeaderMap) -> Outcome<()> {
        let authority = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = authority.as_ref().map_or("", |it| it.host().trim_matches(['[', ']']));
        if host.parse::<IpAddr>().is_ok() || self.names.iter().any(|name| name.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        Err(Failure::new(
            StatusCode::MISDIRECTED_REQUEST,
            format!("this node does not answer to the name `{host}`"),
        )
        .hint("use its address, or add the name to `http_names` in its node.toml"))
    }

    /// Cookies do not tell ports apart, so each node on a machine has a name of its own.
    fn cookie_name(&self) -> String {
        format!("outstation-{:.8}", self.key)
    }

    /// With no secret, it takes the cookie away.
    pub(super) fn cookie(&self, secret: Option<&str>) -> Cookie {
        let (name, seconds) = (self.cookie_name(), secret.map_or(0, |_| SESSION_TIME.0 / 1000));
        let (value, secure) = (secret.unwrap_or_default(), if self.is_secure { "; Secure" } else { "" });
        [(
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
        )]
    }
}

fn check_origin(request: &Request) -> Outcome<()> {
    let origin = text(request.headers(), header::ORIGIN).filter(|_| !request.method().is_safe());
    match origin
        .is_none_or(|it| it.split_once("://").map(|(_, host)| host) == text(request.headers(), header::HOST))
    {
        true => Ok(()),
        false => Err(Failure::forbidden("this request comes from another site's page")),
    }
}

/// Around every request.
pub async fn guard(State(context): State<Shared>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_page = !path.starts_with(api::PREFIX) && !["/metrics", "/healthz", "/live"].contains(&path);
    let outcome = async {
        context.check_host(request.headers())?;
        check_origin(&request)?;
        let late = |_| Failure::unavailable("the node did not answer in time, and may yet do what was asked");
        tokio::time::timeout(ANSWER_TIME, next.run(request)).await.map_err(late)
    };
    let mut response = reword(outcome.await.into_response()).await;
    if let Some(failure) = response.extensions_mut().remove::<Failure>().filter(|_| is_page) {
        response = pages::failed(&failure);
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Someone who has shown a token or a session's cookie. What they may do is for the node to say, message by message.
pub struct Visitor {
    pub agent: Handle,
    pub context: Shared,
    pub secret: String,
    /// So a browser sent it by itself, and a request that changes anything must also hold `form_key`.
    pub by_cookie: bool,
}

impl Visitor {
    /// A page of another site can send the cookie, but cannot know this.
    pub fn form_key(&self) -> Hash {
        Hash::for_purpose("outstation form", &self.secret)
    }

    /// For a stream, which outlasts the check at its start.
    pub fn is_signed_in(&self) -> bool {
        self.context.passes.find(&self.secret).is_some()
    }
}

impl FromRequestParts<Shared> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, context: &Shared) -> Outcome<Self> {
        let token = text(&parts.headers, header::AUTHORIZATION)
            .and_then(|value| {
                value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            })
            .map(|(_, token)| token.trim());
        // Another program on this host may have set a cookie that is not ASCII.
        let cookies =
            String::from_utf8_lossy(parts.headers.get(header::COOKIE).map_or(&[], HeaderValue::as_bytes));
        let name = context.cookie_name() + "=";
        let cookie = cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(&name));
        let secret = token.or(cookie).unwrap_or_default().to_owned();
        let stranger = || {
            Failure::new(StatusCode::UNAUTHORIZED, "this needs a token that the node knows")
                .hint("`outstation token add NAME` prints one, to send as `Authorization: Bearer TOKEN`")
        };
        let pass = context.passes.find(&secret).ok_or_else(stranger)?;
        match (pass.purpose, token) {
            (Purpose::Token { read_only: true, .. }, Some(_)) if !parts.method.is_safe() => {
                return Err(Failure::forbidden("this token is read-only"));
            }
            (Purpose::Token { .. }, Some(_)) | (Purpose::Session, None) => {}
            _ => return Err(stranger()),
        }
        let caller = pass.user.map_or(Caller::Owner, |user| Caller::User(Arc::new(user)));
        let by_cookie = token.is_none();
        let agent = context.owner.for_caller(caller).provisional(by_cookie && parts.method.is_safe());
        Ok(Self { agent, context: Arc::clone(context), secret, by_cookie })
    }
}
