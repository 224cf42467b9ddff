//! Choosing a column's type from its cells.
//!
//! An importer first chooses from one chunk and converts on that guess. Each cell can only rule types out, and
//! [`CellColumn`](super::cells::CellColumn) refuses exactly the cells that would, so a guess that lasts to the end is
//! what the whole input would have given. If it fails, the importer surveys everything and converts again.

use std::path::Path;
use std::sync::Arc;

use super::cells::CellType;
use super::number::{self, Number, Spelling};
use super::quote;
use crate::error::err;
use crate::formats::notices::Notices;
use crate::formats::plan::Need;
use crate::{DType, Error, ErrorKind, Result};

/// How many cells of a chunk are examined once its column is known to be text.
const TEXT_CELLS_EXAMINED: u64 = 256;

/// Whether an error may only mean that the first chunk was not typical.
pub(super) fn may_be_wrong_guess(error: &Error) -> bool {
    use ErrorKind::{Ambiguous, TypeMismatch, UnknownName, ValueOutOfRange};
    matches!(error.kind(), Ambiguous | TypeMismatch | UnknownName | ValueOutOfRange)
}

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) path: &'a Arc<Path>,
    pub(super) line: u64,
}

/// A cell to show in a message.
#[derive(Clone, Debug)]
struct Example {
    path: Arc<Path>,
    line: u64,
    quoted: String,
}

impl Example {
    fn keep_first(slot: &mut Option<Box<Self>>, cell: &[u8], place: Place<'_>) {
        slot.get_or_insert_with(|| {
            Box::new(Self { path: Arc::clone(place.path), line: place.line, quoted: quote(cell) })
        });
    }

    fn says(&self, column: &str, cause: &str) -> Error {
        err!(Ambiguous, "{} {cause}", self.quoted).in_file(&self.path).at_line(self.line).in_column(column)
    }
}

/// What the cells so far rule out, as bits.
#[derive(Clone, Copy, Debug, Default)]
struct RuledOut(u8);

impl RuledOut {
    const I64: u8 = 1;
    const U64: u8 = 2;
    const F64: u8 = 4;
    const ALL_INTEGERS: u8 = 8;
    const EVERYTHING: Self = Self(15);

    fn by(number: Option<Number>) -> Self {
        let Some(number) = number else { return Self::EVERYTHING };
        let unless = |fits: bool, bit: u8| if fits { 0 } else { bit };
        let integer = if let Number::Integer(integer) = number { integer } else { i128::MAX };
        Self(
            unless(i64::try_from(integer).is_ok(), Self::I64)
                | unless(u64::try_from(integer).is_ok(), Self::U64)
                | unless(number.fits_f64(), Self::F64)
                | unless(!matches!(number, Number::Float(_)), Self::ALL_INTEGERS),
        )
    }

    fn dtype(self) -> Option<DType> {
        let allows = |bit| self.0 & bit == 0;
        match () {
            () if allows(Self::I64) => Some(DType::I64),
            () if allows(Self::U64) => Some(DType::U64),
            () if allows(Self::F64) && !allows(Self::ALL_INTEGERS) => Some(DType::F64),
            () => None,
        }
    }
}

/// What is known of one column.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    with_point: RuledOut,
    with_comma: RuledOut,
    cells: u64,
    booleans: u64,
    /// Numbers, bare or decorated, that are not codes.
    numbers: u64,
    /// A word such as `NA` stood for a missing value.
    has_missing_word: bool,
    first_point: Option<Box<Example>>,
    first_comma: Option<Box<Example>>,
    first_respelled: Option<Box<Example>>,
    /// A number such as `$5` or `(7)`, which only a cast reads.
    first_formatted: Option<Box<Example>>,
    first_text: Option<Box<Example>>,
    first_inexact: Option<Box<Example>>,
}

impl Evidence {
    pub(super) fn observe(&mut self, cell: &[u8], place: Place<'_>) {
        if self.first_text.is_some() && self.cells >= TEXT_CELLS_EXAMINED && self.booleans != self.cells {
            return;
        }
        if number::has_leading_zero(cell) {
            self.numbers = 0;
            return self.observe_text(cell, place);
        }
        // Nearly every cell is a small plain number, of a kind that has been seen.
        let is_usual = match number::short_integer(cell) {
            Some(integer) => integer.unsigned_abs() < 1 << 53 && (integer >= 0 || self.rules_out(RuledOut::U64)),
            None => {
                self.rules_out(RuledOut::I64 | RuledOut::U64 | RuledOut::ALL_INTEGERS)
                    && self.with_comma.0 == RuledOut::EVERYTHING.0
                    && self.first_point.is_some()
                    && number::small_float(cell).is_some()
            }
        };
        if is_usual {
            self.cells += 1;
            self.numbers += 1;
            return;
        }
        let plain = number::parse(cell, Spelling::Plain);
        let with_point = plain.or_else(|| number::parse(cell, Spelling::Point));
        let is_settled = self.with_comma.0 == RuledOut::EVERYTHING.0 && with_point.is_some();
        let with_comma = match plain {
            _ if is_settled => None,
            Some(Number::Integer(_)) => plain,
            _ => number::parse(cell, Spelling::Comma),
        };
        let Some(number) = with_point.or(with_comma) else {
            if self.first_text.is_none() && number::is_formatted_number(cell) {
                self.numbers += 1;
                self.rule_out_numbers();
                return Example::keep_first(&mut self.first_formatted, cell, place);
            }
            self.booleans += u64::from(number::boolean(cell).is_some());
            self.numbers += u64::from(number::is_decorated_number(cell));
            return self.observe_text(cell, place);
        };
        self.cells += 1;
        self.numbers += 1;
        self.with_point.0 |= RuledOut::by(with_point).0;
        self.with_comma.0 |= RuledOut::by(with_comma).0;
        if self.first_point.is_none() && cell.contains(&b'.') {
            Example::keep_first(&mut self.first_point, cell, place);
        }
        if plain.is_none() {
            Example::keep_first(&mut self.first_respelled, cell, place);
            if cell.contains(&b',') {
                Example::keep_first(&mut self.first_comma, cell, place);
            }
        }
        if !number.fits_f64() || RuledOut::by(Some(number)).dtype().is_none() {
            Example::keep_first(&mut self.first_inexact, cell, place);
        }
    }

    fn rules_out(&self, types: u8) -> bool {
        self.with_point.0 & self.with_comma.0 & types == types
    }

    /// Notes a cell that is text whatever it looks like.
    pub(super) fn observe_text(&mut self, cell: &[u8], place: Place<'_>) {
        self.rule_out_numbers();
        Example::keep_first(&mut self.first_text, cell, place);
    }

    fn rule_out_numbers(&mut self) {
        self.cells += 1;
        self.with_point = RuledOut::EVERYTHING;
        self.with_comma = RuledOut::EVERYTHING;
    }

    /// Notes JSON's `NaN`, which is a float among numbers and a missing value among anything else.
    pub(super) fn observe_nan(&mut self) {
        self.with_point.0 |= RuledOut::by(Some(Number::Float(f64::NAN))).0;
    }

    pub(super) fn observe_missing(&mut self, cell: &[u8]) {
        self.has_missing_word |= !cell.is_empty() && !cell.eq_ignore_ascii_case(b"nan");
    }

    /// Adds the evidence of cells further down.
    pub(super) fn merge(&mut self, later: Self) {
        self.with_point.0 |= later.with_point.0;
        self.with_comma.0 |= later.with_comma.0;
        self.cells += later.cells;
        self.booleans += later.booleans;
        self.numbers += later.numbers;
        self.has_missing_word |= later.has_missing_word;
        for (own, theirs) in [
            (&mut self.first_point, later.first_point),
            (&mut self.first_comma, later.first_comma),
            (&mut self.first_respelled, later.first_respelled),
            (&mut self.first_formatted, later.first_formatted),
            (&mut self.first_text, later.first_text),
            (&mut self.first_inexact, later.first_inexact),
        ] {
            *own = own.take().or(theirs);
        }
    }

    /// Whether no cell holds a value, so that the type says nothing of cells still to come.
    pub(super) fn is_blank(&self) -> bool {
        self.cells == 0
    }

    /// The decimal mark that this column alone proves.
    fn proof(&self) -> Option<Spelling> {
        match (self.with_point.dtype(), self.with_comma.dtype()) {
            (Some(_), None) if self.first_point.is_some() => Some(Spelling::Point),
            (None, Some(_)) if self.first_comma.is_some() => Some(Spelling::Comma),
            _ => None,
        }
    }
}

/// What bears on every column of an import.
pub(super) struct Judge {
    /// The user's decimal mark.
    stated: Option<Spelling>,
    /// The mark that the columns prove, if they agree.
    proven: Option<Spelling>,
    delimiter: u8,
    /// Only the first chunk has been seen.
    is_guessing: bool,
}

impl Judge {
    /// For JSON, whose numbers have one spelling.
    pub(super) const PLAIN: Self =
        Self { stated: Some(Spelling::Point), proven: None, delimiter: 0, is_guessing: false };

    pub(super) fn new(columns: &[Evidence], decimal_mark: Option<char>, delimiter: u8, is_guessing: bool) -> Self {
        let mut proofs = columns.iter().filter_map(Evidence::proof);
        let proven = proofs.next().filter(|&first| proofs.all(|other| other == first));
        let stated = decimal_mark.map(|mark| if mark == ',' { Spelling::Comma } else { Spelling::Point });
        Self { stated, proven, delimiter, is_guessing }
    }

    pub(super) fn decide(&self, name: &str, seen: &Evidence, need: Need, notices: &mut Notices) -> Result<CellType> {
        if need == Need::Text {
            return Ok(CellType::Text);
        }
        let spelling = self.spelling(name, seen)?;
        let ruled_out = if spelling == Spelling::Comma { seen.with_comma } else { seen.with_point };
        let dtype = match seen.cells {
            0 => (!seen.has_missing_word).then_some(DType::F64),
            cells if cells == seen.booleans => Some(DType::Bool),
            _ => ruled_out.dtype(),
        };
        let example = seen.first_comma.as_ref().or(seen.first_respelled.as_ref()).or(seen.first_point.as_ref());
        if let (None, Some(_), Spelling::Point | Spelling::Comma, Some(example)) =
            (self.stated, dtype, spelling, example)
        {
            let mark = if spelling == Spelling::Comma { "comma" } else { "point" };
            notices
                .add(example.says(name, &format!("is read as a number whose decimal mark is a {mark}; see --decimal")));
        }
        Ok(match (need, dtype) {
            (Need::Cast(dtype), _) => CellType::Cast(dtype, spelling),
            (_, Some(dtype)) => CellType::Inferred(dtype, spelling),
            // Converting will then name the cell that is no number.
            (Need::Number, None) => CellType::Inferred(DType::F64, spelling),
            (_, None) => {
                explain_text(name, seen, notices);
                CellType::Text
            }
        })
    }

    fn spelling(&self, name: &str, seen: &Evidence) -> Result<Spelling> {
        if let Some(stated) = self.stated {
            return Ok(stated);
        }
        let with_point = if seen.first_respelled.is_some() { Spelling::Point } else { Spelling::Plain };
        let Some(example) = seen.first_comma.as_ref().or(seen.first_point.as_ref()) else {
            return Ok(if self.is_guessing && self.delimiter != b',' { Spelling::Unmarked } else { with_point });
        };
        let has_comma = seen.first_comma.is_some();
        let doubt = |question: &str| {
            let remedy = "say which with --decimal . or --decimal , or keep the column as text with --text";
            Err(example.says(name, &format!("{question}; {remedy}")))
        };
        match (seen.with_point.dtype(), seen.with_comma.dtype()) {
            (Some(_), None) => Ok(with_point),
            (None, None) if has_comma && self.proven == Some(Spelling::Comma) => Ok(Spelling::Comma),
            (None, None) => Ok(with_point),
            // Where commas part the fields, a quoted "1,5" is as likely to be a list.
            (None, Some(_)) if has_comma && self.delimiter == b',' => doubt("may be a decimal or a list"),
            (None, Some(_)) if has_comma => Ok(Spelling::Comma),
            (_, Some(_)) if !has_comma && self.delimiter == b',' => Ok(with_point),
            // From here on the other columns decide, and they can be trusted only when read to the end.
            _ if self.is_guessing => doubt("needs the rest of the input"),
            (None, Some(_)) => Ok(self.proven.unwrap_or(with_point)),
            (Some(_), Some(_)) => match self.proven {
                Some(Spelling::Comma) => Ok(Spelling::Comma),
                Some(_) => Ok(with_point),
                None if has_comma || self.delimiter == b';' => doubt("may hold a decimal mark or grouped thousands"),
                None => Ok(with_point),
            },
        }
    }
}

/// Refuses columns of nothing but numbers, of which some are formatted: `(415)` may be an area code, and `$5` a label.
pub(super) fn refuse_formatted<'a>(columns: impl Iterator<Item = (&'a str, &'a Evidence)>) -> Result<()> {
    const MOST_NAMED: usize = 50;
    let doubtful = columns.filter(|(_, seen)| seen.first_text.is_none());
    let mut doubtful = doubtful.filter_map(|(name, seen)| Some((name, seen.first_formatted.as_ref()?))).peekable();
    let Some(&(first, example)) = doubtful.peek() else { return Ok(()) };
    let names = doubtful.take(MOST_NAMED).map(|(name, _)| name).collect::<Vec<_>>().join(",");
    let remedy = format!("pass --cast {:?} for numbers, or --text {names:?}", format!("{names}=f64"));
    Err(example.says(first, &format!("may be a formatted number or text; {remedy}")))
}

/// Says why a column that looks numeric is text.
fn explain_text(name: &str, seen: &Evidence, notices: &mut Notices) {
    let (example, cause) = match (&seen.first_text, &seen.first_inexact, &seen.first_comma) {
        _ if 2 * seen.numbers.max(seen.booleans) < seen.cells => return,
        (Some(text), ..) if number::has_leading_zero(text.quoted.trim_start_matches('"').as_bytes()) => return,
        (Some(text), ..) if number::is_decorated_number(text.quoted.trim_matches('"').as_bytes()) => {
            (text, "has a unit or a sign beside its number, so the column is stored as text")
        }
        (Some(text), ..) => {
            (text, "makes this a column of text; if it marks a missing value in CSV, pass it to --null")
        }
        (_, Some(inexact), _) => {
            (inexact, "fits no type with the other numbers, so the column is stored as text; --cast can round it")
        }
        (.., Some(comma)) => {
            (comma, "has another decimal mark than the other numbers, so the column is stored as text")
        }
        _ => return,
    };
    notices.add(example.says(name, cause));
}
