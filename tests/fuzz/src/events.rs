//! Requests to the Scheduled Events endpoint, through its real HTTP server on a pipe in memory.

use outstation::actors::metadata::{self, Answer, Call, Request};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

use super::Seed;

/// The input is the body of one of these, or else the whole request.
const REQUESTS: [&str; 2] = ["POST /1-a/metadata/scheduledevents", "PUT /1-a/metadata/protection"];
const APPROVAL: u8 = 0;
const PROTECTION: u8 = 1;
const WHOLE: u8 = 2;

fn request(line: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("{line}?api-version=2020-07-01 HTTP/1.1\r\nMetadata: true\r\nContent-Length: {}", body.len());
    [head.as_bytes(), b"\r\n\r\n", body].concat()
}

/// The response, and what the agent was asked.
fn exchange(request: &[u8]) -> (String, Option<Call>) {
    let (sender, mut requests) = tokio::sync::mpsc::channel(1);
    let (mut near, far) = tokio::io::duplex(request.len() + 1024);
    let client = async {
        let mut response = Vec::new();
        near.write_all(request).await.and(near.shutdown().await).unwrap();
        near.read_to_end(&mut response).await.unwrap();
        String::from_utf8_lossy(&response).into_owned()
    };
    let agent = async {
        let Request { call, reply, .. } = requests.recv().await?;
        let _ = reply.send(Answer::ok(json!({})));
        Some(call)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let both = async { tokio::join!(client, agent, metadata::answer(far, metadata::router(sender))) };
    let (response, call, ()) = runtime.block_on(both);
    (response, call)
}

/// By another way than the server's.
fn approved(body: &[u8]) -> Option<Vec<Uuid>> {
    let body: Value = serde_json::from_slice(body).ok()?;
    body.get("StartRequests")?
        .as_array()?
        .iter()
        .map(|it| it.get("EventId")?.as_str()?.parse().ok())
        .collect()
}

pub fn run(mode: u8, input: &[u8]) {
    let line = REQUESTS.get(usize::from(mode % 3));
    let (response, call) = exchange(&line.map_or_else(|| input.to_vec(), |line| request(line, input)));
    let has_status =
        |status: &str| response.contains(&format!(" {status}")) && response.starts_with("HTTP/1.");
    assert_eq!(call.is_some(), has_status("200 OK\r\n"), "{response}");
    if line.is_none() {
        let has_header = input.windows(9).any(|bytes| bytes.eq_ignore_ascii_case(b"metadata:"));
        return assert!(call.is_none() || has_header, "a request without the header was obeyed");
    }
    let answer: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    match call {
        None => {
            assert!(has_status("400") && answer["error"].is_string(), "{response}");
            let is_approval = mode % 3 == APPROVAL && approved(input).is_some();
            assert!(!is_approval || response.contains("duplicate field"), "{response}");
        }
        Some(_) if serde_json::from_slice::<IgnoredAny>(input).is_err() => panic!("it is not JSON"),
        Some(Call::Approve(events)) => assert!(approved(input).is_none_or(|wanted| wanted == events)),
        Some(call) => assert!(matches!(call, Call::Protect(_)) && mode % 3 == PROTECTION),
    }
}

pub fn seeds() -> Vec<Seed> {
    let starts =
        [json!({"EventId": Uuid::from_u128(7)}), json!({"EventId": Uuid::max().braced().to_string()})];
    let approval = json!({"DocumentIncarnation": 2, "StartRequests": starts}).to_string().into_bytes();
    let protection = br#"{"protection": "scale-in"}"#.to_vec();
    let chunked = "POST /1-a?api-version=2019-01-01 HTTP/1.1\r\nmetadata: TRUE\r\nExpect: 100-continue\r\n\
        Transfer-Encoding: chunked\r\n\r\n14\r\n{\"StartRequests\":[]}\r\n0\r\n\r\n";
    let lines =
        ["GET /1-a/metadata/scheduledevents", "GET /1-%61/metadata/instance", "DELETE /1-a/metadata/holds/7"];
    let mut whole = vec![request(REQUESTS[0], &approval), request(REQUESTS[1], &protection), chunked.into()];
    whole.extend(lines.map(|line| request(line, b"")));
    [(APPROVAL, approval), (PROTECTION, protection)]
        .into_iter()
        .chain(whole.into_iter().map(|it| (WHOLE, it)))
        .collect()
}
