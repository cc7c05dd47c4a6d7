//! Admin messages: those that the engine answers, and those that need the evaluator's links or its randomness.

use super::Evaluator;
use crate::actors::Ending;
use crate::actors::deeds::Deed;
use crate::admin::messages::{self as m, Answer, Message as _, Mishap, Request};
use crate::admin::{Question, Response, admit, respond, views};
use crate::engine::Refusal;
use crate::model::codec;
use crate::model::token::Token;
use tokio::sync::oneshot;

impl Evaluator {
    fn invite(&mut self, m::Invite { vacancies, valid_for, by_files }: m::Invite) -> Answer {
        let seats: Vec<_> =
            vacancies.into_iter().map(|it| self.node.seat_for(it)).collect::<Result<_, _>>()?;
        let addresses = if by_files { Vec::new() } else { self.setup.settings.addresses.clone() };
        if addresses.is_empty() && !by_files {
            let refusal = Refusal::new("this hub does not listen, so no node could reach it to join");
            return Err(refusal.hint(
                "set `listen = \"0.0.0.0:7400\"` in its node.toml, and restart the agent; or add --by-files",
            ));
        }
        let (fleet, issuer, mut tokens) = (self.setup.fleet, self.node.known().me.key, Vec::new());
        for seat in seats {
            let mut secret = [0; 16];
            getrandom::fill(&mut secret).map_err(|error| Refusal::new(error.to_string()))?;
            self.node.handle_invite(&secret, seat.clone(), valid_for)?;
            tokens.push((seat, Token { fleet, issuer, secret, addresses: addresses.clone() }.to_string()));
        }
        Ok(m::Invite::reply(tokens))
    }

    fn sync(&mut self, m::Sync { peer, patience }: m::Sync, to: oneshot::Sender<Answer>) {
        let known = self.node.known();
        let names = || {
            known
                .members
                .iter()
                .map(|member| member.grant.seat.name.as_str())
                .chain(self.contacts.values().map(|it| it.0.as_str()))
        };
        if let Some(peer) = peer
            .as_ref()
            .filter(|peer| **peer == known.me.seat.name || !names().any(|name| name == peer.as_str()))
        {
            let others = names().filter(|name| *name != known.me.seat.name.as_str());
            let refusal = Refusal::unknown("peer", peer.as_str(), others, "`outstation nodes` lists them");
            return self.reply(to, Err(refusal));
        }
        let alone = names().count() == 1 && known.me.seat.is_hub();
        self.syncs.begin(peer, patience, alone, known.now.steady, to);
        for (id, link) in &self.links {
            self.syncs.offer(*id, &link.grant.seat.name, &mut self.node);
        }
    }

    fn add_user(&mut self, m::AddUser { person, sites }: m::AddUser) -> Answer {
        let grant = codec::encode(&self.node.handle_add_user(person, sites)?);
        let name = &self.node.known().me.seat.name;
        let remotes =
            self.setup.settings.addresses.iter().map(|address| format!("{name}@{address}")).collect();
        Ok(m::AddUser::reply(views::Issued { fleet: self.setup.fleet, grant, remotes }))
    }

    /// A command and its act share one commit.
    pub(super) fn admin(&mut self, question: Question) {
        self.idle_at = Some(self.node.known().now.steady + super::IDLE_AFTER);
        let permit = match admit(&mut self.node, &question.caller, &question.request) {
            Ok(permit) => permit,
            Err(refusal) => return drop(question.to.send(Err(refusal))),
        };
        let provisional = question.provisional && !permit.leaves_an_act();
        let Some(Question { caller, request, to, .. }) =
            self.answer_for_disk(Question { provisional, ..question })
        else {
            return;
        };
        let answer = match respond(&mut self.node, &self.contacts, &caller, request) {
            Err(refusal) => Err(refusal),
            Ok(Response::Now(reply)) => Ok(reply),
            Ok(Response::Later(awaited)) => {
                permit.record(&mut self.node, Ok(None));
                return self.awaited.push((awaited, to));
            }
            Ok(Response::Driver(Request::AddUser(user))) => self.add_user(user),
            Ok(Response::Driver(Request::Sync(sync))) => return self.sync(sync, to),
            Ok(Response::Driver(Request::Invite(invite))) => self.invite(invite),
            Ok(Response::Driver(Request::Restart(_))) => {
                let lifeline = self.lifeline.clone();
                self.deeds.push(Deed::then(move || lifeline.end(Ending::Restart)));
                Ok(m::Restart::reply(()))
            }
            Ok(Response::Driver(Request::Provoke(m::Provoke { mishap }))) if self.setup.provokable => {
                match mishap {
                    Mishap::Panic => panic!("a test asked for it"),
                    Mishap::Hang => loop {
                        std::thread::park();
                    },
                }
            }
            Ok(Response::Driver(_)) => Err(Refusal::new("this agent does not do that")),
        };
        if let Ok(reply) = &answer {
            permit.record(&mut self.node, Ok(Some(reply)));
        }
        self.reply(to, answer);
    }
}
