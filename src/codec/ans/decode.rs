//! Decoding one frame: its planes, and then the transform backwards. `kernels/ans.cu` makes the same checks.

use super::model::{Model, Plane, Transform};
use super::rans::{self, LANES, LOW, Slots, States, TOTAL};
use super::vectors::Vectors;
use crate::Result;
use crate::codec::planes::{PlaneBytes, TILE, fill_by_tiles, join};
use crate::codec::word::{Word, by_width};
use crate::error::{ensure, err};

/// Makes `slots` start with a table for each coded plane.
pub(in crate::codec) fn fill_slots(model: &Model, slots: &mut Vec<Slots>) {
    let coded =
        model.planes.iter().filter_map(|plane| if let Plane::Coded(starts) = plane { Some(starts) } else { None });
    for (number, starts) in coded.enumerate() {
        if slots.len() == number {
            slots.push([0; TOTAL as usize]);
        }
        rans::fill_slots(starts, &mut slots[number]);
    }
}

/// Fills `out` with a frame's bytes from `skip` on. `room` is as long as the whole frame decodes to.
///
/// It stops after the round that has the last wanted byte.
#[inline(always)]
pub(in crate::codec) fn decode_frame(
    model: &Model,
    slots: &[Slots],
    vectors: Vectors,
    mut frame: &[u8],
    room: &mut [u8],
    skip: usize,
    out: &mut [u8],
) -> Result<()> {
    let count = room.len() / model.width;
    let needed = (skip + out.len()).div_ceil(model.width).next_multiple_of(LANES).min(count);
    let mut take = |len: usize| frame.split_off(..len).ok_or_else(|| err!(Malformed, "a frame ends inside a plane"));
    let base = if model.transform == Transform::Differences { u64::load(take(size_of::<u64>())?) } else { 0 };
    let mut planes = [PlaneBytes::Constant(0); 8];
    let mut tables = slots.iter().zip(room.chunks_exact_mut(count));
    for (plane, bytes) in model.planes.iter().zip(&mut planes) {
        *bytes = match plane {
            Plane::Constant(value) => PlaneBytes::Constant(*value),
            Plane::Raw => PlaneBytes::Each(take(count.next_multiple_of(2))?),
            Plane::Coded(_) => {
                let (slots, room) = tables.next().expect("there is a table and room for each coded plane");
                let word_bytes = 2 * usize::from(u16::load(take(size_of::<u16>())?));
                let mut states: States = bytemuck::pod_read_unaligned(take(size_of::<States>())?);
                let taken = vectors.decode(slots, &mut states, take(word_bytes)?, &mut room[..needed]);
                let is_sound =
                    if needed < count { taken <= word_bytes } else { taken == word_bytes && states == [LOW; LANES] };
                ensure!(is_sound, Malformed, "a plane of a frame does not decode to its {count} bytes");
                PlaneBytes::Each(room)
            }
        };
    }
    ensure!(frame.is_empty(), Malformed, "{} bytes follow the planes of a frame", frame.len());
    let planes = &planes[..model.planes.len()];
    let has_entries = by_width!(model.width, restore(model, planes, base, skip, out));
    ensure!(has_entries, Malformed, "a frame names an entry that its dictionary lacks");
    Ok(())
}

/// Turns symbols back into elements. False if a rank lies outside the dictionary.
#[inline(always)]
fn restore<T: Word>(model: &Model, planes: &[PlaneBytes<'_>], base: u64, skip: usize, out: &mut [u8]) -> bool {
    let first = if model.transform == Transform::Differences { 0 } else { skip / T::BYTES };
    let mut previous = T::low_bits_of(base);
    let mut has_entries = true;
    fill_by_tiles::<T>(
        first,
        skip,
        out,
        #[inline(always)]
        |first, tile| match model.transform {
            Transform::Planes => join(planes, first, tile),
            Transform::RotatedSign => {
                join(planes, first, tile);
                tile.iter_mut().for_each(|symbol| *symbol = *symbol >> 1 | *symbol << T::TOP_BIT);
            }
            Transform::Differences => {
                join(planes, first, tile);
                tile.iter_mut().for_each(|symbol| *symbol = symbol.unzigzag());
                for step in tile {
                    previous = previous.plus(*step);
                    *step = previous;
                }
            }
            Transform::Ranks => has_entries &= look_up(model, planes, first, tile),
        },
    );
    has_entries
}

#[inline(always)]
fn look_up<T: Word>(model: &Model, planes: &[PlaneBytes<'_>], first: usize, tile: &mut [T]) -> bool {
    let ranks = &mut [0u16; TILE][..tile.len()];
    join(planes, first, ranks);
    if usize::from(ranks.iter().fold(0, |most, &rank| rank.max(most))) >= model.entries() {
        return false;
    }
    let dictionary = model.padded_dictionary();
    if model.entry_bytes == T::BYTES {
        for (element, &rank) in tile.iter_mut().zip(&*ranks) {
            *element = T::load(&dictionary[usize::from(rank) * T::BYTES..][..T::BYTES]);
        }
        return true;
    }
    let own_bits = T::low_bits_of((1 << (8 * model.entry_bytes)) - 1);
    for (element, &rank) in tile.iter_mut().zip(&*ranks) {
        let start = usize::from(rank) * model.entry_bytes;
        *element = T::load(&dictionary[start..start + T::BYTES]) & own_bits;
    }
    true
}
