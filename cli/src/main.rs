//! The `resview` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    resview_cli::run(std::env::args_os()).into()
}
