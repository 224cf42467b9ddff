//! Numbers as people write them.

/// How the numbers of a column are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// Without a point or a comma. This is a guess until a cell has one, whose meaning the whole input decides.
    Unmarked,
    /// As programs write them: `-1234.5`.
    Plain,
    /// A decimal point, and perhaps grouped thousands: `1,234.5`.
    Point,
    /// A decimal comma, and perhaps grouped thousands: `1.234,5`.
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(i128),
    /// Written as an integer, but too long for any integer type.
    Huge(f64),
    Float(f64),
}

/// From here up, an `f64` no longer holds every integer.
pub(super) const EXACT_LIMIT: f64 = (1u64 << 53) as f64;

impl Number {
    pub(super) fn nearest_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Huge(float) | Self::Float(float) => float,
        }
    }

    /// Whether an `f64` holds it without changing an integer.
    pub(super) fn fits_f64(self) -> bool {
        match self {
            Self::Integer(integer) => integer as f64 as i128 == integer && integer != i128::MAX,
            Self::Huge(_) => false,
            Self::Float(_) => true,
        }
    }

    /// The value, if it is certainly whole: `12`, `12.0` or `1.2e1`.
    pub(super) fn whole(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Float(float) if float.fract() == 0.0 && float.abs() < EXACT_LIMIT => Some(float as i128),
            _ => None,
        }
    }
}

/// An optional minus and up to 19 digits that fit an `i64`, which is nearly every integer.
#[inline]
pub(super) fn short_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let add_digit = |value: u64, byte: &u8| byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'));
    Some(sign * i64::try_from(digits.iter().try_fold(0, add_digit)?).ok()?)
}

/// A plain number small enough that an integer is exact, which is nearly every float.
#[inline]
pub(super) fn small_float(text: &[u8]) -> Option<f64> {
    fast_float2::parse::<f64, _>(text).ok().filter(|float| float.abs() < EXACT_LIMIT)
}

/// Whether digits start with a zero that a number would lose, as in a postal code.
#[inline]
pub(super) fn has_leading_zero(text: &[u8]) -> bool {
    matches!(text, [b'0', b'0'..=b'9', ..] | [b'-' | b'+', b'0', b'0'..=b'9', ..])
}

pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case(b"true");
    (is_true || text.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

pub(super) fn parse(text: &[u8], spelling: Spelling) -> Option<Number> {
    match spelling {
        Spelling::Unmarked => plain(text).filter(|_| !text.contains(&b'.')),
        Spelling::Plain => plain(text),
        Spelling::Point => plain(text).or_else(|| respelled(text, '.', ',')),
        Spelling::Comma => respelled(text, ',', '.'),
    }
}

/// A number as a spreadsheet's formats show it: `$5`, `5 €`, `(7)` or `7-` for a negative one, or in full-width digits.
pub(super) fn parse_formatted(text: &[u8], spelling: Spelling) -> Option<Number> {
    const FULL_WIDTH_OFFSET: u32 = '０' as u32 - '0' as u32;
    let narrow = |character: char| match character {
        '！'..='～' => char::from_u32(character as u32 - FULL_WIDTH_OFFSET).unwrap_or(character),
        _ => character,
    };
    let is_trimming = |character: char| character.is_whitespace() || "$€£¥￥".contains(character);
    let text: String = str::from_utf8(text).ok()?.chars().map(narrow).collect();
    let text = text.trim_matches(is_trimming);
    let in_brackets = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let negated = in_brackets.or(text.strip_suffix('-')).or(text.strip_prefix(['-', '\u{2212}']));
    let digits = negated.unwrap_or(text).trim_matches(is_trimming);
    let signed = format!("{}{digits}", if negated.is_some() { "-" } else { "" });
    let is_numeral = digits.starts_with(|first: char| first.is_ascii_digit());
    let [with_point, with_comma] =
        [Spelling::Point, Spelling::Comma].map(|mark| parse(signed.as_bytes(), mark).filter(|_| is_numeral));
    match spelling {
        Spelling::Point => with_point,
        Spelling::Comma => with_comma,
        // Such cells have not had a say in the decimal mark.
        _ => with_point.filter(|_| with_comma.is_none_or(|other| Some(other) == with_point)),
    }
}

/// Whether the text is a number in any spelling.
pub(super) fn is_number(text: &[u8]) -> bool {
    parse(text, Spelling::Point).or_else(|| parse(text, Spelling::Comma)).is_some()
}

/// Whether [`parse_formatted`] reads the text with either decimal mark.
pub(super) fn is_formatted_number(text: &[u8]) -> bool {
    parse_formatted(text, Spelling::Point).or_else(|| parse_formatted(text, Spelling::Comma)).is_some()
}

/// Whether the text is a number with something around it: `$5`, `12 kg`, `40%`, `(0.25)`, `3-`.
pub(super) fn is_decorated_number(text: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(text) else { return false };
    let bare = text.trim_start_matches(|c: char| !c.is_alphanumeric() && !"#@/[{".contains(c));
    let digits = bare.trim_end_matches(|c: char| !c.is_ascii_digit());
    let suffix = &bare[digits.len()..];
    suffix.chars().count() <= 5 && !suffix.starts_with(char::is_alphabetic) && is_number(digits.as_bytes())
}

fn plain(text: &[u8]) -> Option<Number> {
    if let Some(integer) = short_integer(text) {
        return Some(Number::Integer(integer.into()));
    }
    let float: f64 = fast_float2::parse(text).ok()?;
    let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    if float.is_infinite() && !unsigned[0].is_ascii_alphabetic() {
        return None;
    }
    if !unsigned.iter().all(u8::is_ascii_digit) {
        return Some(Number::Float(float));
    }
    Some(str::from_utf8(text).ok()?.parse().map_or(Number::Huge(float), Number::Integer))
}

/// Rewrites a number with the given marks as a plain one, and parses that.
fn respelled(text: &[u8], decimal_mark: char, group_mark: char) -> Option<Number> {
    const MAX_BYTES: usize = 96;
    let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_BYTES)?;
    let (sign, unsigned) = text.strip_prefix(['-', '\u{2212}']).map_or(("", text), |unsigned| ("-", unsigned));
    let (mark, (whole, fraction)) =
        unsigned.split_once(decimal_mark).map_or(("", (unsigned, "")), |parts| (".", parts));
    let groups = whole.split([group_mark, '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}']);
    let mut rest = groups.clone();
    let first = rest.next()?;
    let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let can_lead = (1..=3).contains(&first.len()) && !first.starts_with('0') && are_digits(first);
    if !rest.all(|group| can_lead && group.len() == 3 && are_digits(group)) {
        return None;
    }
    let (mut buffer, mut len) = ([0; MAX_BYTES], 0);
    for part in [sign].into_iter().chain(groups).chain([mark, fraction]) {
        buffer[len..len + part.len()].copy_from_slice(part.as_bytes());
        len += part.len();
    }
    plain(&buffer[..len])
}
