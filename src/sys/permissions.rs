//! Who may use a new file, on Unix.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

const READ: u32 = 0o4;
const READ_WRITE: u32 = 0o6;
const SEARCH: u32 = 0o1;

/// The most that users other than its owner may do with a new file. The umask can take more away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Audience {
    /// The one group that may have more rights than the others.
    group: Option<u32>,
    group_rights: u32,
    other_rights: u32,
}

impl Audience {
    pub(crate) const EVERYONE: Self = Self { group: None, group_rights: READ_WRITE, other_rights: READ_WRITE };
    pub(crate) const OWNER: Self = Self { group: None, group_rights: 0, other_rights: 0 };

    /// Takes away the rights that this file or directory does not give.
    pub(crate) fn narrow(&mut self, path: &Path, metadata: &Metadata) {
        let rights = |bits: u32| match metadata.is_dir() {
            true if bits & SEARCH == 0 => 0,
            true => READ_WRITE,
            false => bits & READ_WRITE,
        };
        let mut of_group = rights(metadata.mode() >> 3);
        let of_all = of_group & rights(metadata.mode());
        // With an access list, the group's bits are only a bound on what the list gives.
        if of_group != of_all
            && (access_list::of(path).is_some() || *self.group.get_or_insert(metadata.gid()) != metadata.gid())
        {
            of_group = of_all;
        }
        self.group_rights &= of_group;
        self.other_rights &= of_all;
    }

    /// Closes a directory to those who are not among these.
    pub(crate) fn restrict_directory(&self, path: &Path) -> io::Result<()> {
        let metadata = std::fs::metadata(path)?;
        let has_group = self.group.is_none_or(|group| group == metadata.gid()) && access_list::of(path).is_none();
        let closed = match (self.other_rights & READ != 0, self.group_rights & READ != 0 && has_group) {
            (true, _) => 0,
            (false, true) => 0o007,
            (false, false) => 0o077,
        };
        let mode = metadata.mode() & 0o7777;
        if mode & closed == 0 { Ok(()) } else { std::fs::set_permissions(path, Permissions::from_mode(mode & !closed)) }
    }

    /// Makes a temporary file. It is never more open than it should be, since an early `open` would outlast a `chmod`.
    pub(crate) fn create(&self, builder: &mut Builder<'_, '_>, directory: &Path) -> io::Result<NamedTempFile> {
        let mut create = |group_rights: u32| {
            let mode = 0o600 | group_rights << 3 | self.other_rights;
            builder.permissions(Permissions::from_mode(mode)).tempfile_in(directory)
        };
        let first = create(self.group_rights)?;
        let Some(group) = self.group.filter(|_| self.group_rights != self.other_rights) else { return Ok(first) };
        let made = first.as_file().metadata()?;
        if made.gid() == group {
            return Ok(first);
        }
        // It has the wrong group, but has shown what the umask leaves.
        let second = create(self.other_rights)?;
        let only_group_reads = self.group_rights & !self.other_rights & READ != 0;
        if only_group_reads && fchown(second.as_file(), None, Some(group)).is_ok() {
            let _ = second.as_file().set_permissions(made.permissions());
        }
        Ok(second)
    }
}

/// Gives a file the mode, group, access list and owner of the one at `path`, as far as this user and the file system
/// allow. What cannot be kept leaves it less open.
pub(crate) fn copy_permissions(path: &Path, to: &File) {
    let Ok(old) = std::fs::metadata(path) else { return };
    let has_group = to.metadata().is_ok_and(|new| new.gid() == old.gid()) || fchown(to, None, Some(old.gid())).is_ok();
    let mut mode = old.mode() & 0o777;
    if !(has_group && access_list::set(to, access_list::of(path).as_deref())) {
        // The group's bits would now speak for other people.
        let of_all = mode >> 3 & mode & 0o7;
        mode = mode & 0o700 | of_all << 3 | of_all;
    }
    let _ = to.set_permissions(Permissions::from_mode(mode));
    let _ = fchown(to, Some(old.uid()), None);
}

#[cfg(target_os = "linux")]
mod access_list {
    use std::ffi::{CStr, CString};
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    const ATTRIBUTE: &CStr = c"system.posix_acl_access";

    /// Linux's limit on an extended attribute.
    const MAX_BYTES: usize = 64 << 10;

    pub(super) fn of(path: &Path) -> Option<Vec<u8>> {
        let path = CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
        let mut list = vec![0u8; MAX_BYTES];
        // SAFETY: both strings end in a zero, and the call writes at most `list.len()` bytes to `list`.
        let len = unsafe { libc::getxattr(path.as_ptr(), ATTRIBUTE.as_ptr(), list.as_mut_ptr().cast(), list.len()) };
        list.truncate(len.try_into().ok()?);
        Some(list)
    }

    /// Replaces the list that the file took from its directory. Returns false if the new one was refused.
    pub(super) fn set(file: &File, list: Option<&[u8]>) -> bool {
        let Some(list) = list else {
            // SAFETY: the descriptor is open while `file` is borrowed, and the name ends in a zero.
            unsafe { libc::fremovexattr(file.as_raw_fd(), ATTRIBUTE.as_ptr()) };
            return true;
        };
        // SAFETY: as above, and the call reads `list.len()` bytes of `list`.
        unsafe { libc::fsetxattr(file.as_raw_fd(), ATTRIBUTE.as_ptr(), list.as_ptr().cast(), list.len(), 0) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod access_list {
    pub(super) fn of(_path: &std::path::Path) -> Option<Vec<u8>> {
        None
    }

    pub(super) fn set(_file: &std::fs::File, _list: Option<&[u8]>) -> bool {
        true
    }
}
