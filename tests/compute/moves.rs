//! `gather`, `fill` and `copy_strided`.

use bytemuck::pod_read_unaligned;
use fastrand::Rng;
use resview::{DType, ErrorKind, RefResourceView, Result};

use crate::common::random_bytes;
use crate::harness::numbers::{INTEGERS, Number, all_types, integer_limits};
use crate::harness::{Backend, Case, Expected, Guarded, Harness, LARGE_BYTES, Operation, POISON, Room, Written, sizes};

suites!(gather, fill, copy_strided);

pub struct Gather {
    dtype: DType,
    values: Vec<u8>,
    row_len: usize,
    index_type: DType,
    indices: Vec<i128>,
    offset: usize,
    is_new: bool,
}

impl Operation for Gather {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        let values = backend.input(&self.values, self.dtype, self.offset);
        let indices: Vec<_> = self.indices.iter().map(|&index| Number::Integer(index).write(self.index_type)).collect();
        let indices = backend.input(&indices.concat(), self.index_type, self.offset);
        macro_rules! call {
            ($T:ty, $I:ty) => {{
                let (values, indices): (RefResourceView<$T, _>, RefResourceView<$I, _>) =
                    (values.cast()?, indices.cast()?);
                match self.is_new {
                    true => Written::view(backend, backend.gather(&values, self.row_len, &indices)?),
                    false => out
                        .with(|out| backend.gather_into(&values, self.row_len, &indices, out))
                        .map(|()| Written::InPlace)?,
                }
            }};
        }
        // The two types never meet in the crate, so every pair would only lengthen the build.
        Ok(match self.index_type {
            DType::I64 => with_type!(any self.dtype, T => call!(T, i64)),
            other => with_type!(integer other, I => call!(f32, I)),
        })
    }
}

const ROWS: usize = 101;

pub fn gather_case(rng: &mut Rng, dtype: DType, index_type: DType, row_len: usize, count: usize) -> Case<Gather> {
    let row_bytes = row_len * dtype.size();
    let values = random_bytes(rng, ROWS * row_bytes);
    let indices: Vec<_> = (0..count).map(|_| rng.i128(0..ROWS as i128)).collect();
    let rows: Vec<_> = indices.iter().map(|&index| &values[index as usize * row_bytes..][..row_bytes]).collect();
    let expected = Expected::Exact(rows.concat());
    let room = Room { dtype, len: count * row_len + rng.usize(..3), offset: random_offset(rng) };
    let operation = Gather { dtype, values, row_len, index_type, indices, offset: random_offset(rng), is_new: false };
    Case { operation, room, expected }
}

/// Mostly 0, since one odd address is enough to take a narrow path.
fn random_offset(rng: &mut Rng) -> usize {
    rng.choice([0, 0, 0, 0, 1, 2, 4, 7]).unwrap()
}

fn gather(harness: &mut Harness) {
    let pairs = all_types().map(|dtype| (dtype, DType::I64)).chain(INTEGERS.map(|index_type| (DType::F32, index_type)));
    for (dtype, index_type) in pairs {
        let shapes = sizes().filter(|&size| size < 2050).flat_map(|size| [(1, size), (size.max(1), 5)]);
        for (row_len, count) in shapes.chain([(3, 1000), (16, 1000)]) {
            harness.check(format!("gather {dtype} by {index_type} row={row_len} count={count}"), |rng| {
                let mut case = gather_case(rng, dtype, index_type, row_len, count);
                if rng.u8(..4) == 0 {
                    (case.operation.is_new, case.room) = (true, Room::NONE);
                }
                case
            });
        }
        let (lowest, largest) = integer_limits(index_type).unwrap();
        for bad in [ROWS as i128, largest, lowest, -1].into_iter().filter(|&bad| bad != 0 && bad >= lowest) {
            harness.check(format!("gather {dtype} by {index_type} index={bad}"), |rng| {
                let (mut case, at) = (gather_case(rng, dtype, index_type, 4, 1500), rng.usize(..1499));
                (case.operation.indices[at], case.operation.indices[1499]) = (bad, largest);
                let words = format!("index {bad} at position {at} is out of bounds for {ROWS} rows");
                Case { expected: Expected::Stopped(ErrorKind::OutOfBounds, words), ..case }
            });
        }
        harness.check(format!("gather {dtype} by {index_type} too small"), |rng| {
            let case = gather_case(rng, dtype, index_type, 3, 100);
            let expected = Expected::Refused(ErrorKind::OutOfBounds, "room for 299 of 300 items".into());
            Case { room: Room { len: 299, ..case.room }, expected, ..case }
        });
    }
    for row_len in [0, 2, usize::MAX] {
        harness.check(format!("gather broken rows of {row_len}"), |rng| {
            let mut case = gather_case(rng, DType::U16, DType::I64, 1, 9);
            case.operation.row_len = row_len;
            Case { expected: Expected::Refused(ErrorKind::InvalidArgument, "whole number of rows".into()), ..case }
        });
    }
    for row_len in [25, 1024] {
        let count = LARGE_BYTES / 4 / row_len;
        harness.check(format!("gather large row={row_len}"), |rng| {
            gather_case(rng, DType::F32, DType::U32, row_len, count)
        });
    }
}

pub struct Fill(DType, Vec<u8>);

impl Operation for Fill {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        with_type!(any self.0, T => out.with(|out| backend.fill(out, pod_read_unaligned::<T>(&self.1))))?;
        Ok(Written::InPlace)
    }
}

fn fill(harness: &mut Harness) {
    for dtype in all_types() {
        for len in sizes().chain([LARGE_BYTES / dtype.size()]) {
            harness.check(format!("fill {dtype} len={len}"), |rng| {
                // An element that repeats itself takes another path on a device.
                let period = rng.choice([1, 2, 4, 32, 32]).unwrap();
                let element: Vec<u8> = random_bytes(rng, period).into_iter().cycle().take(dtype.size()).collect();
                let (room, expected) = (Room { dtype, len, offset: random_offset(rng) }, element.repeat(len));
                Case { operation: Fill(dtype, element), room, expected: Expected::Exact(expected) }
            });
        }
    }
}

struct CopyStrided {
    dtype: DType,
    shape: Vec<usize>,
    from: Vec<u8>,
    from_strides: Vec<usize>,
    to_strides: Vec<usize>,
    offset: usize,
}

impl Operation for CopyStrided {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        let Self { shape, from_strides, to_strides, .. } = self;
        let from = backend.input(&self.from, self.dtype, self.offset);
        with_type!(any self.dtype, T => {
            let from = from.cast::<T>()?;
            out.with(|to| backend.copy_strided(shape, &from, from_strides, to, to_strides))
        })?;
        Ok(Written::InPlace)
    }
}

/// The strides of an array whose dimensions may be reordered, stepped through and padded.
fn random_strides(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let mut inner_first: Vec<_> = (0..shape.len()).rev().collect();
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut inner_first);
    }
    let (mut strides, mut next) = (vec![0; shape.len()], rng.choice([1, 1, 1, 2, 3]).unwrap());
    for axis in inner_first {
        strides[axis] = next;
        next = next * shape[axis].max(1) + rng.choice([0, 0, 1, 8]).unwrap();
    }
    strides
}

fn strided_case(rng: &mut Rng, dtype: DType, shape: &[usize], strides: [Vec<usize>; 2]) -> Case<CopyStrided> {
    let mut places = vec![(0, 0)];
    for (axis, &len) in shape.iter().enumerate() {
        let step = |(from, to)| (0..len).map(move |step| (step, from, to));
        let moved = |(step, from, to)| (from + step * strides[0][axis], to + step * strides[1][axis]);
        places = places.into_iter().flat_map(step).map(moved).collect();
    }
    let (from_len, to_len) = places.last().map_or((0, 0), |(from, to)| (from + 1, to + 1));
    let width = dtype.size();
    let (from, mut expected) = (random_bytes(rng, from_len * width), vec![POISON; to_len * width]);
    for (source, destination) in places {
        expected[destination * width..][..width].copy_from_slice(&from[source * width..][..width]);
    }
    let [from_strides, to_strides] = strides;
    let operation =
        CopyStrided { dtype, shape: shape.into(), from, from_strides, to_strides, offset: random_offset(rng) };
    Case {
        operation,
        room: Room { dtype, len: to_len, offset: random_offset(rng) },
        expected: Expected::Exact(expected),
    }
}

fn copy_strided(harness: &mut Harness) {
    let blocks = [&[][..], &[3, 0], &[1, 1], &[33, 31], &[8, 128], &[2, 7, 16], &[5, 4, 3, 2], &[2; 8]];
    for dtype in all_types() {
        let vectors = sizes().filter(|&size| size < 1026).map(|size| vec![size]);
        let batches =
            [1, 2, 7].into_iter().flat_map(|batch| blocks[..7].iter().map(move |block| [&[batch], *block].concat()));
        for shape in vectors.chain(batches).chain(blocks.map(Vec::from)) {
            harness.check(format!("copy_strided {dtype} shape={shape:?}"), |rng| {
                let mut strides = [random_strides(rng, &shape), random_strides(rng, &shape)];
                if !shape.is_empty() && rng.u8(..6) == 0 {
                    strides[0][rng.usize(..shape.len())] = 0;
                }
                strided_case(rng, dtype, &shape, strides)
            });
        }
        for (words, kind) in [
            ("of the destination", ErrorKind::OutOfBounds),
            ("of the source", ErrorKind::OutOfBounds),
            ("overlap", ErrorKind::InvalidArgument),
            ("do not fit shape", ErrorKind::InvalidArgument),
        ] {
            harness.check(format!("copy_strided {dtype} refused: {words}"), |rng| {
                let mut case = strided_case(rng, dtype, &[4, 5], [vec![5, 1], vec![1, 4]]);
                match words {
                    "of the destination" => case.room.len -= 1,
                    "of the source" => case.operation.from_strides[0] = rng.choice([6, usize::MAX]).unwrap(),
                    "overlap" => case.operation.to_strides[1] = 3,
                    _ => case.operation.to_strides.clear(),
                }
                Case { expected: Expected::Refused(kind, words.into()), ..case }
            });
        }
    }
    for (name, to_strides) in [("whole", [300, 1]), ("padded", [301, 1]), ("transposed", [1, 500])] {
        harness.check(format!("copy_strided large {name}"), |rng| {
            strided_case(rng, DType::Struct(32), &[500, 300], [vec![300, 1], to_strides.into()])
        });
    }
}
