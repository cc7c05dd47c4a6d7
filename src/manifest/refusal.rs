//! Problems as a person reads them: the place, the line with a marker, and what to do.

use std::fmt::{self, Write};

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteError, MietteSpanContents, SourceCode,
    SourceSpan, SpanContents,
};

use super::problem::{PROBLEMS_SHOWN, Problem, Problems, shorten};
use super::source::{Source, Span};

const MESSAGE_CHARACTERS: usize = 1000;
/// How much of a long line is shown before the marker, under it, and after it.
const EXCERPT_CHARACTERS: usize = 80;

/// Why a manifest was refused. It holds only text that is safe to print.
#[derive(Debug)]
pub struct Refusal {
    reports: Vec<Report>,
    more: bool,
}

impl Refusal {
    pub(super) fn new(problems: impl Into<Problems>, sources: &[Source]) -> Self {
        let mut problems = problems.into().into_vec();
        let more = problems.len() > PROBLEMS_SHOWN;
        problems.truncate(PROBLEMS_SHOWN);
        problems.sort_by_key(|problem| problem.span);
        Self { reports: problems.iter().map(|problem| Report::new(problem, sources)).collect(), more }
    }

    /// Every problem, ending in a newline.
    pub fn render(&self, colour: bool) -> String {
        let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(0);
        let mut text = String::new();
        for report in &self.reports {
            if !text.is_empty() {
                text.push('\n');
            }
            handler.render_report(&mut text, report).expect("a string takes any text");
        }
        if self.more {
            let _ = writeln!(text, "\n  Only the first {PROBLEMS_SHOWN} problems are shown.");
        }
        text
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.render(false).trim_end())
    }
}

impl std::error::Error for Refusal {}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Report {
    message: String,
    hint: Option<String>,
    excerpt: Option<Excerpt>,
}

impl Report {
    fn new(problem: &Problem, sources: &[Source]) -> Self {
        let safe = |text: &str| printable(&shorten(text, MESSAGE_CHARACTERS));
        let mut message = safe(&problem.message);
        let excerpt = problem.span.map(|span| Excerpt::new(span, sources));
        if let Some(excerpt) = &excerpt {
            message = format!("{}: {message}", excerpt.place);
        }
        if let Some(earlier) = problem.earlier {
            message = format!("{message} at {}", Excerpt::new(earlier, sources).place);
        }
        Self { message, hint: problem.hint.as_deref().map(safe), excerpt }
    }
}

impl miette::Diagnostic for Report {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(self.hint.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.excerpt.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.excerpt.as_ref()?.marker))))
    }
}

/// The part of one line that surrounds a span.
#[derive(Debug)]
struct Excerpt {
    /// `file:line:column`
    place: String,
    lines_above: usize,
    text: String,
    marker: SourceSpan,
}

impl Excerpt {
    fn new(span: Span, sources: &[Source]) -> Self {
        let source = &sources[span.source as usize];
        let text = source.text.as_str();
        // What is missing at the end of a file is shown on its last line, not on the empty one below.
        let start = (span.start as usize).min(text.trim_end_matches(['\n', '\r']).len());
        let start = (0..=start).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
        let (head, tail) = text.split_at(start);
        let lines_above = head.matches(['\n', '\r']).count() - head.matches("\r\n").count();
        let before = head.rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = tail.split(['\n', '\r']).next().unwrap_or_default();
        let length = (span.end - span.start) as usize;
        let (marked, after) =
            rest.split_at((length..rest.len()).find(|at| rest.is_char_boundary(*at)).unwrap_or(rest.len()));

        let column = before.chars().count() + 1;
        let place = printable(&format!("{}:{}:{column}", source.path.display(), lines_above + 1));
        let before = match before.char_indices().nth_back(EXCERPT_CHARACTERS) {
            Some((cut, _)) => format!("…{}", printable(&before[cut..])),
            None => printable(before),
        };
        let [marked, after] = [marked, after].map(|part| printable(&shorten(part, EXCERPT_CHARACTERS)));
        // A marker needs a character to stand under.
        let marked = if marked.is_empty() && after.is_empty() { " ".to_owned() } else { marked };
        let marker = (before.len(), marked.len()).into();
        Self { place, lines_above, text: before + &marked + &after, marker }
    }
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        _span: &SourceSpan,
        _lines_before: usize,
        _lines_after: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let whole = (0, self.text.len()).into();
        Ok(Box::new(MietteSpanContents::new(self.text.as_bytes(), whole, self.lines_above, 0, 1)))
    }
}

/// Spells out what a terminal would obey or hide: controls, marks of direction, and invisible spaces.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let hidden = matches!(c, '\u{a0}' | '\u{feff}' | '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2065}');
        if crate::model::text::is_control(c) || hidden {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}
