//! Packing documents into rows of one length.

use std::sync::Arc;

use crate::compute::{Compute, Cpu, Scaling};
use crate::dataset::recipe::Recipe;
use crate::dataset::{Dataset, Field};
use crate::error::{InFile, ensure};
use crate::table::Table;
use crate::table::derived::{Overflow, Packed};
use crate::view::byte_len_of;
use crate::{Array, Element, Error, Result};

const LONGEST_ROW: usize = 1 << 30;

/// How to [pack](Dataset::pack) documents.
#[derive(Clone, Debug)]
pub struct PackOptions {
    len: usize,
    overflow: Overflow,
    fills: Vec<(String, Array)>,
}

impl PackOptions {
    /// Rows of `len` items.
    pub fn new(len: usize, overflow: Overflow) -> Self {
        Self { len, overflow, fills: Vec::new() }
    }

    /// Pads a column with this in place of zero, and puts it at each document's first item too, so that no label
    /// crosses documents. It must fit the column's type.
    #[must_use]
    pub fn fill<T: Element>(mut self, column: &str, value: T) -> Self {
        self.fills.push((column.to_owned(), vec![value].into()));
        self
    }

    fn check(&self, field: &Field) -> Result<()> {
        ensure!(field.depth == 1, InvalidArgument, "packing needs one ragged level, not {}", field.depth);
        ensure!(field.item_bytes() > 0, InvalidArgument, "packing needs items of at least one byte");
        ensure!(
            !field.is_nullable(1),
            InvalidArgument,
            "items may be missing, and once packed they would look like zeros; give them values first"
        );
        ensure!(!["position_ids", "segment_ids"].contains(&field.name()), InvalidArgument, "packing adds this column");
        byte_len_of(field.dtype, &[&[1, self.len], field.item_shape()].concat()).map(drop)
    }
}

impl Dataset {
    /// Packs the lists of these columns, which are equally long in each row, into rows of one length.
    ///
    /// The result has those columns, and two of `i32`: `position_ids` counts from 0 in each document, and
    /// `segment_ids` numbers a row's documents from 1. Both are 0 in the padding. What runs on from the row before
    /// counts as a new document. This reads the offsets, and no values.
    ///
    /// ```
    /// use resview::dataset::{Overflow, PackOptions};
    /// # use resview::{Batch, Column, Dataset, Writer};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("train.resv");
    /// # let mut writer = Writer::create(&path)?;
    /// writer.write(&Batch::new([("tokens", Column::ragged(vec![7u16, 8, 9], vec![0, 2, 3])?)])?)?;
    /// writer.finish()?;
    ///
    /// let row = Dataset::open(&path)?.pack(["tokens"], &PackOptions::new(4, Overflow::Split))?.read(..)?;
    /// assert_eq!(&row.values::<u16>("tokens")?[..], [7, 8, 9, 0]);
    /// assert_eq!(&row.values::<i32>("segment_ids")?[..], [1, 1, 2, 0]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn pack(&self, columns: impl IntoIterator<Item = impl AsRef<str>>, options: &PackOptions) -> Result<Self> {
        self.check_not_mixture()?;
        self.select(columns)?.pack_all(options).in_file(self.path())
    }

    fn pack_all(&self, options: &PackOptions) -> Result<Self> {
        let PackOptions { len, overflow, .. } = *options;
        let fields = self.schema().fields();
        ensure!((1..=LONGEST_ROW).contains(&len), InvalidArgument, "a packed row has 1 to 2^30 items, not {len}");
        ensure!(!fields.is_empty(), InvalidArgument, "there are no columns to pack");
        fields.iter().try_for_each(|field| options.check(field).map_err(|error| error.in_column(field.name())))?;
        let mut fills = vec![None; fields.len()];
        for (name, value) in &options.fills {
            let position = self.schema().position(name)?;
            let fill = Cpu::new()
                .convert_array(value, fields[position].dtype, Scaling::NONE)
                .map_err(|error| Error::new(error.kind(), format!("cannot fill with that: {error}")).in_column(name))?;
            fills[position] = Some(fill.bytes().to_vec());
        }
        let rule = match overflow {
            Overflow::Split => "split",
            Overflow::Truncate => "truncate",
            Overflow::Drop => "drop",
            Overflow::Error => "error",
        };
        let recipe = Recipe::new("pack").number(len as u64).bytes(rule);
        let recipe = fills.iter().fold(recipe, |recipe, fill| recipe.bytes(fill.as_deref().unwrap_or_default()));
        let table = Packed::new(Arc::clone(self.table()), len, overflow, &fills, &self.progress())?;
        let bytes = table.sizes(&self.progress())?.weight;
        Self::derive(&[self], recipe, Arc::new(table), bytes, None)
    }
}
