//! Telling the temporary files of dead writers from those of live ones.
//!
//! A writer locks its temporary file and puts a tag of its machine in the name. Some cluster file systems lock within
//! a machine only, or not at all, so a free lock proves death only on the same machine and where locks are seen to work.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::directories::list;
use super::lock::{LOCK_SUFFIX, is_held};

const SUFFIX: &str = ".resv-tmp";

/// How the name of a cache's memo of hashes ends.
pub(crate) const MEMO_SUFFIX: &str = ".resv-hashes";

/// Leaves room for the random part and the suffix within a 255-byte file name.
const NAME_BYTES_KEPT: usize = 200;

/// An unlocked temporary file that has not been written for this long is taken for dead, wherever it came from.
pub(crate) const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

/// The tag where the system does not name its running kernel.
const UNKNOWN_MACHINE: u32 = 0;

/// Stands for the running kernel, which is the least that a working lock spans.
fn machine() -> u32 {
    const UNASKED: u64 = u64::MAX;
    static TAG: AtomicU64 = AtomicU64::new(UNASKED);
    if TAG.load(Relaxed) == UNASKED {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        TAG.store(boot.map_or(UNKNOWN_MACHINE, |boot| crc32fast::hash(&boot)).into(), Relaxed);
    }
    TAG.load(Relaxed) as u32
}

/// How the names of a target's temporary files and lock begin.
pub(crate) fn hidden_prefix(target: &Path) -> String {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    format!(".{}.", &name[..name.floor_char_boundary(NAME_BYTES_KEPT)])
}

/// How this machine's temporary files end.
pub(super) fn temporary_suffix() -> String {
    format!(".{:08x}{SUFFIX}", machine())
}

/// Whether a name is that of some writer's temporary file, lock or memo.
pub(crate) fn is_transient(name: &[u8]) -> bool {
    name.starts_with(b".") && [SUFFIX, LOCK_SUFFIX, MEMO_SUFFIX].iter().any(|suffix| name.ends_with(suffix.as_bytes()))
}

/// The time since the last write; zero for one in the future.
pub(crate) fn age_of(metadata: &Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// A temporary file, named `.TARGET.RANDOM.MACHINE.resv-tmp`, whose writer may be dead.
#[derive(Debug)]
pub(crate) struct Leftover {
    pub(crate) path: PathBuf,
    machine: u32,
}

impl Leftover {
    /// The temporary files in a directory, whatever their targets.
    pub(crate) fn all_in(directory: &Path) -> io::Result<Vec<Self>> {
        Self::find(directory, |_| true)
    }

    /// The temporary files of one absolute target.
    pub(crate) fn of(target: &Path) -> io::Result<Vec<Self>> {
        let wanted = hidden_prefix(target);
        Self::find(target.parent().unwrap_or(target), |prefix| wanted.strip_suffix('.') == Some(prefix))
    }

    fn find(directory: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Self>> {
        list(directory, |name| {
            let (prefix, machine) = Self::parse(name)?;
            is_wanted(prefix).then(|| Self { path: directory.join(name), machine })
        })
    }

    /// The hidden name of the target, and the machine, if this is the name of a temporary file.
    pub(crate) fn parse(name: &str) -> Option<(&str, u32)> {
        let (rest, tag) = name.strip_suffix(SUFFIX)?.rsplit_once('.')?;
        let (prefix, _random) = rest.rsplit_once('.')?;
        Some((prefix, u32::from_str_radix(tag, 16).ok()?)).filter(|_| prefix.starts_with('.'))
    }

    /// Whether its writer runs elsewhere, or ran before this machine last started.
    pub(crate) fn is_foreign(&self) -> bool {
        self.machine != machine()
    }

    /// The locked file, if its writer is known to be dead, or holds no lock and has been silent for `patience`. Keep
    /// it until the file is removed: a writer that has only just made it then starts another.
    pub(crate) fn claim(&self, patience: Duration) -> Option<File> {
        let metadata = std::fs::symlink_metadata(&self.path).ok().filter(Metadata::is_file)?;
        // NFS locks only what is open for writing; a teammate's file may be open to reading only.
        let open = || File::options().write(true).open(&self.path).or_else(|_| File::open(&self.path)).ok();
        let file = open().filter(|file| !is_held(file))?;
        let locks_work = || open().is_some_and(|second| is_held(&second));
        let is_local = self.machine != UNKNOWN_MACHINE && !self.is_foreign();
        (age_of(&metadata) >= patience || (is_local && locks_work())).then_some(file)
    }
}
