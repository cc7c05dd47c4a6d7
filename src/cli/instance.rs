//! The commands that an instance runs. They need only its metadata URL, so they work in a guest too.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::{Value, json};
use ureq::http::{Method, Request};

use super::failure::{Failure, Outcome};
use crate::engine::Refusal;
use crate::engine::scaleset::events::{API_VERSIONS, HOLD_LAPSES_AFTER};

const ANSWER_TIME: Duration = Duration::from_secs(15);
/// How long the first request waits for an agent that is restarting, and how often it looks.
const RESTART_TIME: Duration = Duration::from_secs(10);
const RESTART_GLANCE: Duration = Duration::from_millis(100);
const RENEWALS_PER_LAPSE: u32 = 5;

struct Endpoint {
    base: String,
    client: ureq::Agent,
}

impl Endpoint {
    fn find() -> Outcome<Self> {
        let base = std::env::var("OUTSTATION_METADATA_URL").map_err(|_| {
            let refusal = Refusal::new("this command works only inside an instance of a scale set");
            Failure::Usage(refusal.hint("it needs OUTSTATION_METADATA_URL"))
        })?;
        // The URL holds the instance's token, which no proxy is to see.
        let settings = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Ok(Self { base, client: settings.timeout_global(Some(ANSWER_TIME)).build().into() })
    }

    fn call(&self, method: Method, path: &str, body: &Value) -> Outcome<Value> {
        let url =
            format!("{}/metadata/{path}?api-version={}", self.base, API_VERSIONS[API_VERSIONS.len() - 1]);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = Request::builder().method(method).uri(url).header("Metadata", "true").body(body);
        let unreachable = |error: ureq::Error| {
            Failure::NoAgent(Refusal::new(format!("the metadata endpoint does not answer: {error}")))
        };
        let request = request.context("OUTSTATION_METADATA_URL is not a URL")?;
        let mut response = self.client.run(request).map_err(unreachable)?;
        let text = response.body_mut().read_to_string().map_err(unreachable)?;
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        let refusal = Refusal::new(answer["error"].as_str().unwrap_or("the metadata endpoint refused"));
        match response.status() {
            status if status.is_success() => Ok(answer),
            status if status.is_server_error() => Err(Failure::NoAgent(refusal)),
            _ => Err(Failure::Refused(refusal)),
        }
    }

    fn call_patiently(&self, method: &Method, path: &str, body: &Value) -> Outcome<Value> {
        let began = Instant::now();
        loop {
            match self.call(method.clone(), path, body) {
                Err(Failure::NoAgent(_)) if began.elapsed() < RESTART_TIME => {
                    std::thread::sleep(RESTART_GLANCE)
                }
                outcome => return outcome,
            }
        }
    }
}

pub fn hold(command: &[String]) -> Outcome {
    let endpoint = Endpoint::find()?;
    let path = format!("holds/{}", getrandom::u64().context("cannot get random bytes")?);
    endpoint.call_patiently(&Method::PUT, &path, &Value::Null)?;
    let (done, is_done) = mpsc::channel::<()>();
    let status = std::thread::scope(|scope| {
        let (endpoint, path) = (&endpoint, &path);
        scope.spawn(move || {
            let pause = Duration::from(HOLD_LAPSES_AFTER) / RENEWALS_PER_LAPSE;
            while is_done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let _ = endpoint.call(Method::PUT, path, &Value::Null);
            }
        });
        let status = Command::new(&command[0]).args(&command[1..]).status();
        drop(done);
        status
    });
    // If this fails, the hold lapses.
    let _ = endpoint.call(Method::DELETE, &path, &Value::Null);
    let status = status.with_context(|| format!("cannot start `{}`", command[0]))?;
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        status => Err(Failure::Status(status.unwrap_or(1) as u8)),
    }
}

pub fn ack() -> Outcome {
    let endpoint = Endpoint::find()?;
    let document = endpoint.call_patiently(&Method::GET, "scheduledevents", &Value::Null)?;
    let Some(event) = document["Events"].get(0) else {
        let refusal = Refusal::new("this instance has no termination notice to approve");
        return Err(Failure::Refused(refusal));
    };
    let approval = json!({"StartRequests": [{"EventId": event["EventId"]}]});
    endpoint.call_patiently(&Method::POST, "scheduledevents", &approval).map(drop)
}
