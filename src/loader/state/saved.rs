//! The state that a loader saves.

use std::sync::Arc;

use super::mixed::{Mixed, next};
use crate::Result;
use crate::dataset::ContentId;
use crate::error::{ensure, err};
use crate::loader::order::{Shuffle, stretch_rows};

const MAGIC: &[u8; 8] = b"RESVLOAD";
/// A version covers both the layout of the bytes and the row order. The second adds grouping and mixtures.
const PLAIN_VERSION: u16 = 1;
const LAYERED_VERSION: u16 = 2;
/// Of a state of the first version, and the least of any.
const STATE_BYTES: usize = 96;
const COMMON_BYTES: usize = 88;
const MOST_LAYERED_ROWS: u64 = 1 << 48;

pub(in crate::loader) const MAX_LANES: u32 = 1 << 16;
pub(in crate::loader) const MAX_CHUNK_BYTES: u64 = 1 << 40;

/// Everything that the rest of a run depends on: the data's identity, the row order, and a position in it.
///
/// It is the same on every rank after the same number of steps, so one rank saves it and any number restore it.
/// [`to_bytes`](Self::to_bytes) gives bytes that every later release reads, and follows with the same rows. There
/// are 96, or more for a mixture or with grouping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub(in crate::loader) dataset: [u8; 16],
    /// Rows, or token windows, in an epoch.
    pub(in crate::loader) rows: u64,
    pub(in crate::loader) windows: Option<WindowShape>,
    pub(in crate::loader) shuffle: Shuffle,
    pub(in crate::loader) seed: u64,
    pub(in crate::loader) chunk_bytes: u64,
    pub(in crate::loader) lanes: u32,
    pub(in crate::loader) epoch: u64,
    pub(in crate::loader) position: u64,
    pub(in crate::loader) groups: Option<Groups>,
    pub(in crate::loader) mixture: Option<Arc<Mixed>>,
}

/// How rows are grouped by length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::loader) struct Groups {
    /// Its index in the schema.
    pub(in crate::loader) column: u32,
    /// The size of a global batch when the run began.
    pub(in crate::loader) batch_rows: u64,
}

/// How a column is cut into token windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::loader) struct WindowShape {
    /// Its index in the schema.
    pub(in crate::loader) column: u32,
    pub(in crate::loader) len: u64,
    pub(in crate::loader) stride: u64,
}

impl State {
    /// The epoch, counted from 0.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How many rows of the epoch all ranks together have been given, repeats aside.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether each position has the row of that number.
    pub(in crate::loader) fn is_in_stored_order(&self) -> bool {
        self.shuffle == Shuffle::None && !self.is_layered()
    }

    fn is_layered(&self) -> bool {
        self.groups.is_some() || self.mixture.is_some()
    }

    /// The positions of all epochs so far.
    fn turn(&self) -> u128 {
        u128::from(self.epoch) * u128::from(self.rows) + u128::from(self.position)
    }

    /// The state in which a loader that now has this one goes on from `saved`. Fails if that is for other data.
    pub(in crate::loader) fn following(&self, saved: &Self) -> Result<Self> {
        let are_mixtures = self.mixture.is_some() && saved.mixture.is_some();
        ensure!(
            are_mixtures || self.dataset == saved.dataset,
            Changed,
            "the loader state belongs to the dataset with content id {}, and this one has {}",
            ContentId(saved.dataset),
            ContentId(self.dataset)
        );
        let form = |state: &Self| (state.windows, state.groups.map(|groups| groups.column), state.mixture.is_some());
        ensure!(
            form(self) == form(saved) && (are_mixtures || self.rows == saved.rows),
            Changed,
            "the loader state is for {}, and this loader has {}",
            saved.describe(),
            self.describe()
        );
        let position = saved.position.min(self.rows);
        let mut state = Self { dataset: self.dataset, rows: self.rows, position, ..saved.clone() };
        if let (Some(own), Some(theirs)) = (&self.mixture, &saved.mixture) {
            state.mixture = Some(Arc::new(own.following(state.turn(), theirs, saved.turn())?));
        }
        if let Some(groups) = saved.groups.filter(|_| (state.rows, &state.mixture) != (saved.rows, &saved.mixture)) {
            // Within a stretch the rows do not come by turns, so no count says which a source has given.
            let stretch = stretch_rows(groups.batch_rows);
            let is_between = |state: &Self| state.position.is_multiple_of(stretch) || state.position == state.rows;
            ensure!(
                is_between(saved) && is_between(&state),
                Changed,
                "a mixture that is grouped by length can change its sources, weights or length only at the start of an \
                 epoch or after a multiple of {} steps of it; go on with the old mixture until then",
                stretch / groups.batch_rows
            );
        }
        Ok(state)
    }

    fn describe(&self) -> String {
        match (self.windows, self.groups) {
            (Some(WindowShape { column, len, stride }), _) => {
                format!("{} token windows of length {len} and stride {stride} over column number {column}", self.rows)
            }
            (_, Some(Groups { column, .. })) => {
                format!("{} rows, grouped by the length of column number {column}", self.rows)
            }
            _ => format!("{} rows", self.rows),
        }
    }

    /// The state as bytes for a checkpoint.
    pub fn to_bytes(&self) -> Vec<u8> {
        let windows = self.windows.unwrap_or(WindowShape { column: 0, len: 0, stride: 0 });
        let shuffle = match self.shuffle {
            Shuffle::None => 0,
            Shuffle::Full => 1,
            Shuffle::Window => 2,
        };
        let mut bytes = MAGIC.to_vec();
        bytes.extend(if self.is_layered() { LAYERED_VERSION } else { PLAIN_VERSION }.to_le_bytes());
        bytes.extend([shuffle, self.lanes.ilog2() as u8]);
        bytes.extend(windows.column.to_le_bytes());
        bytes.extend(self.dataset);
        let words = [self.rows, windows.len, windows.stride, self.seed, self.chunk_bytes, self.epoch, self.position];
        bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
        let groups = self.groups.unwrap_or(Groups { column: 0, batch_rows: 0 });
        bytes.extend(groups.column.to_le_bytes());
        if self.is_layered() {
            bytes.extend(groups.batch_rows.to_le_bytes());
        }
        self.mixture.iter().for_each(|mixture| mixture.write(&mut bytes));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Fails if the bytes are damaged or come from a later release.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let len = bytes.len();
        ensure!(MAGIC.starts_with(&bytes[..len.min(MAGIC.len())]), Malformed, "these bytes are not a loader state");
        let version = bytes.get(8..10).map_or(PLAIN_VERSION, bytemuck::pod_read_unaligned);
        ensure!(
            (PLAIN_VERSION..=LAYERED_VERSION).contains(&version),
            Unsupported,
            "loader state version {version}; this release reads {PLAIN_VERSION} and {LAYERED_VERSION}"
        );
        let is_layered = version == LAYERED_VERSION;
        ensure!(len >= STATE_BYTES, Truncated, "a loader state has {STATE_BYTES} bytes, not {len}");
        ensure!(len == STATE_BYTES || is_layered, Malformed, "a loader state has {STATE_BYTES} bytes, not {len}");
        let (checked, checksum) = bytes.split_at(len - size_of::<u32>());
        ensure!(crc32fast::hash(checked).to_le_bytes() == checksum, Checksum, "the loader state is damaged");

        let shuffle = match bytes[10] {
            0 => Shuffle::None,
            1 => Shuffle::Full,
            2 => Shuffle::Window,
            kind => return Err(err!(Malformed, "the loader state has the unknown shuffle kind {kind}")),
        };
        let lane_bits = u32::from(bytes[11]);
        ensure!(lane_bits <= MAX_LANES.ilog2(), Malformed, "the loader state has 2^{lane_bits} lanes");
        let column = bytemuck::pod_read_unaligned(&bytes[12..16]);
        let dataset = bytemuck::pod_read_unaligned(&bytes[16..32]);
        let [rows, len, stride, seed, chunk_bytes, epoch, position]: [u64; 7] =
            bytemuck::pod_read_unaligned(&bytes[32..88]);
        let mut rest = &checked[COMMON_BYTES..];
        let groups = Groups { column: next(&mut rest)?, batch_rows: if is_layered { next(&mut rest)? } else { 0 } };
        ensure!(
            groups.column == 0 || groups.batch_rows > 0,
            Malformed,
            "the loader state's reserved bytes are not zero"
        );
        ensure!(
            !is_layered || rows.max(groups.batch_rows) <= MOST_LAYERED_ROWS,
            Malformed,
            "the loader state has an epoch or a batch of more than 2^48 rows"
        );
        let groups = (groups.batch_rows > 0).then_some(groups);
        let mixture = (!rest.is_empty()).then(|| Mixed::read(rest, MAX_LANES).map(Arc::new)).transpose()?;
        ensure!(
            is_layered == (groups.is_some() || mixture.is_some()),
            Malformed,
            "the loader state lacks its last fields"
        );
        let windows = ((column, len, stride) != (0, 0, 0)).then_some(WindowShape { column, len, stride });
        ensure!(
            windows.is_none() || (len > 0 && stride > 0),
            Malformed,
            "the loader state has token windows of length {len} and stride {stride}"
        );
        ensure!(
            (1..=MAX_CHUNK_BYTES).contains(&chunk_bytes),
            Malformed,
            "the loader state has chunks of {chunk_bytes} bytes"
        );
        ensure!(position <= rows, Malformed, "the loader state is at position {position} of {rows} rows");
        Ok(Self {
            dataset,
            rows,
            windows,
            shuffle,
            seed,
            chunk_bytes,
            lanes: 1 << lane_bits,
            epoch,
            position,
            groups,
            mixture,
        })
    }
}
