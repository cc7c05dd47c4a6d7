//! A node that oversteps its grant, and its revocation or replacement.

use outstation::engine::authority::Vacancy;
use outstation::model::frame::{Ask, Frame, Item, Part};
use outstation::model::grant::Role;
use outstation::model::id::{RequestId, RunId};
use outstation::model::record::{Payload, Record};
use outstation::model::stream::Audience;
use outstation::model::work::{Action, Phase, Progress, Request, Status, Submitted};
use rand::RngExt;

use super::Trial;
use super::commands::WORKFLOWS;
use crate::fleet::Fleet;
use crate::network::Message;
use crate::tally::Seen;

impl Trial {
    /// The thief knows all that the hub does. It asks for every file, and writes well-signed records about the work
    /// of other sites.
    pub fn forge(&mut self) {
        let (fleet, thief) = (&mut self.fleet, self.victim);
        let (seat, key) = (fleet.machines[thief].seat().clone(), fleet.machines[thief].identity.grant.key);
        // A copy would write the same positions.
        if seat.role != Role::Edge
            || !fleet.is_up(thief)
            || !fleet.is_up(0)
            || fleet.machines[thief].set_back.is_some()
        {
            return;
        }
        let ask = |hash| Ask { item: Item::Blob(hash), part: Part::Hashed, ranges: Vec::new() };
        let asks: Vec<Ask> = fleet.promises.files.keys().copied().map(ask).collect();
        for (peer, _) in fleet.network.connections().into_iter().filter(|(_, ends)| ends.contains(&thief)) {
            fleet.send(thief, peer, Message::Frame(Frame::Want(asks.clone())));
        }
        fleet.pass("100ms");
        let hub = &fleet.machines[0].agent.as_ref().unwrap().node;
        let lives = hub.runs().loaded().filter_map(|run| Some((run.id, run.live.as_ref().ok()?)));
        let others = lives.flat_map(|(run, live)| {
            let is_anothers =
                |at: &usize| live.owner(*at).site.as_ref().is_some_and(|site| *site != seat.site);
            let open = (0..live.states.len()).filter(|at| !live.states[*at].is_final());
            open.filter(is_anothers).map(move |at| (run, at as u32)).collect::<Vec<_>>()
        });
        let others: Vec<_> = others.collect();
        let plan = hub.plan_run(Fleet::request(WORKFLOWS[0], &["till-hub"])).ok();
        let (orders, nonce) = (Audience::Orders(seat.site.clone()), fleet.random.random());
        let (audience, record) = match (fleet.random.random_range(0..3), plan) {
            (0, Some(mut planned)) => {
                let run = RunId::derive(&key, &nonce);
                fleet.promises.forged_runs.insert(run);
                fleet.promises.authors.insert(run, key);
                (
                    orders,
                    Record::Submitted(Submitted {
                        nonce,
                        plan: Payload::Inline(planned.plan.encode().into()),
                    }),
                )
            }
            _ if others.is_empty() => return,
            (1, _) => {
                let (run, id) = (fleet.pick(&others).0, RequestId(fleet.random.random()));
                (orders, Record::Request(Request { run, id, action: Action::Cancel, by: None }))
            }
            _ => {
                let (run, ordinal) = fleet.pick(&others);
                fleet.promises.forged_results.insert(((run, ordinal), key));
                let status = Status { serial: 9, phase: Phase::Completed, ..Status::default() };
                (Audience::Reports(seat.site), Record::Progress(Progress { run, ordinal, status }))
            }
        };
        let forged = fleet.forge_at(thief, audience, [record]);
        fleet.tally.note_if(forged, Seen::Forgery);
    }

    /// At either hub, and perhaps at both. As the docs say, the hub is then backed up, and the others get another path.
    pub fn revoke(&mut self, replace: bool) {
        let (fleet, victim) = (&mut self.fleet, self.victim);
        let (hub, grant) = (fleet.pick(&[0, 1]), fleet.machines[victim].identity.grant.clone());
        let name = &grant.seat.name;
        let Some(agent) = &fleet.machines[hub].agent else { return };
        let members = &agent.node.known().members;
        let has_heir = fleet.machines.iter().any(|it| it.seat().replaces.is_some());
        if members.successor(grant.key) != grant.key || (replace && has_heir) {
            return;
        }
        let vacancy =
            Vacancy { name: name.clone(), sites: Vec::new(), role: None, replaces: Some(name.clone()) };
        if replace {
            let Ok(heir) = agent.node.seat_for(vacancy).and_then(|seat| fleet.admit(hub, seat)) else {
                return;
            };
            fleet.tally.note(Seen::Replacement);
            fleet.copy_links(victim, heir);
            // It has joined there. A relay that has followed a void floor cannot pass on what was under it.
            fleet.network.links.insert([heir, hub]);
            fleet.remove(victim);
            fleet.start(heir);
        } else if !has_heir && fleet.handle(hub, |hub| hub.handle_revoke(name)).is_ok() {
            fleet.tally.note(Seen::Revocation);
            fleet.flush(hub);
        } else {
            return;
        }
        let beside = fleet.network.links.iter().filter(|ends| ends.contains(&victim)).flatten();
        let uplinks: Vec<_> = beside.filter(|it| ![0, victim].contains(it)).map(|it| [*it, 0]).collect();
        let is_apart = |[node, _]: &[usize; 2]| {
            fleet.machines[*node].identity.grant.key != fleet.machines[0].identity.grant.key
        };
        fleet.network.links.extend(uplinks.into_iter().filter(is_apart));
        fleet.dial_all();
        self.back_up(hub);
    }
}
