//! The journal, and sled above it.
