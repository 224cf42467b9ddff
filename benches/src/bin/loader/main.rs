//! The loader on the host, beside its ceilings and peers.
//!
//! It needs 6 GiB in the temporary directory, which must be on the disk to be measured. If `KEEP_DATA` is set, data files
//! stay there for the next run. The case `beyond-ram` runs only when named, and needs 1.2 times the machine's RAM.

mod cold;
mod data;
mod warm;

use resview_benches::Outcome;

const BATCH: usize = 256;

fn main() -> Outcome {
    warm::run()?;
    cold::run()
}
