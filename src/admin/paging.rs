//! A part of a long list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::limits::ITEMS_PER_PAGE;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// In the whole list.
    pub total: usize,
    /// The `offset` of the next page, if there is one.
    pub next: Option<usize>,
}

impl Window {
    pub fn of<T>(self, all: impl IntoIterator<Item = T>) -> Page<T> {
        let (end, mut total) = (self.offset.saturating_add(self.limit.min(ITEMS_PER_PAGE)), 0);
        let within = |_: &T| {
            total += 1;
            self.offset < total && total <= end
        };
        let items = all.into_iter().filter(within).collect();
        Page { items, total, next: (end < total).then_some(end) }
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(change).collect(), total: self.total, next: self.next }
    }
}

/// Whether the name holds what was searched for, in any case.
pub fn fits(name: &str, search: Option<&str>) -> bool {
    let (name, search) = (name.as_bytes(), search.unwrap_or_default().as_bytes());
    search.is_empty() || name.windows(search.len()).any(|part| part.eq_ignore_ascii_case(search))
}
