//! How an array's elements are stored, and turning a block of them into columns.

use crate::error::{ensure, err};
use crate::view::byte_len_of;
use crate::{Array, Bool, Column, DType, LogicalType, RefResourceView, Result};

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(super) shape: Vec<usize>,
    /// The first index varies fastest.
    pub(super) is_fortran: bool,
    pub(super) element_bytes: usize,
    /// A record's fields, or one part without a name.
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) name: Option<String>,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) scalar: Scalar,
}

#[derive(Clone, Debug)]
pub(super) struct Scalar {
    /// For a string, the type of its characters.
    pub(super) dtype: DType,
    pub(super) is_big_endian: bool,
    pub(super) logical_type: LogicalType,
    /// The characters of a string, which is padded with zeros.
    pub(super) characters: Option<usize>,
}

impl Scalar {
    pub(super) fn plain(dtype: DType, is_big_endian: bool) -> Self {
        Self {
            dtype,
            is_big_endian: is_big_endian && dtype.size() > 1,
            logical_type: LogicalType::Plain,
            characters: None,
        }
    }

    /// Puts the bytes of such scalars in little-endian order.
    pub(super) fn swap(&self, bytes: &mut [u8]) {
        fn reverse_each<const N: usize>(bytes: &mut [u8]) {
            bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
        }
        // A complex number's alignment is the size of one of its halves, which swap apart.
        match self.dtype.alignment() {
            2 if self.is_big_endian => reverse_each::<2>(bytes),
            4 if self.is_big_endian => reverse_each::<4>(bytes),
            8 if self.is_big_endian => reverse_each::<8>(bytes),
            _ => {}
        }
    }

    /// Little-endian scalars of this shape as a column.
    fn column(&self, bytes: RefResourceView<u8>, shape: &[usize]) -> Result<Column> {
        if let Some(characters) = self.characters {
            return nested(self.strings(&bytes, characters, shape.iter().product())?, shape);
        }
        let values = Array::from_bytes(bytes, self.dtype, shape)?;
        if self.logical_type == LogicalType::Plain {
            return Column::new(values);
        }
        // NumPy's "not a time" is the lowest tick.
        let present: Vec<Bool> = values.view::<i64>()?.iter().map(|&tick| Bool::from(tick != i64::MIN)).collect();
        let column = Column::new(values)?.with_logical_type(self.logical_type.clone())?;
        if shape.len() == 1 && present.contains(&Bool::FALSE) { column.with_validity(present) } else { Ok(column) }
    }

    fn strings(&self, padded: &[u8], characters: usize, count: usize) -> Result<Column> {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        let width = characters * self.dtype.size();
        for string in (0..count).map(|index| &padded[index * width..][..width]) {
            let used = string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            if self.dtype == DType::U8 {
                bytes.extend_from_slice(&string[..used]);
            } else {
                for code in
                    string[..used.next_multiple_of(4)].as_chunks().0.iter().map(|code| u32::from_le_bytes(*code))
                {
                    let character =
                        char::from_u32(code).ok_or_else(|| err!(Malformed, "{code:#x} is not a character"))?;
                    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            offsets.push(bytes.len() as u64);
        }
        Column::ragged(bytes, offsets)?.with_logical_type(self.logical_type.clone())
    }
}

/// Flat items under a ragged level for each dimension but the first.
fn nested(mut items: Column, shape: &[usize]) -> Result<Column> {
    for dimension in (1..shape.len()).rev() {
        let lists: usize = shape[..dimension].iter().product();
        items = items.nest((0..=lists).map(|list| (list * shape[dimension]) as u64).collect::<Vec<_>>())?;
    }
    Ok(items)
}

impl Part {
    pub(super) fn byte_len(&self) -> Result<usize> {
        byte_len_of(self.scalar.dtype, &[&self.shape[..], &[self.scalar.characters.unwrap_or(1)]].concat())
    }
}

impl Layout {
    pub(super) fn new(shape: Vec<usize>, is_fortran: bool, element_bytes: usize, parts: Vec<Part>) -> Result<Self> {
        let most_bytes = byte_len_of(DType::U8, &shape.iter().map(|&dimension| dimension.max(1)).collect::<Vec<_>>())?;
        let fits = most_bytes.checked_mul(element_bytes).is_some_and(|bytes| bytes <= isize::MAX as usize);
        ensure!(fits, Limit, "shape {shape:?} overflows the address space");
        // With at most one dimension to step through, the two orders are the same.
        let is_fortran =
            is_fortran && !shape.contains(&0) && shape.iter().filter(|&&dimension| dimension > 1).count() > 1;
        Ok(Self { shape, is_fortran, element_bytes, parts })
    }

    /// A row-major array of numbers.
    pub(super) fn plain(dtype: DType, shape: Vec<usize>, is_big_endian: bool) -> Result<Self> {
        let part = Part { name: None, offset: 0, shape: Vec::new(), scalar: Scalar::plain(dtype, is_big_endian) };
        Self::new(shape, false, dtype.size(), vec![part])
    }

    pub(super) fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element_bytes
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.element_bytes
    }

    /// The element type, if the elements are numbers and so can form an [`Array`].
    pub(super) fn number(&self) -> Result<&Scalar> {
        match &self.parts[..] {
            [Part { name: None, scalar, .. }] if scalar.characters.is_none() => Ok(scalar),
            _ => Err(err!(Unsupported, "an array of strings or records can be imported only as columns")),
        }
    }

    /// The same bytes with the longest first dimension that they can be read by, so that blocks stay small.
    pub(super) fn flattened(&self) -> Self {
        let shape = if self.is_fortran { self.shape.clone() } else { vec![self.shape.iter().product()] };
        Self { shape, ..self.clone() }
    }

    /// The columns that an array makes. A record's fields are named under `name`, or alone if it is `None`.
    pub(super) fn column_names(&self, name: Option<&str>) -> Vec<String> {
        let named = self.parts.iter().map(|part| match (name, &part.name) {
            (Some(array), Some(field)) => format!("{array}.{field}"),
            (_, Some(field)) => field.clone(),
            (array, None) => array.unwrap_or(super::LONE_NAME).to_owned(),
        });
        named.collect()
    }

    /// One column for each part of `rows` rows.
    pub(super) fn columns(&self, mut block: RefResourceView<u8>, rows: usize) -> Result<Vec<Column>> {
        let shape = [&[rows], &self.shape[1..]].concat();
        if let [Part { name: None, scalar, .. }] = &self.parts[..] {
            scalar.swap(block.as_mut_slice()?);
            return Ok(vec![scalar.column(block, &shape)?]);
        }
        let field = |part: &Part| {
            let (len, elements) = (part.byte_len()?, shape.iter().product::<usize>());
            let mut bytes = crate::RefResourceViewMut::<u8>::zeroed(len * elements)?;
            for (slot, element) in bytes.chunks_exact_mut(len.max(1)).zip(block.chunks_exact(self.element_bytes.max(1)))
            {
                slot.copy_from_slice(&element[part.offset..][..len]);
            }
            part.scalar.swap(&mut bytes);
            part.scalar.column(bytes.freeze(), &[&shape[..], &part.shape].concat())
        };
        self.parts.iter().map(field).collect()
    }
}
