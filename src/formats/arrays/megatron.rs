//! Megatron's indexed datasets: tokens in a `.bin`, cut into sequences and documents by an `.idx`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blocks::Reading;
use super::{Contents, Extent, LONE_NAME, Layout, tokens};
use crate::disk::open_regular;
use crate::error::{InFile, ensure, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::limits::MAX_ROW_BYTES;
use crate::formats::pipeline::{flatten, read_ahead};
use crate::formats::sink::Sink;
use crate::formats::source::{Source, Span, from_io, read_array};
use crate::{Array, Batch, Column, DType, Progress, Result};

const MAGIC: &[u8; 9] = b"MMIDIDX\0\0";
const HEADER_BYTES: u64 = 34;
const BLOCK_BYTES: usize = 4 << 20;

/// By their codes, from 1.
const DTYPES: [DType; 8] =
    [DType::U8, DType::I8, DType::I16, DType::I32, DType::I64, DType::F64, DType::F32, DType::U16];

/// The `.idx` and the `.bin` that go with either of them.
pub(crate) fn pair_of(path: &Path) -> [PathBuf; 2] {
    ["idx", "bin"].map(|extension| path.with_extension(extension))
}

/// The index, if the path is one file of a pair.
pub(crate) fn index_beside(path: &Path) -> Option<PathBuf> {
    let [index, _] = Some(pair_of(path)).filter(|pair| pair.iter().any(|member| member == path))?;
    (read_array(&mut open_regular(&index).ok()?.0).ok()? == *MAGIC).then_some(index)
}

/// Some whole documents.
#[derive(Default)]
pub(super) struct Documents {
    /// Where each document ends, after a 0: in tokens, and in sequences.
    pub(super) token_offsets: Vec<u64>,
    sequence_offsets: Vec<u64>,
    lengths: Vec<i32>,
    modes: Vec<i8>,
}

/// A cursor over an index, which may be larger than memory.
pub(super) struct Index {
    path: PathBuf,
    pub(super) tokens: Source,
    dtype: DType,
    sequences: u64,
    documents: u64,
    lengths: BufReader<Span>,
    pointers: BufReader<Span>,
    boundaries: BufReader<Span>,
    modes: Option<BufReader<Span>>,
    documents_read: u64,
    sequences_read: u64,
    bytes_read: u64,
}

impl Index {
    pub(super) fn open(either: &Path, stated: Option<DType>, progress: &Progress) -> Result<Self> {
        let [path, tokens] = pair_of(either);
        Self::read_header(&path, Source::new(&tokens)?, stated, progress).in_file(&path)
    }

    fn read_header(path: &Path, tokens: Source, stated: Option<DType>, progress: &Progress) -> Result<Self> {
        let (file, len) = open_regular(path).map(|(file, len)| (Arc::new(file), len))?;
        let mut header = Span::new(Arc::clone(&file), 0..len, progress);
        ensure!(read_array(&mut header)? == *MAGIC, Malformed, "this is not a Megatron index: it lacks the signature");
        let version = u64::from_le_bytes(read_array(&mut header)?);
        ensure!(version == 1, Unsupported, "version {version} of Megatron's index is unknown");
        let [code] = read_array(&mut header)?;
        let dtype = DTYPES.get(usize::from(code).wrapping_sub(1)).copied();
        let dtype = dtype.ok_or_else(|| err!(Unsupported, "type code {code} is unknown"))?;
        tokens::check_stated(dtype, stated)?;
        let sequences = u64::from_le_bytes(read_array(&mut header)?);
        let boundaries = u64::from_le_bytes(read_array(&mut header)?);

        let end =
            sequences.saturating_mul(12).saturating_add(boundaries.saturating_mul(8)).saturating_add(HEADER_BYTES);
        let counts = format!("{sequences} sequences and {boundaries} document boundaries");
        ensure!(end <= len, Truncated, "{counts} do not fit in {len} bytes");
        ensure!(len == end || len - end == sequences, Malformed, "{} bytes follow the {counts}", len - end);
        let section = |start: u64, end: u64| BufReader::new(Span::new(Arc::clone(&file), start..end, progress));
        let [pointers, first_boundary] = [4, 12].map(|bytes| HEADER_BYTES + bytes * sequences);
        let mut index = Self {
            path: path.to_owned(),
            tokens,
            dtype,
            sequences,
            documents: boundaries.saturating_sub(1),
            lengths: section(HEADER_BYTES, pointers),
            pointers: section(pointers, first_boundary),
            boundaries: section(first_boundary, end),
            modes: (len > end).then(|| section(end, len)),
            documents_read: 0,
            sequences_read: 0,
            bytes_read: 0,
        };
        let starts_at_zero = boundaries > 0 && read_array(&mut index.boundaries)? == [0; 8];
        ensure!(starts_at_zero, Malformed, "the first document boundary is not 0");
        Ok(index)
    }

    pub(super) fn contents(&self) -> Result<Contents> {
        let layout = Layout::plain(self.dtype, vec![self.tokens.len as usize / self.dtype.size()], false)?;
        Contents::lone(layout, Extent::plain(0..self.tokens.len))
    }

    /// The next documents, until they hold `bytes` or there are no more.
    pub(super) fn next_documents(&mut self, bytes: usize) -> Result<Documents> {
        let mut documents = Documents { token_offsets: vec![0], sequence_offsets: vec![0], ..Documents::default() };
        let start = self.bytes_read;
        let mut read = || {
            while !self.is_finished() && (self.bytes_read - start) as usize + 8 * documents.token_offsets.len() < bytes
            {
                self.read_document(&mut documents)?;
                documents.token_offsets.push((self.bytes_read - start) / self.dtype.size() as u64);
                documents.sequence_offsets.push(documents.lengths.len() as u64);
            }
            let (rest, unused) = (self.sequences - self.sequences_read, self.tokens.len - self.bytes_read);
            ensure!(!self.is_finished() || rest == 0, Malformed, "{rest} sequences follow the last document");
            ensure!(
                !self.is_finished() || unused == 0,
                Malformed,
                "the index leaves out the last {unused} bytes of the .bin"
            );
            Ok(())
        };
        read().in_file(&self.path).map(|()| documents)
    }

    /// Whether any document is other than exactly one sequence.
    fn has_sentences(mut self) -> Result<bool> {
        if self.sequences != self.documents {
            return Ok(true);
        }
        for end in 1..=self.documents {
            if u64::from_le_bytes(read_array(&mut self.boundaries).in_file(&self.path)?) != end {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_finished(&self) -> bool {
        self.documents_read == self.documents
    }

    fn read_document(&mut self, documents: &mut Documents) -> Result<()> {
        let (end, number) = (u64::from_le_bytes(read_array(&mut self.boundaries)?), self.documents_read);
        let is_in_order = (self.sequences_read..=self.sequences).contains(&end);
        ensure!(
            is_in_order,
            Malformed,
            "document {number} ends at sequence {end}, which is out of order or out of bounds"
        );
        for sequence in self.sequences_read..end {
            let length = i32::from_le_bytes(read_array(&mut self.lengths)?);
            let (pointer, expected) = (u64::from_le_bytes(read_array(&mut self.pointers)?), self.bytes_read);
            ensure!(length >= 0, Malformed, "sequence {sequence} has length {length}");
            ensure!(pointer == expected, Malformed, "sequence {sequence} starts at byte {pointer}, not at {expected}");
            self.bytes_read += length as u64 * self.dtype.size() as u64;
            let present = self.tokens.len;
            ensure!(
                self.bytes_read <= present,
                Truncated,
                "sequence {sequence} ends past the {present} bytes of the .bin"
            );
            documents.lengths.push(length);
            if let Some(modes) = &mut self.modes {
                documents.modes.push(i8::from_le_bytes(read_array(modes)?));
            }
        }
        (self.sequences_read, self.documents_read) = (end, number + 1);
        Ok(())
    }
}

pub(crate) struct MegatronImporter<'a> {
    pub(crate) sources: &'a [Source],
    pub(crate) options: &'a ImportOptions,
}

impl Importer for MegatronImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let (mut has_sentences, mut has_modes) = (false, true);
        for source in self.sources {
            let index = Index::open(&source.path, self.options.dtype, &Progress::new())?;
            has_modes &= index.modes.is_some();
            has_sentences = has_sentences || index.has_sentences()?;
        }
        let names = [(LONE_NAME, true), ("sequence_lengths", has_sentences), ("sequence_modes", has_modes)];
        sink.plan(
            &names.iter().filter(|(_, is_present)| *is_present).map(|(name, _)| name.to_string()).collect::<Vec<_>>(),
        )?;

        let reading = Reading::new(&self.options.progress, Path::new(""));
        let batches = self.sources.iter().flat_map(|source| flatten(self.batches(source, &reading)));
        read_ahead(batches, |(path, batch)| sink.write_from(&path, &batch))
    }
}

impl MegatronImporter<'_> {
    fn batches(
        &self,
        source: &Source,
        reading: &Reading<'_>,
    ) -> Result<impl Iterator<Item = Result<(Arc<Path>, Batch)>>> {
        let mut index = Index::open(&source.path, self.options.dtype, reading.progress)?;
        let file: Arc<File> = index.tokens.open()?;
        let (path, mut tokens) =
            (Arc::clone(&index.tokens.path), Span::new(file, 0..index.tokens.len, reading.progress));
        let mut is_first = true;
        Ok(std::iter::from_fn(move || {
            (std::mem::take(&mut is_first) || !index.is_finished()).then(|| {
                let batch = read_batch(&mut index, &mut tokens, reading).in_file(&path)?;
                Ok((Arc::clone(&path), batch))
            })
        }))
    }
}

fn read_batch(index: &mut Index, tokens: &mut Span, reading: &Reading<'_>) -> Result<Batch> {
    let Documents { token_offsets, sequence_offsets, lengths, modes } = index.next_documents(BLOCK_BYTES)?;
    let count = token_offsets[token_offsets.len() - 1] as usize;
    let len = count * index.dtype.size();
    ensure!(len <= MAX_ROW_BYTES + BLOCK_BYTES, Limit, "a document is larger than the limit of {MAX_ROW_BYTES} bytes");
    let mut bytes = reading.buffer(len)?;
    tokens.read_exact(&mut bytes).map_err(from_io)?;
    let mut columns = vec![
        (LONE_NAME, Column::ragged(Array::from_bytes(bytes.freeze(), index.dtype, &[count])?, token_offsets)?),
        ("sequence_lengths", Column::ragged(lengths, sequence_offsets.clone())?),
    ];
    if index.modes.is_some() {
        columns.push(("sequence_modes", Column::ragged(modes, sequence_offsets)?));
    }
    Batch::new(columns)
}
