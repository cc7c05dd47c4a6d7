//! One thing that is wrong with a user's file, and the list that collects them.

use std::cell::RefCell;

use super::source::Span;
use crate::model::limits::NAME_BYTES;
use crate::model::name::nearest;

pub const PROBLEMS_SHOWN: usize = 20;
const QUOTED_CHARACTERS: usize = 80;

pub type Checked<T> = Result<T, Problem>;

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub span: Option<Span>,
    pub message: String,
    pub hint: Option<String>,
    /// What this clashes with.
    pub earlier: Option<Span>,
}

impl Problem {
    pub fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into(), hint: None, earlier: None }
    }

    pub fn at(self, span: Span) -> Self {
        Self { span: Some(span), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.maybe_hint(Some(hint))
    }

    /// Keeps the hint that it has, if there is no better one.
    pub fn maybe_hint(self, hint: Option<impl Into<String>>) -> Self {
        Self { hint: hint.map(Into::into).or(self.hint), ..self }
    }

    pub fn earlier(self, span: Span) -> Self {
        Self { earlier: Some(span), ..self }
    }
}

/// Holds one problem more than is shown, to tell that there are more. Readers stop once it is full.
#[derive(Default)]
pub struct Problems(RefCell<Vec<Problem>>);

impl Problems {
    pub fn add(&self, problem: Problem) {
        // An alias repeats the problems of its anchor.
        if !self.is_full() && !self.0.borrow().contains(&problem) {
            self.0.borrow_mut().push(problem);
        }
    }

    /// The value, or `None` with the problem noted.
    pub fn keep<T>(&self, checked: Checked<T>) -> Option<T> {
        checked.map_err(|problem| self.add(problem)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().len() > PROBLEMS_SHOWN
    }

    pub fn into_vec(self) -> Vec<Problem> {
        self.0.into_inner()
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(RefCell::new(vec![problem]))
    }
}

pub fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A user's text, as part of a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", shorten(text, QUOTED_CHARACTERS))
}

pub fn size(bytes: usize) -> String {
    if bytes >= 1 << 20 { format!("{} MiB", bytes >> 20) } else { format!("{} KiB", bytes >> 10) }
}

pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    if word.len() > NAME_BYTES {
        return None;
    }
    nearest(word, candidates).map(|near| format!("did you mean {}?", quote(near)))
}
