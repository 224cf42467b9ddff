//! Checking and simplifying a strided copy.

use crate::Result;
use crate::error::{ensure, err};

pub(super) const MAX_AXES: usize = 8;

/// One dimension of a copy. Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub len: usize,
    pub from: usize,
    pub to: usize,
}

/// Contiguous runs of `run` bytes, placed by `axes`. These go from the outermost in the destination to the innermost,
/// and no two runs overlap there.
#[derive(Debug)]
pub(super) struct StridedCopy {
    pub axes: Vec<Axis>,
    pub run: usize,
}

/// One side of a copy, in elements.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub len: usize,
    pub strides: &'a [usize],
}

impl Side<'_> {
    fn check(self, name: &str, shape: &[usize]) -> Result<()> {
        let Self { len, strides } = self;
        ensure!(strides.len() == shape.len(), InvalidArgument, "{name} strides {strides:?} do not fit shape {shape:?}");
        if shape.contains(&0) {
            return Ok(());
        }
        let last = shape.iter().zip(strides).try_fold(0usize, |last, (count, stride)| {
            last.checked_add((count - 1).checked_mul(*stride)?).filter(|&last| last < len)
        });
        last.filter(|&last| last < len).map(drop).ok_or_else(|| {
            err!(OutOfBounds, "shape {shape:?} with strides {strides:?} passes the {len} elements of the {name}")
        })
    }
}

impl StridedCopy {
    pub(super) fn contiguous(bytes: usize) -> Self {
        Self { axes: Vec::new(), run: bytes }
    }

    pub(super) fn new(shape: &[usize], width: usize, from: Side<'_>, to: Side<'_>) -> Result<Self> {
        from.check("source", shape)?;
        to.check("destination", shape)?;
        if shape.contains(&0) {
            return Ok(Self::contiguous(0));
        }
        let mut inner_first: Vec<Axis> = (0..shape.len())
            .filter(|&axis| shape[axis] > 1)
            .map(|axis| Axis { len: shape[axis], from: from.strides[axis] * width, to: to.strides[axis] * width })
            .collect();
        inner_first.sort_by_key(|axis| axis.to);

        let (mut copy, mut extent) = (Self::contiguous(width), width);
        for axis in inner_first {
            ensure!(
                axis.to >= extent,
                InvalidArgument,
                "destination strides {:?} make the dimensions of shape {shape:?} overlap",
                to.strides
            );
            extent += (axis.len - 1) * axis.to;
            match copy.axes.first_mut() {
                None if (axis.from, axis.to) == (copy.run, copy.run) => copy.run *= axis.len,
                Some(inner) if (axis.from, axis.to) == (inner.from * inner.len, inner.to * inner.len) => {
                    inner.len *= axis.len;
                }
                _ => copy.axes.insert(0, axis),
            }
        }
        let count = copy.axes.len();
        ensure!(count <= MAX_AXES, Limit, "the copy has {count} dimensions that do not merge; the limit is {MAX_AXES}");
        Ok(copy)
    }

    pub(super) fn bytes(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product::<usize>() * self.run
    }
}
