//! What can be checked without an agent: messages, formats, and the shape of the code.

mod fuzz;
mod golden;
mod help;
mod imports;
mod manifests;
mod manual;
mod schema;

use std::path::{Path, PathBuf};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
