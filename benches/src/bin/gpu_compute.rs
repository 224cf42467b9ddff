//! `copy_if` beside CUB and Thrust, and `gather` and `convert` beside a copy on the device.
//!
//! Every time is the host's, from the call until its result is known. The peers are `peers/select.cu`, which `nvcc`
//! builds at the start unless `$SELECT_PEER` names the library.

use std::cell::RefCell;
use std::ffi::c_void;
use std::process::Command;

use libloading::Library;
use resview::compute::{Compute, Keep, Predicate, Scaling, Selection};
use resview::cuda::{Device, Stream};
use resview::half::{bf16, f16};
use resview::{Column, Element, RefResourceView, RefResourceViewMut};
use resview_benches::{Outcome, compare, random_bytes, time, wanted};

const LEN: usize = 1 << 28;
const ROUNDS: usize = 21;

/// The second term of the two-term predicate, which nearly every value passes.
const BITS: u32 = 0xfff;

type Words = RefResourceView<u32, Device>;
type Peer = unsafe extern "C" fn(*const u32, *const u32, *mut u32, i32, u32, u32, *mut c_void) -> i32;

struct Bench {
    stream: Stream,
    peers: Library,
    values: Words,
    stencil: Words,
}

fn main() -> Outcome {
    let stream = Stream::new(Device::new(0)?)?;
    println!("{}", stream.device().name()?);
    let random = |seed| stream.upload(&random_bytes(LEN * 4, seed))?.freeze().cast();
    let bench = Bench { peers: load_peers()?, values: random(1)?, stencil: random(2)?, stream };
    for percent in [1, 50, 99] {
        let limit = u32::MAX / 100 * percent;
        let (below, keeping) = (Predicate::less_than(limit), format!("keeping {percent}%"));
        let (by_stencil, both) =
            (Selection::stencil(&bench.stencil, &below), below.clone().and(Predicate::any_bits(BITS)));
        bench.copy_if(&format!("2^28 u32, {keeping}"), LEN, &below, "cub_if", limit)?;
        bench.copy_if(&format!("2^28 u32 by a stencil, {keeping}"), LEN, &by_stencil, "cub_stencil", limit)?;
        bench.copy_if(&format!("2^28 u32 by two terms, {keeping}"), LEN, &both, "cub_two_terms", limit)?;
        bench.copy_if(&format!("1,000 u32, {keeping}"), 1000, &below, "thrust_if", limit)?;
        bench.copy_if(&format!("1,000 u32, {keeping}"), 1000, &below, "cub_if", limit)?;
    }
    bench.gather()?;
    bench.take_ragged()?;
    let pixels = Scaling::new(1.0 / 255.0, -0.5);
    bench.convert::<u8, f16>(pixels)?;
    bench.convert::<u8, bf16>(pixels)?;
    bench.convert::<u8, f32>(pixels)?;
    bench.convert::<u16, i64>(Scaling::NONE)
}

fn load_peers() -> Outcome<Library> {
    let directory = tempfile::tempdir()?;
    let (source, mut library) = (directory.path().join("select.cu"), directory.path().join("libselect.so"));
    if let Some(path) = std::env::var_os("SELECT_PEER") {
        library = path.into();
    } else {
        std::fs::write(&source, include_str!("../../peers/select.cu"))?;
        let options = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "-o"];
        if !Command::new("nvcc").args(options).args([&library, &source]).status()?.success() {
            return Err("nvcc could not build the peers".into());
        }
    }
    // SAFETY: the library is this benchmark's own.
    Ok(unsafe { Library::new(library) }?)
}

impl Bench {
    fn copy_if(&self, case: &str, len: usize, keep: impl Keep<u32, Device> + Copy, peer: &str, limit: u32) -> Outcome {
        let case = format!("copy_if, {case}");
        if !wanted(&case) {
            return Ok(());
        }
        let Self { stream, stencil, .. } = self;
        let (values, out) = (self.values.slice(..len), RefCell::new(stream.device().zeroed::<u32>(len)?));
        // SAFETY: every peer has this signature.
        let function = unsafe { self.peers.get::<Peer>(peer) }?;
        // SAFETY: each buffer holds `len` words, and the peer waits for its work.
        let theirs = || unsafe {
            function(
                values.as_ptr(),
                stencil.as_ptr(),
                out.borrow_mut().as_mut_ptr(),
                len as i32,
                limit,
                BITS,
                stream.as_raw(),
            )
        };
        let ours = || stream.copy_if_into(&values, keep, &mut *out.borrow_mut()).unwrap();

        // A sample of the two results must agree. A dropped or doubled item would shift all that follow it.
        let kept = theirs() as usize;
        let places = stream.upload(&(0..kept as u64).rev().step_by(kept / 100_000 + 1).collect::<Vec<_>>())?;
        let sample = || stream.download(&stream.gather(&*out.borrow(), 1, &places)?);
        let expected = sample()?;
        stream.fill(&mut *out.borrow_mut(), 0)?;
        assert!(ours() == kept && sample()?[..] == expected[..], "{case}: the results differ");

        let calls = if len < LEN { 100 } else { 1 };
        let mean = |call: &dyn Fn() -> usize| time(|| (0..calls).map(|_| call()).sum::<usize>()) / calls as f64;
        let moved = (len + kept) / 2;
        compare(
            &case,
            len as f64 / 1e9,
            "G items/s",
            ROUNDS,
            &mut [
                ("resview", &mut || mean(&ours)),
                (peer, &mut || mean(&|| theirs() as usize)),
                ("ceiling: a copy as large as the values and result", &mut || {
                    mean(&|| {
                        stream
                            .copy_on_device(&values.slice(..moved), out.borrow_mut().part_mut(..moved))
                            .map(|()| 0)
                            .unwrap()
                    })
                }),
            ],
        );
        Ok(())
    }

    /// Compares `work`, which reads and writes `moved` bytes in all, with a copy that does too.
    fn beside_copy(&self, case: &str, moved: usize, work: &mut dyn FnMut() -> f64) -> Outcome {
        if wanted(case) {
            let from = self.stencil.slice(..moved / 8);
            let mut to = self.stream.device().zeroed(from.len())?;
            compare(
                case,
                moved as f64 / 1e9,
                "GB/s read and written",
                ROUNDS,
                &mut [
                    ("resview", work),
                    ("ceiling: device-to-device copy", &mut || {
                        time(|| self.stream.copy_on_device(&from, &mut to).unwrap())
                    }),
                ],
            );
        }
        Ok(())
    }

    fn shuffled(&self, rows: usize) -> Outcome<RefResourceViewMut<u64, Device>> {
        let mut order: Vec<u64> = (0..rows as u64).collect();
        fastrand::Rng::with_seed(3).shuffle(&mut order);
        Ok(self.stream.upload(&order)?)
    }

    fn gather(&self) -> Outcome {
        let (order, mut out) = (self.shuffled(LEN / 1024)?, self.stream.device().zeroed(LEN)?);
        self.beside_copy("gather, 2^18 rows of 4 KiB", LEN * 8, &mut || {
            time(|| self.stream.gather_into(&self.values, 1024, &order, &mut out).unwrap())
        })
    }

    fn take_ragged(&self) -> Outcome {
        let (rows, mut rng, mut offsets) = (100_000, fastrand::Rng::with_seed(4), vec![0]);
        (0..rows).for_each(|row| offsets.push(offsets[row] + rng.u64(..=1024)));
        let bytes = offsets[rows] as usize * 2;
        let tokens = RefResourceView::copy_of(&random_bytes(bytes, 5))?.cast::<u16>()?;
        let batch = resview::Batch::new([("tokens", Column::ragged(tokens, offsets)?)])?;
        let (batch, order) = (batch.to_device(self.stream.device(), &Default::default())?, self.shuffled(rows)?);
        self.beside_copy("gather, 100,000 ragged rows of about 512 u16", bytes * 2, &mut || {
            time(|| self.stream.take(&batch, &order).unwrap())
        })
    }

    fn convert<T: Element, U: Element>(&self, scaling: Scaling) -> Outcome {
        let len = LEN * 4 / size_of::<U>();
        let (values, mut out) = (self.values.cast::<T>()?.slice(..len), self.stream.device().zeroed::<U>(len)?);
        let case = format!("convert, 2^{} {} to {}", len.ilog2(), T::NAME, U::NAME);
        self.beside_copy(&case, len * (size_of::<T>() + size_of::<U>()), &mut || {
            time(|| self.stream.convert_into(&values, scaling, &mut out).unwrap())
        })
    }
}
