//! The text formats. Each is cut into chunks of whole records, which are parsed in parallel.

mod cells;
mod chunks;
#[cfg(feature = "csv")]
pub(super) mod csv;
mod decoding;
mod evidence;
#[cfg(feature = "jsonl")]
pub(super) mod jsonl;
#[cfg(feature = "libsvm")]
pub(super) mod libsvm;
#[cfg(feature = "lines")]
pub(super) mod lines;
mod number;

pub(super) use decoding::decode;

/// A value as a message shows it: quoted, escaped and short.
fn quote(value: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&value[..value.len().min(SHOWN)]);
    format!("{text:?}{}", if value.len() > SHOWN { "..." } else { "" })
}

/// The first of `stops` from `at` on, or the end. Fields are short, so a word at a time beats a call to `memchr`.
#[inline]
fn find_any<const N: usize>(text: &[u8], mut at: usize, stops: [u8; N]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = text[at..].first_chunk().copied().map(u64::from_le_bytes) {
        // The lowest bit that this sets is in the first byte that is a stop.
        let found = stops.iter().fold(0, |found, &stop| {
            let difference = word ^ (ONES * u64::from(stop));
            found | (difference.wrapping_sub(ONES) & !difference & (ONES << 7))
        });
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|byte| !stops.contains(byte)).count()
}
