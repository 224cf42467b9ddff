//! The formats by name and by extension.

use std::fmt;
use std::str::FromStr;

use crate::error::err;
use crate::{Error, Result};

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $feature:literal, [$($extension:literal),*];)+) => {
        /// A file format. It prints as, and parses from, the name that `--format` takes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* #[doc = concat!("\n\nNamed `", $name, "`; needs the feature `", $feature, "`.")] $variant,)+
        }

        impl Format {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub(super) fn extensions(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($extension),*],)+
                }
            }

            /// The error for a build without the format's feature.
            pub(super) fn not_built(self) -> Error {
                let feature = match self {
                    $(Self::$variant => $feature,)+
                };
                err!(Unsupported, "this build cannot read or write {self}; turn on resview's feature {feature:?}")
            }
        }
    };
}

formats! {
    /// One NumPy array.
    Npy = "npy", "npy", ["npy"];
    /// An archive of NumPy arrays.
    Npz = "npz", "npy", ["npz"];
    /// Named tensors.
    Safetensors = "safetensors", "safetensors", ["safetensors"];
    /// MNIST's array format.
    Idx = "idx", "formats", [];
    /// A token shard with llm.c's header.
    LlmC = "llmc", "formats", [];
    /// Bare little-endian tokens, whose [type](super::ImportOptions::dtype) must be given.
    Tokens = "tokens", "formats", [];
    /// Megatron's pair of `.bin` and `.idx` files; either one names the pair.
    Megatron = "megatron", "formats", [];
    /// Apache Parquet.
    Parquet = "parquet", "parquet", ["parquet", "pq", "parq"];
    /// Arrow IPC. An import takes either form; an export writes the file form, also called Feather.
    Arrow = "arrow", "arrow-ipc", ["arrow", "feather", "ipc"];
    /// As [`Arrow`](Self::Arrow), but an export writes the stream form.
    ArrowStream = "arrow-stream", "arrow-ipc", ["arrows"];
    /// Delimited text, TSV included.
    Csv = "csv", "csv", ["csv", "tsv", "tab", "psv"];
    /// JSON objects: one on each line, or an array of them.
    JsonLines = "jsonl", "jsonl", ["jsonl", "ndjson"];
    /// Sparse rows of `index:value` pairs, also called SVMlight.
    Libsvm = "libsvm", "libsvm", ["libsvm", "svm", "svmlight"];
    /// Plain text, a line a row, in the column `text`.
    Lines = "lines", "lines", [];
    /// Plain text, a file a row, in the columns `text` and `path`.
    Files = "files", "lines", [];
    /// Images, audio or video, a file a row: its bytes as `data`, its `path`, and its class's folder as `label`.
    Media = "media", "formats", [];
    /// WebDataset's tar archives: a row for each key, and a column for each extension.
    WebDataset = "webdataset", "webdataset", ["tar", "tgz"];
}

impl Format {
    /// `extension` is in lower case.
    pub(super) fn of_extension(extension: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.extensions().contains(&extension))
    }

    /// One value for the formats that an import reads alike.
    pub(super) fn for_import(self) -> Self {
        if self == Self::ArrowStream { Self::Arrow } else { self }
    }

    pub(super) fn has_a_row_for_each_file(self) -> bool {
        matches!(self, Self::Files | Self::Media)
    }

    /// Whether it is a table that is written as text.
    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::JsonLines | Self::Libsvm)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads a format's name, or one of its extensions.
impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        if lower == "json" {
            return Ok(Self::JsonLines);
        }
        let named = Self::ALL.iter().copied().find(|format| format.name() == lower.replace('.', ""));
        named.or_else(|| Self::of_extension(&lower)).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|format| format.name()).collect();
            err!(InvalidArgument, "unknown format {text:?}; choose one of {}", names.join(", "))
        })
    }
}
