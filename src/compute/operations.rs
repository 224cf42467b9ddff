//! The typed face of the operations.

use super::backend::{Items, Target};
use super::conversion::Conversion;
use super::engine::{Engine, presence_in, with_converted};
use super::rows::Taking;
use super::strided::{Side, StridedCopy};
use super::{Input, Integer, Keep, Output, Rows, Scaling, Selection};
use crate::element::element_size;
use crate::error::ensure;
use crate::{Array, Column, DType, Element, Host, RefResourceViewMut, Result, Space};

pub trait Sealed<S: Space> {
    #[doc(hidden)]
    fn engine(&self) -> Engine<'_, S>;
}

/// The operations, run by a [`Cpu`](super::Cpu) on host memory and by a `cuda::Stream` on device memory.
///
/// Both give the same bytes and the same errors. On a stream a call runs after the work already queued there, and
/// returns when it is done.
///
/// A call that ends in `_into` writes the start of the caller's buffer and leaves the rest alone. If the buffer is too
/// small it fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) and writes nothing. After a bad index or a value
/// that does not fit, part of the result may have been written.
pub trait Compute<S: Space = Host>: Sealed<S> {
    /// The elements that `keep` selects, in their order.
    ///
    /// ```
    /// use resview::compute::{Compute, Cpu, Predicate};
    ///
    /// let values = [4, -7, 9, 0];
    /// assert_eq!(&Cpu::new().copy_if(&values, &Predicate::greater_than(0))?[..], [4, 9]);
    /// assert_eq!(&Cpu::new().copy_if(&values, |value: i32| value.abs() > 5)?[..], [-7, 9]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    fn copy_if<'a, T: Element>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        keep: impl Keep<T, S>,
    ) -> Result<RefResourceViewMut<T, S>> {
        Target::collect(|target| Ok(select(self.engine(), values.into(), keep, target)? * size_of::<T>()))
    }

    /// As [`copy_if`](Self::copy_if), into `out`. Returns the number of elements written.
    ///
    /// It is fastest when `out` could hold every element, since then nothing needs counting first.
    fn copy_if_into<'a, 'b, T: Element>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        keep: impl Keep<T, S>,
        out: impl Into<Output<'b, T, S>>,
    ) -> Result<usize> {
        select(self.engine(), values.into(), keep, &mut Target::given(out.into()))
    }

    /// The number of elements that `keep` selects.
    fn count_if<'a, T: Element>(&self, values: impl Into<Input<'a, T, S>>, keep: impl Keep<T, S>) -> Result<usize> {
        let values = values.into();
        self.engine().0.count(keep.choose_among(values)?.over(values.len())?)
    }

    /// The positions of the elements that `keep` selects, in rising order.
    fn indices_if<'a, T: Element>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        keep: impl Keep<T, S>,
    ) -> Result<RefResourceViewMut<u64, S>> {
        let values = values.into();
        let selection = keep.choose_among(values)?;
        let stencil = selection.over(values.len())?;
        Target::collect(|target| Ok(self.engine().0.select(Items::Positions, stencil, target)? * size_of::<u64>()))
    }

    /// The selected rows of an array, a column or all the columns of a batch, with their masks and ragged levels.
    ///
    /// ```
    /// use resview::compute::{Compute, Cpu, Predicate, Selection};
    /// use resview::{Batch, Column};
    ///
    /// let batch = Batch::new([("label", Column::from(vec![1u8, 0, 1])), ("name", Column::text(["a", "bc", "def"]))])?;
    /// let labels = batch.values::<u8>("label")?;
    /// let positive = Cpu::new().filter(&batch, &Selection::stencil(&labels, &Predicate::equal(1)))?;
    /// assert_eq!(positive.column("name")?, &Column::text(["a", "def"]));
    /// # Ok::<(), resview::Error>(())
    /// ```
    fn filter<R: Rows<S>>(&self, rows: &R, selection: &Selection<'_, S>) -> Result<R> {
        rows.filter_rows(self.engine(), selection)
    }

    /// The rows at `indices` of an array, a column or a batch. Indices may repeat; a negative one is out of bounds.
    fn take<'a, R: Rows<S>, I: Integer>(&self, rows: &R, indices: impl Into<Input<'a, I, S>>) -> Result<R> {
        let engine = self.engine();
        engine.widen(indices.into().bytes(), I::DTYPE, |indices| rows.take_rows(Taking(engine, indices)))
    }

    /// The rows at `indices`, where `values` is rows of `row_len` elements. [`take`](Self::take) gathers ragged rows.
    ///
    /// ```
    /// use resview::compute::{Compute, Cpu};
    ///
    /// assert_eq!(&Cpu::new().gather(&[0, 1, 10, 11, 20, 21], 2, &[2u32, 0])?[..], [20, 21, 0, 1]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    fn gather<'a, 'b, T: Element, I: Integer>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        row_len: usize,
        indices: impl Into<Input<'b, I, S>>,
    ) -> Result<RefResourceViewMut<T, S>> {
        Target::collect(|target| {
            Ok(gather(self.engine(), values.into(), row_len, indices.into(), target)? * size_of::<T>())
        })
    }

    /// As [`gather`](Self::gather), into `out`.
    fn gather_into<'a, 'b, 'c, T: Element, I: Integer>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        row_len: usize,
        indices: impl Into<Input<'b, I, S>>,
        out: impl Into<Output<'c, T, S>>,
    ) -> Result<()> {
        gather(self.engine(), values.into(), row_len, indices.into(), &mut Target::given(out.into())).map(drop)
    }

    /// Sets every element of `out` to `value`.
    fn fill<'a, T: Element>(&self, out: impl Into<Output<'a, T, S>>, value: T) -> Result<()> {
        self.engine().0.fill(bytemuck::bytes_of(&value), out.into().bytes())
    }

    /// Copies a block of this shape between two layouts, whose strides count elements.
    ///
    /// A source stride of 0 repeats elements. In the destination each dimension must lie within one step of the next
    /// larger stride, as it does in any slice or transposition of an array.
    ///
    /// ```
    /// use resview::compute::{Compute, Cpu};
    ///
    /// let mut transposed = [0; 6];
    /// Cpu::new().copy_strided(&[2, 3], &[1, 2, 3, 4, 5, 6], &[3, 1], &mut transposed, &[1, 2])?;
    /// assert_eq!(transposed, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    fn copy_strided<'a, 'b, T: Element>(
        &self,
        shape: &[usize],
        from: impl Into<Input<'a, T, S>>,
        from_strides: &[usize],
        to: impl Into<Output<'b, T, S>>,
        to_strides: &[usize],
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        let source = Side { len: from.len(), strides: from_strides };
        let destination = Side { len: to.elements().len(), strides: to_strides };
        let copy = StridedCopy::new(shape, element_size::<T>(), source, destination)?;
        self.engine().0.copy_strided(&copy, from.bytes(), to.bytes())
    }

    /// The values as another type, scaled on the way.
    ///
    /// Floats are rounded to nearest, by way of `f32` to a 16-bit type and of `f64` from a 64-bit integer. A value that does not fit is an error of kind
    /// [`ValueOutOfRange`](crate::ErrorKind::ValueOutOfRange): a finite number that would become infinite or, for an
    /// integer type, one out of range. A fraction fits an integer type only under a [`Scaling`], which rounds it.
    ///
    /// ```
    /// use resview::RefResourceViewMut;
    /// use resview::compute::{Compute, Cpu, Scaling};
    ///
    /// let pixels: RefResourceViewMut<f32> = Cpu::new().convert(&[0u8, 64, 128], Scaling::new(1.0 / 128.0, -1.0))?;
    /// assert_eq!(&pixels[..], [-1.0, -0.5, 0.0]);
    /// assert!(Cpu::new().convert_into(&[65_536u32], Scaling::NONE, &mut [0u16]).is_err());
    /// # Ok::<(), resview::Error>(())
    /// ```
    fn convert<'a, T: Element, U: Element>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        scaling: Scaling,
    ) -> Result<RefResourceViewMut<U, S>> {
        Target::collect(|target| convert::<T, U, S>(self.engine(), values.into(), scaling, target))
    }

    /// As [`convert`](Self::convert), into `out`.
    fn convert_into<'a, 'b, T: Element, U: Element>(
        &self,
        values: impl Into<Input<'a, T, S>>,
        scaling: Scaling,
        out: impl Into<Output<'b, U, S>>,
    ) -> Result<()> {
        convert::<T, U, S>(self.engine(), values.into(), scaling, &mut Target::given(out.into())).map(drop)
    }

    /// As [`convert`](Self::convert), with types known at run time. If nothing changes, the memory is shared.
    fn convert_array(&self, array: &Array<S>, to: DType, scaling: Scaling) -> Result<Array<S>> {
        self.engine().convert_array(array, &Conversion::new(array.dtype(), to, scaling)?, None, to)
    }

    /// As [`convert_array`](Self::convert_array), for a column's values. Missing values become zero, or NaN for floats.
    fn convert_column(&self, column: &Column<S>, to: DType, scaling: Scaling) -> Result<Column<S>> {
        let conversion = Conversion::new(column.values().dtype(), to, scaling)?;
        let values = self.engine().convert_array(column.values(), &conversion, presence_in(column, &conversion), to)?;
        Ok(with_converted(column, values, &conversion))
    }
}

fn select<T: Element, S: Space>(
    engine: Engine<'_, S>,
    values: Input<'_, T, S>,
    keep: impl Keep<T, S>,
    target: &mut Target<'_, S>,
) -> Result<usize> {
    let items = Items::Values(values.bytes(), element_size::<T>());
    engine.0.select(items, keep.choose_among(values)?.over(values.len())?, target)
}

fn gather<T: Element, I: Integer, S: Space>(
    engine: Engine<'_, S>,
    values: Input<'_, T, S>,
    row_len: usize,
    indices: Input<'_, I, S>,
    target: &mut Target<'_, S>,
) -> Result<usize> {
    engine.widen(indices.bytes(), I::DTYPE, |indices| {
        engine.gather(values.bytes(), element_size::<T>(), row_len, indices, target)
    })
}

/// Returns the bytes written.
fn convert<T: Element, U: Element, S: Space>(
    engine: Engine<'_, S>,
    values: Input<'_, T, S>,
    scaling: Scaling,
    target: &mut Target<'_, S>,
) -> Result<usize> {
    // Two structs of one size have one `DType`.
    let is_other_struct = matches!(T::DTYPE, DType::Struct(_)) && T::NAME != U::NAME;
    ensure!(!is_other_struct, Unsupported, "there is no conversion from {} to {}", T::NAME, U::NAME);
    engine.convert(&Conversion::new(T::DTYPE, U::DTYPE, scaling)?, values.bytes(), None, target)?;
    Ok(values.len() * element_size::<U>())
}
