//! YAML text to trees that remember where each value was written.
//!
//! The trees come straight from the parser's events. Going through serde would turn `007` into a number,
//! and stop at the first problem.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScanError, StrInput};

use super::problem::{Checked, Problem, Problems, quote, size};
use super::source::{Source, Span};
use super::tree::{Entry, Node, Value};
use crate::model::limits::{ALIAS_BYTES_PER_MANIFEST, YAML_DEPTH, YAML_NODES_PER_DOCUMENT};

/// What a node counts for besides its text, so that aliases of empty nodes are bounded too.
const NODE_BYTES: usize = 8;

struct Anchor<'a> {
    node: Node<'a>,
    bytes: usize,
    levels: usize,
}

/// Yields one document at a time, so that only one tree is in memory. A list at the top holds documents.
pub struct Documents<'a> {
    source: &'a Source,
    problems: &'a Problems,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchor<'a>>,
    /// All that was read so far, with aliases written out.
    bytes: usize,
    alias_bytes: usize,
    nodes: usize,
    deepest: usize,
}

impl<'a> Documents<'a> {
    pub fn new(source: &'a Source, problems: &'a Problems) -> Self {
        let options = granit_parser::options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(&source.text, options);
        let anchors = HashMap::new();
        Self { source, problems, parser, anchors, bytes: 0, alias_bytes: 0, nodes: 0, deepest: 0 }
    }

    /// The next document that is not empty. Nothing can be read after an error.
    pub fn read(&mut self) -> Checked<Option<Node<'a>>> {
        let mut at_top = false;
        loop {
            let (event, span) = self.event()?;
            match event {
                Event::StreamEnd { .. } => return Ok(None),
                Event::DocumentStart { .. } => at_top = true,
                Event::SequenceStart { .. } if at_top => at_top = false,
                _ if event.is_node() => {
                    self.nodes = 0;
                    let node = self.node(event, span, 0)?;
                    if !matches!(node.value, Value::Null(_)) {
                        return Ok(Some(node));
                    }
                }
                _ => {}
            }
        }
    }

    fn event(&mut self) -> Checked<(Event<'a>, Span)> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, self.source.span(span.byte_range().unwrap_or_default()))),
            Some(Err(error)) => Err(self.syntax(&error)),
            None => Err(Problem::new(self.source.span(0..0), "this file ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Checked<Node<'a>> {
        self.nodes += 1;
        if self.nodes > YAML_NODES_PER_DOCUMENT {
            let message = format!("this document has more than {YAML_NODES_PER_DOCUMENT} keys and values");
            return Err(Problem::new(span, message).hint("split it into several"));
        }
        if depth > YAML_DEPTH {
            return Err(too_deep(span));
        }
        if let Some(id) = event.alias_id() {
            return self.alias(id, span, depth);
        }
        // Dropping a tag would change the meaning: `run: ! test -f x` would lose its `!`.
        if let Some(tag) = event.tag().filter(|tag| !matches!(tag.core_suffix(), Some("str" | "seq" | "map")))
        {
            let message =
                format!("YAML reads {} as a tag, and tags are not supported", quote(&tag.original()));
            self.problems.add(Problem::new(span, message).hint("put a value that starts with `!` in quotes"));
        }

        let anchor = event.anchor_id();
        let (bytes_before, deepest_before) = (self.bytes, self.deepest);
        self.bytes += NODE_BYTES;
        self.deepest = depth;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.bytes += value.len();
                let bare = style.is_plain() && tag.is_none();
                match &*value {
                    "~" if bare && span.start == span.end => Value::Null("".into()),
                    "" | "~" | "null" | "Null" | "NULL" if bare => Value::Null(value),
                    _ => Value::Text(value),
                }
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    items.push(item);
                }
                Value::List(items.into())
            }
            _ => Value::Map(self.entries(depth)?.into()),
        };
        let node = Node { span, value };
        if let Some(id) = anchor {
            let (bytes, levels) = (self.bytes - bytes_before, self.deepest - depth);
            self.anchors.insert(id, Anchor { node: node.clone(), bytes, levels });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    /// `None` at the end of the list or mapping.
    fn child(&mut self, depth: usize) -> Checked<Option<Node<'a>>> {
        let (event, span) = self.event()?;
        event.is_node().then(|| self.node(event, span, depth + 1)).transpose()
    }

    fn alias(&mut self, id: usize, span: Span, depth: usize) -> Checked<Node<'a>> {
        let Some(anchor) = self.anchors.get(&id) else {
            return Err(Problem::new(span, "this alias stands for something that contains it")
                .hint("move the anchor to a value that ends before the alias"));
        };
        self.bytes += anchor.bytes;
        self.alias_bytes += anchor.bytes;
        self.deepest = self.deepest.max(depth + anchor.levels);
        if self.deepest > YAML_DEPTH {
            return Err(too_deep(span));
        }
        if self.alias_bytes > ALIAS_BYTES_PER_MANIFEST {
            let message = format!("aliases expand to more than {}", size(ALIAS_BYTES_PER_MANIFEST));
            return Err(
                Problem::new(span, message).hint("put what is shared in a task, and name it in each step")
            );
        }
        Ok(Node { span, value: anchor.node.value.clone() })
    }

    fn entries(&mut self, depth: usize) -> Checked<Vec<Entry<'a>>> {
        let mut entries = Vec::new();
        while let Some(key) = self.child(depth)? {
            let Some(mut node) = self.child(depth)? else { break };
            if matches!(&node.value, Value::Null(spelling) if spelling.is_empty()) {
                node.span = key.span;
            }
            match key.value {
                Value::Null(text) | Value::Text(text) => {
                    entries.push(Entry { key: text, key_span: key.span, node })
                }
                Value::List(_) | Value::Map(_) => {
                    return Err(Problem::new(key.span, "a key must be text, not a list or mapping")
                        .hint("put a value that starts with `{` or `[` in quotes"));
                }
            }
        }
        self.check_keys(&entries);
        match entries.iter().position(|entry| entry.key == "<<") {
            Some(index) => merge(&entries.remove(index).node, entries),
            None => Ok(entries),
        }
    }

    fn check_keys(&self, entries: &[Entry<'a>]) {
        let mut sorted: Vec<&Entry> = entries.iter().collect();
        sorted.sort_by(|a, b| a.key.cmp(&b.key));
        for pair in sorted.windows(2).filter(|pair| pair[0].key == pair[1].key) {
            let hint = match &*pair[1].key {
                "kind" => "put a line of `---` between documents",
                _ => "remove one of them, or start the next item with `-` or the next document with `---`",
            };
            let message = format!("{} is already given", quote(&pair[1].key));
            self.problems.add(Problem::new(pair[1].key_span, message).earlier(pair[0].key_span).hint(hint));
        }
    }

    fn syntax(&self, error: &ScanError) -> Problem {
        let text = &self.source.text;
        let at = error.marker().byte_offset().unwrap_or(0);
        let span = self.source.span(at..at + 1);
        let line_start = text.get(..at).and_then(|head| head.rfind(['\n', '\r'])).map_or(0, |end| end + 1);
        let mut indentation = text[line_start..].chars().take_while(|c| matches!(c, ' ' | '\t'));
        let hint = match error.kind() {
            ErrorKind::RecursionLimitExceeded => return too_deep(span),
            ErrorKind::TabNotAllowed
            | ErrorKind::TabInBlockIndentation
            | ErrorKind::TabInIndentation
            | ErrorKind::TabAtBlockScalarStart
            | ErrorKind::TabInPlainScalar => {
                let tab = line_start + indentation.position(|c| c == '\t').unwrap_or(at - line_start);
                return Problem::new(
                    self.source.span(tab..tab + 1),
                    "YAML does not allow a tab as indentation",
                )
                .hint("indent with spaces");
            }
            ErrorKind::UnknownAnchor => {
                "an alias needs its `&anchor` earlier in the same document; put text that starts with `*` in quotes"
            }
            ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => {
                "check the indentation, and put a value that contains `: ` in quotes"
            }
            ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
                "write a backslash as `\\\\`, or use single quotes"
            }
            _ => "check the indentation, quotes and brackets here and just above",
        };
        let through_line = text[line_start..].find(['\n', '\r']).map_or(text.len(), |end| line_start + end);
        Problem::new(span, format!("this is not valid YAML: {}", error.info()))
            .hint(hint)
            .maybe_hint(text[..through_line].lines().rev().take(4).find_map(pasted))
    }
}

/// What a line brought along from a web page or another format. The parser may trip only a few lines on.
fn pasted(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        Some("remove the Markdown fence, the lines that start with ```")
    } else if line.trim_start().starts_with("//") {
        Some("`//` does not start a comment; use `#`")
    } else if line.contains('\u{a0}') {
        Some("replace the no-break space (U+00A0), here or just above, with a plain space")
    } else {
        None
    }
}

/// Adds what `<<` brings in. A mapping's own keys win, and then those of the earlier source.
fn merge<'a>(from: &Node<'a>, mut entries: Vec<Entry<'a>>) -> Checked<Vec<Entry<'a>>> {
    let mut keys: HashSet<Cow<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in from.items() {
        let Value::Map(merged) = &source.value else {
            return Err(Problem::new(source.span, "`<<` takes a mapping, or a list of mappings")
                .hint("write it like `<<: *defaults`"));
        };
        entries.extend(merged.iter().filter(|entry| keys.insert(entry.key.clone())).cloned());
    }
    Ok(entries)
}

fn too_deep(span: Span) -> Problem {
    Problem::new(span, format!("lists and mappings are nested more than {YAML_DEPTH} deep"))
        .hint("no field needs that; look for brackets that are not closed")
}
