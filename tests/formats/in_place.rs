//! Other tools' files that change while they are open.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use resview::formats::ArrayFile;
use resview::{DType, ErrorKind, Result};

use crate::{Folder, gzip};

const LEN: usize = 100_000;

/// An IDX file of `len` equal bytes.
fn idx(value: u8, len: usize) -> Vec<u8> {
    [&[0, 0, 8, 1][..], &(len as u32).to_be_bytes(), &vec![value; len]].concat()
}

fn values(file: &ArrayFile) -> Result<Vec<u8>> {
    Ok(file.array("data")?.bytes().to_vec())
}

#[test]
fn a_file_that_is_edited_gives_an_error_and_held_arrays_stay() {
    let edits: [fn(&Path); 4] = [
        |path| fs::write(path, idx(2, LEN)).unwrap(),
        |path| fs::write(path, idx(2, 2 * LEN)).unwrap(),
        |path| File::options().write(true).open(path).unwrap().set_len(20).unwrap(),
        |path| {
            let modified = fs::metadata(path).unwrap().modified().unwrap();
            fs::write(path, idx(2, LEN)).unwrap();
            File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
        },
    ];
    for contents in [idx(1, LEN), gzip(idx(1, LEN))] {
        for edit in edits {
            let folder = Folder::new();
            let path = folder.put("images-idx", &contents);
            let file = ArrayFile::open(&path).unwrap();
            let held = file.array("data").unwrap();
            edit(&path);
            let error = values(&file).unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&*path)));
            assert!(held.bytes()[..] == [1; LEN]);
        }
    }
}

#[test]
fn a_file_that_is_replaced_or_removed_keeps_its_values() {
    let folder = Folder::new();
    let path = folder.put("images-idx", idx(1, LEN));
    let first = ArrayFile::open(&path).unwrap();
    fs::rename(folder.put("new", idx(2, LEN)), &path).unwrap();
    let second = ArrayFile::open(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(values(&first).unwrap() == [1; LEN] && values(&second).unwrap() == [2; LEN]);
}

#[test]
fn a_write_in_the_middle_of_reads_never_shows() {
    let folder = Folder::new();
    for _ in 0..20 {
        let path = folder.put("tokens.bin", vec![1; 4 << 20]);
        let file = ArrayFile::open_tokens(&path, DType::U16).unwrap();
        let is_reading = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_reading.load(Relaxed) {
                    std::thread::yield_now();
                }
                std::io::Write::write_all(&mut File::options().write(true).open(&path).unwrap(), &vec![2; 4 << 20])
                    .unwrap();
            });
            is_reading.store(true, Relaxed);
            loop {
                match values(&file) {
                    Ok(bytes) => assert!(!bytes.contains(&2)),
                    Err(error) => break assert_eq!(error.kind(), ErrorKind::Changed),
                }
            }
        });
    }
}

#[test]
fn documents_are_never_cut_by_another_index() {
    let index = |first: i32| {
        let counts = [2u64, 3].map(u64::to_le_bytes).concat();
        let lengths = [first, 4 - first].map(i32::to_le_bytes).concat();
        let pointers_and_boundaries = [0, first as u64, 0, 1, 2].map(u64::to_le_bytes).concat();
        [&b"MMIDIDX\0\0"[..], &1u64.to_le_bytes(), &[1], &counts, &lengths, &pointers_and_boundaries].concat()
    };
    for is_renamed in [false, true] {
        let folder = Folder::new();
        let path = folder.put("corpus.idx", index(1));
        let file = ArrayFile::open(folder.put("corpus.bin", [1, 2, 3, 4])).unwrap();
        assert_eq!(file.documents().unwrap().offsets()[0][..], [0, 1, 4]);
        fs::rename(folder.put(if is_renamed { "new" } else { "corpus.idx" }, index(3)), &path).unwrap();
        assert_eq!(file.documents().unwrap_err().kind(), ErrorKind::Changed);
    }
}
