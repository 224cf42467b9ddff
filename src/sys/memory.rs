//! How much memory this process may use, on Linux.
//!
//! A limit can stand on the process's own control group or on any above it: Slurm and systemd set theirs several levels
//! up. `/proc/self/cgroup` names the group within each hierarchy, and `/proc/self/mountinfo` says which part of that
//! hierarchy is visible where.

use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The machine's RAM, or the lowest limit of this process's control groups if that is lower.
pub(crate) fn memory_bytes() -> u64 {
    static BYTES: AtomicU64 = AtomicU64::new(0);
    if BYTES.load(Relaxed) == 0 {
        let read = |path: &Path| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned());
        BYTES.store(physical_bytes().min(lowest_limit(read).unwrap_or(u64::MAX)), Relaxed);
    }
    BYTES.load(Relaxed)
}

/// What the machine could give without swapping, by the kernel's estimate. The page cache counts as free.
pub(crate) fn available_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64).saturating_mul(1024)
}

fn physical_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let ask = |name| unsafe { libc::sysconf(name) }.max(0) as u64;
    ask(libc::_SC_PHYS_PAGES) * ask(libc::_SC_PAGESIZE)
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

impl Version {
    /// The files that state a limit, each with the words before the number.
    fn limit_files(self) -> [(&'static str, &'static str); 2] {
        match self {
            // The second also counts the groups above the mounted part.
            Self::One => [("memory.limit_in_bytes", ""), ("memory.stat", "hierarchical_memory_limit ")],
            // Above `memory.high` the kernel takes the page cache back.
            Self::Two => [("memory.max", ""), ("memory.high", "")],
        }
    }
}

/// The part of a hierarchy below `root`, visible at `point`.
struct Mount {
    version: Version,
    root: PathBuf,
    point: PathBuf,
}

/// `read` gives a file's text, if it exists.
fn lowest_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let limit_of = |mount: Mount| {
        let own = directory_of(own_group(&groups, mount.version)?, &mount);
        let visible = own.ancestors().take_while(|directory| directory.starts_with(&mount.point));
        let files = visible.flat_map(|directory| mount.version.limit_files().map(|file| (directory, file)));
        files.filter_map(|(directory, (name, key))| number_after(key, &read(&directory.join(name))?)).min()
    };
    mounts.lines().filter_map(memory_mount).filter_map(limit_of).min()
}

/// From lines of `number:controllers:path`. Version 2 lists no controllers.
fn own_group(groups: &str, version: Version) -> Option<&Path> {
    groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_wanted = if version == Version::Two { controllers.is_empty() } else { lists_memory(controllers) };
        is_wanted.then_some(Path::new(path))
    })
}

/// From a line of `id parent device root point options... - type source options`.
fn memory_mount(line: &str) -> Option<Mount> {
    let (place, file_system) = line.split_once(" - ")?;
    let version = match file_system.split(' ').next()? {
        "cgroup2" => Version::Two,
        "cgroup" if lists_memory(file_system.rsplit(' ').next()?) => Version::One,
        _ => return None,
    };
    let mut paths = place.split(' ').skip(3).map(unescaped);
    Some(Mount { version, root: paths.next()?, point: paths.next()? })
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

fn unescaped(path: &str) -> PathBuf {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}

/// Where a group's files are. For a group outside the mounted part, as in some containers, that part's top stands in.
fn directory_of(group: &Path, mount: &Mount) -> PathBuf {
    match group.strip_prefix(&mount.root) {
        Ok(below) if !below.components().any(|part| part == Component::ParentDir) => mount.point.join(below),
        _ => mount.point.clone(),
    }
}

/// `None` for `max`, which means no limit.
fn number_after(key: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OTHER_MOUNTS: &str = "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
        31 25 0:27 / /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n";
    const UNIFIED: &str = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = format!("{OTHER_MOUNTS}{mounts}\n");
        let own = [("/proc/self/cgroup", groups), ("/proc/self/mountinfo", &mounts)];
        lowest_limit(|path| {
            own.iter().chain(files).find(|(name, _)| Path::new(name) == path).map(|(_, text)| format!("{text}\n"))
        })
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let files = [
            ("/sys/fs/cgroup/slurm/job/task/memory.max", "max"),
            ("/sys/fs/cgroup/slurm/job/memory.max", "3000"),
            ("/sys/fs/cgroup/slurm/memory.max", "5000"),
            ("/sys/fs/cgroup/slurm/other/memory.max", "4000"),
            ("/sys/fs/cgroup/slurm/other/memory.high", "10"),
            ("/sys/fs/memory.max", "1"),
        ];
        assert_eq!(limit("0::/slurm/job/task", UNIFIED, &files), Some(3000));
        assert_eq!(limit("0::/slurm/other", UNIFIED, &files), Some(10));
        assert_eq!(limit("0::/user", UNIFIED, &files), None);
    }

    #[test]
    fn version_1_counts_beside_a_version_2_that_has_no_controllers() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
            32 25 0:28 / /sys/fs/cgroup/memory rw shared:10 - cgroup cgroup rw,memory";
        let files = [
            ("/sys/fs/cgroup/memory/job:1/step/memory.limit_in_bytes", "9223372036854771712"),
            ("/sys/fs/cgroup/memory/job:1/memory.limit_in_bytes", "7000"),
            ("/sys/fs/cgroup/memory/busy/memory.limit_in_bytes", "1"),
        ];
        assert_eq!(limit("5:cpu,cpuacct:/busy\n4:memory:/job:1/step\n0::/busy", mounts, &files), Some(7000));
    }

    #[test]
    fn a_container_sees_only_its_own_part() {
        let mounts = r"32 25 0:28 /pods/a\040b /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory";
        let files = [
            ("/sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "600"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "900"),
            ("/sys/fs/cgroup/memory/memory.stat", "cache 5\nhierarchical_memory_limit 800"),
        ];
        assert_eq!(limit("4:memory:/pods/a b/inner", mounts, &files), Some(600));
        assert_eq!(limit("4:memory:/pods/a b", mounts, &files), Some(800));
        for group in ["0::/", "0::/../elsewhere"] {
            assert_eq!(limit(group, UNIFIED, &[("/sys/fs/cgroup/memory.max", "700")]), Some(700));
        }
    }

    #[test]
    fn this_machine_has_some_memory() {
        assert!((1 << 20..=physical_bytes()).contains(&memory_bytes()));
    }
}
