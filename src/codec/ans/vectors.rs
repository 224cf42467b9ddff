//! The choice between the reference decoder and the vectorised one.

#[cfg(target_arch = "x86_64")]
use super::avx2::Avx2;
use super::rans::{self, Slots, States};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Vectors {
    None,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Vectors {
    pub(crate) fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            return Self::Avx2(avx2);
        }
        Self::None
    }

    /// Runs a job, whose inlined loops are compiled for these vectors.
    #[inline(always)]
    pub(in crate::codec) fn run<T>(self, job: impl FnOnce() -> T) -> T {
        match self {
            Self::None => job(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => avx2.run(job),
        }
    }

    /// As [`rans::decode`].
    pub(super) fn decode(self, slots: &Slots, states: &mut States, words: &[u8], out: &mut [u8]) -> usize {
        match self {
            Self::None => rans::decode(slots, states, words, out),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => avx2.decode(slots, states, words, out),
        }
    }
}
