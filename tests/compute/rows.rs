//! `take`, `filter` and `convert_column` on batches with ragged levels, masks and text.

use fastrand::Rng;
use resview::compute::{Scaling, Selection};
use resview::{Array, Batch, Bool, Column, DType, ErrorKind, Result};

use crate::common::{join, random_batch, random_schema};
use crate::harness::{Backend, Case, Expected, Guarded, Harness, Operation, Room, Written};

suites!(take, filter, convert_column);

enum Change {
    Take(Vec<i64>),
    Filter(Vec<Bool>),
    /// Filters the values of each column as an array.
    FilterArrays(Vec<Bool>),
    Convert(DType, Scaling),
}

type ColumnChange<'a, S> = dyn Fn(&Column<S>) -> Result<Column<S>> + 'a;

struct Changed(Batch, Change);

impl Operation for Changed {
    fn run<B: Backend>(&self, backend: &B, _: &mut Guarded<B::Space>) -> Result<Written> {
        let batch = backend.put_batch(&self.0);
        let each = |change: &ColumnChange<'_, B::Space>| {
            Batch::new(batch.columns().map(|(name, column)| Ok((name, change(column)?))).collect::<Result<Vec<_>>>()?)
        };
        let put_mask = |mask: &[Bool]| backend.put(bytemuck::cast_slice(mask)).cast();
        let changed = match &self.1 {
            Change::Take(indices) => backend.take(&batch, &backend.put(bytemuck::cast_slice(indices)).cast::<i64>()?),
            Change::Filter(mask) => backend.filter(&batch, &Selection::mask(&put_mask(mask)?)),
            Change::FilterArrays(mask) => {
                each(&|column| Column::new(backend.filter(column.values(), &Selection::mask(&put_mask(mask)?))?))
            }
            Change::Convert(to, scaling) => each(&|column| backend.convert_column(column, *to, *scaling)),
        };
        Ok(Written::New(flatten(&backend.get_batch(&changed?))))
    }
}

/// Everything that tells two batches apart.
fn flatten(batch: &Batch) -> Vec<u8> {
    let mut bytes = batch.rows().to_le_bytes().to_vec();
    for (name, column) in batch.columns() {
        bytes.extend(format!("{name} {:?} {:?}", column.values(), column.logical_type()).bytes());
        bytes.extend_from_slice(column.values().bytes());
        column.offsets().iter().for_each(|offsets| bytes.extend_from_slice(bytemuck::cast_slice(offsets)));
        for level in 0..=column.depth() {
            let flags = column.validity(level).into_iter().flatten().enumerate();
            bytes.extend(
                flags.filter(|(_, flag)| !flag.get()).flat_map(|(item, _)| [level, item]).flat_map(usize::to_le_bytes),
            );
        }
    }
    bytes
}

fn case(batch: Batch, change: Change, expected: &Batch) -> Case<Changed> {
    Case { operation: Changed(batch, change), room: Room::NONE, expected: Expected::Exact(flatten(expected)) }
}

/// The reference: slices of one row, joined.
fn rows_at(batch: &Batch, rows: impl Iterator<Item = usize>) -> Batch {
    let slices = std::iter::once(0..0).chain(rows.map(|row| row..row + 1));
    join(&slices.map(|rows| batch.slice(rows).unwrap()).collect::<Vec<_>>())
}

fn any_batch(rng: &mut Rng, rows: usize) -> Batch {
    let schema = random_schema(rng);
    random_batch(rng, &schema, rows)
}

fn take_case(rng: &mut Rng, batch: Batch, count: usize) -> Case<Changed> {
    let indices: Vec<_> = (0..count).map(|_| rng.i64(0..batch.rows() as i64)).collect();
    let expected = rows_at(&batch, indices.iter().map(|&index| index as usize));
    case(batch, Change::Take(indices), &expected)
}

fn take(harness: &mut Harness) {
    for (rows, count, rounds) in [(0, 0, 8), (5, 0, 8), (1, 1, 16), (40, 33, 40), (40, 1000, 4), (40, 2049, 2)] {
        for round in 0..rounds {
            harness.check(format!("take rows={rows} count={count} round={round}"), |rng| {
                let batch = any_batch(rng, rows);
                take_case(rng, batch, count)
            });
        }
    }
    for (longest, count) in [(2, 5000), (40_000, 1500)] {
        harness.check(format!("take lists of up to {longest} among empty ones"), |rng| {
            let mut offsets = vec![0];
            (0..200).for_each(|row| offsets.push(offsets[row] + if row % 8 == 1 { rng.u64(..=longest) } else { 0 }));
            let tokens: Vec<u16> = (0..offsets[200]).map(|_| rng.u16(..)).collect();
            take_case(rng, Batch::new([("tokens", Column::ragged(tokens, offsets).unwrap())]).unwrap(), count)
        });
    }
    for (round, (rows, bad)) in [(0, 0), (9, 9), (9, -1), (9, i64::MIN)].into_iter().cycle().take(32).enumerate() {
        harness.check(format!("take rows={rows} index={bad} round={round}"), |rng| Case {
            operation: Changed(any_batch(rng, rows), Change::Take(vec![bad, i64::MAX])),
            room: Room::NONE,
            expected: Expected::Stopped(ErrorKind::OutOfBounds, format!("\"column 0\": index {bad} at position 0")),
        });
    }
}

fn random_mask(rng: &mut Rng, len: usize) -> Vec<Bool> {
    let percent = rng.choice([0, 1, 50, 50, 99, 100]).unwrap();
    (0..len).map(|_| Bool::from(rng.u8(..100) < percent)).collect()
}

fn filter(harness: &mut Harness) {
    let kept = |batch: &Batch, mask: &[Bool]| rows_at(batch, (0..mask.len()).filter(|&row| mask[row].get()));
    for (rows, rounds) in [(0, 8), (1, 16), (65, 40), (1025, 4)] {
        for round in 0..rounds {
            harness.check(format!("filter rows={rows} round={round}"), |rng| {
                let (batch, mask) = (any_batch(rng, rows), random_mask(rng, rows));
                let expected = kept(&batch, &mask);
                case(batch, Change::Filter(mask), &expected)
            });
        }
        for width in [0, 1, 2, 3, 4, 8, 70] {
            harness.check(format!("filter array rows={rows} width={width}"), |rng| {
                let array = crate::common::random_array(rng, DType::I16, &[rows, width]);
                let (batch, mask) = (Batch::new([("x", Column::new(array).unwrap())]).unwrap(), random_mask(rng, rows));
                let expected = kept(&batch, &mask);
                case(batch, Change::FilterArrays(mask), &expected)
            });
        }
    }
    harness.check("filter with a long mask".into(), |rng| Case {
        operation: Changed(any_batch(rng, 5), Change::Filter(random_mask(rng, 6))),
        room: Room::NONE,
        expected: Expected::Refused(ErrorKind::InvalidArgument, "length 6, but the data has 5".into()),
    });
}

/// Missing values must come out missing, though a NaN fits no integer and a bias would move a zero.
fn convert_column(harness: &mut Harness) {
    for (items, width) in [(0, 1), (1, 1), (1000, 0), (1000, 1), (3000, 3), (7, 700)] {
        for is_to_float in [false, true] {
            harness.check(format!("convert_column items={items} width={width} to_float={is_to_float}"), |rng| {
                let (mask, values) =
                    (random_mask(rng, items), (0..items * width).map(|_| rng.i16(..)).collect::<Vec<_>>());
                let batch = |values: Array| {
                    let items = Column::new(values.reshape(&[items, width]).unwrap()).unwrap();
                    let lists = items.with_validity(mask.clone()).unwrap().nest(vec![0, 0, mask.len() as u64]);
                    Batch::new([("x", lists.unwrap())]).unwrap()
                };
                let floats = batch(values.iter().map(|&value| f32::from(value) + 0.5).collect::<Vec<_>>().into());
                match is_to_float {
                    true => case(batch(values.into()), Change::Convert(DType::F32, Scaling::new(1.0, 0.5)), &floats),
                    false => case(floats, Change::Convert(DType::I16, Scaling::new(1.0, -0.5)), &batch(values.into())),
                }
            });
        }
    }
}
