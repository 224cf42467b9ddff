//! A loader's place in its data, and the bytes that store it.

use super::order::Shuffle;
use crate::Result;
use crate::error::{ensure, err};

const MAGIC: &[u8; 8] = b"RESVLOAD";
/// Covers both the layout of the bytes and the row order.
const VERSION: u16 = 1;
const STATE_BYTES: usize = 96;
const CHECKED_BYTES: usize = STATE_BYTES - 4;

pub(super) const MAX_LANES: u32 = 1 << 16;
pub(super) const MAX_CHUNK_BYTES: u64 = 1 << 40;

/// Everything that the rest of a run depends on: the data's identity, the row order, and a position in it.
///
/// It is the same on every rank after the same number of steps, so one rank saves it and any number restore it.
/// [`to_bytes`](Self::to_bytes) gives 96 bytes that every later release reads, and follows with the same rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub(super) dataset: [u8; 16],
    /// Rows, or token windows, in an epoch.
    pub(super) rows: u64,
    pub(super) windows: Option<WindowShape>,
    pub(super) shuffle: Shuffle,
    pub(super) seed: u64,
    pub(super) chunk_bytes: u64,
    pub(super) lanes: u32,
    pub(super) epoch: u64,
    pub(super) position: u64,
}

/// How a column is cut into token windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WindowShape {
    /// Its index in the schema.
    pub(super) column: u32,
    pub(super) len: u64,
    pub(super) stride: u64,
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

    /// The state as bytes for a checkpoint.
    pub fn to_bytes(&self) -> Vec<u8> {
        let windows = self.windows.unwrap_or(WindowShape { column: 0, len: 0, stride: 0 });
        let shuffle = match self.shuffle {
            Shuffle::None => 0,
            Shuffle::Full => 1,
            Shuffle::Window => 2,
        };
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend([shuffle, self.lanes.ilog2() as u8]);
        bytes.extend(windows.column.to_le_bytes());
        bytes.extend(self.dataset);
        let words = [self.rows, windows.len, windows.stride, self.seed, self.chunk_bytes, self.epoch, self.position];
        bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
        bytes.resize(CHECKED_BYTES, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Fails if the bytes are damaged or come from a later release.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let len = bytes.len();
        ensure!(MAGIC.starts_with(&bytes[..len.min(MAGIC.len())]), Malformed, "these bytes are not a loader state");
        if let Some(&[low, high]) = bytes.get(8..10) {
            let version = u16::from_le_bytes([low, high]);
            ensure!(version == VERSION, Unsupported, "loader state version {version}; this release reads {VERSION}");
        }
        ensure!(len >= STATE_BYTES, Truncated, "a loader state has {STATE_BYTES} bytes, not {len}");
        ensure!(len == STATE_BYTES, Malformed, "a loader state has {STATE_BYTES} bytes, not {len}");
        let (checked, checksum) = bytes.split_at(CHECKED_BYTES);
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
        ensure!(checked[88..] == [0; 4], Malformed, "the loader state's reserved bytes are not zero");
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
        Ok(Self { dataset, rows, windows, shuffle, seed, chunk_bytes, lanes: 1 << lane_bits, epoch, position })
    }
}
