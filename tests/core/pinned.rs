//! Files of format 1, which every release must read the same. Never write them again: add new ones.

use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};
use resview::dataset::{Compression, Field, Schema, WriteOptions};
use resview::{
    AlignedReader, AlignedWriter, Array, Batch, Bool, Categories, Column, DType, Element, LogicalType, RefResourceView,
    TimeUnit, Writer,
};

use crate::common::{MODES, open};

const ROWS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    index: u32,
    value: f32,
}

impl Element for Entry {
    const NAME: &'static str = "Entry";
}

struct Pinned {
    name: &'static str,
    id: &'static str,
    options: WriteOptions,
    rows: Batch,
    /// Sorted by name.
    arrays: Vec<(String, Array)>,
}

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-1", name].iter().collect()
}

/// Byte `i` is `i % 251`.
fn counting(dtype: DType, shape: &[usize]) -> Array {
    let bytes: Vec<u8> = (0..shape.iter().product::<usize>() * dtype.size()).map(|i| (i % 251) as u8).collect();
    Array::from_bytes(RefResourceView::copy_of(&bytes).unwrap(), dtype, shape).unwrap()
}

fn fixed(dtype: DType, shape: &[usize]) -> Column {
    Column::new(counting(dtype, shape)).unwrap()
}

fn without(column: Column, missing: &[usize]) -> Column {
    let present: Vec<Bool> = (0..column.rows()).map(|row| Bool::from(!missing.contains(&row))).collect();
    column.with_validity(present).unwrap()
}

fn entries() -> Vec<Entry> {
    (0..ROWS as u32).map(|index| Entry { index, value: index as f32 / 2.0 }).collect()
}

fn every_dtype() -> Pinned {
    let columns = DType::BUILT_IN[..17].iter().map(|&dtype| (dtype.to_string(), fixed(dtype, &[ROWS])));
    let columns = columns.chain([("struct".to_owned(), Column::from(entries()))]);
    let arrays = DType::BUILT_IN[..17].iter().map(|&dtype| (dtype.to_string(), counting(dtype, &[2, 3])));
    let mut arrays: Vec<_> = arrays.chain([("struct".to_owned(), entries().into())]).collect();
    arrays.sort_by(|left, right| left.0.cmp(&right.0));
    Pinned {
        name: "dtypes.resv",
        id: "481839432da3f82fbf0eb94da623b757",
        options: WriteOptions::new(),
        rows: Batch::new(columns).unwrap(),
        arrays,
    }
}

fn every_column_kind() -> Pinned {
    let lists = |items: Column| items.nest(vec![0, 2, 2, 3, 7, 7, 8, 10]).unwrap();
    let meaning = |column: Column, logical_type| column.with_logical_type(logical_type).unwrap();
    let ticks = |dtype, logical_type| meaning(fixed(dtype, &[ROWS]), logical_type);
    let words = ["", "a", "naïve", "日本語", "line\nbreak", "007", "🙂", "x", "y", "z"];
    let inner_lists = without(fixed(DType::I16, &[9]), &[4]).nest(vec![0, 1, 1, 3, 3, 4, 6, 6, 7, 8, 9]).unwrap();
    let columns = [
        ("matrix", fixed(DType::F32, &[ROWS, 2, 3])),
        ("no size", fixed(DType::F64, &[ROWS, 0])),
        ("nullable integer", without(fixed(DType::I32, &[ROWS]), &[1, 6])),
        ("nullable float", without(fixed(DType::F32, &[ROWS, 2]), &[0])),
        ("ragged", lists(fixed(DType::U16, &[10]))),
        ("ragged pairs", lists(fixed(DType::F16, &[10, 2]))),
        ("nullable at each level", without(lists(without(inner_lists, &[1])), &[4])),
        ("text", without(Column::text(&words[..ROWS]), &[1])),
        ("lists of text", lists(Column::text(words))),
        ("bytes", meaning(lists(fixed(DType::U8, &[10])), LogicalType::Bytes)),
        ("fixed bytes", meaning(fixed(DType::U8, &[ROWS, 4]), LogicalType::Bytes)),
        ("instant", ticks(DType::I64, LogicalType::Timestamp(TimeUnit::Nanosecond, Some("Europe/Oslo".into())))),
        ("wall clock", ticks(DType::I64, LogicalType::Timestamp(TimeUnit::Second, None))),
        ("date", ticks(DType::I32, LogicalType::Date(TimeUnit::Day))),
        ("time", ticks(DType::I32, LogicalType::Time(TimeUnit::Millisecond))),
        ("duration", ticks(DType::I64, LogicalType::Duration(TimeUnit::Microsecond))),
        ("indices", meaning(lists(Column::from((0..10u32).collect::<Vec<_>>())), LogicalType::SparseIndices(12))),
    ];
    let (options, rows) = (WriteOptions::new().page_bytes(600), Batch::new(columns).unwrap());
    Pinned { name: "columns.resv", id: "84a440eca644a827ba7551a23f136b4f", options, rows, arrays: Vec::new() }
}

fn categories() -> Pinned {
    let named = |column: Column, names: &[&str], is_ordered| {
        column.with_logical_type(LogicalType::Category(Categories::new(names).unwrap().ordered(is_ordered))).unwrap()
    };
    let present = |flags: [u8; 3]| flags.map(|flag| Bool::from(flag == 1)).to_vec();
    let rows = Batch::new([
        ("names", named(vec![3i32, 0, 1].into(), &["cat", "", "12:a", "日本語 and more"], false)),
        (
            "ranks",
            named(Column::from(vec![1u8, 0, 0]).with_validity(present([1, 0, 1])).unwrap(), &["low", "high"], true),
        ),
        ("lists", named(Column::ragged(vec![1i64, 0, 1], vec![0, 2, 2, 3]).unwrap(), &["a", "b"], false)),
        ("no names", named(Column::from(vec![0i32; 3]).with_validity(present([0; 3])).unwrap(), &[], false)),
    ]);
    let options = WriteOptions::new();
    Pinned {
        name: "categories.resv",
        id: "97985cc39438637efba3f6a29de5186c",
        options,
        rows: rows.unwrap(),
        arrays: Vec::new(),
    }
}

fn array_shapes() -> Pinned {
    let shapes: [(&str, &[usize]); 5] =
        [("empty", &[0]), ("five blocks", &[33_000]), ("no columns", &[2, 0]), ("scalar", &[]), ("größe", &[1, 2, 3])];
    let mut arrays = shapes.map(|(name, shape)| (name.to_owned(), counting(DType::U16, shape))).to_vec();
    arrays.sort_by(|left, right| left.0.cmp(&right.0));
    let rows = Batch::new::<&str>([]).unwrap();
    Pinned {
        name: "arrays.resv",
        id: "cbb3e7b16fba25d155258732d6c8cd73",
        options: WriteOptions::new().alignment(256),
        rows,
        arrays,
    }
}

/// Every transform and kind of plane, two frames, and two stripes.
fn compressed(codec: Compression, name: &'static str, id: &'static str) -> Pinned {
    let mixed = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_pow(2) >> 32;
    let array = |dtype: DType, len: u64, element: &dyn Fn(u64) -> u64| {
        let bytes = (0..len).flat_map(|index| element(index).to_le_bytes().into_iter().take(dtype.size()));
        Array::from_bytes(RefResourceView::copy_of(&Vec::from_iter(bytes)).unwrap(), dtype, &[len as usize]).unwrap()
    };
    let arrays = [
        ("differences", array(DType::I64, 9000, &|index| 1_000_000_000_000 + 5 * index - mixed(index) % 8)),
        ("planes", array(DType::U32, 1501, &|index| mixed(index) & 0x01ff_0003 | 0x5a00)),
        ("ranks", array(DType::U64, 3000, &|index| mixed(mixed(index) % 300))),
        ("rotated", array(DType::BF16, 3001, &|index| mixed(index) & 0x807f | (125 + (mixed(index) >> 16) % 3) << 7)),
        ("stripes", Array::from([vec![9u8; 4 << 20], (0..1000).map(|index| (index % 3) as u8).collect()].concat())),
    ];
    let words = (0..2000).map(|row| ["to be", "or not", "", "été"][mixed(row) as usize % 4]);
    let present: Vec<Bool> = (0..2000).map(|row| Bool::from(row % 100 != 7)).collect();
    Pinned {
        name,
        id,
        options: WriteOptions::new().compression(codec),
        rows: Batch::new([("text", Column::text(words).with_validity(present).unwrap())]).unwrap(),
        arrays: arrays.map(|(name, array)| (name.to_owned(), array)).to_vec(),
    }
}

impl Pinned {
    fn schema(&self) -> Schema {
        let fields = self.rows.columns().map(|(name, column)| Field::of(name, column).with_metadata("about", name));
        Schema::new(fields).unwrap()
    }

    fn write(&self) {
        let mut writer = Writer::create_with(fixture(self.name), &self.options).unwrap();
        writer.set_schema(self.schema()).unwrap();
        writer.set_metadata("name", self.name).unwrap();
        writer.write(&self.rows).unwrap();
        self.arrays.iter().for_each(|(name, array)| writer.write_array(name, array).unwrap());
        println!("{}: {}", self.name, writer.finish().unwrap());
    }
}

#[test]
fn datasets_of_format_1_read_the_same_in_every_mode() {
    let ans = compressed(Compression::Ans, "ans.resv", "13cfcc8e0b5530b3191d1f662e129d9f");
    let zstd =
        cfg!(feature = "zstd").then(|| compressed(Compression::Zstd, "zstd.resv", "9775d60c3ed819582bd32b899c471e86"));
    for pinned in [every_dtype(), every_column_kind(), categories(), array_shapes(), ans].into_iter().chain(zstd) {
        if !fixture(pinned.name).exists() {
            pinned.write();
            panic!("{} was missing and has been written; pin its id and commit it", pinned.name);
        }
        for io in MODES {
            let dataset = open(&fixture(pinned.name), io).unwrap();
            dataset.verify().unwrap();
            assert_eq!((dataset.id().to_string(), dataset.schema()), (pinned.id.to_owned(), &pinned.schema()));
            assert_eq!(dataset.metadata().unwrap(), [("name".to_owned(), pinned.name.to_owned())].into());
            assert_eq!(dataset.read(..).unwrap(), pinned.rows);
            let read = |name: &str| (name.to_owned(), dataset.array(name).unwrap());
            assert_eq!(Vec::from_iter(dataset.arrays().unwrap().iter().map(|info| read(info.name()))), pinned.arrays);
        }
    }
}

#[test]
fn records_of_format_1_are_read_and_written_the_same() {
    let mut out = AlignedWriter::new(Vec::new());
    out.write_vec(&[1.5f32, -2.0, 3.25]).unwrap();
    out.write_vec(&entries()).unwrap();
    out.write_untyped_vec(&[7u16]).unwrap();
    let written = out.finish().unwrap();
    assert_eq!(written, std::fs::read(fixture("records.bin")).unwrap());

    let mut input = AlignedReader::open(fixture("records.bin")).unwrap();
    assert_eq!(input.read_vec::<f32>().unwrap()[..], [1.5, -2.0, 3.25]);
    assert_eq!(input.read_vec::<Entry>().unwrap()[..], entries());
    assert_eq!((&input.read_untyped_vec::<u16>().unwrap()[..], input.remaining()), (&[7][..], 0));
}
