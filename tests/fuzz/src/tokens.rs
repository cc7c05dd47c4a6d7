//! What a stranger can hand a node: tokens, requests to join, grants and greetings.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use outstation::home::Address;
use outstation::model::codec::{decode, encode};
use outstation::model::frame::Greeting;
use outstation::model::grant::Credential;
use outstation::model::id::{Hash, PublicKey};
use outstation::model::token::{Admission, Application, Token};

use super::world::{ANN, HUB, WORLD};
use super::{Seed, golden};

const TEXT: u8 = 0;
/// It gets its checksum, and each prefix in turn.
const BODY: u8 = 1;
const GREETING: u8 = 2;
const PREFIXES: [&str; 3] = ["outstation1", "outstation-request1", "outstation-grant1"];

pub fn run(mode: u8, input: &[u8]) {
    match mode % 3 {
        TEXT => read(&String::from_utf8_lossy(input)),
        BODY => {
            let text = BASE32_NOPAD.encode(&[input, &crc32fast::hash(input).to_le_bytes()].concat());
            PREFIXES.iter().for_each(|prefix| read(&format!("{prefix}{text}")));
        }
        _ => decode(input).into_iter().for_each(greet),
    }
}

/// What is taken is written in a form that survives wrapping, and no wrong letter.
fn parse<T: FromStr + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    let written = value.to_string();
    let (start, end) = written.split_at(text.len() % written.len());
    assert_eq!(format!("{start}\r\n {end}").parse().ok().as_ref(), Some(&value));
    let wrong = if end.starts_with('a') { 'b' } else { 'a' };
    assert_eq!(format!("{start}{wrong}{}", &end[1..]).parse::<T>().ok(), None);
    Some(value)
}

fn read(text: &str) {
    for address in parse::<Token>(text).into_iter().flat_map(|token| token.addresses) {
        address.parse::<Address>().iter().for_each(|address| assert!(!address.host().is_empty()));
    }
    if let Some(application) = parse::<Application>(text) {
        let is_invited = application.is_for(&Hash::of(&WORLD.token.secret));
        assert_eq!(WORLD.images[HUB].boot().node.handle_application(&application).is_ok(), is_invited);
    }
    parse(text).into_iter().for_each(|Admission(credential)| check(&credential));
}

fn check(credential: &Credential) {
    let _ = (credential.claims(), credential.issuer_claims());
    if let Some(grant) = credential.verify(&WORLD.token.fleet) {
        assert!(WORLD.images.iter().any(|it| it.identity.grant == grant), "nobody has granted {grant:?}");
    }
}

fn greet(greeting: Greeting) {
    assert_eq!(decode::<Greeting>(&encode(&greeting)).unwrap(), greeting);
    match greeting {
        Greeting::Hello(credential) | Greeting::Granted(credential) | Greeting::Mate(credential) => {
            check(&credential)
        }
        Greeting::User(credential) => {
            assert!(credential.verify(&WORLD.token.fleet).is_none_or(|user| user == *WORLD.user.0));
        }
        Greeting::Join { secret, seal_key } => {
            let joined = WORLD.images[HUB].boot().node.handle_join(PublicKey([9; 32]), &secret, seal_key);
            assert_eq!(joined.is_ok(), secret == WORLD.token.secret);
        }
        _ => {}
    }
}

pub fn seeds() -> Vec<Seed> {
    let (token, credential) = (&WORLD.token, &WORLD.images[ANN].identity.credential);
    let (application, admission) =
        (Application::new(token, PublicKey([9; 32]), [9; 32]), Admission(credential.clone()));
    let greetings = [
        Greeting::Hello(Box::new(credential.clone())),
        Greeting::Mate(Box::new(WORLD.images[HUB].identity.credential.clone())),
        Greeting::User(Box::new(WORLD.user.1.clone())),
        Greeting::Join { secret: token.secret, seal_key: [9; 32] },
    ];
    let texts =
        [token.to_string(), application.to_string(), admission.to_string()].map(|it| (TEXT, it.into()));
    let bodies = [encode(token), encode(&application), encode(&admission)].map(|it| (BODY, it));
    let greetings = greetings.iter().map(encode).chain(golden("Greeting")).map(|it| (GREETING, it));
    texts.into_iter().chain(bodies).chain(greetings).collect()
}
