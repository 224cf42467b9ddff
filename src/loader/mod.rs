//! Batches for training: shuffled, sharded over ranks and resumable, within a memory budget.
