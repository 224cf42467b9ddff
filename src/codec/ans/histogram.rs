//! Counting the bytes of a plane, and what follows from the counts.

use super::model::Plane;
use super::rans::{STREAM_HEAD_BYTES, Starts, TOTAL};

/// A raw plane is several times faster to read, so coding must make a plane at most this much of its size.
const WORTH_CODING: f64 = 0.98;

pub(super) struct Histogram(pub(super) [u32; 256]);

/// The stripe that a histogram stands for, which may have counted only a sample of it.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub(super) elements: usize,
    pub(super) frames: usize,
}

impl Histogram {
    pub(super) fn of(bytes: &[u8]) -> Self {
        // Equal neighbours count in different tables, so that they do not wait for each other.
        let mut tables = [[0u32; 256]; 4];
        let (fours, rest) = bytes.as_chunks::<4>();
        for four in fours {
            tables.iter_mut().zip(four).for_each(|(table, &byte)| table[usize::from(byte)] += 1);
        }
        rest.iter().for_each(|&byte| tables[0][usize::from(byte)] += 1);
        Self(std::array::from_fn(|byte| tables.iter().map(|table| table[byte]).sum()))
    }

    fn used(&self) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().enumerate().filter(|(_, count)| **count > 0).map(|(byte, &count)| (byte, f64::from(count)))
    }

    fn total(&self) -> f64 {
        self.0.iter().sum::<u32>().into()
    }

    /// About what the plane takes if it is coded, with its frequencies; `None` if it had better be raw.
    fn coded_bytes(&self, scale: Scale) -> Option<f64> {
        let total = self.total();
        let bits: f64 = self.used().map(|(_, count)| count * log2(total / count)).sum();
        let elements = scale.elements as f64;
        let bytes = bits / total * elements / 8.0 + (self.used().count() + scale.frames * STREAM_HEAD_BYTES) as f64;
        (bytes <= WORTH_CODING * elements).then_some(bytes)
    }

    /// About what the plane takes.
    pub(super) fn stored_bytes(&self, scale: Scale) -> f64 {
        if self.used().count() == 1 { 0.0 } else { self.coded_bytes(scale).unwrap_or(scale.elements as f64) }
    }

    /// For a plane of two or more values, all of it counted.
    pub(super) fn plane(&self, scale: Scale) -> Plane {
        self.coded_bytes(scale).map_or(Plane::Raw, |_| Plane::Coded(self.starts()))
    }

    /// Shares out the slots, at least one for each byte that occurs.
    fn starts(&self) -> Box<Starts> {
        let slots_per_count = f64::from(TOTAL) / self.total();
        let mut shares: Vec<Share> =
            self.used().map(|(byte, count)| Share::new(byte, count, slots_per_count)).collect();
        let given: u16 = shares.iter().map(|share| share.slots).sum();
        // Rounding leaves a few too many or too few. Each goes where it changes the size most for the better.
        for _ in given..TOTAL {
            let best = shares.iter_mut().max_by(|a, b| a.worth(0.5).total_cmp(&b.worth(0.5)));
            best.expect("some byte occurs").slots += 1;
        }
        for _ in TOTAL..given {
            let spare = shares.iter_mut().filter(|share| share.slots > 1);
            spare.min_by(|a, b| a.worth(-0.5).total_cmp(&b.worth(-0.5))).expect("slots outnumber bytes").slots -= 1;
        }
        let mut starts = Box::new([0; 257]);
        shares.iter().for_each(|share| starts[share.byte + 1] = share.slots);
        (1..starts.len()).for_each(|byte| starts[byte] += starts[byte - 1]);
        starts
    }
}

struct Share {
    byte: usize,
    count: f64,
    slots: u16,
}

impl Share {
    fn new(byte: usize, count: f64, slots_per_count: f64) -> Self {
        Self { byte, count, slots: ((count * slots_per_count + 0.5) as u16).max(1) }
    }

    /// What a slot saves, up to a constant, at this distance from the present number.
    fn worth(&self, distance: f64) -> f64 {
        self.count / (f64::from(self.slots) + distance)
    }
}

/// For values from 1 on. The system's logarithm differs between platforms, and equal input must give equal files.
fn log2(value: f64) -> f64 {
    let whole = (value as u64).ilog2();
    let rest = value / (1u64 << whole) as f64;
    // The series of the inverse hyperbolic tangent.
    let t = (rest - 1.0) / (rest + 1.0);
    let square = t * t;
    f64::from(whole) + 2.0 * std::f64::consts::LOG2_E * t * (1.0 + square * (1.0 / 3.0 + square * (0.2 + square / 7.0)))
}
