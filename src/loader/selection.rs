//! The options' choice of columns, checked against the dataset.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::options::{LoaderOptions, Padding, TokenWindows};
use super::state::WindowShape;
use super::{LastBatch, REPEATED, ROW};
use crate::compute::{Compute, Cpu, Scaling, check_conversion};
use crate::dataset::{Dataset, Field};
use crate::error::ensure;
use crate::file::StoredColumn;
use crate::view::byte_len_of;
use crate::{Array, DType, Error, LogicalType, RefResourceViewMut, Result};

/// What goes into a batch.
///
/// The loader reads *units*: the dataset's rows, or for token windows one column's innermost items. A row of a batch
/// is one unit, or a window of them.
#[derive(Debug)]
pub(super) struct Selection {
    pub(super) columns: Vec<Choice>,
    pub(super) windows: Option<WindowShape>,
    pub(super) row_numbers: Option<Arc<str>>,
    pub(super) repeated: Option<Arc<str>>,
}

/// One chosen column.
#[derive(Debug)]
pub(super) struct Choice {
    pub(super) stored: StoredColumn,
    /// The type of a unit: for token windows, one with no ragged level and no mask.
    pub(super) unit: Field,
    pub(super) item_bytes: usize,
    /// Where its buffers come in a [`Part`](super::part::Part): for each level a mask, then offsets or values.
    pub(super) first_buffer: usize,
    pub(super) form: Form,
    pub(super) conversion: Option<(DType, Scaling)>,
}

#[derive(Debug)]
pub(super) enum Form {
    Packed,
    Padded(Padded),
    Windows(usize),
}

#[derive(Debug)]
pub(super) struct Padded {
    pub(super) width: Option<usize>,
    pub(super) truncate: bool,
    /// One element of the gathered type.
    pub(super) fill: Vec<u8>,
    /// Takes the place of the column's conversion if no stored value would come out of that as the fill.
    pub(super) convert_first: Option<(DType, Scaling)>,
    pub(super) lengths_name: Arc<str>,
}

impl Selection {
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        let windows = options.windows.as_ref().map(|windows| window_shape(dataset, windows)).transpose()?;
        let chosen = match (&options.windows, &options.columns) {
            (Some(TokenWindows { column, .. }), names) => {
                ensure!(
                    names.iter().flatten().all(|name| name == column),
                    InvalidArgument,
                    "token windows over {column:?} cannot come with other columns"
                );
                dataset.select([column])?
            }
            (None, Some(names)) => dataset.select(names)?,
            (None, None) => dataset.clone(),
        };
        let mut columns = Vec::new();
        let mut buffers = 0;
        for stored in chosen.columns() {
            let choice = Choice::new(stored, buffers, options.windows.as_ref().map(|windows| windows.len));
            buffers += 2 * (choice.unit.depth + 1);
            columns.push(choice);
        }
        for (name, to, scaling) in &options.conversions {
            let is_padded = options.paddings.iter().any(|(padded, _)| padded == name);
            let choice = &mut columns[chosen.schema().position(name)?];
            choice.convert(*to, *scaling, is_padded || windows.is_some()).map_err(|error| error.in_column(name))?;
        }
        for (name, padding) in &options.paddings {
            let choice = &mut columns[chosen.schema().position(name)?];
            choice.pad(padding).map_err(|error| error.in_column(name))?;
        }
        let row_numbers = options.row_numbers.then(|| ROW.into());
        let repeated = matches!(options.last_or_default(), LastBatch::Pad | LastBatch::Even).then(|| REPEATED.into());
        let selection = Self { columns, windows, row_numbers, repeated };
        selection.check_names()?;
        Ok(selection)
    }

    fn check_names(&self) -> Result<()> {
        let mut names: HashSet<&str> = self.columns.iter().map(|choice| choice.unit.name()).collect();
        let lengths = self.columns.iter().filter_map(|choice| Some(&choice.padded()?.lengths_name));
        for name in lengths.chain(&self.row_numbers).chain(&self.repeated) {
            ensure!(
                names.insert(name),
                InvalidArgument,
                "the loader adds a column {name:?}, so the dataset's column of that name cannot be loaded with it"
            );
        }
        Ok(())
    }

    /// Units in one row of a batch.
    #[inline]
    pub(super) fn units_per_row(&self) -> u64 {
        self.windows.map_or(1, |windows| windows.len)
    }

    /// Units from the start of one row to the start of the next.
    #[inline]
    pub(super) fn stride(&self) -> u64 {
        self.windows.map_or(1, |windows| windows.stride)
    }

    /// The units under some rows, at least one.
    pub(super) fn units_of(&self, rows: Range<u64>) -> Range<u64> {
        rows.start * self.stride()..(rows.end - 1) * self.stride() + self.units_per_row()
    }

    pub(super) fn is_ragged(&self) -> bool {
        self.columns.iter().any(|choice| choice.unit.depth > 0)
    }
}

fn window_shape(dataset: &Dataset, windows: &TokenWindows) -> Result<WindowShape> {
    let TokenWindows { column, len, stride } = windows;
    let field = dataset.schema().field(column)?;
    let check = || {
        ensure!(*len > 0 && *stride > 0, InvalidArgument, "token windows of length {len} and stride {stride}");
        ensure!(field.item_bytes() > 0, InvalidArgument, "token windows need items of at least one byte");
        byte_len_of(field.dtype, &[&[1, *len], field.item_shape()].concat())
    };
    check().map_err(|error| error.in_column(column))?;
    let column = dataset.files().schema().position(column)? as u32;
    Ok(WindowShape { column, len: *len as u64, stride: *stride as u64 })
}

impl Choice {
    fn new(stored: &StoredColumn, first_buffer: usize, window_len: Option<usize>) -> Self {
        let field = stored.field.clone();
        let (unit, form) = match window_len {
            Some(len) => (Field { depth: 0, nullable_levels: 0, ..field }, Form::Windows(len)),
            None => (field, Form::Packed),
        };
        Self { stored: stored.clone(), item_bytes: unit.item_bytes(), unit, first_buffer, form, conversion: None }
    }

    fn pad(&mut self, padding: &Padding) -> Result<()> {
        ensure!(self.unit.depth == 1, InvalidArgument, "padding needs one ragged level, not {}", self.unit.depth);
        let (stored, conversion) = (self.unit.dtype, self.conversion.or(self.converted_first()));
        let dtype = conversion.map_or(stored, |(to, _)| to);
        let convert = |value: &Array, to, scaling| Cpu::new().convert_array(value, to, scaling);
        let fill = match &padding.fill {
            Some(value) => convert(value, dtype, Scaling::NONE)
                .map_err(|error| Error::new(error.kind(), format!("cannot pad with that: {error}")))?,
            None => Array::from_bytes(RefResourceViewMut::zeroed(dtype.size())?.freeze(), dtype, &[1])?,
        };
        let stand_in = conversion.and_then(|(to, scaling)| {
            let value = convert(&fill, stored, Scaling::NONE).ok()?;
            (convert(&value, to, scaling).ok()?.bytes() == fill.bytes()).then_some(value)
        });
        let convert_first = conversion.filter(|_| stand_in.is_none());
        self.conversion = conversion.filter(|_| stand_in.is_some());
        let fill = stand_in.unwrap_or(fill).bytes().to_vec();
        let lengths_name = format!("{}_length", self.unit.name).into();
        self.form = Form::Padded(Padded {
            width: padding.width,
            truncate: padding.truncate,
            fill,
            convert_first,
            lengths_name,
        });
        Ok(())
    }

    /// `is_reshaped` by padding or token windows.
    fn convert(&mut self, to: DType, scaling: Scaling, is_reshaped: bool) -> Result<()> {
        let field = &self.stored.field;
        check_conversion(field.dtype, to, scaling)?;
        let is_float = |dtype: DType| dtype.missing_value().iter().any(|&byte| byte != 0);
        ensure!(
            field.logical_type != LogicalType::Text || !is_float(to),
            InvalidArgument,
            "this is text, and converting it to {to} would give the codes of its bytes, not the numbers that it spells"
        );
        // Padding and windows leave no mask, so only the stored zero or NaN tells of a missing item.
        let loses_mask = field.is_nullable(field.depth) && is_reshaped;
        let stays_missing = is_float(field.dtype) == is_float(to) && (is_float(to) || scaling == Scaling::NONE);
        ensure!(
            !loses_mask || stays_missing,
            InvalidArgument,
            "items may be missing, and once padded or cut into windows, converting them to {to} would make them look \
             present; load the column packed, or convert it yourself"
        );
        self.conversion = Some((to, scaling));
        Ok(())
    }

    pub(super) fn converted_first(&self) -> Option<(DType, Scaling)> {
        self.padded()?.convert_first
    }

    /// The type of the values once gathered and padded, in which they cross the bus.
    pub(super) fn gathered_dtype(&self) -> DType {
        self.converted_first().map_or(self.unit.dtype, |(to, _)| to)
    }

    pub(super) fn gathered_item_bytes(&self) -> usize {
        (self.item_bytes / self.unit.dtype.size()).saturating_mul(self.gathered_dtype().size())
    }

    pub(super) fn padded(&self) -> Option<&Padded> {
        if let Form::Padded(padded) = &self.form { Some(padded) } else { None }
    }

    #[inline]
    pub(super) fn mask_buffer(&self, level: usize) -> usize {
        self.first_buffer + 2 * level
    }

    /// A level's offsets, or at the last level the values.
    #[inline]
    pub(super) fn data_buffer(&self, level: usize) -> usize {
        self.first_buffer + 2 * level + 1
    }

    /// The meaning of the values in a batch, before any conversion: the stored one, if it survives their new shape.
    pub(super) fn logical_type(&self) -> LogicalType {
        let logical_type = &self.unit.logical_type;
        let survives = match self.form {
            Form::Packed => true,
            _ if self.converted_first().is_some() => false,
            Form::Padded(_) | Form::Windows(_) => logical_type.check_fits(self.unit.dtype, &[], 0).is_ok(),
        };
        if survives { logical_type.clone() } else { LogicalType::Plain }
    }
}
