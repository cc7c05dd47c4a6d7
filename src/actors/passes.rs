//! The admin messages that give out and take back the console's links and the API's tokens.

use super::shared::Shared;
use crate::admin::messages::{self as m, Message, Reply, Request};
use crate::admin::{Caller, views};
use crate::engine::Refusal;
use crate::home::{Pass, Purpose};

pub fn takes(request: &Request) -> bool {
    matches!(
        request,
        Request::Console(_) | Request::AddToken(_) | Request::Tokens(_) | Request::DeleteToken(_)
    )
}

/// Everyone has their own in hand, and the owner and the fleet's admins have all.
fn manages(caller: &Caller, pass: &Pass) -> bool {
    caller.user().is_none_or(|user| pass.user.as_ref() == Some(user) || user.is_fleet_admin())
}

fn view(pass: Pass) -> Option<views::Token> {
    let Purpose::Token { name, read_only, valid_for } = pass.purpose else { return None };
    let (user, expires) = (pass.user.map(|user| user.person.name), valid_for.map(|life| pass.made + life));
    Some(views::Token {
        name,
        user,
        read_only,
        made: pass.made.timestamp(),
        expires: expires.map(|it| it.timestamp()),
    })
}

/// It waits for the disk.
pub fn answer(shared: &Shared, caller: &Caller, request: Request) -> anyhow::Result<Reply> {
    let (passes, user) = (&shared.passes, caller.user().map(|user| (**user).clone()));
    Ok(match request {
        Request::Console(_) => {
            let views::Console { url, fingerprint } = shared.console.clone().ok_or_else(|| {
                Refusal::new("this agent serves no console")
                    .hint("start it with `--http 127.0.0.1:7480`, or set `http` in its node.toml")
            })?;
            let url = format!("{url}login/{}", passes.add(user, Purpose::Link)?);
            m::Console::reply(views::Console { url, fingerprint })
        }
        Request::AddToken(m::AddToken { name, read_only, valid_for }) => {
            m::AddToken::reply(passes.add(user, Purpose::Token { name, read_only, valid_for })?)
        }
        Request::DeleteToken(m::DeleteToken { name }) => {
            if !passes.remove(|pass| pass.token_name() == Some(&name) && manages(caller, pass))? {
                return Err(Refusal::unknown(
                    "token",
                    name.as_str(),
                    [],
                    "`outstation token list` lists them",
                )
                .into());
            }
            m::DeleteToken::reply(())
        }
        _ => m::Tokens::reply(
            passes.tokens().into_iter().filter(|it| manages(caller, it)).filter_map(view).collect(),
        ),
    })
}
