//! Sharing memory with other crates' types.
