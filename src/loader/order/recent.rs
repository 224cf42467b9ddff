//! Keeping the last few values of a costly function of a counter.

use std::sync::{Arc, Mutex, PoisonError};

/// The planner and the gatherers are rarely further apart than this.
pub(super) const KEPT: usize = 4;

/// A value, with the number that it is for.
type Kept<T> = Mutex<Option<(u64, Arc<T>)>>;

#[derive(Debug)]
pub(super) struct Recent<T>([Kept<T>; KEPT]);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> Recent<T> {
    pub(super) fn get(&self, number: u64, make: impl FnOnce() -> T) -> Arc<T> {
        let mut kept = self.0[number as usize % KEPT].lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(other, _)| *other != number);
        Arc::clone(&kept.get_or_insert_with(|| (number, Arc::new(make()))).1)
    }
}
