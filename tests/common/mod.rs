//! Seeded random columns and datasets.
#![allow(dead_code)]

#[cfg(target_os = "linux")]
pub mod page_cache;
pub mod patterns;

use std::path::Path;

use fastrand::Rng;
use resview::dataset::{Field, IoMode, OpenOptions, Schema, WriteOptions};
use resview::{Array, Batch, Bool, Column, DType, Dataset, LogicalType, RefResourceView, Writer};

pub const MODES: [IoMode; 4] = [IoMode::Auto, IoMode::Mmap, IoMode::Read, IoMode::Direct];

/// On a real disk, where direct I/O works; the system's temporary directory may be in memory.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

pub fn random_array(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Array {
    let bytes = random_bytes(rng, shape.iter().product::<usize>() * dtype.size());
    Array::from_bytes(RefResourceView::copy_of(&bytes).unwrap(), dtype, shape).unwrap()
}

pub fn random_schema(rng: &mut Rng) -> Schema {
    let fields = (0..rng.usize(1..5)).map(|number| {
        let name = format!("column {number}");
        let field = if rng.u8(..6) == 0 {
            Field::new(&name, DType::U8).with_depth(rng.usize(1..3)).with_logical_type(LogicalType::Text)
        } else {
            let shape = rng.choice([&[][..], &[], &[3], &[2, 5], &[0], &[70]]).unwrap();
            let dtype = *rng.choice(DType::BUILT_IN).unwrap();
            Field::new(&name, dtype).with_item_shape(shape).with_depth(rng.choice([0, 0, 1, 1, 2, 3]).unwrap())
        };
        (0..=field.depth() - usize::from(*field.logical_type() == LogicalType::Text))
            .filter(|_| rng.u8(..3) == 0)
            .fold(field, Field::with_nullable)
    });
    Schema::new(fields.collect::<Vec<_>>()).unwrap()
}

pub fn random_batch(rng: &mut Rng, schema: &Schema, rows: usize) -> Batch {
    Batch::new(schema.fields().iter().map(|field| (field.name(), random_level(rng, field, 0, rows)))).unwrap()
}

fn random_level(rng: &mut Rng, field: &Field, level: usize, items: usize) -> Column {
    let column = if *field.logical_type() == LogicalType::Text && level + 1 == field.depth() {
        Column::text((0..items).map(|_| (0..rng.usize(..6)).map(|_| rng.char(..)).collect::<String>()))
    } else if level == field.depth() {
        Column::new(random_array(rng, field.dtype(), &[&[items], field.item_shape()].concat())).unwrap()
    } else {
        let mut offsets = vec![0];
        (0..items).for_each(|item| offsets.push(offsets[item] + rng.u64(..5)));
        random_level(rng, field, level + 1, offsets[items] as usize).nest(offsets).unwrap()
    };
    if !field.is_nullable(level) {
        return column;
    }
    // Sometimes so rare that some pages have nothing missing.
    let odds = rng.choice([3, 200]).unwrap();
    column.with_validity((0..items).map(|_| Bool::from(rng.u32(..odds) > 0)).collect::<Vec<_>>()).unwrap()
}

pub fn write(path: &Path, batch: &Batch, page_bytes: usize) {
    let mut writer = Writer::create_with(path, &WriteOptions::new().page_bytes(page_bytes)).unwrap();
    writer.write(batch).unwrap();
    writer.finish().unwrap();
}

pub fn open(path: &Path, io: IoMode) -> resview::Result<Dataset> {
    Dataset::open_with(path, &OpenOptions::new().io(io))
}

pub fn join(batches: &[Batch]) -> Batch {
    Batch::new(batches[0].columns().map(|(name, _)| {
        let parts: Vec<Column> = batches.iter().map(|batch| batch.column(name).unwrap().clone()).collect();
        (name, Column::concat(&parts).unwrap())
    }))
    .unwrap()
}
