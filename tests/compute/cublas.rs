//! A real client: cuBLAS, called through cudarc on device views at offsets.

use std::ffi::c_void;

use cudarc::cublas::result::{create_handle, destroy_handle, set_stream};
use cudarc::cublas::sys::{self, cublasComputeType_t as ComputeType, cublasOperation_t, cudaDataType};
use fastrand::Rng;
use resview::num_complex::Complex64 as Complex;
use resview::{DType, Result};

use crate::harness::numbers::{Number, float_limits, real_part};
use crate::harness::{Backend, Case, Expected, Guarded, Harness, Operation, Room, Written};

#[derive(Clone, Copy, Debug)]
enum Routine {
    /// `c = alpha * a + c`, with steps through `a` and `c`.
    Axpy { len: usize, steps: [usize; 2] },
    /// `c = alpha * a * b + beta * c` by columns, each of which has `padding` spare elements.
    Gemm { m: usize, n: usize, k: usize, padding: usize },
}

struct Call {
    handle: sys::cublasHandle_t,
    routine: Routine,
    dtype: DType,
    /// `alpha` and `beta`.
    factors: [Complex; 2],
    /// `a`, `b` and `c`.
    arrays: [Vec<Complex>; 3],
    offset: usize,
}

fn bytes_of(dtype: DType, numbers: &[Complex]) -> Vec<u8> {
    reals_of(dtype, numbers).flat_map(|real| Number::Float(real).write(real_part(dtype))).collect()
}

fn reals_of(dtype: DType, numbers: &[Complex]) -> impl Iterator<Item = f64> {
    numbers.iter().flat_map(move |number| [number.re, number.im].into_iter().take(parts(dtype)))
}

fn parts(dtype: DType) -> usize {
    dtype.size() / real_part(dtype).size()
}

fn cuda_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::F32 => cudaDataType::CUDA_R_32F,
        DType::F64 => cudaDataType::CUDA_R_64F,
        DType::Complex64 => cudaDataType::CUDA_C_32F,
        _ => cudaDataType::CUDA_C_64F,
    }
}

impl Operation for Call {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        let Some(stream) = backend.as_stream() else { return Ok(Written::Skipped) };
        let Self { handle, dtype, .. } = *self;
        let views = self.arrays.each_ref().map(|array| backend.input(&bytes_of(dtype, array), dtype, self.offset));
        let (a, b) = (views[0].as_ptr().cast::<c_void>(), views[1].as_ptr().cast::<c_void>());
        // Halves are multiplied as floats.
        let working = if dtype == DType::F16 { DType::F32 } else { dtype };
        let factors =
            self.factors.map(|factor| resview::RefResourceView::copy_of(&bytes_of(working, &[factor])).unwrap());
        let [alpha, beta] = factors.each_ref().map(|factor| factor.as_ptr().cast::<c_void>());
        let (data, working) = (cuda_type(dtype), cuda_type(working));
        out.with::<u8, _>(|out| {
            backend.copy_strided(&[out.len()], &views[2], &[1], &mut *out, &[1])?;
            let c = out.as_mut_ptr().cast::<c_void>();
            // SAFETY: the views hold as many aligned elements as the routine touches, and outlive the wait below.
            let status = unsafe {
                set_stream(handle, stream.as_raw().cast()).unwrap();
                match self.routine {
                    Routine::Axpy { len, steps } => {
                        let [len, a_step, c_step] = [len, steps[0], steps[1]].map(|size| size as i32);
                        sys::cublasAxpyEx(handle, len, alpha, working, a, data, a_step, c, data, c_step, working)
                    }
                    Routine::Gemm { m, n, k, padding } => {
                        let [m, n, k, tall, deep] = [m, n, k, m + padding, k + padding].map(|size| size as i32);
                        let compute = match real_part(dtype) {
                            DType::F64 => ComputeType::CUBLAS_COMPUTE_64F,
                            _ => ComputeType::CUBLAS_COMPUTE_32F,
                        };
                        let (as_is, any) = (cublasOperation_t::CUBLAS_OP_N, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT);
                        sys::cublasGemmEx(
                            handle, as_is, as_is, m, n, k, alpha, a, data, tall, b, data, deep, beta, c, data, tall,
                            compute, any,
                        )
                    }
                }
            };
            status.result().unwrap();
            stream.synchronize()
        })?;
        Ok(Written::InPlace)
    }
}

fn case(rng: &mut Rng, handle: sys::cublasHandle_t, routine: Routine, dtype: DType, offset: usize) -> Case<Call> {
    let mut draw = || {
        let mut real = || Number::read(real_part(dtype), &Number::Float(rng.f64() * 4.0 - 2.0).write(real_part(dtype)));
        Complex::new(real().to_f64(), if parts(dtype) == 2 { real().to_f64() } else { 0.0 })
    };
    let lens = match routine {
        Routine::Axpy { len, steps } => [len * steps[0], 0, len * steps[1]],
        Routine::Gemm { m, n, k, padding } => [(m + padding) * k, (k + padding) * n, (m + padding) * n],
    };
    let (factors, arrays) = ([draw(), draw()], lens.map(|len| (0..len).map(|_| draw()).collect::<Vec<_>>()));
    let ([alpha, beta], [a, b, c]) = (factors, &arrays);

    // Elements that the routine steps over keep a bound of zero.
    let (mut exact, mut bounds) = (c.clone(), vec![0.0; c.len()]);
    let (_, rounding, least) = float_limits(real_part(dtype));
    let working = rounding.min(float_limits(DType::F32).1 * 2.0);
    let mut set = |at: usize, terms: Vec<Complex>| {
        exact[at] = terms.iter().sum();
        let magnitude: f64 = terms.iter().map(|term| term.l1_norm()).sum();
        bounds[at] = exact[at].l1_norm() * rounding + magnitude * working * (terms.len() + 2) as f64 + least;
    };
    match routine {
        Routine::Axpy { len, steps } => {
            (0..len).for_each(|i| set(i * steps[1], vec![alpha * a[i * steps[0]], c[i * steps[1]]]))
        }
        Routine::Gemm { m, n, k, padding } => {
            for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
                let products = (0..k).map(|i| alpha * a[i * (m + padding) + row] * b[column * (k + padding) + i]);
                let at = column * (m + padding) + row;
                set(at, products.chain([beta * c[at]]).collect());
            }
        }
    }
    let reals = reals_of(dtype, &exact).enumerate().map(|(at, real)| (real, bounds[at / parts(dtype)])).collect();
    // cuBLAS wants a complex number aligned as a whole.
    let offset = offset * parts(dtype);
    let room = Room { dtype, len: lens[2], offset };
    Case {
        operation: Call { handle, routine, dtype, factors, arrays, offset },
        room,
        expected: Expected::Close(dtype, reals),
    }
}

fn axpy_and_gemm(harness: &mut Harness) {
    let handle = create_handle().unwrap();
    for dtype in [DType::F16, DType::F32, DType::F64, DType::Complex64, DType::Complex128] {
        for offset in [0, 1, 10] {
            let vectors = [(1, [1, 1]), (7, [2, 1]), (93, [1, 7]), (4096, [1, 1])];
            let matrices = [(1, 1, 1, 0), (7, 5, 3, 2), (64, 16, 32, 0), (33, 17, 65, 1)];
            let axpys = vectors.map(|(len, steps)| ("axpy", Routine::Axpy { len, steps }));
            let gemms = matrices.map(|(m, n, k, padding)| ("gemm", Routine::Gemm { m, n, k, padding }));
            for (name, routine) in axpys.into_iter().chain(gemms) {
                let name = format!("{name} {dtype} {routine:?} offset={offset}");
                harness.check(name, |rng| case(rng, handle, routine, dtype, offset));
            }
        }
    }
    // SAFETY: the handle is not used again.
    unsafe { destroy_handle(handle) }.unwrap();
}

#[test]
#[ignore = "needs a CUDA device"]
fn on_gpu() {
    let _shared = crate::gpu::share();
    Harness::on_gpu(module_path!()).run(axpy_and_gemm);
}
