//! Turning a bus error in a private file mapping into a flag.
//!
//! A mapped page that the file no longer has, or that the disk cannot read, raises SIGBUS. For a guarded mapping the
//! handler puts zeros in the mapping's place and sets a flag, which its reader looks at before it uses what it copied.
//! Any other bus error goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

use memmap2::MmapRaw;

/// A quarter of the mappings that Linux allows a process.
const MOST_GUARDS: usize = 16 << 10;

/// A fixed table, since the handler can neither lock nor allocate.
static GUARDED: [Guarded; MOST_GUARDS] = [const { Guarded::free() }; MOST_GUARDS];
static NEXT_ENTRY: AtomicUsize = AtomicUsize::new(0);
static EARLIER_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static LAST_PASSED_ON: AtomicUsize = AtomicUsize::new(usize::MAX);

#[derive(Debug)]
struct Guarded {
    is_taken: AtomicBool,
    /// Zero unless `len` is valid.
    start: AtomicUsize,
    len: AtomicUsize,
    was_struck: AtomicBool,
}

impl Guarded {
    const fn free() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            was_struck: AtomicBool::new(false),
        }
    }

    fn range_around(&self, address: usize) -> Option<(usize, usize)> {
        let start = self.start.load(SeqCst);
        let len = self.len.load(SeqCst);
        let is_stable = start != 0 && start == self.start.load(SeqCst);
        (is_stable && address.wrapping_sub(start) < len).then_some((start, len))
    }
}

/// A mapping's entry in the handler's table.
#[derive(Debug)]
pub(crate) struct BusGuard(&'static Guarded);

impl BusGuard {
    /// `None` if the table is full.
    ///
    /// # Safety
    ///
    /// The guard drops before the mapping does, and the mapping's readers can bear its bytes turning to zeros.
    pub(crate) unsafe fn over(map: &MmapRaw) -> Option<Self> {
        let mut entries = (0..MOST_GUARDS).map(|_| &GUARDED[NEXT_ENTRY.fetch_add(1, SeqCst) % MOST_GUARDS]);
        let entry = entries.find(|entry| !entry.is_taken.swap(true, SeqCst))?;
        entry.was_struck.store(false, SeqCst);
        entry.len.store(map.len(), SeqCst);
        entry.start.store(map.as_ptr().expose_provenance(), SeqCst);
        Some(Self(entry))
    }

    /// Whether the mapping has turned to zeros.
    pub(crate) fn was_struck(&self) -> bool {
        self.0.was_struck.load(SeqCst)
    }
}

impl Drop for BusGuard {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

/// Puts the handler first. Call it before each job: PyTorch's workers and Python's `faulthandler` install their own.
pub(crate) fn catch_bus_errors() {
    let ours = on_bus_error as *const () as usize;
    // SAFETY: zeros are a valid `sigaction`, each call reads or writes only the ones that it is given, and the handler
    // has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let mut present: libc::sigaction = mem::zeroed();
        if libc::sigaction(libc::SIGBUS, ptr::null(), &mut present) != 0 || present.sa_sigaction == ours {
            return;
        }
        EARLIER_HANDLER.store(present.sa_sigaction, SeqCst);
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr().addr()) };
    if is_fault && blank_mapping_around(address) {
        return;
    }
    let earlier = EARLIER_HANDLER.load(SeqCst);
    // The earlier handler may pass the signal back here, or return with the fault still in place.
    let has_come_back = LAST_PASSED_ON.swap(address, SeqCst) == address;
    // SAFETY: `signal` and `raise` are safe in a handler. `earlier` was installed as one, and under the C ABI a
    // handler of one argument ignores the other two.
    unsafe {
        match earlier {
            libc::SIG_IGN if !is_fault => {}
            _ if has_come_back || earlier == libc::SIG_DFL || earlier == libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            _ => mem::transmute::<usize, Handler>(earlier)(signal, info, context),
        }
    }
}

fn blank_mapping_around(address: usize) -> bool {
    let mut entries = GUARDED.iter();
    let Some((entry, (start, len))) = entries.find_map(|entry| Some((entry, entry.range_around(address)?))) else {
        return false;
    };
    // Set first, so that no thread reads a zero and then finds the flag clear.
    entry.was_struck.store(true, SeqCst);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the faulting thread borrows this mapping, so it is alive, and its guard's maker allowed this.
    let blank = unsafe { libc::mmap(ptr::with_exposed_provenance_mut(start), len, libc::PROT_READ, flags, -1, 0) };
    blank != libc::MAP_FAILED
}
