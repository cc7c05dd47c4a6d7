//! CSV text to rows of cells that remember where they were written.

use super::problem::{Checked, Problem};
use super::source::Source;
use super::tree::Node;

const DELIMITERS: &[u8] = b",;\t";
/// How many lines with text may stand above the header.
const TITLE_LINES: usize = 100;
const HEADER_BYTES: usize = 64 * 1024;

/// The header, and then each row that is not blank.
pub struct Table<'a> {
    source: &'a Source,
    /// Where the header starts.
    offset: usize,
    reader: csv::Reader<&'a [u8]>,
    record: csv::StringRecord,
}

impl<'a> Table<'a> {
    /// Starts at the first line that has all `required` columns, and takes the delimiter that gives it them.
    pub fn find(source: &'a Source, required: &[&str]) -> Checked<Self> {
        let text = source.text.as_str();
        let stated =
            text.trim_start_matches('"').strip_prefix("sep=").and_then(|rest| rest.as_bytes().first());
        let delimiters = stated.into_iter().chain(DELIMITERS).copied().filter(u8::is_ascii);

        let lines = text.split_inclusive(['\n', '\r']).scan(0, |end, line| {
            *end += line.len();
            Some((*end - line.len(), line))
        });
        let mut closest = None;
        for (offset, line) in
            lines.filter(|(_, line)| line.contains(char::is_alphanumeric)).take(TITLE_LINES + 1)
        {
            let rest = &text.as_bytes()[offset..];
            for delimiter in delimiters.clone() {
                let mut head = reader(&rest[..rest.len().min(HEADER_BYTES)], delimiter);
                let Some(Ok(record)) = head.records().next() else { continue };
                let has = |column: &str| {
                    record.iter().any(|cell| cell.trim().trim_matches('"').eq_ignore_ascii_case(column))
                };
                let missing: Vec<_> = required.iter().filter(|column| !has(column)).collect();
                if missing.is_empty() {
                    return Ok(Self { source, offset, reader: reader(rest, delimiter), record });
                }
                if closest.as_ref().is_none_or(|(count, _, _)| missing.len() < *count) {
                    closest = Some((missing.len(), missing[0], offset..offset + line.len()));
                }
            }
        }
        let (column, bytes) = closest.map_or((required[0], 0..0), |(_, column, bytes)| (*column, bytes));
        Err(Problem::new(source.span(bytes), format!("found no header with a `{column}` column")).hint(
            format!(
                "start with a row that names the columns {}, separated by commas, semicolons or tabs",
                required.join(" and ")
            ),
        ))
    }

    /// The next row's cells, without padding. Nothing can be read after an error.
    pub fn row(&mut self) -> Checked<Option<Vec<Node<'_>>>> {
        let text = self.source.text.as_str();
        let mut at;
        loop {
            at = self.offset + self.reader.position().byte() as usize;
            match self.reader.read_record(&mut self.record) {
                Ok(false) => return Ok(None),
                Ok(true) if self.record.as_slice().trim().is_empty() => {}
                Ok(true) => break,
                Err(error) => return Err(Problem::new(self.source.span(at..at), error.to_string())),
            }
        }
        at += text.as_bytes()[at..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();

        // The parser takes any quoting, and would read all the rows after a stray quote as one cell.
        let mut cells = Vec::with_capacity(self.record.len());
        for cell in &self.record {
            let quoted = text.as_bytes().get(at) == Some(&b'"');
            let length = cell.len() + if quoted { cell.matches('"').count() + 2 } else { 0 };
            let span = self.source.span(at..at + length);
            let written = text.get(at..at + length).unwrap_or_default();
            if quoted && !written.trim_end_matches(' ').ends_with('"') {
                return Err(Problem::new(span, "this cell's quote is not closed at its end")
                    .hint("put the whole cell in quotes, and write a quote inside it as `\"\"`"));
            }
            if !quoted && cell.trim_start().starts_with('"') {
                return Err(Problem::new(span, "this cell has a space before its opening quote")
                    .hint("remove the space, which would make the quotes part of the value"));
            }
            cells.push(Node::scalar(cell.trim(), span));
            at += length + 1;
        }
        Ok(Some(cells))
    }
}

fn reader(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}
