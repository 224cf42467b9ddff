//! What must not compile. The first example is the control: it holds the legal twin of each line that fails below.
//!
//! ```
//! use resview::{AlignedWriter, Element, RefResourceView, RefResourceViewMut};
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! #[repr(C, align(8))]
//! struct Pair([u64; 2]);
//! impl Element for Pair { const NAME: &'static str = "Pair"; }
//!
//! let mut unique = RefResourceViewMut::<u8>::zeroed(4).unwrap();
//! let (left, right) = unique.split_at_mut(2);
//! left[0] = right[0];
//! let mut shared = unique.freeze();
//! shared.as_mut_slice().unwrap()[0] = 1;
//! let elements: &[u8] = &shared.clone();
//! RefResourceView::from(vec![Pair([0; 2])]);
//! AlignedWriter::new(Vec::new()).write_vec(&[Pair([0; 2])]).unwrap();
//! ```
//!
//! A shared view cannot be written through:
//!
//! ```compile_fail,E0594
//! let mut view = resview::RefResourceView::from(vec![0u8; 4]);
//! view[0] = 1;
//! ```
//!
//! Nor cloned while it is being written:
//!
//! ```compile_fail,E0502
//! let mut view = resview::RefResourceView::from(vec![0u8; 4]);
//! let elements = view.as_mut_slice().unwrap();
//! let alias = view.clone();
//! elements[0] = 1;
//! ```
//!
//! A unique view cannot be cloned, borrowed twice, or frozen while a part is borrowed:
//!
//! ```compile_fail,E0599
//! let unique = resview::RefResourceViewMut::<u8>::zeroed(4).unwrap();
//! let alias = unique.clone();
//! ```
//!
//! ```compile_fail,E0499
//! let mut unique = resview::RefResourceViewMut::<u8>::zeroed(4).unwrap();
//! let (left, right) = (&mut unique[..3], &mut unique[1..]);
//! left[1] = right[0];
//! ```
//!
//! ```compile_fail,E0505
//! let mut unique = resview::RefResourceViewMut::<u8>::zeroed(4).unwrap();
//! let part = &mut unique[..2];
//! let shared = unique.freeze();
//! part[0] = 1;
//! ```
//!
//! Zero-sized elements, and in records alignments above 8:
//!
//! ```compile_fail,E0080
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! #[repr(C)]
//! struct Nothing;
//! impl resview::Element for Nothing { const NAME: &'static str = "Nothing"; }
//! resview::RefResourceView::from(vec![Nothing]);
//! ```
//!
//! ```compile_fail,E0080
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! #[repr(C, align(16))]
//! struct Pair([u64; 2]);
//! impl resview::Element for Pair { const NAME: &'static str = "Pair"; }
//! resview::AlignedWriter::new(Vec::new()).write_vec(&[Pair([0; 2])]).unwrap();
//! ```

/// The control:
///
/// ```
/// use resview::{RefResourceView, RefResourceViewMut, cuda::Device};
/// fn legal(shared: RefResourceView<f32, Device>, mut unique: RefResourceViewMut<f32, Device>) -> usize {
///     let (left, right) = unique.part_mut(..).split_at(2);
///     shared.len() + left.len() + right.len()
/// }
/// ```
///
/// Device memory cannot be dereferenced, and its parts cannot overlap:
///
/// ```compile_fail,E0614
/// fn first(view: resview::RefResourceView<f32, resview::cuda::Device>) -> f32 {
///     (*view)[0]
/// }
/// ```
///
/// ```compile_fail,E0608
/// fn clear(mut view: resview::RefResourceViewMut<f32, resview::cuda::Device>) {
///     view[0] = 0.0;
/// }
/// ```
///
/// ```compile_fail,E0499
/// fn overlap(mut view: resview::RefResourceViewMut<f32, resview::cuda::Device>) -> usize {
///     let (left, right) = (view.part_mut(..3), view.part_mut(1..));
///     left.len() + right.len()
/// }
/// ```
#[cfg(feature = "cuda")]
struct DeviceMemory;
