//! What can be checked without an agent: messages, formats, and the shape of the code.

mod golden;
mod imports;
mod manifests;
