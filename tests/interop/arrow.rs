//! Arrow buffers, arrays and record batches.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type};
use arrow_array::{Array as _, ArrayRef, Int32Array, ListArray, RecordBatch, StringArray};
use arrow_buffer::{NullBuffer, ScalarBuffer};
use resview::half::bf16;
use resview::{Array, Batch, Bool, Column, RefResourceView};

#[test]
fn buffers_are_shared_both_ways_and_freed_with_the_last_holder() {
    let view = RefResourceView::from(vec![1i64, 2, 3]);
    let (address, owner) = (view.as_ptr(), Arc::downgrade(view.resource()));
    let mut back = RefResourceView::from(ScalarBuffer::from(view).slice(1, 2));
    assert_eq!((&back[..], back.as_ptr()), (&[2, 3][..], address.wrapping_add(1)));
    assert!(back.as_mut_slice().is_err() && owner.upgrade().is_some());
    drop(back);
    assert!(owner.upgrade().is_none());
    assert!(ScalarBuffer::from(RefResourceView::<i64>::default()).is_empty());
}

#[test]
fn a_record_batch_shares_values_offsets_and_text() {
    let matrix = Column::new(Array::from(vec![0.5f32; 6]).reshape(&[2, 3]).unwrap()).unwrap();
    let tokens = Column::ragged(vec![1u16, 2, 3], vec![0, 3, 3]).unwrap().with_validity(vec![Bool::TRUE, Bool::FALSE]);
    let batch = Batch::new([("x", matrix), ("t", tokens.unwrap()), ("s", Column::text(["é", "bc"]))]).unwrap();
    let arrow = RecordBatch::try_from(&batch).unwrap();
    assert_eq!((arrow.column(1).null_count(), arrow.column(2).as_string::<i64>().value(1)), (1, "bc"));
    let back = Batch::try_from(&arrow).unwrap();
    assert_eq!(back, batch);
    let addresses =
        |column: &Column| (column.values().bytes().as_ptr(), column.offsets().first().map(RefResourceView::as_ptr));
    assert!(back.columns().zip(batch.columns()).all(|((_, back), (_, column))| addresses(back) == addresses(column)));
}

#[test]
fn slices_and_values_under_nulls_convert_to_what_they_mean() {
    let column = |array: ArrayRef| Column::try_from(&array).unwrap();
    let lists =
        ListArray::from_iter_primitive::<Int32Type, _, _>([[1, 2], [3, 4], [5, 6]].map(|row| Some(row.map(Some))));
    assert_eq!(column(Arc::new(lists.slice(1, 1))), Column::ragged(vec![3i32, 4], vec![0, 2]).unwrap());
    assert_eq!(column(Arc::new(StringArray::from(vec!["a", "bc"]).slice(1, 1))), Column::text(["bc"]));
    let hidden = column(Arc::new(Int32Array::new(vec![7, 8].into(), Some(NullBuffer::from(vec![true, false])))));
    assert_eq!((&hidden.values().view::<i32>().unwrap()[..], hidden.is_valid(1)), (&[7, 0][..], false));
    let widened = ArrayRef::try_from(&Column::from(vec![bf16::from_f32(1.5)])).unwrap();
    assert_eq!(widened.as_primitive::<Float32Type>().values()[..], [1.5]);
}
