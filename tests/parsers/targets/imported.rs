//! Files of other tools, and what an import makes of them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::{Compression, write::GzEncoder};
use resview::formats::{ArrayFile, ImportOptions, import};
use resview::{Array, Batch, Result};

use super::accepted;

/// The flag that compresses the input, so that the file's size no longer bounds what it holds.
pub const GZIPPED: u8 = 0x40;

/// Rows of no size take no bytes, so a small file can hold billions.
const MOST_ROWS: u64 = 1 << 16;

pub fn write(directory: &Path, name: &str, flags: u8, bytes: &[u8]) -> PathBuf {
    let path = directory.join(if flags & GZIPPED == 0 { name.to_owned() } else { format!("{name}.gz") });
    let mut file = std::fs::File::create(&path).unwrap();
    if flags & GZIPPED == 0 {
        file.write_all(bytes).unwrap();
    } else {
        GzEncoder::new(&file, Compression::none()).write_all(bytes).unwrap();
    }
    // Opening a file that was written just now waits for the clock to tick.
    file.set_modified(SystemTime::now() - Duration::from_secs(1)).unwrap();
    path
}

/// Whether the bytes are themselves compressed, which a plain reading of them does not undo.
pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b")
}

/// The first rows of the import, if it has columns: a scalar becomes a named array.
///
/// An import that succeeds must verify, and one that fails must leave nothing.
pub fn rows_of(source: &Path, options: &ImportOptions) -> Option<Batch> {
    let directory = tempfile::tempdir().unwrap();
    let Some(imported) = accepted(import([source], directory.path().join("out.resv"), options)) else {
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
        return None;
    };
    let dataset = imported.into_dataset();
    dataset.verify().unwrap();
    Some(dataset.read(..dataset.rows().min(MOST_ROWS)).unwrap()).filter(|rows| rows.columns().len() > 0)
}

pub fn in_place(file: Result<ArrayFile>) -> Option<Array> {
    accepted(file.and_then(|file| file.array("data")))
}
