//! How the tables of fields are written. The reader, the JSON Schema and the printer all follow them.

/// The fields that one thing has.
pub struct Shape {
    /// With its article: "a step".
    pub what: &'static str,
    pub fields: &'static [&'static [Field]],
    /// It must have at least one field of each list.
    pub needs: &'static [&'static [&'static str]],
    /// It may have at most one of these.
    pub rivals: &'static [&'static str],
}

impl Shape {
    pub const fn new(what: &'static str, fields: &'static [&'static [Field]]) -> Self {
        Self { what, fields, needs: &[], rivals: &[] }
    }

    pub const fn needs(self, needs: &'static [&'static [&'static str]]) -> Self {
        Self { needs, ..self }
    }

    pub const fn rivals(self, rivals: &'static [&'static str]) -> Self {
        Self { rivals, ..self }
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.fields.iter().copied().flatten()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.all().map(|field| field.name)
    }
}

pub struct Field {
    pub name: &'static str,
    pub form: Form,
    /// What an editor shows.
    pub about: &'static str,
}

impl Field {
    /// Whether `key:` with nothing after it plainly means none. For the rest, such as `select` or `approval`, it is
    /// more likely a slip, and reading it as absent would run something unintended.
    pub fn may_be_blank(&self) -> bool {
        ["description", "env", "files", "members", "needs", "needs_all", "params", "properties"]
            .contains(&self.name)
    }
}

/// What a field's value looks like.
#[derive(Clone, Copy)]
pub enum Form {
    Text,
    Name,
    Flag,
    /// A whole number within these bounds.
    Whole(u32, u32),
    Number,
    Duration,
    Cron,
    Share,
    /// `NAME:VERSION`.
    Artifact,
    Command,
    Selector,
    /// Names with text values.
    Values,
    Environment,
    /// As `Values`, but a name may have none.
    Declarations,
    Choice(&'static dyn Words),
    /// A list, or one item that stands for a list of one.
    List(&'static Form),
    /// Always a list, and never an empty one.
    Sequence(&'static Shape),
    Nested(&'static Shape),
    /// Text is short for the field that it needs.
    TextOr(&'static Shape),
}

/// The words of a table that `value::choice` takes.
pub trait Words {
    fn words(&self) -> Vec<&'static str>;
}

impl<T> Words for &[(&'static str, T)] {
    fn words(&self) -> Vec<&'static str> {
        self.iter().map(|(word, _)| *word).collect()
    }
}

/// A table with a line for each field: its name, its form, and what it means.
macro_rules! fields {
    ($($name:tt: $form:expr, $about:literal;)*) => {
        &[$($crate::manifest::shape::Field { name: stringify!($name), form: $form, about: $about }),*]
    };
}
pub(super) use fields;
