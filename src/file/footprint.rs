//! What a column or an array takes in its files.

use super::layout::Segment;
use crate::codec::Compression;

/// How a column or a named array is stored, and in how many bytes. Masks and offsets count, and the index does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    codecs: Vec<Compression>,
    stored_bytes: u64,
    decoded_bytes: u64,
}

impl Footprint {
    /// The codecs in use: none if it is not compressed, and several if a directory's files differ. What would not
    /// shrink is stored plain, whatever the writer was asked for.
    pub fn codecs(&self) -> &[Compression] {
        &self.codecs
    }

    /// Its size in the files.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// Its size once it is read.
    pub fn decoded_bytes(&self) -> u64 {
        self.decoded_bytes
    }

    /// The decoded size over the stored size; 1 if it is empty.
    pub fn ratio(&self) -> f64 {
        if self.stored_bytes == 0 { 1.0 } else { self.decoded_bytes as f64 / self.stored_bytes as f64 }
    }

    pub(crate) fn add(&mut self, segment: &Segment) {
        self.stored_bytes = self.stored_bytes.saturating_add(segment.stored_bytes);
        self.decoded_bytes = self.decoded_bytes.saturating_add(segment.decoded_bytes);
        if segment.is_compressed()
            && let Err(position) = self.codecs.binary_search(&segment.codec())
        {
            self.codecs.insert(position, segment.codec());
        }
    }
}
