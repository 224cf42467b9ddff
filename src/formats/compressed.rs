//! Text that is compressed by zstd, bzip2 or xz, or is the one file of a zip archive. [`Source`] itself undoes gzip.

use std::io::{Cursor, Read};

use super::source::{Source, Stream, from_io};
use crate::{Progress, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Zstd,
    Bzip2,
    Xz,
    Zip,
}

impl Compression {
    const SIGNATURE_BYTES: u64 = 10;

    /// What a file's first bytes show. A zip archive of arrays, or of several files, is not compressed text.
    pub(super) fn of(source: &Source, head: &[u8]) -> Option<Self> {
        match head {
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', block @ ..] => {
                (block.starts_with(b"1AY&SY") || block.starts_with(b"\x17rE8P\x90")).then_some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'P', b'K', 3, 4, ..] => codecs::holds_one_file(source).then_some(Self::Zip),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Zip => "zip",
        }
    }
}

/// The contents of a file of text. Progress counts the bytes as stored.
pub(super) fn decompressed(source: &Source, progress: &Progress) -> Result<Stream> {
    let mut stored = source.stream(progress)?;
    let mut head = Vec::new();
    stored.by_ref().take(Compression::SIGNATURE_BYTES).read_to_end(&mut head).map_err(from_io)?;
    let compression = Compression::of(source, &head);
    let stored = Box::new(Cursor::new(head).chain(stored));
    match compression {
        Some(compression) => codecs::open(compression, stored, source, progress),
        None => Ok(stored),
    }
}

#[cfg(not(feature = "compressed-text"))]
mod codecs {
    use super::{Compression, Progress, Result, Source, Stream};

    pub(super) fn holds_one_file(_: &Source) -> bool {
        false
    }

    pub(super) fn open(compression: Compression, _: Stream, _: &Source, _: &Progress) -> Result<Stream> {
        let cause = format!("this build cannot read {}", compression.name());
        Err(crate::error::err!(Unsupported, "{cause}; turn on resview's feature \"compressed-text\""))
    }
}

#[cfg(feature = "compressed-text")]
mod codecs {
    use std::io::{self, BufReader, Read};

    use zip::{CompressionMethod, ZipArchive};

    use super::{Compression, Progress, Result, Source, Stream};
    use crate::Error;
    use crate::error::{ensure, err};
    use crate::formats::limits::{MAX_XZ_DICTIONARY_KIB, MAX_ZSTD_WINDOW_LOG};
    use crate::formats::source::Span;
    use crate::formats::unzip::unzip;

    const READ_BYTES: usize = 128 << 10;

    pub(super) fn holds_one_file(source: &Source) -> bool {
        lone_member(source).is_some()
    }

    pub(super) fn open(
        compression: Compression,
        stored: Stream,
        source: &Source,
        progress: &Progress,
    ) -> Result<Stream> {
        let stored = BufReader::with_capacity(READ_BYTES, stored);
        let decoder: Stream = match compression {
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Compression::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(stored, true, MAX_XZ_DICTIONARY_KIB)),
            Compression::Zip => {
                let member =
                    lone_member(source).ok_or_else(|| err!(Changed, "the file changed while it was being read"))?;
                let is_deflated = member.method == CompressionMethod::Deflated;
                ensure!(
                    !member.is_encrypted && (is_deflated || member.method == CompressionMethod::Stored),
                    Unsupported,
                    "the archive is encrypted, or packed by another method than deflate; unzip it first"
                );
                unzip(Span::new(source.open()?, member.stored, progress), is_deflated, member.crc)
            }
        };
        Ok(Box::new(Explained { decoder, compression }))
    }

    struct Member {
        stored: std::ops::Range<u64>,
        method: CompressionMethod,
        is_encrypted: bool,
        crc: u32,
    }

    /// The archive's one file, unless it is an array. What macOS adds to an archive does not count.
    fn lone_member(source: &Source) -> Option<Member> {
        let mut archive = ZipArchive::new(BufReader::new(source.open().ok()?)).ok()?;
        let is_file =
            |name: &str| !name.ends_with('/') && !name.starts_with("__MACOSX/") && !name.ends_with(".DS_Store");
        let names = archive.file_names().map(|name| name.unwrap_or_default());
        let files: Vec<_> = names.enumerate().filter(|(_, name)| is_file(name)).take(2).collect();
        let [(index, name)] = &files[..] else { return None };
        let index = (!name.ends_with(".npy")).then_some(*index)?;
        let member = archive.by_index_raw(index).ok()?;
        let start = member.data_start()?;
        Some(Member {
            stored: start..start.checked_add(member.compressed_size())?,
            method: member.compression(),
            is_encrypted: member.encrypted(),
            crc: member.crc32(),
        })
    }

    /// Gives the libraries' own errors a kind, and the name of the compression.
    struct Explained {
        decoder: Stream,
        compression: Compression,
    }

    impl Read for Explained {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.decoder.read(buffer).map_err(|error| {
                let name = self.compression.name();
                let is_ours = error.get_ref().is_some_and(|inner| inner.is::<Error>());
                match error.kind() {
                    _ if is_ours || error.raw_os_error().is_some() => error,
                    io::ErrorKind::UnexpectedEof => io::Error::other(err!(Truncated, "the {name} data ends too soon")),
                    io::ErrorKind::OutOfMemory => {
                        io::Error::other(err!(Limit, "the {name} data needs too much memory; decompress it first"))
                    }
                    _ => io::Error::other(err!(Malformed, "the {name} data is damaged: {error}")),
                }
            })
        }
    }
}
