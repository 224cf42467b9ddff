//! `.npy`: one named array or one column as a plain array, and several columns as an array of records.

use std::io::Write;

use super::{Job, Output};
use crate::dataset::{ArrayInfo, Field};
use crate::error::{ensure, err};
use crate::formats::arrays::npy::{descr_of, header, tuple};
use crate::formats::limits::MAX_ROW_BYTES;
use crate::formats::reshape::scatter;
use crate::interop::widen::widen_to_f32;
use crate::{Array, Bool, Column, DType, LogicalType, RefResourceView, RefResourceViewMut, Result};

const ADVICE: &str = "export to Parquet, Arrow or safetensors, or leave it out with --columns";

/// Padding can make rows far larger than they are in a page, so they are written about this much at a time.
const BLOCK_BYTES: usize = 4 << 20;

/// How a column's innermost items are written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    AsStored,
    Widened,
    Ticks,
    /// Padded to this many characters.
    Text(usize),
    Bytes(usize),
}

/// One column as NumPy holds it.
struct Member {
    name: String,
    form: Form,
    descr: String,
    /// Of one row.
    shape: Vec<usize>,
    row_bytes: usize,
}

pub(super) fn write(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    if let ([], [array]) = (job.dataset.schema().fields(), &job.arrays[..]) {
        return write_array(&array.clone(), job, file);
    }
    job.leave_out_arrays()?;
    let dataset = job.dataset.clone();
    let member = |field: &Field| Member::new(field, job).map_err(|error| error.in_column(field.name()));
    let members: Vec<Member> = dataset.schema().fields().iter().map(member).collect::<Result<_>>()?;
    let (rows, row_bytes) = (dataset.rows() as usize, members.iter().map(|member| member.row_bytes).sum::<usize>());
    ensure!(row_bytes <= MAX_ROW_BYTES, Limit, "a row of {row_bytes} bytes; the limit is {MAX_ROW_BYTES}");
    file.write_all(&match &members[..] {
        [only] => header(&format!("'{}'", only.descr), &[&[rows], &only.shape[..]].concat()),
        _ => header(&format!("[{}]", members.iter().map(Member::field).collect::<Vec<_>>().join(", ")), &[rows]),
    })?;

    let (total, step) = ((rows as u64).saturating_mul(row_bytes as u64), (BLOCK_BYTES / row_bytes.max(1)).max(1));
    job.progress.add_total(total);
    let mut records = Vec::new();
    job.pages(&dataset, total, |page| {
        for start in (0..page.rows()).step_by(step) {
            let block = page.slice(start..page.rows().min(start + step))?;
            let mut parts = members.iter().zip(block.columns()).map(|(member, (name, column))| {
                member
                    .form
                    .bytes_of(column)
                    .map(|bytes| (member.row_bytes, bytes))
                    .map_err(|error| error.in_column(name))
            });
            if members.len() == 1 {
                parts.try_for_each(|part| -> Result<()> { Ok(file.write_all(&part?.1)?) })?;
                continue;
            }
            records.resize(block.rows() * row_bytes, 0);
            let mut offset = 0;
            for (len, bytes) in parts.collect::<Result<Vec<_>>>()?.into_iter().filter(|(len, _)| *len > 0) {
                scatter(&bytes, len, &mut records[offset..], row_bytes);
                offset += len;
            }
            file.write_all(&records)?;
        }
        Ok(())
    })
}

fn write_array(array: &ArrayInfo, job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    let (form, descr, _) = number_form(array.name(), array.dtype(), job);
    file.write_all(&header(&format!("'{descr}'"), array.shape()))?;
    job.progress.add_total(crate::view::byte_len_of(array.dtype(), array.shape())? as u64);
    job.pieces(array, |piece| Ok(file.write_all(&form.bytes_of(&Column::new(piece.clone())?)?)?))
}

/// The form, NumPy's name for it, and the bytes of an element.
fn number_form(name: &str, dtype: DType, job: &mut Job<'_>) -> (Form, String, usize) {
    descr_of(dtype).map(|descr| (Form::AsStored, descr, dtype.size())).unwrap_or_else(|| {
        job.notice(name, format!("{dtype} is written as f32, with the same values"));
        (Form::Widened, "<f4".to_owned(), 4)
    })
}

/// What only a pass over a ragged or nullable column can tell.
#[derive(Default)]
struct Survey {
    /// The one length of the lists at each level.
    lengths: Vec<Option<u64>>,
    longest_string: usize,
    lacks_values: bool,
}

impl Survey {
    fn observe(&mut self, column: &Column) -> Result<()> {
        let lists = self.lengths.len();
        for (level, length) in self.lengths.iter_mut().enumerate() {
            ensure!(!has_missing(column, level), Unsupported, ".npy cannot mark a missing list; {ADVICE}");
            for own in column.offsets()[level].windows(2).map(|pair| pair[1] - pair[0]) {
                let first = *length.get_or_insert(own);
                ensure!(own == first, Unsupported, ".npy cannot hold lists of {first} and of {own} items; {ADVICE}");
            }
        }
        self.lacks_values |= has_missing(column, lists);
        if lists < column.depth() {
            let is_text = *column.logical_type() == LogicalType::Text;
            for string in strings_of(column) {
                ensure!(string.last() != Some(&0), Unsupported, "NumPy drops the NUL that ends a string; {ADVICE}");
                let characters = string.iter().filter(|&&byte| !is_text || byte & 0xc0 != 0x80).count();
                self.longest_string = self.longest_string.max(characters);
            }
        }
        Ok(())
    }
}

fn has_missing(column: &Column, level: usize) -> bool {
    column.validity(level).is_some_and(|present| present.contains(&Bool::FALSE))
}

fn strings_of(column: &Column) -> impl Iterator<Item = &[u8]> {
    let offsets = &column.offsets()[column.depth() - 1];
    offsets.windows(2).map(|pair| &column.values().bytes()[pair[0] as usize..pair[1] as usize])
}

impl Member {
    fn new(field: &Field, job: &mut Job<'_>) -> Result<Self> {
        use LogicalType::{Bytes, Date, Duration, Text, Time, Timestamp};
        let (name, logical_type) = (field.name(), field.logical_type());
        let is_string = matches!(logical_type, Text | Bytes) && field.item_shape().is_empty();
        let mut survey = Survey { lengths: vec![None; field.depth() - usize::from(is_string)], ..Survey::default() };
        if field.depth() > 0 || field.is_nullable(0) {
            job.pages(&job.dataset.select([name])?, 0, |page| survey.observe(page.column(name)?))?;
        }
        let width = survey.longest_string.max(1);
        let (form, descr, element_bytes) = match logical_type {
            Text => (Form::Text(width), format!("<U{width}"), 4 * width),
            Bytes if is_string => (Form::Bytes(width), format!("|S{width}"), width),
            Timestamp(unit, _) | Date(unit) => (Form::Ticks, format!("<M8[{unit}]"), 8),
            Time(unit) | Duration(unit) => (Form::Ticks, format!("<m8[{unit}]"), 8),
            _ => number_form(name, field.dtype(), job),
        };
        match logical_type {
            Timestamp(_, Some(zone)) => {
                job.notice(name, format!("the times are written in UTC, without their zone {zone:?}"))
            }
            Time(_) => job.notice(name, "a time of day is written as the span since midnight"),
            LogicalType::Category(_) => job.notice(name, "categories are written as their codes, without the names"),
            _ => {}
        }
        if survey.lacks_values && form != Form::Ticks {
            let has_nan = field.dtype().missing_value().iter().any(|&byte| byte != 0);
            ensure!(has_nan, Unsupported, ".npy cannot mark a missing value in {}; {ADVICE}", field.type_name());
            job.notice(name, "missing values are written as NaN");
        }
        let lengths = survey.lengths.iter().map(|length| length.unwrap_or(0) as usize);
        let shape: Vec<usize> = lengths.chain(field.item_shape().iter().copied()).collect();
        let row_bytes = shape.iter().fold(element_bytes, |bytes, &length| bytes.saturating_mul(length));
        Ok(Self { name: name.to_owned(), form, descr, shape, row_bytes: row_bytes.min(MAX_ROW_BYTES + 1) })
    }

    /// A Python tuple, in ASCII whatever the name holds.
    fn field(&self) -> String {
        let escaped = self.name.chars().map(|character| match character {
            ' '..='~' if !"'\\".contains(character) => character.to_string(),
            _ => format!("\\U{:08x}", u32::from(character)),
        });
        let shape = if self.shape.is_empty() { String::new() } else { format!(", {}", tuple(&self.shape)) };
        format!("('{}', '{}'{shape})", escaped.collect::<String>(), self.descr)
    }
}

impl Form {
    fn bytes_of(self, column: &Column) -> Result<RefResourceView<u8>> {
        match self {
            Self::AsStored => Ok(column.values().bytes().clone()),
            Self::Widened => widen_to_f32(column.values()).map(Array::into_bytes),
            Self::Ticks => ticks_of(column),
            Self::Bytes(width) => {
                let mut padded = RefResourceViewMut::<u8>::zeroed(column.items_at(column.depth() - 1) * width)?;
                for (slot, string) in padded.chunks_mut(width).zip(strings_of(column)) {
                    slot[..string.len()].copy_from_slice(string);
                }
                Ok(padded.freeze())
            }
            Self::Text(width) => {
                let mut padded = RefResourceViewMut::<u32>::zeroed(column.items_at(column.depth() - 1) * width)?;
                for (slot, string) in padded.chunks_mut(width).zip(strings_of(column)) {
                    let text = str::from_utf8(string).map_err(|_| err!(Malformed, "a string is not UTF-8"))?;
                    slot.iter_mut().zip(text.chars()).for_each(|(code, character)| *code = character.into());
                }
                Ok(padded.freeze().into_bytes())
            }
        }
    }
}

/// As `i64`, with NumPy's "not a time" for those that are missing.
fn ticks_of(column: &Column) -> Result<RefResourceView<u8>> {
    let values = column.values();
    let mut ticks: Vec<i64> = match values.dtype() {
        DType::I32 => values.view::<i32>()?.iter().map(|&tick| tick.into()).collect(),
        _ => values.view::<i64>()?.to_vec(),
    };
    let items = ticks.chunks_mut(column.item_shape().iter().product::<usize>().max(1));
    let flagged = items.zip(column.validity(column.depth()).into_iter().flatten());
    flagged.filter(|(_, flag)| !flag.get()).for_each(|(item, _)| item.fill(i64::MIN));
    Ok(RefResourceView::from(ticks).into_bytes())
}
