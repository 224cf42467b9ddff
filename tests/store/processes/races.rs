//! Many processes at once, with locks that work, that do nothing and that fail.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use resview::dataset::Cache;
use resview::{Dataset, Writer};

use super::trace::calls_of;
use super::{act_if_child, assert_success, child, injecting, start};
use crate::common::scratch;
use crate::rows::{append, assert_holds, batch, files_in, hidden_in, replace, scanned};

const IDLE_LOCKS: &str = "inject=flock:retval=0";

/// What locks do, and the words that run a child so.
fn kinds_of_locks() -> [(&'static str, Vec<&'static str>); 3] {
    [("work", vec![]), ("do nothing", injecting(&[IDLE_LOCKS])), ("fail", injecting(&["inject=flock:error=ENOLCK"]))]
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "the other processes never got there");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Leaves a mark, and waits until `count` processes have.
fn meet(place: &Path, count: usize) {
    fs::create_dir_all(place).unwrap();
    fs::write(place.join(std::process::id().to_string()), "").unwrap();
    wait_until(|| files_in(place).len() >= count);
}

fn race(wrapper: &[&str], roles: impl Iterator<Item = String>, directory: &Path) {
    let children: Vec<_> = roles.map(|role| start(&mut child(wrapper, &role, directory))).collect();
    children.into_iter().for_each(|child| assert_success(&child.wait_with_output().unwrap()));
}

#[test]
fn sixteen_builders_leave_one_valid_cache() {
    act_if_child(|builders, root| {
        meet(&root.join("started"), 16);
        let build = |writer: &mut Writer| {
            meet(&root.join("built"), builders.parse().unwrap());
            thread::sleep(Duration::from_millis(100));
            writer.write(&batch(0..5000))
        };
        let (dataset, _) = Cache::new(root.join("cache/data.resv")).open_or_build(build)?;
        assert_eq!(scanned(&dataset)?, Vec::from_iter(0..5000));
        Ok(())
    });
    for (locks, wrapper) in kinds_of_locks() {
        let (root, builders) = (scratch(), if locks == "work" { 1 } else { 16 });
        race(&wrapper, (0..16).map(|_| builders.to_string()), root.path());
        let path = root.path().join("cache/data.resv");
        assert_eq!(files_in(&root.path().join("built")).len(), builders, "locks {locks}");
        assert_eq!(files_in(&root.path().join("cache")), std::slice::from_ref(&path), "locks {locks}");
        assert_eq!(Cache::new(&path).stale().unwrap(), None);
        assert_holds(&path, 0..5000);
    }
}

#[test]
fn racing_appends_all_land_once() {
    act_if_child(|first, root| {
        let first: u64 = first.parse().unwrap();
        meet(&root.join("started"), 6);
        (first..first + 10).try_for_each(|row| append(&root.join("data"), row..row + 1).map(drop))
    });
    // As on NFS, a name is then claimed with a link.
    let linking =
        ("do nothing, and no rename spares its target", injecting(&[IDLE_LOCKS, "inject=renameat2:error=EINVAL"]));
    for (locks, wrapper) in kinds_of_locks().into_iter().chain([linking]) {
        let root = scratch();
        race(&wrapper, (0..6).map(|process| (process * 10).to_string()), root.path());
        let dataset = Dataset::open(root.path().join("data")).unwrap();
        dataset.verify().unwrap();
        let mut numbers = scanned(&dataset).unwrap();
        // Stable, so each process's rows must already be in order.
        numbers.sort_by_key(|number| number / 10);
        assert_eq!(numbers, Vec::from_iter(0..60), "locks {locks}");
        assert_eq!(hidden_in(root.path()), [] as [PathBuf; 0]);
    }
}

/// A commit without a working lock is held up just before, or just after, it claims its number. Meanwhile so many
/// others land that the manifest of that number is removed again.
#[test]
fn a_commit_that_falls_far_behind_still_lands_once() {
    act_if_child(|role, root| {
        fs::write(root.join("process"), std::process::id().to_string())?;
        let change = if role == "append" { append } else { replace };
        change(&root.join("data"), 100..101).map(drop)
    });
    for (role, has_claimed) in [("append", false), ("append", true), ("replace", false), ("replace", true)] {
        let [rehearsal, root] = [scratch(), scratch()];
        let (data, manifests) = (root.path().join("data"), root.path().join("data/manifests"));
        [&rehearsal.path().join("data"), &data].iter().for_each(|path| _ = append(path, 0..1).unwrap());
        let calls = calls_of(role, rehearsal.path());
        let syncs: Vec<_> = calls.iter().filter(|call| call.name == "fsync").collect();
        let stop = format!("inject=fsync:signal=STOP:when={}", syncs[syncs.len() - 2 + usize::from(has_claimed)].nth);
        let mut slow = start(&mut child(&injecting(&[IDLE_LOCKS, &stop]), role, root.path()));
        let second = manifests.join(format!("{:020}.manifest", 2));
        let is_staged = |path: &std::path::PathBuf| path.to_string_lossy().contains(".manifest.");
        wait_until(|| if has_claimed { second.exists() } else { hidden_in(&manifests).iter().any(is_staged) });
        (1..25).for_each(|row| _ = append(&data, row..row + 1).unwrap());
        // A replacement stays, to tell a vacuum its time.
        assert_eq!(second.exists(), role == "replace" && has_claimed);

        let process = fs::read_to_string(root.path().join("process")).unwrap();
        while slow.try_wait().unwrap().is_none() {
            Command::new("sh").args(["-c", "kill -CONT $0", &process]).output().unwrap();
            thread::sleep(Duration::from_millis(50));
        }
        assert_success(&slow.wait_with_output().unwrap());
        let expected: Vec<u64> = match (role, has_claimed) {
            ("append", false) => (0..25).chain([100]).collect(),
            ("append", true) => [0, 100].into_iter().chain(1..25).collect(),
            (_, false) => vec![100],
            (_, true) => [100].into_iter().chain(1..25).collect(),
        };
        assert_eq!(scanned(&Dataset::open(&data).unwrap()).unwrap(), expected, "{role}");
    }
}
