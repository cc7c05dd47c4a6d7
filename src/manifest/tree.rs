//! Values as they were typed, each with the place where it was written.

use std::borrow::Cow;
use std::rc::Rc;

use super::problem::{Checked, Problem, quote};
use super::source::Span;

#[derive(Clone)]
pub struct Node<'a> {
    /// A scalar whole; a list or mapping by its start.
    pub span: Span,
    pub value: Value<'a>,
}

#[derive(Clone)]
pub enum Value<'a> {
    /// With its spelling: `null`, `~`, or nothing at all.
    Null(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[Entry<'a>]>),
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub key_span: Span,
    pub node: Node<'a>,
}

impl Entry<'_> {
    pub fn key_node(&self) -> Node<'_> {
        Node::scalar(&self.key, self.key_span)
    }
}

impl<'a> Node<'a> {
    pub fn scalar(text: &'a str, span: Span) -> Self {
        Self { span, value: Value::Text(text.into()) }
    }

    /// A list's items. Any other value stands for a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            Value::Null(_) => &[],
            Value::Text(_) | Value::Map(_) => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Checked<&[Entry<'a>]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.expected("a mapping").hint("write `key: value`, with a space after the colon")),
        }
    }

    pub fn text(&self) -> Checked<&str> {
        match &self.value {
            Value::Text(text) if text.contains('\0') => {
                Err(Problem::new(self.span, "a value cannot contain a NUL byte").hint("remove the `\\0`"))
            }
            Value::Text(text) => Ok(text),
            Value::Null(_) => {
                Err(self.expected("text").hint("give it a value; in quotes, `\"\"` and `\"null\"` are text"))
            }
            Value::List(_) | Value::Map(_) => Err(self
                .expected("text")
                .hint("put text in quotes if it starts with `[` or `{`, or contains `: `")),
        }
    }

    pub fn expected(&self, what: &str) -> Problem {
        let found = match &self.value {
            Value::Null(_) => "no value".to_owned(),
            Value::Text(text) => quote(text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        Problem::new(self.span, format!("expected {what}, found {found}"))
    }
}
