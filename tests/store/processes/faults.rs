//! A kill, a full disk and a cancellation at every call that changes the disk.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::LazyLock;
use std::time::Duration;

use resview::dataset::{VacuumOptions, vacuum};

use super::scenarios::{PROGRESS, SCENARIOS, Scenario, act, twin_of};
use super::trace::{Call, calls_of};
use super::{FAILED, act_if_child, child, injecting, message, run};
use crate::rows::{files_in, hidden_in};

fn is_mark(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "committed")
}

/// Runs each scenario once for each of its calls, with `fault` injected there, and checks what is left.
fn at_every_call(fault: &str, check: impl Fn(&Scenario, &Call, &Output, (&Path, &Path))) {
    for scenario in &SCENARIOS {
        let original = scenario.prepared();
        let mut calls = calls_of(scenario.name, twin_of(original.path()).path());
        calls.retain(|call| call.name != "openat" || call.creates);
        for kind in ["openat", "write", "fsync", "rename"] {
            assert!(calls.iter().any(|call| call.name.starts_with(kind)), "{} makes no {kind}", scenario.name);
        }
        for call in &calls {
            println!("{}: {} number {} on {:?}", scenario.name, call.name, call.nth, call.paths);
            let (root, injection) =
                (twin_of(original.path()), format!("inject={}:{fault}:when={}", call.name, call.nth));
            let output = run(&mut child(&injecting(&[&injection]), scenario.name, root.path()));
            check(scenario, call, &output, (original.path(), root.path()));
        }
    }
}

#[test]
fn a_kill_leaves_the_old_or_the_new_and_blocks_nothing() {
    act_if_child(act);
    at_every_call("signal=KILL", |scenario, _, output, (_, root)| {
        assert_eq!(output.status.signal(), Some(9), "{}", message(output));
        let was_published = scenario.is_new(root).unwrap();
        if !was_published || scenario.name.contains("build") {
            act(scenario.name, root).unwrap();
        }
        // A build clears up after the one before it.
        if !scenario.name.contains("build") || was_published {
            vacuum(root.join("data"), &VacuumOptions::new()).unwrap();
        }
        assert_eq!(hidden_in(root), [] as [PathBuf; 0]);
        vacuum(root.join("data"), &VacuumOptions::new().grace(Duration::ZERO)).unwrap();
        let stored = files_in(root).iter().filter(|file| !is_mark(file)).count();
        let needed = match scenario.name {
            "append" => 51 + 2,
            _ if root.join("data").is_dir() => 2,
            _ => 1,
        };
        assert_eq!((scenario.is_new(root), stored), (Ok(true), needed));
    });
}

#[test]
fn a_cancellation_before_the_rename_publishes_nothing() {
    extern "C" fn cancel(_signal: i32) {
        PROGRESS.cancel();
    }
    act_if_child(|role, directory| {
        LazyLock::force(&PROGRESS);
        // SAFETY: with the static made, the handler only loads and stores atomics.
        unsafe { libc::signal(libc::SIGUSR1, cancel as *const () as libc::sighandler_t) };
        act(role, directory)
    });
    at_every_call("signal=USR1", |scenario, call, output, (_, root)| {
        assert_eq!((scenario.is_new(root), output.status.success()), (Ok(!call.is_early), !call.is_early));
        assert_eq!(message(output).ends_with("cancelled"), call.is_early, "{}", message(output));
        assert_eq!(hidden_in(root), [] as [PathBuf; 0]);
    });
}

#[test]
fn a_full_disk_is_an_error_that_leaves_nothing_behind() {
    act_if_child(act);
    at_every_call("error=ENOSPC", |scenario, call, output, (original, root)| {
        let (is_new, message) = (scenario.is_new(root).unwrap(), message(output));
        if output.status.success() {
            // Only locking, marking and tidying may fail unnoticed.
            let is_lock = call.paths[0].to_string_lossy().ends_with("resv-lock");
            return assert!(is_new && (is_lock || is_mark(&call.paths[0]) || call.name.starts_with("unlink")));
        }
        assert_eq!(output.status.code(), Some(FAILED), "{message}");
        assert!(message.contains("No space left") && message.starts_with(root.to_str().unwrap()), "{message}");
        assert_eq!(hidden_in(root), [] as [PathBuf; 0]);
        if is_new {
            return assert!(message.contains("may not survive") || scenario.name.contains("vacuum"), "{message}");
        }
        // The parts of a failed commit stay, so that it can be repeated.
        let extra = files_in(root).len() - files_in(original).len();
        assert!(extra <= usize::from(scenario.name.contains("replace")), "{:?}", files_in(root));
        act(scenario.name, root).unwrap();
        assert_eq!(scenario.is_new(root), Ok(true));
    });
}
