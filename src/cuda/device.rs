//! The handle of one GPU.

use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

use super::{check, driver, sys};
use crate::error::{ensure, err};
use crate::view::Sealed;
use crate::{Location, Result, Space};

/// A CUDA device, and the [`Space`] of views of its memory: `RefResourceView<f32, Device>`.
///
/// It uses the device's primary context, as PyTorch and the CUDA runtime do, so their pointers and streams mix with
/// this crate's. The context stays until the process ends.
#[derive(Clone, Copy)]
pub struct Device(&'static Context);

struct Context {
    ordinal: u32,
    device: sys::CUdevice,
    /// A `CUcontext`, which any thread may use.
    handle: usize,
}

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

impl Device {
    /// The device with this ordinal. Fails with [`NoDevice`](crate::ErrorKind::NoDevice) if there is no driver or no
    /// such device.
    pub fn new(ordinal: u32) -> Result<Self> {
        driver::initialise()?;
        let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = contexts.iter().find(|context| context.ordinal == ordinal) {
            return Ok(Self(context));
        }
        let count = Self::count()?;
        ensure!(ordinal < count, NoDevice, "there is no CUDA device {ordinal}; {count} are visible");
        let (mut device, mut handle) = (0, ptr::null_mut());
        // SAFETY: the driver is initialised, and each call writes one handle.
        unsafe {
            check(sys::cuDeviceGet(&mut device, ordinal as i32), "finding the device")?;
            check(sys::cuDevicePrimaryCtxRetain(&mut handle, device), "opening the device")?;
        }
        let context = Box::leak(Box::new(Context { ordinal, device, handle: handle as usize }));
        contexts.push(context);
        Ok(Self(context))
    }

    /// The device that memory at this address was allocated or registered on.
    #[doc(hidden)]
    pub fn holding(address: u64) -> Result<Self> {
        driver::initialise()?;
        let mut ordinal = 0i32;
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        // SAFETY: the call only looks the address up, and for this attribute writes one integer.
        let status = unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
        check(status, "finding the device of an address")?;
        Self::new(ordinal as u32)
    }

    /// The number of visible devices. Fails if there is no driver.
    pub fn count() -> Result<u32> {
        driver::initialise()?;
        let mut count = 0;
        // SAFETY: the driver is initialised, and the call writes one integer.
        check(unsafe { sys::cuDeviceGetCount(&mut count) }, "counting devices")?;
        Ok(count as u32)
    }

    /// The number that [`new`](Self::new) took.
    pub fn ordinal(self) -> u32 {
        self.0.ordinal
    }

    /// The product name.
    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the call writes at most the length it is given.
        check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0.device) }, "naming the device")?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Bytes of device memory that are free now.
    pub fn free_memory(self) -> Result<usize> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: a context is current, and the call writes two integers.
        check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }, "asking for free memory")?;
        Ok(free)
    }

    /// Waits for all work on the device, on every stream.
    pub fn synchronize(self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: a context is current.
        check(unsafe { sys::cuCtxSynchronize() }, "waiting for the device")
    }

    pub(super) fn context(self) -> sys::CUcontext {
        self.0.handle as sys::CUcontext
    }

    pub(crate) fn attribute(self, attribute: sys::CUdevice_attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        check(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, self.0.device) }, "querying the device")?;
        Ok(value)
    }

    /// Makes the device current on this thread until the guard drops. Every call and drop that needs a context does
    /// this, since it may run on any thread, and must leave another library's current device as it found it.
    pub(crate) fn enter(self) -> Result<Current> {
        let (own, mut current) = (self.context(), ptr::null_mut());
        // SAFETY: the call writes one handle. In a forked child it fails, and so stops whatever was to follow.
        if let Err(error) = check(unsafe { sys::cuCtxGetCurrent(&mut current) }, "finding the current context") {
            return driver::initialise().and(Err(error));
        }
        if current != own {
            // SAFETY: the context is retained for the life of the process.
            check(unsafe { sys::cuCtxSetCurrent(own) }, "selecting the device")?;
        }
        // Otherwise a CUDA graph that any thread is capturing makes this one's waits and allocations fail.
        let mut capture_mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps one value with this thread's own.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut capture_mode) };
        // The runtime takes device 0 where none is current, so leaving that one set changes nothing and saves calls.
        let may_stay = current == own || (current.is_null() && self.ordinal() == 0);
        Ok(Current { context: (!may_stay).then_some(current), capture_mode })
    }

    /// As [`enter`](Self::enter), for a drop: `None` means that the handle is best leaked.
    pub(crate) fn enter_to_free(self) -> Option<Current> {
        if driver::is_forked_child() { None } else { self.enter().ok() }
    }

    /// Fails unless `other` is this device.
    pub(crate) fn check_same(self, other: Self) -> Result<()> {
        let (own, theirs) = (self.ordinal(), other.ordinal());
        ensure!(own == theirs, Device, "CUDA devices {own} and {theirs} cannot be mixed in one call");
        Ok(())
    }
}

/// Puts back what [`Device::enter`] changed on this thread.
pub(crate) struct Current {
    context: Option<sys::CUcontext>,
    capture_mode: sys::CUstreamCaptureMode,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: both values were this thread's when the guard was made, and a null context means none.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            if let Some(context) = self.context {
                sys::cuCtxSetCurrent(context);
            }
        }
    }
}

impl Space for Device {}

impl Sealed for Device {
    fn at(location: Location) -> Result<Self> {
        match location {
            Location::Cuda(ordinal) => Self::new(ordinal),
            _ => Err(err!(InvalidArgument, "a device view cannot cover memory on {location}")),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal() == other.ordinal()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.ordinal())
    }
}
