//! The choice of codec.

use std::fmt;
use std::str::FromStr;

use crate::error::{ensure, err};
use crate::{Error, Result};

/// How values are stored. Every codec gives back the same bits.
///
/// It parses from, and prints as, `none`, `zstd` or `ans`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Compression {
    /// As they lie in memory, so that they can be mapped and picked out one by one.
    #[default]
    None,
    /// Zstandard, which finds repeats, as in text. It decodes on the host, and needs the feature `zstd`.
    Zstd,
    /// Entropy coding for numbers, such as tokens, pixels and weights. It decodes on the host or on a GPU.
    Ans,
}

impl Compression {
    /// In the order of their numbers in a file.
    const ALL: [Self; 3] = [Self::None, Self::Zstd, Self::Ans];

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }

    pub(crate) fn number(self) -> u32 {
        self as u32
    }

    /// `none`, `zstd` or `ans`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Zstd => "zstd",
            Self::Ans => "ans",
        }
    }

    /// Fails if this build lacks the codec.
    pub(crate) fn check_built(self) -> Result<()> {
        ensure!(self != Self::Zstd || cfg!(feature = "zstd"), Unsupported, "zstd needs resview's feature \"zstd\"");
        Ok(())
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|codec| codec.name() == name);
        found.ok_or_else(|| err!(InvalidArgument, "unknown compression {name:?}; there are zstd, ans and none"))
    }
}
