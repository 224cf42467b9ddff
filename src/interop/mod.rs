//! Conversions to and from other crates' types, without copying and with the owner kept alive.
//!
//! Each crate is behind a feature that carries its version. Most conversions are [`From`] and [`TryFrom`]
//! implementations, listed with [`RefResourceView`](crate::RefResourceView), [`Array`](crate::Array),
//! [`Column`](crate::Column) and [`Batch`](crate::Batch).
//!
//! | Feature | Types |
//! |---|---|
//! | `bytes-1` | `Bytes` |
//! | `arrow-60` | `Buffer`, `ScalarBuffer`, arrays, `RecordBatch` |
//! | `ndarray-0-17` | `Array`, `ArrayView` |
//! | `cudarc-0-19` | `CudaSlice`, `DevicePtr`, `DevicePtrMut` |

#[cfg(feature = "arrow-60")]
pub mod arrow_60;
#[cfg(feature = "bytes-1")]
mod bytes_1;
#[cfg(feature = "cudarc-0-19")]
pub mod cudarc_0_19;
#[cfg(feature = "ndarray-0-17")]
mod ndarray_0_17;
#[cfg(any(feature = "arrow-60", feature = "bytes-1"))]
mod shared_bytes;
pub(crate) mod widen;
