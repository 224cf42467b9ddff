//! `Dataset::map`.

use std::path::Path;
use std::sync::Mutex;

use resview::dataset::MapOptions;
use resview::{Batch, Column, Dataset, Error, ErrorKind, Result, Writer};

fn numbered(path: &Path, rows: u32) -> Dataset {
    let mut writer = Writer::create(path).unwrap();
    writer.write(&Batch::new([("id", Column::from(Vec::from_iter(0..rows)))]).unwrap()).unwrap();
    writer.finish().unwrap();
    Dataset::open(path).unwrap()
}

/// Each row comes 0, 1 or 2 times.
fn repeated(ids: impl Iterator<Item = u32>) -> Vec<u32> {
    ids.flat_map(|id| std::iter::repeat_n(id, id as usize % 3)).collect()
}

#[test]
fn only_what_is_unfinished_or_stale_is_done_again() {
    let directory = tempfile::tempdir().unwrap();
    let source = numbered(&directory.path().join("in.resv"), 100);
    let run = |out: &str, key: &str, threads: usize, last: u32| -> (Result<Dataset>, Vec<u32>) {
        let calls = Mutex::new(Vec::new());
        let options = MapOptions::new(key).batch_size(10).threads(threads);
        let result = source.map(directory.path().join(out), &options, |batch| {
            let ids = batch.values::<u32>("id")?;
            calls.lock().unwrap().push(ids[0]);
            if ids[0] == last {
                return Err(Error::new(ErrorKind::Cancelled, "stop"));
            }
            Batch::new([("y", Column::from(repeated(ids.iter().copied())))])
        });
        (result, calls.into_inner().unwrap())
    };
    let whole = run("whole", "a", 3, 100).0.unwrap();
    assert_eq!(whole.read(..).unwrap().values::<u32>("y").unwrap()[..], repeated(0..100));

    assert_eq!(run("out", "a", 1, 70).0.unwrap_err().kind(), ErrorKind::Cancelled);
    let (result, calls) = run("out", "a", 1, 100);
    assert_eq!((result.unwrap().id(), calls), (whole.id(), vec![70, 80, 90]));
    assert!(run("out", "a", 1, 100).1.is_empty());
    assert_eq!(run("out", "b", 2, 100).1.len(), 10);
}

#[test]
fn bad_maps_publish_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let source = numbered(&directory.path().join("in.resv"), 100);
    let out = directory.path().join("out");
    let options = MapOptions::new("changing").batch_size(10);
    let changing = |batch: Batch| {
        let name = if batch.values::<u32>("id")?[0] < 50 { "a" } else { "b" };
        Batch::new([(name, batch.column("id")?.clone())])
    };
    // A second call finds the first one's parts.
    for _ in 0..2 {
        assert_eq!(source.map(&out, &options, changing).unwrap_err().kind(), ErrorKind::SchemaMismatch);
        assert_eq!(Dataset::open(&out).unwrap_err().io_error().unwrap().kind(), std::io::ErrorKind::NotFound);
    }
    let other = numbered(&directory.path().join("other.resv"), 1);
    assert!(source.map(other.path(), &options, Ok).unwrap_err().to_string().contains("did not make"));
    assert!(source.map(source.path(), &options, Ok).unwrap_err().to_string().contains("that it reads"));
    assert!(source.map(&out, &options.batch_size(0), Ok).is_err());
}
