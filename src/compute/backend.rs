//! What a back end does: a few primitives on bytes, whose arguments have been checked.

use super::conversion::{Conversion, Presence};
use super::predicate::Term;
use super::strided::StridedCopy;
use super::{Input, Output};
use crate::error::{ensure, err};
use crate::{Element, Error, MallocResource, RefResourceView, RefResourceViewMut, Result, Space};

/// Each call is complete when it returns. Every output has exactly the size of its result.
pub(super) trait Backend<S: Space> {
    /// Bytes with arbitrary contents.
    fn allocate(&self, len: usize, alignment: usize) -> Result<RefResourceViewMut<u8, S>>;

    fn count(&self, stencil: Stencil<'_, S>) -> Result<usize>;

    /// Writes the items that the stencil selects, in order, and returns their number.
    fn select(&self, items: Items<'_, S>, stencil: Stencil<'_, S>, target: &mut Target<'_, S>) -> Result<usize>;

    /// `rows.row_bytes` is not 0.
    fn gather_rows(&self, rows: FixedRows<'_, S>, indices: Indices<'_, S>, out: Output<'_, u8, S>) -> Result<()>;

    fn gather_spans(
        &self,
        values: Input<'_, u8, S>,
        item_bytes: usize,
        spans: Spans<'_, S>,
        out: Output<'_, u8, S>,
    ) -> Result<()>;

    /// Writes the offsets of the ranges `starts[i]..ends[i]` laid end to end, and returns the last one, which
    /// saturates far above any possible size.
    fn offsets_of(&self, starts: Input<'_, u64, S>, ends: Input<'_, u64, S>, out: Output<'_, u64, S>) -> Result<u64>;

    fn fill(&self, element: &[u8], out: Output<'_, u8, S>) -> Result<()>;

    fn copy_strided(&self, copy: &StridedCopy, from: Input<'_, u8, S>, to: Output<'_, u8, S>) -> Result<()>;

    fn convert(
        &self,
        conversion: &Conversion,
        values: Input<'_, u8, S>,
        presence: Option<Presence<'_, S>>,
        out: Output<'_, u8, S>,
    ) -> Result<()>;
}

/// Elements of 1, 2, 4, 8 or 16 bytes, and the predicate to test them with.
#[derive(Clone, Copy)]
pub(super) struct Stencil<'a, S> {
    pub bytes: Input<'a, u8, S>,
    pub width: usize,
    pub terms: &'a [Term],
}

impl<S: Space> Stencil<'_, S> {
    pub(super) fn len(&self) -> usize {
        self.bytes.len() / self.width
    }
}

/// What to write for each selected position.
#[derive(Clone, Copy)]
pub(super) enum Items<'a, S> {
    /// The position, as a `u64`.
    Positions,
    /// The item there, of this many bytes, which is not 0.
    Values(Input<'a, u8, S>, usize),
}

impl<S: Space> Items<'_, S> {
    pub(super) fn width(&self) -> usize {
        match self {
            Self::Positions => size_of::<u64>(),
            Self::Values(_, width) => *width,
        }
    }

    /// Whether these are the stencil's own elements, so that one read serves both.
    pub(super) fn are(&self, stencil: &Stencil<'_, S>) -> bool {
        matches!(self, Self::Values(bytes, width) if (bytes.address(), *width) == (stencil.bytes.address(), stencil.width))
    }
}

/// `count` rows that start `stride` bytes apart, and may overlap. All lie within `bytes`.
#[derive(Clone, Copy)]
pub(super) struct FixedRows<'a, S> {
    pub bytes: Input<'a, u8, S>,
    pub count: usize,
    pub stride: usize,
    pub row_bytes: usize,
}

impl<'a, S: Space> FixedRows<'a, S> {
    /// `row_bytes` is not 0.
    pub(super) fn packed(bytes: Input<'a, u8, S>, row_bytes: usize) -> Self {
        Self { bytes, count: bytes.len() / row_bytes, stride: row_bytes, row_bytes }
    }
}

/// Aligned 64-bit row numbers. A negative one reads as too large.
#[derive(Clone, Copy)]
pub(super) struct Indices<'a, S> {
    pub bytes: Input<'a, u8, S>,
    pub is_signed: bool,
}

impl<'a, S: Space> Indices<'a, S> {
    pub(super) fn unsigned(bytes: Input<'a, u8, S>) -> Self {
        Self { bytes, is_signed: false }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() / size_of::<u64>()
    }
}

#[cold]
pub(super) fn index_error(index: u64, is_signed: bool, position: usize, rows: usize) -> Error {
    let index = if is_signed { i128::from(index as i64) } else { index.into() };
    err!(OutOfBounds, "index {index} at position {position} is out of bounds for {rows} rows")
}

/// Runs of items: the one that begins at `starts[i]` goes to `offsets[i]..offsets[i + 1]`.
#[derive(Clone, Copy)]
pub(super) struct Spans<'a, S> {
    pub starts: Input<'a, u64, S>,
    pub offsets: Input<'a, u64, S>,
}

#[cold]
pub(super) fn span_error(position: usize) -> Error {
    err!(OutOfBounds, "the ragged row at position {position} lies outside its values")
}

/// Where a result goes: the start of the caller's buffer, or new memory.
pub(super) enum Target<'a, S> {
    Given(Output<'a, u8, S>),
    New { alignment: usize, made: Option<RefResourceViewMut<u8, S>> },
}

impl<'a, S: Space> Target<'a, S> {
    pub(super) fn given<T: Element>(out: Output<'a, T, S>) -> Self {
        Self::Given(out.bytes())
    }

    /// Runs `write` on new memory, and returns as many bytes as it says it wrote.
    pub(super) fn collect<T: Element>(
        write: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<RefResourceViewMut<T, S>> {
        let mut target = Self::New { alignment: align_of::<T>().max(MallocResource::ALIGNMENT), made: None };
        let written = write(&mut target)?;
        let Self::New { made: Some(mut bytes), .. } = target else { unreachable!("an operation claims its output") };
        bytes.truncate(written);
        bytes.cast()
    }

    /// As [`collect`](Self::collect), for an operation that fills all that it claims.
    pub(super) fn collect_all<T: Element>(
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<RefResourceView<T, S>> {
        Ok(Self::collect(|target| write(target).map(|()| usize::MAX))?.freeze())
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        matches!(self, Self::Given(out) if out.elements().len() >= bytes)
    }

    /// Room for exactly `count` items of `width` bytes. Every "too small" error comes from here, before any write.
    pub(super) fn claim(&mut self, backend: &dyn Backend<S>, count: usize, width: usize) -> Result<Output<'_, u8, S>> {
        let needed = count.saturating_mul(width);
        match self {
            Self::Given(out) => {
                let room = out.elements().len();
                ensure!(room >= needed, OutOfBounds, "the output has room for {} of {count} items", room / width);
                Ok(out.first(needed))
            }
            Self::New { alignment, made } => {
                let fits = needed <= isize::MAX as usize;
                ensure!(fits, OutOfMemory, "{count} items of {width} bytes overflow the address space");
                Ok(made.insert(backend.allocate(needed, *alignment)?).into())
            }
        }
    }
}
