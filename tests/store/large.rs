//! Offsets and row numbers beyond 32 bits.

use resview::dataset::ScanOptions;
use resview::{Array, Batch, Column, Writer};

use crate::common::{MODES, open, scratch};
use crate::rows::append_batch;

const PAGE: u64 = 4 << 20;
const EDGE: u64 = 1 << 32;
const ROWS: u64 = EDGE + 2 * PAGE;

/// Rows that are 2^32 apart differ, and so do neighbours.
fn value(row: u64) -> u8 {
    (row % 251) as u8
}

#[test]
fn rows_and_arrays_beyond_4_gib_read_back() {
    let root = scratch();
    let cycle = Batch::new([("x", Column::from(Vec::from_iter((0..PAGE + 251).map(value))))]).unwrap();
    let rows =
        |first: u64, count: u64| cycle.slice(usize::from(value(first))..).unwrap().slice(..count as usize).unwrap();
    let mut writer = Writer::append(root.path()).unwrap();
    (0..ROWS / PAGE).for_each(|page| writer.write(&rows(page * PAGE, PAGE)).unwrap());
    writer.write_array("after", &Array::from(vec![1u32, 2, 3])).unwrap();
    writer.finish().unwrap();
    append_batch(root.path(), &rows(ROWS, 100)).unwrap();

    let picks = [0, (1 << 31) - 1, 1 << 31, EDGE - 1, EDGE, EDGE + PAGE + 7, ROWS + 99];
    for mode in MODES {
        let dataset = open(root.path(), mode).unwrap();
        assert!(dataset.rows() == ROWS + 100 && dataset.stored_bytes() > ROWS);
        assert_eq!(dataset.take(&picks).unwrap().values::<u8>("x").unwrap()[..], picks.map(value));
        for edge in [EDGE, ROWS] {
            assert_eq!(dataset.read(edge - 50..edge + 50).unwrap(), rows(edge - 50, 100));
        }
        assert_eq!(dataset.array("after").unwrap().view::<u32>().unwrap()[..], [1, 2, 3]);
        let mut next = EDGE - 10;
        for page in dataset.scan(&ScanOptions::new().rows(next..)).unwrap().map(Result::unwrap) {
            assert_eq!(page, rows(next, page.rows() as u64));
            next += page.rows() as u64;
        }
        assert_eq!(next, dataset.rows());
    }
}
