//! Element types and their on-disk tags.

mod dtype;
mod scalars;

pub use dtype::DType;
pub use scalars::{Bool, F8E4M3, F8E5M2};

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::Complex;

/// A plain type that views hold and files store.
///
/// Implement it for your own [`Pod`] struct by declaring a name:
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Entry {
///     index: u32,
///     value: f32,
/// }
///
/// impl resview::Element for Entry {
///     const NAME: &'static str = "Entry";
/// }
///
/// assert_eq!(<Entry as resview::Element>::DTYPE.tag(), 0x8008);
/// ```
///
/// A record guards such a struct by its size alone; a dataset also stores and compares the name. Zero-sized types
/// and types of 32 KiB or more do not compile.
#[diagnostic::on_unimplemented(note = "for `bool` use `resview::Bool`, and for `usize` use `u64`")]
pub trait Element: Pod + Send + Sync {
    /// The name that a dataset stores and errors print.
    const NAME: &'static str;

    /// The run-time type. Leave the default for your own structs.
    const DTYPE: DType = {
        assert!(size_of::<Self>() < 0x8000, "an element must be smaller than 32 KiB");
        DType::Struct(size_of::<Self>() as u16)
    };
}

/// The size of `T`. Using it stops the build if `T` is zero-sized or its `DTYPE` does not fit it.
pub(crate) const fn element_size<T: Element>() -> usize {
    const {
        assert!(size_of::<T>() > 0, "an element cannot be zero-sized");
        assert!(T::DTYPE.size() == size_of::<T>(), "Element::DTYPE has another size than the type");
        assert!(T::DTYPE.alignment() <= align_of::<T>(), "Element::DTYPE needs more alignment than the type has");
    }
    size_of::<T>()
}

macro_rules! built_in_elements {
    ($($type:ty => $dtype:ident),+ $(,)?) => {$(
        impl Element for $type {
            const NAME: &'static str = DType::$dtype.name();
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

built_in_elements! {
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64,
    F8E4M3 => F8E4M3, F8E5M2 => F8E5M2,
    Complex<f32> => Complex64, Complex<f64> => Complex128,
    Bool => Bool,
}
