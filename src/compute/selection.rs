//! Saying which elements or rows to keep.

use std::borrow::Cow;

use super::backend::Stencil;
use super::predicate::Program;
use super::{Input, Predicate, Scalar};
use crate::error::ensure;
use crate::{Bool, Element, Host, RefResourceView, RefResourceViewMut, Result, Space};

/// A choice of positions, made by looking at a mask or a stencil of the same length as the data.
///
/// ```
/// use resview::compute::{Compute, Cpu, Predicate, Selection};
///
/// let (scores, labels) = ([0.5f32, 0.25, 0.75], [7u8, 3, 7]);
/// let sevens = Selection::stencil(&labels, &Predicate::equal(7));
/// assert_eq!(&Cpu::new().copy_if(&scores, &sevens)?[..], [0.5, 0.75]);
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Selection<'a, S: Space = Host> {
    elements: Elements<'a, S>,
    width: usize,
    program: Program,
}

#[derive(Clone, Debug)]
enum Elements<'a, S: Space> {
    Borrowed(Input<'a, u8, S>),
    Owned(RefResourceView<u8, S>),
}

impl<'a, S: Space> Selection<'a, S> {
    /// The positions where `mask` is true.
    pub fn mask(mask: impl Into<Input<'a, Bool, S>>) -> Self {
        Self::stencil(mask, &Predicate::non_zero())
    }

    /// The positions where the element of `stencil` passes `predicate`.
    pub fn stencil<T: Scalar>(stencil: impl Into<Input<'a, T, S>>, predicate: &Predicate<T>) -> Self {
        let elements = Elements::Borrowed(stencil.into().bytes());
        Self { elements, width: size_of::<T>(), program: predicate.program.clone() }
    }

    /// What a back end needs, for data of `len` elements or rows.
    pub(super) fn over(&self, len: usize) -> Result<Stencil<'_, S>> {
        let bytes = match &self.elements {
            Elements::Borrowed(bytes) => *bytes,
            Elements::Owned(view) => view.into(),
        };
        let own = bytes.len() / self.width;
        ensure!(own == len, InvalidArgument, "the mask or stencil has length {own}, but the data has {len}");
        Ok(Stencil { bytes, width: self.width, terms: self.program.terms()? })
    }
}

impl Selection<'_> {
    /// The positions where `keep` accepts the element of `stencil`. It is called now, once for each, in order.
    pub fn from_fn<T: Element>(stencil: &[T], mut keep: impl FnMut(T) -> bool) -> Result<Self> {
        let mut flags = RefResourceViewMut::zeroed(stencil.len())?;
        for (flag, &element) in flags.iter_mut().zip(stencil) {
            *flag = u8::from(keep(element));
        }
        Ok(Self { elements: Elements::Owned(flags.freeze()), width: 1, program: Predicate::<u8>::non_zero().program })
    }
}

/// What says which elements of `T` to keep: a `&`[`Predicate<T>`], a `&`[`Selection`], or on the host a closure
/// `FnMut(T) -> bool`.
pub trait Keep<T, S: Space>: Sealed<T, S> {}

impl<T, S: Space, K: Sealed<T, S>> Keep<T, S> for K {}

pub trait Sealed<T, S: Space> {
    #[doc(hidden)]
    fn choose_among<'a>(self, values: Input<'a, T, S>) -> Result<Cow<'a, Selection<'a, S>>>
    where
        Self: 'a;
}

impl<T: Scalar, S: Space> Sealed<T, S> for &Predicate<T> {
    fn choose_among<'a>(self, values: Input<'a, T, S>) -> Result<Cow<'a, Selection<'a, S>>>
    where
        Self: 'a,
    {
        Ok(Cow::Owned(Selection::stencil(values, self)))
    }
}

impl<T, S: Space> Sealed<T, S> for &Selection<'_, S> {
    fn choose_among<'a>(self, _: Input<'a, T, S>) -> Result<Cow<'a, Selection<'a, S>>>
    where
        Self: 'a,
    {
        Ok(Cow::Borrowed(self))
    }
}

impl<T: Element, F: FnMut(T) -> bool> Sealed<T, Host> for F {
    fn choose_among<'a>(self, values: Input<'a, T>) -> Result<Cow<'a, Selection<'a>>>
    where
        Self: 'a,
    {
        Selection::from_fn(values.as_slice(), self).map(Cow::Owned)
    }
}
