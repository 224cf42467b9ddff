//! Verified arrays and pages to a device, and back into a dataset.

use std::ops::Range;
use std::sync::Arc;

use super::scan::PageSink;
use super::{Dataset, Scan, ScanOptions, Writer};
use crate::cuda::{
    Chunk, Device, DeviceSliceMut, Stream, TransferOptions, Transferred, device_pool, download_in_order, transfer_pool,
    upload,
};
use crate::error::{InFile, ensure};
use crate::file::StoredArray;
use crate::store::Reuse;
use crate::table::{Access, Fetch, FileSet};
use crate::upload::{PageUpload, PinRule, Routes, upload_buffers};
use crate::view::check_element;
use crate::{Array, Batch, Element, Result};

impl Dataset {
    /// A named array on a device. It is verified on its way, or once it is there.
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
        let (file, array) = self.stored_array(name)?;
        let to = to.into();
        let check = || {
            check_element::<T>(array.info.dtype(), array.info.struct_name())?;
            let (stored, room) = (array.segment.len() / size_of::<T>(), to.len());
            ensure!(stored == room, OutOfBounds, "cannot copy {stored} elements over {room}");
            Ok(())
        };
        check().map_err(|error| error.in_array(name)).in_file(self.files().get(file)?.path())?;
        upload(&mut [to.into_bytes()], &self.in_whole_blocks(options, file)?, &|chunk, buffer| {
            self.stage(file, &array, chunk, buffer)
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
        let arrays: Vec<_> = names.into_iter().map(|name| self.stored_array(name.as_ref())).collect::<Result<_>>()?;
        let whole = |(_, array): &(usize, StoredArray)| 0..array.segment.len();
        let extents = arrays.iter().map(|stored| Vec::from_iter(self.array_extent(stored.0, &stored.1, whole(stored))));
        let extents: Vec<_> = extents.collect();
        let options = arrays.first().map_or(Ok(options.clone()), |(file, _)| self.in_whole_blocks(options, *file))?;
        let wanted_bytes = arrays.iter().map(|(_, array)| array.segment.len() as u64).sum();
        let rule = PinRule { pin_cache: options.pin_cache, memory_budget: None, wanted_bytes };
        let buffers = upload_buffers(device, &extents, &options, rule, self.scratch(), &Routes::default())?;
        arrays.iter().zip(buffers).map(|((_, array), bytes)| array.info.over(bytes)).collect()
    }

    /// As [`scan`](Self::scan), with each page on a device. Reading, checksums and the bus overlap the consumer's work.
    ///
    /// The budget holds for pinned host memory and for device memory, each. A page's memory is reused once it is
    /// dropped, so [lend](crate::RefResourceView::lend_to) it to a stream on which your own work is still queued.
    pub fn scan_to_device(&self, device: Device, options: &ScanOptions) -> Result<Scan<Device>> {
        let stream = Stream::new(device)?;
        let on_device = device_pool(device, options.idle_bytes());
        let staging = transfer_pool(device);
        let direct = PageUpload::new(&stream, options.pin_rule(self.file_bytes()));
        let read = Arc::new(move |dataset: &Self, rows: Range<u64>, access| {
            let mut fetch = Fetch::new(access, Reuse::Once, dataset.scratch());
            match direct.send(&**dataset.table(), rows.clone(), &mut fetch, &on_device)? {
                Some(page) => Ok(page),
                None => dataset.read_page(rows, access, &staging)?.pinned_to_device(&stream, &on_device),
            }
        });
        self.scan_into(options, PageSink { access: Access::Copy, read })
    }

    /// So that no block is read for two chunks.
    fn in_whole_blocks(&self, options: &TransferOptions, file: usize) -> Result<TransferOptions> {
        let block_bytes = self.files().get(file)?.block_bytes();
        let blocks = (options.staging_bytes / block_bytes).max(options.staging_bytes.min(1));
        Ok(options.clone().staging_bytes(blocks * block_bytes))
    }

    /// Reads and verifies a chunk of an array.
    fn stage(&self, file: usize, array: &StoredArray, chunk: &Chunk, buffer: &mut [u8]) -> Result<()> {
        let extent = self.array_extent(file, array, chunk.range.clone());
        Fetch::new(Access::Copy, Reuse::Once, self.scratch()).copy([(extent.as_slice(), buffer)])
    }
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
