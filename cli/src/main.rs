//! The `resview` command.

fn main() {}
