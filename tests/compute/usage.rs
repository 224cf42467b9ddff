//! The calls as users write them on the host.

use resview::compute::{Compute, Cpu, Predicate, Scaling, Selection};
use resview::{Array, DType, ErrorKind, RefResourceView, RefResourceViewMut};

#[test]
fn even_values_are_kept_in_order() {
    let (cpu, values) = (Cpu::new(), RefResourceView::from(vec![1, 2, 1, 3, 2]));
    assert_eq!(&cpu.copy_if(&values, &!Predicate::remainder(2).unwrap()).unwrap()[..], [2, 2]);
    assert_eq!(&cpu.copy_if(&values, |value: i32| value % 2 == 0).unwrap()[..], [2, 2]);
    assert_eq!(&cpu.copy_if(&values, &Selection::mask(&[false, true, false, false, true])).unwrap()[..], [2, 2]);
    let by_letter = Selection::from_fn(b"abcdb", |letter| letter == b'b').unwrap();
    assert_eq!(&cpu.indices_if(&values, &by_letter).unwrap()[..], [1, 4]);
}

#[test]
fn a_closure_sees_each_element_once_in_order() {
    let (values, mut seen): (Vec<u32>, _) = ((0..5000).collect(), Vec::new());
    let keep = |value| {
        seen.push(value);
        value % 3 == 0
    };
    assert!(Cpu::new().copy_if(&values, keep).unwrap().iter().copied().eq((0..5000).step_by(3)));
    assert_eq!(seen, values);
}

#[test]
fn remainders_are_euclidean_and_need_a_positive_divisor() {
    let leaves_two = Predicate::remainder_equal(3, 2).unwrap();
    assert_eq!(&Cpu::new().copy_if(&[-4, -3, -2, -1, 0, 1, 2], &leaves_two).unwrap()[..], [-4, -1, 2]);
    for divisor in [0, -1, i32::MIN] {
        assert_eq!(Predicate::remainder(divisor).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn a_balanced_predicate_at_the_limit_fits_the_stack() {
    let mut level: Vec<_> = (0..32u8).map(|value| Predicate::equal(value * 2)).collect();
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| pair[0].clone().or(pair[1].clone())).collect();
    }
    let values: Vec<u8> = (0..=255).collect();
    assert!(Cpu::new().copy_if(&values, &level[0]).unwrap().iter().copied().eq((0..64).step_by(2)));
}

#[test]
fn conversions_make_views_and_share_what_does_not_change() {
    let wide: RefResourceViewMut<i64> = Cpu::new().convert(&[0u16, 65_535], Scaling::NONE).unwrap();
    assert_eq!(&wide[..], [0, 65_535]);
    let error = Cpu::new().convert::<_, u16>(&[1u32, 65_536], Scaling::NONE).unwrap_err();
    assert_eq!(error.to_string(), "value 65536 at position 1 does not fit u16");

    let array = Array::from(vec![1u8, 2, 3, 4]).reshape(&[2, 2]).unwrap();
    let same = Cpu::new().convert_array(&array, DType::U8, Scaling::NONE).unwrap();
    assert_eq!(same.bytes().as_ptr(), array.bytes().as_ptr());
    let halves = Cpu::new().convert_array(&array, DType::F32, Scaling::new(0.5, 0.0)).unwrap();
    assert_eq!(halves, Array::from(vec![0.5f32, 1.0, 1.5, 2.0]).reshape(&[2, 2]).unwrap());
    let last_row = Cpu::new().take(&array, &[1u8]).unwrap();
    assert_eq!(last_row, Array::from(vec![3u8, 4]).reshape(&[1, 2]).unwrap());
}

#[test]
fn a_result_too_large_for_memory_is_an_error() {
    let (row, indices) = (RefResourceViewMut::<u8>::zeroed(1 << 30).unwrap(), vec![0u64; 1 << 20]);
    assert_eq!(Cpu::new().gather(&row, row.len(), &indices).unwrap_err().kind(), ErrorKind::OutOfMemory);
}
