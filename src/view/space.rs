//! Where memory lives, as a type.

use std::fmt::Debug;

use crate::error::ensure;
use crate::{Location, Result};

/// A kind of memory: [`Host`], or with the `cuda` feature `cuda::Device`.
pub trait Space: Sealed + Copy + Debug + PartialEq + Send + Sync + 'static {}

pub trait Sealed: Sized {
    /// The value for memory at `location`, or an error if that is of another kind.
    #[doc(hidden)]
    fn at(location: Location) -> Result<Self>;
}

/// Memory that the CPU can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Host;

impl Space for Host {}

impl Sealed for Host {
    #[inline]
    fn at(location: Location) -> Result<Self> {
        ensure!(location == Location::Host, InvalidArgument, "a host view cannot cover memory on {location}");
        Ok(Self)
    }
}
