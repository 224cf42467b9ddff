//! A row for each file: its text, or its bytes and its class.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use super::strings::{Strings, masked};
use super::{BATCH_BYTES, BATCH_ROWS};
use crate::error::{InFile, ensure};
use crate::formats::detect::{is_media, refuse_lookalikes};
use crate::formats::discover::{Discovered, FileRows};
use crate::formats::import::Importer;
use crate::formats::pipeline::map_in_order;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::{Batch, Bool, Column, LogicalType, Result};

pub(crate) struct FilesImporter<'a> {
    pub(crate) found: &'a Discovered,
    pub(crate) options: &'a ImportOptions,
}

impl Importer for FilesImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let Discovered { sources, file_rows, .. } = self.found;
        let mut names = vec![self.contents_name().to_owned(), "path".to_owned()];
        names.extend((!file_rows.classes.is_empty()).then(|| "label".to_owned()));
        sink.plan(&names)?;
        map_in_order(
            BATCH_BYTES,
            self.batches().map(Ok),
            |files| Ok((&sources[files.start], self.read(files)?)),
            |(first, batch)| sink.write_from(&first.path, &batch),
        )
    }
}

impl FilesImporter<'_> {
    fn is_text(&self) -> bool {
        self.found.format == Format::Files
    }

    fn contents_name(&self) -> &'static str {
        if self.is_text() { "text" } else { "data" }
    }

    /// The files of each batch, which all lie in one partition.
    fn batches(&self) -> impl Iterator<Item = Range<usize>> + Send {
        let Discovered { sources, partitions, .. } = self.found;
        let mut start = 0;
        std::iter::from_fn(move || {
            let folder = sources.get(start)?.path.parent();
            let mut bytes = 0;
            let fits = |source: &&Source| {
                let has_room = bytes < BATCH_BYTES as u64;
                bytes += source.len;
                has_room && (partitions.is_empty() || source.path.parent() == folder)
            };
            let files = start..start + sources[start..].iter().take(BATCH_ROWS).take_while(fits).count();
            start = files.end;
            Some(files)
        })
    }

    fn read(&self, files: Range<usize>) -> Result<Batch> {
        let FileRows { paths, codes, classes } = &self.found.file_rows;
        let sources = &self.found.sources[files.clone()];
        let mut contents = Strings::with_capacity(sources.iter().map(|source| source.len).sum());
        for source in sources {
            self.read_file(source, &mut contents).in_file(&source.path)?;
        }
        let contents = contents.finish(if self.is_text() { LogicalType::Text } else { LogicalType::Bytes })?;
        let mut columns = vec![(self.contents_name(), contents), ("path", paths.slice(files.clone())?)];
        if !classes.is_empty() {
            let codes = &codes[files];
            let present = codes.iter().map(|code| Bool::from(code.is_some())).collect();
            let labels = Column::new(codes.iter().map(|code| code.unwrap_or(0)).collect::<Vec<i32>>())?;
            columns
                .push(("label", masked(labels, present)?.with_logical_type(LogicalType::Category(classes.clone()))?));
        }
        Batch::new(columns)
    }

    fn read_file(&self, source: &Source, contents: &mut Strings) -> Result<()> {
        #[cfg(feature = "lines")]
        if self.is_text() {
            use crate::formats::{compressed::decompressed, text};
            let bytes = decompressed(source, &self.options.progress)?;
            let decoded = contents.read(text::decode(bytes, self.options.encoding.as_deref())?, source.len)?;
            return text::lines::check_text(decoded, 1, self.options);
        }
        // The bound saves the read that would find the end. The cache sees a file that has grown.
        let bytes = contents.read(File::open(&source.path)?.take(source.len), source.len)?;
        ensure!(bytes.len() as u64 == source.len, Changed, "the file changed while it was being read");
        if is_media(&source.path) {
            ensure!(!bytes.is_empty(), Truncated, "the file is empty");
            refuse_lookalikes(bytes)?;
        }
        self.options.progress.advance(source.len)
    }
}
