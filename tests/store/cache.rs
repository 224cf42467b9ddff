//! When a cache is rebuilt, and what it says.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use resview::dataset::{Cache, Stale, VacuumOptions, vacuum};
use resview::{Dataset, Error, ErrorKind, Progress};

use crate::common::scratch;
use crate::rows::{assert_holds, batch, files_in, hidden_in, make_old, scanned, set_modified};

/// Why the cache was built, if it was.
#[track_caller]
fn refresh(cache: &Cache) -> Option<Stale> {
    let (foreseen, mut was_built) = (cache.stale().unwrap(), false);
    let build = |writer: &mut resview::Writer| {
        was_built = true;
        writer.write(&batch(0..100))
    };
    let (dataset, reason) = cache.open_or_build(build).unwrap();
    assert_eq!((dataset.rows(), was_built, &reason), (100, reason.is_some(), &foreseen));
    reason
}

/// Writes a file whose time stays the same from one version to the next.
fn write_source(path: &Path, text: &str) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    set_modified(path, UNIX_EPOCH + Duration::from_secs(1_000_000));
    path.to_owned()
}

#[test]
fn each_change_rebuilds_once_and_is_named() {
    let root = scratch();
    let [a, b] = ["a", "b"].map(|name| write_source(&root.path().join(name), name));
    let cache = Cache::new(root.path().join("new/place/cache.resv")).sources([&a, &b]).key("v1");
    let rebuilds = |cache: &Cache, reason| assert_eq!([refresh(cache), refresh(cache)], [Some(reason), None]);
    rebuilds(&cache, Stale::Missing);
    write_source(&b, "longer text");
    rebuilds(&cache, Stale::SourceChanged(b.clone()));
    write_source(&a, "A");
    rebuilds(&cache, Stale::SourceChanged(a.clone()));
    let cache = cache.key("v2");
    rebuilds(&cache, Stale::KeyChanged);
    let cache = cache.sources([&b, &a]);
    rebuilds(&cache, Stale::SourceChanged(b.clone()));
    let cache = cache.sources([&b]);
    rebuilds(&cache, Stale::SourceListChanged);
    assert_eq!(refresh(&cache.force(true)), Some(Stale::Forced));
    assert_eq!(files_in(root.path()).len(), 3);
}

#[test]
fn another_file_of_the_same_size_and_time_is_another_source() {
    let root = scratch();
    let [train, test] = ["one/data", "two/data"].map(|name| write_source(&root.path().join(name), name));
    let cache = Cache::new(root.path().join("cache.resv"));
    refresh(&cache.clone().sources([train]));
    assert_eq!(refresh(&cache.sources([&test])), Some(Stale::SourceChanged(test)));
}

#[test]
fn a_cache_may_move_alone_or_with_its_sources() {
    let root = scratch();
    let at = |name: &str| root.path().join(name);
    write_source(&at("old/source"), "text");
    refresh(&Cache::new(at("old/cache.resv")).sources([at("old/source")]));
    fs::copy(at("old/cache.resv"), at("copy.resv")).unwrap();
    assert_eq!(refresh(&Cache::new(at("copy.resv")).sources([at("old/../old/source")])), None);
    fs::rename(at("old"), at("new")).unwrap();
    assert_eq!(refresh(&Cache::new(at("new/cache.resv")).sources([at("new/source")])), None);
}

/// The bytes of sources that opening a fresh cache reads.
#[track_caller]
fn bytes_read(cache: &Cache) -> u64 {
    let progress = Progress::new();
    cache.clone().progress(&progress).open_or_build(|_| unreachable!()).unwrap();
    progress.done()
}

#[test]
fn a_touched_or_copied_file_is_read_once_and_is_no_change() {
    let root = scratch();
    let at = |name: &str| root.path().join(name);
    for (name, text) in [("old/a", "one"), ("old/b", "three"), ("copy/a", "one"), ("copy/b", "three")] {
        write_source(&at(name), text);
    }
    let cache = Cache::new(at("cache.resv")).sources([at("old")]);
    refresh(&cache);
    assert_eq!([bytes_read(&cache), bytes_read(&cache.clone().by_content(true))], [0, 8]);
    make_old(&at("old/a"));
    assert_eq!((cache.stale().unwrap(), hidden_in(root.path()).len()), (None, 0));
    assert_eq!([bytes_read(&cache), bytes_read(&cache)], [3, 0]);

    let memo = at(".cache.resv.resv-hashes");
    let mut damaged = fs::read(&memo).unwrap();
    damaged[20] ^= 1;
    fs::write(&memo, damaged).unwrap();
    assert_eq!([bytes_read(&cache), bytes_read(&cache)], [3, 0]);

    let cache = cache.sources([at("copy")]);
    assert_eq!([bytes_read(&cache), bytes_read(&cache)], [8, 0]);
    write_source(&at("copy/a"), "two");
    assert_eq!(refresh(&cache), Some(Stale::SourceChanged(at("copy"))));
    assert_eq!((bytes_read(&cache), memo.exists()), (0, false));

    make_old(&at("copy/a"));
    bytes_read(&cache);
    fs::remove_file(at("cache.resv")).unwrap();
    assert_eq!(vacuum(at("cache.resv"), &VacuumOptions::new()).unwrap().removed(), [memo]);
}

#[test]
fn a_directory_stands_for_its_files_but_not_for_the_cache_among_them() {
    for by_content in [false, true] {
        let root = scratch();
        let at = |name: &str| root.path().join(name);
        write_source(&at("cats/1.jpg"), "text");
        #[cfg(unix)]
        for (target, link) in [("..", "cats/loop"), ("nowhere", "dangling"), ("itself", "itself")] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        let cache = Cache::new(at("cache/images.resv")).sources([root.path()]).by_content(by_content);
        let changed = [Some(Stale::SourceChanged(root.path().to_owned())), None];
        assert_eq!([refresh(&cache), refresh(&cache)], [Some(Stale::Missing), None]);
        write_source(&at("cats/2.jpg"), "text");
        assert_eq!([refresh(&cache), refresh(&cache)], changed);
        fs::rename(at("cats"), at("dogs")).unwrap();
        assert_eq!([refresh(&cache), refresh(&cache)], changed);
        fs::remove_file(at("dogs/1.jpg")).unwrap();
        assert_eq!([refresh(&cache), refresh(&cache)], changed);
    }
}

#[test]
fn caches_inside_their_common_source_leave_each_other_fresh() {
    let root = scratch();
    let at = |name: &str| root.path().join(name);
    let raw = write_source(&at("raw.txt"), "text");
    let [train, test] = ["train.resv", "more/test.resv"].map(|name| Cache::new(at(name)).sources([root.path()]));
    let build = |writer: &mut resview::Writer| {
        // The other's lock and temporary file exist meanwhile.
        assert_eq!(refresh(&test), Some(Stale::Missing));
        writer.write(&batch(0..100))
    };
    train.open_or_build(build).unwrap();
    assert_eq!([refresh(&test), refresh(&train)], [None, None]);

    // A cache of something else may be what they are built from, and so may a peer that is named.
    let changed = |path: &Path| Some(Stale::SourceChanged(path.to_owned()));
    refresh(&Cache::new(at("raw.resv")).sources([raw]));
    assert_eq!([refresh(&train), refresh(&test), refresh(&train)], [changed(root.path()), changed(root.path()), None]);
    let test = test.sources([root.path(), &at("train.resv")]);
    refresh(&test);
    train.clone().force(true).open_or_build(|writer| writer.write(&batch(1..101))).unwrap();
    assert_eq!([refresh(&test), refresh(&train)], [changed(&at("train.resv")), None]);
}

#[test]
fn an_incomplete_cache_is_rebuilt() {
    let root = scratch();
    let path = root.path().join("cache.resv");
    let cache = Cache::new(&path);
    refresh(&cache);
    let whole = fs::read(&path).unwrap();
    for len in 0..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        assert_eq!(cache.stale().unwrap(), Some(Stale::Incomplete), "cut at {len}");
    }
    assert_eq!(refresh(&cache), Some(Stale::Incomplete));
    assert_eq!(fs::read(&path).unwrap(), whole);
}

#[test]
fn a_file_that_is_no_dataset_is_replaced_only_by_force() {
    for text in ["a\n1\n".to_owned(), "a,b\n".repeat(100), "\0".repeat(100)] {
        let root = scratch();
        let path = write_source(&root.path().join("mine.csv"), &text);
        let error = Cache::new(&path).open_or_build(|_| unreachable!()).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidArgument, Some(&*path)));
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(refresh(&Cache::new(&path).force(true)), Some(Stale::Forced));
    }
}

#[test]
fn a_dataset_that_is_no_cache_is_replaced_only_by_force() {
    let root = scratch();
    let path = root.path().join("mine.resv");
    let save_during_build = |_: &mut resview::Writer| {
        crate::common::write(&path, &batch(0..5), 1024);
        Ok(())
    };
    let cache = Cache::new(&path);
    for refused in [cache.open_or_build(save_during_build), cache.open_or_build(|_| unreachable!())] {
        assert_eq!(refused.unwrap_err().io_error().unwrap().kind(), io::ErrorKind::AlreadyExists);
        assert_holds(&path, 0..5);
    }
    assert_eq!([refresh(&cache.clone().force(true)), refresh(&cache)], [Some(Stale::Forced), None]);
}

#[test]
fn a_newer_releases_cache_is_replaced_only_by_force() {
    let root = scratch();
    let path = root.path().join("cache.resv");
    refresh(&Cache::new(&path));
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 2;
    let checksum = crc32fast::hash(&bytes[..28]);
    bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert_eq!(Cache::new(&path).open_or_build(|_| unreachable!()).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(refresh(&Cache::new(&path).force(true)), Some(Stale::Forced));
}

#[test]
fn the_record_of_the_sources_is_no_part_of_the_contents() {
    let root = scratch();
    let (plain, path) = (root.path().join("plain.resv"), root.path().join("cache.resv"));
    crate::common::write(&plain, &batch(0..100), 4 << 20);
    refresh(&Cache::new(&path).sources([&plain]).key("v1"));
    let dataset = Dataset::open(&path).unwrap();
    dataset.verify().unwrap();
    assert_eq!(dataset.id(), Dataset::open(&plain).unwrap().id());
    assert!(dataset.metadata().unwrap().is_empty());
}

#[test]
fn a_failed_build_leaves_the_old_cache_and_blocks_nothing() {
    let root = scratch();
    let (path, source) = (root.path().join("cache.resv"), write_source(&root.path().join("source"), "one"));
    let cache = Cache::new(&path).sources([&source]);
    refresh(&cache);
    let (reader, cache) = (Dataset::open(&path).unwrap(), cache.key("v2"));

    let failed = cache.open_or_build(|_| Err(Error::new(ErrorKind::Malformed, "bad line")));
    assert_eq!(failed.unwrap_err().to_string(), "bad line");
    let panicking = cache.clone();
    assert!(thread::spawn(move || panicking.open_or_build(|_| panic!("a bug in the build"))).join().is_err());
    let torn = cache
        .open_or_build(|_| {
            write_source(&source, "two");
            Ok(())
        })
        .unwrap_err();
    assert_eq!((torn.kind(), torn.path()), (ErrorKind::Changed, Some(&*source)));
    assert_eq!(files_in(root.path()), [path.clone(), source]);
    assert_holds(&path, 0..100);

    cache.open_or_build(|writer| writer.write(&batch(7..9))).unwrap();
    assert_holds(&path, 7..9);
    assert_eq!(scanned(&reader).unwrap().len(), 100);
}

#[test]
fn mistaken_paths_are_refused_by_name() {
    let root = scratch();
    let (source, missing) = (write_source(&root.path().join("source"), "text"), root.path().join("missing"));
    let refusal = |cache: Cache| cache.open_or_build(|_| unreachable!()).unwrap_err();
    let error = refusal(Cache::new(root.path().join("cache.resv")).sources([&missing]));
    assert_eq!((error.io_error().unwrap().kind(), error.path()), (io::ErrorKind::NotFound, Some(&*missing)));
    assert!(refusal(Cache::new(&source).sources([&source])).to_string().contains("its own source"));
    assert!(refusal(Cache::new(root.path())).to_string().contains("is a directory"));
    assert_eq!(fs::read_to_string(&source).unwrap(), "text");
}

#[test]
fn waiting_for_another_builder_can_be_cancelled() {
    let root = scratch();
    let (cache, progress) = (Cache::new(root.path().join("cache.resv")), Progress::new());
    let waiter = cache.clone().progress(&progress);
    let build = |writer: &mut resview::Writer| {
        let waiting = thread::spawn(move || waiter.open_or_build(|_| unreachable!()));
        thread::sleep(Duration::from_millis(100));
        progress.cancel();
        assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        writer.write(&batch(0..3))
    };
    assert_eq!(cache.open_or_build(build).unwrap().0.rows(), 3);
}

/// A killed builder's forked children keep its lock, and show no sign of life.
#[test]
fn a_silent_holder_loses_the_lock_and_a_slow_builder_keeps_it() {
    let root = scratch();
    let (slow, silent) = (Cache::new(root.path().join("slow.resv")), Cache::new(root.path().join("silent.resv")));
    let lock = File::create(root.path().join(".silent.resv.resv-lock")).unwrap();
    lock.lock().unwrap();
    thread::scope(|scope| {
        let (started, has_started) = mpsc::channel();
        let (slow, silent) = (&slow, &silent);
        let waiter = scope.spawn(move || has_started.recv().map(|()| slow.open_or_build(|_| unreachable!())));
        let build = |writer: &mut resview::Writer| {
            started.send(()).unwrap();
            assert_eq!(refresh(silent), Some(Stale::Missing));
            thread::sleep(Duration::from_secs(1));
            writer.write(&batch(0..3))
        };
        slow.open_or_build(build).unwrap();
        assert_eq!(waiter.join().unwrap().unwrap().unwrap().1, None);
    });
    assert_eq!(hidden_in(root.path()), [] as [PathBuf; 0]);
}

#[test]
fn another_machines_leftover_goes_once_it_is_old_or_outdone() {
    let root = scratch();
    let [old, recent, racing, unrelated] = ["aaaaaa", "bbbbbb", "cccccc", "d.dddddd"]
        .map(|middle| root.path().join(format!(".cache.resv.{middle}.00000001.resv-tmp")));
    [&old, &recent, &racing, &unrelated].iter().for_each(|path| fs::write(path, "half").unwrap());
    set_modified(&recent, SystemTime::now() - Duration::from_secs(600));
    [&old, &unrelated].iter().for_each(|path| make_old(path));
    let build = |_: &mut resview::Writer| {
        assert!(!old.exists() && recent.exists());
        Ok(())
    };
    Cache::new(root.path().join("cache.resv")).open_or_build(build).unwrap();
    assert_eq!(hidden_in(root.path()), [racing, unrelated]);
}
