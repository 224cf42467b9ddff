//! A cache's record of what it was built from. It holds only hashes, so a cache that is shared gives away no paths.

use bytemuck::{Pod, Zeroable};

use crate::file::encoding::{Decoder, Encoder};

const VERSION: u32 = 2;

/// Half of what an origin note can hold. Further files are read again whenever one file of their source is touched.
pub(super) const MOST_FILE_HASHES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Note {
    pub(super) key: u128,
    pub(super) sources: Vec<Stamp>,
    /// For each source, of its files' names, sizes and bytes. Version 1 may lack them, as may an import.
    pub(super) contents: Option<Vec<u128>>,
    /// For each source, of its files' names and sizes. Version 1 has none.
    pub(super) listings: Vec<u128>,
    pub(super) files: Vec<FileHash>,
}

/// What tells, without reading a source, that it is the same as before.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stamp {
    pub(super) place: Place,
    /// Of its files' names, sizes, times and inodes.
    pub(super) status: u128,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub(super) absolute: u128,
    pub(super) from_cache: u128,
}

/// The hash of a file's bytes, while its path, size, times and inode hash to `state`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FileHash {
    pub(super) state: u128,
    pub(super) bytes: u128,
}

impl Stamp {
    pub(super) fn matches(&self, other: &Self) -> bool {
        self.place.matches(&other.place) && self.status == other.status
    }
}

impl Place {
    /// Either way there will do, so that a cache can move alone, or together with its sources.
    pub(super) fn matches(&self, other: &Self) -> bool {
        self.absolute == other.absolute || self.from_cache == other.from_cache
    }
}

impl Note {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.value([VERSION, u32::from(self.contents.is_some())]);
        out.value(self.sources.len() as u64);
        out.value(self.key);
        self.sources.iter().for_each(|stamp| out.value(*stamp));
        self.contents.iter().flatten().chain(&self.listings).for_each(|hash| out.value(*hash));
        out.value(self.files.len() as u64);
        self.files.iter().for_each(|file| out.value(*file));
        out.0
    }

    /// `None` for bytes that neither this version nor an earlier one wrote.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Decoder(bytes);
        let [version @ 1..=VERSION, has_contents] = input.value::<[u32; 2]>().ok()? else { return None };
        let count = input.value().ok()?;
        let key = input.value().ok()?;
        let sources = values(input, count)?;
        let contents = if has_contents == 0 { None } else { Some(values(input, count)?) };
        let mut note = Self { key, sources, contents, listings: Vec::new(), files: Vec::new() };
        if version > 1 {
            note.listings = values(input, count)?;
            let files = input.value().ok()?;
            note.files = values(input, files)?;
        }
        Some(note)
    }
}

fn values<T: Pod>(input: &mut Decoder<'_>, count: u64) -> Option<Vec<T>> {
    (0..count).map(|_| input.value().ok()).collect()
}
