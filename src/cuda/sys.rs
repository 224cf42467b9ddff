//! The driver's calls, bound to the library that applications are meant to open.
//!
//! cudarc supplies the types that go in. Its functions are not used: they open `libcuda.so` first, which may be the
//! toolkit's stub, and return an enum, for which a newer driver's status code would be an invalid value.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

pub(crate) use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE,
    CU_MEMHOSTREGISTER_READ_ONLY, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUevent_flags,
    CUfunction, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationProp,
    CUmemAllocationType, CUmemGenericAllocationHandle, CUmemLocation, CUmemLocationType, CUmodule, CUpointer_attribute,
    CUstream, CUstream_flags, CUstreamCaptureMode,
};
use libloading::Library;

use crate::parallel::get_or_make;

pub(super) const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Any status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct CUresult(pub(super) u32);

impl CUresult {
    pub(crate) const CUDA_SUCCESS: Self = Self(0);
    pub(super) const CUDA_ERROR_OUT_OF_MEMORY: Self = Self(2);
    /// Also the answer to a call that this driver lacks.
    const CUDA_ERROR_NOT_FOUND: Self = Self(500);
    pub(super) const CUDA_ERROR_NOT_READY: Self = Self(600);
}

/// `CUmemcpyAttributes`, which cudarc lacks when it is built for CUDA 12.0.
#[repr(C)]
pub(crate) struct CopyAttributes {
    source_access_order: u32,
    location_hints: [u32; 4],
    flags: u32,
}

impl CopyAttributes {
    /// The sources are read in stream order, and by the copy engine, so that no kernel has to wait.
    pub(crate) const BESIDE_KERNELS: Self = Self { source_access_order: 1, location_hints: [0; 4], flags: 1 };
}

/// It is never closed.
pub(super) fn library() -> Option<&'static Library> {
    static OPENED: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: this is NVIDIA's driver library, whose initialisers have no preconditions.
    get_or_make(&OPENED, || unsafe { Library::new(LIBRARY) }.ok()).as_ref()
}

macro_rules! bind {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        /// # Safety
        ///
        /// As cuda.h says.
        pub(crate) unsafe fn $name($($argument: $type),*) -> CUresult {
            type Function = unsafe extern "C" fn($($type),*) -> CUresult;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: cuda.h gives the symbol this type, and the library stays open.
            let find = || unsafe { library()?.get::<Function>(stringify!($name)) }.ok().map(|function| *function);
            // SAFETY: the caller's promise.
            get_or_make(&FUNCTION, find).map_or(CUresult::CUDA_ERROR_NOT_FOUND, |call| unsafe { call($($argument),*) })
        }
    )+};
}

bind! {
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDriverGetVersion(version: *mut c_int);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventQuery(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuGetErrorString(status: CUresult, text: *mut *const c_char);
    cuInit(flags: c_uint);
    cuLaunchKernel(
        function: CUfunction, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemAddressFree(address: CUdeviceptr, len: usize);
    cuMemAddressReserve(address: *mut CUdeviceptr, len: usize, alignment: usize, hint: CUdeviceptr, flags: u64);
    cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize);
    cuMemCreate(handle: *mut CUmemGenericAllocationHandle, len: usize, kind: *const CUmemAllocationProp, flags: u64);
    cuMemFreeHost(start: *mut c_void);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemGetAllocationGranularity(
        granule: *mut usize, kind: *const CUmemAllocationProp, flags: CUmemAllocationGranularity_flags
    );
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(start: *mut *mut c_void, len: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, start: *mut c_void, flags: c_uint);
    cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemMap(address: CUdeviceptr, len: usize, offset: usize, handle: CUmemGenericAllocationHandle, flags: u64);
    cuMemRelease(handle: CUmemGenericAllocationHandle);
    cuMemSetAccess(address: CUdeviceptr, len: usize, access: *const CUmemAccessDesc, count: usize);
    cuMemUnmap(address: CUdeviceptr, len: usize);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, len: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, len: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, len: usize, stream: CUstream);
    cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    // From CUDA 12.5 on.
    cuCtxRecordEvent(context: CUcontext, event: CUevent);
    // From CUDA 12.8 on. Later headers give this name to a second version, and the driver keeps both.
    cuMemcpyBatchAsync(
        to: *const CUdeviceptr, from: *const CUdeviceptr, lens: *const usize, count: usize,
        attributes: *const CopyAttributes, attribute_starts: *const usize, attribute_count: usize, failed: *mut usize,
        stream: CUstream
    );
}
