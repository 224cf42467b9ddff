//! A manifest's bytes.

use std::path::Path;

use bytemuck::{Pod, Zeroable};

use super::layout::PartName;
use crate::Result;
use crate::dataset::{ContentId, Metadata, Schema};
use crate::error::{ensure, err};
use crate::file::encoding::{Decoder, Encoder};
use crate::store::{MOST_READS_OF_DAMAGE, Store};

const MAGIC: [u8; 8] = *b"\x89RESM\r\n\x1a";
const VERSION: u32 = 1;

pub(super) const MAX_FILES: u64 = 10_000_000;
const MAX_BYTES: usize = 1 << 30;
const MAX_BASES: u32 = 64;

const CHECKSUM_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u32,
    bases: u32,
    required_features: u64,
    number: u64,
    replaced_at: u64,
    entries: u64,
    id: [u8; 16],
}

/// An earlier manifest whose own entries come before this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Base {
    pub(crate) number: u64,
    pub(super) files: u32,
    checksum: u32,
}

/// One file of the dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    pub(crate) name: PartName,
    pub(super) id: [u8; 16],
    pub(super) rows: u64,
    pub(crate) bytes: u64,
    pub(super) arrays: u64,
}

/// One version of a directory dataset. The default is the empty one before the first commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub(crate) number: u64,
    /// The number of the last manifest that dropped all earlier files; 0 if none did.
    pub(crate) replaced_at: u64,
    pub(super) id: [u8; 16],
    pub(crate) bases: Vec<Base>,
    pub(crate) entries: Vec<Entry>,
    pub(super) schema: Schema,
    pub(super) metadata: Metadata,
    /// As read; unused in a manifest that is yet to be written.
    pub(super) checksum: u32,
}

/// The id of a dataset once a file is added. Being a chain, it needs no look at the earlier files.
pub(super) fn extended_id(id: [u8; 16], entry: &Entry) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128([id, entry.id].as_flattened()).to_be_bytes()
}

impl Manifest {
    pub(super) fn id(&self) -> ContentId {
        ContentId(self.id)
    }

    /// The number of the dataset's files.
    pub(super) fn files(&self) -> u64 {
        self.bases.iter().map(|base| u64::from(base.files)).sum::<u64>() + self.entries.len() as u64
    }

    pub(super) fn as_base(&self) -> Base {
        Base { number: self.number, files: self.entries.len() as u32, checksum: self.checksum }
    }

    /// Whether manifest `number` is older than this one and not among its bases.
    pub(crate) fn supersedes(&self, number: u64) -> bool {
        number < self.number && self.bases.iter().all(|base| base.number != number)
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let files = self.files();
        ensure!(files <= MAX_FILES, Limit, "a dataset of {files} files; the limit is {MAX_FILES}");
        let mut out = Encoder::default();
        out.value(Header {
            magic: MAGIC,
            version: VERSION,
            bases: self.bases.len() as u32,
            required_features: 0,
            number: self.number,
            replaced_at: self.replaced_at,
            entries: self.entries.len() as u64,
            id: self.id,
        });
        out.0.extend_from_slice(bytemuck::cast_slice(&self.bases));
        out.0.extend_from_slice(bytemuck::cast_slice(&self.entries));
        out.schema(&self.schema);
        out.metadata(&self.metadata);
        out.value(crc32fast::hash(&out.0));
        check_size(out.0.len())?;
        Ok(out.0)
    }

    /// Reads the manifest that should have this number.
    pub(super) fn read(store: &dyn Store, path: &Path, number: u64) -> Result<Self> {
        let mut reads_left = if store.is_remote() { MOST_READS_OF_DAMAGE } else { 1 };
        let manifest = loop {
            reads_left -= 1;
            match Self::decode(&store.read(path, check_size)?) {
                Err(_) if reads_left > 0 => {}
                decoded => break decoded?,
            }
        };
        ensure!(manifest.number == number, Malformed, "this is manifest {}, under another name", manifest.number);
        Ok(manifest)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let is_ours = bytes.iter().zip(&MAGIC).all(|(found, expected)| found == expected);
        ensure!(is_ours, Malformed, "not a resview manifest, or its first bytes are damaged");
        let len = bytes.len();
        ensure!(len >= size_of::<Header>() + CHECKSUM_BYTES, Truncated, "the manifest ends after {len} bytes");
        let (covered, checksum) = bytes.split_at(len - CHECKSUM_BYTES);
        let checksum: u32 = bytemuck::pod_read_unaligned(checksum);
        ensure!(crc32fast::hash(covered) == checksum, Checksum, "checksum mismatch; copy the manifest again");
        let mut input = Decoder(covered);
        let decoded = Self::decode_fields(&mut input, checksum);
        decoded.map_err(|error| error.at_byte((covered.len() - input.0.len()) as u64))
    }

    fn decode_fields(input: &mut Decoder<'_>, checksum: u32) -> Result<Self> {
        let Header { version, bases, required_features, number, replaced_at, entries, id, .. } = input.value()?;
        ensure!(version == VERSION, Unsupported, "manifest version {version} needs a newer resview");
        let feature = required_features.trailing_zeros();
        ensure!(required_features == 0, Unsupported, "required feature bit {feature} needs a newer resview");
        ensure!(bases <= MAX_BASES, Limit, "{bases} bases; the limit is {MAX_BASES}");
        let bases: Vec<Base> = (0..bases).map(|_| input.value()).collect::<Result<_>>()?;
        let numbers = || bases.iter().map(|base| base.number).chain([number]);
        let rises = numbers().is_sorted_by(|earlier, later| earlier < later);
        ensure!(rises && numbers().all(|n| n >= replaced_at), Malformed, "the manifests' numbers are out of order");
        let files = bases.iter().fold(entries, |sum, base| sum.saturating_add(base.files.into()));
        ensure!(files <= MAX_FILES, Limit, "a dataset of {files} files; the limit is {MAX_FILES}");
        let stored = input.bytes(entries as usize * size_of::<Entry>())?;
        let mut entries = Vec::new();
        let room = entries.try_reserve_exact(stored.len() / size_of::<Entry>());
        room.map_err(|_| err!(OutOfMemory, "cannot allocate {} bytes for the list of files", stored.len()))?;
        entries.extend(stored.chunks_exact(size_of::<Entry>()).map(bytemuck::pod_read_unaligned::<Entry>));
        Ok(Self {
            number,
            replaced_at,
            id,
            bases,
            entries,
            schema: input.schema()?,
            metadata: input.metadata()?,
            checksum,
        })
    }
}

fn check_size(len: usize) -> Result<()> {
    ensure!(len <= MAX_BYTES, Limit, "a manifest of {len} bytes; the limit is {MAX_BYTES}");
    Ok(())
}
