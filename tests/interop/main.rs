//! Other crates' types share memory with views, and keep its owner alive.
//!
//! On a machine with a CUDA device, run the rest with `cargo test --features full --test interop -- --ignored`.

#[cfg(feature = "arrow-60")]
mod arrow;
#[cfg(all(feature = "cudarc-0-19", feature = "safetensors"))]
mod gpu;

#[test]
#[cfg(feature = "bytes-1")]
fn bytes_are_shared_both_ways_and_freed_with_the_last_holder() {
    use std::sync::Arc;

    use resview::RefResourceView;

    let view = RefResourceView::from(vec![1u16, 2, 3]);
    let (address, owner) = (view.as_ptr(), Arc::downgrade(view.resource()));
    let bytes = bytes::Bytes::from(view).slice(2..);
    let mut back = RefResourceView::<u8>::from(bytes).cast::<u16>().unwrap();
    assert_eq!((&back[..], back.as_ptr()), (&[2, 3][..], address.wrapping_add(1)));
    assert!(back.as_mut_slice().is_err() && owner.upgrade().is_some());
    drop(back);
    assert!(owner.upgrade().is_none());
}

#[test]
#[cfg(feature = "ndarray-0-17")]
fn ndarray_is_shared_unless_it_is_not_row_major() {
    use ndarray::{ArrayView1, ArrayView2, ArrayViewD, array, s};
    use resview::Array;

    let lower_rows = array![[0, 0], [1, 2], [3, 4]].slice_move(s![1.., ..]);
    let (address, ours) = (lower_rows.as_ptr(), Array::try_from(lower_rows).unwrap());
    let view = ArrayView2::<i32>::try_from(&ours).unwrap();
    assert_eq!((view, view.as_ptr()), (array![[1, 2], [3, 4]].view(), address));
    assert!(ArrayView2::<f32>::try_from(&ours).is_err() && ArrayView1::<i32>::try_from(&ours).is_err());

    let transposed = Array::try_from(array![[1, 2], [3, 4]].reversed_axes()).unwrap();
    assert_eq!(transposed.view::<i32>().unwrap()[..], [1, 3, 2, 4]);
    let empty = Array::try_from(ndarray::Array2::<f64>::zeros((0, 3))).unwrap();
    assert_eq!(ArrayViewD::<f64>::try_from(&empty).unwrap().shape(), [0, 3]);
}

#[test]
fn eight_bit_floats_widen_exactly() {
    let e4m3 = [0x00, 0x01, 0x38, 0x7e, 0xfe].map(|bits| f32::from(resview::F8E4M3::from_bits(bits)));
    assert_eq!(e4m3, [0.0, 1.0 / 512.0, 1.0, 448.0, -448.0]);
    assert!(f32::from(resview::F8E4M3::from_bits(0xff)).is_nan());
    let e5m2 = [0x01, 0x3c, 0x7b, 0xfc].map(|bits| f32::from(resview::F8E5M2::from_bits(bits)));
    assert_eq!(e5m2, [1.0 / 65_536.0, 1.0, 57_344.0, f32::NEG_INFINITY]);
}
