//! Small steps over JSON text, and their errors.

use jiter::{Jiter, JiterError, Peek};
use memchr::memmem;

use crate::{Error, Result};

pub(super) enum Fault {
    Syntax(Box<JiterError>),
    Value(Error),
}

pub(super) type Parsed<T> = Result<T, Fault>;

impl From<JiterError> for Fault {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Value(error)
    }
}

/// Python's json module writes NaN and Infinity.
pub(super) fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

/// A number or a truth value as it is written, so that an integer never passes through a float.
#[inline]
pub(super) fn scalar<'a>(json: &'a mut Jiter<'_>, peek: Peek) -> Parsed<&'a [u8]> {
    Ok(match peek {
        Peek::True | Peek::False => json.known_bool(peek).map(|truth| if truth { &b"true"[..] } else { b"false" })?,
        _ => json.known_number_bytes(peek)?,
    })
}

/// Any value as it is written.
pub(super) fn raw_value<'j>(json: &mut Jiter<'j>, peek: Peek) -> Parsed<&'j [u8]> {
    let start = json.current_index();
    json.known_skip(peek)?;
    Ok(json.slice_to_current(start))
}

/// Replaces each escape of half a surrogate pair, as a cut emoji leaves, by one of U+FFFD. Returns where the first was.
pub(super) fn mend_surrogates(text: &mut [u8]) -> Option<usize> {
    const ESCAPE_BYTES: usize = 6;
    let half_at = |text: &[u8], at: usize| match text.get(at..at + ESCAPE_BYTES)? {
        [b'\\', b'u', b'd' | b'D', digits @ ..] if digits.iter().all(u8::is_ascii_hexdigit) => {
            char::from(digits[0]).to_digit(16).filter(|&digit| digit >= 8).map(|digit| digit < 0xc)
        }
        _ => None,
    };
    // Text in other scripts is full of escapes, so those that could be surrogates are sought directly.
    let mut candidates: Vec<usize> = memmem::find_iter(text, b"\\ud").chain(memmem::find_iter(text, b"\\uD")).collect();
    candidates.sort();
    let mut first = None;
    let mut paired = None;
    for at in candidates {
        let Some(is_high) = half_at(text, at).filter(|_| paired != Some(at)) else { continue };
        if text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            continue;
        }
        if is_high && half_at(text, at + ESCAPE_BYTES) == Some(false) {
            paired = Some(at + ESCAPE_BYTES);
        } else {
            text[at..at + ESCAPE_BYTES].copy_from_slice(b"\\ufffd");
            first.get_or_insert(at);
        }
    }
    first
}
