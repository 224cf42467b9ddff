//! Positional I/O, durability and file status on Windows.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::{FileExt, MetadataExt};
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub(crate) fn write_all_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = file.seek_write(bytes, offset)?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        bytes = &bytes[written..];
        offset += written as u64;
    }
    Ok(())
}

/// Windows cannot sync a directory; NTFS journals renames itself.
pub(crate) fn sync_directory(_path: &Path) -> io::Result<()> {
    Ok(())
}

/// The standard library gives no change time here, so the modification time stands in, in nanoseconds since 1970.
pub(crate) fn change_time(metadata: &Metadata) -> i128 {
    const TICKS_BEFORE_1970: i128 = 116_444_736_000_000_000;
    (i128::from(metadata.last_write_time()) - TICKS_BEFORE_1970) * 100
}

/// The standard library gives no file number here, so the creation time stands in.
pub(crate) fn inode(metadata: &Metadata) -> u64 {
    metadata.creation_time()
}

/// Limits nothing: new files inherit their directory's access list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Audience;

impl Audience {
    pub(crate) const EVERYONE: Self = Self;
    pub(crate) const OWNER: Self = Self;

    pub(crate) fn narrow(&mut self, _path: &Path, _metadata: &Metadata) {}

    pub(crate) fn restrict_directory(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn create(&self, builder: &mut Builder<'_, '_>, directory: &Path) -> io::Result<NamedTempFile> {
        builder.tempfile_in(directory)
    }
}

pub(crate) fn copy_permissions(_path: &Path, _to: &File) {}
