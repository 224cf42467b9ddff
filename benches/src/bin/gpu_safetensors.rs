//! A warm safetensors file to the device in place, beside safetensors' own `load_file`.
//!
//! `$PYTHON` (default `python3`) needs safetensors and PyTorch.

use resview::cuda::{Device, TransferOptions};
use resview::formats::ArrayFile;
use resview_benches::{Outcome, PythonPeer, compare, random_bytes, time};
use safetensors::tensor::{Dtype, TensorView};

/// The tensors of one block of a transformer of width 2,048.
const BLOCK: [(&str, &[usize]); 6] = [
    ("norm1", &[2048]),
    ("qkv", &[6144, 2048]),
    ("out", &[2048, 2048]),
    ("norm2", &[2048]),
    ("up", &[8192, 2048]),
    ("down", &[2048, 8192]),
];

fn main() -> Outcome {
    let (device, directory) = (Device::new(0)?, tempfile::tempdir()?);
    let (path, random) = (directory.path().join("model.safetensors"), random_bytes(33 << 20, 1));
    let mut tensors = Vec::new();
    for (number, (name, shape)) in BLOCK.iter().cycle().take(BLOCK.len() * 32).enumerate() {
        let bytes = &random[number..][..2 * shape.iter().product::<usize>()];
        tensors
            .push((format!("{}.{name}", number / BLOCK.len()), TensorView::new(Dtype::BF16, shape.to_vec(), bytes)?));
    }
    safetensors::serialize_to_file(tensors.iter().map(|(name, tensor)| (name, tensor)), None, &path)?;
    std::fs::File::open(&path)?.sync_all()?;

    let options = TransferOptions::new();
    let load =
        || ArrayFile::open(&path).and_then(|file| file.arrays_to_device(file.names(), device, &options)).unwrap();
    let (file, gb) = (ArrayFile::open(&path)?, path.metadata()?.len() as f64 / 1e9);
    for (name, array) in file.names().zip(load()) {
        let (_, written) = tensors.iter().find(|(written, _)| written == name).ok_or("an unknown tensor")?;
        assert!(array.to_host(&options)?.bytes()[..] == *written.data(), "{name} differs");
    }
    let mut peer = PythonPeer::start(include_str!("../../peers/safetensors_load.py"), &[path.as_os_str()])?;
    let case = format!("safetensors to the device, {} tensors, {gb:.2} GB, {}", tensors.len(), device.name()?);
    let load_file = &mut || peer.run().unwrap();
    compare(
        &case,
        gb,
        "GB/s",
        5,
        &mut [("resview, in place", &mut || time(load)), ("safetensors load_file", load_file)],
    );
    Ok(())
}
