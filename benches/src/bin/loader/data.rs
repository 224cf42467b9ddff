//! The datasets that the cases read, and their readers.

use std::path::Path;

use resview::loader::Loader;
use resview::{Array, Batch, Column, Space, Writer};
use resview_benches::{Outcome, PythonPeer, random_bytes};
use tempfile::TempPath;

pub const MIB: usize = 1 << 20;
const WRITE_BYTES: usize = 16 * MIB;

fn written(name: &str, write: impl FnOnce(&mut Writer) -> Outcome) -> Outcome<TempPath> {
    let mut path = TempPath::try_from_path(std::env::temp_dir().join(format!("resview-loader-{name}")))?;
    path.disable_cleanup(std::env::var_os("KEEP_DATA").is_some());
    if !path.exists() {
        let mut writer = Writer::create(&path)?;
        write(&mut writer)?;
        writer.finish()?;
    }
    Ok(path)
}

/// A column `x` of random rows, `mib` MiB in all.
pub fn dense(row_bytes: usize, mib: usize) -> Outcome<TempPath> {
    written(&format!("dense-{row_bytes}-{mib}.resv"), |writer| {
        for (seed, start) in (0..mib * MIB).step_by(WRITE_BYTES).enumerate() {
            let len = WRITE_BYTES.min(mib * MIB - start);
            let x = Array::from(random_bytes(len, seed as u64)).reshape(&[len / row_bytes, row_bytes])?;
            writer.write(&Batch::new([("x", Column::new(x)?)])?)?;
        }
        Ok(())
    })
}

/// A column `x` of 500,000 lists of random `u16`, 512 long on average.
pub fn ragged() -> Outcome<TempPath> {
    written("ragged.resv", |writer| {
        let mut rng = fastrand::Rng::with_seed(1);
        for seed in 0..50 {
            let mut offsets = vec![0];
            (0..10_000).for_each(|row| offsets.push(offsets[row] + rng.u64(1..1024)));
            let values: Vec<u16> = bytemuck::pod_collect_to_vec(&random_bytes(offsets[10_000] as usize * 2, seed));
            writer.write(&Batch::new([("x", Column::ragged(values, offsets)?)])?)?;
        }
        Ok(())
    })
}

/// Takes the rest of an epoch, and returns its number of rows.
pub fn drain<S: Space>(loader: &mut Loader<S>) -> resview::Result<usize> {
    loader.batches().map(|batch| Ok(std::hint::black_box(batch?).rows())).sum()
}

/// A script from `peers`, which reads the whole file as rows.
pub fn python_peer(
    script: &str,
    path: &Path,
    row_bytes: usize,
    batch_size: usize,
    method: &str,
) -> Outcome<PythonPeer> {
    let [row_bytes, batch_size] = [row_bytes, batch_size].map(|number| number.to_string());
    PythonPeer::start(script, &[path.as_ref(), row_bytes.as_ref(), batch_size.as_ref(), method.as_ref()])
}
