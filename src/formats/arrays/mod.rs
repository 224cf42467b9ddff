//! The formats that are a header and then raw arrays.

mod blocks;
mod fortran;
pub(super) mod idx;
mod import;
mod in_place;
mod layout;
#[cfg(feature = "npy")]
mod literal;
pub(super) mod megatron;
#[cfg(feature = "npy")]
pub(super) mod npy;
#[cfg(feature = "npy")]
mod npz;
#[cfg(feature = "safetensors")]
pub(super) mod safetensors;
#[cfg(feature = "npy")]
pub(super) mod sparse;
pub(super) mod tokens;
mod watched;

pub(super) use import::ArrayImporter;
pub use in_place::ArrayFile;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use self::layout::Layout;
use super::Format;
use super::source::{Source, Span, Stream, from_io, gunzip};
use super::unzip::unzip;
use crate::dataset::{HashSlot, Metadata};
use crate::error::{InFile, ensure};
use crate::{DType, Progress, Result};

/// The name of a file's one array.
const LONE_NAME: &str = "data";

/// Deflate cannot shrink data further than this.
const MAX_EXPANSION: u64 = 1040;

/// The arrays of one file.
#[derive(Debug, Default)]
struct Contents {
    entries: Vec<Entry>,
    metadata: Metadata,
}

#[derive(Clone, Debug)]
struct Entry {
    name: String,
    /// An array that cannot be read is an error only if it is wanted.
    layout: Result<Layout>,
    extent: Extent,
}

/// Where an array's bytes are.
#[derive(Clone, Debug)]
struct Extent {
    stored: Range<u64>,
    packing: Packing,
    /// Bytes of header, once unpacked, before the elements.
    header_bytes: u64,
    /// The file's, if the array is all of it.
    hash: Option<HashSlot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    Plain,
    Gzip,
    Zip { is_deflated: bool, crc: u32 },
}

impl Contents {
    fn read(format: Format, source: &Source, dtype: Option<DType>) -> Result<Self> {
        let lone = |read_header: &dyn Fn(&mut Stream) -> Result<(Layout, u64)>| {
            let (layout, header_bytes) = read_header(&mut source.stream(&Progress::new())?)?;
            let packing = if source.is_gzipped { Packing::Gzip } else { Packing::Plain };
            Self::lone(layout, Extent { stored: 0..source.len, packing, header_bytes, hash: source.hash.clone() })
        };
        let contents = match format {
            #[cfg(feature = "npy")]
            Format::Npy => lone(&npy::read_header),
            #[cfg(feature = "npy")]
            Format::Npz => npz::contents(source),
            #[cfg(feature = "safetensors")]
            Format::Safetensors => safetensors::contents(source),
            Format::Idx => lone(&idx::read_header),
            Format::LlmC => lone(&|stream| tokens::read_llmc_header(stream, dtype)),
            Format::Tokens => tokens::bare(source, dtype),
            _ => Err(format.not_built()),
        };
        contents.in_file(&source.path)
    }

    fn lone(layout: Layout, extent: Extent) -> Result<Self> {
        extent.check_holds(&layout)?;
        let entry = Entry { name: LONE_NAME.to_owned(), layout: Ok(layout), extent };
        Ok(Self { entries: vec![entry], metadata: Metadata::new() })
    }
}

impl Extent {
    fn plain(stored: Range<u64>) -> Self {
        Self { stored, packing: Packing::Plain, header_bytes: 0, hash: None }
    }

    /// Where the elements start in the file, if they lie there as they are.
    fn start_in_file(&self) -> Option<u64> {
        (self.packing == Packing::Plain).then_some(self.stored.start + self.header_bytes)
    }

    /// Compares what a header claims with the bytes present, before anything is allocated for it.
    fn check_holds(&self, layout: &Layout) -> Result<()> {
        let (needed, stored) = (layout.byte_len() as u64, self.stored.end - self.stored.start);
        let shape = &layout.shape;
        if matches!(self.packing, Packing::Gzip | Packing::Zip { is_deflated: true, .. }) {
            let is_possible = needed <= stored.saturating_mul(MAX_EXPANSION);
            ensure!(is_possible, Truncated, "shape {shape:?} takes {needed} bytes, more than {stored} can unpack to");
            return Ok(());
        }
        let present = stored.saturating_sub(self.header_bytes);
        ensure!(
            present >= needed,
            Truncated,
            "shape {shape:?} takes {needed} bytes, but the file ends after {present}"
        );
        ensure!(present == needed, Malformed, "{} bytes follow the array of shape {shape:?}", present - needed);
        Ok(())
    }

    /// The unpacked bytes after the header.
    fn open(&self, file: &Arc<File>, progress: &Progress) -> Result<Stream> {
        let stored = Span::new(Arc::clone(file), self.stored.clone(), progress);
        let mut stream: Stream = match self.packing {
            Packing::Plain => stored.tapped(self.hash.as_ref()),
            Packing::Gzip => gunzip(stored.tapped(self.hash.as_ref())),
            Packing::Zip { is_deflated, crc } => unzip(stored, is_deflated, crc),
        };
        std::io::copy(&mut stream.by_ref().take(self.header_bytes), &mut std::io::sink()).map_err(from_io)?;
        Ok(stream)
    }
}
