//! Turning the cells of one column into its values.

use super::number::{self, Number, Spelling};
use super::quote;
use crate::error::err;
use crate::{Bool, Column, DType, Error, LogicalType, RefResourceView};

/// What a column's cells become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CellType {
    Text,
    /// The type that the cells suggest. A cell that it would change does not fit.
    Inferred(DType, Spelling),
    /// The type that the user asked for. Leading zeros go, `12.0` is an integer, and floats round.
    Cast(DType, Spelling),
}

impl CellType {
    /// For a column without a single value.
    pub(super) const ALL_MISSING: Self = Self::Inferred(DType::F64, Spelling::Plain);
}

/// Values are held in the widest type of their kind; narrowing them is left to the cast that all formats share.
enum Values {
    Text { bytes: Vec<u8>, offsets: Vec<u64> },
    Bool(Vec<Bool>),
    Signed { values: Vec<i64>, lowest: i64, highest: i64 },
    Unsigned(Vec<u64>),
    Float { values: Vec<f64>, overflows_at: f64 },
}

pub(super) struct CellColumn {
    values: Values,
    dtype: DType,
    spelling: Spelling,
    is_cast: bool,
    missing: Missing,
}

/// Which items are present, up to the last that is not.
#[derive(Default)]
pub(super) struct Missing(Vec<Bool>);

impl Missing {
    /// Items are marked in order.
    pub(super) fn mark(&mut self, item: usize) {
        self.0.resize(item, Bool::TRUE);
        self.0.push(Bool::FALSE);
    }

    pub(super) fn into_mask(mut self, len: usize) -> Option<RefResourceView<Bool>> {
        (!self.0.is_empty()).then(|| {
            self.0.resize(len, Bool::TRUE);
            self.0.into()
        })
    }
}

impl CellColumn {
    pub(super) fn new(cell_type: CellType, capacity: usize) -> Self {
        let (dtype, spelling) = match cell_type {
            CellType::Text => (DType::U8, Spelling::Plain),
            CellType::Inferred(dtype, spelling) | CellType::Cast(dtype, spelling) => (dtype, spelling),
        };
        let signed = |lowest, highest| Values::Signed { values: Vec::with_capacity(capacity), lowest, highest };
        let float = |overflows_at| Values::Float { values: Vec::with_capacity(capacity), overflows_at };
        let spare_bits = 64usize.saturating_sub(8 * dtype.size());
        let values = match dtype {
            _ if cell_type == CellType::Text => Values::Text { bytes: Vec::new(), offsets: vec![0] },
            DType::Bool => Values::Bool(Vec::with_capacity(capacity)),
            DType::U64 => Values::Unsigned(Vec::with_capacity(capacity)),
            DType::U8 | DType::U16 | DType::U32 => signed(0, (u64::MAX >> spare_bits) as i64),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => signed(i64::MIN >> spare_bits, i64::MAX >> spare_bits),
            // Half a step past each type's largest value.
            DType::F16 => float(65_520.0),
            DType::BF16 => float(2f64.powi(128) - 2f64.powi(119)),
            DType::F32 => float(2f64.powi(128) - 2f64.powi(103)),
            _ => float(f64::INFINITY),
        };
        Self { values, dtype, spelling, is_cast: matches!(cell_type, CellType::Cast(..)), missing: Missing::default() }
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self.values, Values::Text { .. })
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self.values, Values::Float { .. })
    }

    /// Whether these are integers only because every cell so far was one.
    pub(super) fn is_guessed_integer(&self) -> bool {
        !self.is_cast && matches!(self.values, Values::Signed { .. } | Values::Unsigned(_))
    }

    pub(super) fn is_cast(&self) -> bool {
        self.is_cast
    }

    pub(super) fn len(&self) -> usize {
        match &self.values {
            Values::Text { offsets, .. } => offsets.len() - 1,
            Values::Bool(values) => values.len(),
            Values::Signed { values, .. } => values.len(),
            Values::Unsigned(values) => values.len(),
            Values::Float { values, .. } => values.len(),
        }
    }

    /// Adds a cell, which must be UTF-8, or says what is wrong with it.
    #[inline]
    pub(super) fn push(&mut self, cell: &[u8]) -> Result<(), Error> {
        let is_code = !self.is_cast && number::has_leading_zero(cell);
        match &mut self.values {
            Values::Text { bytes, offsets } => {
                bytes.extend_from_slice(cell);
                offsets.push(bytes.len() as u64);
                return Ok(());
            }
            _ if is_code => return Err(self.misfit(cell)),
            Values::Signed { values, lowest, highest } => {
                if let Some(integer) = number::short_integer(cell).filter(|value| (*lowest..=*highest).contains(value))
                {
                    values.push(integer);
                    return Ok(());
                }
            }
            Values::Float { values, overflows_at } if matches!(self.spelling, Spelling::Plain | Spelling::Point) => {
                if let Some(float) = number::small_float(cell).filter(|float| float.abs() < *overflows_at) {
                    values.push(float);
                    return Ok(());
                }
            }
            _ => {}
        }
        self.push_unusual(cell).ok_or_else(|| self.misfit(cell))
    }

    #[inline(never)]
    fn push_unusual(&mut self, cell: &[u8]) -> Option<()> {
        let (is_cast, truth) = (self.is_cast, number::boolean(cell));
        let number = match truth {
            Some(truth) if is_cast || self.dtype == DType::Bool => Number::Integer(truth.into()),
            _ => self.parse(cell)?,
        };
        let integer = number.whole().filter(|_| is_cast || matches!(number, Number::Integer(_)));
        match &mut self.values {
            Values::Text { .. } => return None,
            Values::Bool(values) => {
                let bit = integer.filter(|bit| (is_cast || truth.is_some()) && (0..=1).contains(bit))?;
                values.push(Bool::from(bit == 1));
            }
            Values::Signed { values, lowest, highest } => {
                values.push(i64::try_from(integer?).ok().filter(|value| (*lowest..=*highest).contains(value))?);
            }
            Values::Unsigned(values) => values.push(integer?.try_into().ok()?),
            Values::Float { values, overflows_at } => {
                let float = number.nearest_f64();
                let is_in_range = !float.is_finite() || float.abs() < *overflows_at;
                values.push((is_in_range && (is_cast || number.fits_f64())).then_some(float)?);
            }
        }
        Some(())
    }

    fn parse(&self, cell: &[u8]) -> Option<Number> {
        let formatted = || number::parse_formatted(cell, self.spelling);
        number::parse(cell, self.spelling).or_else(|| (self.is_cast && !number::is_number(cell)).then(formatted)?)
    }

    #[cold]
    fn misfit(&self, cell: &[u8]) -> Error {
        match self.parse(cell) {
            Some(_) => err!(ValueOutOfRange, "{} does not fit {}", quote(cell), self.dtype),
            None if number::is_number(cell) || (self.is_cast && number::is_formatted_number(cell)) => {
                err!(Ambiguous, "{} is not a plain number; name its decimal mark with --decimal", quote(cell))
            }
            None if number::is_formatted_number(cell) => {
                err!(Ambiguous, "{} is a formatted number, which only --cast reads", quote(cell))
            }
            None => err!(TypeMismatch, "{} is not a number", quote(cell)),
        }
    }

    pub(super) fn push_missing(&mut self) {
        self.missing.mark(self.len());
        match &mut self.values {
            Values::Text { bytes, offsets } => offsets.push(bytes.len() as u64),
            Values::Bool(values) => values.push(Bool::FALSE),
            Values::Signed { values, .. } => values.push(0),
            Values::Unsigned(values) => values.push(0),
            Values::Float { values, .. } => values.push(f64::from_bits(0x7ff8 << 48)),
        }
    }

    pub(super) fn finish(self) -> Column {
        let len = self.len();
        let mask = self.missing.into_mask(len);
        let values = match self.values {
            Values::Text { bytes, offsets } => {
                return Column::from_parts(bytes.into(), vec![offsets.into()], vec![mask, None], LogicalType::Text);
            }
            Values::Bool(values) => values.into(),
            Values::Signed { values, .. } => values.into(),
            Values::Unsigned(values) => values.into(),
            Values::Float { values, .. } => values.into(),
        };
        Column::from_parts(values, Vec::new(), vec![mask], LogicalType::Plain)
    }
}
