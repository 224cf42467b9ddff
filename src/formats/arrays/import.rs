//! Importing arrays, as rows or as named arrays.

use std::path::Path;
use std::sync::Arc;

use super::blocks::{Blocks, Reading, block_rows};
use super::{Contents, Entry, Layout};
use crate::compute::{Compute, Cpu, Scaling};
use crate::error::{InFile, ensure, err};
use crate::formats::import::Importer;
use crate::formats::pipeline::{flatten, read_ahead};
use crate::formats::plan::Plan;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::{Array, Batch, DType, Error, LogicalType, Result};

pub(crate) struct ArrayImporter<'a> {
    pub(crate) format: Format,
    pub(crate) sources: &'a [Source],
    pub(crate) options: &'a ImportOptions,
}

/// An array in its file.
struct Member<'a> {
    source: &'a Source,
    entry: Entry,
    /// The array's own name counts, as it does not when it is the only one.
    is_named: bool,
}

impl Member<'_> {
    fn locate(&self, error: Error) -> Error {
        if self.is_named { error.in_array(&self.entry.name) } else { error }.in_file(&self.source.path)
    }

    fn layout(&self) -> Result<&Layout> {
        self.entry.layout.as_ref().map_err(|error| self.locate(error.clone().with_advice("--columns can leave it out")))
    }

    fn column_names(&self) -> Vec<String> {
        let name = self.is_named.then_some(self.entry.name.as_str());
        self.entry.layout.as_ref().map_or_else(|_| vec![self.entry.name.clone()], |layout| layout.column_names(name))
    }
}

impl Importer for ArrayImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let is_archive = matches!(self.format, Format::Npz | Format::Safetensors);
        let as_columns = self.options.arrays_as_columns;
        let mut files = Vec::new();
        for source in self.sources {
            let Contents { entries, metadata } = Contents::read(self.format, source, self.options.dtype)?;
            sink.keep_metadata(metadata)?;
            let member = |mut entry: Entry| {
                if as_columns && !is_archive {
                    entry.name = stem_of(&source.path);
                }
                Member { source, entry, is_named: is_archive || as_columns }
            };
            files.push(entries.into_iter().map(member).collect::<Vec<_>>());
        }
        let scratch = sink.scratch_directory().to_owned();
        let reading = Reading::new(&self.options.progress, &scratch);
        let is_scalar = |members: &[Member<'_>]| members[0].layout().is_ok_and(|layout| layout.shape.is_empty());
        match (is_archive, as_columns) {
            (true, false) => self.write_arrays(files.into_iter().flatten().collect(), sink, &reading),
            (false, false) if files.len() == 1 && is_scalar(&files[0]) => {
                self.write_arrays(files.remove(0), sink, &reading)
            }
            (false, true) => self.write_tables(&[files.into_iter().flatten().collect()], sink, &reading),
            _ => self.write_tables(&files, sink, &reading),
        }
    }
}

/// `train.labels.npy.gz` gives `train.labels`.
fn stem_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned()
}

impl ArrayImporter<'_> {
    fn block_bytes(&self) -> usize {
        // A block of exactly one page goes to the file without being copied.
        self.options.write.page_bytes.unwrap_or(crate::file::USUAL_PAGE_BYTES).clamp(1 << 20, 16 << 20)
    }

    /// Each table is arrays side by side, and its rows follow those of the one before.
    fn write_tables(&self, tables: &[Vec<Member<'_>>], sink: &mut Sink<'_>, reading: &Reading<'_>) -> Result<()> {
        let names: Vec<String> = tables[0].iter().flat_map(Member::column_names).collect();
        let plan = sink.plan(&names).in_file(&self.sources[0].path)?;
        let batches = tables.iter().flat_map(|table| flatten(self.batches(table, &plan, reading)));
        let advise = |error: Error| match error.kind() {
            crate::ErrorKind::SchemaMismatch if !self.options.arrays_as_columns => {
                error.with_advice("--as-columns puts files side by side")
            }
            _ => error,
        };
        read_ahead(batches, |(path, batch)| sink.write_from(path, &batch).map_err(advise))
    }

    fn batches<'a>(
        &self,
        table: &'a [Member<'_>],
        plan: &Plan,
        reading: &'a Reading<'_>,
    ) -> Result<impl Iterator<Item = Result<(&'a Path, Batch)>> + Send> {
        let path = table.first().map_or(&self.sources[0].path, |member| &member.source.path);
        plan.check_names(&table.iter().flat_map(Member::column_names).collect::<Vec<_>>()).in_file(path)?;
        let (mut readers, mut rows, mut row_bytes) = (Vec::new(), None, 0usize);
        let mut open_file = None;
        for member in table.iter().filter(|member| member.column_names().iter().any(|name| plan.need(name).is_some())) {
            let layout = member.layout()?;
            let mut open = || {
                let own_rows = *layout.shape.first().ok_or_else(|| err!(SchemaMismatch, "a scalar has no rows"))?;
                let rows = *rows.get_or_insert(own_rows);
                ensure!(own_rows == rows, SchemaMismatch, "{own_rows} rows, but the arrays before it have {rows}");
                Blocks::open(&share_file(&mut open_file, member.source)?, &member.entry.extent, layout, reading)
            };
            readers.push((member, layout, member.column_names(), open().map_err(|error| member.locate(error))?));
            row_bytes = row_bytes.saturating_add(layout.row_bytes());
        }
        let path: &Path =
            &readers.first().ok_or_else(|| err!(UnknownName, "there are no arrays").in_file(path))?.0.source.path;
        Ok(block_rows(rows.unwrap_or(0), row_bytes, self.block_bytes()).map(move |rows| {
            let mut columns = Vec::new();
            for (member, layout, names, blocks) in &mut readers {
                let own = blocks.read(rows, reading).and_then(|block| layout.columns(block, rows));
                columns.extend(names.iter().zip(own.map_err(|error| member.locate(error))?));
            }
            Ok((path, Batch::new(columns)?))
        }))
    }

    fn write_arrays(&self, members: Vec<Member<'_>>, sink: &mut Sink<'_>, reading: &Reading<'_>) -> Result<()> {
        ensure!(
            self.options.stacks.is_empty(),
            InvalidArgument,
            "--stack joins columns, so it needs --as-columns here"
        );
        ensure!(self.options.categories.is_empty(), InvalidArgument, "only columns have categories; pass --as-columns");
        let names: Vec<String> = members.iter().map(|member| member.entry.name.clone()).collect();
        let plan = sink.plan(&names).map_err(|error| match error.kind() {
            crate::ErrorKind::Ambiguous => {
                error.with_advice("--as-columns joins the rows of files with the same arrays")
            }
            _ => error.in_file(&self.sources[0].path),
        })?;
        let mut open_file = None;
        for member in &members {
            let dtype = match plan.need(&member.entry.name) {
                None => continue,
                Some(crate::formats::plan::Need::Cast(dtype)) => Some(dtype),
                Some(_) => None,
            };
            let file = share_file(&mut open_file, member.source).in_file(&member.source.path)?;
            self.write_array(member, &file, dtype, sink, reading)?;
        }
        Ok(())
    }

    fn write_array(
        &self,
        member: &Member<'_>,
        file: &Arc<std::fs::File>,
        cast: Option<DType>,
        sink: &mut Sink<'_>,
        reading: &Reading<'_>,
    ) -> Result<()> {
        let (layout, locate) = (member.layout()?, |error| member.locate(error));
        let advice = "pass --as-columns, or leave it out with --columns";
        let scalar = layout.number().map_err(|error| locate(error.with_advice(advice)))?;
        if scalar.logical_type != LogicalType::Plain {
            sink.notices().add(locate(err!(Unsupported, "{} is stored as bare i64 ticks", scalar.logical_type)));
        }
        let (flat, dtype) = (layout.flattened(), cast.unwrap_or(scalar.dtype));
        let mut blocks = Blocks::open(file, &member.entry.extent, &flat, reading).map_err(locate)?;
        let read = |rows| {
            let mut block = blocks.read(rows, reading)?;
            scalar.swap(block.as_mut_slice()?);
            let count = block.len() / scalar.dtype.size();
            Cpu::new().threads(1).convert_array(
                &Array::from_bytes(block, scalar.dtype, &[count])?,
                dtype,
                Scaling::NONE,
            )
        };
        let mut pieces = block_rows(flat.shape[0], flat.row_bytes(), self.block_bytes())
            .map(read)
            .map(|piece| piece.map_err(locate));
        sink.writer.write_array_with(&sink.stored_name(&member.entry.name), dtype, &layout.shape, |array| {
            if layout.byte_len() <= self.block_bytes() {
                return pieces.try_for_each(|piece| array.write(piece?.bytes()));
            }
            read_ahead(pieces, |piece: Array| array.write(piece.bytes()))
        })
    }
}

/// Opens a source, unless it is the one that was opened last.
fn share_file(last: &mut Option<(Arc<Path>, Arc<std::fs::File>)>, source: &Source) -> Result<Arc<std::fs::File>> {
    let file = match last.take() {
        Some((path, file)) if path == source.path => file,
        _ => source.open()?,
    };
    Ok(Arc::clone(&last.insert((Arc::clone(&source.path), file)).1))
}
