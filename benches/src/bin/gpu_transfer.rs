//! Files to and from a device, beside the bus's own speed, kvikio and the two-buffer method.
//!
//! kvikio runs in `$PYTHON` (default `python3`), which needs it and CuPy.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use resview::cuda::{Device, PinnedResource, Stream, TransferOptions, device_to_file, file_to_device};
use resview::dataset::ScanOptions;
use resview::{Array, Batch, Column, Dataset, RefResourceView, RefResourceViewMut, Writer};
use resview_benches::{Outcome, PythonPeer, check_detects_damage, compare, random_bytes, time, wanted};

const BYTES: usize = 4 << 30;
const GB: f64 = BYTES as f64 / 1e9;

fn main() -> Outcome {
    let device = Device::new(0)?;
    if let Some(path) = std::env::var_os("RESVIEW_FIRST_CALL") {
        println!(
            "{}",
            time(|| Dataset::open(path).unwrap().array_to_device("w", device, &TransferOptions::new()).unwrap())
        );
        return Ok(());
    }
    println!("{}", device.name()?);
    let (directory, stream) = (tempfile::tempdir()?, Stream::new(device)?);
    let mut host = RefResourceViewMut::<u8>::new(Arc::new(DriverPinned::new(device, BYTES)?))?;
    let piece = random_bytes((64 << 20) + 8, 1);
    host.chunks_mut(piece.len()).for_each(|chunk| chunk.copy_from_slice(&piece[..chunk.len()]));
    let host = host.freeze();
    if wanted("to the device") {
        to_device(&directory.path().join("array.resv"), &stream, &host)?;
    }
    if wanted("pages") {
        pages(&directory.path().join("pages.resv"), &stream, &host)?;
    }
    if wanted("to a file") {
        to_file(&directory.path().join("out"), &stream, &host)?;
    }
    Ok(())
}

/// Memory from `cuMemHostAlloc`, the usual ground for the bus's speed. It stays until the process ends.
#[derive(Debug)]
struct DriverPinned(usize, usize);

impl DriverPinned {
    fn new(device: Device, len: usize) -> Outcome<Self> {
        device.synchronize()?;
        // SAFETY: the call above left the context current, and the new memory is zeroed before anything reads it.
        unsafe {
            let start = cudarc::driver::result::malloc_host(len, 0)?;
            start.cast::<u8>().write_bytes(0, len);
            Ok(Self(start as usize, len))
        }
    }
}

// SAFETY: the memory is initialised, never freed, and known to this value alone.
unsafe impl resview::Resource for DriverPinned {
    fn as_ptr(&self) -> std::ptr::NonNull<u8> {
        std::ptr::NonNull::new(self.0 as *mut u8).unwrap()
    }

    fn byte_len(&self) -> usize {
        self.1
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

fn pinned(device: Device, len: usize) -> resview::Result<RefResourceViewMut<u8>> {
    RefResourceViewMut::new(Arc::new(PinnedResource::zeroed(device, len)?))
}

fn to_device(path: &Path, stream: &Stream, host: &RefResourceView<u8>) -> Outcome {
    let (device, options) = (stream.device(), TransferOptions::new());
    let mut writer = Writer::create(path)?;
    writer.write_array("w", &host.clone().into())?;
    writer.finish()?;
    let load = || Dataset::open(path)?.array_to_device("w", device, &options);
    assert!(load()?.to_host(&options)?.bytes() == host);

    let [mut target, mut bus_target, mut raw_target] = [(); 3].map(|()| device.zeroed::<u8>(BYTES).unwrap());
    let mut overwrite = || Dataset::open(path)?.copy_array_to_device("w", &mut target, &options);
    let mut kvikio =
        PythonPeer::start(include_str!("../../peers/kvikio_read.py"), &[path.as_os_str(), BYTES.to_string().as_ref()])?;
    compare(
        "to the device: a warm file of 4 GiB",
        GB,
        "GB/s",
        11,
        &mut [
            ("resview, checksums on", &mut || time(|| overwrite().unwrap())),
            ("pinned memory to device (the bus)", &mut || {
                time(|| stream.copy_to_device(host, &mut bus_target).unwrap())
            }),
            ("kvikio, 16 threads", &mut || kvikio.run().unwrap()),
            ("resview, checksums on, allocation included", &mut || time(|| load().unwrap())),
            ("resview, file_to_device", &mut || {
                time(|| file_to_device(path, 4096, &mut raw_target, &options).unwrap())
            }),
        ],
    );
    let mut first_call = || -> f64 {
        let child =
            std::process::Command::new(std::env::current_exe().unwrap()).env("RESVIEW_FIRST_CALL", path).output();
        String::from_utf8(child.unwrap().stdout).unwrap().trim().parse().unwrap()
    };
    compare(
        "to the device: the first call in a fresh process, after CUDA has started",
        GB,
        "GB/s",
        3,
        &mut [("resview", &mut first_call)],
    );
    check_detects_damage(path, 3 << 30, overwrite)
}

fn pages(path: &Path, stream: &Stream, host: &RefResourceView<u8>) -> Outcome {
    let mut writer = Writer::create(path)?;
    writer.write(&Batch::new([("x", Column::new(Array::from(host.clone()).reshape(&[BYTES / 4096, 4096])?)?)])?)?;
    writer.finish()?;
    let scan = || {
        Dataset::open(path)?.scan_to_device(stream.device(), &ScanOptions::new())?.try_for_each(|page| page.map(drop))
    };
    let mut target = stream.device().zeroed::<u8>(BYTES)?;
    compare(
        "pages: a warm scan of 4 GiB to the device",
        GB,
        "GB/s",
        7,
        &mut [
            ("resview, checksums on", &mut || time(|| scan().unwrap())),
            ("pinned memory to device (the bus)", &mut || time(|| stream.copy_to_device(host, &mut target).unwrap())),
        ],
    );
    check_detects_damage(path, (3 << 30) + 12_345, scan)
}

fn to_file(path: &Path, stream: &Stream, host: &RefResourceView<u8>) -> Outcome {
    const WRITTEN: usize = 1 << 30;
    let (source, options) = (stream.upload(&host[..WRITTEN])?.freeze(), TransferOptions::new());
    let afresh = |write: &mut dyn FnMut() -> Outcome| {
        let _ = std::fs::remove_file(path);
        time(|| write().unwrap())
    };
    let mut dataset = || -> Outcome {
        let mut writer = Writer::create(path)?;
        writer.write_device_array("w", &source.clone().into(), &options)?;
        Ok(writer.finish().map(drop)?)
    };
    let mut buffers = vec![pinned(stream.device(), 32 << 20)?, pinned(stream.device(), 32 << 20)?];
    compare(
        "to a file: 1 GiB from the device, durable",
        WRITTEN as f64 / 1e9,
        "GB/s",
        3,
        &mut [
            ("resview, device_to_file", &mut || {
                afresh(&mut || Ok(device_to_file(&source, path, 0, &options).map(drop)?))
            }),
            ("two 32 MiB pinned buffers, then fsync", &mut || {
                afresh(&mut || two_buffers(path, stream, &source, &mut buffers))
            }),
            ("resview, a dataset with checksums", &mut || afresh(&mut dataset)),
        ],
    );
    Ok(())
}

/// llm.c's method: one buffer is written while the other fills.
fn two_buffers(
    path: &Path,
    stream: &Stream,
    source: &RefResourceView<u8, Device>,
    idle: &mut Vec<RefResourceViewMut<u8>>,
) -> Outcome {
    let (mut file, piece, mut filling) = (File::create(path)?, idle[0].len(), None);
    for start in (0..source.len()).step_by(piece).map(Some).chain([None]) {
        let next = start
            .map(|start| stream.copy_to_host_async(source.slice(start..start + piece), idle.remove(0)))
            .transpose()?;
        if let Some(filled) = std::mem::replace(&mut filling, next) {
            let buffer = filled.wait()?;
            file.write_all(&buffer)?;
            idle.push(buffer);
        }
    }
    Ok(file.sync_all()?)
}
