//! The users who are connected, so that one who no longer counts is cut off at once.

use std::sync::Arc;

use actix::{Context, Handler, Message};
use tokio::sync::oneshot;

use super::Evaluator;
use crate::engine::{Known, Refusal};
use crate::model::limits::CONNECTIONS_PER_USER;
use crate::model::user::User;

/// The oldest first.
#[derive(Default)]
pub struct Guests(Vec<(Arc<User>, oneshot::Sender<Refusal>)>);

impl Guests {
    pub fn review(&mut self, known: &Known) {
        for (user, dismiss) in
            self.0.extract_if(.., |(user, it)| it.is_closed() || known.check_user(user).is_err())
        {
            let _ = known.check_user(&user).map_err(|refusal| dismiss.send(refusal));
        }
    }
}

/// Answered with the way by which the user will be dismissed.
#[derive(Message)]
#[rtype(result = "Result<oneshot::Receiver<Refusal>, Refusal>")]
pub struct Welcome(pub Arc<User>);

impl Handler<Welcome> for Evaluator {
    type Result = Result<oneshot::Receiver<Refusal>, Refusal>;

    fn handle(&mut self, Welcome(user): Welcome, _: &mut Context<Self>) -> Self::Result {
        self.node.known().check_user(&user)?;
        self.guests.review(self.node.known());
        let guests = &mut self.guests.0;
        let own: Vec<usize> =
            (0..guests.len()).filter(|at| guests[*at].0.person.key == user.person.key).collect();
        // A client that was killed says no goodbye, so it is the oldest that goes.
        if own.len() >= CONNECTIONS_PER_USER {
            let message =
                format!("a user can have {CONNECTIONS_PER_USER} connections, and this was the oldest");
            let _ = guests.remove(own[0]).1.send(Refusal::new(message).hint("run fewer commands at a time"));
        }
        let (dismiss, dismissal) = oneshot::channel();
        guests.push((user, dismiss));
        Ok(dismissal)
    }
}
