//! The caller's function on each batch.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::error::err;
use crate::permutation::derive_key;
use crate::{Batch, Result};

#[derive(Clone)]
pub(super) struct Transform(Arc<dyn Fn(Batch, u64) -> Result<Batch> + Send + Sync>);

impl Transform {
    pub(super) fn new(function: impl Fn(Batch, u64) -> Result<Batch> + Send + Sync + 'static) -> Self {
        Self(Arc::new(function))
    }

    /// The function's seed follows from `seed` and `labels` alone.
    pub(super) fn run(&self, batch: Batch, seed: u64, labels: impl IntoIterator<Item = u64>) -> Result<Batch> {
        // The row order derives its keys from the seed itself.
        let seed = labels.into_iter().fold(!seed, derive_key);
        catch_unwind(AssertUnwindSafe(|| (self.0)(batch, seed))).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
            Err(err!(InvalidArgument, "the transform panicked: {}", text.unwrap_or("with no message")))
        })
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transform")
    }
}
