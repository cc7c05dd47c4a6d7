//! What the command line prints.

mod manifests;
