//! The kinds of cell that tell names from data.

use super::super::number;

/// Whether a cell in a column of numbers stands for a missing value.
#[inline]
pub(super) fn is_missing_word(cell: &[u8]) -> bool {
    const WORDS: [&[u8]; 10] = [b"na", b"n/a", b"nan", b"null", b"none", b"#n/a", b"<na>", b"\\n", b"-nan", b"?"];
    const SPREADSHEET_ERRORS: [&[u8]; 6] = [b"#DIV/0!", b"#NAME?", b"#NULL!", b"#NUM!", b"#REF!", b"#VALUE!"];
    match cell.last() {
        Some(b'0'..=b'9') => false,
        Some(_) if cell.len() > 4 => SPREADSHEET_ERRORS.contains(&cell),
        Some(_) => WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word)),
        None => true,
    }
}

/// A row's first filled cell, if that is a word such as `Total` and numbers follow it.
pub(super) fn total_label<'a>(mut cells: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    const WORDS: [&[u8]; 5] = [b"total", b"totals", b"grand total", b"subtotal", b"sum"];
    let label = cells.find(|cell| !cell.is_empty())?;
    let is_total = WORDS.iter().any(|word| label.strip_suffix(b":").unwrap_or(label).eq_ignore_ascii_case(word));
    (is_total && cells.any(number::is_decorated_number)).then_some(label)
}

/// Whether a cell is data rather than a name: a number or a truth value.
pub(super) fn is_value(cell: &[u8]) -> bool {
    number::is_number(cell) || number::boolean(cell).is_some()
}

pub(super) fn is_word(cell: &[u8]) -> bool {
    !cell.is_empty() && !is_missing_word(cell) && !is_value(cell)
}

#[inline]
pub(super) fn is_integer(cell: &[u8]) -> bool {
    number::short_integer(cell).is_some() && !number::has_leading_zero(cell)
}

/// Whether a line, or its first field, is a comment as NumPy writes them. `#fff` and `#N/A` are data.
#[inline]
pub(super) fn is_comment(text: &[u8]) -> bool {
    matches!(text, [b'#'] | [b'#', b' ', ..])
}
