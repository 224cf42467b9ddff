//! The `resview` command.
