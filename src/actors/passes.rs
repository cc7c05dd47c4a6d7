//! The admin messages that give out and take back the console's links and the API's tokens.

use super::shared::Shared;
use crate::admin::messages::{self as m, Message, Reply, Request};
use crate::admin::{Caller, views};
use crate::engine::Refusal;
use crate::home::{Pass, Passes, Purpose};
use crate::model::name::Name;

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

fn delete(
    passes: &Passes,
    caller: &Caller,
    m::DeleteToken { name, user }: &m::DeleteToken,
) -> anyhow::Result<()> {
    let is_of = |pass: &Pass, user: &Name| pass.user.as_ref().is_some_and(|it| it.person.name == *user);
    let fits = |pass: &Pass| {
        pass.token_name() == Some(name) && manages(caller, pass) && user.iter().all(|user| is_of(pass, user))
    };
    let is_own = |pass: &Pass| pass.user.as_ref() == caller.user().map(|user| &**user);
    let found: Vec<Pass> = passes.tokens().into_iter().filter(fits).collect();
    let has_own = found.iter().any(is_own);
    if found.len() > 1 && !has_own && user.is_none() {
        let refusal = Refusal::new(format!("several people have a token named `{name}`"));
        return Err(refusal.hint("say whose with --user; `outstation token list` shows them").into());
    }
    match passes.remove(|pass| fits(pass) && (is_own(pass) || !has_own))? {
        true => Ok(()),
        false => {
            Err(Refusal::unknown("token", name.as_str(), [], "`outstation token list` lists them").into())
        }
    }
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
        Request::DeleteToken(wanted) => m::DeleteToken::reply(delete(passes, caller, &wanted)?),
        _ => m::Tokens::reply(
            passes.tokens().into_iter().filter(|it| manages(caller, it)).filter_map(view).collect(),
        ),
    })
}
