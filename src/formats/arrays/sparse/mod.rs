//! The `.npz` files of `scipy.sparse.save_npz`. A matrix becomes the columns `indices` and `values`.
//!
//! CSR is stored by rows, and streams. The entries of the other forms are [sorted](sort) by row first.

mod archive;
mod rows;
mod sort;

use self::archive::{Archive, Elements};
use self::rows::Rows;
use self::sort::{Entry, Sorter};
use super::Contents;
use super::blocks::Reading;
use crate::error::{InFile, ensure, err};
use crate::formats::import::Importer;
use crate::formats::limits::MAX_EMPTY_ROWS;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::{Batch, Result};

/// The arrays that a sparse file can hold, apart from `indices`, which is a column's name too.
const ARRAY_NAMES: [&str; 9] = ["format", "shape", "data", "indptr", "row", "col", "coords", "offsets", "_is_array"];

/// Entries are read this many at a time.
const RUN: usize = 1 << 16;

/// Whether a file is a sparse matrix, and `--columns` does not ask for its bare arrays.
pub(crate) fn is_wanted(source: &Source, options: &ImportOptions) -> Result<bool> {
    let asks_for_arrays = options.columns.iter().flatten().any(|name| ARRAY_NAMES.contains(&name.as_str()));
    Ok(!asks_for_arrays && is_sparse(&Contents::read(Format::Npz, source, None)?))
}

fn is_sparse(contents: &Contents) -> bool {
    let has = |name: &str| contents.entries.iter().any(|entry| entry.name == name);
    let is_known = |name: &str| name == "indices" || ARRAY_NAMES.contains(&name);
    ["format", "shape", "data"].into_iter().all(has) && contents.entries.iter().all(|entry| is_known(&entry.name))
}

pub(crate) struct SparseImporter<'a> {
    pub(crate) sources: &'a [Source],
    pub(crate) options: &'a ImportOptions,
}

impl Importer for SparseImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        sink.plan(&["indices", "values"].map(String::from)).in_file(&self.sources[0].path)?;
        let scratch = sink.scratch_directory().to_owned();
        let reading = Reading::new(&self.options.progress, &scratch);
        for source in self.sources {
            write_matrix(source, &reading, &mut |batch| sink.write_from(&source.path, &batch)).in_file(&source.path)?;
        }
        Ok(())
    }
}

fn write_matrix(source: &Source, reading: &Reading<'_>, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
    let contents = Contents::read(Format::Npz, source, None)?;
    ensure!(is_sparse(&contents), SchemaMismatch, "the first file is a sparse matrix, but this one is not");
    let archive = Archive::new(source, contents, reading)?;
    let mut shape = archive.indices("shape")?;
    ensure!(shape.left() == 2, Unsupported, "a sparse array of {} dimensions; reshape it to 2", shape.left());
    let shape = [shape.next_index()?, shape.next_index()?];
    ensure!(shape[0] <= MAX_EMPTY_ROWS as u64, Limit, "a matrix of {} rows; the limit is {MAX_EMPTY_ROWS}", shape[0]);
    let mut data = archive.values("data")?;
    let mut rows = Rows::new(shape, data.dtype(), reading.progress, emit);
    let form = archive.text("format")?;
    if form == "csr" {
        for_each_run(&archive, shape[0], &mut data, 1, |row, columns, values| rows.push(row, columns, values))?;
        return rows.finish();
    }
    let size = data.dtype().size();
    let mut sorter = Sorter::new(reading.scratch);
    let mut add = |row: i128, column: i128, value: &[u8]| {
        let is_inside = (0..shape[0].into()).contains(&row) && (0..shape[1].into()).contains(&column);
        ensure!(is_inside, Malformed, "the entry at ({row}, {column}) lies outside the shape {shape:?}");
        sorter.push(Entry::new(row as u64, column as u64, value))
    };
    match form.as_str() {
        "csc" => for_each_run(&archive, shape[1], &mut data, 1, |column, rows, values| {
            rows.iter().zip(values.chunks(size)).try_for_each(|(&row, value)| add(row.into(), column.into(), value))
        }),
        "coo" => read_coordinates(&archive, &mut data, &mut add),
        "bsr" => read_blocks(&archive, shape[0], &mut data, &mut add),
        "dia" => read_diagonals(&archive, shape, &mut data, &mut add),
        _ => Err(err!(Unsupported, "the sparse format {form:?} is unknown; save the matrix as CSR")),
    }?;
    sorter.drain(|entry| rows.push(entry.row, &[entry.column as i64], &entry.value[..size]))?;
    rows.finish()
}

/// Takes an entry's row, column and value.
type Add<'a> = &'a mut dyn FnMut(i128, i128, &[u8]) -> Result<()>;

/// Visits each of the `lines` that `indptr` delimits, in runs of its indices and their values.
fn for_each_run(
    archive: &Archive<'_>,
    lines: u64,
    data: &mut Elements<'_>,
    values_per_index: usize,
    mut visit: impl FnMut(u64, &[i64], &[u8]) -> Result<()>,
) -> Result<()> {
    let mut indices = archive.indices("indices")?;
    let mut pointers = archive.indices("indptr")?;
    ensure!(
        pointers.left() as u64 == lines + 1,
        Malformed,
        "indptr has {} entries, not {}",
        pointers.left(),
        lines + 1
    );
    ensure!(indices.left() == data.left() / values_per_index, Malformed, "indices and data differ in length");
    let mut start = pointers.next_index()?;
    ensure!(start == 0, Malformed, "indptr starts at {start}, not at 0");
    for line in 0..lines {
        let end = pointers.next_index()?;
        let fits = end >= start && end - start <= indices.left() as u64;
        ensure!(fits, Malformed, "indptr goes from {start} to {end}, which is backwards or past the entries");
        while start < end {
            let count = (RUN / values_per_index).max(1).min((end - start) as usize);
            visit(line, indices.take_integers(count)?, data.take(count * values_per_index)?)?;
            start += count as u64;
        }
    }
    // SciPy allows spare room at the end. It is read for the sake of the archive's checksums.
    indices.skip_rest()?;
    data.skip_rest()
}

fn read_coordinates(archive: &Archive<'_>, data: &mut Elements<'_>, add: Add<'_>) -> Result<()> {
    let (mut rows, mut columns) = if archive.has("coords") {
        let mut columns = archive.indices("coords")?;
        ensure!(columns.shape() == [2, data.left()], Malformed, "coords and data differ in length");
        columns.skip(data.left())?;
        (archive.indices("coords")?, columns)
    } else {
        let rows = archive.indices("row")?;
        ensure!(rows.left() == data.left(), Malformed, "row and data differ in length");
        (rows, archive.indices("col")?)
    };
    ensure!(columns.left() == data.left(), Malformed, "col and data differ in length");
    let size = data.dtype().size();
    while data.left() > 0 {
        let count = data.left().min(RUN);
        let places = rows.take_integers(count)?.iter().zip(columns.take_integers(count)?);
        for ((&row, &column), value) in places.zip(data.take(count)?.chunks(size)) {
            add(row.into(), column.into(), value)?;
        }
    }
    Ok(())
}

fn read_blocks(archive: &Archive<'_>, rows: u64, data: &mut Elements<'_>, add: Add<'_>) -> Result<()> {
    let &[_, height @ (1..), width @ (1..)] = data.shape() else {
        return Err(err!(Malformed, "data is not a list of blocks"));
    };
    let size = data.dtype().size();
    for_each_run(archive, rows / height as u64, data, height * width, |block_row, block_columns, values| {
        for (&block_column, block) in block_columns.iter().zip(values.chunks(height * width * size)) {
            for (place, value) in block.chunks(size).enumerate() {
                let row = i128::from(block_row) * height as i128 + (place / width) as i128;
                add(row, i128::from(block_column) * width as i128 + (place % width) as i128, value)?;
            }
        }
        Ok(())
    })
}

/// Each row of `data` is a diagonal, by column. Its zeros, and what lies outside the matrix, are padding.
fn read_diagonals(archive: &Archive<'_>, shape: [u64; 2], data: &mut Elements<'_>, add: Add<'_>) -> Result<()> {
    let mut offsets = archive.indices("offsets")?;
    let &[diagonals, width] = data.shape() else { return Err(err!(Malformed, "data is not a list of diagonals")) };
    ensure!(offsets.left() == diagonals, Malformed, "offsets and data differ in length");
    for _ in 0..diagonals {
        let offset = i128::from(offsets.take_integers(1)?[0]);
        for column in 0..width as i128 {
            let value = data.take(1)?;
            let is_inside = (0..shape[0].into()).contains(&(column - offset)) && column < shape[1].into();
            if is_inside && value.iter().any(|&byte| byte != 0) {
                add(column - offset, column, value)?;
            }
        }
    }
    Ok(())
}
