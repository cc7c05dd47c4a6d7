//! Takes secrets out of what a job prints or reports, however its writes are cut.

use std::borrow::Cow;

use memchr::{memchr_iter, memmem};

use crate::model::job::JobSecret;

const MARK: &[u8] = b"***";
/// One line of a longer value is masked on its own from this length. A `}` is no secret.
const SHORTEST_LINE_BYTES: usize = 8;

#[derive(Default)]
pub struct Mask {
    patterns: Vec<Vec<u8>>,
    /// The end of the output so far, which may turn out to be the start of a secret.
    held: Vec<u8>,
    /// How much of that belongs to a secret whose mark has been written.
    covered_bytes: usize,
}

/// The value, and what becomes of it by accident: in an unquoted `echo`, in JSON, or a line at a time.
fn forms(value: &str) -> impl Iterator<Item = String> {
    let (words, json) =
        (Vec::from_iter(value.split_whitespace()), serde_json::Value::from(value).to_string());
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE_BYTES);
    let whole = [value.trim().to_owned(), words.join(" "), json[1..json.len() - 1].to_owned()];
    whole.into_iter().chain(lines.map(str::to_owned)).filter(|form| !form.is_empty())
}

/// Where the longest end of the text begins that more text could make into the pattern.
fn unfinished(text: &[u8], pattern: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(pattern.len() - 1);
    memchr_iter(pattern[0], &text[from..]).map(|at| from + at).find(|at| pattern.starts_with(&text[*at..]))
}

impl Mask {
    pub fn new(secrets: &[JobSecret]) -> Self {
        let values = secrets.iter().filter_map(|secret| secret.value.as_ref());
        let mut patterns: Vec<_> = values.flat_map(|it| forms(it.reveal())).map(String::into_bytes).collect();
        patterns.sort_unstable();
        patterns.dedup();
        Self { patterns, ..Self::default() }
    }

    /// Takes more output, and returns what is safe to keep by now.
    pub fn pass<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.patterns.is_empty() {
            return bytes.into();
        }
        self.held.extend(bytes);
        let doubtful = self.patterns.iter().filter_map(|pattern| unfinished(&self.held, pattern));
        self.release(doubtful.min().unwrap_or(self.held.len())).into()
    }

    /// What was held back, once no more output can come.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    pub fn bytes(&self, whole: &[u8]) -> Vec<u8> {
        self.cover(whole, 0, whole.len()).0
    }

    pub fn text(&self, whole: &str) -> String {
        String::from_utf8_lossy(&self.bytes(whole.as_bytes())).into_owned()
    }

    fn release(&mut self, settled: usize) -> Vec<u8> {
        let (masked, reached) = self.cover(&self.held, self.covered_bytes, settled);
        self.held.drain(..settled);
        self.covered_bytes = reached - settled;
        masked
    }

    /// The text from `at` to `end`, masked, and how far that reaches. Secrets that overlap share one mark.
    fn cover(&self, text: &[u8], mut at: usize, end: usize) -> (Vec<u8>, usize) {
        let mut found = Vec::new();
        for pattern in &self.patterns {
            let (finder, mut from) = (memmem::Finder::new(pattern), 0);
            while let Some(start) = finder.find(&text[from..]).map(|it| from + it).filter(|it| *it < end) {
                found.push((start, start + pattern.len()));
                from = start + 1;
            }
        }
        found.sort_unstable();
        let mut masked = Vec::new();
        for (start, stop) in found {
            if start >= at {
                masked.extend([&text[at..start], MARK].concat());
            }
            at = at.max(stop);
        }
        masked.extend(&text[at.min(end)..end]);
        (masked, at.max(end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::name::Name;

    fn mask(values: &[String]) -> Mask {
        let secret = |value: &String| JobSecret {
            name: Name::fixed("s"),
            value: value.clone().try_into().ok(),
            given: true,
        };
        Mask::new(&values.iter().map(secret).collect::<Vec<_>>())
    }

    proptest! {
        #[test]
        fn just_the_secrets_go_however_the_output_is_cut(
            values in prop::collection::vec("[ab]{1,6}", 1..4),
            printed in "[abc]{0,60}",
            piece in 1..9_usize,
        ) {
            let mut mask = mask(&values);
            let mut kept: Vec<u8> = printed.as_bytes().chunks(piece).flat_map(|it| mask.pass(it).into_owned()).collect();
            kept.extend(mask.finish());
            let kept = String::from_utf8(kept).unwrap();
            prop_assert_eq!(&kept, &mask.text(&printed));

            let is_secret = |at: usize| {
                (0..=at).any(|start| values.iter().any(|it| start + it.len() > at && printed[start..].starts_with(it)))
            };
            let rest: String = printed.char_indices().filter(|(at, _)| !is_secret(*at)).map(|(_, it)| it).collect();
            prop_assert_eq!(kept.replace("***", ""), rest);
        }
    }

    #[test]
    fn a_value_is_known_in_json_in_an_unquoted_echo_and_line_by_line() {
        let mask = mask(&["{\n  \"key\":  \"0123456789\"\n}\n".to_owned()]);
        assert_eq!(mask.text(r#""{\n  \"key\":  \"0123456789\"\n}\n""#), "\"***\"");
        assert_eq!(mask.text(r#"{ "key": "0123456789" }"#), "***");
        assert_eq!(mask.text("1: {\r\n2: \"key\":  \"0123456789\"\r\n3: }"), "1: {\r\n2: ***\r\n3: }");
    }
}
