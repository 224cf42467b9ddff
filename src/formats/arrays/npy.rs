//! The header of a `.npy` file, in versions 1 to 3.

use super::layout::{Layout, Part, Scalar};
use super::literal::{self, Literal};
use crate::error::{ensure, err};
use crate::formats::limits::{MAX_COLUMNS, MAX_NPY_HEADER_BYTES};
use crate::formats::source::{Stream, read_array, read_vec};
use crate::{DType, Error, LogicalType, Result, TimeUnit};

const MAGIC: &[u8] = b"\x93NUMPY";

const CODES: [(DType, &str); 14] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::Complex64, "c8"),
    (DType::Complex128, "c16"),
];

/// The layout, and the length of the header.
pub(super) fn read_header(stream: &mut Stream) -> Result<(Layout, u64)> {
    let start: [u8; 8] = read_array(stream)?;
    ensure!(start.starts_with(MAGIC), Malformed, "this is not a .npy file: it lacks the signature");
    let (len, start_bytes) = match start[6] {
        1 => (usize::from(u16::from_le_bytes(read_array(stream)?)), 10),
        2 | 3 => (u32::from_le_bytes(read_array(stream)?) as usize, 12),
        version => return Err(err!(Unsupported, "version {version} of .npy is unknown")),
    };
    ensure!(len <= MAX_NPY_HEADER_BYTES, Limit, "a header of {len} bytes; the limit is {MAX_NPY_HEADER_BYTES}");
    let bytes = read_vec(stream, len)?;
    // The version says whether the header is UTF-8 or Latin-1.
    let text =
        if start[6] == 3 { String::from_utf8(bytes).ok() } else { Some(bytes.into_iter().map(char::from).collect()) };
    let Some(Literal::Dictionary(entries)) = text.as_deref().and_then(literal::parse) else {
        return Err(malformed("it is not a dictionary of plain values"));
    };
    let entry = |key: &str| {
        let found = entries.as_chunks().0.iter().find(|[name, _]| matches!(name, Literal::Text(name) if name == key));
        found.map(|[_, value]| value).ok_or_else(|| malformed(&format!("it lacks {key:?}")))
    };
    let &Literal::Truth(is_fortran) = entry("fortran_order")? else {
        return Err(malformed("the order is not a truth value"));
    };
    let mut parts = Vec::new();
    let element_bytes = describe(entry("descr")?, None, Vec::new(), 0, &mut parts)?;
    ensure!(!parts.is_empty(), Unsupported, "the records have no fields");
    Ok((Layout::new(shape_of(entry("shape")?)?, is_fortran, element_bytes, parts)?, (start_bytes + len) as u64))
}

fn malformed(cause: &str) -> Error {
    err!(Malformed, "the .npy header is damaged: {cause}")
}

fn shape_of(literal: &Literal) -> Result<Vec<usize>> {
    let size = |literal: &Literal| if let Literal::Size(size) = literal { Some(*size) } else { None };
    let shape = if let Literal::Sequence(sizes) = literal { sizes.iter().map(size).collect() } else { None };
    shape.ok_or_else(|| malformed("a shape is not a tuple of sizes"))
}

/// Adds the parts of a type that starts at `offset` in the element, and returns where it ends.
fn describe(
    descr: &Literal,
    name: Option<String>,
    shape: Vec<usize>,
    offset: usize,
    parts: &mut Vec<Part>,
) -> Result<usize> {
    let fields = match descr {
        Literal::Sequence(fields) if shape.is_empty() => fields,
        Literal::Sequence(_) => {
            return Err(err!(Unsupported, "a field that is an array of records cannot be imported"));
        }
        Literal::Text(code) => {
            let scalar =
                scalar_of(code).map_err(|error| name.iter().fold(error, |error, name| error.in_column(name)))?;
            let part = Part { name, offset, shape, scalar };
            let end = offset.checked_add(part.byte_len()?).ok_or_else(|| malformed("the records are too large"))?;
            // Padding is a field without a name.
            parts.extend(Some(part).filter(|part| part.name.as_ref().is_none_or(|name| !name.is_empty())));
            ensure!(parts.len() <= MAX_COLUMNS, Limit, "more fields than the limit of {MAX_COLUMNS} columns");
            return Ok(end);
        }
        _ => return Err(malformed("a type is neither a string nor a list")),
    };
    fields.iter().try_fold(offset, |offset, field| {
        let Literal::Sequence(field) = field else { return Err(malformed("a field is not a tuple")) };
        let own_name = match field.first() {
            Some(Literal::Sequence(title_and_name)) => title_and_name.last(),
            other => other,
        };
        let (Some(Literal::Text(own_name)), Some(descr)) = (own_name, field.get(1)) else {
            return Err(malformed("a field lacks its name or its type"));
        };
        let outer = name.as_ref().filter(|_| !own_name.is_empty());
        let full_name = outer.map_or_else(|| own_name.clone(), |outer| format!("{outer}.{own_name}"));
        ensure!(full_name.len() <= u16::MAX.into(), Limit, "a field has a name of {} bytes", full_name.len());
        describe(descr, Some(full_name), field.get(2).map_or(Ok(Vec::new()), shape_of)?, offset, parts)
    })
}

fn scalar_of(descr: &str) -> Result<Scalar> {
    let (is_big_endian, code) = (descr.starts_with('>'), descr.trim_start_matches(['<', '>', '|', '=']));
    if let Some((dtype, _)) = CODES.iter().find(|(_, known)| *known == code) {
        return Ok(Scalar::plain(*dtype, is_big_endian));
    }
    ensure!(
        !code.starts_with('O'),
        Unsupported,
        "the array holds Python objects, which are never unpickled; save it with a numeric or string dtype"
    );
    let (kind, rest) = code.split_at_checked(1).unwrap_or_default();
    let units = [TimeUnit::Day, TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    let unit = units.into_iter().find(|unit| rest == format!("8[{unit}]"));
    let (dtype, logical_type, characters) = match (kind, unit, rest.parse().ok().filter(|&size| size > 0)) {
        ("M", Some(TimeUnit::Day), _) => (DType::I64, LogicalType::Date(TimeUnit::Day), None),
        ("M", Some(unit), _) => (DType::I64, LogicalType::Timestamp(unit, None), None),
        ("m", Some(unit), _) => (DType::I64, LogicalType::Duration(unit), None),
        ("U", _, Some(size)) => (DType::U32, LogicalType::Text, Some(size)),
        ("S", _, Some(size)) => (DType::U8, LogicalType::Bytes, Some(size)),
        ("V", _, Some(size @ 1..0x8000)) => (DType::Struct(size as u16), LogicalType::Plain, None),
        _ => return Err(err!(Unsupported, "NumPy's type {descr:?} cannot be stored; convert it with astype")),
    };
    Ok(Scalar { logical_type, characters, ..Scalar::plain(dtype, is_big_endian) })
}

/// NumPy's name for little-endian values, if it has the type.
pub(crate) fn descr_of(dtype: DType) -> Option<String> {
    match dtype {
        DType::Struct(size) => Some(format!("|V{size}")),
        _ => CODES
            .iter()
            .find(|(known, _)| *known == dtype)
            .map(|(_, code)| format!("{}{code}", if dtype.size() > 1 { '<' } else { '|' })),
    }
}

/// A shape as a Python tuple.
pub(crate) fn tuple(shape: &[usize]) -> String {
    let dimensions: Vec<String> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", dimensions.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The header of a row-major array, padded so that the elements are aligned. `descr` is a Python literal in ASCII.
pub(crate) fn header(descr: &str, shape: &[usize]) -> Vec<u8> {
    let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {}, }}", tuple(shape));
    let (version, length_bytes) = if text.len() + 64 <= u16::MAX.into() { (1, 2) } else { (2, 4) };
    let start = MAGIC.len() + 2 + length_bytes;
    let len = (start + text.len() + 1).next_multiple_of(64) - start;
    let padding = vec![b' '; len - text.len() - 1];
    [MAGIC, &[version, 0], &len.to_le_bytes()[..length_bytes], text.as_bytes(), &padding, b"\n"].concat()
}
