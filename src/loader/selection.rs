//! The options' choice of columns, checked against the dataset.

use std::collections::HashSet;
use std::sync::Arc;

use super::numbering::Numbering;
use super::options::{LoaderOptions, Padding, WindowOptions};
use super::order::LastBatch;
use super::state::WindowShape;
use crate::compute::{Compute, Cpu, Scaling, check_conversion};
use crate::dataset::{Dataset, Field};
use crate::error::ensure;
use crate::table::IdsFrom;
use crate::view::byte_len_of;
use crate::{Array, DType, Error, LogicalType, RefResourceViewMut, Result};

/// The name of the `bool` column that [`LastBatch::Pad`] and [`LastBatch::Even`] add: true for each copy of a row
/// after its first.
pub const REPEATED: &str = "_repeated";

/// The name of the `i64` column that [`LoaderOptions::row_numbers`] adds: each row's, or token window's, number.
pub const ROW: &str = "_row";

/// The name of the `i64` column that a loader of a [mixture](Dataset::mix) adds: each row's source, by number.
/// [`ROW`] then counts within the source.
pub const SOURCE: &str = "_source";

/// About how much fill is copied at a time.
const FILLER_BYTES: usize = 16 << 10;

/// What goes into a batch.
#[derive(Debug)]
pub(super) struct Selection {
    pub(super) columns: Vec<Choice>,
    pub(super) windows: Option<WindowShape>,
    pub(super) row_numbers: Option<Arc<str>>,
    pub(super) repeated: Option<Arc<str>>,
    pub(super) source_numbers: Option<Arc<str>>,
    pub(super) numbering: Numbering,
}

/// One chosen column.
#[derive(Debug)]
pub(super) struct Choice {
    /// The type of a row before padding: for token windows, one with no ragged level and no mask.
    pub(super) field: Field,
    /// The meaning of the values in a batch, before any conversion: the stored one, if it survives their new shape.
    pub(super) logical_type: LogicalType,
    pub(super) conversion: Option<(DType, Scaling)>,
    /// If the table has the boundaries of packed rows in place of these values.
    pub(super) ids: Option<IdsFrom>,
    padded: Option<Padded>,
}

#[derive(Debug)]
pub(super) struct Padded {
    pub(super) width: Option<usize>,
    pub(super) truncate: bool,
    pub(super) is_left: bool,
    pub(super) multiple: usize,
    pub(super) mask_name: Option<Arc<str>>,
    /// The fill in the gathered type, many times over.
    pub(super) filler: Vec<u8>,
    /// Takes the place of the column's conversion if no stored value would come out of that as the fill.
    pub(super) convert_first: Option<(DType, Scaling)>,
    pub(super) lengths_name: Arc<str>,
}

impl Selection {
    /// Also returns the dataset with only the chosen columns.
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<(Self, Dataset)> {
        let chosen = match (&options.windows, &options.columns) {
            (_, Some(names)) if options.windows.is_none() || !names.is_empty() => dataset.select(names)?,
            (Some(WindowOptions { column, .. }), _) => dataset.select([column])?,
            (None, _) => dataset.clone(),
        };
        let windows = options.windows.as_ref().map(|windows| window_shape(&chosen, windows)).transpose()?;
        let window_len = options.windows.as_ref().map(|windows| windows.len);
        let mut columns: Vec<_> = chosen.schema().fields().iter().map(|field| Choice::new(field, window_len)).collect();
        for (name, to, scaling) in &options.conversions {
            let is_padded = options.paddings.iter().any(|(padded, _)| padded == name);
            let position = chosen.schema().position(name)?;
            columns[position]
                .convert(&chosen.schema().fields()[position], *to, *scaling, is_padded || windows.is_some())
                .map_err(|error| error.in_column(name))?;
        }
        for (name, padding) in &options.paddings {
            let choice = &mut columns[chosen.schema().position(name)?];
            choice.pad(padding).map_err(|error| error.in_column(name))?;
        }
        let row_numbers = options.row_numbers.then(|| ROW.into());
        let repeated = matches!(options.last_or_default(), LastBatch::Pad | LastBatch::Even).then(|| REPEATED.into());
        let source_numbers = dataset.mixture().map(|_| SOURCE.into());
        let selection =
            Self { columns, windows, row_numbers, repeated, source_numbers, numbering: Numbering::default() };
        selection.check_names()?;
        Ok((selection, chosen))
    }

    fn check_names(&self) -> Result<()> {
        let mut names: HashSet<&str> = self.columns.iter().map(|choice| choice.field.name()).collect();
        let padded = self.columns.iter().filter_map(Choice::padded);
        let of_padding = padded.flat_map(|padded| padded.mask_name.iter().chain([&padded.lengths_name]));
        for name in of_padding.chain(&self.row_numbers).chain(&self.repeated).chain(&self.source_numbers) {
            ensure!(
                names.insert(name),
                InvalidArgument,
                "the loader adds a column {name:?}, so the dataset's column of that name cannot be loaded with it"
            );
        }
        Ok(())
    }
}

fn window_shape(dataset: &Dataset, windows: &WindowOptions) -> Result<WindowShape> {
    let WindowOptions { column, len, stride } = windows;
    ensure!(
        dataset.schema().find(column).is_some(),
        InvalidArgument,
        "the columns lack {column:?}, that of the token windows"
    );
    for field in dataset.schema().fields() {
        let check = || {
            ensure!(*len > 0 && *stride > 0, InvalidArgument, "token windows of length {len} and stride {stride}");
            ensure!(field.item_bytes() > 0, InvalidArgument, "token windows need items of at least one byte");
            byte_len_of(field.dtype, &[&[1, *len], field.item_shape()].concat())
        };
        check().map_err(|error| error.in_column(field.name()))?;
    }
    let column = dataset.stored_position(column)? as u32;
    Ok(WindowShape { column, len: *len as u64, stride: *stride as u64 })
}

impl Choice {
    fn new(stored: &Field, window_len: Option<usize>) -> Self {
        let mut choice = Self {
            field: stored.clone(),
            logical_type: stored.logical_type.clone(),
            conversion: None,
            ids: None,
            padded: None,
        };
        if let Some(len) = window_len {
            let item_shape = [&[len], stored.item_shape()].concat();
            choice.field = Field { depth: 0, nullable_levels: 0, item_shape, ..choice.field };
            choice.drop_meaning_unless_flat();
        }
        choice
    }

    fn drop_meaning_unless_flat(&mut self) {
        if self.converted_first().is_some() || self.logical_type.check_fits(self.field.dtype, &[], 0).is_err() {
            self.logical_type = LogicalType::Plain;
        }
    }

    fn pad(&mut self, padding: &Padding) -> Result<()> {
        ensure!(self.field.depth == 1, InvalidArgument, "padding needs one ragged level, not {}", self.field.depth);
        let multiple = padding.multiple.unwrap_or(1);
        ensure!((1..=1 << 30).contains(&multiple), InvalidArgument, "cannot pad to a multiple of {multiple}");
        let width = padding.width.unwrap_or(0);
        ensure!(width.is_multiple_of(multiple), InvalidArgument, "the width {width} is no multiple of {multiple}");
        let (stored, conversion) = (self.field.dtype, self.conversion.or(self.converted_first()));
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
        let filler = stand_in.unwrap_or(fill);
        self.padded = Some(Padded {
            width: padding.width,
            truncate: padding.truncate,
            is_left: padding.is_left,
            multiple,
            mask_name: padding.mask.as_deref().map(Arc::from),
            filler: filler.bytes().repeat(FILLER_BYTES.div_ceil(filler.bytes().len())),
            convert_first,
            lengths_name: format!("{}_length", self.field.name).into(),
        });
        self.drop_meaning_unless_flat();
        Ok(())
    }

    /// `is_reshaped` by padding or token windows.
    fn convert(&mut self, field: &Field, to: DType, scaling: Scaling, is_reshaped: bool) -> Result<()> {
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
        self.converted_first().map_or(self.field.dtype, |(to, _)| to)
    }

    pub(super) fn gathered_item_bytes(&self) -> usize {
        (self.field.item_bytes() / self.field.dtype.size()).saturating_mul(self.gathered_dtype().size())
    }

    pub(super) fn padded(&self) -> Option<&Padded> {
        self.padded.as_ref()
    }
}
