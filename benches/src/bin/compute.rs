//! `copy_if` on one core beside Arrow's compare plus filter, and `convert` beside a plain copy.

use arrow_array::Int32Array;
use resview::compute::{Compute, Cpu, InstructionSet, Predicate, Scaling};
use resview::half::{bf16, f16};
use resview::{Element, RefResourceView, RefResourceViewMut};
use resview_benches::{Outcome, compare, random_bytes, time, wanted};

fn main() -> Outcome {
    for len in [64 << 10, 16 << 20] {
        let mut rng = fastrand::Rng::with_seed(1);
        let values = Int32Array::from_iter_values((0..len).map(|_| rng.i32(0..1_000_000)));
        for percent in [1, 50, 99] {
            let case = format!("copy_if, {} Ki i32, keeping {percent}%", len >> 10);
            if wanted(&case) {
                copy_if(&case, &values, percent * 10_000)?;
            }
        }
    }
    let pixels = Scaling::new(1.0 / 255.0, -0.5);
    convert::<u8, f16>(pixels)?;
    convert::<u8, bf16>(pixels)?;
    convert::<u8, f32>(pixels)?;
    convert::<u16, i64>(Scaling::NONE)
}

/// The mean seconds of enough calls to time well.
fn repeated<T>(len: usize, mut work: impl FnMut() -> T) -> f64 {
    let calls = ((4 << 20) / len).max(1);
    (0..calls).map(|_| time(&mut work)).sum::<f64>() / calls as f64
}

fn copy_if(case: &str, array: &Int32Array, limit: i32) -> Outcome {
    let (values, below, scalar) = (&array.values()[..], Predicate::less_than(limit), Int32Array::new_scalar(limit));
    let arrow = || arrow_select::filter::filter(array, &arrow_ord::cmp::lt(array, &scalar).unwrap()).unwrap();
    let (len, mut out) = (values.len(), RefResourceViewMut::zeroed(values.len())?);
    for set in [InstructionSet::Avx512, InstructionSet::Avx2] {
        let Ok(cpu) = Cpu::new().threads(1).instruction_set(set) else { continue };
        assert!(cpu.copy_if(values, &below)?[..] == *arrow().to_data().buffer::<i32>(0));
        compare(
            &format!("{case}, {set:?}"),
            len as f64 / 1e9,
            "G items/s",
            9,
            &mut [
                ("resview, into a new view", &mut || repeated(len, || cpu.copy_if(values, &below).unwrap())),
                ("Arrow: compare, then filter", &mut || repeated(len, arrow)),
                ("resview, into a reused buffer", &mut || {
                    repeated(len, || cpu.copy_if_into(values, &below, &mut out).unwrap())
                }),
            ],
        );
    }
    Ok(())
}

fn convert<T: Element, U: Element>(scaling: Scaling) -> Outcome {
    const LEN: usize = 16 << 20;
    let case = format!("convert, 16 Mi {} to {}", T::NAME, U::NAME);
    if !wanted(&case) {
        return Ok(());
    }
    let values = RefResourceView::copy_of(&random_bytes(LEN * size_of::<T>(), 2))?.cast::<T>()?;
    let (cpu, mut out) = (Cpu::new().threads(1), RefResourceViewMut::<U>::zeroed(LEN)?);
    let moved = LEN * (size_of::<T>() + size_of::<U>());
    let (from, mut to) = (RefResourceView::filled(moved / 2, 1u8)?, RefResourceViewMut::zeroed(moved / 2)?);
    compare(
        &case,
        moved as f64 / 1e9,
        "GB/s read and written",
        9,
        &mut [
            ("resview", &mut || time(|| cpu.convert_into(&values, scaling, &mut out).unwrap())),
            ("ceiling: a copy that moves as many bytes", &mut || time(|| to.copy_from_slice(&from))),
        ],
    );
    Ok(())
}
