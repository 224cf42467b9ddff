//! The places of a mixture's sources.

use std::collections::{HashMap, HashSet};

use bytemuck::Pod;

use crate::Result;
use crate::dataset::ContentId;
use crate::error::{ensure, err};
use crate::interleave::Interleave;

/// Far beyond any run, and small enough that no sum of a few overflows.
const LARGEST_OFFSET: u128 = 1 << 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::loader) struct Mixed {
    /// The mixture's own, and then those that it had once, which have no weight.
    pub(in crate::loader) sources: Vec<MixedSource>,
    pub(in crate::loader) present: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::loader) struct MixedSource {
    pub(in crate::loader) name: String,
    pub(in crate::loader) id: [u8; 16],
    pub(in crate::loader) weight: u64,
    pub(in crate::loader) lanes: u32,
    /// The rows that it has given, less the turns that these weights would have given it since the start.
    pub(in crate::loader) offset: i128,
}

impl Mixed {
    pub(in crate::loader) fn turns(&self) -> Interleave {
        Interleave::new(self.sources[..self.present].iter().map(|source| source.weight))
    }

    /// These sources and weights, such that after `turn` turns each is where `saved` has it after `saved_turn`.
    pub(super) fn following(&self, turn: u128, saved: &Self, saved_turn: u128) -> Result<Self> {
        let saved_turns = saved.turns();
        let given = |number: usize| {
            let turns = if number < saved.present { saved_turns.count(number, saved_turn) } else { 0 };
            saved.sources[number].offset + turns as i128
        };
        let mut unused: HashMap<&str, usize> =
            saved.sources.iter().map(|source| source.name.as_str()).zip(0..).collect();
        let turns = self.turns();
        let mut sources = self.sources[..self.present].to_vec();
        for (number, source) in sources.iter_mut().enumerate() {
            source.offset = -(turns.count(number, turn) as i128);
            let Some(number) = unused.remove(source.name.as_str()) else { continue };
            ensure!(
                saved.sources[number].id == source.id,
                Changed,
                "the loader state has the source {:?} with id {}, and here it has {}; to start it afresh, rename it",
                source.name,
                ContentId(saved.sources[number].id),
                ContentId(source.id)
            );
            source.offset += given(number);
            source.lanes = saved.sources[number].lanes;
        }
        ensure!(unused.len() < saved.sources.len(), Changed, "the loader state has none of this mixture's sources");
        let gone = saved.sources.iter().enumerate().filter(|(_, source)| unused.contains_key(source.name.as_str()));
        sources.extend(gone.map(|(number, source)| MixedSource { weight: 0, offset: given(number), ..source.clone() }));
        Ok(Self { sources, present: self.present })
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend((self.present as u64).to_le_bytes());
        for source in &self.sources {
            bytes.extend(source.id);
            bytes.extend(source.offset.to_le_bytes());
            bytes.extend(source.weight.to_le_bytes());
            bytes.push(source.lanes.ilog2() as u8);
            bytes.extend((source.name.len() as u16).to_le_bytes());
            bytes.extend(source.name.as_bytes());
        }
    }

    pub(super) fn read(mut bytes: &[u8], most_lanes: u32) -> Result<Self> {
        let present = next::<u64>(&mut bytes)? as usize;
        let mut sources = Vec::new();
        let mut names = HashSet::new();
        let mut weights = 0;
        while !bytes.is_empty() {
            let id = next(&mut bytes)?;
            let offset: i128 = next(&mut bytes)?;
            let weight: u64 = next(&mut bytes)?;
            let lane_bits = u32::from(next::<u8>(&mut bytes)?);
            let name_len = next::<u16>(&mut bytes)?;
            let name = bytes.split_off(..usize::from(name_len)).and_then(|name| str::from_utf8(name).ok());
            let name = name.ok_or_else(|| err!(Malformed, "the loader state has a source with a broken name"))?;
            weights += u128::from(weight);
            ensure!(
                names.insert(name)
                    && lane_bits <= most_lanes.ilog2()
                    && offset.unsigned_abs() <= LARGEST_OFFSET
                    && weights <= u64::MAX.into(),
                Malformed,
                "the loader state's source {name:?} breaks the rules of its format"
            );
            sources.push(MixedSource { name: name.to_owned(), id, weight, lanes: 1 << lane_bits, offset });
        }
        ensure!((1..=sources.len()).contains(&present), Malformed, "the loader state lacks some of its sources");
        Ok(Self { sources, present })
    }
}

pub(super) fn next<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    let field = bytes.split_off(..size_of::<T>()).ok_or_else(|| err!(Truncated, "the loader state ends too soon"))?;
    Ok(bytemuck::pod_read_unaligned(field))
}
