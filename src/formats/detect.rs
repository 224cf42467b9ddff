//! Telling a file's format from its first bytes and its name.

use std::io::Read;
use std::path::Path;

use super::arrays::{idx, megatron, tokens};
use super::compressed::{Compression, decompressed};
use super::source::{Source, Stream, from_io};
use super::{Format, ImportOptions};
use crate::error::{InFile, ensure, err};
use crate::{Progress, Result};

pub(super) const DATASET_SIGNATURE: &[u8] = b"\x89RESV";

const HEAD_BYTES: u64 = 16 << 10;

const MEDIA_EXTENSIONS: &[&str] = &[
    "jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "jfif", "jp2", "jxl", "avif", "heic", "heif", "ppm",
    "pgm", "pbm", "pnm", "tga", "exr", "dcm", "wav", "flac", "mp3", "ogg", "oga", "opus", "m4a", "aac", "aif", "aiff",
    "au", "sph", "wma", "mp4", "m4v", "mkv", "webm", "avi", "mov", "mpg", "mpeg",
];

/// Whether a file is named as an image, a sound or a video.
pub(super) fn is_media(path: &Path) -> bool {
    path.extension().is_some_and(|own| MEDIA_EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

pub(super) fn detect(source: &Source, options: &ImportOptions) -> Result<Format> {
    match options.format {
        Some(format) => Ok(format.for_import()),
        None => from_contents(source, options).in_file(&source.path),
    }
}

fn from_contents(source: &Source, options: &ImportOptions) -> Result<Format> {
    // A Megatron `.bin` has no header, so its first bytes could look like anything.
    if megatron::index_beside(&source.path).is_some() {
        return Ok(Format::Megatron);
    }
    let mut head = Vec::new();
    let read = read_head(source.stream(&Progress::new()), &mut head);
    let Some(compression) = Compression::of(source, &head).filter(|_| options.dtype.is_none()) else {
        return from_head(source, head, read, options);
    };
    head.clear();
    read_head(decompressed(source, &Progress::new()), &mut head)?;
    let format = from_head(source, head, Ok(()), options)?;
    let name = compression.name();
    ensure!(
        format.is_text() || format == Format::WebDataset,
        Unsupported,
        "this is {format} compressed with {name}; decompress it first"
    );
    Ok(format)
}

/// What was read before a failure stays in `head`.
fn read_head(bytes: Result<Stream>, head: &mut Vec<u8>) -> Result<()> {
    bytes?.take(HEAD_BYTES).read_to_end(head).map(drop).map_err(from_io)
}

/// A failure to `read` matters only if the bytes before it show nothing.
fn from_head(source: &Source, head: Vec<u8>, read: Result<()>, options: &ImportOptions) -> Result<Format> {
    let signatures: [(&[u8], Format); 5] = [
        (b"\x93NUMPY", Format::Npy),
        (b"PK\x03\x04", Format::Npz),
        (b"PK\x05\x06", Format::Npz),
        (b"PAR1\x15", Format::Parquet),
        (b"ARROW1\0\0", Format::Arrow),
    ];
    if let Some((_, format)) = signatures.into_iter().find(|(signature, _)| head.starts_with(signature)) {
        return Ok(format);
    }
    if tokens::has_llmc_header(&head) {
        return Ok(Format::LlmC);
    }
    let named = Format::of_extension(&source.extension()).map(Format::for_import);
    if options.dtype.is_some() && named.is_none() {
        return Ok(Format::Tokens);
    }
    read?;
    if head.get(257..).is_some_and(|magic| magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0")) {
        return Ok(Format::WebDataset);
    }
    refuse_lookalikes(&head)?;
    match (named, &head[..]) {
        (Some(format), _) => Ok(format),
        (_, [0xff, 0xff, 0xff, 0xff, _, _, 0, 0, ..]) => Ok(Format::Arrow),
        (_, [_, _, _, _, 0, 0, 0, 0, b'{', ..]) => Ok(Format::Safetensors),
        _ if source.extension() != "bin" && idx::has_header(&head) => Ok(Format::Idx),
        _ if head.is_empty() => Err(err!(Truncated, "the file is empty")),
        _ if source.extension() == "json" => Ok(Format::JsonLines),
        _ => text_format(head, options)?.filter(|_| source.extension() != "bin").ok_or_else(|| {
            err!(Ambiguous, "the format is unknown; name it with --format, or for bare tokens give their --dtype")
        }),
    }
}

/// Files that people take for data that can be imported.
pub(super) fn refuse_lookalikes(head: &[u8]) -> Result<()> {
    let known: [(&[u8], &str); 6] = [
        (b"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
        (b"\x89HDF", "an HDF5 file, which cannot be imported"),
        (b"FEA1", "Feather version 1; write it again as version 2"),
        (b"<!DOCTYPE html", "a web page; the download may have failed"),
        (
            DATASET_SIGNATURE,
            "a resview dataset already; to store it with another codec, import it alone with --compression",
        ),
    ];
    let found = known.into_iter().find(|(signature, _)| head.starts_with(signature));
    ensure!(found.is_none(), Unsupported, "this is {}", found.unwrap_or_default().1);
    Ok(())
}

/// Judges by the first line that is not a comment. `None` if the bytes are not text.
fn text_format(head: Vec<u8>, options: &ImportOptions) -> Result<Option<Format>> {
    #[cfg(any(feature = "csv", feature = "jsonl", feature = "libsvm", feature = "lines"))]
    let head = {
        let mut text = Vec::new();
        super::text::decode(Box::new(std::io::Cursor::new(head)), options.encoding.as_deref())?
            .read_to_end(&mut text)?;
        text
    };
    let text = String::from_utf8_lossy(&head);
    if text.contains('\0') {
        return Ok(None);
    }
    let lines = text.split(['\n', '\r']).skip(options.skip_rows).map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let is_pair = |word: &str| {
        let is_index = |index: &str| index == "qid" || (index.parse::<u64>().is_ok() && !index.starts_with("00"));
        word.split_once(':').is_some_and(|(index, value)| is_index(index) && value.parse::<f64>().is_ok())
    };
    let is_sparse_row = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let is_label = |word: &str| is_pair(word) || word.split(',').all(|label| label.parse::<f64>().is_ok());
        words.next().is_some_and(is_label) && words.next().is_some_and(is_pair)
    };
    Ok(Some(match lines.peek().copied() {
        Some(line) if line.starts_with(['{', '[']) => Format::JsonLines,
        _ if lines.any(is_sparse_row) => Format::Libsvm,
        _ => Format::Csv,
    }))
}
