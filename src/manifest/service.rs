//! Services and their clients.

use super::document::mark;
use super::fields::Fields;
use super::files::Folder;
use super::job::WorkingFolder;
use super::kinds::{CHECK, FORWARD, LEASE};
use super::problem::Checked;
use super::source::Span;
use super::tree::{Node, Value};
use super::value;
use crate::model::fault::Spot;
use crate::model::limits::TTL;
use crate::model::service::{Check, Client, Forward, Service};
use crate::model::time::Period;

pub fn service(fields: &Fields, folder: &mut Folder, spots: &mut Vec<(Spot, Span)>) -> Service {
    mark(spots, fields, &[("site", Spot::Site)]);
    spots.extend(fields.items("prefer").enumerate().map(|(index, item)| (Spot::Prefer(index), item.span)));
    if !fields.at_most_one_rival() && fields.node("start").is_none() {
        fields.missing("`run`, `command` or `start`");
    } else if fields.node("stop").is_none() {
        if fields.node("run").or(fields.node("command")).is_none() {
            fields.missing("`stop`, to undo what `start` does");
        }
        fields.forbid("stop_timeout", "has no meaning without `stop`", "remove it");
    }
    let mut working = WorkingFolder::new(folder);
    let job = working.setting(fields);
    let mut service = Service {
        site: fields.get("site", value::name),
        start: working.script(fields, "start", &job),
        start_timeout: fields.get("start_timeout", value::period),
        stop: working.script(fields, "stop", &job),
        stop_timeout: fields.get("stop_timeout", value::period),
        ttl: fields.nested("lease", &LEASE).and_then(|lease| lease.get("ttl", ttl)),
        check: check(fields, &mut working, &job),
        select: fields.get("select", value::selector),
        prefer: fields.list("prefer", value::name),
        job,
    };
    working.check_programs(service.job.files.iter_mut(), fields.problems);
    service
}

fn ttl(node: &Node) -> Checked<Period> {
    Some(value::period(node)?)
        .filter(|ttl| TTL.contains(ttl))
        .ok_or_else(|| node.expected("a ttl").hint(format!("give one from {} to {}", TTL.start(), TTL.end())))
}

/// `check: TEXT` is short for its `run`.
pub fn check(
    owner: &Fields,
    working: &mut WorkingFolder,
    job: &crate::model::definition::Task,
) -> Option<Check> {
    if let Value::Text(_) = owner.node("check")?.value {
        return Some(Check { run: working.script(owner, "check", job)?, ..Check::default() });
    }
    let fields = owner.nested("check", &CHECK)?;
    if fields.node("run").is_none() {
        fields.missing("`run`");
    }
    Some(Check {
        every: fields.get("every", value::period),
        failures: fields.get("failures", value::count),
        timeout: fields.get("timeout", value::period),
        run: working.script(&fields, "run", job)?,
    })
}

pub fn client(fields: &Fields, folder: &mut Folder, spots: &mut Vec<(Spot, Span)>) -> Client {
    mark(spots, fields, &[("service", Spot::Service)]);
    if fields.node("attach").or(fields.node("forward")).is_none() {
        fields.missing("`attach` or `forward`");
    }
    let mut working = WorkingFolder::new(folder);
    let job = working.setting(fields);
    let mut client = Client {
        service: fields.require("service", value::name),
        attach: working.script(fields, "attach", &job),
        detach: working.script(fields, "detach", &job),
        check: check(fields, &mut working, &job),
        forward: fields.nested("forward", &FORWARD).and_then(|it| forward(&it)),
        select: fields.get("select", value::selector),
        job,
    };
    working.check_programs(client.job.files.iter_mut(), fields.problems);
    client
}

fn forward(fields: &Fields) -> Option<Forward> {
    let listen = fields.require("listen", |node| {
        let text = node.text()?;
        let address = text.parse().or_else(|_| format!("127.0.0.1:{text}").parse());
        address.map_err(|_| {
            node.expected("a local address").hint("write a port, or an address like `0.0.0.0:2121`")
        })
    });
    let port = fields.require("port", |node| {
        node.text()?
            .parse()
            .map_err(|_| node.expected("the holder's port").hint("write a number from 1 to 65535"))
    });
    Some(Forward { listen: listen?, port: port? })
}
