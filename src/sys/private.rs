//! Files and directories that only their user can reach.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// A number that tells this process's user from the machine's others.
#[cfg(unix)]
pub(crate) fn user() -> u32 {
    // SAFETY: POSIX gives it this signature, `uid_t` has 32 bits on every supported system, and it cannot fail.
    unsafe extern "C" {
        safe fn geteuid() -> u32;
    }
    geteuid()
}

#[cfg(not(unix))]
pub(crate) fn user() -> u32 {
    crc32fast::hash(std::env::var_os("USERNAME").unwrap_or_default().as_encoded_bytes())
}

/// Makes it if need be. Its ancestors are made as any directory is. Fails if another user has put it there.
#[cfg(unix)]
pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() || metadata.uid() != user() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "this is a link, or belongs to another user"));
    }
    if metadata.mode() & 0o077 == 0 { Ok(()) } else { fs::set_permissions(path, fs::Permissions::from_mode(0o700)) }
}

/// It inherits the rights of its parent.
#[cfg(not(unix))]
pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// For reading and writing.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

/// Without its holes.
pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
    #[cfg(unix)]
    return metadata.blocks() * 512;
    #[cfg(not(unix))]
    metadata.len()
}
