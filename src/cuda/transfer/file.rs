//! Raw byte ranges between a file and a device.
#![forbid(unsafe_code)]

use std::fs::File;
use std::path::Path;

use super::lane::{download, upload, upload_new};
use super::range_writer::RangeWriter;
use super::{TransferOptions, Transferred};
use crate::cuda::{Device, DeviceSlice, DeviceSliceMut};
use crate::disk::{ReadAt, open_regular};
use crate::error::{InFile, ensure};
use crate::{Element, RefResourceView, Result};

/// Fills device memory with a file's bytes from `offset`, as they are: no header, type or checksum.
///
/// Fails before it writes anything if the file is too short.
///
/// ```no_run
/// use resview::cuda::{Device, TransferOptions, device_to_file, file_to_device};
///
/// let mut weights = Device::new(0)?.zeroed::<f32>(1 << 20)?;
/// file_to_device("model.bin", 1024, &mut weights, &TransferOptions::new())?;
/// device_to_file(&weights, "copy.bin", 0, &TransferOptions::new().staging_bytes(1 << 20))?;
/// # Ok::<(), resview::Error>(())
/// ```
pub fn file_to_device<'a, T: Element>(
    path: impl AsRef<Path>,
    offset: u64,
    to: impl Into<DeviceSliceMut<'a, T>>,
    options: &TransferOptions,
) -> Result<Transferred> {
    read_range(path.as_ref(), offset, to.into().into_bytes(), options).in_file(path)
}

/// Writes device memory into a file at `offset`, and makes it durable.
///
/// The file is created if need be, and its other bytes stay. The write is in place, not atomic: for a checkpoint that
/// must survive a crash halfway, use [`Writer::write_device_array`](crate::Writer::write_device_array). A dataset's
/// file is refused, since views of it may be alive.
///
/// It is fastest from a multiple of 4 KiB, where it can bypass the page cache.
pub fn device_to_file<'a, T: Element>(
    from: impl Into<DeviceSlice<'a, T>>,
    path: impl AsRef<Path>,
    offset: u64,
    options: &TransferOptions,
) -> Result<Transferred> {
    write_range(from.into().into_bytes(), path.as_ref(), offset, options).in_file(path)
}

/// Many `(offset, length)` ranges of an open file in one transfer, each into a new, uniquely owned buffer.
pub(crate) fn ranges_to_device(
    file: &File,
    ranges: &[(u64, usize)],
    device: Device,
    options: &TransferOptions,
) -> Result<Vec<RefResourceView<u8, Device>>> {
    let file_len = file.metadata()?.len();
    ranges.iter().try_for_each(|&(offset, len)| check_inside(offset, len, file_len))?;
    let lens: Vec<usize> = ranges.iter().map(|&(_, len)| len).collect();
    upload_new(device, &lens, options, &|chunk, buffer| {
        file.read_into(buffer, ranges[chunk.target].0 + chunk.range.start as u64)
    })
}

fn read_range(path: &Path, offset: u64, to: DeviceSliceMut<'_, u8>, options: &TransferOptions) -> Result<Transferred> {
    let (file, file_len) = open_regular(path)?;
    check_inside(offset, to.len(), file_len)?;
    upload(&mut [to], options, &|chunk, buffer| file.read_into(buffer, offset + chunk.range.start as u64))
}

fn write_range(from: DeviceSlice<'_, u8>, path: &Path, offset: u64, options: &TransferOptions) -> Result<Transferred> {
    check_inside(offset, from.len(), i64::MAX as u64)?;
    let writer = RangeWriter::open(path, offset..offset + from.len() as u64, options.staging_bytes)?;
    let options = options.clone().threads(options.threads.min(writer.useful_threads()));
    let transferred =
        download(&[from], &options, |chunk, bytes| writer.write(offset + chunk.range.start as u64, bytes))?;
    writer.finish().map(|()| transferred)
}

fn check_inside(offset: u64, len: usize, file_len: u64) -> Result<()> {
    let fits = offset.checked_add(len as u64).is_some_and(|end| end <= file_len);
    ensure!(fits, Truncated, "{len} bytes at offset {offset} do not fit in a file of {file_len}");
    Ok(())
}
