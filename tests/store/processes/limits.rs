//! Permissions, and few descriptors or little memory.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use resview::dataset::{Cache, CommitOptions, IoMode, Part, ScanOptions, WriteOptions, commit};
use resview::loader::{Loader, LoaderOptions, ROW};
use resview::{Batch, Bool, Column, DType, Dataset, ErrorKind, MallocResource, RefResourceView, Result, Writer};

use super::{act_if_child, assert_success, child, run};
use crate::common::{open, scratch, write};
use crate::rows::{append, assert_holds, batch, files_in, part, path_of, scanned};

#[test]
fn a_read_only_directory_opens_and_says_why_it_cannot_be_rebuilt() {
    act_if_child(|_, root| {
        assert!(fs::write(root.join("probe"), "").is_err());
        let cache = Cache::new(root.join("cache.resv")).sources([root.join("data")]);
        assert_eq!(cache.open_or_build(|_| unreachable!())?.0.rows(), 5);
        assert_holds(&root.join("data"), 0..7);
        let error = cache.key("v2").open_or_build(|_| unreachable!()).unwrap_err();
        assert_eq!(error.io_error().unwrap().kind(), std::io::ErrorKind::PermissionDenied);
        assert!(error.to_string().contains("the key changed"), "{error}");
        Ok(())
    });
    let root = scratch();
    append(&root.path().join("data"), 0..7).unwrap();
    let cache = Cache::new(root.path().join("cache.resv")).sources([root.path().join("data")]);
    cache.open_or_build(|writer| writer.write(&batch(0..5))).unwrap();
    let set_mode = |mode| {
        for directory in ["", "data", "data/parts", "data/manifests"] {
            fs::set_permissions(root.path().join(directory), Permissions::from_mode(mode)).unwrap();
        }
    };
    // Permissions bind root only once it has given up its capabilities.
    let is_root = fs::metadata(root.path()).unwrap().uid() == 0;
    let wrapper: &[&str] = if is_root { &["setpriv", "--bounding-set=-all", "--inh-caps=-all"] } else { &[] };
    set_mode(0o555);
    let output = run(&mut child(wrapper, "", root.path()));
    set_mode(0o755);
    assert_success(&output);
}

#[test]
fn files_and_directories_follow_the_umask() {
    act_if_child(|_, root| {
        append(&root.join("new/data"), 0..7)?;
        Cache::new(root.join("other/cache.resv")).open_or_build(|_| Ok(())).map(drop)
    });
    for umask in [0o002, 0o027, 0o077] {
        let root = scratch();
        let script = format!("umask {umask:03o} && exec \"$@\"");
        assert_success(&run(&mut child(&["sh", "-c", &script, "sh"], "", root.path())));
        let files = files_in(root.path());
        assert_eq!(files.len(), 4);
        for path in files.iter().flat_map(|file| file.ancestors().take_while(|path| *path != root.path())) {
            let wanted = if path.is_dir() { 0o777 } else { 0o666 } & !umask;
            assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, wanted, "{path:?}");
        }
    }
}

#[test]
fn a_hundred_thousand_files_work_with_256_descriptors() {
    const FILES: u64 = 100_000;
    const DISTINCT: u64 = 97;
    act_if_child(|_, root| {
        // Links to a few real parts, since syncing each of so many would take minutes.
        let originals: Vec<Part> = (0..DISTINCT).map(|row| part(root, row..row + 1)).collect();
        let link = |(number, original): (u64, &Part)| {
            let receipt = original.to_string();
            let linked = receipt.replacen(receipt.split(':').nth(1).unwrap(), &format!("{number:032x}"), 1).parse()?;
            fs::hard_link(path_of(root, original), path_of(root, &linked))?;
            Ok(linked)
        };
        let parts: Vec<Part> = (0..FILES).zip(originals.iter().cycle()).map(link).collect::<Result<_>>()?;
        commit(root, &parts, &CommitOptions::new())?;
        append(root, FILES % DISTINCT..FILES % DISTINCT + 1)?;
        let newest = files_in(&root.join("manifests")).pop().unwrap();
        assert!(fs::metadata(newest)?.len() < 1000, "an append lists only what it adds");

        let dataset = Dataset::open(root)?;
        assert!(scanned(&dataset)?.into_iter().eq((0..=FILES).map(|row| row % DISTINCT)));
        assert!(fs::read_to_string("/proc/self/maps")?.matches("/parts/").count() <= 32);
        let mut loader = Loader::new(&dataset, &LoaderOptions::new(100).row_numbers(true))?;
        for batch in loader.batches().take(5) {
            let (rows, values) = batch.and_then(|batch| Ok((batch.values::<i64>(ROW)?, batch.values::<u64>("n")?)))?;
            assert!(values.iter().copied().eq(rows.iter().map(|&row| row as u64 % DISTINCT)));
        }
        // Each of these holds two descriptors for a file.
        let others: Vec<Dataset> = (0..6).map(|_| open(root, IoMode::Direct)).collect::<Result<_>>()?;
        let mut rng = fastrand::Rng::with_seed(1);
        for dataset in others.iter().chain([&dataset]) {
            let rows: Vec<u64> = (0..300).map(|_| rng.u64(..=FILES)).collect();
            assert!(dataset.take(&rows)?.values::<u64>("n")?.iter().copied().eq(rows.iter().map(|row| row % DISTINCT)));
        }
        Ok(())
    });
    assert_success(&run(&mut child(&["prlimit", "--nofile=256"], "", scratch().path())));
}

/// A line of /proc/self/status: a count, or kilobytes.
pub fn status(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn running_out_of_memory_is_an_error_that_the_program_survives() {
    const ROOM: usize = 24 << 20;
    const LARGE: usize = 2 * ROOM;
    const WORK: [&str; 9] =
        ["allocate", "fill", "read", "array", "scan", "take values", "take offsets", "take masks", "write"];
    act_if_child(|work, root| {
        let (large, small) = (open(&root.join("large.resv"), IoMode::Read)?, Dataset::open(root.join("small.resv"))?);
        let all_rows_often: Vec<u64> = (0..LARGE as u64 >> 20).map(|_| 0).collect();
        let rows = Batch::new([("bytes", Column::from(vec![1u64; 1 << 17]))])?;
        let limit = format!("--as={}", status("VmSize") * 1024 + ROOM as u64);
        assert!(Command::new("prlimit").args(["--pid", &std::process::id().to_string(), &limit]).status()?.success());
        let outcome = match work.split_once(' ').unwrap_or((work, "")) {
            ("allocate", _) => MallocResource::zeroed(LARGE).map(drop),
            ("fill", _) => RefResourceView::filled(LARGE, 1u8).map(drop),
            ("read", _) => large.read(..).map(drop),
            ("array", _) => large.array("weights").map(drop),
            ("scan", _) => large.scan(&ScanOptions::new().threads(1))?.collect::<Result<Vec<_>>>().map(drop),
            ("take", column) => small.select([column])?.take(&all_rows_often).map(drop),
            _ => {
                let mut writer = Writer::create_with(root.join("new.resv"), &WriteOptions::new().page_bytes(LARGE))?;
                (0..LARGE >> 20).try_for_each(|_| writer.write(&rows))
            }
        };
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(large.read(5..6)?.rows(), 1);
        // There is no room to map it either, so the default mode reads it.
        assert_eq!(Dataset::open(root.join("large.resv"))?.read(5..6)?.rows(), 1);
        Ok(())
    });
    let (root, megabyte) = (scratch(), vec![7u8; 1 << 20]);
    let mut writer = Writer::create(root.path().join("large.resv")).unwrap();
    let rows = Batch::new([("bytes", Column::from(megabyte.clone()))]).unwrap();
    (0..LARGE >> 20).for_each(|_| writer.write(&rows).unwrap());
    let fill = |sink: &mut resview::dataset::ArraySink<'_>| (0..LARGE >> 20).try_for_each(|_| sink.write(&megabyte));
    writer.write_array_with("weights", DType::U8, &[LARGE], fill).unwrap();
    writer.finish().unwrap();
    // One row, with a megabyte of values, of offsets and of flags.
    let sizeless = resview::Array::from(Vec::<u8>::new()).reshape(&[1 << 20, 0]).unwrap();
    let masks = Column::new(sizeless).unwrap().with_validity(vec![Bool::FALSE; 1 << 20]).unwrap();
    let offsets = Column::ragged(Vec::<u8>::new(), vec![0; (1 << 17) + 1]).unwrap();
    let columns = [("values", Column::from(megabyte)), ("offsets", offsets), ("masks", masks)];
    let columns = columns.map(|(name, column)| (name, column.clone().nest(vec![0, column.rows() as u64]).unwrap()));
    write(&root.path().join("small.resv"), &Batch::new(columns).unwrap(), 4 << 20);

    for work in WORK {
        println!("{work}");
        assert_success(&run(child(&[], work, root.path()).env("MALLOC_ARENA_MAX", "1")));
    }
    assert_eq!(files_in(root.path()).len(), 2);
}
