//! Targets from a spreadsheet's CSV.

use std::collections::BTreeMap;
use std::path::Path;

use super::problem::{Checked, Problem, Problems, quote};
use super::source::Source;
use super::table::Table;
use super::tree::Node;
use super::variables::{self, Spellings};
use super::{Manifest, Places, Refusal, value};
use crate::model::definition::{Definition, Document, Target};
use crate::model::fault::Spot;
use crate::model::limits::DOCUMENTS_PER_APPLY;

/// One target for each row. Columns other than name, type, parent and node become properties.
pub fn import_targets(path: &Path) -> Result<Manifest, Refusal> {
    let problems = Problems::default();
    let mut sources = Vec::new();
    let read = |source| rows(source, &["name", "type"], ("target", DOCUMENTS_PER_APPLY), &problems, target);
    let found = problems.keep(Source::read(path, &mut sources).and_then(read));
    Manifest::conclude(found.unwrap_or_default(), BTreeMap::new(), sources, problems)
}

/// What `read` makes of each row, given the headings. It stops one past the most.
pub(super) fn rows<T>(
    source: &Source,
    required: &[&str],
    (noun, most): (&str, usize),
    problems: &Problems,
    read: fn(&[Node], &[Option<String>]) -> Checked<T>,
) -> Checked<Vec<T>> {
    let mut table = Table::find(source, required)?;
    let header = table.row()?.unwrap_or_default();
    let header_span = header.first().map(|cell| cell.span);
    let columns = columns(&header)?;

    let mut found = Vec::new();
    while !problems.is_full()
        && found.len() <= most
        && let Some(cells) = table.row()?
    {
        if !repeats_header(&cells, &columns) {
            found.extend(problems.keep(read(&cells, &columns)));
        }
    }
    if found.is_empty() && problems.is_empty() {
        return Err(Problem::new(header_span, "there are no rows below the header")
            .hint(format!("add one for each {noun}")));
    }
    Ok(found)
}

/// The heading of each column in lower case, or `None` where it has none.
fn columns(header: &[Node]) -> Checked<Vec<Option<String>>> {
    let mut spellings = Spellings::default();
    let column = |cell: &Node| {
        // Spreadsheets wrap long headings.
        let heading = cell.text()?.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        (!heading.is_empty()).then(|| spellings.admit(&Node::scalar(&heading, cell.span))).transpose()
    };
    header.iter().map(column).collect()
}

/// As it does where two exports were joined.
fn repeats_header(cells: &[Node], columns: &[Option<String>]) -> bool {
    cells.len() == columns.len()
        && cells.iter().zip(columns).all(|(cell, column)| {
            cell.text().is_ok_and(|text| text.to_lowercase() == column.as_deref().unwrap_or_default())
        })
}

pub(super) fn unheaded(cell: &Node, index: usize) -> Problem {
    let text = quote(cell.text().unwrap_or_default());
    Problem::new(cell.span, format!("{text} is in column {}, which has no heading", index + 1))
        .hint("give the column a heading, or put a value that contains the separator in quotes")
}

pub(super) fn missing(cells: &[Node], column: &str) -> Problem {
    Problem::new(cells.first().map(|cell| cell.span), format!("this row has no `{column}`"))
        .hint("fill it in, or remove the row if it is a note or a total")
}

fn target(cells: &[Node], columns: &[Option<String>]) -> Checked<(Document, Places)> {
    let mut name = None;
    let mut target = Target::default();
    let mut others = Vec::new();
    let mut property_bytes = 0;
    for (index, cell) in cells.iter().enumerate() {
        let text = cell.text()?;
        if text.is_empty() {
            continue;
        }
        match columns.get(index).and_then(Option::as_deref) {
            Some("name") => name = Some((value::name(cell)?, cell.span)),
            Some("type") => target.kind = value::label(cell)?,
            Some("parent") => {
                target.parent = Some(value::name(cell)?);
                others.push((Spot::Parent, cell.span));
            }
            Some("node") => {
                target.node = Some(value::name(cell)?);
                others.push((Spot::Node, cell.span));
            }
            Some(property) => {
                let value = variables::property(property, cell, &mut property_bytes)?;
                target.properties.insert(property.to_owned(), value);
            }
            None => return Err(unheaded(cell, index)),
        }
    }
    let missing = |column| missing(cells, column);
    let (name, span) = name.ok_or_else(|| missing("name"))?;
    if target.kind.is_empty() {
        return Err(missing("type"));
    }
    let definition = Definition::Target(target);
    Ok((
        Document { name, definition, active: None, active_steps: BTreeMap::new() },
        Places { name: span, others },
    ))
}
