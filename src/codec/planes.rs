//! Byte planes: plane `p` of some elements holds byte `p` of each.

use super::word::Word;

/// The elements that are put together at a time, so that they stay in the nearest cache.
pub(super) const TILE: usize = 1024;

/// One plane of a frame, ready to be joined.
#[derive(Clone, Copy)]
pub(super) enum PlaneBytes<'a> {
    Constant(u8),
    Each(&'a [u8]),
}

/// Appends one plane.
#[inline]
pub(super) fn split<T: Word>(elements: impl Iterator<Item = T>, plane: usize, out: &mut Vec<u8>) {
    out.extend(elements.map(|element| (element >> (8 * plane)).into() as u8));
}

/// Fills `tile` with the elements from `first` on.
#[inline(always)]
pub(super) fn join<T: Word>(planes: &[PlaneBytes<'_>], first: usize, tile: &mut [T]) {
    let mut constant = T::zeroed();
    for (number, plane) in planes.iter().enumerate() {
        if let PlaneBytes::Constant(byte) = *plane {
            constant = constant | T::from(byte) << (8 * number);
        }
    }
    tile.fill(constant);
    for (number, plane) in planes.iter().enumerate() {
        if let PlaneBytes::Each(bytes) = *plane {
            for (element, &byte) in tile.iter_mut().zip(&bytes[first..]) {
                *element = *element | T::from(byte) << (8 * number);
            }
        }
    }
}

/// Fills `out` with a frame's bytes from `skip` on. `make` gives the elements a tile at a time, from element `first` on.
#[inline(always)]
pub(super) fn fill_by_tiles<T: Word>(
    first: usize,
    skip: usize,
    mut out: &mut [u8],
    mut make: impl FnMut(usize, &mut [T]),
) {
    let end = (skip + out.len()).div_ceil(T::BYTES);
    let mut tile = [T::zeroed(); TILE];
    for start in (first..end).step_by(TILE) {
        let tile = &mut tile[..TILE.min(end - start)];
        make(start, tile);
        let bytes: &[u8] = bytemuck::cast_slice(tile);
        let wanted = bytes.get(skip.saturating_sub(start * T::BYTES)..).unwrap_or_default();
        let len = wanted.len().min(out.len());
        out.split_off_mut(..len).expect("the length is capped").copy_from_slice(&wanted[..len]);
    }
}
