//! Files that were cut, changed, or made to lie with valid checksums.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use resview::dataset::{IoMode, OpenOptions, ScanOptions, WriteOptions};
use resview::{Array, Batch, Bool, Column, Dataset, Error, ErrorKind, Writer};

use crate::common::{MODES, join, open, scratch, write};

fn rows() -> Batch {
    let present = (0..4).map(|row| Bool::from(row != 2)).collect::<Vec<_>>();
    let columns = [
        ("x", Column::from(vec![1u16, 2, 3, 4])),
        ("name", Column::text(["a", "é", "", "cde"]).with_validity(present).unwrap()),
    ];
    Batch::new(columns).unwrap()
}

fn weights() -> Array {
    Array::from(vec![0.5f32, 1.5, 2.5])
}

fn small_file(path: &Path) -> Vec<u8> {
    let mut writer = Writer::create_with(path, &WriteOptions::new().page_bytes(25)).unwrap();
    writer.write(&rows()).unwrap();
    writer.write_array("w", &weights()).unwrap();
    writer.set_metadata("k", "v").unwrap();
    writer.finish().unwrap();
    fs::read(path).unwrap()
}

fn verify(path: &Path, io: IoMode) -> resview::Result<()> {
    open(path, io)?.verify()
}

/// For each way to read, whether it gave the original data.
fn read_every_way(dataset: &Dataset) -> [resview::Result<bool>; 6] {
    let scanned = dataset.scan(&ScanOptions::new().threads(1)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    [
        dataset.read(..).map(|batch| batch == rows()),
        dataset.read(1..2).map(|batch| batch == rows().slice(1..2).unwrap()),
        dataset.take(&[3]).map(|batch| batch == rows().slice(3..).unwrap()),
        scanned.map(|pages| !pages.is_empty() && join(&pages) == rows()),
        dataset.array("w").map(|array| array == weights()),
        dataset.metadata().map(|metadata| metadata.into_iter().eq([("k".into(), "v".into())])),
    ]
}

fn assert_caught(path: &Path, what: &str) -> Error {
    let mut errors = Vec::from(MODES.map(|io| verify(path, io).expect_err(what)));
    for dataset in MODES.iter().filter_map(|&io| open(path, io).ok()) {
        for outcome in read_every_way(&dataset) {
            match outcome {
                Ok(is_original) => assert!(is_original, "{what} gave wrong data"),
                Err(error) => errors.push(error),
            }
        }
    }
    for error in &errors {
        assert!(error.path() == Some(path) && error.offset().is_some(), "{what}: {error}");
        assert_ne!(error.kind(), ErrorKind::OutOfMemory, "{what}");
    }
    errors.swap_remove(0)
}

#[test]
fn a_file_cut_at_any_length_is_caught() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let bytes = small_file(&path);
    assert!(read_every_way(&Dataset::open(&path).unwrap()).into_iter().all(Result::unwrap));
    for len in 0..bytes.len() {
        fs::write(&path, &bytes[..len]).unwrap();
        assert_eq!(assert_caught(&path, &format!("a cut at {len}")).kind(), ErrorKind::Truncated);
    }
    fs::write(&path, [&bytes[..], &bytes[..]].concat()).unwrap();
    assert_caught(&path, "a doubled file");
}

#[test]
fn a_change_of_any_byte_is_caught() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let bytes = small_file(&path);
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[position] ^= 1 << (position % 8);
        fs::write(&path, changed).unwrap();
        let error = assert_caught(&path, &format!("a change at {position}"));
        assert!(error.offset().unwrap() <= position as u64, "{position}: {error}");
    }
}

#[test]
fn damage_is_pinned_to_its_column_page_and_block_and_spares_the_rest() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let x: Vec<u64> = (0..30_000).map(|row| row | 0xabcd << 48).collect();
    write(
        &path,
        &Batch::new([("y", Column::from(vec![0u8; 30_000])), ("x", Column::from(x.clone()))]).unwrap(),
        90_000,
    );
    let mut bytes = fs::read(&path).unwrap();
    let position = bytes.windows(8).position(|window| window == x[15_000].to_le_bytes()).unwrap();
    bytes[position] ^= 1;
    fs::write(&path, bytes).unwrap();
    let block = position - 5000 * 8 % 16_384;
    let message = format!(
        "{}: column \"x\", page 1, byte {block}: checksum mismatch; rebuild or copy the file again",
        path.display()
    );
    for io in MODES {
        let dataset = open(&path, io).unwrap();
        assert_eq!(dataset.verify().unwrap_err().to_string(), message);
        for _ in 0..2 {
            assert_eq!(dataset.take(&[15_001]).unwrap_err().to_string(), message);
        }
        assert_eq!(dataset.take(&[10_001, 19_999]).unwrap().values::<u64>("x").unwrap()[..], [x[10_001], x[19_999]]);
        assert_eq!(dataset.select(["y"]).unwrap().scan(&ScanOptions::new()).unwrap().map(Result::unwrap).count(), 3);
        let outcomes: Vec<_> = dataset
            .scan(&ScanOptions::new())
            .unwrap()
            .map(|page| page.map(|_| ()).map_err(|error| error.to_string()))
            .collect();
        assert_eq!(outcomes, [Ok(()), Err(message.clone())]);

        let trusting = Dataset::open_with(&path, &OpenOptions::new().io(io).checksums(false)).unwrap();
        assert_eq!(trusting.take(&[15_000]).unwrap().values::<u64>("x").unwrap()[..], [x[15_000] ^ 1]);
        assert!(trusting.verify().is_err());
    }
}

#[test]
fn copying_modes_verify_every_read_and_survive_truncation() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    for io in [IoMode::Auto, IoMode::Read, IoMode::Direct] {
        let mut bytes = small_file(&path);
        let dataset = open(&path, io).unwrap();
        let before = dataset.read(..).unwrap();
        bytes[64] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert_eq!(dataset.read(..).unwrap_err().kind(), ErrorKind::Checksum);
        fs::write(&path, [0; 10]).unwrap();
        assert_eq!(dataset.read(..).unwrap_err().kind(), ErrorKind::Truncated);
        assert_eq!(before, rows());
    }
}

fn word(bytes: &[u8], at: usize) -> usize {
    usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap())
}

fn index_of(bytes: &[u8]) -> std::ops::Range<usize> {
    let start = word(bytes, bytes.len() - 40);
    start..start + word(bytes, bytes.len() - 32)
}

/// Repairs the checksums of the header and of an index that fits in one block.
fn reseal(bytes: &mut [u8]) {
    for range in [0..28, index_of(bytes)] {
        let checksum = crc32fast::hash(&bytes[range.clone()]);
        bytes[range.end..][..4].copy_from_slice(&checksum.to_le_bytes());
    }
}

#[test]
fn what_only_a_newer_version_can_read_is_refused_by_name() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let original = small_file(&path);
    let index = index_of(&original).start;
    let segments =
        index + 64 + word(&original, index + 32) + word(&original, index + 40) + 8 * word(&original, index + 8);
    for (position, value, named) in
        [(8, 2, "format version 2"), (17, 4, "feature bit 10"), (segments + 48 + 40, 3, "codec 3")]
    {
        let mut bytes = original.clone();
        bytes[position] = value;
        reseal(&mut bytes);
        fs::write(&path, bytes).unwrap();
        let error = Dataset::open(&path).and_then(|dataset| dataset.read(..)).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(named), "{error}");
    }
}

#[test]
fn a_lying_file_with_valid_checksums_gives_errors_and_no_panic() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let original = small_file(&path);
    let (mut rng, mut opened) = (Rng::with_seed(7), 0);
    for round in 0..4000 {
        let mut bytes = original.clone();
        for _ in 0..rng.usize(1..4) {
            let position =
                rng.usize(if round % 4 == 0 { 32 } else { index_of(&original).start }..index_of(&original).end - 8);
            match rng.u8(..4) {
                0 => bytes[position..position + 8].fill(rng.choice([0, 0x7f, 0xff]).unwrap()),
                1 => bytes[position] = bytes[position].wrapping_add(rng.choice([1, 8, 64, 255]).unwrap()),
                _ => bytes[position] = rng.u8(..),
            }
        }
        reseal(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        let options = OpenOptions::new().io(MODES[1 + round % 2]).checksums(round % 3 == 0);
        let Ok(dataset) = Dataset::open_with(&path, &options) else { continue };
        opened += 1;
        assert_eq!(dataset.verify().is_ok(), bytes == original, "round {round}");
        let errors = read_every_way(&dataset).into_iter().filter_map(Result::err).chain(dataset.arrays().err());
        errors.for_each(|error| {
            assert!(error.kind() != ErrorKind::OutOfMemory && error.path().is_some(), "{round}: {error}")
        });
    }
    assert!(opened > 1000, "only {opened} files got past the checks at opening");
}

#[test]
fn other_things_than_datasets_are_named_errors() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    assert_eq!(Dataset::open(&path).unwrap_err().io_error().unwrap().kind(), std::io::ErrorKind::NotFound);
    fs::write(&path, "a,b\n1,2\n").unwrap();
    assert!(Dataset::open(&path).unwrap_err().to_string().contains("not a resview dataset"));
    let error = Writer::create(directory.path().join("absent/data.resv")).unwrap_err();
    assert_eq!(error.io_error().unwrap().kind(), std::io::ErrorKind::NotFound);
}
