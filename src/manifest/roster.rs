//! The nodes to invite, from a spreadsheet's CSV.

use std::collections::BTreeMap;
use std::path::Path;

use super::problem::{Checked, Problem, Problems, did_you_mean, quote};
use super::source::{Source, Span};
use super::spreadsheet::{rows, unheaded};
use super::tree::Node;
use super::{Refusal, value};
use crate::model::grant::{Role, Seat};
use crate::model::limits::NODES_PER_INVITE;

/// One seat for each row, from the columns name, site, role and carries. Others are left alone.
pub fn roster(path: &Path) -> Result<Vec<Seat>, Refusal> {
    let (problems, mut sources) = (Problems::default(), Vec::new());
    let read = |source| rows(source, &["name", "site"], ("node", NODES_PER_INVITE), &problems, seat);
    let found = problems.keep(Source::read(path, &mut sources).and_then(read)).unwrap_or_default();
    if let Some((_, span)) = found.get(NODES_PER_INVITE) {
        problems.add(
            Problem::new(*span, format!("there are more than {NODES_PER_INVITE} nodes")).hint("split them"),
        );
    }
    let mut seen = BTreeMap::new();
    for (seat, span) in &found {
        if let Some(first) = seen.insert(&seat.name, *span) {
            let message = format!("the node {} is already listed", quote(seat.name.as_str()));
            problems.add(Problem::new(*span, message).earlier(first).hint("rename or remove one of them"));
        }
    }
    if problems.is_empty() {
        Ok(found.into_iter().map(|(seat, _)| seat).collect())
    } else {
        Err(Refusal::new(problems, &sources))
    }
}

fn role(cell: &Node) -> Checked<Role> {
    let (text, words) = (cell.text()?, Role::ALL.map(Role::as_str));
    Role::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
        Problem::new(cell.span, format!("{} is not a role", quote(text)))
            .hint(format!("use one of {}", words.join(", ")))
            .maybe_hint(did_you_mean(text, words))
    })
}

fn seat(cells: &[Node], columns: &[Option<String>]) -> Checked<(Seat, Span)> {
    let (mut name, mut site, mut chosen, mut carries) = (None, None, Role::Edge, Vec::new());
    for (index, cell) in cells.iter().enumerate() {
        let text = cell.text()?;
        match columns.get(index).and_then(Option::as_deref) {
            _ if text.is_empty() => {}
            Some("name") => name = Some((value::name(cell)?, cell.span)),
            Some("site") => site = Some(value::name(cell)?),
            Some("role" | "roles") => chosen = role(cell)?,
            Some("carries") => {
                for site in text.split([',', ';', '\n']).map(str::trim).filter(|site| !site.is_empty()) {
                    carries.push(value::name(&Node::scalar(site, cell.span))?);
                }
            }
            Some(_) => {}
            None => return Err(unheaded(cell, index)),
        }
    }
    let missing = |column| super::spreadsheet::missing(cells, column);
    let ((name, span), site) = (name.ok_or_else(|| missing("name"))?, site.ok_or_else(|| missing("site"))?);
    if !carries.is_empty() && chosen != Role::Relay {
        return Err(
            Problem::new(span, "only a relay carries other sites").hint("set this row's `role` to relay")
        );
    }
    Ok((Seat { carries, ..Seat::new(name, site, chosen) }, span))
}
