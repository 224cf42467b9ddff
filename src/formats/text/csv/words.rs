//! The kinds of cell that tell names from data.

use super::super::number;

/// Whether a cell in a column of numbers stands for a missing value.
#[inline]
pub(super) fn is_missing_word(cell: &[u8]) -> bool {
    const WORDS: [&[u8]; 10] = [b"na", b"n/a", b"nan", b"null", b"none", b"#n/a", b"<na>", b"\\n", b"-nan", b"?"];
    cell.len() <= 4
        && cell
            .last()
            .is_none_or(|last| !last.is_ascii_digit() && WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word)))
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
