//! Splitting a dataset's rows into parts.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use crate::batch::integers::widened;
use crate::compute::{Compute, Cpu, Scaling};
use crate::dataset::Dataset;
use crate::error::{InFile, ensure};
use crate::interleave::Interleave;
use crate::permutation::{Permutation, derive_key};
use crate::table::derived::{Chosen, RowSet, Sides};
use crate::{Column, DType, Result};

const MOST_PARTS: usize = 1 << 10;
/// Fractions that add up to 1 within this are taken to cover all the rows.
const ROUNDING: f64 = 1e-9;
/// Keeps a split unrelated to a loader's order under the same seed.
const SPLIT_LABEL: u64 = u64::MAX;
const ROWS_PER_LOOK: u64 = 1 << 16;

/// How to [split](Dataset::split) a dataset. Rows that the sizes leave over are in no part.
#[derive(Clone, Debug)]
pub struct SplitOptions {
    sizes: PartSizes,
    seed: u64,
    shuffle: bool,
    stratify: Option<String>,
    by: Option<String>,
}

#[derive(Clone, Debug)]
enum PartSizes {
    Fractions(Vec<f64>),
    Counts(Vec<u64>),
}

impl SplitOptions {
    /// A part for each fraction of the rows.
    pub fn fractions(fractions: impl IntoIterator<Item = f64>) -> Self {
        Self::of(PartSizes::Fractions(fractions.into_iter().collect()))
    }

    /// A part for each number of rows.
    pub fn counts(counts: impl IntoIterator<Item = u64>) -> Self {
        Self::of(PartSizes::Counts(counts.into_iter().collect()))
    }

    fn of(sizes: PartSizes) -> Self {
        Self { sizes, seed: 0, shuffle: true, stratify: None, by: None }
    }

    /// Default: 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether rows go to the parts at random. If not, the parts are runs, one after another. Default: `true`.
    #[must_use]
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Gives each part its share of the rows of each value in this column.
    #[must_use]
    pub fn stratify(self, column: &str) -> Self {
        Self { stratify: Some(column.to_owned()), ..self }
    }

    /// Lets a hash of each row's value in this column choose its part, so that equal values stay together and an
    /// append moves no row. The sizes must be fractions, and are met only on average.
    #[must_use]
    pub fn by(self, column: &str) -> Self {
        Self { by: Some(column.to_owned()), ..self }
    }

    /// Where each part ends among `rows` rows.
    fn ends(&self, rows: u64) -> Result<Vec<u64>> {
        let mut ends = Vec::new();
        match &self.sizes {
            PartSizes::Fractions(fractions) => {
                let mut sum = 0.0;
                for fraction in fractions {
                    ensure!((0.0..=1.0).contains(fraction), InvalidArgument, "{fraction} is no fraction from 0 to 1");
                    sum += fraction;
                    ends.push(if sum >= 1.0 - ROUNDING { rows } else { (sum * rows as f64).round() as u64 });
                }
                ensure!(sum <= 1.0 + ROUNDING, InvalidArgument, "the fractions {fractions:?} add up to more than 1");
            }
            PartSizes::Counts(counts) => {
                ensure!(self.by.is_none(), InvalidArgument, "a split by a column takes fractions, not numbers of rows");
                let mut sum = 0u64;
                for &count in counts {
                    sum = sum.saturating_add(count);
                    ends.push(sum);
                }
                ensure!(sum <= rows, InvalidArgument, "the counts {counts:?} add up to more than the {rows} rows");
            }
        }
        let parts = ends.len();
        ensure!((1..=MOST_PARTS).contains(&parts), InvalidArgument, "a split has 1 to {MOST_PARTS} parts, not {parts}");
        Ok(ends)
    }

    fn check(&self) -> Result<()> {
        let columns = self.stratify.iter().chain(&self.by).count();
        ensure!(columns < 2, InvalidArgument, "a split is stratified or by a column, not both");
        ensure!(
            self.shuffle || columns == 0,
            InvalidArgument,
            "a split into runs is neither stratified nor by a column"
        );
        Ok(())
    }
}

impl Dataset {
    /// Parts that share no row, each in stored order. The same options give the same parts in every release.
    ///
    /// Two parts hold a bit a row between them, and up to four hold two.
    ///
    /// ```
    /// use resview::dataset::SplitOptions;
    /// # use resview::{Batch, Column, Dataset, Writer};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("all.resv");
    /// # let mut writer = Writer::create(&path)?;
    /// # writer.write(&Batch::new([("id", Column::from(Vec::from_iter(0..1000u32)))])?)?;
    /// # writer.finish()?;
    ///
    /// let parts = Dataset::open(&path)?.split(&SplitOptions::fractions([0.9, 0.1]).seed(7))?;
    /// assert_eq!((parts[0].rows(), parts[1].rows()), (900, 100));
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn split(&self, options: &SplitOptions) -> Result<Vec<Self>> {
        self.check_not_mixture()?;
        // A hash picks one of 2^53 values, all of which a float holds.
        let range = if options.by.is_some() { 1 << f64::MANTISSA_DIGITS } else { self.rows() };
        let ends = options.check().and_then(|()| options.ends(range)).in_file(self.path())?;
        if !options.shuffle {
            let starts = [0].into_iter().chain(ends.iter().copied());
            return starts.zip(&ends).map(|(start, &end)| self.slice(start..end)).collect();
        }
        let key = derive_key(options.seed, SPLIT_LABEL);
        let side_of = |draw: u64| ends.partition_point(|&end| end <= draw);
        let mut sides = Sides::new(self.rows(), ends.len() + usize::from(ends[ends.len() - 1] < range))?;
        if let Some(column) = &options.by {
            let draw = |hash| derive_key(key, hash) >> (u64::BITS - f64::MANTISSA_DIGITS);
            self.for_each_hash(column, |row, hash| sides.set(row, side_of(draw(hash))))?;
        } else if let Some(column) = &options.stratify {
            self.stratify(column, &ends, key, &mut sides)?;
        } else {
            let permutation = Permutation::new(range, key);
            let progress = self.progress();
            for first in (0..range).step_by(ROWS_PER_LOOK as usize) {
                progress.advance(0)?;
                (first..range.min(first + ROWS_PER_LOOK)).for_each(|row| sides.set(row, side_of(permutation.at(row))));
            }
        }
        let sides = Arc::new(sides);
        (0..ends.len()).map(|side| self.choose(Chosen::Set(RowSet::new(Arc::clone(&sides), side)))).collect()
    }

    /// Lays the strata end to end, each shuffled, and deals that sequence out to the parts by their sizes.
    fn stratify(&self, column: &str, ends: &[u64], key: u64, sides: &mut Sides) -> Result<()> {
        #[derive(Default)]
        struct Stratum {
            rows: u64,
            start: u64,
            placed: u64,
        }

        let mut numbers: HashMap<u64, usize> = HashMap::new();
        let mut strata: Vec<Stratum> = Vec::new();
        self.for_each_hash(column, |_, hash| {
            let number = *numbers.entry(hash).or_insert(strata.len());
            if number == strata.len() {
                strata.push(Stratum::default());
            }
            strata[number].rows += 1;
        })?;
        (1..strata.len()).for_each(|number| strata[number].start = strata[number - 1].start + strata[number - 1].rows);
        let bounds = [&[0], ends, &[self.rows()]].concat();
        let dealer = Interleave::new(bounds.windows(2).map(|pair| pair[1] - pair[0]));
        self.for_each_hash(column, |row, hash| {
            // Without checksums, a file that has changed since the first pass may have other values.
            let stratum = numbers.get(&hash).map(|&number| &mut strata[number]);
            let Some(stratum) = stratum.filter(|stratum| stratum.placed < stratum.rows) else { return };
            let index = Permutation::new(stratum.rows, derive_key(key, hash)).at(stratum.placed);
            let position = u128::from(stratum.start + index);
            stratum.placed += 1;
            dealer.for_each(position..position + 1, &mut |side, _| sides.set(row, side));
        })
    }

    /// Visits each row's number and a hash of its value in a column.
    fn for_each_hash(&self, name: &str, mut visit: impl FnMut(u64, u64)) -> Result<()> {
        self.select([name])?.for_each_page(|first, page| {
            let column = page.column(name)?;
            let keys = Keys::of(column)?;
            for row in 0..page.rows() {
                let mut hasher = Xxh3Default::new();
                let items = (0..column.depth()).fold(row..row + 1, |items, level| column.items_under(level, items));
                if column.is_valid(row) {
                    items.for_each(|item| keys.write(column, item, &mut hasher));
                }
                visit(first + row as u64, hasher.digest());
            }
            Ok(())
        })
    }
}

/// A column's items in a form that stays the same when an append gives it a wider type or more categories.
enum Keys {
    /// Eight bytes for each number.
    Numbers(Vec<u64>),
    Names(Vec<i64>),
    Bytes,
}

impl Keys {
    fn of(column: &Column) -> Result<Self> {
        use DType::*;
        let values = column.values();
        if column.logical_type().categories().is_some() && column.item_shape().is_empty() {
            return Ok(Self::Names(widened(values)?.to_vec()));
        }
        Ok(match values.dtype() {
            _ if column.depth() > 0 || !column.item_shape().is_empty() => Self::Bytes,
            U8 | U16 | U32 | I8 | I16 | I32 => {
                Self::Numbers(widened(values)?.iter().map(|&value| value as u64).collect())
            }
            F16 | BF16 | F32 | F64 => {
                let floats = Cpu::new().threads(1).convert_array(values, F64, Scaling::NONE)?.view::<f64>()?;
                let key = |&value: &f64| match value as i64 {
                    whole if whole as f64 == value => whole as u64,
                    _ if value.is_nan() => 0x7ff8 << 48,
                    _ => value.to_bits(),
                };
                Self::Numbers(floats.iter().map(key).collect())
            }
            _ => Self::Bytes,
        })
    }

    fn write(&self, column: &Column, item: usize, hasher: &mut Xxh3Default) {
        match self {
            Self::Numbers(numbers) => hasher.update(&numbers[item].to_le_bytes()),
            Self::Names(codes) => {
                let name = column.logical_type().categories().and_then(|names| names.name(codes[item] as usize));
                hasher.update(name.unwrap_or_default().as_bytes());
            }
            Self::Bytes => {
                let size = column.values().row_bytes();
                hasher.update(&column.values().bytes()[item * size..(item + 1) * size]);
            }
        }
    }
}
