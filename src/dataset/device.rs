//! Verified arrays and pages to a device, and back into a dataset.

use std::sync::Arc;

use super::file::{Access, DataFile, StoredArray};
use super::scan::Destination;
use super::{Dataset, IoMode, Scan, ScanOptions, Writer};
use crate::cuda::{
    Device, DeviceResource, Staging, Stream, TransferOptions, download_in_order, pinned_pool, upload_new,
};
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{Array, Batch, Result};

impl Dataset {
    /// A named array on a device. It is verified on its way, in the buffers that the bus reads.
    pub fn array_to_device(&self, name: &str, device: Device, options: &TransferOptions) -> Result<Array<Device>> {
        Ok(self.arrays_to_device([name], device, options)?.remove(0))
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
                arrays.extend(self.upload_arrays(&file, &stored, device, options)?);
            }
            run.get_or_insert((file, Vec::new())).1.push(array);
        }
        if let Some((file, stored)) = run {
            arrays.extend(self.upload_arrays(&file, &stored, device, options)?);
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

    fn upload_arrays(
        &self,
        file: &DataFile,
        arrays: &[StoredArray],
        device: Device,
        options: &TransferOptions,
    ) -> Result<Vec<Array<Device>>> {
        let lens: Vec<usize> = arrays.iter().map(|array| array.segment.len()).collect();
        let staging = Staging { granule: file.block_bytes(), slack: 2 * DIRECT_ALIGNMENT };
        let from_mapping = self.files().context().options.io == IoMode::Mmap;
        let buffers = upload_new(device, &lens, options, staging, &|chunk, buffer| {
            let StoredArray { info, segment } = &arrays[chunk.target];
            let range = chunk.range.clone();
            let start = segment.span().start + range.start as u64;
            let filled = match file.bulk_access(start..start + range.len() as u64) {
                Access::Mapped if from_mapping => {
                    file.populate(start..start + range.len() as u64);
                    range
                        .clone()
                        .step_by(64 << 10)
                        .try_for_each(|first| {
                            let bytes = file.mapped(segment, first..range.end.min(first + (64 << 10)))?;
                            buffer[first - range.start..][..bytes.len()].copy_from_slice(bytes);
                            Ok(())
                        })
                        .map(|()| 0)
                }
                Access::Direct => file.read_into(segment, range, Access::Direct, buffer).map(|wanted| wanted.start),
                _ => file.read_into(segment, range, Access::Buffered, buffer).map(|wanted| wanted.start),
            };
            filled.map_err(|error| error.in_array(info.name()))
        })?;
        arrays.iter().zip(buffers).map(|(array, bytes)| array.info.over(bytes)).collect()
    }
}

impl Writer {
    /// Stores a named array from a device, checksumming and writing each piece while the bus fetches the next.
    pub fn write_device_array(&mut self, name: &str, array: &Array<Device>, options: &TransferOptions) -> Result<()> {
        self.write_array_like(name, array, |sink| {
            download_in_order(array.bytes().into(), options, |bytes| sink.write(bytes)).map(drop)
        })
    }

    /// Appends rows from a device. The batch is first copied to the host, whole.
    pub fn write_device_batch(&mut self, batch: &Batch<Device>, options: &TransferOptions) -> Result<()> {
        self.write(&batch.to_host(options)?)
    }
}
