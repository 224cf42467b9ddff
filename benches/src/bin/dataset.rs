//! The dataset file and views on the host: writing, scanning, opening, and memory.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use resview::dataset::{IoMode, OpenOptions, ScanOptions};
use resview::{Array, Batch, Column, Dataset, MallocResource, RefResourceView, RefResourceViewMut, Writer};
use resview_benches::{
    Outcome, check_detects_damage, compare, evict, peak_rss_mib, random_bytes, reset_peak_rss, time, wanted,
};

const ROW_WORDS: usize = 512;
const FILE_BYTES: usize = 2 << 30;
const GB: f64 = FILE_BYTES as f64 / 1e9;

fn main() -> Outcome {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("bench.resv");
    if wanted("memory") {
        memory(&path)?;
    }
    if wanted("write") {
        durable_write(&path)?;
    }
    if wanted("cold scan") || wanted("warm scan") {
        write_rows(&path, &random_rows(64 << 20)?, FILE_BYTES)?;
    }
    if wanted("cold scan") {
        cold_scan(&path)?;
    }
    if wanted("warm scan") {
        warm_scan(&path)?;
    }
    if wanted("open") {
        open_one_array(&path)?;
    }
    if wanted("view") {
        clone_slice_drop();
    }
    Ok(())
}

fn random_rows(bytes: usize) -> resview::Result<Batch> {
    let words = RefResourceView::copy_of(&random_bytes(bytes, 1))?.cast::<u64>()?;
    Batch::new([("x", Column::new(Array::from(words).reshape(&[bytes / 8 / ROW_WORDS, ROW_WORDS])?)?)])
}

fn write_rows(path: &Path, rows: &Batch, bytes: usize) -> resview::Result<()> {
    let mut writer = Writer::create(path)?;
    (0..bytes / (rows.rows() * ROW_WORDS * 8)).try_for_each(|_| writer.write(rows))?;
    writer.finish().map(drop)
}

#[inline(never)]
fn sum(words: &[u64]) -> u64 {
    words.iter().fold(0, |total, &word| total.wrapping_add(word))
}

fn sum_pages(dataset: &Dataset, options: &ScanOptions) -> resview::Result<u64> {
    dataset.scan(options)?.try_fold(0u64, |total, page| Ok(total.wrapping_add(sum(&page?.values::<u64>("x")?))))
}

fn memory(path: &Path) -> Outcome {
    let rows = random_rows(1 << 20)?;
    for budget in [64 << 20, 512 << 20] {
        println!("memory: peak RSS of the process, {} MiB of data, budget {} MiB", (10 * budget) >> 20, budget >> 20);
        let measure = |what: &str, work: &dyn Fn() -> Outcome| -> Outcome {
            reset_peak_rss()?;
            work()?;
            println!("  {what:<52} {:>12.1} MiB", peak_rss_mib()?);
            Ok(())
        };
        let scan_twice = |io| -> Outcome {
            let dataset = Dataset::open_with(path, &OpenOptions::new().io(io))?;
            Ok((0..2).try_for_each(|_| sum_pages(&dataset, &ScanOptions::new().memory_budget(budget)).map(drop))?)
        };
        measure("write", &|| Ok(write_rows(path, &rows, 10 * budget)?))?;
        measure("two warm scans, mapped", &|| scan_twice(IoMode::Auto))?;
        measure("two warm scans, read", &|| scan_twice(IoMode::Read))?;
        measure("two cold scans", &|| evict(path).and_then(|()| scan_twice(IoMode::Auto)))?;
    }
    Ok(())
}

fn durable_write(path: &Path) -> Outcome {
    let rows = random_rows(64 << 20)?;
    let piece = rows.column("x")?.values().bytes();
    let afresh = |write: &dyn Fn() -> Outcome| {
        let _ = std::fs::remove_file(path);
        time(|| write().unwrap())
    };
    let plain = || -> Outcome {
        let mut file = File::create(path)?;
        (0..FILE_BYTES / piece.len()).try_for_each(|_| file.write_all(piece))?;
        Ok(file.sync_all()?)
    };
    let mut ours = || afresh(&|| Ok(write_rows(path, &rows, FILE_BYTES)?));
    compare(
        "write: 2 GiB, durable",
        GB,
        "GB/s",
        5,
        &mut [("resview", &mut ours), ("write and fsync", &mut || afresh(&plain))],
    );
    Ok(())
}

fn cold_scan(path: &Path) -> Outcome {
    let scan = || Dataset::open(path)?.scan(&ScanOptions::new())?.try_for_each(|page| page.map(drop));
    let cold = |read: &dyn Fn() -> Outcome| {
        evict(path).unwrap();
        time(|| read().unwrap())
    };
    let buffered = || -> Outcome {
        let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 20]);
        while file.read(&mut buffer)? > 0 {}
        Ok(())
    };
    compare(
        "cold scan: 2 GiB, checksums on",
        GB,
        "GB/s",
        7,
        &mut [
            ("resview", &mut || cold(&|| Ok(scan()?))),
            ("direct I/O, 8 threads of 4 MiB", &mut || cold(&|| read_directly(path, 8, 4 << 20))),
            ("direct I/O, 16 threads of 1 MiB", &mut || cold(&|| read_directly(path, 16, 1 << 20))),
            ("direct I/O, 2 threads of 8 MiB", &mut || cold(&|| read_directly(path, 2, 8 << 20))),
            ("buffered read", &mut || cold(&buffered)),
        ],
    );
    check_detects_damage(path, (1 << 30) + 12_345, || {
        File::open(path)?.sync_all()?;
        evict(path).unwrap();
        scan()
    })
}

fn read_directly(path: &Path, threads: usize, piece: usize) -> Outcome {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    let (len, next) = (file.metadata()?.len(), std::sync::atomic::AtomicU64::new(0));
    let read = || -> Outcome {
        let mut buffer =
            RefResourceViewMut::<u8>::new(Arc::new(MallocResource::zeroed_aligned(piece.max(2 << 20), 4096)?))?;
        loop {
            let offset = next.fetch_add(piece as u64, std::sync::atomic::Ordering::Relaxed);
            if offset >= len || file.read_at(&mut buffer[..piece], offset)? == 0 {
                return Ok(());
            }
        }
    };
    std::thread::scope(|scope| {
        let readers: Vec<_> = (0..threads).map(|_| scope.spawn(read)).collect();
        readers.into_iter().try_for_each(|reader| reader.join().unwrap())
    })
}

fn warm_scan(path: &Path) -> Outcome {
    // SAFETY: nothing changes the file while it is mapped.
    let map = || unsafe { memmap2::Mmap::map(&File::open(path).unwrap()) }.unwrap();
    let sum_mapping = |mapping: &memmap2::Mmap| sum(bytemuck::cast_slice(&mapping[..FILE_BYTES]));
    let (kept, options) = (map(), ScanOptions::new());
    black_box(sum_mapping(&kept));
    let dataset = Dataset::open_with(path, &OpenOptions::new().io(IoMode::Mmap))?;
    compare(
        "warm scan: sum of 2 GiB",
        GB,
        "GB/s",
        15,
        &mut [
            ("resview, mmap mode, once verified", &mut || time(|| sum_pages(&dataset, &options).unwrap())),
            ("bare mapping, already faulted in", &mut || time(|| sum_mapping(&kept))),
            ("bare mapping, fresh", &mut || time(|| sum_mapping(&map()))),
            ("resview, opened afresh, checksums on", &mut || {
                time(|| sum_pages(&Dataset::open(path).unwrap(), &options).unwrap())
            }),
        ],
    );
    drop((kept, dataset));
    check_detects_damage(path, (1 << 30) + 12_345, || sum_pages(&Dataset::open(path)?, &options))
}

fn open_one_array(path: &Path) -> Outcome {
    const ARRAYS: usize = 10_000;
    let name = |number: usize| format!("model.layers.{number}.weight");
    let (bytes, peer_path) = (random_bytes(4096, 2), path.with_extension("safetensors"));
    let array = Array::from(RefResourceView::copy_of(&bytes)?.cast::<f32>()?);
    let mut writer = Writer::create(path)?;
    (0..ARRAYS).try_for_each(|number| writer.write_array(&name(number), &array))?;
    writer.finish()?;
    let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1024], &bytes)?;
    safetensors::serialize_to_file((0..ARRAYS).map(|number| (name(number), &tensor)), None, &peer_path)?;

    let fetch_each = |fetch: &dyn Fn(&str) -> Outcome<u8>| {
        time(|| (0..20).for_each(|turn| assert_eq!(fetch(&name(turn * 499)).unwrap(), bytes[0])))
    };
    let ours = |name: &str| Dataset::open(path)?.array(name);
    let peer = |name: &str| -> Outcome<u8> {
        // SAFETY: nothing changes the file while it is mapped.
        let mapping = unsafe { memmap2::Mmap::map(&File::open(&peer_path)?) }?;
        Ok(safetensors::SafeTensors::deserialize(&mapping)?.tensor(name)?.data()[0])
    };
    compare(
        "open: fetch one of 10,000 arrays, checksums on",
        20.0,
        "/s",
        11,
        &mut [
            ("resview", &mut || fetch_each(&|name| Ok(ours(name)?.bytes()[0]))),
            ("safetensors", &mut || fetch_each(&peer)),
        ],
    );
    check_detects_damage(path, 100, || ours(&name(0)))
}

fn clone_slice_drop() {
    const TURNS: usize = 5_000_000;
    let (view, bytes) = (RefResourceView::from(vec![0u8; 4096]), bytes::Bytes::from(vec![0u8; 4096]));
    compare(
        "view: clone, slice and drop",
        TURNS as f64 / 1e6,
        "M/s",
        11,
        &mut [
            ("resview", &mut || {
                time(|| (0..TURNS).for_each(|turn| drop(black_box(black_box(view.clone()).slice(turn % 64..100)))))
            }),
            ("bytes::Bytes", &mut || {
                time(|| (0..TURNS).for_each(|turn| drop(black_box(black_box(bytes.clone()).slice(turn % 64..100)))))
            }),
        ],
    );
}
