//! Frames of the codec `ans`, listed for one launch of `kernels/ans.cu`.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};

use super::context::{Context, Kernel, Module, Report};
use crate::codec::Head;
use crate::codec::ans::{Model, Plane};
use crate::cuda::{DeviceSliceMut, Stream};
use crate::{RefResourceViewMut, Result};

/// `WARPS` in `kernels/common.cuh`: the kernel gives a warp to each frame.
const FRAMES_PER_TASK: usize = 8;

/// `Task` in `kernels/ans.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Task {
    frames: u64,
    out: u64,
    model: u64,
    frame_elements: u32,
    elements: u32,
    first_wanted: u32,
    end_wanted: u32,
    ends: [u32; FRAMES_PER_TASK],
}

/// `Model` in `kernels/ans.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ModelHead {
    constant: [u8; 8],
    kinds: [u8; 8],
    width: u8,
    transform: u8,
    entry_bytes: u8,
    unused: u8,
    entries: u32,
}

impl ModelHead {
    fn of(model: &Model) -> Self {
        let mut head = Self {
            width: model.width as u8,
            transform: model.transform as u8,
            entry_bytes: model.entry_bytes as u8,
            entries: model.entries() as u32,
            ..Self::zeroed()
        };
        for (number, plane) in model.planes.iter().enumerate() {
            match plane {
                Plane::Constant(value) => head.constant[number] = *value,
                Plane::Raw => head.kinds[number] = 1,
                Plane::Coded(_) => head.kinds[number] = 2,
            }
        }
        head
    }
}

/// What follows a [`ModelHead`].
fn tables_of(model: &Model) -> impl Iterator<Item = &[u8]> {
    let starts = model.planes.iter().filter_map(|plane| match plane {
        Plane::Coded(starts) => Some(cast_slice(&starts[..256])),
        _ => None,
    });
    starts.chain([model.dictionary()])
}

/// Some decoded bytes of a stripe, at least one.
#[derive(Clone)]
pub(crate) struct Wanted<'a> {
    pub(crate) head: &'a Head,
    pub(crate) bytes: Range<usize>,
}

impl Wanted<'_> {
    /// Whether the kernel can decode them to this address. It knows one codec, and stores whole, aligned elements.
    pub(crate) fn suits_kernel(&self, to: u64) -> bool {
        let is_whole = (self.bytes.start | self.bytes.end | to as usize).is_multiple_of(self.head.width());
        is_whole && self.head.ans_model().is_some()
    }

    /// Where their frames lie in the stripe.
    pub(crate) fn stored(&self) -> Range<usize> {
        self.head.stored(self.head.frames_of(&self.bytes))
    }
}

#[derive(Default)]
pub(super) struct FrameList {
    /// Their models count from the first model.
    tasks: Vec<Task>,
    /// Each with its start.
    models: Vec<(usize, Arc<Model>)>,
    model_bytes: usize,
}

impl FrameList {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.tasks.clear();
        self.models.clear();
        self.model_bytes = 0;
    }

    /// Adds ranges of one stripe. Each comes with the address of its [stored](Wanted::stored) frames, and its target.
    pub(super) fn add(&mut self, head: &Head, ranges: impl IntoIterator<Item = (Range<usize>, u64, u64)>) {
        let model = head.ans_model().expect("the kernel suits the codec");
        // A sparse choice of rows comes as many calls for one stripe, whose dictionary may outweigh them.
        if self.models.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, model)) {
            self.models.push((self.model_bytes, Arc::clone(model)));
            let bytes = size_of::<ModelHead>() + tables_of(model).map(<[u8]>::len).sum::<usize>();
            self.model_bytes += bytes.next_multiple_of(size_of::<u64>());
        }
        let model = self.models[self.models.len() - 1].0 as u64;
        ranges.into_iter().for_each(|(bytes, from, to)| self.add_tasks(&Wanted { head, bytes }, model, from, to));
    }

    fn add_tasks(&mut self, wanted: &Wanted<'_>, model: u64, from: u64, to: u64) {
        assert!(wanted.suits_kernel(to) && from.is_multiple_of(2), "the kernel would meet a misaligned address");
        let Wanted { head, bytes } = wanted;
        let all = head.frames_of(bytes);
        let origin = wanted.stored().start;
        let elements = |bytes: usize| (bytes / head.width()) as u32;
        for first in all.clone().step_by(FRAMES_PER_TASK) {
            let end = all.end.min(first + FRAMES_PER_TASK);
            let decoded = head.decoded(first..end);
            let start = bytes.start.max(decoded.start);
            self.tasks.push(Task {
                frames: from + (head.stored(first..end).start - origin) as u64,
                out: to + (start - bytes.start) as u64,
                model,
                frame_elements: elements(head.decoded(first..first + 1).len()),
                elements: elements(decoded.len()),
                first_wanted: elements(start - decoded.start),
                end_wanted: elements(bytes.end.min(decoded.end) - decoded.start),
                ends: std::array::from_fn(|frame| head.stored(first..end.min(first + frame + 1)).len() as u32),
            });
        }
    }

    /// The size of the list as the kernel reads it.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.tasks[..]) + self.model_bytes
    }

    /// `out` has that size, and is aligned to 8.
    pub(super) fn write(&self, out: &mut [u8]) {
        let (tasks, models) = out.split_at_mut(size_of_val(&self.tasks[..]));
        let first_model = tasks.len() as u64;
        for (entry, task) in bytemuck::cast_slice_mut(tasks).iter_mut().zip(&self.tasks) {
            *entry = Task { model: first_model + task.model, ..*task };
        }
        for (start, model) in &self.models {
            let head = ModelHead::of(model);
            let mut rest = &mut models[*start..];
            for part in [bytes_of(&head)].into_iter().chain(tables_of(model)) {
                rest.split_off_mut(..part.len()).expect("the list has room").copy_from_slice(part);
            }
        }
    }

    /// Queues the kernel. The report has a failure if some frame does not decode.
    ///
    /// # Safety
    ///
    /// When the stream gets there, `list` is the device address of what [`write`](Self::write) gave. Until it has passed,
    /// that memory, the report, the frames and room for the wanted bytes stay allocated, and nothing else uses the room.
    pub(super) unsafe fn launch(&self, stream: &Stream, list: u64, report: &Report) -> Result<()> {
        let kernel = Kernel(Module::Ans, "decode_frames", None);
        // SAFETY: the caller's promise. Whatever the frames hold, the kernel reads only within them, and writes only the
        // wanted elements.
        unsafe {
            Context::of(stream.device())?.launch(stream, kernel, self.tasks.len(), arguments![list, report.argument()])
        }
    }
}

/// Uploads the [stored](Wanted::stored) frames, decodes them over `to`, and says whether they were sound.
pub(in crate::compute) fn decode_now(
    stream: &Stream,
    wanted: &Wanted<'_>,
    frames: &[u8],
    to: DeviceSliceMut<'_, u8>,
) -> Result<bool> {
    assert!(frames.len() == wanted.stored().len() && to.len() == wanted.bytes.len(), "the lengths are those wanted");
    let frames = stream.upload(if frames.is_empty() { &[0; 2] } else { frames })?.freeze();
    let mut list = FrameList::default();
    list.add(wanted.head, [(wanted.bytes.clone(), frames.as_ptr().addr() as u64, to.address())]);
    let mut bytes = RefResourceViewMut::<u8>::zeroed(list.bytes())?;
    list.write(&mut bytes);
    let bytes = stream.upload(&bytes[..])?.freeze();
    let report = Context::of(stream.device())?.report()?;
    // SAFETY: the uploads are done, and everything is held or borrowed until the stream has been waited for.
    stream.finish(unsafe { list.launch(stream, bytes.as_ptr().addr() as u64, &report) })?;
    Ok(report.failure().is_none())
}
