//! cudarc's types, and files sent to the device in place.

use cudarc::cublas::{CudaBlas, Gemv, GemvConfig, sys::cublasOperation_t};
use cudarc::driver::{CudaContext, DevicePtr};
use resview::bytemuck::cast_slice;
use resview::cuda::{Device, Stream, TransferOptions};
use resview::formats::{ArrayFile, ExportOptions, export};
use resview::interop::cudarc_0_19::OnStream;
use resview::{Array, DType, Dataset, RefResourceViewMut, Writer};

fn our_stream() -> Stream {
    Stream::new(Device::new(0).unwrap()).unwrap()
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_cuda_slice_is_adopted_without_a_copy() {
    let (ours, theirs) = (our_stream(), CudaContext::new(0).unwrap().default_stream());
    let values: Vec<u32> = (0..1 << 24).collect();
    let slice = theirs.clone_htod(&values).unwrap();
    let address = slice.device_ptr(&theirs).0;
    let view = RefResourceViewMut::<u32, Device>::try_from(slice).unwrap().freeze();
    assert_eq!(view.as_ptr().addr() as u64, address);
    assert!(ours.download(&view).unwrap()[..] == values);
    std::thread::spawn(move || drop(view)).join().unwrap();
    // This is where cudarc reports a free that failed.
    theirs.synchronize().unwrap();
}

#[test]
#[ignore = "needs a CUDA device"]
fn cudarc_reads_and_writes_views_on_any_stream() {
    let (ours, context) = (our_stream(), CudaContext::new(0).unwrap());
    let [first, second] = [(); 2].map(|()| context.new_stream().unwrap());
    let values: Vec<u32> = (0..1 << 26).collect();
    let source = ours.upload(&values).unwrap().freeze();
    let source = OnStream::readable(source.slice(5..), &first).unwrap();
    let mut target =
        OnStream::writable(Device::new(0).unwrap().zeroed::<u32>(values.len() - 5).unwrap(), &first).unwrap();
    first.memcpy_dtod(&source, &mut target).unwrap();
    assert!(second.clone_dtoh(&target).unwrap() == values[5..]);
    second.memset_zeros(&mut target).unwrap();
    assert!(ours.download(&target.into_view().unwrap()).unwrap().iter().all(|&value| value == 0));
}

#[test]
#[ignore = "needs a CUDA device"]
fn cublas_multiplies_views() {
    let (ours, theirs) = (our_stream(), CudaContext::new(0).unwrap().default_stream());
    let readable = |values: &[f32]| OnStream::readable(ours.upload(values).unwrap().freeze(), &theirs).unwrap();
    let (matrix, vector) = (readable(&[1.0, 2.0, 3.0, 4.0]), readable(&[10.0, 1.0]));
    let mut product = OnStream::writable(ours.upload(&[0f32; 2]).unwrap(), &theirs).unwrap();
    let trans = cublasOperation_t::CUBLAS_OP_T;
    let shape = GemvConfig { trans, m: 2, n: 2, alpha: 1.0, lda: 2, incx: 1, beta: 0.0, incy: 1 };
    // SAFETY: the three buffers have the sizes that `shape` states.
    unsafe { CudaBlas::new(theirs.clone()).unwrap().gemv(shape, &matrix, &vector, &mut product) }.unwrap();
    assert_eq!(ours.download(&product.into_view().unwrap()).unwrap()[..], [12.0, 34.0]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn files_reach_the_device_in_place() {
    let (device, options, folder) = (Device::new(0).unwrap(), TransferOptions::new(), tempfile::tempdir().unwrap());
    let path = |name| folder.path().join(name);
    let assert_arrives = |file: ArrayFile, arrays: &[(&str, Array)]| {
        let moved = file.arrays_to_device(arrays.iter().map(|(name, _)| name), device, &options).unwrap();
        let back: Vec<Array> = moved.iter().map(|array| array.to_host(&options).unwrap()).collect();
        assert!(back.iter().eq(arrays.iter().map(|(_, array)| array)));
    };
    let arrays = [
        ("odd", Array::from(vec![1u8, 2, 3])),
        ("large", Array::from((0..5_000_001u32).collect::<Vec<_>>())),
        ("empty", Array::from(Vec::<f64>::new()).reshape(&[0, 2]).unwrap()),
        ("scalar", Array::from(vec![0.5f32]).reshape(&[]).unwrap()),
    ];
    let mut writer = Writer::create(path("a.resv")).unwrap();
    arrays.iter().for_each(|(name, array)| writer.write_array(name, array).unwrap());
    writer.finish().unwrap();
    export(&Dataset::open(path("a.resv")).unwrap(), path("a.safetensors"), &ExportOptions::new()).unwrap();
    assert_arrives(ArrayFile::open(path("a.safetensors")).unwrap(), &arrays);

    std::fs::write(path("tokens.bin"), cast_slice(&[7u16, 50_256])).unwrap();
    assert_arrives(
        ArrayFile::open_tokens(path("tokens.bin"), DType::U16).unwrap(),
        &[("data", vec![7u16, 50_256].into())],
    );
    std::fs::write(path("big-endian-idx"), [0, 0, 0x0b, 1, 0, 0, 0, 1, 1, 44]).unwrap();
    assert_arrives(ArrayFile::open(path("big-endian-idx")).unwrap(), &[("data", vec![300i16].into())]);
}
