//! Tests that run this binary again as a child: under `strace`, which fails or kills it at real system calls, under
//! limits, or many times at once.

mod faults;
mod limits;
// Elsewhere a plain rename is a `renameat2` too.
#[cfg(target_arch = "x86_64")]
mod no_links;
mod permissions;
mod power_loss;
mod races;
mod scenarios;
mod soak;
mod trace;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

const ROLE: &str = "RESVIEW_TEST_ROLE";
const DIRECTORY: &str = "RESVIEW_TEST_DIRECTORY";

/// The exit status of a child whose work returned an error, which it prints.
const FAILED: i32 = 3;

/// The words that run a child under `strace`, each of `expressions` after an `-e`.
///
/// It follows the main thread only, so that it counts the same calls in every run. The test harness stays on that
/// thread if it cannot start another.
fn strace<'a>(log: &'a str, expressions: &[&'a str]) -> Vec<&'a str> {
    let start = ["strace", "-o", log, "-y", "-xx", "-s", "9999999", "-e", "inject=clone,clone3:error=EAGAIN:when=1"];
    start.into_iter().chain(expressions.iter().flat_map(|expression| ["-e", expression])).collect()
}

/// The words that run a child with these injections.
fn injecting<'a>(injections: &[&'a str]) -> Vec<&'a str> {
    strace("/dev/null", &[injections, &["status=none"]].concat())
}

/// Runs the calling test again, after the words of `wrapper`, where [`act_if_child`] gives it `role`.
fn child(wrapper: &[&str], role: &str, directory: &Path) -> Command {
    let words = wrapper.iter().map(PathBuf::from).chain([std::env::current_exe().unwrap()]).collect::<Vec<_>>();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args([test_name(), "--exact".into(), "--include-ignored".into()]);
    command.args(["--nocapture", "--test-threads=1"]).env(ROLE, role).env(DIRECTORY, directory);
    // LeakSanitizer cannot run under a tracer.
    command.env("ASAN_OPTIONS", "detect_leaks=0:allocator_may_return_null=1");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

/// The harness names a test's thread after it.
fn test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}

/// Starts each test that has children. In a child it runs `act` with the role and the directory, and exits.
fn act_if_child(act: impl FnOnce(&str, &Path) -> resview::Result<()>) {
    let (Ok(role), Some(directory)) = (std::env::var(ROLE), std::env::var_os(DIRECTORY)) else { return };
    let outcome = act(&role, Path::new(&directory));
    eprint!("{}", outcome.as_ref().map_or_else(ToString::to_string, |()| DONE.to_owned()));
    std::process::exit(if outcome.is_ok() { 0 } else { FAILED });
}

/// Tells a child that did its work from one that found no test to run.
const DONE: &str = "[done]";

fn start(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("this test needs {:?}: {error}", command.get_program()))
}

fn run(command: &mut Command) -> Output {
    start(command).wait_with_output().unwrap()
}

fn message(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn assert_success(output: &Output) {
    assert!(output.status.success() && message(output).contains(DONE), "{}: {}", output.status, message(output));
}
