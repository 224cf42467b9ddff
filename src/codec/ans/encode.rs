//! Choosing a stripe's transform, and encoding its frames.

use std::borrow::Cow;

use super::dictionary::Dictionary;
use super::histogram::{Histogram, Scale};
use super::model::{Model, Plane, Transform};
use super::rans::{self, Steps};
use crate::codec::planes::split;
use crate::codec::word::{Word, by_width};

/// Transforms are tried on runs of this many elements, spread evenly: one run in 16, within these bounds.
const RUN_ELEMENTS: usize = 128;
const RUNS_PER_SAMPLED: usize = 16;
const FEWEST_RUNS: usize = 16;
const MOST_RUNS: usize = 128;

/// Differences and ranks are slower to decode, so their size counts this many times.
const HANDICAP: f64 = 1.03;

/// A dictionary is tried only while each entry has this many elements on average.
const ELEMENTS_PER_ENTRY: usize = 4;

/// A stripe as planes of symbols, with their model.
pub(in crate::codec) struct Encoder {
    model: Model,
    /// For each plane, its bytes unless it is constant, and its steps if it is coded.
    planes: Vec<(Vec<u8>, Option<Box<Steps>>)>,
}

impl Encoder {
    pub(in crate::codec) fn new(stripe: &[u8], width: usize) -> Self {
        by_width!(width, plan(stripe))
    }

    fn over<S: Word>(symbols: &[S], width: usize, transform: Transform, scale: Scale) -> Self {
        let mut kinds = Vec::new();
        let mut planes = Vec::new();
        for (number, bytes) in varying_planes(symbols).enumerate() {
            let kind = match &bytes {
                Some(bytes) => Histogram::of(bytes).plane(scale),
                None => Plane::Constant(symbols[0].into().to_le_bytes()[number]),
            };
            let steps = if let Plane::Coded(starts) = &kind { Some(rans::steps_for(starts)) } else { None };
            kinds.push(kind);
            planes.push((bytes.unwrap_or_default(), steps));
        }
        Self { model: Model::new(width, transform, kinds), planes }
    }

    pub(in crate::codec) fn model(&self) -> &Model {
        &self.model
    }

    pub(in crate::codec) fn frame_bytes(&self) -> usize {
        frame_elements(self.model.width) * self.model.width
    }

    /// Appends the frame whose bytes start at `start` in the stripe.
    pub(in crate::codec) fn encode_frame(&self, start: usize, frame: &[u8], out: &mut Vec<u8>) {
        let width = self.model.width;
        if self.model.transform == Transform::Differences {
            out.extend_from_slice(&frame[..width]);
            out.resize(out.len() + size_of::<u64>() - width, 0);
        }
        for (bytes, steps) in self.planes.iter().filter(|(bytes, _)| !bytes.is_empty()) {
            let bytes = &bytes[start / width..][..frame.len() / width];
            match steps {
                Some(steps) => rans::encode(steps, bytes, out),
                None => {
                    out.extend_from_slice(bytes);
                    out.resize(out.len() + bytes.len() % 2, 0);
                }
            }
        }
    }
}

/// A coded plane's states cost about 100 bytes a frame, and one row costs half a frame of each plane.
fn frame_elements(width: usize) -> usize {
    if width <= 2 { 16 << 10 } else { 8 << 10 }
}

fn plan<T: Word>(stripe: &[u8]) -> Encoder {
    let elements = stripe.len() / T::BYTES;
    let scale = Scale { elements, frames: elements.div_ceil(frame_elements(T::BYTES)) };
    let sample = sample_of(stripe, T::BYTES);
    let size_with = |transform| {
        let symbols = symbols::<T>(&sample, transform, RUN_ELEMENTS);
        let bytes: f64 =
            varying_planes(&symbols).flatten().map(|plane| Histogram::of(&plane).stored_bytes(scale)).sum();
        let bases = (scale.frames * size_of::<u64>()) as f64;
        (transform, if transform == Transform::Differences { (bytes + bases) * HANDICAP } else { bytes })
    };
    // A byte is as predictable rotated or ranked as it is plain.
    let tried = [Transform::Planes, Transform::Differences, Transform::RotatedSign];
    let sizes = tried.into_iter().take(if T::BYTES == 1 { 2 } else { 3 }).map(size_with);
    let (transform, size) = sizes.min_by(|a, b| a.1.total_cmp(&b.1)).expect("some transform is tried");

    // A sample flatters a dictionary, so one that loses there need not be made.
    let smaller = |bytes: &[u8], most| {
        Dictionary::of::<T>(bytes, most).filter(|dictionary| dictionary.stored_bytes(scale) * HANDICAP < size)
    };
    if T::BYTES > 1
        && smaller(&sample, sample.len() / T::BYTES).is_some()
        && let Some(dictionary) = smaller(stripe, elements / ELEMENTS_PER_ENTRY)
    {
        let entry_bytes = dictionary.entry_bytes();
        let entries = dictionary.bytes();
        let Encoder { model, planes } = Encoder::over(&dictionary.into_ranks(), T::BYTES, Transform::Ranks, scale);
        return Encoder { model: model.with_dictionary(entry_bytes, &entries), planes };
    }
    Encoder::over(&symbols::<T>(stripe, transform, frame_elements(T::BYTES)), T::BYTES, transform, scale)
}

fn sample_of(stripe: &[u8], width: usize) -> Cow<'_, [u8]> {
    let runs = stripe.chunks(RUN_ELEMENTS * width);
    let wanted = (runs.len() / RUNS_PER_SAMPLED).clamp(FEWEST_RUNS, MOST_RUNS);
    match runs.len() / wanted {
        0 | 1 => Cow::Borrowed(stripe),
        // An odd step does not keep to the same part of rows whose size is a power of two.
        step => Cow::Owned(runs.step_by(step | 1).collect::<Vec<_>>().concat()),
    }
}

/// Differences start again after every `run` elements.
fn symbols<T: Word>(bytes: &[u8], transform: Transform, run: usize) -> Cow<'_, [T]> {
    fn elements<T: Word>(bytes: &[u8]) -> impl Iterator<Item = T> {
        bytes.chunks_exact(T::BYTES).map(T::load)
    }
    match transform {
        Transform::RotatedSign => elements::<T>(bytes).map(|element| element << 1 | element >> T::TOP_BIT).collect(),
        Transform::Differences => {
            let mut symbols = Vec::with_capacity(bytes.len() / T::BYTES);
            for run in bytes.chunks(run * T::BYTES) {
                symbols.push(T::zeroed());
                let pairs = elements::<T>(&run[T::BYTES..]).zip(elements::<T>(run));
                symbols.extend(pairs.map(|(element, before)| element.minus(before).zigzag()));
            }
            Cow::Owned(symbols)
        }
        _ => bytemuck::try_cast_slice(bytes).map_or_else(|_| elements::<T>(bytes).collect(), Cow::Borrowed),
    }
}

/// Each plane, or `None` for one that is constant.
fn varying_planes<S: Word>(symbols: &[S]) -> impl Iterator<Item = Option<Vec<u8>>> {
    let varying: u64 = symbols.iter().fold(S::zeroed(), |bits, &symbol| bits | symbol ^ symbols[0]).into();
    (0..S::BYTES).map(move |plane| {
        (varying.to_le_bytes()[plane] != 0).then(|| {
            let mut bytes = Vec::new();
            split(symbols.iter().copied(), plane, &mut bytes);
            bytes
        })
    })
}
