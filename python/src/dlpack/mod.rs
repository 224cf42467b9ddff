//! DLPack 1.1: its C structures, and capsules in both directions.

mod export;
mod import;

pub use export::{Capsule, export};
pub use import::import_dlpack;

use std::ffi::{CStr, c_void};

use resview::DType;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// What the two generations of managed tensor have in common.
trait Managed: Sized + 'static {
    /// The capsule's name before and after a consumer takes the tensor.
    const NAME: &CStr;
    const USED_NAME: &CStr;

    /// `None` if the layout is that of a later major version.
    fn tensor(&self) -> Option<&Tensor>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn tensor(&self) -> Option<&Tensor> {
        Some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn tensor(&self) -> Option<&Tensor> {
        (self.major == 1).then_some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// DLPack's type code. With the number of bits it names the type.
fn code_of(dtype: DType) -> Option<u8> {
    use DType::*;
    Some(match dtype {
        I8 | I16 | I32 | I64 => 0,
        U8 | U16 | U32 | U64 => 1,
        F16 | F32 | F64 => 2,
        BF16 => 4,
        Complex64 | Complex128 => 5,
        Bool => 6,
        F8E4M3 => 10,
        F8E5M2 => 12,
        _ => return None,
    })
}

/// Row-major strides, in elements.
fn contiguous_strides(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1) as i64);
    }
    strides
}
