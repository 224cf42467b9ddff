//! The device, who may use it when, and a kernel that holds a stream.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use cudarc::driver::sys;
use resview::Resource;
use resview::cuda::{Device, PinnedResource, Stream};

static USERS: RwLock<()> = RwLock::new(());

pub fn share() -> RwLockReadGuard<'static, ()> {
    USERS.read().unwrap_or_else(PoisonError::into_inner)
}

/// For tests that count free memory, or hold a stream: freeing memory on another thread would wait for that stream.
pub fn own() -> RwLockWriteGuard<'static, ()> {
    USERS.write().unwrap_or_else(PoisonError::into_inner)
}

pub fn device() -> Device {
    Device::new(0).unwrap()
}

pub fn stream() -> Stream {
    Stream::new(device()).unwrap()
}

/// Spins until the word at `flag` is set, or five seconds have passed.
const SPIN: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 flag) {
    .reg .u64 address, now, deadline;
    .reg .u32 value;
    .reg .pred again;
    ld.param.u64 address, [flag];
    mov.u64 deadline, %globaltimer;
    add.u64 deadline, deadline, 5000000000;
poll:
    ld.volatile.global.u32 value, [address];
    mov.u64 now, %globaltimer;
    setp.eq.u32 again, value, 0;
    setp.lt.and.u64 again, now, deadline, again;
    @again bra poll;
    ret;
}";

/// A kernel that runs until this value drops.
pub struct SlowKernel {
    stream: Stream,
    flag: PinnedResource,
}

impl SlowKernel {
    pub fn start(stream: &Stream) -> Self {
        static FUNCTION: OnceLock<usize> = OnceLock::new();
        let flag = PinnedResource::zeroed(device(), 4).unwrap();
        let (mut module, mut function, mut address) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: making the flag left the context current. The kernel only reads the flag, which outlives it.
        unsafe {
            let function = *FUNCTION.get_or_init(|| {
                sys::cuModuleLoadData(&mut module, SPIN.as_ptr().cast()).result().unwrap();
                sys::cuModuleGetFunction(&mut function, module, c"spin".as_ptr()).result().unwrap();
                function as usize
            });
            sys::cuMemHostGetDevicePointer_v2(&mut address, flag.as_ptr().as_ptr().cast(), 0).result().unwrap();
            let (mut argument, raw) = (ptr::from_mut(&mut address).cast::<c_void>(), stream.as_raw().cast());
            sys::cuLaunchKernel(function as _, 1, 1, 1, 1, 1, 1, 0, raw, &mut argument, ptr::null_mut())
                .result()
                .unwrap();
        }
        Self { stream: stream.clone(), flag }
    }

    pub fn is_running(&self) -> bool {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamQuery(self.stream.as_raw().cast()) == sys::CUresult::CUDA_ERROR_NOT_READY }
    }
}

impl Drop for SlowKernel {
    fn drop(&mut self) {
        // SAFETY: the flag is an aligned word that only this value writes.
        unsafe { AtomicU32::from_ptr(self.flag.as_ptr().as_ptr().cast()) }.store(1, Ordering::SeqCst);
        let _ = self.stream.synchronize();
    }
}

/// Queues the setting of device words behind the crate's back, as a user's own kernel would.
///
/// # Safety
///
/// The words stay allocated until the stream has passed this.
pub unsafe fn set_words(stream: &Stream, address: u64, len: usize, word: u32) {
    // SAFETY: the caller's promise.
    unsafe { sys::cuMemsetD32Async(address, word, len, stream.as_raw().cast()) }.result().unwrap();
}
