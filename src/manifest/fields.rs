//! A mapping read as the fields of one thing.

use super::problem::{Checked, Problem, Problems, did_you_mean, quote};
use super::shape::{Field, Shape};
use super::source::Span;
use super::tree::{Entry, Node, Value};

/// Each getter notes what is wrong with its field, and then returns `None`.
pub struct Fields<'a> {
    pub problems: &'a Problems,
    span: Span,
    what: &'static str,
    rivals: &'static [&'static str],
    entries: &'a [Entry<'a>],
    /// Some key was refused, which may well be the one that is missing.
    misspelt: bool,
}

impl<'a> Fields<'a> {
    pub fn new(node: &'a Node<'a>, shape: &Shape, problems: &'a Problems) -> Checked<Self> {
        let known = || shape.names();
        let listed = || format!("{} has {}", shape.what, known().collect::<Vec<_>>().join(", "));
        let entries = node.entries().map_err(|problem| problem.hint(listed()))?;
        let mut misspelt = false;
        for Entry { key, key_span, node } in entries.iter().take_while(|_| !problems.is_full()) {
            let field = shape.all().find(|field| field.name == key);
            let problem = if field.is_none() {
                let hint = match key.split_once(':') {
                    Some(_) => "put a space after the colon".to_owned(),
                    None => did_you_mean(key, known()).unwrap_or_else(listed),
                };
                Problem::new(*key_span, format!("{} has no field {}", shape.what, quote(key))).hint(hint)
            } else if matches!(&node.value, Value::Null(spelling) if spelling.is_empty())
                && !field.is_some_and(Field::may_be_blank)
            {
                Problem::new(*key_span, format!("`{key}` has no value"))
                    .hint("give it one, or remove it; what belongs to it must be indented further")
            } else {
                continue;
            };
            misspelt = true;
            problems.add(problem);
        }
        Ok(Self { problems, span: node.span, what: shape.what, rivals: shape.rivals, entries, misspelt })
    }

    /// A field that is `null` is absent.
    pub fn entry(&self, key: &str) -> Option<&'a Entry<'a>> {
        self.entries.iter().find(|entry| entry.key == key && !matches!(entry.node.value, Value::Null(_)))
    }

    pub fn node(&self, key: &str) -> Option<&'a Node<'a>> {
        self.entry(key).map(|entry| &entry.node)
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node<'a>) -> Checked<T>) -> Option<T> {
        self.problems.keep(read(self.node(key)?))
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(&'a Node<'a>) -> Checked<T>) -> Option<T> {
        if self.entry(key).is_none() {
            self.missing(&format!("`{key}`"));
        }
        self.get(key, read)
    }

    /// The items of a list; or a single value, which stands for a list of one.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &'a Node<'a>> + use<'a> {
        let problems = self.problems;
        self.node(key).map_or(&[][..], Node::items).iter().take_while(move |_| !problems.is_full())
    }

    pub fn list<T>(&self, key: &str, mut read: impl FnMut(&'a Node<'a>) -> Checked<T>) -> Vec<T> {
        self.items(key).filter_map(|item| self.problems.keep(read(item))).collect()
    }

    pub fn nested(&self, key: &str, shape: &Shape) -> Option<Self> {
        self.get(key, |node| Self::new(node, shape, self.problems))
    }

    /// Refuses more than one of the shape's rivals, and tells whether there is any.
    pub fn at_most_one_rival(&self) -> bool {
        let mut given = self.rivals.iter().filter_map(|key| self.entry(key));
        let Some(first) = given.next() else { return false };
        if let Some(second) = given.next() {
            let message = format!("{} cannot have both `{}` and `{}`", self.what, first.key, second.key);
            self.problems
                .add(Problem::new(first.key_span.max(second.key_span), message).hint("keep one of them"));
        }
        true
    }

    pub fn missing(&self, wanted: &str) {
        if !self.misspelt {
            let span = self.entries.first().map_or(self.span, |entry| entry.key_span);
            self.problems
                .add(Problem::new(span, format!("{} needs {wanted}", self.what)).hint("add it here"));
        }
    }

    /// Refuses the field, if it is given.
    pub fn forbid(&self, key: &str, reason: &str, hint: &str) {
        if let Some(entry) = self.entry(key) {
            self.problems.add(Problem::new(entry.key_span, format!("`{key}` {reason}")).hint(hint));
        }
    }
}
