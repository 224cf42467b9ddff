//! Verified arrays and pages to a device, and back into a dataset.

use std::sync::Arc;

use super::scan::Destination;
use super::{Dataset, Scan, ScanOptions, Writer};
use crate::cuda::{
    Chunk, Device, DeviceResource, DeviceSliceMut, Staging, Stream, TransferOptions, Transferred, download_in_order,
    pinned_pool, upload, upload_new,
};
use crate::error::{InFile, ensure};
use crate::file::{Access, DataFile, StoredArray};
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::view::check_element;
use crate::{Array, Batch, Element, Result};

impl Dataset {
    /// A named array on a device. It is verified on its way, in the buffers that the bus reads.
    pub fn array_to_device(&self, name: &str, device: Device, options: &TransferOptions) -> Result<Array<Device>> {
        Ok(self.arrays_to_device([name], device, options)?.remove(0))
    }

    /// As [`array_to_device`](Self::array_to_device), over as many elements that are already there, such as a model's
    /// parameters. After damage is found, some of them have been overwritten, with verified bytes only.
    pub fn copy_array_to_device<'a, T: Element>(
        &self,
        name: &str,
        to: impl Into<DeviceSliceMut<'a, T>>,
        options: &TransferOptions,
    ) -> Result<Transferred> {
        let ((file, array), to) = (self.stored_array(name)?, to.into());
        let check = || {
            check_element::<T>(array.info.dtype(), array.info.struct_name())?;
            let (stored, room) = (array.segment.len() / size_of::<T>(), to.len());
            ensure!(stored == room, OutOfBounds, "cannot copy {stored} elements over {room}");
            Ok(())
        };
        check().map_err(|error| error.in_array(name)).in_file(file.path())?;
        upload(&mut [to.into_bytes()], options, staging_for(&file), &|chunk, buffer| {
            stage(&file, &array, chunk, buffer)
        })
    }

    /// Several named arrays in one transfer, which is faster than one for each.
    ///
    /// Arrays may share an allocation of up to 256 MiB, which is freed with the last of them.
    pub fn arrays_to_device(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        device: Device,
        options: &TransferOptions,
    ) -> Result<Vec<Array<Device>>> {
        let mut arrays = Vec::new();
        // One file at a time, so that few are held open.
        let mut run: Option<(Arc<DataFile>, Vec<StoredArray>)> = None;
        for name in names {
            let (file, array) = self.stored_array(name.as_ref())?;
            if let Some((file, stored)) = run.take_if(|(current, _)| !Arc::ptr_eq(current, &file)) {
                arrays.extend(upload_arrays(&file, &stored, device, options)?);
            }
            run.get_or_insert((file, Vec::new())).1.push(array);
        }
        if let Some((file, stored)) = run {
            arrays.extend(upload_arrays(&file, &stored, device, options)?);
        }
        Ok(arrays)
    }

    /// As [`scan`](Self::scan), with each page on a device. Reading, checksums and the bus overlap the consumer's work.
    ///
    /// The budget holds for pinned host memory and for device memory, each. A page's memory is reused once it is
    /// dropped, so [lend](crate::RefResourceView::lend_to) it to a stream on which your own work is still queued.
    pub fn scan_to_device(&self, device: Device, options: &ScanOptions) -> Result<Scan<Device>> {
        let stream = Stream::new(device)?;
        let on_device =
            Pool::new(options.idle_bytes(), move |len| Ok(Box::new(DeviceResource::for_overwrite(device, len)?)));
        let deliver = Arc::new(move |page: Batch| page.pinned_to_device(&stream, &on_device));
        self.scan_into(options, Destination { pool: pinned_pool(device), must_copy: true, deliver })
    }
}

fn upload_arrays(
    file: &DataFile,
    arrays: &[StoredArray],
    device: Device,
    options: &TransferOptions,
) -> Result<Vec<Array<Device>>> {
    let lens: Vec<usize> = arrays.iter().map(|array| array.segment.len()).collect();
    let fill = |chunk: &Chunk, buffer: &mut [u8]| stage(file, &arrays[chunk.target], chunk, buffer);
    let buffers = upload_new(device, &lens, options, staging_for(file), &fill)?;
    arrays.iter().zip(buffers).map(|(array, bytes)| array.info.over(bytes)).collect()
}

/// Whole checksum blocks, with room to widen them for direct I/O.
fn staging_for(file: &DataFile) -> Staging {
    Staging { granule: file.block_bytes(), slack: 2 * DIRECT_ALIGNMENT }
}

/// Reads and verifies a chunk, and returns where it starts in `buffer`.
fn stage(file: &DataFile, array: &StoredArray, chunk: &Chunk, buffer: &mut [u8]) -> Result<usize> {
    let start = array.segment.span().start + chunk.range.start as u64;
    // Reading from the page cache is faster than faulting a fresh mapping in and copying from that.
    let access = match file.bulk_access(start..start + chunk.range.len() as u64) {
        Access::Mapped => Access::Buffered,
        access => access,
    };
    let read = file.read_into(&array.segment, chunk.range.clone(), access, buffer);
    read.map(|wanted| wanted.start).map_err(|error| error.in_array(array.info.name()))
}

impl Writer {
    /// Stores a named array from a device, checksumming and writing each piece while the bus fetches the next.
    pub fn write_device_array(&mut self, name: &str, array: &Array<Device>, options: &TransferOptions) -> Result<()> {
        options.check(array.device())?;
        self.write_array_like(name, array, |sink| {
            download_in_order(array.bytes().into(), options, |bytes| sink.write(bytes)).map(drop)
        })
    }

    /// Appends rows from a device. The batch is first copied to the host, whole.
    pub fn write_device_batch(&mut self, batch: &Batch<Device>, options: &TransferOptions) -> Result<()> {
        self.write(&batch.to_host(options)?)
    }
}
