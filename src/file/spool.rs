//! Compressing a named array as it arrives. Its stripes wait here, since their table and their size go before them.

use std::io::{Read, Seek, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use crate::codec::{Compression, Plain, STRIPE_BYTES, Stripes, Vectors, decode_stripe, encode_stripes};
use crate::{DType, Progress, Result};

/// More than this moves to an unnamed file, so that an array need not fit in memory.
const BYTES_IN_MEMORY: usize = 16 << 20;

/// Of those that the caller has in one piece.
const STRIPES_AT_ONCE: usize = 4;

pub(super) struct Spool {
    codec: Compression,
    dtype: DType,
    /// The start of the next stripe.
    partial: Vec<u8>,
    stripes: SpooledTempFile,
    lens: Vec<usize>,
    decoded_bytes: usize,
    progress: Progress,
}

impl Spool {
    pub(super) fn new(codec: Compression, dtype: DType, directory: &Path, progress: &Progress) -> Self {
        let stripes = SpooledTempFile::new_in(BYTES_IN_MEMORY, directory);
        Self {
            codec,
            dtype,
            partial: Vec::new(),
            stripes,
            lens: Vec::new(),
            decoded_bytes: 0,
            progress: progress.clone(),
        }
    }

    pub(super) fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.partial.is_empty() && bytes.len() >= STRIPE_BYTES {
                let len = (bytes.len() / STRIPE_BYTES).min(STRIPES_AT_ONCE) * STRIPE_BYTES;
                self.encode(bytes.split_off(..len).expect("the length is capped"))?;
                continue;
            }
            let len = bytes.len().min(STRIPE_BYTES - self.partial.len());
            self.partial.extend_from_slice(bytes.split_off(..len).expect("the length is capped"));
            if self.partial.len() == STRIPE_BYTES {
                self.encode_partial()?;
            }
        }
        Ok(())
    }

    /// Ends the array, and gives the size of its payload if that stays compressed.
    pub(super) fn finish(&mut self) -> Result<usize> {
        self.encode_partial()?;
        self.stripes.rewind()?;
        Ok(Stripes::table(&self.lens).len() + self.lens.iter().sum::<usize>())
    }

    /// Gives out the compressed payload.
    pub(super) fn drain(self, mut out: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        out(&Stripes::table(&self.lens))?;
        self.for_each_stripe(out)
    }

    /// Gives out the array as it came.
    pub(super) fn drain_decoded(self, mut out: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let codec = self.codec;
        let mut left = self.decoded_bytes;
        let mut decoded = vec![0; left.min(STRIPE_BYTES)];
        self.for_each_stripe(|stripe| {
            decoded.truncate(left);
            left -= decoded.len();
            decode_stripe(codec, stripe, Vectors::best(), &mut decoded)?;
            out(&decoded)
        })
    }

    fn for_each_stripe(mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut stripe = self.partial;
        self.lens.into_iter().try_for_each(|len| {
            stripe.resize(len, 0);
            self.stripes.read_exact(&mut stripe)?;
            visit(&stripe)
        })
    }

    fn encode_partial(&mut self) -> Result<()> {
        let mut partial = std::mem::take(&mut self.partial);
        self.encode(&partial)?;
        partial.clear();
        self.partial = partial;
        Ok(())
    }

    fn encode(&mut self, bytes: &[u8]) -> Result<()> {
        for stripe in encode_stripes(&Vec::from_iter(Plain::stripes(self.codec, self.dtype, bytes)), &self.progress)? {
            self.stripes.write_all(&stripe)?;
            self.lens.push(stripe.len());
        }
        self.decoded_bytes += bytes.len();
        self.progress.advance(bytes.len() as u64)
    }
}
