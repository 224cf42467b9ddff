//! What the kernels keep for each device: their loaded code, spare memory, and places to report to.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::cuda::{Device, DeviceResource, PinnedResource, Stream, check, sys};
use crate::error::ensure;
use crate::resource::Pool;
use crate::{ErrorKind, RefResourceViewMut, Resource, Result};

/// `THREADS` in `kernels/common.cuh`.
const THREADS: u32 = 256;

/// Freeing device memory waits for the whole device, so this much is kept for reuse.
const IDLE_BYTES: usize = 256 << 20;

/// One file of kernels. The driver compiles each on its first use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Module {
    Select,
    Gather,
    Convert,
    Lists,
    Seals,
    Ans,
}

impl Module {
    fn ptx(self) -> &'static str {
        match self {
            Self::Select => concat!(include_str!("kernels/select.ptx"), "\0"),
            Self::Gather => concat!(include_str!("kernels/gather.ptx"), "\0"),
            Self::Convert => concat!(include_str!("kernels/convert.ptx"), "\0"),
            Self::Lists => concat!(include_str!("kernels/lists.ptx"), "\0"),
            Self::Seals => concat!(include_str!("kernels/seals.ptx"), "\0"),
            Self::Ans => concat!(include_str!("kernels/ans.ptx"), "\0"),
        }
    }

    /// The compute capability that `scripts/build-ptx` builds it for.
    fn oldest_major(self) -> i32 {
        if matches!(self, Self::Lists | Self::Seals | Self::Ans) { 5 } else { 7 }
    }
}

/// A kernel's file and name, and the width in bytes that ends the name, if any.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kernel(pub Module, pub &'static str, pub Option<usize>);

/// Plain data that a kernel takes by value.
pub(super) trait Argument {}

impl<T: bytemuck::Pod> Argument for T {}

pub(super) struct Context {
    device: Device,
    memory: Mutex<Pool>,
    code: Mutex<Code>,
    reports: Mutex<Vec<Slots>>,
}

/// `CUmodule`s and `CUfunction`s, which any thread may use. They stay loaded until the process ends.
#[derive(Default)]
struct Code {
    modules: HashMap<Module, usize>,
    functions: HashMap<Kernel, usize>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn empty_pool(device: Device) -> Pool {
    crate::cuda::device_pool(device, IDLE_BYTES)
}

impl Context {
    pub(super) fn of(device: Device) -> Result<&'static Self> {
        static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        // A forked child fails here, before it can wait for a lock whose holder it lacks.
        let _current = device.enter()?;
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts.iter().find(|context| context.device == device) {
            return Ok(context);
        }
        let memory = Mutex::new(empty_pool(device));
        let context = Box::leak(Box::new(Self { device, memory, code: Mutex::default(), reports: Mutex::default() }));
        contexts.push(context);
        Ok(context)
    }

    /// Bytes with arbitrary contents.
    pub(super) fn allocate(&self, len: usize) -> Result<RefResourceViewMut<u8, Device>> {
        // Rounding up a buffer that is too large to keep would only waste memory.
        let first_try = if len == 0 || len > IDLE_BYTES {
            self.device.for_overwrite(len)
        } else {
            let pool = lock(&self.memory).clone();
            pool.take(len).and_then(RefResourceViewMut::new)
        };
        match first_try {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // The idle buffers go with their pool, outside the lock.
                let spent = std::mem::replace(&mut *lock(&self.memory), empty_pool(self.device));
                drop(spent);
                self.device.for_overwrite(len)
            }
            outcome => outcome,
        }
    }

    /// Queues a kernel.
    ///
    /// # Safety
    ///
    /// `arguments` have the layouts of the kernel's parameters. Until the stream has passed it, the memory that they name
    /// stays allocated and large enough, and no other work writes it, or reads what the kernel writes.
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        kernel: Kernel,
        blocks: usize,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        ensure!(blocks <= i32::MAX as usize, Limit, "the operation needs {blocks} blocks, more than a device can run");
        let _current = self.device.enter()?;
        let function = self.function(kernel)?;
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|&value| ptr::from_ref(value).cast_mut().cast()).collect();
        let (parameters, extra) = (pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        let status = unsafe {
            sys::cuLaunchKernel(function, blocks as u32, 1, 1, THREADS, 1, 1, 0, stream.handle(), parameters, extra)
        };
        check(status, "starting a kernel")
    }

    /// The device must be current.
    fn function(&self, kernel: Kernel) -> Result<sys::CUfunction> {
        let mut code = lock(&self.code);
        if let Some(&function) = code.functions.get(&kernel) {
            return Ok(function as sys::CUfunction);
        }
        let Kernel(module, name, width) = kernel;
        let handle = match code.modules.get(&module) {
            Some(&handle) => handle as sys::CUmodule,
            None => self.load(module)?,
        };
        code.modules.insert(module, handle as usize);
        let name = width.map_or_else(|| name.to_owned(), |width| format!("{name}_{width}"));
        let (name, mut function) = (CString::new(name).expect("kernel names have no NUL"), ptr::null_mut());
        // SAFETY: the module is loaded, and the call writes one handle.
        check(unsafe { sys::cuModuleGetFunction(&mut function, handle, name.as_ptr()) }, "finding a kernel")?;
        code.functions.insert(kernel, function as usize);
        Ok(function)
    }

    fn load(&self, module: Module) -> Result<sys::CUmodule> {
        let major = self.device.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let oldest = module.oldest_major();
        ensure!(
            major >= oldest,
            Unsupported,
            "these kernels need compute capability {oldest}.0; this device has {major}.x"
        );
        let mut handle = ptr::null_mut();
        // SAFETY: the text ends with a NUL, and the call writes one handle.
        check(unsafe { sys::cuModuleLoadData(&mut handle, module.ptx().as_ptr().cast()) }, "loading the kernels")?;
        Ok(handle)
    }

    pub(super) fn report(&'static self) -> Result<Report> {
        let spare = lock(&self.reports).pop();
        Ok(Report { slots: Some(spare.map_or_else(|| Slots::new(self.device), Ok)?), home: self })
    }
}

struct Slots {
    first_failure: DeviceResource,
    /// Whether anything failed, then the total. Kernels write here directly, which saves a copy on every call.
    host: PinnedResource,
    host_address: u64,
}

impl Slots {
    fn new(device: Device) -> Result<Self> {
        let (first_failure, host) = (DeviceResource::zeroed(device, 8)?, PinnedResource::zeroed(device, 16)?);
        let host_address = device.address_of_pinned(host.as_ptr())?;
        Ok(Self { first_failure, host, host_address })
    }
}

/// Where one kernel leaves its answer. Read or drop it only once the stream has passed that kernel.
pub(super) struct Report {
    /// `None` only during the drop.
    slots: Option<Slots>,
    home: &'static Context,
}

impl Report {
    /// `Report` in `kernels/common.cuh`.
    pub(super) fn argument(&self) -> [u64; 3] {
        let slots = self.slots();
        [slots.first_failure.as_ptr().addr().get() as u64, slots.host_address, slots.host_address + 8]
    }

    pub(super) fn total(&self) -> u64 {
        self.host_words()[1]
    }

    /// The device address of the complement of the first position that failed, if any did.
    pub(super) fn failure(&self) -> Option<u64> {
        (self.host_words()[0] != 0).then(|| self.argument()[0])
    }

    fn host_words(&self) -> [u64; 2] {
        // SAFETY: the resource is these two words on a page of their own, and the kernel is done with them.
        unsafe { self.slots().host.as_ptr().cast().read_volatile() }
    }

    fn slots(&self) -> &Slots {
        self.slots.as_ref().expect("the slots leave only in the drop")
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        // Only clean slots are reused, so that no call has to clear them.
        if self.failure().is_none()
            && let Some(_current) = self.home.device.enter_to_free()
        {
            lock(&self.home.reports).extend(self.slots.take());
        }
    }
}
