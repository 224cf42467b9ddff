//! An event that follows all the work queued on a device, on every stream.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUcontext, CUevent, CUresult};
use resview::Process;
use resview::cuda::Device;

type RecordEvent = unsafe extern "C" fn(CUcontext, CUevent) -> CUresult;

pub struct Fence {
    /// A `CUevent`, which any thread may use.
    event: usize,
    /// A forked child must leave the driver alone.
    process: Process,
}

impl Fence {
    /// `None` if the driver is older than CUDA 12.5, or refuses.
    pub fn after_all_work(device: Device) -> Option<Self> {
        let record = record_event()?;
        let (mut handle, mut context, mut event) = (0, ptr::null_mut(), ptr::null_mut());
        // SAFETY: a `Device` shows that the driver is initialised, and keeps its primary context retained for the life
        // of the process. Each call writes at most one handle, and the context that was current is put back.
        unsafe {
            sys::cuDeviceGet(&mut handle, device.ordinal() as i32).result().ok()?;
            sys::cuDevicePrimaryCtxRetain(&mut context, handle).result().ok()?;
            sys::cuDevicePrimaryCtxRelease_v2(handle);
            sys::cuCtxPushCurrent_v2(context).result().ok()?;
            let created = sys::cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
            sys::cuCtxPopCurrent_v2(&mut context);
            created.result().ok()?;
            let fence = Self { event: event as usize, process: Process::current() };
            record(context, event).result().ok().map(|()| fence)
        }
    }

    pub fn has_passed(&self) -> bool {
        // SAFETY: the event is alive.
        !self.process.has_forked() && unsafe { sys::cuEventQuery(self.event as CUevent) }.result().is_ok()
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if !self.process.has_forked() {
            // SAFETY: this value made the event and is its last user.
            unsafe { sys::cuEventDestroy_v2(self.event as CUevent) };
        }
    }
}

/// `cuCtxRecordEvent`, which is newer than the oldest driver that the wheel supports.
fn record_event() -> Option<RecordEvent> {
    static FUNCTION: OnceLock<Option<RecordEvent>> = OnceLock::new();
    *FUNCTION.get_or_init(|| {
        let (name, mut address) = (c"cuCtxRecordEvent".as_ptr(), ptr::null_mut());
        // SAFETY: the call writes null, or the address of the function as CUDA 12.5 declares it, which is this type.
        unsafe {
            sys::cuGetProcAddress_v2(name, &mut address, 12050, 0, ptr::null_mut()).result().ok()?;
            mem::transmute::<*mut c_void, Option<RecordEvent>>(address)
        }
    })
}
