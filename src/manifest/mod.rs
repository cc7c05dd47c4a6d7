//! YAML and CSV in, checked definitions out.
